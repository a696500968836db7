"""Which columns matter: the scaled lasso, its concave refinement, and a stepwise check of the result."""

import numpy as np
from scipy.special import chdtrc, ndtr, stdtrit

from affinfer.arrays import Indices, Vector, batches
from affinfer.errors import SolverError, counted
from affinfer.kernels.columns import Columns
from affinfer.kernels.lasso import SOLVED, minimise
from affinfer.kernels.linalg import row_norms, triangular_inverse

_PERFECT = 1e-7
"""Residuals below this fraction of the outcome's length are a perfect fit."""
_CONCAVITY = 3.0
"""The γ of Zhang's minimax concave penalty, at the default of the R package ncvreg.

With the plain lasso, intervals in "crowded" are 21% longer."""
_PENALTIES = ((1.0, 1.0), (0.8, 0.8), (0.6, 0.8))
"""The lasso's and the concave penalty in each attempt, as multiples of `quantile_level`.

Many effects inflate the first estimate of σ and so hide one another, and smaller penalties uncover them. With the
first attempt alone, intervals in "crowded" are 74% longer."""
_CROWDING = 0.5
"""To save time, a further attempt is made only if the support's size times τ² is over this share of n. Making
every attempt changes no interval in "crowded"."""
_DF_PER_COLUMN = 0.5
"""Attempts are compared by (n − this·k)·log RSS + τ²k, for k columns, which is stricter where k nears n.

With 0, the non-zero coefficients in "40 rows" cover 0.909 and not 0.923."""
_DESIGN_EFFECT_QUANTILE = 0.75
"""Of the columns' design effects. With the median, where a third of the columns vary mostly between clusters, their
coefficients cover 0.91 and not 0.94."""
_CLUSTERED_PASSES = 2
"""The first design effect comes from residuals that still hold the signal. With one pass, intervals are 8% longer."""
_BANDWIDTH = 0.8
"""Of the Gaussian kernel for the density of |t| at τ. Half or twice this changes little in "40 rows"."""
_MOST_SEARCH_DF = 0.25
"""The largest share of the residual degrees of freedom that `search_df` may take, so that some always remain.

With 0, which is no correction, the non-zero coefficients in "40 rows" cover 0.907 and not 0.923."""
_PROBES = 7
"""The number of columns from which `sparsity_warnings` estimates a trace."""
_WARNING_LEVEL = 0.005
"""The chance of a false warning that the coefficients are not sparse."""


def quantile_level(p: int) -> float:
    """Return Sun and Zhang's penalty in standard errors: √2·L, where L = Φ⁻¹(1 − (L⁴ + 2L²)/p)."""
    low, high = 0.0, 10.0
    for _ in range(40):
        L = (low + high) / 2
        low, high = (L, high) if ndtr(-L) * p > L**4 + 2 * L**2 else (low, L)
    return float(np.sqrt(2) * L)


