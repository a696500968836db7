"""A yes or no, whose log odds are linear in the terms. Events out of trials are a share, weighted by the trials."""

import numpy as np
from scipy.special import expit, logit

from affinfer.arrays import Mask, Vector
from affinfer.family.base import Family


class Binomial(Family):
    """The forms here stay accurate where a probability is too close to 1 for a float."""

    name, title, scale, means, outcomes = "binomial", "Logistic regression", "the log odds", "probabilities", "0 and 1"
    remedy = "Recode it, with 1 for the event. If it counts events, give the number of trials too."
    attenuation = 0.17  # Half of (16√3 / 15π)², from the probit's approximation to the logit.

    def mean(self, eta: Vector) -> Vector:
        return np.asarray(expit(eta))

    def link(self, mean: Vector) -> Vector:
        return np.asarray(logit(mean))

    def variance(self, eta: Vector) -> Vector:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / (1 + odds) ** 2)

    def skew(self, eta: Vector) -> Vector:
        return -np.tanh(eta / 2)

    def residual(self, eta: Vector, y: Vector) -> Vector:
        odds = np.exp(-np.abs(eta))
        return np.asarray(y - ~np.signbit(eta) + np.copysign(odds / (1 + odds), eta))

    def deviance(self, eta: Vector, y: Vector) -> Vector:
        return np.asarray(2 * (np.log1p(np.exp(-np.abs(eta))) + eta * ((eta > 0) - y)))

    def possible(self, y: Vector) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def edge(self, y: Vector) -> Vector:
        return np.trunc(2 * y - 1)
