"""A fit does not follow later changes to its user's arrays."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import affinfer as af
from affinfer.inputs import checks
from affinfer.rows import ArrayRows, Block


@pytest.mark.parametrize("copied", [0, 2**23])
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: pd.DataFrame(X, copy=False)], ids=["array", "frame"])
def test_a_sparse_fit_keeps_a_small_x_and_watches_a_large_one(monkeypatch, copied, wrap):
    monkeypatch.setattr(checks, "_COPIED", copied)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 100))
    y = X[:, 0] + rng.normal(size=60)
    expected, fit = af.fit(wrap(X.copy()), y).coefficients().conf_low, af.fit(wrap(X), y)
    X *= 10
    y *= 3
    if copied:
        assert_array_equal(fit.coefficients().conf_low, expected)
        return
    a, b = fit.terms[1:3]
    for ask in (
        fit.coefficients,
        fit.test_group,
        lambda: fit.test(f"`{a}` = `{b}`"),
        lambda: fit.linear({a: 1}, sparsity=2),
        lambda: fit.predict(X[:1]),
        lambda: fit.quadratic([a, b]),
        lambda: fit.coefficients([a, b], simultaneous=True),
    ):
        with pytest.raises(af.InputError, match="overwritten after the fit"):
            ask()


@pytest.mark.parametrize("dtype", [float, np.float32, np.int8])
@pytest.mark.parametrize("change", ["one entry", "two rows", "two columns"])
def test_any_change_to_a_borrowed_x_is_refused(dtype, change):
    X = np.random.default_rng(0).integers(100, size=(50, 4)).astype(dtype)
    rows = ArrayRows(Block(X, np.ones(50)), borrowed=True)
    rows.reduce(lambda block: len(block.y), max)
    if change == "one entry":
        X[7, 1] += 1
    elif change == "two rows":
        X[[7, 8]] = X[[8, 7]]
    else:
        X[:, [1, 2]] = X[:, [2, 1]]
    for read in (rows.whole, lambda: rows.moments):
        with pytest.raises(af.InputError, match="overwritten after the fit"):
            read()


def test_a_huge_sparse_x_is_refused_at_once():
    with pytest.raises(af.InputError, match=r"sparse X of 100,000 × 1,000,000.*GiB"):
        af.fit(scipy.sparse.eye_array(10**5, 10**6), np.arange(10**5))
