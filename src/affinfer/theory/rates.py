"""How short an interval for ηᵀβ can be when β is sparse (Cai and Guo, 2017; Cai, Cai and Guo).

These are rates: they hold up to unknown constants, so they compare settings and are not lengths to quote.

For k non-zero coefficients, of which only a bound k_u ≤ √n / log p is known:

    Entries in η    Minimax length           Adaptive length
    up to k²        ‖η‖₂/√n                  the same
    up to k_u²      ‖η‖∞·k·√(log p / n)      ‖η‖₂/√n
    more            ‖η‖∞·k·√(log p / n)      ‖η‖∞·k_u·√(log p / n)

The detection boundaries have the same rates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from affinfer.errors import InputError
from affinfer.inputs.numbers import as_vector
from affinfer.theory.checks import check_count, check_positive


@dataclass(frozen=True)
class Rates:
    """Orders of magnitude, each up to a constant."""

    regime: str
    """`sparse loading` (up to k² entries), `moderately dense loading` (up to k_u²) or `dense loading`."""
    minimax_length: float
    """The shortest expected length of an interval that is told the sparsity k."""
    adaptive_length: float
    """The same, for one that must cover at every sparsity up to the bound k_u."""
    adaptive: bool
    """Whether the two are of one order, so that not knowing k costs nothing."""
    ultra_sparse: bool
    """Whether k_u ≤ √n / log p, below which a debiased estimate's bias is negligible."""
    consistent: bool
    """Whether k_u ≤ n / log p, beyond which these rates do not apply."""

    @property
    def minimax_detection_boundary(self) -> float:
        """The smallest ηᵀβ that a test which is told k can detect: of the interval's order."""
        return self.minimax_length

    @property
    def adaptive_detection_boundary(self) -> float:
        """The same, for a test that keeps its size up to the bound k_u."""
        return self.adaptive_length


def interval_rates(
    n: int,
    p: int,
    sparsity: int,
    loading: Any = 1,
    *,
    sparsity_bound: int | None = None,
    known_cov: bool = False,
    sigma: float = 1.0,
) -> Rates:
    """Return the best possible rates for one loading, and the regime that it falls in.

    At sparsity k the rate is the shorter of a debiased interval's, σ‖η‖₂(1/√n + k·log p / n), and a plug-in
    interval's, σ‖η‖∞·k·√(log p / n). Knowing Σ removes the first one's second term.

    Parameters
    ----------
    sparsity, sparsity_bound
        The true number k of non-zero coefficients, and the bound k_u that is known (by default, k).
    loading
        The vector η, or the number of its entries that are 1. The theory is for entries of one size;
        any other η counts as having ‖η‖₂²/‖η‖∞² entries.
    """
    check_count("n", n, 2)
    check_count("p", p, 2)
    check_count("sparsity", sparsity, 1, p)
    bound = sparsity if sparsity_bound is None else sparsity_bound
    check_count("sparsity_bound", bound, sparsity, p)
    check_positive("sigma", sigma)
    largest, entries = _size(loading, p)
    log_p = float(np.log(p))

    def rate(k: int) -> float:
        debiased = entries**0.5 * (n**-0.5 + (0 if known_cov else k * log_p / n))
        return float(sigma * largest * min(debiased, k * (log_p / n) ** 0.5))

    sparse, ultra_sparse = entries <= sparsity**2, bound <= n**0.5 / log_p
    return Rates(
        f"{'sparse' if sparse else 'dense' if entries > bound**2 else 'moderately dense'} loading",
        rate(sparsity),
        rate(bound),
        adaptive=bound == sparsity or (sparse and (known_cov or ultra_sparse)),
        ultra_sparse=ultra_sparse,
        consistent=bound <= n / log_p,
    )


def _size(loading: Any, p: int) -> tuple[float, float]:
    """Return ‖η‖∞ and ‖η‖₂²/‖η‖∞²."""
    if np.ndim(loading) == 0:
        check_count("The number of entries in the loading", loading, 1, p)
        return 1.0, float(loading)
    size = np.abs(as_vector(loading, "The loading", p))
    if not size.any():
        raise InputError("The loading is all zero, so there is nothing to estimate.")
    return float(size.max()), float(np.sum((size / size.max()) ** 2))
