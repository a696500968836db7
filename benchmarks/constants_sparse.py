"""The studies behind the constants of the sparse and dense methods, and of quadratic forms. See `ablation.py`.

Coverage is of 95% intervals unless a level is named. A design is written here if it is not one of the manual's.
"""

from functools import cache, partial

import numpy as np
from ablation import Switch
from scipy.special import expit

import affinfer as af
from affinfer.studies.sparse_coverage import score
from affinfer.studies.sparse_designs import DESIGNS, SparseDesign, autoregressive, dense_loading, effects

_INDEPENDENT = partial(autoregressive, correlation=0)
_DESIGNS = DESIGNS | {
    "40 rows": SparseDesign(effects([0.7] * 6), n=40),
    "50 rows": SparseDesign(effects([0.4] * 5), n=50),
    "12 rows": SparseDesign(effects([2.0]), n=12),
    "crowded": SparseDesign(effects((-1.0) ** np.arange(15), 10), n=100),
    "100 small effects": SparseDesign(effects([0.05] * 100), _INDEPENDENT),
    "20 at the threshold": SparseDesign(effects([0.25] * 20), _INDEPENDENT),
    "20 over the threshold": SparseDesign(effects([0.35] * 20), _INDEPENDENT),
    "binary, mixed": SparseDesign(effects([2, -2, 0.5, 0.5, 0.5, 0.5], 10, 300), n=250, family="binomial"),
    "binary, 60 rows": SparseDesign(effects([3, -2, 2], 10, 200), n=60, family="binomial"),
    "binary, rare": SparseDesign(effects([2, -2, 2], 10, 200), n=100, intercept=-5.5, family="binomial"),
}


def _study(trial):
    """Turn `trial(rng, *settings)` into `study(replications, *settings)`, which averages its measures."""

    @cache
    def study(replications, *settings):
        def run():
            found = [trial(np.random.default_rng([1, seed]), *settings) for seed in range(replications)]
            return {name: float(np.nanmean([measures[name] for measures in found])) for name in found[0]}

        return run

    return study


def _levels(interval, truth):
    """Score `interval(level=...)` at three levels."""
    return {
        f"{level:.0%} coverage": score("", interval(level=level), truth)[" coverage"] for level in (0.8, 0.95, 0.99)
    }


@_study
def _linear(rng, name, method="sparse"):
    """The non-zero coefficients, four dense loadings, and the sum of the first hundred coefficients."""
    design = _DESIGNS[name]
    beta, fit = design.beta, af.fit(*design.draw(rng), method=method, family=design.family)
    dense = np.array([dense_loading(rng, len(beta)) for _ in range(4)])
    return {
        **score("signal", fit.coefficients(design.signals), beta[design.signals]),
        **score("dense", fit.linear(dense), dense @ beta),
        **score("sum", fit.linear(1.0 * (np.arange(len(beta)) < 100)), beta[:100].sum()),
    }


@_study
def _joint(rng, name):
    """How often a test of 150 dense equations rejects the truth, and a β with ten more effects of 0.2."""
    design = _DESIGNS[name]
    fit, A = af.fit(*design.draw(rng)), rng.standard_normal((150, len(design.beta)))
    nulls = {"size": design.beta, "power": design.beta + effects([0] * 10 + [0.2] * 10)}
    return {measure: fit.test(af.Constraints(A, A @ beta)).p_value < 0.05 for measure, beta in nulls.items()}


@_study
def _many_coefficients(rng):
    """How often a test of 90 coefficients, of which 20 are at the threshold, rejects the truth."""
    design = SparseDesign(effects([0.25] * 20, 4), _INDEPENDENT)
    return {"size": af.fit(*design.draw(rng)).test(af.Constraints(np.eye(500)[:90], design.beta[:90])).p_value < 0.05}


@_study
def _quadratic(rng, name):
    design = _DESIGNS[name]
    beta, fit = design.beta, af.fit(*design.draw(rng))
    return {
        **score("‖β‖²", fit.quadratic(matrix="identity"), beta @ beta),
        **score("group of five", fit.quadratic(range(5), "identity"), beta[:5] @ beta[:5]),
    }


