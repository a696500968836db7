import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from affinfer.sklearn import ConstrainedRegressor


@parametrize_with_checks([ConstrainedRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("ConstrainedRegressor", ConstrainedRegressor())


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(60, 2)), columns=["a", "b"])
    return X, 2 + np.log(X) @ [0.3, 0.7] + 0.1 * rng.normal(size=60)


def test_a_pipeline_constrains_the_transformed_columns_by_name(data):
    X, y = data
    pipeline = make_pipeline(FunctionTransformer(np.log), ConstrainedRegressor("a + b = 1")).fit(X, y)
    a, b = np.log(X).to_numpy().T
    substituted = LinearRegression().fit((a - b)[:, None], y - b)
    expected = substituted.predict((a - b)[:, None]) + b
    np.testing.assert_allclose(pipeline.predict(X), expected)
    np.testing.assert_allclose(pipeline[-1].predict_interval(np.log(X)).estimate, expected)


def test_a_grid_search_prefers_the_true_constraint(data):
    X, y = data
    search = GridSearchCV(ConstrainedRegressor(), {"constraints": ["x0 = x1", "x0 + x1 = 1"]}, error_score="raise")
    assert search.fit(np.log(X).to_numpy(), y).best_params_ == {"constraints": "x0 + x1 = 1"}


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['sklearn'] = None; import affinfer.sklearn"
    assert (
        "pip install '.[sklearn]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_weights_follow_a_shuffled_frame(data):
    X, y = data
    order, weights = np.random.default_rng(1).permutation(60), pd.Series(np.arange(1.0, 61))
    ours = ConstrainedRegressor().fit(X.iloc[order], y.iloc[order], weights=weights.iloc[order])
    np.testing.assert_allclose(ours.coef_, LinearRegression().fit(X, y, weights).coef_)
    with pytest.raises(ValueError, match="another order"):
        ConstrainedRegressor().fit(X.iloc[order], y.iloc[order], weights=weights)
