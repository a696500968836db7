"""The methods that assume no sparsity, and logistic regression: at a usual size, and with ten times the entries."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy.linalg import toeplitz
from scipy.special import expit
from timing import Result, best_time

import affinfer as af


def _intervals(*data, **keywords):
    return af.fit(*data, **keywords).coefficients()


def _sample(n, p):
    rng = np.random.default_rng(0)
    X, beta, A = rng.normal(size=(n, p)), rng.normal(size=p) / np.sqrt(p), rng.normal(size=(10, p))
    outcomes = {"gaussian": X @ beta + rng.normal(size=n), "binomial": 1.0 * (rng.random(n) < expit(X @ beta))}
    return X, outcomes, af.Constraints(A, A @ beta)


def _statsmodels(X, y, constraints):
    model = sm.GLM(y, X, family=sm.families.Binomial())
    return model.fit_constrained((constraints.A, constraints.c)).bse


def run() -> Iterator[Result]:
    for n, p in ((400, 600), (1250, 1900)):
        X, outcomes, constraints = _sample(n, p)
        product, cov = best_time(partial(np.matmul, X.T, X)), toeplitz(0.1 ** np.minimum(np.arange(p), 16))
        for method, family in (("oracle", "gaussian"), ("ridge", "gaussian"), ("moments", "binomial")):
            work = partial(_intervals, X, outcomes[family], constraints, method=method, family=family, design_cov=cov)
            yield Result(f"{method}, all intervals, n={n:,}, p={p:,}, q=10", "XᵀX", best_time(work, 2), product)

    for n, p, goal in ((630, 1260, None), (2000, 4000, 1 / 3)):
        X, outcomes, constraints = _sample(n, p)
        keywords = {"method": "polynomial", "degree": 3, "spectrum": (0.5, 2)}
        seconds = best_time(partial(_intervals, X, outcomes["gaussian"], constraints, **keywords), 2)
        product = best_time(partial(np.matmul, X.T, X), 2)
        yield Result(f"polynomial of degree 3, all intervals, n={n:,}, p={p:,}, q=10", "XᵀX", seconds, product, goal)

    for n, p in ((5000, 50), (50_000, 50), (8000, 300)):
        X, outcomes, constraints = _sample(n, p)
        data = X, outcomes["binomial"], constraints
        yield Result(
            f"Constrained logistic regression, n={n:,}, p={p}, q=10",
            "statsmodels GLM.fit_constrained",
            best_time(partial(_intervals, *data, family="binomial", intercept=False), 3),
            best_time(partial(_statsmodels, *data), 2, warm_up=False),
            goal=3,
        )
