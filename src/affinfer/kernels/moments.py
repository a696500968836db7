"""Means and centred cross-products of [X, y], which merge stably across blocks of rows."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class Moments:
    """Weighted moments of the p columns of X followed by y."""

    total: float
    """The sum of the weights."""
    mean: Vector
    """(p + 1,)"""
    gram: Matrix
    """(p + 1, p + 1): Σ wᵢ(zᵢ − mean)(zᵢ − mean)ᵀ, with both triangles filled."""

    @classmethod
    def of(cls, X: Matrix, y: Vector, weights: Vector | None = None) -> "Moments":
        n, p = X.shape
        if n == 0:
            return cls(0.0, np.zeros(p + 1), np.zeros((p + 1, p + 1)))
        w = np.ones(n) if weights is None else weights
        total = float(w.sum())
        mean = np.append(np.dot(w, X), w @ y) / total  # Unlike @, dot frees the GIL for a short result.
        centred = centred_columns(X, y, weights, mean)
        return cls(total, mean, centred.T @ centred)

    def merge(self, other: "Moments") -> "Moments":
        """Pool two sets of rows (Chan, Golub and LeVeque's update)."""
        if not self.total or not other.total:
            return self if self.total else other
        total = self.total + other.total
        difference = other.mean - self.mean
        gram = np.outer(difference, difference * (self.total * other.total / total))
        gram += self.gram
        gram += other.gram
        return Moments(total, self.mean + difference * (other.total / total), gram)

    def select(self, columns: Indices) -> "Moments":
        """Keep these columns of X, and y."""
        kept = np.append(columns, -1)
        return Moments(self.total, self.mean[kept], self.gram[np.ix_(kept, kept)])


def centred_columns(X: Matrix, y: Vector, weights: Vector | None, centre: Vector) -> Matrix:
    """Return √w·([X, y] − centre), laid out in memory as X is."""
    centred = np.empty_like(X, shape=(len(X), X.shape[1] + 1))
    np.subtract(X, centre[:-1], out=centred[:, :-1])
    np.subtract(y, centre[-1], out=centred[:, -1])
    if weights is not None:
        centred *= np.sqrt(weights)[:, None]
    return centred