class Lasso:
    """Lasso regressions of one outcome on a working set of columns, each started from the last."""

    def __init__(self, columns: Columns, y: Vector, least_noise: float = 0.0) -> None:
        self.columns, self.y = columns, y
        self.members: Indices = np.empty(0, dtype=np.intp)
        self.Z, self.gram = np.empty((0, len(y))), np.empty((0, 0))
        self.coef = np.empty(0)
        self.floor = float(max(_PERFECT * np.linalg.norm(y), least_noise * np.sqrt(columns.df_resid)))

    @property
    def residual(self) -> Vector:
        return self.y - self.coef @ self.Z

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.coef))

    def noise(self, df: float) -> float:
        return max(float(np.linalg.norm(self.residual)), self.floor) / float(np.sqrt(max(df, 1)))

    def solve(self, penalty: Vector) -> None:
        if minimise(self.gram, self.Z @ self.y, penalty, self.coef, np.empty(len(penalty))) != SOLVED:
            raise SolverError("The lasso stalled on nearly collinear columns.")

    def grow(self, penalty: float) -> bool:
        """Check the optimality condition on all other columns; admit the worst, and say if there were any."""
        scores = np.abs(self.columns.products(self.residual))
        scores[self.members] = 0.0
        if scores.max(initial=0.0) <= penalty:
            return False
        # A pass over X costs far more than a larger working set, so admit near misses too.
        candidates = np.flatnonzero(scores > 0.7 * penalty)
        most = max(100, 2 * self.size)
        new = candidates[np.argsort(-scores[candidates].astype(np.float32), kind="stable")[:most]]
        self.members, self.Z = np.append(self.members, new), np.vstack([self.Z, self.columns.take(new)])
        self.gram, self.coef = self.Z @ self.Z.T, np.append(self.coef, np.zeros(len(new)))
        return True

    def scaled(self, level: float, tolerance: float = 1e-6) -> float:
        """Fit the scaled lasso, whose penalty is `level` times its own noise level; return that noise level."""
        n = self.columns.df_resid
        sigma = self.noise(n)
        while self.grow(level * sigma):
            for _ in range(1000):
                self.solve(np.full(len(self.coef), level * sigma))
                if abs(self.noise(n) - sigma) <= tolerance * sigma:
                    break
                if 2 * self.size > n and self.noise(n) < sigma:
                    break  # With half as many columns as rows and σ still falling, it would interpolate.
                sigma = self.noise(n)
        return sigma

    def concave(self, level: float) -> None:
        """Reweight toward the minimax concave penalty, which leaves large coefficients unshrunk."""
        df_resid = self.columns.df_resid
        start = self.coef.copy()
        self.solve(np.where(start != 0, 0.0, np.inf))
        sigma = self.noise(df_resid - self.size)
        self.coef = start
        for _ in range(10):
            for _ in range(50):
                before = self.coef.copy()
                self.solve(np.maximum(level * sigma - np.abs(before) / _CONCAVITY, 0.0))
                if 2 * self.size > df_resid:
                    self.coef = before
                    return
                sigma = self.noise(df_resid - self.size)
                if np.abs(self.coef - before).max(initial=0.0) <= 0.05 * sigma:
                    break
            if not self.grow(level * sigma):
                return

    def pruned(self, threshold: float) -> tuple[Indices, float]:
        """Refit, and drop one by one the columns with |t| under `threshold`. Return the rest and their RSS."""
        selected = np.flatnonzero(self.coef)
        Q, R = np.linalg.qr(self.Z[selected].T)
        root, explained = triangular_inverse(R), self.y @ Q
        inverse, coef = root @ root.T, root @ explained
        squares = max(float(np.linalg.norm(self.y - Q @ explained)), self.floor) ** 2
        while len(selected):
            loss = coef**2 / inverse.diagonal()
            j = int(loss.argmin())
            df = self.columns.df_resid - len(selected)
            if df >= len(selected) and loss[j] * df > threshold**2 * squares:
                break
            squares += loss[j]
            slopes, rest = inverse[j] / inverse[j, j], np.arange(len(selected)) != j
            coef, inverse = ((coef - slopes * coef[j])[rest], (inverse - np.outer(slopes, inverse[j]))[rest][:, rest])
            selected = selected[rest]
        return np.sort(self.members[selected]), squares


def detection_threshold(p: int, df: float = np.inf) -> float:
    """Return the |t| that one of p columns of pure noise seldom exceeds: √(2 log p), on Student's scale."""
    z = np.sqrt(2 * np.log(max(p, 2)))
    return float(z if df == np.inf else -stdtrit(df, ndtr(-z)))


def support(columns: Columns, y: Vector, threshold: float, least_noise: float = 0.0) -> Indices:
    """Return columns whose effects on y all have |t| above `threshold`."""
    p, df_resid = len(columns.length), columns.df_resid
    level = quantile_level(p)
    lasso = Lasso(columns, columns.residual(y), least_noise)
    best, least = np.empty(0, dtype=np.intp), np.inf
    for convex, concave in _PENALTIES:
        lasso.scaled(convex * level, tolerance=1e-2)
        lasso.concave(concave * level)
        selected, squares = lasso.pruned(threshold)
        if not squares:
            return selected
        criterion = (df_resid - len(selected) * _DF_PER_COLUMN) * float(
            np.log(squares / (lasso.y @ lasso.y))
        ) + threshold**2 * len(selected)
        if criterion < least - 1e-6:
            best, least = selected, criterion
        if lasso.size * threshold**2 < df_resid * _CROWDING:
            break
    return best


def design_effect(columns: Columns, residuals: Vector, clusters: Indices | None) -> float:
    """Return the factor by which clustering inflates the standard deviation of a null column's t statistic."""
    live = np.flatnonzero(columns.scaling)
    if clusters is None or not len(live) or not residuals.any():
        return 1.0
    order = np.argsort(clusters, kind="stable")
    starts = np.unique(clusters[order], return_index=True)[1]
    score_sds = [
        row_norms(np.add.reduceat((columns.take(live[part]) * residuals)[:, order], starts, axis=1))
        for part in batches(len(live), 256)
    ]
    return max(
        float(np.quantile(np.concatenate(score_sds), _DESIGN_EFFECT_QUANTILE) / np.sqrt(np.mean(residuals**2))), 1.0
    )


