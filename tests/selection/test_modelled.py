"""Modelled scores are nearly greedy, and give way where a model misses what greedy would pick."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import colsel
from tests.selection.reference import cloud, direct_error, rbf


@pytest.mark.parametrize(
    ("features", "gamma", "dtype"),
    [(8, 0.1, float), (8, 0.1, np.float32), (5, 0.01, float), (30, 0.02, float), (6, 1.0, float)],
)
def test_the_error_is_near_that_of_greedy(features, gamma, dtype):
    K = rbf(cloud(1200, features), gamma)
    result = colsel.nystrom(K.astype(dtype), 60, scores="modelled", include=[3], exclude=[0, 1])
    exact = colsel.nystrom(K, 60, include=[3], exclude=[0, 1])
    assert result.indices[0] == 3
    assert not {0, 1} & set(result.indices)
    assert result.error == pytest.approx(direct_error(K, result), rel=1e-4)
    assert result.error < 1.03 * exact.error


def test_one_model_follows_another_down_to_rounding_level():
    K = rbf(cloud(900), 0.1)
    result = colsel.nystrom(K, tol=1e-12, scores="modelled")
    assert result.stop_reason == "tol"
    assert result.error == pytest.approx(direct_error(K, result), abs=1e-14)
    assert len(result.indices) < 1.1 * len(colsel.nystrom(K, tol=1e-12).indices)
    assert colsel.nystrom(K, 400, scores="modelled").stop_reason == "rank"


@pytest.mark.parametrize("block", [8, 30])
def test_a_small_block_that_the_model_misses_is_still_picked(block):
    K = block_diag(1.01 * np.eye(3000), np.ones((block, block)))
    assert colsel.nystrom(K, 2, scores="modelled").indices[0] >= 3000


def test_a_rounded_matrix_is_served():
    K = np.round(rbf(cloud(800, 1), 1.0), 7)
    result = colsel.nystrom(K, 12, scores="modelled")
    assert result.error == pytest.approx(direct_error(K, result), abs=1e-6)
    assert result.error < 2 * colsel.nystrom(K, 12).error


def test_refine_on_a_large_kernel_models_its_scores_and_never_loses():
    K = colsel.Kernel(cloud(4000, 6), gamma=0.2)
    refined = colsel.nystrom(K, 80, refine=True)
    assert refined.plan.engine == "modelled"
    assert not refined.plan.swaps
    assert refined.error < colsel.nystrom(K, 80).error
    assert refined.error < 1.02 * colsel.nystrom(K.to_dense(), 80, scores="exact").error
