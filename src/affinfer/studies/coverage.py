"""How often 95% intervals cover: for each kind of variance, and for each method that assumes no sparsity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from affinfer.arrays import Matrix
from affinfer.choices import ROW_VARIANCES
from affinfer.constraints.api import Constraints
from affinfer.model.api import fit
from affinfer.studies.figures import coverage_bars, where
from affinfer.studies.runner import Measures, Outcome, Row, Run, covers, summarised
from affinfer.studies.sparse_designs import autoregressive_covariance

_NOISES = ("equal", "unequal", "clustered")
_VARIANCES = {
    **{kind: (kind, False) for kind in ROW_VARIANCES if kind != "saddlepoint"},
    "clusters": ("auto", True),
    "clusters, HC1": ("HC1", True),
    "clusters, HC3": ("HC3", True),
}
_CORRELATION = 0.3  # Of neighbouring columns, in the study `dense`.


def _variance_trial(noise: str, rng: np.random.Generator) -> Measures:
    """200 rows in 40 clusters, with 50 coefficients and 10 constraints. The first coefficient is scored."""
    n, p, clusters = 200, 50, np.arange(200) // 5
    X, errors = rng.normal(size=(n, p)), rng.normal(size=n)
    if noise == "unequal":
        errors *= np.abs(X[:, 0])
    elif noise == "clustered":
        X[:, 0], errors = np.array([X[:, 0], errors]) / np.sqrt(2) + rng.normal(size=(2, 40))[:, clusters] / np.sqrt(2)
    A = rng.normal(size=(10, p))
    constraints, y = Constraints(A, A.sum(axis=1)), X.sum(axis=1) + errors
    found = {}
    for name, (vcov, clustered) in _VARIANCES.items():
        first = fit(X, y, constraints, vcov=vcov, clusters=clusters if clustered else None).linear(np.eye(1, p))
        found[name] = covers(first, 1.0)[0], first.std_error[0] ** 2, (first.estimate[0] - 1) ** 2
    return found


def variances(run: Run) -> Outcome:
    table: list[Row] = [
        {
            "noise": noise,
            "variance": name,
            **summarised("coverage", draws[:, 0]),
            "stated_over_true_variance": draws[:, 1].mean() / draws[:, 2].mean(),
        }
        for noise, found in zip(_NOISES, run.replicate(_variance_trial, _NOISES), strict=True)
        for name, draws in found.items()
    ]

    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 3)
        for ax, noise in zip(figure.subplots(1, 3, sharex=True, sharey=True), _NOISES, strict=True):
            coverage_bars(ax, where(table, noise=noise), "variance")
            ax.set_title(f"{noise.capitalize()} noise")

    return Outcome(table, draw)


@dataclass(frozen=True)
class _DenseSetting:
    """Gaussian rows with Σ_jl = 0.3^|j − l|. A third of βᵀΣβ = 1 comes from the first coefficient."""

    method: str
    family: str
    n: int
    p: int
    constraints: str
    """`none`, or p/3 random ones: `exact`, or `estimated` about as well as these rows could."""

    @property
    def cov(self) -> Matrix:
        return autoregressive_covariance(self.p, _CORRELATION)


def _dense_trial(setting: _DenseSetting, rng: np.random.Generator) -> Measures:
    n, p, cov, binary = setting.n, setting.p, setting.cov, setting.family == "binomial"
    beta = np.append(1.0, rng.normal(0, np.sqrt(2 / p), p - 1))
    beta /= np.sqrt(beta @ cov @ beta)
    X = rng.normal(size=(n, p)) @ np.linalg.cholesky(cov).T
    y = 1.0 * (rng.random(n) < expit(X @ beta - 0.5)) if binary else X @ beta - 0.5 + rng.normal(size=n)
    A, error = rng.normal(size=(p // 3, p)), np.sqrt(p / n) * (2 if binary else 1)
    constraints = {
        "none": None,
        "exact": Constraints(A, A @ beta),
        "estimated": Constraints(A, rng.normal(A @ beta, error), covariance=error**2 * np.eye(len(A))),
    }[setting.constraints]
    edge = (1 - _CORRELATION) / (1 + _CORRELATION)
    known: dict[str, Any] = {"spectrum": (edge, 1 / edge)} if setting.method == "polynomial" else {"design_cov": cov}
    result = fit(X, y, constraints, method=setting.method, family=setting.family, **known)
    terms, loading = result.coefficients(), rng.normal(size=p)
    covered = covers(terms, np.append(-0.5, beta))
    return {
        "coverage": covered[1:].mean(),
        "largest": covered[1],
        "intercept": covered[0],
        "dense_loading": covers(result.linear(loading), loading @ beta)[0],
        "length": np.median((terms.conf_high - terms.conf_low)[1:]),
    }


def dense(run: Run) -> Outcome:
    sizes = {
        ("oracle", "gaussian"): (100, 150),
        ("ridge", "gaussian"): (100, 150),
        ("polynomial", "gaussian"): (100, 150),
        ("moments", "binomial"): (400, 100),
        ("least-squares", "binomial"): (600, 15),
    }
    settings = [
        _DenseSetting(method, family, n, p, constraints)
        for (method, family), (n, p) in sizes.items()
        for constraints in ("none", "exact", "estimated")
        if (method, constraints) != ("polynomial", "estimated")
    ]
    table: list[Row] = [
        {
            **vars(setting),
            **summarised("coverage", found["coverage"]),
            **{name: found[name].mean() for name in ("largest", "intercept", "dense_loading")},
            "median_length": float(np.median(found["length"])),
            "share_unbounded": np.isinf(found["length"]).mean(),
        }
        for setting, found in zip(settings, run.replicate(_dense_trial, settings), strict=True)
    ]

    def draw(figure: Any) -> None:
        ax = figure.subplots()
        names = [f"{s.method} ({s.family}); constraints: {s.constraints}" for s in settings]
        coverage_bars(ax, [{**row, "name": name} for row, name in zip(table, names, strict=True)], "name")
        ax.set_xlabel("Mean coverage of the coefficients")

    return Outcome(table, draw)