def select(given: Columns, y: Vector, clusters: Indices | None = None) -> Columns:
    """Return the columns with the support unpenalised. With clusters, τ is multiplied by the design effect."""
    columns, threshold = given, detection_threshold(len(given.length), given.df_resid)
    for _ in range(1 if clusters is None else _CLUSTERED_PASSES):
        columns = _select(given, y, threshold * design_effect(columns, columns.residual(y), clusters))
    return columns


def _select(columns: Columns, y: Vector, threshold: float) -> Columns:
    """Fit the lasso's support by least squares, and go on by forward selection at the same threshold.

    The forward steps find effects that cancel on correlated columns, which the lasso sees only one at a time.
    """
    df_resid = columns.df_resid
    floor = _PERFECT * np.linalg.norm(columns.residual(y))
    columns = columns.with_unpenalised(support(columns, y, threshold))
    while 2 * columns.df_resid > df_resid + 2 and columns.scaling.any():
        residual = columns.residual(y)
        squares, gains = residual @ residual, columns.products(residual) ** 2
        best = gains.argmax()
        if squares <= floor**2 or gains[best] * (columns.df_resid - 1) <= (squares - gains[best]) * threshold**2:
            break
        columns = columns.with_unpenalised(np.array([best]))
    return columns


def borderline(columns: Columns, slopes: Vector, sigma: float, n_given: int) -> Vector:
    """Weigh each selected column by how close its |t| is to the threshold: 1 at it, and 0 far from it."""
    weights, chosen = np.zeros(len(slopes)), columns.unpenalised[n_given:]
    if sigma:
        t = np.abs(slopes[chosen]) / (sigma * row_norms(columns.inverse[n_given:]))
        weights[chosen] = np.exp(-(((t - detection_threshold(len(slopes), columns.df_resid)) / _BANDWIDTH) ** 2) / 2)
    return weights


def search_df(columns: Columns, near_threshold: Vector) -> float:
    """Estimate the degrees of freedom spent on choosing the support, from its `borderline` weights.

    By Stein's formula, hard thresholding at τ costs τ times the density of the |t| statistics at τ (Tibshirani, 2015,
    "Degrees of freedom and model search"). The density is estimated from the selected side alone, and doubled: on
    the other side, one effect would be counted once for each column that is correlated with it.
    """
    density = 2 * near_threshold.sum() / (_BANDWIDTH * np.sqrt(2 * np.pi))
    return float(
        min(detection_threshold(len(near_threshold), columns.df_resid) * density, columns.df_resid * _MOST_SEARCH_DF)
    )


def sparsity_warnings(columns: Columns, residuals: Vector, n_given: int, clustered: bool) -> tuple[str, ...]:
    """Warn if the support is large, or if the residuals r are closer to the other columns than noise would be.

    For unit noise ‖Zᵀr‖² has mean p/n, and a variance set by tr((ZZᵀ)²), which a few columns' ‖Zᵀzⱼ‖² estimate.
    It is referred to the χ² with those two moments. Clustered noise would pass for signal, and so is not tested.
    """
    n, n_chosen, live = columns.df_resid, len(columns.unpenalised) - n_given, np.flatnonzero(columns.scaling)
    if not len(live) or not residuals.any():
        return ()
    if n_chosen * np.log(len(live)) > n + n_chosen:
        return (_CROWDED.format(counted(n_chosen, "term")),)
    if clustered:
        return ()
    probes = columns.take(live[:: -(-len(live) // _PROBES)])
    totals = row_norms(columns.products(np.vstack([residuals / np.linalg.norm(residuals), probes]))) ** 2
    mean = len(live) / n
    variance = 2 * mean * (totals[1:].mean() - mean) / (n + 2)
    df = min(2 * mean**2 / variance, 1e8) if variance > 0 else 0.0
    return (_DIFFUSE,) if df and chdtrc(df, df * totals[0] / mean) < _WARNING_LEVEL else ()


_CONSEQUENCE = "Single coefficients are little affected, but intervals for sums and predictions may be too short."
_CROWDED = "The coefficients may not be sparse: {} stand out, which is many for so few rows. " + _CONSEQUENCE
_DIFFUSE = "The coefficients do not look sparse: many small effects remain in the residuals. " + _CONSEQUENCE