@_study
def _clustered(rng, n_varying):
    """Twenty clusters of ten rows, where `n_varying` of the 500 columns vary mostly between clusters."""
    clusters, beta, X = np.arange(200) // 10, DESIGNS["100 rows"].beta, autoregressive(rng, 200, 500)
    X[:, :n_varying] = 0.3 * X[:, :n_varying] + autoregressive(rng, 20, n_varying)[clusters]
    y = X @ beta + 0.7 * (rng.standard_normal(200) + rng.standard_normal(20)[clusters])
    fit, dense = af.fit(X, y, clusters=clusters), np.array([dense_loading(rng) for _ in range(4)])
    return score("signal", fit.coefficients(range(5)), beta[:5]) | score("dense", fit.linear(dense), dense @ beta)


@_study
def _copied_column(rng):
    """A dense loading that differs by 6 between two copies of a column, whose effect is about one standard error."""
    X, beta, loading = autoregressive(rng, 200, 500), effects([0.1]), dense_loading(rng)
    X[:, 1], loading[:2] = X[:, 0], (3, -3)
    return score("dense", af.fit(X, X @ beta + rng.standard_normal(200)).linear(loading), loading @ beta)


@_study
def _point_estimate(rng):
    """The error of `coef` in the design "weak", under fifty dense estimated constraints."""
    design, A = DESIGNS["weak"], rng.standard_normal((50, 500))
    known = af.Constraints(A, A @ design.beta + rng.normal(0, 0.45, 50), covariance=0.45**2 * np.eye(50))
    return {"squared error": np.sum((af.fit(*design.draw(rng), known, on_conflict="ignore").coef - design.beta) ** 2)}


@_study
def _cancelling(rng):
    """A stated sparsity, for three pairs of effects that cancel on columns with correlation 0.9."""
    design = SparseDesign(effects([0.6, -0.6] * 3, p=150), partial(autoregressive, correlation=0.9), n=100)
    loading = np.where(design.beta < 0, -1.0, 1.0)
    return score("bounded", af.fit(*design.draw(rng)).linear(loading, sparsity=6), loading @ design.beta)


@_study
def _held_out(rng):
    """A known covariance, with eight effects in 100 rows and a stated sparsity that is too large to help."""
    design = SparseDesign(effects([1.0] * 8, p=120), _INDEPENDENT, n=100)
    fit = af.fit(*design.draw(rng), method="sparse", design_cov=np.eye(120))
    return score("bounded", fit.linear(np.eye(120)[:10], sparsity=40), design.beta[:10])


@_study
def _least_squares_form(rng, n, effect, matrix):
    """βᵀMβ for three independent columns, of which one has an effect."""
    X = rng.standard_normal((n, 3))
    fit = af.fit(X, effect * X[:, 0] + rng.standard_normal(n))
    return _levels(partial(fit.quadratic, None if matrix == "design" else [0], matrix), effect**2)


@_study
def _oracle(rng):
    """One effect that explains nine tenths of the variance, in thirty rows."""
    X = rng.standard_normal((30, 3))
    fit = af.fit(X, X[:, 0] + 0.3 * rng.standard_normal(30), method="oracle", design_cov=np.eye(3))
    return _levels(partial(fit.coefficients, [0]), 1.0)


@_study
def _ridge(rng, n, p, sigma, copies):
    X = rng.standard_normal((n, p))
    y = 0.3 * X.sum(axis=1) + sigma * rng.standard_normal(n)
    fit = af.fit(np.tile(X, (copies, 1)), np.tile(y, copies), method="ridge", design_cov=np.eye(p))
    return score("slope", fit.coefficients(range(p)), 0.3)


@_study
def _moments(rng):
    """A log odds ratio of 10 in 200 rows, so that the outcome is nearly free of noise."""
    X = rng.standard_normal((200, 10))
    fit = af.fit(X, rng.random(200) < expit(10 * X[:, 0]), family="binomial", method="moments", design_cov=np.eye(10))
    return _levels(partial(fit.coefficients, [0]), 10.0) | {"error": abs(fit.coef[0] - 10)}


@_study
def _polynomial(rng):
    X = rng.standard_normal((100, 60))
    fit = af.fit(X, 0.13 * X.sum(axis=1) + rng.standard_normal(100), method="polynomial", spectrum=(0.5, 2))
    return score("slope", fit.coefficients(range(60)), 0.13)


