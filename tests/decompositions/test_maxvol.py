import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import colsel
from colsel import InputError


def normal(shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(
        dtype
    )


def coefficients(A, rows):
    return A @ np.linalg.pinv(A[rows])


def log_volume(A, rows):
    return np.linalg.slogdet(A[list(rows)].conj().T @ A[list(rows)])[1]


@pytest.mark.parametrize("dtype", [np.float32, float, np.complex64, complex])
@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (7, 7), (60, 8), (6000, 20), (40000, 30)])
def test_maxvol_is_dominant(shape, dtype):
    A = normal(shape, dtype)
    A.flags.writeable = False
    result = colsel.maxvol(A, 1.01)
    B = coefficients(A.astype(complex), result.indices)
    assert result.converged and result.coefficients.dtype == dtype
    assert abs(B).max() <= 1.0101
    assert abs(result.coefficients - B).max() < 1e3 * np.finfo(dtype).eps


def test_tolerance_one_ends_on_repeated_rows():
    rows, B = colsel.maxvol(np.tile(normal((50, 6)), (200, 1)), 1.0)
    assert len(set(rows % 50)) == 6 and abs(B).max() < 1 + 1e-12


def test_max_swaps_reports_that_it_stopped_short():
    result = colsel.maxvol(normal((500, 20)), 1.0, max_swaps=1)
    assert not result.converged and abs(result.coefficients).max() > 1


def test_ill_conditioned_columns_are_reproduced_to_rounding():
    A = np.vander(np.linspace(-1, 1, 20001), 25)
    rows, B = colsel.maxvol(A, 1.01)
    assert abs(B).max() <= 1.0101 and abs(B @ A[rows] - A).max() < 1e-13


@pytest.mark.parametrize("size", [1.0, 1e-30, 1e30])
def test_a_direction_that_one_row_holds_is_found(size):
    A = normal((30000, 5))
    A[:, 2] *= size > 1
    A[12345, 2] = size
    rows, B = colsel.maxvol(A)
    assert 12345 in rows and abs(B).max() <= 1.05


@pytest.mark.parametrize("pick", [colsel.maxvol, colsel.rect_maxvol, lambda A: colsel.design(A, 9)])
def test_every_form_of_a_matrix_gives_the_same_rows(pick):
    A = np.random.default_rng(1).integers(0, 250, (80, 6)).astype(float)
    forms = [A * 1e200, A * 1e-200, A.astype(np.uint8), np.asfortranarray(A), sparse.coo_array(A)]
    for form in [*forms, np.repeat(A, 2, axis=1)[:, ::2]]:
        assert pick(form).indices.tolist() == pick(A).indices.tolist()
    named = pick(pd.DataFrame(A, index=[f"r{i}" for i in range(80)]))
    assert list(named.labels) == [f"r{i}" for i in pick(A).indices]


@pytest.mark.parametrize("n", [60, 9000])
@pytest.mark.parametrize("count", [0, 3, 8])
def test_include_and_exclude(n, count):
    A, include = normal((n, 8), complex), list(range(count, 0, -1))
    exclude = np.setdiff1d(colsel.maxvol(A).indices, include)
    rows, B = colsel.maxvol(A, include=include, exclude=exclude)
    assert rows[:count].tolist() == include and not np.isin(rows, exclude).any()
    assert np.allclose(B @ A[rows], A)
    assert abs(np.delete(B, exclude, axis=0)[:, count:]).max(initial=0) <= 1.05


