"""Each kind of awkward data, for every method that it applies to."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import affinfer as af
from affinfer.estimators import METHODS, Method

EVERY = list(METHODS)
WEIGHTED = [case for case, method in METHODS.items() if "weights" in method.accepts]
OUTCOMES = {
    "gaussian": lambda rng, eta: eta + rng.standard_normal(len(eta)),
    "binomial": lambda rng, eta: 1.0 * (rng.logistic(size=len(eta)) < eta),
    "poisson": lambda rng, eta: 1.0 * rng.poisson(np.exp(eta)),
}


def methods(cases):
    return pytest.mark.parametrize(
        "case", [Case(*case) for case in cases], ids="-".join(["{0.method}", "{0.family}"]).format
    )


class Case:
    def __init__(self, method, family, n=300, p=6):
        self.method, self.family = method, family
        rng = np.random.default_rng(3)
        self.X = rng.standard_normal((n, p))
        self.y = OUTCOMES[family](rng, self.X[:, :2] @ [0.8, -0.5])

    def fit(self, X=None, y=None, constraints=None, scales=1.0, **options):
        X, needs = self.X if X is None else X, METHODS.get((self.method, self.family), Method("", "")).needs
        if "design_cov" in needs:
            options.setdefault("design_cov", np.diag(np.ones(X.shape[1]) * scales**2))
        if "spectrum" in needs:
            options["spectrum"] = (0.5, 2)
        return af.fit(X, self.y if y is None else y, constraints, method=self.method, family=self.family, **options)


def assert_same(ours, theirs, factor=1.0, rtol=1e-5):
    assert_allclose(ours.estimate * factor, theirs.estimate, rtol=rtol, atol=1e-8)
    assert_allclose(ours.std_error * np.abs(factor), theirs.std_error, rtol=rtol, atol=1e-8)


@methods(EVERY)
def test_redundant_constraints_change_nothing(case):
    once = case.fit(constraints=["x0 + x1 = 0.3", "x2 = x3"])
    again = case.fit(constraints=["x0 + x1 = 0.3", "2*x0 + 2*x1 = 0.6", "x2 = x3", "x0 + x1 + x2 = x3 + 0.3"])
    assert_same(again.coefficients(), once.coefficients())
    assert again.df_resid == once.df_resid
    assert once.coef[0] + once.coef[1] == pytest.approx(0.3)
    assert once.linear("x0 + x1").std_error[0] == 0


@methods(EVERY)
def test_no_constraints_all_constraints_one_predictor_and_none(case):
    assert_same(case.fit(constraints=af.Constraints(np.empty((0, 6)), [])).coefficients(), case.fit().coefficients())
    known = case.fit(constraints=af.Constraints(np.tri(6), np.arange(1, 7) / 10)).coefficients(range(6))
    assert_allclose(known.estimate, 0.1)
    assert not known.std_error.any()
    assert case.fit(case.X[:, :1]).coefficients().conf_low[1] > 0
    mean = case.fit(case.X[:, :0]).predict(np.empty((1, 0))).estimate[0]
    assert mean == pytest.approx(case.y.mean(), abs=0.5001 / 300)  # Bias reduction may add half an event.


@methods([case for case in EVERY if case[1] == "gaussian"])
def test_units_of_y(case):
    base, tenfold = case.fit(constraints="x0 + x2 = 1"), case.fit(y=10 * case.y, constraints="x0 + x2 = 10")
    assert_same(base.coefficients(), tenfold.coefficients(), 10)
    assert_allclose(base.coefficients().p_value, tenfold.coefficients().p_value, rtol=1e-4)


@methods([case for case in EVERY if case[0] != "polynomial"])
def test_units_of_x(case):
    scales = np.geomspace(1e-6, 1e6, 6)
    # Euclidean projection is by definition not invariant, unless each constraint is on one term.
    A = (
        np.eye(6)[2:4]
        if case.method in ("projected", "oracle", "moments")
        else np.array([[1, 0, 1, 0, 0, 1], [1, 0, 0, 1, 1, 0.0]])
    )
    c = A[:, 0] * 0.8
    scaled = case.fit(case.X * scales, constraints=af.Constraints(A * scales, c), scales=scales)
    assert_same(scaled.coefficients(), case.fit(constraints=af.Constraints(A, c)).coefficients(), np.r_[1, scales])


@methods(EVERY)
def test_huge_means(case):
    assert_same(case.fit(case.X + 1e6).coefficients(range(6)), case.fit().coefficients(range(6)))


@methods(EVERY)
def test_a_constant_column_is_set_aside_and_named(case):
    fit = case.fit(np.c_[case.X, np.full(300, 0.1)])
    assert_same(fit.coefficients().take(np.arange(7)), case.fit().coefficients())
    assert np.isnan(fit.coefficients().estimate[-1]) and "as constant: x6" in str(fit)
    predictions = fit.predict(np.c_[case.X[[0, 0]], [0.1, 0.2]]).estimate
    assert predictions[0] == pytest.approx(case.fit().predict(case.X[0]).estimate[0]) and np.isnan(predictions[1])


@methods(WEIGHTED)
@pytest.mark.parametrize("clusters", [None, np.arange(300) // 5])
def test_identical_columns(case, clusters):
    fit, single = case.fit(np.c_[case.X, case.X[:, 0]], clusters=clusters), case.fit(clusters=clusters)
    assert np.isnan(fit.coefficients().estimate).tolist() == [False, True, *[False] * 5, True]
    assert "x0, x6" in str(fit)
    assert_same(
        fit.linear("x0 + x6, x1"), single.linear("x0, x1"), rtol=1e-6 if case.method == "least-squares" else 0.05
    )
    assert case.fit(np.c_[case.X, case.X[:, 0]], constraints="x0 = x6").coefficients(["x6"]).std_error[0] > 0


@methods(WEIGHTED)
def test_weights(case):
    removed = case.fit(weights=np.arange(300) >= 20)
    assert removed.n_obs == 280
    assert_same(removed.coefficients(), case.fit(case.X[20:], case.y[20:]).coefficients())
    rows = np.r_[:300, :20]
    doubled, repeated = case.fit(weights=np.bincount(rows), vcov="classical"), case.fit(case.X[rows], case.y[rows])
    # A penalty depends on the number of rows, so only the unpenalised estimates agree exactly.
    assert_allclose(doubled.coef, repeated.coef, atol=0.02 if METHODS[case.method, case.family].sparse else 1e-8)
    with pytest.raises(af.InputError, match="weight at row 7 is -1"):
        case.fit(weights=np.where(np.arange(300) == 7, -1, 1))


@methods(EVERY)
def test_constant_outcomes_and_bad_cells_are_refused(case):
    with pytest.raises(af.InputError, match="nothing to explain"):
        case.fit(y=np.ones(300))
    for bad in (np.nan, np.inf):
        X = case.X.copy()
        X[4, 2] = bad
        with pytest.raises(af.InputError, match="row 4, column 2"):
            case.fit(X)


@methods([case for case in WEIGHTED if case[1] == "gaussian"])
def test_a_perfect_fit_is_a_result(case):
    result = case.fit(y=1 + 2 * case.X[:, 0]).coefficients()
    assert_allclose(result.estimate, [1, 2, 0, 0, 0, 0, 0], atol=1e-4)
    assert np.all(result.std_error < 1e-4)


@methods(EVERY)
def test_the_same_call_gives_the_same_numbers_and_leaves_its_inputs(case):
    X, y = case.X.copy(), case.y.copy()
    first = case.fit().coefficients()
    assert_array_equal(case.fit().coefficients().conf_low, first.conf_low)
    with threadpool_limits(2):
        assert_same(case.fit().coefficients(), first, rtol=1e-10)
    assert_array_equal(np.c_[X, y], np.c_[case.X, case.y])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design_cov": np.eye(6) - 0.3}, "not positive semi-definite"),
        ({"design_cov": np.tri(6)}, "not symmetric"),
        ({"design_cov": np.eye(5)}, "6 × 6"),
        ({"degree": 3}, "degree has no meaning"),
        ({"method": "ridge"}, "needs design_cov"),
        ({"method": "hits", "family": "binomial"}, "no form for family"),
        ({"family": "binomial"}, "outcome of 0 and 1"),
        ({"vcov": "hc3"}, "Did you mean 'HC3'"),
        ({"constraints": af.Constraints(np.ones((1, 7)), [1])}, "other than the intercept"),
        ({"constraints": (np.ones((1, 6)), [1])}, "af.Constraints"),
        ({"constraints": af.Constraints([[1]], [1], ["x0"], family="binomial")}, "another scale"),
    ],
)
def test_meaningless_options_are_refused(options, message):
    case = Case("auto", "gaussian")
    with pytest.raises(af.InputError, match=message):
        af.fit(case.X, case.y, **options)


def test_rounding_level_negativity_is_accepted():
    assert len(af.Constraints(np.eye(3), np.zeros(3), covariance=np.ones((3, 3)) - 1e-12 * np.eye(3))) == 3


def test_auto_takes_the_method_that_assumes_least():
    wide = Case("auto", "gaussian", 40, 44)
    assert wide.fit().method == "sparse"
    assert wide.fit(design_cov=np.eye(44)).method == "ridge"
    assert wide.fit(constraints=af.Constraints(np.eye(44)[-8:], np.zeros(8))).method == "least-squares"
    assert wide.fit(np.c_[wide.X[:, :36], wide.X[:, :6]]).method == "least-squares"
    assert wide.fit(wide.X[np.r_[:38, :2]]).method == "sparse"
    wider = Case("auto", "gaussian", 40, 100)
    assert wider.fit(np.tile(wider.X, (3, 1)), np.tile(wider.y, 3)).method == "sparse"
    with pytest.raises(af.InputError, match="no residual degrees of freedom"):
        af.fit(wide.X, wide.y, method="least-squares")


@methods([case for case in EVERY if case[0] != "polynomial"])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32))
def test_order_signs_and_basis_do_not_matter(case, seed):
    rng = np.random.default_rng(seed)
    A, basis = rng.standard_normal((2, 6)), rng.standard_normal((2, 2)) + 3 * np.eye(2)
    c = A[:, :2] @ [0.8, -0.5]
    rows, columns, signs = rng.permutation(300), rng.permutation(6), rng.choice([-1, 1], 6)
    moved = af.Constraints(basis @ A[:, columns] * signs, basis @ c)
    fit = case.fit(case.X[rows][:, columns] * signs, case.y[rows], moved)
    assert_same(
        fit.coefficients(range(6)), case.fit(constraints=af.Constraints(A, c)).coefficients(columns), signs, 1e-4
    )


def test_a_sparse_fit_predicts_for_a_person_with_a_variant_that_it_never_saw():
    wide = Case("sparse", "gaussian", 60, 200)
    fit, person = wide.fit(np.c_[wide.X, np.zeros(60)]), np.ones(201)
    assert_same(fit.predict(person), wide.fit().predict(person[:-1]))
    assert np.isnan(fit.linear("x0 + x200").estimate[0])
