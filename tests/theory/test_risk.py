import numpy as np
import pytest
from scipy import linalg, stats

from affinfer import InputError, theory

N, P, Q, SIGMA = 30, 8, 3, 1.5


@pytest.fixture(scope="module")
def world():
    """Many data sets, fitted by textbook formulas that share no code with the package."""
    rng = np.random.default_rng(0)
    cov = linalg.toeplitz(0.6 ** np.arange(P)) * np.outer(*[np.linspace(1, 2, P)] * 2)
    A, beta = rng.normal(size=(Q, P)), rng.normal(size=P)
    X = rng.normal(size=(20_000, N, P)) @ linalg.cholesky(cov)
    y = X @ beta + SIGMA * rng.normal(size=X.shape[:2])
    gram, cross = X.mT @ X, np.einsum("rij,ri->rj", X, y)
    V = linalg.null_space(A)
    score = (cross - gram @ beta)[..., None]
    errors = {
        "least-squares": np.linalg.solve(V.T @ gram @ V, V.T @ score)[..., 0] @ V.T,
        "projected": np.linalg.solve(gram, score)[..., 0] @ V @ V.T,
        "oracle": (cross @ np.linalg.inv(cov) / N - beta) @ V @ V.T,
    }
    return theory.Setting(N, P, A, design_cov=cov, sigma=SIGMA, beta=beta), errors, gram, score


@pytest.mark.parametrize("method", ["least-squares", "projected", "oracle"])
def test_formulas_match_simulation(world, method):
    setting, errors, *_ = world
    error = errors[method]
    assert setting.variances(method) == pytest.approx(np.mean(error**2, axis=0), rel=0.05)
    assert setting.risk(method) == pytest.approx(np.mean(error**2) * P, rel=0.025)
    prediction = np.mean(error @ setting.design_cov * error) * P
    assert setting.prediction_risk(method) == pytest.approx(prediction, rel=0.025)


def test_interval_lengths_match_simulation(world):
    setting, _, gram, _ = world
    V, df = linalg.null_space(setting.constraints), N - P + Q
    unit = np.sqrt(np.einsum("rjj->rj", V @ np.linalg.inv(V.T @ gram @ V) @ V.T)).mean(axis=0)
    expected = 2 * stats.t.ppf(0.975, df) * SIGMA * stats.chi.mean(df) / np.sqrt(df) * unit
    assert setting.interval_lengths() == pytest.approx(expected, rel=0.005)


def test_estimated_constraints_match_simulation(world):
    setting, _, gram, _ = world
    A, cov = setting.constraints, setting.design_cov
    information = 40 * A.T @ np.linalg.solve(A @ np.linalg.solve(cov, A.T), A)
    risk = SIGMA**2 * np.einsum("rjj->r", np.linalg.inv(gram + information)).mean()
    planned = theory.Setting(N, P, A, design_cov=cov, sigma=SIGMA, reference_size=40)
    assert planned.risk() == pytest.approx(risk, rel=0.02)


def test_gain_has_the_stated_law():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 12, 6))
    error = np.linalg.solve(X.mT @ X, X.mT @ rng.normal(0, 2, size=(5000, 12, 1)))[..., 0]
    law = theory.gain_distribution(12, 6, 2, sigma=2)
    assert stats.kstest(np.sum(error[:, :2] ** 2, axis=1), law.cdf).pvalue > 0.001
    assert law.mean() == pytest.approx(theory.Setting(12, 6, 2, sigma=2).gain("projected"))


def test_gain_weights_are_the_eigenvalues():
    rng = np.random.default_rng(2)
    X, A = rng.normal(size=(20, 5)), rng.normal(size=(2, 5))
    values = np.linalg.eigvals(np.linalg.pinv(A) @ A @ np.linalg.inv(X.T @ X / 20)).real
    assert theory.gain_weights(X, A) == pytest.approx(np.sort(values)[:-3:-1])


def test_equivalent_rows_give_the_same_risk():
    setting = theory.Setting(200, 100, 50, intercept=True)
    assert setting.equivalent_rows() == pytest.approx(398)
    assert theory.Setting(398, 100, intercept=True).risk() == pytest.approx(setting.risk())


def test_limits_and_edges():
    assert theory.Setting(200_000, 100_000, 50_000).risk() == pytest.approx(theory.limiting_risk(0.5, 0.5), 1e-4)
    assert theory.Setting(200, 300).risk() == theory.limiting_risk(1.5) == np.inf
    assert theory.Setting(200, 300, 150).gain() == np.inf
    assert theory.Setting(200, 300, 300).risk() == 0
    assert theory.Setting(20, 3, [[1, 0, 0], [2, 0, 0]]).variances() == pytest.approx([0, 1 / 17, 1 / 17])
    assert theory.Setting(20, 3, np.empty((0, 3))).q == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.Setting(10, 5, 6), "number of constraints"),
        (lambda: theory.Setting(10.5, 5), "n must"),
        (lambda: theory.Setting(10, 5, sigma=-1), "sigma"),
        (lambda: theory.Setting(10, 2, 1, design_cov=np.eye(2)), "constraint matrix"),
        (lambda: theory.Setting(10, 2, design_cov=np.ones((2, 2))).risk(), "singular"),
        (lambda: theory.Setting(10, 2).risk("oracle"), "beta"),
        (lambda: theory.Setting(10, 2, np.eye(3)).risk(), "3 columns"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
