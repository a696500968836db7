"""Variances that hold when the rows of a cluster depend on each other in any way.

Each is Σ (w_gᵀA_g r_g)² over the clusters g, for weights w, residuals r and A_g = (I − H_gg)^−power. H_gg is the
cluster's block of the hat matrix. Its eigenvectors are called *directions* here, and its eigenvalues their
leverages. Along a direction whose leverage is 1, the residuals are zero whatever the noise. An estimate that depends
on one, as that of a single treated state or of a cluster's own dummy does, has no clustered variance.
"""

from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from affinfer.arrays import Indices, Mask, Matrix, Vector, batches
from affinfer.errors import InputError, counted
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Influence, Noise
from affinfer.kernels.groups import by_size, compact, summing
from affinfer.kernels.linalg import covariance_root, nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.rows import Rows
from affinfer.variance.base import Variance
from affinfer.variance.cluster_leverage import LIGHT, Directions, adjust_light
from affinfer.variance.robust import LEVERAGE_POWER, MOST_PAIRED, small_sample_factor
from affinfer.variance.tails import Saddlepoint

_MOST_FITTED_EXACTLY = 0.05
"""The share of an estimate's variance that may lie along such directions. Missing it shortens an interval by 2.5%,
so that 80%, 95% and 99% intervals cover 0.788, 0.944 and 0.988. With no limit, the 95% interval for one treated
cluster among twenty covers 0.48."""

_MOST_KURTOSIS = 0.02
"""The excess kurtosis of a Poisson count with a mean of 50. An estimate with more is given at least the variance and
tails of independent rows. For a group that expects 1.5 events, 95% intervals then cover 0.998, and otherwise 0.78."""

_SOME_ROWS, _MANY_ROWS = 100, 2000
"""A cluster with more rows is compressed, to save work: the first once it is whole, the second within a block."""

_Sums = tuple[Indices, Matrix]


