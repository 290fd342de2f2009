import numpy as np
import pytest

import colsel
from colsel import Estimate, InputError

SHAPE = (900, 700)
FUNCTIONS = {
    "hilbert": lambda i, j: 1 / (i + j + 1),
    "wave": lambda i, j: np.exp(2e-5j * i * j) / (1 + i / 900),
    "huge": lambda i, j: 1e200 * np.exp(-(((i - j) / 150) ** 2)),
}


def true_error(f, result):
    A = f(*np.indices(SHAPE))
    unit = abs(A).max()
    return np.linalg.norm((A - result.to_dense()) / unit) / np.linalg.norm(A / unit)


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tol_is_reached_from_few_entries(name, tol):
    f, asked = FUNCTIONS[name], []
    result = colsel.cross(lambda i, j: asked.append(i.size) or f(i, j), tol=tol, shape=SHAPE)
    assert result.stop_reason == "tol" and true_error(f, result) <= tol
    assert isinstance(result.error, Estimate)
    assert result.error == pytest.approx(true_error(f, result), rel=0.5)
    assert result.queries == sum(asked) <= 70_000 + 10 * (len(result.rows) + 3) * sum(SHAPE)
    assert abs(result.coefficients).max() <= 1.21


def test_it_is_the_skeleton_of_its_rows_and_columns():
    A = FUNCTIONS["wave"](*np.indices(SHAPE))
    result = colsel.cross(A, 5)
    C, R = A[:, result.columns], A[result.rows]
    assert np.array_equal(result.C, C) and np.array_equal(result.R, R)
    assert np.allclose(result.to_dense(), C @ np.linalg.solve(C[result.rows], R))
    assert result.error == pytest.approx(true_error(FUNCTIONS["wave"], result))


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("rank", [0, 1, 6])
def test_it_stops_at_the_rank(rank, dtype):
    rng = np.random.default_rng(0)
    A = (rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 200))).astype(dtype)
    for result in (colsel.cross(A, 10), colsel.cross(lambda i, j: A[i, j], 10, shape=A.shape)):
        assert (len(result.rows), result.stop_reason) == (rank, "rank")
        assert result.R.dtype == dtype or not rank
        assert np.allclose(result.to_dense(), A, atol=1e3 * np.finfo(dtype).eps)


def hilbert(i, j):
    return 1 / (i + j + 1)


@pytest.mark.parametrize(
    ("f", "k"),
    [
        (hilbert, 8),
        (lambda i, j: np.exp(-(((i - j) / 60) ** 2)), 12),
        (lambda i, j: np.log(1e-3 + np.hypot(i - 700.3, j - 300.1)) * np.exp(1j * j), 6),
    ],
    ids=["corner", "band", "singularity"],
)
def test_standard_errors_cover(f, k):
    scores = []
    for seed in range(12):
        result = colsel.cross(f, k, shape=SHAPE, rng=seed)
        assert result.error.standard_error < 0.05 * result.error
        scores.append((result.error - true_error(f, result)) / result.error.standard_error)
    assert np.abs(scores).max() < 3.5 and np.mean(np.square(scores)) < 2.5


@pytest.mark.parametrize("seed", range(6))
def test_a_small_block_is_found_and_fitted(seed):
    top, side = np.random.default_rng(seed).integers(100, 2900, 2)

    def f(i, j):
        return hilbert(i, j) + 0.1 * ((abs(i - top) < 10) & (abs(j - side) < 10))

    result = colsel.cross(f, tol=1e-6, shape=(3000, 3000), rng=seed)
    block = result.coefficients[top - 20 : top + 20] @ result.R[:, side - 20 : side + 20]
    expected = f(*np.ogrid[top - 20 : top + 20, side - 20 : side + 20])
    assert result.stop_reason == "tol" and np.allclose(block, expected, atol=1e-6)
    assert 0 < result.feature_share < 19**2 / 3000**2 and "may miss" in repr(result)


@pytest.mark.parametrize(
    ("shape", "k", "exact"),
    [
        ((200, 250), 3, True),
        ((201, 250), 3, False),
        ((40_000, 4), 3, True),
        ((50, 40_000), 3, False),
    ],
)
def test_all_entries_are_checked_if_there_are_fewer_than_a_sample(shape, k, exact):
    result = colsel.cross(hilbert, k, shape=shape)
    A = hilbert(*np.indices(shape))
    error = np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A)
    assert isinstance(result.error, Estimate) != exact and (result.feature_share == 0) == exact
    assert result.error == pytest.approx(error, rel=1e-9 if exact else 0.05)


def test_a_spike_is_found_when_stored_or_seeded():
    def f(i, j):
        return 1.0 + 50 * ((i == 601) & (j == 77))

    assert true_error(f, colsel.cross(f, tol=1e-8, shape=SHAPE, seeds=[(601, 77)])) < 1e-8
    assert true_error(f, colsel.cross(f(*np.indices(SHAPE)), tol=1e-8)) < 1e-8


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (np.add, {"shape": None}, "needs shape"),
        (np.add, {"seeds": [(900, 0)]}, "outside"),
        (lambda i, j: 1.0, {}, "one value for each"),
        (lambda i, j: np.where(i == 5, np.nan, j), {}, r"f\(5, \d+\) is nan"),
    ],
)
def test_bad_input(f, options, message):
    with pytest.raises(InputError, match=message):
        colsel.cross(f, 3, **{"shape": SHAPE} | options)