_SPARSE = [
    ("linear._LARGE", 20, _linear(200, "weak")),
    ("linear._DIRECTION_SLACK", 1, _linear(200, "weak")),
    ("linear._DIRECTION_SLACK", 1e3, _linear(200, "50 rows")),
    ("linear._DIRECTION_SEEN", np.inf, _linear(150, "100 small effects")),
    ("linear._BEYOND_CHANCE", 1, _linear(200, "weak")),
    ("linear._LEAST_BOUND", 0, _linear(200, "weak")),
    ("linear._LEAST_BOUND", np.inf, _linear(200, "50 rows")),
    ("linear._ALWAYS_MISSED", 0, _joint(120, "20 at the threshold")),
    ("linear._MISSED_PER_DF", 0, _joint(120, "20 at the threshold")),
    ("linear._JOINT_FACTOR", 0, _joint(120, "20 at the threshold")),
    ("linear._MOST_FOR_A_TEST", 0.25, _many_coefficients(200)),
    ("loadings._HIGH_LEVERAGE", 0, _joint(120, "20 at the threshold")),
    ("loadings.MOST_BALANCED", 1, _linear(200, "weak")),
    ("loadings.MOST_BALANCED", 0.02, _linear(200, "weak")),
    ("debiased._HIDDEN", 0, _copied_column(400)),
    ("selection._CONCAVITY", np.inf, _linear(100, "crowded")),
    ("selection._PENALTIES", ((1, 1),), _linear(100, "crowded")),
    ("selection._CROWDING", 0, _linear(100, "crowded")),
    ("selection._DF_PER_COLUMN", 0, _linear(400, "40 rows")),
    ("selection._MOST_SEARCH_DF", 0, _linear(400, "40 rows")),
    ("selection._BANDWIDTH", 0.4, _linear(400, "40 rows")),
    ("selection._BANDWIDTH", 1.6, _linear(400, "40 rows")),
    ("selection._DESIGN_EFFECT_QUANTILE", 0.5, _clustered(150, 175)),
    ("selection._CLUSTERED_PASSES", 1, _clustered(150, 500)),
    ("fit._OUTSIDE_GROUP", 0, _quadratic(200, "20 over the threshold")),
    ("fit._MIRRORED", 0, _quadratic(200, "20 over the threshold")),
    ("fit._MOST_MISSED", 1, _quadratic(150, "edge of detection")),
    ("fit._MOST_MISSED", np.inf, _quadratic(150, "edge of detection")),
    ("likelihood._LENIENCY", 1, _linear(150, "binary, 60 rows")),
    ("likelihood._MOST_SHRINKAGE", np.inf, _linear(150, "binary, 60 rows")),
    ("likelihood._OMITTED", 0, _linear(200, "binary, mixed")),
    ("likelihood._EVENTS_PER_TERM", 1, _linear(150, "binary, rare")),
    ("point_estimate._UNSELECTED_ERROR", 1, _point_estimate(50)),
    ("point_estimate._LEAST_PRICE", 1, _point_estimate(50)),
    ("hits._MOST_SLACK", np.inf, _linear(150, "12 rows", "hits")),
    ("stated_sparsity._SIZES", (1.0,), _cancelling(80)),
    ("stated_sparsity._DRAWS", 2, _cancelling(80)),
    ("stated_sparsity._FOLDS", 1, _held_out(30)),
]

SWITCHES = [
    *(Switch(f"estimators.sparse.{constant}", off, study) for constant, off, study in _SPARSE),
    Switch("model.quadratic._STUDENT_WIDENING", 0, _least_squares_form(1000, 30, 3, "design")),
    Switch("model.quadratic._LEADING_TERMS", 2, _least_squares_form(600, 100, 0.2, "identity")),
    Switch("model.quadratic._SMALL_GROUP", 0, _quadratic(200, "20 over the threshold")),
    Switch("estimators.oracle._EDGEWORTH", 0, _oracle(1500)),
    Switch("estimators.ridge._LEAST_DF", 0, _ridge(300, 100, 95, 0.05, 1)),
    Switch("estimators.ridge._LEAST_SHARE", np.inf, _ridge(300, 20, 30, 0.3, 1)),
    Switch("estimators.ridge._MERGED_UP_TO", 0, _ridge(100, 30, 40, 1, 2)),
    Switch("estimators.moments._BELOW_LIMIT", 0, _moments(200)),
    Switch("estimators.moments._BOUNDED_LEVEL", 0.5, _moments(200)),
    Switch("estimators.polynomial._BLOCKS", 8, _polynomial(60)),
    Switch("estimators.polynomial._BLOCKS", 50, _polynomial(60)),
    Switch("estimators.polynomial._ORDERS", 2, _polynomial(60)),
]
