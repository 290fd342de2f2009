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
