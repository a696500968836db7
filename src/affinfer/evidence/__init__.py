"""Outside studies: what each one says, how it may differ from these data, and what is made of it."""
