"""Genotypes, samples, traits and published results: reading, filtering and matching them."""
