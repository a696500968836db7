"""Compiled loops and dense linear algebra: arrays in, arrays out."""