def test_memory_is_linear():
    A = normal((100_000, 50))
    tracemalloc.start()
    colsel.maxvol(A)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * A.nbytes


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("n", [40, 20000])
def test_rank_deficiency_is_named(n, dtype):
    A = (normal((n, 4)) @ normal((4, 9), seed=1)).astype(dtype)
    with pytest.raises(InputError, match=r'rank 4 .*cx\(.*method="maxvol"'):
        colsel.maxvol(A)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: colsel.maxvol(A.T), "rank is at most 4"),
        (lambda A: colsel.maxvol(0 * A), "rank 0"),
        (lambda A: colsel.maxvol(A[:0]), "empty"),
        (lambda A: colsel.maxvol(A, 0.5), "at least 1"),
        (lambda A: colsel.maxvol(np.where(A[3, 2] == A, np.nan, A)), r"A\[3, 2\]"),
        (lambda A: colsel.maxvol(A, include=[1], exclude=[1]), "both"),
        (lambda A: colsel.maxvol(A, include=[20]), "outside"),
        (lambda A: colsel.maxvol(np.vstack([A, A]), include=[0, 20]), "rank 1"),
        (lambda A: colsel.rect_maxvol(A, 3), "cannot span"),
        (lambda A: colsel.rect_maxvol(A, 21), "more than"),
        (lambda A: colsel.rect_maxvol(A, exclude=range(18)), "leaves only 2"),
        (lambda A: colsel.rect_maxvol(np.vstack([A, A]), 4, include=[0, 20]), "5 rows are needed"),
        (lambda A: colsel.design(A, 6, starts=0), "starts"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(normal((20, 4)))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [70, 8000])
def test_rect_maxvol_adds_the_longest_row(n, dtype):
    A = normal((n, 6), dtype)
    rows, B = colsel.rect_maxvol(A, 70)
    assert np.allclose(B, coefficients(A, rows))
    for count in range(6, 70):
        norms = np.linalg.norm(coefficients(A, rows[:count]), axis=1)
        norms[rows[:count]] = 0
        assert norms[rows[count]] >= norms.max() * (1 - 1e-6)


@pytest.mark.parametrize("tol", [2.0, 1.0, 0.5])
def test_rect_maxvol_stops_at_tol(tol):
    A = normal((5000, 12))
    result = colsel.rect_maxvol(A, tol=tol)

    def longest(rows):
        return np.linalg.norm(np.delete(coefficients(A, rows), rows, axis=0), axis=1).max()

    assert result.converged and longest(result.indices) <= tol
    assert len(result.indices) == 12 or longest(result.indices[:-1]) > tol


def test_rect_maxvol_keeps_dependent_includes_and_zero_rows():
    A = np.vstack([normal((10, 3))] * 2 + [np.zeros((3, 3))])
    rows, B = colsel.rect_maxvol(A, 22, include=[20, 0, 10, 1, 2, 3], exclude=[5])
    assert rows[:6].tolist() == [20, 0, 10, 1, 2, 3] and set(rows) == set(range(23)) - {5}
    assert np.allclose(B @ A[rows], A)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("dtype", [float, complex])
def test_no_exchange_improves_a_design(dtype, repeats):
    A = normal((40, 4), dtype)
    found = colsel.design(A, 9, include=[3], exclude=[0, 1], repeats=repeats, starts=2)
    rows = found.indices
    assert rows[0] == 3 and rows.min() > 1 and (repeats or len(set(rows)) == 9)
    assert found.log_det == pytest.approx(log_volume(A, rows))
    for slot, row in itertools.product(range(1, 9), range(2, 40)):
        if repeats or row not in rows:
            assert log_volume(A, [*np.delete(rows, slot), row]) < found.log_det + 1e-8


def test_design_finds_the_known_optimum_for_a_quadratic():
    x = np.linspace(-1, 1, 41)
    found = colsel.design(np.vander(x, 3), 60, repeats=True)
    assert x[found.indices].tolist() == [-1] * 20 + [0] * 20 + [1] * 20
    assert found.efficiency == pytest.approx(1)


def test_efficiency_is_a_lower_bound():
    A = normal((12, 3))
    best = max(log_volume(A, rows) for rows in itertools.combinations(range(12), 5))
    found = colsel.design(A, 5)
    assert found.log_det == pytest.approx(best) and 0 < found.efficiency <= 1


def test_refine_raises_the_volume():
    A = normal((4000, 10))
    plain, refined = (colsel.rect_maxvol(A, 20, refine=refine) for refine in (False, True))
    assert log_volume(A, refined.indices) > log_volume(A, plain.indices)
