import cvxpy as cp
import numpy as np
import pytest

from affinfer.kernels.columns import Columns
from affinfer.kernels.lasso import SOLVED, UNBOUNDED, minimise
from affinfer.kernels.lasso_duals import RAISED, GatheredColumns, Programs, shortest
from affinfer.studies.sparse_designs import autoregressive


def unit_columns(seed, n, p, correlation=0.8):
    columns = Columns.of(autoregressive(np.random.default_rng(seed), n, p, correlation), None, True)
    return columns, columns.take(slice(None))


def primal(Z, b, slack):
    w = cp.Variable(Z.shape[1])
    cp.Problem(cp.Minimize(cp.sum_squares(w)), [cp.abs(Z @ w - b) <= slack]).solve(solver=cp.CLARABEL)
    return w.value


def programs(b, n, size, balanced=None, **options):
    balanced = np.zeros(b.shape, dtype=bool) if balanced is None else balanced
    nothing = np.zeros(len(b))
    return Programs(b, balanced, np.zeros((len(b), n)), nothing, nothing + 1, nothing + size, **options)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("level", [1.0, 0.1, 0.001])
def test_weighted_lasso_matches_cvxpy(level, warm):
    rng, Z = np.random.default_rng(0), unit_columns(1, 20, 50)[1]
    Z[7] = Z[6]
    y, penalty = rng.standard_normal(20), level * rng.uniform(0.5, 1, 50)
    penalty[:2] = 0
    coef = rng.standard_normal(50) * warm
    assert minimise(Z @ Z.T, Z @ y, penalty, coef, np.empty(50)) == SOLVED
    u = cp.Variable(50)
    cp.Problem(cp.Minimize(cp.sum_squares(y - u @ Z) / 2 + penalty @ cp.abs(u))).solve(solver=cp.CLARABEL)
    np.testing.assert_allclose(coef @ Z, u.value @ Z, atol=1e-4)
    assert np.all(np.abs(Z @ (y - coef @ Z)) <= penalty + 1e-8)


def test_an_unbounded_problem_comes_with_its_proof():
    Z, b, ray = unit_columns(2, 10, 40)[1], np.eye(40)[0], np.empty(40)
    assert primal(Z, b, 0.01) is None
    assert minimise(Z @ Z.T, b, np.full(40, 0.01), np.zeros(40), ray) == UNBOUNDED
    assert np.linalg.norm(ray @ Z) < 1e-7 and b @ ray > 0.01 * np.abs(ray).sum()


@pytest.mark.parametrize("with_gram", [None, False, True])
def test_working_sets_solve_the_whole_primal_program(with_gram):
    columns, Z = unit_columns(3, 60, 150, 0.5)
    b = np.vstack([np.eye(150)[[0, 70]], np.random.default_rng(0).standard_normal((2, 150)) / 8])
    balanced = np.abs(b) > 0.3
    w, status, _ = shortest(
        columns, programs(b, 60, 0.25, balanced), None if with_gram is None else GatheredColumns(columns, with_gram)
    )
    assert np.all(status == SOLVED)
    for i in range(4):
        np.testing.assert_allclose(w[i], primal(Z, b[i], 0.25 * ~balanced[i]), atol=1e-4)


def test_slack_that_follows_the_length_of_w_reaches_its_fixed_point():
    columns, Z = unit_columns(4, 60, 150, 0.95)
    b = np.eye(150)[[40]]
    (w,), *_ = shortest(columns, programs(b, 60, 0.5, b > 0, cosine=0.3))
    slack = 0.3 * np.hypot(0.5, np.linalg.norm(w))
    np.testing.assert_allclose(w, primal(Z, b[0], slack * (b[0] == 0)), atol=1e-4)

    (refitted,), *_ = shortest(columns, programs(b, 60, 0.5, b > 0, cosine=0.3, refit=True))
    reached = (np.abs(Z @ w - b[0]) > slack * (1 - 1e-6)) | (b[0] > 0)
    np.testing.assert_allclose(refitted, np.linalg.pinv(Z[reached]) @ b[0, reached], atol=1e-8)


def test_too_little_slack_is_raised_and_reported():
    columns, Z = unit_columns(5, 12, 60, 0.0)
    b = np.eye(60)[[0]]
    (w,), status, _ = shortest(columns, programs(b, 12, 0.01))
    slack = np.abs(Z @ w - b[0]).max()
    assert status[0] == RAISED and primal(Z, b[0], slack / 1.25) is None
    np.testing.assert_allclose(w, primal(Z, b[0], slack), atol=1e-3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [3.0, 1e7])
def test_columns_equal_the_explicit_projection(order, offset):
    rng = np.random.default_rng(6)
    X, weights = rng.standard_normal((30, 8)), rng.uniform(0.2, 3, 30)
    X[:, 5] = X[:, 1] - X[:, 2]
    columns = Columns.of(np.array(X + offset, order=order), weights, True).with_unpenalised(np.array([1, 2, 5]))
    weighted = np.sqrt(weights)[:, None] * np.column_stack([np.ones(30), X])
    unpenalised, others = weighted[:, [0, 2, 3]], weighted[:, [1, 4, 5, 7, 8]]
    expected = others - unpenalised @ np.linalg.lstsq(unpenalised, others)[0]
    assert columns.unpenalised.tolist() == [1, 2] and columns.collinear.tolist() == [5]
    np.testing.assert_allclose(
        columns.take(np.array([0, 3, 4, 6, 7])).T, expected / np.linalg.norm(expected, axis=0), atol=1e-8
    )
