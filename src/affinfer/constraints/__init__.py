"""The constraints value, its text and file forms, and the ways to learn it."""
