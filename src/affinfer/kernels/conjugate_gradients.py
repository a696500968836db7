"""Conjugate gradients for several right-hand sides, and a preconditioner for the matrix of a poorly connected graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.kernels.groups import summing
from affinfer.kernels.linalg import nonzero

Product = Callable[[Matrix], Matrix]
"""Multiplies columns by a symmetric, positive semi-definite matrix."""


class ConjugateGradients:
    """Solves Mx = b for each row b of `targets`, until the residual is within `tolerance` on `diagonal`'s scale.

    `live` lists the rows that are not solved yet. Only their columns are multiplied, so each may have its own M.
    """

    def __init__(self, targets: Matrix, diagonal: Vector, tolerance: Vector) -> None:
        self.solution, self.live = np.zeros(targets.shape), np.arange(len(targets))
        self._inverse, self._enough, self._residual = 1 / diagonal, tolerance**2, targets.copy()
        self._direction, self._size = np.zeros(targets.shape), np.ones(len(targets))

    def restart(self) -> None:
        """Forget the earlier steps, as a change of preconditioner requires."""
        self._direction[:] = 0.0

    def advance(self, steps: int, times: Product, coarse: Any = None) -> None:
        """The preconditioner is 1 / diagonal, plus coarseᵀ·coarse."""
        back = None if coarse is None else coarse.T
        for _ in range(steps):
            downhill = self._residual * self._inverse
            if not (going := np.vecdot(self._residual, downhill) > self._enough[self.live]).all():
                self.live, self._size, downhill = self.live[going], self._size[going], downhill[going]
                self._residual, self._direction = self._residual[going], self._direction[going]
            if not len(self.live):
                return
            if back is not None:
                downhill += (back @ (coarse @ self._residual.T)).T
            size = np.vecdot(self._residual, downhill)
            self._direction, self._size = downhill + self._direction * (size / self._size)[:, None], size
            image = np.ascontiguousarray(times(self._direction.T).T)
            step = (size / nonzero(np.vecdot(self._direction, image)))[:, None]
            self.solution[self.live] += self._direction * step
            self._residual -= image * step


def coarse_groups(matrix: Any, totals: Vector) -> Any:
    """Return the indicators of ever larger groups of nodes, each scaled to length 1 in the sparse matrix's metric.

    Each node joins its most strongly linked neighbour, and then each group does. A step can so move a whole region of
    the graph at once, where the diagonal alone would spread a change by one link (Bramble, Pasciak and Xu, 1990).
    """
    from scipy.sparse import diags_array, eye_array, vstack
    from scipy.sparse.csgraph import connected_components

    groups, found, rng = eye_array(len(totals), format="csr"), [], np.random.default_rng(0)
    while True:
        own = matrix.diagonal()
        linked = own > 1e-8 * (groups @ totals)  # The rest are whole components, or rounding error.
        found.append(diags_array(linked / np.sqrt(np.where(linked, own, 1))) @ groups)
        links, nearest, strongest = matrix.tocoo(), np.arange(len(own)), np.zeros(len(own))
        strength = -links.data * rng.uniform(1, 1.01, links.nnz)  # Ties would join a regular graph into one chain.
        np.maximum.at(strongest, links.row, strength * linked[links.row])
        best = strength == strongest[links.row]
        nearest[links.row[best]] = links.col[best]
        count, labels = connected_components(summing(nearest, len(own)), directed=False)
        if count == len(own):
            return vstack(found, format="csr")
        joining = summing(labels, count).tocsr()
        matrix, groups = joining @ matrix @ joining.T, joining @ groups
