"""What the sparse methods share: choosing columns, debiasing a loading, and taking in constraints."""
