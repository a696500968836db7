"""Logistic and Poisson regression beside glum and statsmodels, and two methods beside the product XᵀX."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from timing import Result, best_time

import affinfer as af


def _intervals(*data, **keywords):
    return af.fit(*data, **keywords).coefficients()


def _sample(n: int, p: int, family: str = "gaussian"):
    rng = np.random.default_rng(0)
    X, beta, A = rng.normal(size=(n, p)), 0.7 * rng.normal(size=p) / np.sqrt(p), rng.normal(size=(10, p))
    eta = X @ beta
    y = {"gaussian": rng.normal(eta), "binomial": rng.binomial(1, expit(eta)), "poisson": rng.poisson(np.exp(eta))}
    return X, y[family].astype(float), af.Constraints(A, A @ beta)


def _likelihood(n: int, p: int, family: str) -> Result:
    X, y, _ = _sample(n, p, family)
    ours = best_time(partial(_intervals, X, y, family=family))
    theirs = best_time(lambda: GeneralizedLinearRegressor(family=family, alpha=0).fit(X, y).std_errors(X, y))
    return Result(f"{'Poisson' if family == 'poisson' else 'Logistic'}, n={n:,} p={p}", "glum", ours, theirs, 3)


def _constrained_logistic(n: int, p: int) -> Result:
    X, y, constraints = _sample(n, p, "binomial")
    ours = best_time(partial(_intervals, X, y, constraints, family="binomial", intercept=False))
    theirs = best_time(lambda: sm.GLM(y, X, sm.families.Binomial()).fit_constrained((constraints.A, constraints.c)).bse)
    return Result(f"Constrained logistic, n={n:,} p={p} q=10", "GLM.fit_constrained", ours, theirs, 3)


def _from_marginal(n: int, p: int, outside: int = 30_000) -> Result:
    X, y, _ = _sample(n + outside, p)
    z = y[n:] @ X[n:] / y.std() / np.sqrt(outside)
    X, y = X[:n].copy(), y[:n]
    gram = X.T @ X

    def floor():
        """Each call's XᵀX, the rows' leverages and their sandwich, and the decomposition that weighs the study."""
        basis = X @ gram
        return X.T @ X, X.T @ X, basis.T @ basis, np.linalg.eigh(gram)

    ours = best_time(lambda: af.fit(X, y, af.Constraints.from_marginal(z, outside, X, y)), 3)
    product = best_time(lambda: X.T @ X)
    remark = f"its largest products and one eigendecomposition take {best_time(floor, 3) / product:.0f}"
    return Result(f"`from_marginal` and its fit, n={n:,} p={p:,}", "XᵀX", ours, product, 1 / 10, remark)


def _polynomial(n: int, p: int) -> Result:
    X, y, constraints = _sample(n, p)
    ours = best_time(partial(_intervals, X, y, constraints, method="polynomial", degree=3, spectrum=(0.5, 2)), 2)
    work = f"Every `polynomial` interval of degree 3, n={n:,} p={p:,} q=10"
    return Result(work, "XᵀX", ours, best_time(lambda: X.T @ X, 2), 1 / 3)


def run() -> Iterator[Result]:
    for family in ("binomial", "poisson"):
        yield _likelihood(200_000, 40, family)
    yield _constrained_logistic(5000, 50)
    yield _from_marginal(3000, 1000)
    yield _polynomial(2000, 4000)
