"""`cx` and `cur` against least squares and greedy selection done directly."""

from dataclasses import replace

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import colsel
from colsel import gallery
from colsel._base.arrays import to_host
from colsel.selection import registry
from tests.routes import cx_by

KINDS = {"dense": np.asarray, "sparse": sparse.csr_array, "operator": aslinearoperator}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def matrix(m, n, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((m, n))
    if np.dtype(dtype).kind == "c":
        A = A + 1j * rng.standard_normal((m, n))
    return (A * rng.lognormal(size=n) * rng.lognormal(size=(m, 1))).astype(dtype)


def miss(A, approximation):
    return np.linalg.norm(A - to_host(approximation)) / np.linalg.norm(A)


def best_error(A, picks):
    Q = linalg.orth(A[:, picks])
    return miss(A, Q @ (Q.conj().T @ A))


def greedy(A, k):
    """Try every column at every step, on the explicit residual."""
    E, picks = A.astype(complex), []
    for _ in range(k):
        lengths = np.linalg.norm(E, axis=0)
        units = E / np.where(lengths > 1e-10, lengths, np.inf)
        picks.append(int(np.linalg.norm(units.conj().T @ E, axis=1).argmax()))
        E = E - np.outer(units[:, picks[-1]], units[:, picks[-1]].conj() @ E)
    return picks


@every_kind
@pytest.mark.parametrize("shape", [(60, 25), (30, 30), (20, 450)])
@pytest.mark.parametrize("dtype", [float, complex])
def test_picks_coefficients_and_errors_are_those_of_greedy(kind, shape, dtype):
    A = matrix(*shape, dtype)
    result = colsel.cx(kind(A), 8)
    assert result.indices.tolist() == greedy(A, 8)
    expected = np.linalg.lstsq(A[:, result.indices], A)[0]
    np.testing.assert_allclose(result.coefficients, expected, atol=1e-9)
    np.testing.assert_allclose(to_host(result.skeleton), A[:, result.indices])
    errors = [best_error(A, result.indices[: t + 1]) for t in range(8)]
    np.testing.assert_allclose(result.errors, errors, rtol=1e-8)
    assert result.error == result.errors[-1] and result.stop_reason == "k"


@every_kind
def test_rows_are_the_columns_of_the_transpose(kind):
    A = matrix(40, 25, complex)
    result = colsel.cx(kind(A), 6, axis=0)
    assert result.indices.tolist() == greedy(A.T, 6)
    assert miss(A, result.coefficients @ A[result.indices]) == pytest.approx(result.error)
    np.testing.assert_allclose(result @ np.ones(25), result.to_dense().sum(axis=1))
    assert "6 of 40 rows" in repr(result)


def test_the_diagonal_method_is_pivoted_qr():
    A = matrix(50, 40)
    pivots = linalg.qr(A, pivoting=True)[2]
    assert colsel.cx(A, 20, method="diagonal").indices.tolist() == pivots[:20].tolist()


@every_kind
@pytest.mark.parametrize("method", registry.names())
def test_every_method_honours_constraints_and_reports_its_error(kind, method):
    A = gallery.with_singular_values(0.8 ** np.arange(60), (160, 170), rng=0)
    result = colsel.cx(kind(A), 9, method=method, include=[7, 3], exclude=range(10, 90), rng=1)
    picks = result.indices.tolist()
    assert picks[:2] == [7, 3] and len(set(picks)) == 9 and not set(picks) & set(range(10, 90))
    assert miss(A, result.to_dense()) == pytest.approx(best_error(A, picks))
    slack = 5 * getattr(result.error, "standard_error", 0) + 1e-9
    assert result.error == pytest.approx(best_error(A, picks), abs=slack)


@pytest.mark.parametrize("scores", ["exact", "sampled", "sketched"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_every_kind_of_scores_comes_near_greedy(kind, scores):
    A = matrix(30, 900)
    result = colsel.cx(kind(A), 8, scores=scores, rng=0)
    assert result.error == pytest.approx(best_error(A, result.indices))
    assert result.error < 1.1 * best_error(A, greedy(A, 8))


def test_refine_lowers_the_error():
    A = colsel.Kernel(gallery.gaussian_cloud(150, rng=0)).to_dense()
    refined = colsel.cx(A, 12, refine=True, rng=0)
    assert refined.error == pytest.approx(best_error(A, refined.indices))
    assert refined.error < colsel.cx(A, 12).error


HARD = {
    "hilbert": gallery.hilbert(180),
    "kahan": gallery.kahan(100),
    "spectrum": gallery.with_singular_values(np.logspace(0, -15, 60), (200, 150), rng=0),
    "wide": gallery.with_singular_values(np.logspace(0, -15, 40), (40, 500), rng=0),
    "complex": gallery.with_singular_values(
        np.logspace(0, -15, 40), (70, 60), dtype=complex, rng=0
    ),
}


@every_kind
@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("tol", [1e-3, 1e-8, 1e-12])
def test_tol_is_met_past_the_limit_of_the_gram_matrix(kind, name, tol):
    A = HARD[name]
    result = colsel.cx(kind(A), tol=tol, rng=0)
    direct = miss(A, A[:, result.indices] @ result.coefficients)
    assert result.stop_reason == "tol" and direct <= tol
    slack = 6 * getattr(result.error, "standard_error", 0) + 1e-15
    assert result.error == pytest.approx(direct, rel=1e-4, abs=slack)
    tails = np.sqrt(np.cumsum(linalg.svdvals(A)[::-1] ** 2)) / np.linalg.norm(A)
    assert len(result.indices) <= np.count_nonzero(tails > tol / 30) + 1


@pytest.mark.parametrize("method", ["diagonal", "rpcholesky", "uniform"])
def test_the_other_rules_reach_full_precision(method):
    result = colsel.cx(HARD["hilbert"], tol=1e-12, method=method, rng=0)
    assert miss(HARD["hilbert"], result.to_dense()) <= 1e-12


def test_the_column_of_kahans_matrix_that_the_others_span_is_left_out():
    assert miss(HARD["kahan"], colsel.cx(HARD["kahan"], 99).to_dense()) < 1e-14


@every_kind
@pytest.mark.parametrize("name", ["hilbert", "spectrum", "complex"])
def test_cur_is_applied_stably(kind, name):
    A = HARD[name]
    result = colsel.cur(kind(A), tol=1e-12, rng=0)
    assert result.stop_reason == "tol" and miss(A, result.to_dense()) <= 1e-12
    assert miss(A, result @ np.eye(A.shape[1])) <= 1e-12
    assert miss(A, result.svd().to_dense()) <= 1e-12
    assert miss(A, result.C @ result.U @ result.R) > 1e-9  # the naive product does lose digits


@every_kind
@pytest.mark.parametrize("scale", [1, 1e-200])
def test_cur_is_the_projection_on_both_sides(kind, scale):
    A = matrix(40, 30, complex)
    result = colsel.cur(kind(A * scale), 7)
    assert result.columns.tolist() == greedy(A, 7) and result.rows.tolist() == greedy(A.T, 7)
    C, R = A[:, result.columns], A[result.rows]
    U = np.linalg.pinv(C) @ A @ np.linalg.pinv(R)
    np.testing.assert_allclose(result.U * scale, U, atol=1e-10)
    np.testing.assert_allclose(result.to_dense() / scale, C @ U @ R, atol=1e-9)
    assert result.error == pytest.approx(miss(A, C @ U @ R))
    assert sparse.issparse(result.C) == sparse.issparse(result.R) == (kind is sparse.csr_array)


def test_cur_constrains_rows_and_columns_apart():
    A = matrix(20, 15)
    A[4] = A[2]
    banned = colsel.cur(A, 5).rows[:1]
    result = colsel.cur(A, 5, include=[9], include_rows=[2, 4], exclude_rows=banned)
    assert result.columns[0] == 9 and result.rows[:2].tolist() == [2, 4]
    assert banned[0] not in result.rows
    assert result.error == pytest.approx(miss(A, result.C @ result.U @ result.R))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_two_sided_and_svd_forms_are_the_same_approximation(kind, axis):
    A = matrix(30, 40, complex)
    result = colsel.cx(kind(A), 6, axis=axis)
    both, (U, s, Vh) = result.two_sided(), result.svd()
    np.testing.assert_array_equal(to_host(both.core), A[both.rows][:, both.columns])
    assert miss(result.to_dense(), both.to_dense()) < 1e-11
    assert miss(result.to_dense(), (U * s) @ Vh) < 1e-13
    np.testing.assert_allclose(s, linalg.svdvals(result.to_dense())[:6])


@pytest.mark.parametrize("function", [colsel.cx, colsel.cur])
@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (np.ones((4, 3)), {"k": 4}, "more than the 3 columns"),
        (np.ones((4, 3)), {"k": 0}, "positive integer"),
        (np.ones((4, 3)), {}, "give k"),
        (np.ones((0, 3)), {"k": 1}, "empty"),
        (np.array([[1, 2], [np.nan, 3]]), {"k": 1}, r"A\[1, 0\] is nan"),
        (sparse.csr_array([[1, np.inf]]), {"k": 1}, r"A\[0, 1\] is inf"),
        (np.eye(3), {"k": 2, "include": [1], "exclude": [1]}, "both include and exclude"),
        (np.eye(3), {"k": 2, "include": [3]}, "outside the range"),
        (np.eye(3), {"k": 2, "method": "best"}, "not known"),
        (np.eye(3), {"k": 2, "scores": "best"}, "scores="),
        (LinearOperator((3, 3), lambda x: x), {"k": 1}, "rmatvec"),
    ],
)
def test_bad_requests_are_refused(function, A, options, message):
    with pytest.raises(colsel.InputError, match=message):
        function(A, **options)


@every_kind
def test_selection_stops_at_the_rank(kind):
    A = matrix(220, 25)[:, np.arange(230) % 25]
    result = colsel.cx(kind(A), 40, rng=0)
    assert sorted(result.indices % 25) == list(range(25)) and result.stop_reason == "rank"
    assert miss(A, result.to_dense()) < 1e-13


@every_kind
@pytest.mark.parametrize("size", [5, 150])
def test_a_zero_matrix_has_no_picks_but_the_included(kind, size):
    A = kind(np.zeros((size, size)))
    for result in colsel.cx(A, 2), colsel.cur(A, 2):
        assert (result.error, result.stop_reason) == (0, "rank")
        assert not result.to_dense().any() and not result.svd().s.size
    assert colsel.cx(A, 2, include=[3]).indices.tolist() == [3]


@every_kind
@pytest.mark.parametrize(("shape", "k"), [((1, 6), 1), ((6, 1), 1), ((9, 5), 5)])
def test_trivial_requests_are_exact(kind, shape, k):
    A = matrix(*shape)
    for function in colsel.cx, colsel.cur:
        assert miss(A, function(kind(A), k).to_dense()) < 1e-14


def test_every_container_gives_the_same_answer_and_is_left_alone(tmp_path):
    A = np.random.default_rng(0).integers(0, 9, (30, 20)) * (matrix(30, 20) > 0)
    expected = colsel.cx(A.astype(float), 6)
    np.save(tmp_path / "A.npy", A.astype(float))
    rows, columns = np.indices(A.shape).reshape(2, -1)
    halves = np.tile(A.ravel() / 2, 2), (np.tile(rows, 2), np.tile(columns, 2))
    forms = [sparse.coo_array(A).asformat(f) for f in ("csc", "bsr", "lil", "dok", "dia")]
    forms += [A, A.astype(np.uint8), np.asfortranarray(A), np.repeat(A * 1.0, 2, 1)[:, ::2]]
    forms += [np.load(tmp_path / "A.npy", "r"), sparse.coo_matrix(halves), pd.DataFrame(A)]
    for form in forms:
        result = colsel.cx(form, 6)
        assert result.indices.tolist() == expected.indices.tolist()
        np.testing.assert_allclose(result.coefficients, expected.coefficients, atol=1e-12)
        np.testing.assert_array_equal(to_host(form), A)


@every_kind
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_stays_single(kind, dtype):
    A = HARD["hilbert"].astype(dtype)
    one, both = colsel.cx(kind(A), tol=2e-5, rng=0), colsel.cur(kind(A), 4, rng=0)
    assert one.coefficients.dtype == both.U.dtype == both.to_dense().dtype == dtype
    assert miss(A, one.to_dense()) <= 2e-5


@every_kind
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_nothing(kind, scale):
    A = matrix(30, 20)
    result = colsel.cx(kind(A * scale), 5)
    assert result.indices.tolist() == greedy(A, 5)
    assert result.error == pytest.approx(miss(A, result.to_dense() / scale))


def test_uncentred_columns_lose_nothing_to_the_guard():
    rng = np.random.default_rng(0)
    signal = 290 + 0.1 * matrix(200, 4) @ rng.standard_normal((4, 60))
    A = np.hstack([signal, 3 * rng.standard_normal((200, 3))])
    assert colsel.cx(A, 5).error <= 1.001 * best_error(A, greedy(A, 5))


@every_kind
@pytest.mark.parametrize("small", [1e-6, 1e-20])
def test_each_block_gets_its_rank_and_no_more(kind, small):
    A = linalg.block_diag(matrix(30, 3) @ matrix(3, 20, seed=1), small * matrix(10, 6))
    picks = colsel.cx(kind(A), 20).indices
    assert np.count_nonzero(picks < 20) == 3 and np.count_nonzero(picks >= 20) == 6


@every_kind
def test_included_columns_may_be_copies_or_zero(kind):
    A = matrix(30, 20)
    A[:, 1], A[:, 2] = A[:, 0], 0
    result = colsel.cx(kind(A), 6, include=[0, 1, 2])
    assert result.indices[:3].tolist() == [0, 1, 2]
    assert result.error == pytest.approx(best_error(A, result.indices))
    assert result.error == pytest.approx(miss(A, result.to_dense()))


def test_an_included_copy_is_never_taken_for_a_new_direction():
    for seed in range(100):
        A = np.random.default_rng(seed).normal(size=(300, 8)) + 3 * (seed % 2)
        A[:, 1] = A[:, 0]
        result = colsel.cx(A, 4, include=[0, 1])
        assert result.error == pytest.approx(best_error(A, result.indices))
        assert result.error == pytest.approx(miss(A, result.to_dense()))


def test_a_dataframe_gives_labels():
    frame = pd.DataFrame(matrix(6, 4), list("uvwxyz"), list("abcd"))
    one, both = colsel.cx(frame, 2, axis=0), colsel.cur(frame, 2)
    assert one.labels.tolist() == both.row_labels.tolist() == frame.index[one.indices].tolist()
    assert both.column_labels.tolist() == frame.columns[both.columns].tolist()


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
@pytest.mark.parametrize(("name", "tol"), [("spectrum", 1e-2), ("wide", 1e-12), ("complex", 1e-12)])
def test_arrays_of_other_libraries_come_back_on_their_device(library, name, tol):
    xp, A = pytest.importorskip(library), HARD[name]
    given = xp.asarray(A, device=xp.Device("device1") if xp is array_api_strict else None)
    one, both = colsel.cx(given, tol=tol), colsel.cur(given, tol=tol)
    for result in one, both, one.svd(), one.two_sided():
        dense = result.to_dense()
        assert type(dense) is type(given) and dense.device == given.device
        assert miss(A, dense) <= tol


def test_a_large_matrix_of_low_rank_is_condensed():
    A = gallery.with_singular_values(np.logspace(0, -15, 60), (700, 650), rng=0)
    result = colsel.cx(A, tol=1e-12)
    assert result.plan.reductions == ("condensed rows",)
    assert result.error == pytest.approx(miss(A, result.to_dense()), rel=1e-3)
    assert result.error <= 1e-12 and len(result.indices) <= 53


@pytest.mark.parametrize("power", [1, 6])
def test_choosing_in_single_precision_loses_nothing(power):
    A = gallery.with_singular_values(np.arange(1.0, 501) ** -power, (500, 500), rng=0)
    guard = replace(colsel.Guard.of(np.float32), indefinite=1e20)
    single = {"precision": "float32", "guard": guard, "reach": 1e-4, "reductions": ()}
    result = cx_by(single, A, 40)
    assert result.plan.precision == "float32"
    assert result.coefficients.dtype == np.float64
    fit = A[:, result.indices] @ result.coefficients
    assert result.error == pytest.approx(miss(A, fit), rel=1e-6)
    assert result.error < (1.01 if power < 6 else 1.5) * colsel.cx(A, 40, scores="exact").error


@pytest.mark.parametrize("seed", range(12))
def test_swaps_never_raise_the_error_of_cur(seed):
    A = matrix(30, 25, seed=seed) * np.logspace(0, -1, 25)
    plain = colsel.cur(A, 5)
    refined = colsel.cur(A, 5, refine=True)
    assert refined.error == pytest.approx(miss(A, refined.to_dense()))
    assert refined.error <= plain.error


@pytest.mark.parametrize("function", [colsel.cx, colsel.cur])
def test_a_tables_column_of_times_is_not_data(function):
    values = matrix(40, 4)
    table = pd.DataFrame(values, columns=list("abcd"))
    table.insert(1, "Time (ps)", 100.0 * np.arange(40))
    with pytest.warns(UserWarning, match="holds times"):
        result = function(table, 2)
    expected = function(values, 2)
    assert result.error == pytest.approx(expected.error)
    np.testing.assert_allclose(np.delete(result.to_dense(), 1, axis=1), expected.to_dense())


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_the_reported_error_is_the_true_one(data):
    m, n = (data.draw(st.integers(1, 24)) for _ in range(2))
    rank, decades = data.draw(st.integers(1, min(m, n))), data.draw(st.sampled_from([0, 6, 18]))
    dtype, seed = data.draw(st.sampled_from([float, complex])), data.draw(st.integers(0, 99))
    A = (matrix(m, rank, dtype, seed) * np.logspace(0, -decades, rank)) @ matrix(rank, n, seed=seed)
    kind, k = data.draw(st.sampled_from(list(KINDS.values()))), data.draw(st.integers(1, min(m, n)))
    for function in colsel.cx, colsel.cur:
        result = function(kind(A), k, rng=0)
        assert result.error == pytest.approx(miss(A, result.to_dense()), rel=1e-6, abs=1e-13)
        assert k < rank or result.error < 1e-12


@every_kind
def test_an_included_combination_of_nearly_parallel_columns_is_no_new_direction(kind):
    for seed in range(10):
        A = np.random.default_rng(seed).normal(size=(40, 9))
        A[:, 1] = A[:, 0] + 1e-4 * A[:, 1]
        A[:, 2] = 7e3 * (A[:, 1] / 3 - A[:, 0] / 3)
        result = colsel.cx(kind(A), 3, include=[0, 1, 2])
        assert result.error == pytest.approx(best_error(A, [0, 1]))
        assert result.error == pytest.approx(miss(A, result.to_dense()))


@pytest.mark.parametrize("rows", [250, 5000, 100_000])
def test_long_sums_of_equal_terms_make_no_new_direction(rows):
    rng = np.random.default_rng(0)
    for _ in range(5):
        A = rng.normal(size=(2, 5))[np.arange(rows) % 2]
        A[:, 3:] = rng.normal(size=(rows, 2))
        result = colsel.cx(A, 3, include=[0, 1, 2])
        assert result.error == pytest.approx(best_error(A, [0, 1]))


@pytest.mark.parametrize("seed", range(8, 16))
def test_cur_of_a_sparse_matrix_stops_at_the_rank(seed):
    rng = np.random.default_rng(seed)
    A = (rng.normal(size=(120, 30)) + 5) @ rng.normal(size=(30, 90)) * 1e-18 ** rng.random(90)
    copies = rng.normal(size=(20, 2))[:, rng.integers(2, size=600)]
    for B, rank in (A, 30), (copies, 2):
        result = colsel.cur(sparse.csr_array(B), min(B.shape), rng=0)
        assert len(result.columns) == rank >= len(result.rows)
        assert miss(B, result.to_dense()) < 1e-11


@pytest.mark.parametrize(("angle", "multiples"), [(1.0, [1]), (1.2, [1, 0.5, 0.3, 0.1])])
def test_nearly_dependent_picks_hide_no_direction(angle, multiples):
    upper = np.eye(150) - np.cos(angle) * np.triu(np.ones((150, 150)), 1)
    A = np.kron(multiples, np.sin(angle) ** np.arange(150)[:, None] * upper)
    assert miss(A, colsel.cx(A, tol=1e-12).to_dense()) <= 1e-12


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [0, 1e-200, 1])
def test_the_second_side_loses_nothing_on_a_singular_skeleton(kind, scale):
    A = np.vstack([np.zeros((3, 180)), HARD["hilbert"]])
    A[:, 1] = A[:, 0]
    result = colsel.cx(kind(A * scale), 20, include=[0, 1])
    both = result.two_sided()
    np.testing.assert_array_equal(to_host(both.core), scale * A[both.rows][:, both.columns])
    np.testing.assert_allclose(both.to_dense(), result.to_dense(), rtol=0, atol=1e-13 * scale)
    assert abs(both.row_coefficients).max(initial=0) < 3


def test_the_second_side_keeps_small_columns_that_stand_for_large_ones():
    A = np.hstack([matrix(60, 10) * np.logspace(0, -9, 10), matrix(60, 20, seed=1)]).astype("f4")
    result = colsel.cx(A, 10, include=range(10))
    assert miss(result.to_dense(), result.two_sided().to_dense()) < 1e-5