class Clustered(Variance):
    """The clustered form of the row-wise variance `kind`. HC2's is CR2, with Satterthwaite's degrees of freedom.

    `cautious` adds the default's guard against rare events, which `_heavy_tailed` describes.
    """

    clustered, assumes, light_leverage = True, "clusters are independent", 0.0
    noise_root: Any
    """Sparse where the weights are on the rows themselves."""

    def __init__(self, noise: Noise, rows: Rows, kind: str, *, cautious: bool) -> None:
        self.independent = (
            Saddlepoint(noise, rows) if cautious and not noise.sandwich_only and noise.scale > 0 else None
        )
        power, self.is_cr2, self.df_varies = LEVERAGE_POWER[kind], kind == "HC2", kind == "HC2"
        self.on_rows = isinstance(noise.influence, Influence) and noise.influence.basis is None
        labels = self._from_rows(noise, rows, kind) if power or self.on_rows else self._from_sums(noise, rows)
        self._link_units(noise, len(labels))
        if isinstance(self.noise_root, np.ndarray) and self.noise_root.shape[1] > len(self.noise_root):
            self.noise_root = covariance_root(self.noise_root @ self.noise_root.T)
        self.noise_root = self.noise_root * np.sqrt(small_sample_factor(kind, rows.n, len(labels), noise))
        self.n_units, self.df = len(labels), min(noise.df, len(labels) - 1)
        self.name = f"{'CR2' if self.is_cr2 else kind}, over {counted(len(labels), 'cluster')}"
        self._keep_needed_directions(labels)
        self.tails = self.independent and self._tails

    def _link_units(self, noise: Noise, count: int) -> None:
        """Allow for any dependence between the clusters, while `noise_root` still has a column for each."""
        if count < 2:
            raise InputError("All the rows are in one cluster. A clustered variance needs several, and ideally thirty.")

    def _from_rows(self, noise: Noise, rows: Rows, kind: str) -> Indices:
        """Adjust each cluster's residuals by A, and sum its scores. Return the clusters' labels."""
        power = LEVERAGE_POWER[kind]
        whole = isinstance(noise.influence, Influence) and noise.influence.fitted_basis.shape[1]
        require_memory(
            32 * rows.n * (whole or noise.n_fitted), f"{kind} over clusters of {rows.n:,} rows", "Use vcov='HC1'."
        )
        influence = Influence.joined(noise.reduce(rows, partial(_compressed, None, _MANY_ROWS), add))
        if (
            not self.on_rows
            and np.isfinite(noise.df)
            and len(influence.residuals) == rows.n
            and _light_tailed(influence)
        ):
            self.independent = None
        influence = Influence.joined(_compressed(None, _SOME_ROWS, influence))
        assert influence.clusters is not None
        residuals, groups = influence.residuals.copy(), by_size(influence.clusters)
        if not self.on_rows and sum(len(labels) for labels, _ in groups) > MOST_PAIRED:
            bounds = list(
                local_map(
                    partial(adjust_light, influence.fitted_basis, residuals, power),
                    [members for _, members in groups],
                )
            )
            self.light_leverage = max(float(bound.max(initial=0, where=bound < LIGHT)) for bound in bounds)
            groups = [
                (labels[bound >= LIGHT], members[bound >= LIGHT])
                for (labels, members), bound in zip(groups, bounds, strict=True)
                if bound.max() >= LIGHT
            ]
        self.directions = found = Directions.of(influence.fitted_basis, groups)
        residuals += ((found.adjustment(power) - 1) * (found.rows @ residuals)) @ found.rows
        labels, sums = _by_cluster(influence.clusters, residuals * influence.search_correction**power)
        self.noise_root = (sums if self.on_rows else sums @ influence.basis).T
        self.members = _by_cluster(influence.clusters, np.ones(len(residuals)))[1] if self.on_rows else None
        return labels

    def _from_sums(self, noise: Noise, rows: Rows) -> Indices:
        """Sum each cluster's scores by block, where A is the identity. Return the clusters' labels.

        Directions are found only for clusters whose leverages add up to 1, since no other can be fitted exactly.
        """
        labels, sums = _added_up(noise.reduce(rows, _score_sums, _merge_sums))
        self.noise_root, self.members, large = sums[:, :-1].T, None, labels[sums[:, -1] > 1 - 1e-6]
        self.directions = Directions.of(sums[:0, :-1], [])
        if len(large):
            influence = Influence.joined(noise.reduce(rows, partial(_compressed, large, _SOME_ROWS), add))
            assert influence.clusters is not None
            self.directions = Directions.of(influence.fitted_basis, by_size(influence.clusters))
        return labels

    def _keep_needed_directions(self, labels: Indices) -> None:
        """CR2's degrees of freedom need them all. The other kinds need only those that are fitted exactly."""
        found = replace(self.directions, cluster=np.searchsorted(labels, self.directions.cluster))
        kept = ~found.has_residual | self.is_cr2
        self.directions = found.take(kept)
        self.summing = csr_array(
            (np.ones(kept.sum()), (np.arange(kept.sum()), self.directions.cluster)), shape=(kept.sum(), len(labels))
        )

    def sampling_root(self, weights: Matrix) -> Matrix:
        return np.asarray(weights @ (self.noise_root if self.on_rows else self.noise_root[: weights.shape[1]]))

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, float | Vector]:
        variances, df = row_norms(self.sampling_root(weights)) ** 2, np.full(len(weights), self.df, dtype=float)
        for part in batches(len(weights), max(2**21 // max(self.summing.shape), 1)):
            unit = weights[part] / nonzero(row_norms(weights[part]))[:, None]
            along = self._along(unit)
            fitted_exactly = np.sum(along[:, ~self.directions.has_residual] ** 2, axis=1)
            variances[part][fitted_exactly > _MOST_FITTED_EXACTLY] = np.nan
            if self.is_cr2:
                at = np.flatnonzero((fitted_exactly <= _MOST_FITTED_EXACTLY) & unit.any(axis=1))
                df[part.start + at] = np.clip(
                    (1 - fitted_exactly[at]) ** 2 / self._inverse_df(unit[at], along[at]), 1, self.df
                )
        if self.independent is not None:
            classical = (self.independent.noise.scale * row_norms(weights)) ** 2
            at = np.flatnonzero(variances < classical)
            at = at[self._heavy_tailed(weights[at])]
            variances[at] = classical[at]
        return variances, df if self.is_cr2 else self.df

    def _heavy_tailed(self, weights: Matrix) -> Mask:
        """Mark the estimates whose error comes from a few rare events or outliers.

        If none of those happens to occur, the residuals are all small, and so is CR2. They are then held to what
        independent rows would give, in their variance and in their tails.
        """
        if self.independent is None or not len(weights):
            return np.zeros(len(weights), dtype=bool)
        unit = weights / nonzero(row_norms(weights))[:, None]
        noise, kurtosis = self.independent.noise, self.independent.cumulants(unit, np.zeros(len(unit)))[1]
        if self.on_rows and isinstance(noise.influence, Influence) and noise.influence.sizes is not None:
            # If all the counts are zero, a penalised fit's residuals are alike. So the fitted means are used too.
            kurtosis = np.maximum(kurtosis, noise.scale**2 * unit**4 @ (1 / nonzero(noise.influence.sizes)))
        return kurtosis > _MOST_KURTOSIS

    def _tails(self, estimates: Estimates) -> Vector:
        assert self.independent is not None
        log_p = self.independent(estimates)
        at = np.flatnonzero(np.isfinite(log_p))
        log_p[at[~self._heavy_tailed(estimates.weights[at])]] = -np.inf
        return log_p

    def _along(self, weights: Matrix) -> Matrix:
        """Return the rows' weights along each direction."""
        found = self.directions
        return np.asarray(weights @ (found.rows if self.on_rows else found.fitted[:, : weights.shape[1]]).T)

    def _shares(self, unit: Matrix, along: Matrix) -> Matrix:
        """Return each cluster's expected part in the variance, if the noise is independent and even."""
        if self.members is None:
            return np.asarray((along**2 * self.directions.has_residual) @ self.summing)
        return np.asarray(unit**2 @ self.members.T - (along**2 * ~self.directions.has_residual) @ self.summing)

    def _inverse_df(self, unit: Matrix, along: Matrix) -> Vector:
        """Return Σ Cov(u_g, u_h)² over all pairs of clusters, for u_g = w_gᵀA_g r_g (Bell and McCaffrey, 2002)."""
        found, shares = self.directions, self._shares(unit, along)
        if self.summing.shape[1] > MOST_PAIRED or self.on_rows:
            adjusted = shares + (along**2 * (found.adjustment(1) - found.has_residual)) @ self.summing
            unlisted = np.maximum(1 - np.sum(along**2, axis=1), 0)
            return np.asarray(np.vecdot(shares, adjusted) + unlisted * self.light_leverage / (1 - self.light_leverage))
        inverse_df = np.vecdot(shares, shares)
        step = max(2**18 // max(self.summing.shape[1] * found.fitted.shape[1], 1), 1)
        for part in batches(len(along), step):
            through_fit = self._through_fit(along[part])
            narrow = through_fit.shape[2] < through_fit.shape[1]
            products = through_fit.mT @ through_fit if narrow else through_fit @ through_fit.mT
            diagonal = np.vecdot(through_fit, through_fit)
            inverse_df[part] += np.sum(products**2, axis=(1, 2)) - np.vecdot(diagonal, diagonal)
        return np.asarray(inverse_df)

    def _through_fit(self, along: Matrix) -> Matrix:
        """Return T, as estimates × clusters × fitted columns, such that Cov(u_g, u_h) = −T_g·T_h for g ≠ h."""
        found, k, units = self.directions, len(along), self.summing.shape[1]
        places = (found.cluster[:, None] + units * np.arange(k)).ravel()
        entries, ends = (along * found.adjustment(0.5)).T.ravel(), k * np.arange(len(found.cluster) + 1)
        sums = csc_array((entries, places, ends), shape=(k * units, len(found.cluster))) @ found.fitted
        return np.asarray(sums.reshape(k, units, -1))

    def joint_df(self, weights: Matrix) -> float:
        """For CR2 it is clubSandwich's HTZ, which matches the total variance of the covariance's entries."""
        if not self.is_cr2:
            return self.df
        unit, (q, units) = np.linalg.qr(weights.T)[0].T, (len(weights), self.summing.shape[1])
        along = self._along(unit)
        if units > MOST_PAIRED or self.on_rows or q * units > 4000:
            return float(min(q / np.sum(self._inverse_df(unit, along)), self.df))
        through_fit = self._through_fit(along).reshape(q * units, -1)
        covariances = -(through_fit @ through_fit.T).reshape(q, units, q, units)
        diagonal = (along[:, None] * along * self.directions.has_residual).reshape(q * q, -1) @ self.summing
        covariances[:, np.arange(units), :, np.arange(units)] = diagonal.T.reshape(units, q, q)
        total = np.einsum("sgth,tgsh->", covariances, covariances) + np.sum(np.einsum("sgsh->gh", covariances) ** 2)
        return float(min(q * (q + 1) / total, self.df))


def _light_tailed(influence: Influence) -> bool:
    """Whether the residuals' kurtosis is too slight for any estimate's to pass `_MOST_KURTOSIS`."""
    squares = influence.residuals**2
    excess = np.mean(squares**2) / (squares.mean() ** 2 or 1) - 3
    return bool(influence.leverage.max() * excess < _MOST_KURTOSIS)


def _compressed(only: Indices | None, most: int, influence: Influence) -> list[Influence]:
    """Return the rows of these clusters, or of all. A large cluster's become a few with the same cross-products."""
    if influence.basis is None:
        return [influence]
    if only is not None and influence.clusters is not None:
        influence = influence.take(np.isin(influence.clusters, only))
    assert influence.basis is not None and influence.clusters is not None
    basis = influence.basis if influence.unpenalised is None else np.hstack([influence.basis, influence.unpenalised])
    influence = Influence(influence.residuals, influence.leverage, influence.clusters, basis)
    assert influence.basis is not None and influence.clusters is not None
    labels, codes = compact(influence.clusters)
    large = np.bincount(codes) > max(4 * influence.basis.shape[1], most)
    parts = [influence.take(np.flatnonzero(~large[codes]))] if large.any() else [influence]
    members = summing(codes, len(labels)).tocsr() if large.any() else None
    for code in np.flatnonzero(large):
        assert members is not None
        at = members.indices[members.indptr[code] : members.indptr[code + 1]]
        both = np.column_stack([influence.basis.take(at, axis=0), influence.residuals[at]])
        root, short = covariance_root(both.T @ both), np.zeros((both.shape[1],) * 2)
        short[: root.shape[1]] = root.T
        parts.append(
            Influence(short[:, -1], row_norms(short[:, :-1]) ** 2, np.full(len(short), labels[code]), short[:, :-1])
        )
    return parts


def _by_cluster(clusters: Indices, factors: Vector) -> tuple[Indices, Any]:
    """Return the distinct clusters, and the sparse matrix that sums each one's rows times `factors`."""
    labels, codes = compact(clusters)
    return labels, summing(codes, len(labels), factors)


def _score_sums(influence: Influence) -> list[_Sums]:
    """Return each cluster's score, and then its leverage."""
    assert influence.clusters is not None
    labels, codes = compact(influence.clusters)
    scores = summing(codes, len(labels), influence.residuals) @ influence.basis
    return [(labels, np.column_stack([scores, np.bincount(codes, influence.leverage, len(labels))]))]


def _merge_sums(earlier: list[_Sums], later: list[_Sums]) -> list[_Sums]:
    """Pool only when the backlog has outgrown what is pooled, which keeps the work linear in the rows."""
    parts = earlier + later
    return [_added_up(parts)] if sum(len(labels) for labels, _ in parts) > 2 * len(parts[0][0]) else parts


def _added_up(parts: list[_Sums]) -> _Sums:
    clusters = np.concatenate([labels for labels, _ in parts])
    labels, adding = _by_cluster(clusters, np.ones(len(clusters)))
    return labels, adding @ np.vstack([sums for _, sums in parts])
