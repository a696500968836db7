"""Exact properties of the sparse methods. Their coverage is tested with the studies."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from threadpoolctl import threadpool_limits

import affinfer as af
from affinfer.estimators.sparse.selection import quantile_level
from affinfer.studies.sparse_designs import DESIGNS, SparseDesign, dense_loading, effects

N, P = 80, 140
both_methods = pytest.mark.parametrize("method", ["sparse", "hits"])


@pytest.fixture
def data():
    return SparseDesign(effects([2, -2, 1.5], 5, P), n=N).draw(np.random.default_rng(0))


def table(result):
    return np.array([result.estimate, result.std_error])


def test_hits_is_the_published_estimator(data):
    X, y = data
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    fit = af.fit(X, y, method="hits", vcov="classical")
    beta = cp.Variable(P)
    loss = cp.norm(y - y.mean() - X @ beta) / np.sqrt(N) + quantile_level(P) / np.sqrt(N - 1) * cp.norm1(beta)
    cp.Problem(cp.Minimize(loss)).solve(solver=cp.CLARABEL)
    np.testing.assert_allclose(fit.coef, beta.value, atol=1e-3)

    slack, residuals = np.sqrt(np.log(P) / N), y - fit.intercept - X @ fit.coef
    for eta in (np.eye(P)[5], dense_loading(np.random.default_rng(1), P)):
        w, norm = cp.Variable(N), np.linalg.norm(eta)
        bounds = [cp.abs(X.T @ w - eta) <= slack * norm, cp.abs(eta @ X.T @ w - norm**2) <= slack * norm**2]
        cp.Problem(cp.Minimize(cp.sum_squares(w)), bounds).solve(solver=cp.CLARABEL)
        expected = [eta @ fit.coef + w.value @ residuals, fit.sigma * np.linalg.norm(w.value)]
        np.testing.assert_allclose(table(fit.linear(eta))[:, 0], expected, rtol=1e-4)


def test_the_quantile_level_solves_its_equation():
    L = quantile_level(500) / np.sqrt(2)
    assert pytest.approx(stats.norm.isf((L**4 + 2 * L**2) / 500)) == L


@both_methods
@pytest.mark.parametrize("vcov", ["classical", "HC0", "HC3"])
def test_with_nothing_penalised_it_is_weighted_least_squares(data, method, vcov):
    X, y, weights = data[0][:, :12], data[1], np.random.default_rng(2).uniform(0.5, 4, N)
    ours = af.fit(X, y, method=method, weights=weights, vcov=vcov, unpenalised=range(12)).coefficients()
    root = np.sqrt(weights)
    theirs = sm.OLS(root * y, root[:, None] * sm.add_constant(X)).fit(cov_type=vcov.replace("classical", "nonrobust"))
    np.testing.assert_allclose(table(ours), [theirs.params, theirs.bse], rtol=1e-8)


@both_methods
def test_unpenalised_effects_do_not_disturb_the_others(data, method):
    X, y = data
    before, after = (
        af.fit(X, y + size * X[:, 30], method=method, unpenalised=[30]).coefficients() for size in (0, 0.1)
    )
    np.testing.assert_allclose(after.estimate - before.estimate, 0.1 * (np.arange(P + 1) == 31), atol=1e-8)


@both_methods
@pytest.mark.parametrize("constrained", [False, True])
def test_units_and_origins_do_not_matter(data, method, constrained):
    X, y = data
    rng = np.random.default_rng(3)
    scales, A, eta = np.geomspace(1e-6, 1e6, P), rng.standard_normal((3, P)), dense_loading(rng, P)
    A[0, 8:] = 0
    c = A @ effects([2, -2, 1.5], 5, P)
    plain = af.fit(X, y, af.Constraints(A, c) if constrained else None, method=method)
    rescaled = af.Constraints(A * scales, 10 * c) if constrained else None
    other = af.fit((X + 1e6) * scales, 10 * y + 1e6, rescaled, method=method)
    np.testing.assert_allclose(
        table(other.coefficients())[:, 1:] * scales / 10, table(plain.coefficients())[:, 1:], atol=1e-6
    )
    np.testing.assert_allclose(table(other.linear(eta * scales)) / 10, table(plain.linear(eta)), atol=1e-6)
    np.testing.assert_allclose(other.coef * scales / 10, plain.coef, atol=1e-6)


@both_methods
def test_order_layout_threads_and_batches_do_not_matter(data, method):
    X, y = data
    fit, order = af.fit(X, y, method=method), np.random.default_rng(4).permutation(P)
    expected = table(fit.coefficients())[:, 1:]
    with threadpool_limits(2):
        copy = pickle.loads(pickle.dumps(fit.estimator))
        np.testing.assert_array_equal(copy.estimate(np.arange(P + 1)).value[1:], expected[0])
    np.testing.assert_allclose(table(fit.linear(3 * np.eye(P)[[5]])), 3 * expected[:, [5]], atol=1e-10)
    np.testing.assert_allclose(table(fit.coefficients([9, 0])), expected[:, [9, 0]], atol=1e-10)
    shuffled = af.fit(np.asfortranarray(X[::-1, order]), y[::-1], method=method)
    np.testing.assert_allclose(table(shuffled.coefficients())[:, 1:], expected[:, order], atol=1e-6)


@both_methods
@pytest.mark.parametrize("j", [0, 50], ids=["selected", "not selected"])
def test_duplicates_are_nan_and_their_sum_is_right(data, method, j):
    X, y = data
    fit = af.fit(np.column_stack([X, X[:, j]]), y, method=method)
    assert np.flatnonzero(np.isnan(fit.coefficients().estimate[1:])).tolist() == [j, P]
    total, alone = fit.linear(np.eye(P + 1)[j] + np.eye(P + 1)[P]), af.fit(X, y, method=method).coefficients([j])
    np.testing.assert_allclose(table(total), table(alone), atol=0.04 if method == "hits" else 0.005)


@pytest.mark.parametrize("j", [0, 50], ids=["selected", "not selected"])
def test_a_constraint_identifies_duplicates(data, j):
    X, y = data
    equal = af.Constraints(np.eye(P + 1)[[j]] - np.eye(P + 1)[[P]], [0])
    halves = af.fit(np.column_stack([X, X[:, j]]), y, equal).coefficients([j, P])
    np.testing.assert_allclose(2 * table(halves), np.tile(table(af.fit(X, y).coefficients([j])), 2), atol=0.005)


@pytest.mark.parametrize("variance", [None, 1e-4], ids=["exact", "estimated"])
@pytest.mark.parametrize("correlation", [1, 0.99, 0.95])
@pytest.mark.parametrize(("row", "effects"), [([1, -1], [1, 1]), ([1, 0], [0, 2]), ([0, 1], [2, 0])])
def test_a_true_constraint_moves_an_effect_to_its_twin(data, variance, correlation, row, effects):
    X, beta = data[0].copy(), np.pad(effects, (0, P - 2))
    X[:, 1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * X[:, 70]
    y = X @ beta + np.random.default_rng(1).standard_normal(N)
    known = af.Constraints([np.pad(row, (0, P - 2))], [0], covariance=variance and [[variance]])
    fit = af.fit(X, y, known)
    np.testing.assert_allclose(fit.coef[:2], effects, atol=0.3)
    assert np.var(y - X @ fit.coef) < 1.05 * np.var(y - X @ beta)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_dummies_that_sum_to_zero_keep_their_fit(family):
    rng = np.random.default_rng(2)
    X = np.hstack([np.eye(3)[rng.integers(0, 3, 300)], rng.standard_normal((300, 400))])
    y = X[:, :3] @ [2, -1, -1] + rng.logistic(size=300)
    y = y if family == "gaussian" else y > 0
    fit, free = (af.fit(X, y, known, family=family) for known in ("x0 + x1 + x2 = 0", None))
    np.testing.assert_allclose(fit.coef[:3], [2, -1, -1], atol=0.5)
    np.testing.assert_allclose(fit.intercept + X @ fit.coef, free.intercept + X @ free.coef, atol=0.3)


@pytest.mark.parametrize(("method", "family"), [("sparse", "gaussian"), ("hits", "gaussian"), ("sparse", "binomial")])
@pytest.mark.parametrize("n_repeated", [N // 2, N])
def test_a_repeated_row_is_a_weight_of_two(data, method, family, n_repeated):
    X, y = data[0], data[1] if family == "gaussian" else data[1] > 0
    rows = np.append(np.arange(N), np.arange(n_repeated))
    repeated = af.fit(X[rows], y[rows], method=method, family=family, vcov="classical")
    weighted = af.fit(X, y, weights=np.bincount(rows), method=method, family=family, vcov="classical")
    np.testing.assert_allclose(repeated.coef, weighted.coef, atol=1e-6)
    np.testing.assert_allclose(table(repeated.coefficients()), table(weighted.coefficients()), atol=1e-6)


def test_binary_outcomes_that_agree_by_chance_are_not_copies():
    rng = np.random.default_rng(3)
    X = rng.integers(0, 2, (400, 4))
    fit = af.fit(X, X[:, 0] + rng.logistic(size=400) > 0, family="binomial", method="sparse")
    assert not fit.estimator.notes and len(fit.estimator.debiased.residuals) == 400


@both_methods
@pytest.mark.parametrize("n_distinct", [20, 50])
def test_replicated_rows_leave_every_term_identified(method, n_distinct):
    rng = np.random.default_rng(4)
    X = np.tile(rng.standard_normal((n_distinct, 500)), (4, 1))
    fit = af.fit(X, X[:, :3] @ [2, -1.5, 1] + rng.standard_normal(len(X)), method=method)
    assert np.isfinite(fit.coefficients().std_error).all()


def test_a_dense_loading_covers_whichever_copy_has_the_effect(data):
    X, y = data
    fit, eta = af.fit(np.column_stack([X, X[:, 0]]), y), dense_loading(np.random.default_rng(5), P + 1)
    eta[[0, P]] = 2, -2
    result, rest = fit.linear(eta), eta[[5, 10]] @ [-2, 1.5]
    assert result.conf_low[0] < rest - 4 and rest + 4 < result.conf_high[0] < rest + 25
    assert np.isnan(fit.linear(eta, sparsity=5).estimate[0])


def test_a_dense_constraint_that_treats_copies_alike_does_not_identify_them(data):
    X = np.column_stack([data[0], data[0][:, [0, 50]]])
    fit = af.fit(X, data[1], af.Constraints(np.ones((1, P + 2)), [1.5]))
    assert np.isnan(fit.linear(np.eye(P + 2)[[0, 50, P, P + 1]]).estimate).all()


def test_a_dense_loading_counts_what_constraints_say_of_a_constant_column(data):
    X, eta = np.column_stack([data[0], np.ones((N, 2))]), dense_loading(np.random.default_rng(6), P + 2)
    eta[P:] = 0.1
    A = np.vstack([np.eye(P + 2)[P], np.ones(P + 2)])
    result = af.fit(X, data[1], af.Constraints(A, [100, 101.5])).linear(eta)
    assert abs(result.estimate[0] - 10 - eta[[0, 5, 10]] @ [2, -2, 1.5]) < 3 * result.std_error[0] < 3


def test_a_sum_of_two_other_columns_is_not_identified(data):
    X, y = data
    estimates = af.fit(np.column_stack([X, X[:, 40] + X[:, 90]]), y).coefficients().estimate[1:]
    assert np.flatnonzero(np.isnan(estimates)).tolist() == [40, 90, P]


@both_methods
def test_exact_constraints_are_met_and_known(data, method):
    A = np.random.default_rng(5).standard_normal((4, P))
    A[:2, 12:] = 0
    c = A @ effects([2, -2, 1.5], 5, P)
    fit = af.fit(*data, af.Constraints(A, c), method=method, vcov="classical")
    np.testing.assert_allclose(A @ fit.coef, c, atol=1e-10)
    known = fit.linear(A[0] - 2 * A[3])
    assert known.estimate[0] == pytest.approx(c[0] - 2 * c[3]) and known.std_error[0] == 0
    alone = af.fit(*data, method=method, vcov="classical").coefficients()
    np.testing.assert_allclose(table(fit.unconstrained.coefficients()), table(alone))
    result = fit.coefficients()
    np.testing.assert_allclose(A @ result.estimate[1:], c, atol=1e-10)
    assert np.all(result.std_error > 0) and np.mean(result.std_error[1:13] / alone.std_error[1:13]) < 0.95


@pytest.mark.parametrize(
    ("method", "family", "n_unseen"),
    [("sparse", "gaussian", 0), ("sparse", "gaussian", 30), ("sparse", "binomial", 0), ("hits", "gaussian", 0)],
)
def test_log_counts_proportions_and_ratios_are_one_model(shared, method, family, n_unseen):
    soil = pd.read_csv(shared / "regression" / "soil_ph.csv")
    y = soil.pop("ph").to_numpy()
    y, counts = y if family == "gaussian" else y > np.median(y), np.pad(soil, ((0, 0), (0, n_unseen))) + 0.5
    logs, zero_sum = np.log(counts), af.Constraints(np.ones((1, counts.shape[1])), [0])
    origins = (0, np.log(counts.sum(axis=1, keepdims=True)), logs.mean(axis=1, keepdims=True), logs[:, [3]])
    answers = []
    for origin in origins:
        X = logs - origin
        fit = af.fit(X, y, zero_sum, method=method, family=family)
        result = fit.coefficients()
        assert n_unseen or result.estimate[1:].sum() == pytest.approx(0, abs=1e-10)
        answers.append(np.column_stack([table(result), table(fit.predict(X[:3])), fit.coef[:2]]))
        np.testing.assert_allclose(answers[-1], answers[0], atol=1e-5)


@both_methods
def test_rows_that_differ_only_along_the_constraints_give_one_answer(data, method):
    (X, y), rng = data, np.random.default_rng(5)
    A = np.vstack([np.arange(P) < 8, rng.standard_normal((2, P))])
    c, U, mixing = A @ effects([2, -2, 1.5], 5, P), rng.normal(3, 5, (N, 3)), rng.standard_normal((3, 3))
    one = af.fit(X, y, af.Constraints(A, c), method=method)
    other = af.fit(X + U @ A, y + U @ c, af.Constraints(mixing @ A, mixing @ c), method=method)
    expected = table(one.coefficients())
    np.testing.assert_allclose(table(other.coefficients()), expected, atol=1e-5)
    np.testing.assert_allclose(table(other.coefficients([9, 0])), expected[:, [10, 1]], atol=1e-5)
    np.testing.assert_allclose(table(other.linear(3 * np.eye(P)[[5]])), 3 * expected[:, [6]], atol=1e-5)


def test_with_nothing_penalised_constraints_give_restricted_least_squares(data):
    X, y, known = data[0][:, :12], data[1], ["x0 + x1 + x5 = 0.5", "x2 = x3", "x10 = 1.5"]
    ours = af.fit(X, y, known, method="sparse", vcov="classical", unpenalised=range(12)).coefficients()
    np.testing.assert_allclose(table(ours), table(af.fit(X, y, known, vcov="classical").coefficients()), atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_table_meets_constraints_on_the_intercept_and_beside_estimated_ones(data, family):
    A, c = np.vstack([np.ones(P + 1), np.arange(P + 1) % 2, np.arange(P + 1) % 3 == 1]), [1.5, 3.5, 2]
    terms = ["Intercept", *(f"x{j}" for j in range(P))]
    known = [af.Constraints(A, c, terms), af.Constraints(np.eye(P)[[5]], [-2], covariance=[[0.04]])]
    y = data[1] if family == "gaussian" else data[1] > 0
    fit = af.fit(data[0], y, known, family=family, on_conflict="ignore")
    np.testing.assert_allclose(A @ fit.coefficients().estimate, c, atol=1e-9)
    np.testing.assert_allclose(A @ np.append(fit.intercept, fit.coef), c, atol=1e-9)


def test_simple_constraints_show_in_the_table(data):
    frame = pd.DataFrame(data[0]).add_prefix("v")
    result = af.fit(frame, data[1], ["v0 + v5 = 0", "v10 = 1.5"]).coefficients(["v0", "v5", "v10"])
    assert result.estimate[0] == pytest.approx(-result.estimate[1])
    assert (result.estimate[2], result.std_error[2]) == (pytest.approx(1.5), 0)


@both_methods
def test_as_many_constraints_as_coefficients(data, method):
    A, beta = np.random.default_rng(6).standard_normal((P, P)), effects([2, -2, 1.5], 5, P)
    result = af.fit(*data, af.Constraints(A, A @ beta), method=method).coefficients()
    np.testing.assert_allclose(result.estimate[1:], beta, atol=1e-8)
    assert not result.std_error[1:].any() and result.std_error[0] > 0


def test_estimated_constraints_lie_between_none_and_exact(data):
    A, c = np.eye(P)[[0]], [2.0]
    errors = [
        af.fit(*data, af.Constraints(A, c, covariance=[[v]]), on_conflict="ignore").coefficients([0]).std_error[0]
        for v in (1e-12, 0.01, 1e6)
    ]
    alone = af.fit(*data).coefficients([0]).std_error[0]
    np.testing.assert_allclose(errors, [1e-6, (alone**-2 + 100) ** -0.5, alone], rtol=0.02)


@both_methods
def test_a_perfect_fit_is_recovered(data, method):
    beta = effects([2, -2, 1.5], 5, P)
    result = af.fit(data[0], 3 + data[0] @ beta, method=method).coefficients()
    np.testing.assert_allclose(result.estimate, [3, *beta], atol=1e-5)
    assert result.std_error.max() < 1e-5


@both_methods
def test_one_predictor_is_simple_regression(data, method):
    X, y = data[0][:, :1], data[1]
    ours, exact = af.fit(X, y, method=method).coefficients([0]), af.fit(X, y).coefficients([0])
    np.testing.assert_allclose(table(ours), table(exact), rtol=1e-4 if method == "sparse" else 0.25)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("intercept", [True, False])
def test_small_and_discrete_designs_always_give_an_answer(family, intercept):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        n, p = rng.integers(6, 40), rng.integers(1, 120)
        X = rng.binomial(2, rng.uniform(0.02, 0.5, p), (n, p)) if seed % 2 else rng.standard_normal((n, p))
        y = 3 * X[:, 0] + rng.standard_normal(n)
        y = y if family == "gaussian" else y > np.median(y)
        for method in ["sparse", "hits"][: 1 + (family == "gaussian")]:
            fit = af.fit(X, y, method=method, family=family, intercept=intercept)
            result = fit.coefficients()
            assert np.isfinite(fit.coef).all() and np.all(result.std_error[~np.isnan(result.estimate)] > 0)


@both_methods
@pytest.mark.parametrize("noise", [1e-4, 1e-5, 3e-6, 1e-6, 1e-7])
def test_columns_on_the_edge_of_collinearity_never_look_precise(method, noise):
    rng = np.random.default_rng(9)
    X = rng.standard_normal((40, 4)) @ rng.standard_normal((4, 200)) + noise * rng.standard_normal((40, 200))
    result = af.fit(X, X[:, 0] + rng.standard_normal(40), method=method).coefficients([0])
    assert not result.std_error[0] < 100


def test_too_many_unpenalised_terms_are_refused(data):
    with pytest.raises(af.InputError, match="unpenalised"):
        af.fit(*data, unpenalised=range(N))


def test_coefficients_that_are_not_sparse_are_noticed():
    def warned(name, seed):
        fit = af.fit(*DESIGNS[name].draw(np.random.default_rng(seed)))
        return any("sparse" in note for note in fit.linear(np.ones(500)).notes)

    assert sum(warned("not sparse", seed) for seed in range(20)) >= 15
    assert sum(warned("slides", seed) for seed in range(20)) <= 1


def test_one_loading_needs_no_copy_of_x():
    rng = np.random.default_rng(7)
    X = rng.standard_normal((400, 10_000))
    y, eta = X[:, :3].sum(axis=1) + rng.standard_normal(400), dense_loading(rng, 10_000)
    af.fit(X[:, :500], y).linear(eta[:500])
    tracemalloc.start()
    af.fit(X, y).linear(eta)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_binomial_with_nothing_penalised_is_firths_estimate():
    x, y = np.repeat([0.0, 1.0], 10), np.repeat([0, 1, 1], [7, 3, 10])
    fit = af.fit(x[:, None], y, family="binomial", method="sparse", unpenalised=[0])
    # In a two-by-two table Firth's prior adds one half to each cell, here to an empty one.
    expected = [np.log(3.5 / 7.5), np.log(10.5 / 0.5) - np.log(3.5 / 7.5)]
    np.testing.assert_allclose(fit.coefficients().estimate, expected, atol=1e-4)


def test_binomial_is_symmetric_in_its_labels_and_meets_constraints():
    X, y = DESIGNS["binary"].draw(np.random.default_rng(8))
    one, other = (af.fit(X, labels, family="binomial").coefficients(range(12)) for labels in (y, 1 - y))
    np.testing.assert_allclose(table(one), table(other) * [[-1], [1]], atol=1e-4)
    total = af.Constraints([np.arange(500) < 10], [5.5])
    assert af.fit(X, y, total, family="binomial").coef[:10].sum() == pytest.approx(5.5)
    with pytest.raises(af.InputError):
        af.fit(X, np.zeros(len(y)), family="binomial")


def test_riboflavin_agrees_with_hdi(shared):
    genes = pd.read_csv(shared / "riboflavin" / "riboflavin.csv")
    hdi = pd.read_csv(shared / "riboflavin" / "hdi_lasso_proj.csv")
    fit = af.fit(genes[hdi.gene].to_numpy(), genes.y)
    result = fit.coefficients(range(len(hdi)))
    assert {"YXLD_at", "YOAB_at"} <= set(hdi.gene[fit.coef != 0])
    assert result.adjust("holm").p_value.min() > 0.05 and hdi.holm.min() > 0.05
    assert np.corrcoef(result.statistic, hdi.estimate / hdi.se)[0, 1] > 0.4
