"""Arrays, frames, formulas and files become one checked, named design."""
