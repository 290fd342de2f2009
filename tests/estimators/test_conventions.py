"""Every estimator behaves as scikit-learn expects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from colsel import estimators

NAMES = estimators.__all__
TRANSFORMERS = [name for name in NAMES if hasattr(getattr(estimators, name), "transform")]
ESTIMATORS = [getattr(estimators, name) for name in NAMES if name[0].isupper()]
clamps = pytest.mark.filterwarnings("ignore:.*(was lowered to|already span|that is the rank)")


@clamps
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings(
    "ignore:Can't check dok", "ignore::scipy.sparse.SparseEfficiencyWarning"
)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_check_estimator(kind):
    results = estimator_checks.check_estimator(kind(), on_fail=None)
    assert len(results) > 30
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failures


@clamps
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_column_names_are_checked(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@clamps
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_set_output_and_feature_names(name):
    estimator = getattr(estimators, name)()
    estimator_checks.check_set_output_transform_pandas(name, estimator)
    estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
    estimator_checks.check_get_feature_names_out_error(name, estimator)


@pytest.mark.parametrize(
    ("step", "size"),
    [
        (estimators.Nystroem(gamma=0.1, random_state=0), "n_components"),
        (estimators.KernelPCA(gamma=0.1, random_state=0), "n_components"),
        (estimators.ColumnSelector(), "n_features_to_select"),
        (estimators.SensorPlacement(), "n_sensors"),
    ],
)
def test_grid_search_in_a_pipeline_prefers_more_picks_and_pickles(step, size):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 6)), columns=list("abcdef"))
    y = X.sum(axis=1)
    pipeline = make_pipeline(clone(step), Ridge(1e-3)).set_output(transform="pandas")
    name = f"{pipeline.steps[0][0]}__{size}"
    search = GridSearchCV(pipeline, {name: [1, 6]}, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {name: 6}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
