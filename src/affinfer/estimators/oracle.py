"""Σ⁻¹Xᵀy/n for a known Σ, projected onto the constraints (Sankaranarayanan and others, 2025)."""

import numpy as np

from affinfer.estimators.dense import DenseFit
from affinfer.estimators.problem import Problem
from affinfer.estimators.whitened import centred_terms, mean_terms, noise_level, whiten


def fit(problem: Problem) -> DenseFit:
    """The estimate is the mean of the n terms Σ⁻¹xᵢyᵢ, so it is unbiased whatever β and p are."""
    white = whiten(problem)
    y, m = white.y, white.rows
    t = y @ white.Z / m
    coefficients = white.estimates(t, white.level)
    sigma, notes = noise_level(white, y, fitted=0)
    terms = centred_terms(white.Z, y / np.sqrt(m * (m - 1)))
    # Along β the terms are as skewed as χ²₁, for which Edgeworth's expansion asks a further variance of 31ββᵀ/n².
    terms += t * np.sqrt(31 / len(y)) / m
    noise = white.noise(float(np.linalg.norm(y)) / m, m - 1, terms, mean_terms(y, sigma))
    free = DenseFit(coefficients, coefficients.value, noise, sigma, m, white.notes + notes)
    return free.projected(problem, white.centre)
