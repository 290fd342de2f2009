"""Selection on sparse matrices against the same selection on dense ones."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import colsel
from colsel import gallery
from colsel.operators.gram import SparseGram
from tests.routes import cx_by, nystrom_by

SPARSE = {"engine": "sparse"}


def scattered(m, n, per_column, dense_rows=0, dtype=float):
    rng = np.random.default_rng(0)
    count = per_column * n
    values = rng.standard_normal(count) * rng.lognormal(size=count)
    values = values * np.exp(1j * np.arange(count)) if dtype is complex else values
    A = sparse.csr_array((values, (rng.integers(m, size=count), np.arange(count) % n)), (m, n))
    return sparse.vstack([A, sparse.csr_array(rng.standard_normal((dense_rows, n)))], "csr")


@pytest.mark.parametrize(("dense_rows", "dtype"), [(0, float), (2, float), (2, complex)])
@pytest.mark.parametrize("options", [{"k": 80}, {"tol": 0.1, "include": [5, 9], "exclude": [1]}])
def test_compiled_steps_make_the_picks_of_the_dense_rule(dense_rows, dtype, options):
    A = scattered(300, 700, 4, dense_rows, dtype)
    result, expected = cx_by(SPARSE, A, **options), colsel.cx(A.toarray(), **options)
    assert result.indices.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(result.errors, expected.errors, rtol=1e-8)
    np.testing.assert_allclose(result.coefficients, expected.coefficients, atol=1e-8)


@pytest.mark.parametrize("work", [4e6, 500.0])
def test_sparse_nystrom_agrees_before_and_after_the_factor_fills_in(work):
    A = scattered(400, 300, 4)
    result = nystrom_by(SPARSE | {"sparse_work": work}, A.T @ A, 150)
    expected = colsel.nystrom((A.T @ A).toarray(), 150)
    assert result.indices.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(result.factor, expected.factor, atol=1e-9)


def test_compiled_steps_obey_the_guard():
    K = colsel.Kernel(gallery.gaussian_cloud(200, rng=0), gamma=0.1).to_dense()
    result, expected = nystrom_by(SPARSE, sparse.csr_array(K), 150), colsel.nystrom(K, 150)
    assert result.indices[:25].tolist() == expected.indices[:25].tolist()
    assert result.stop_reason == "rank" and abs(K - result.to_dense()).max() < 1e-10


@pytest.mark.parametrize("dense_rows", [0, 20])
def test_the_unformed_gram_matrix_is_the_product(dense_rows):
    A = scattered(500, 200, 3, dense_rows, complex)
    operator, K = SparseGram(A), (A.conj().T @ A).toarray()
    np.testing.assert_allclose(operator.column_norms(), (abs(K) ** 2).sum(axis=0))
    np.testing.assert_allclose(operator.columns(np.array([7, 2])), K[:, [7, 2]], atol=1e-12)
    np.testing.assert_allclose(operator.matmat(K[:, :3]), K @ K[:, :3], atol=1e-9)


@pytest.mark.parametrize("rank_runs_out", [False, True])
def test_dense_rows_make_neither_the_matrix_nor_its_gram_matrix_dense(rank_runs_out):
    A = scattered(30_000, 6000, 3, dense_rows=3)
    if rank_runs_out:
        A = sparse.diags_array((np.arange(A.shape[0]) >= 30_000) * 1.0) @ A
    assert not colsel.cx(A, 2).plan.formed
    colsel.cur(A, 10)  # compiles what is needed
    tracemalloc.start()
    result = colsel.cur(A, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 and sparse.issparse(result.C) and sparse.issparse(result.R)
    assert len(result.columns) == (3 if rank_runs_out else 10)


def test_one_huge_column_hides_nothing():
    A = scattered(200, 150, 4)
    result = colsel.cx(A @ sparse.diags_array(np.where(np.arange(150) == 8, 1e12, 1)), 30)
    assert result.indices.tolist() == colsel.cx(A, 30, include=[8]).indices.tolist()


def test_empty_columns_are_set_aside():
    A = scattered(40, 12, 6) @ sparse.eye_array(100, format="csr")[3::8][:12]
    result = colsel.cx(A, 20, include=[0], exclude=[1, 3])
    assert sorted(result.indices) == [0, *range(11, 99, 8)] and result.stop_reason == "rank"
    assert result.error == pytest.approx(
        np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A.data)
    )


def test_an_operator_comes_near_exact_scores_in_few_products():
    A, counts = scattered(900, 1500, 5), []

    def by(matrix):
        return lambda x: counts.append(x.size // len(x)) or matrix @ x

    operator = LinearOperator(A.shape, by(A), by(A.T), by(A), float, by(A.T))
    result = colsel.cx(operator, 50, rng=0)
    direct = np.linalg.norm(A - result.to_dense()) / np.linalg.norm(A.data)
    assert sum(counts) <= 10 * 50 + 200 and direct <= 1.03 * colsel.cx(A, 50).error
    assert abs(result.error - direct) < 5 * result.error.standard_error


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_duplicate_entries_count_as_in_toarray(kind, layout):
    values = np.array([200, 200, 1, 1, 1]).astype(kind)
    columns = np.array([0, 0, 1, 1, 2])
    if layout == "coo":
        A = sparse.coo_array((values, ([0, 0, 0, 1, 2], columns)))
    else:
        A = sparse.csr_array((values, columns, [0, 3, 4, 5]))
    np.testing.assert_allclose(colsel.cx(A, 3).to_dense(), A.toarray(), atol=1e-12)
    np.testing.assert_allclose(colsel.svd(A, 3).to_dense(), A.toarray(), atol=1e-12)
    assert A.nnz == 5
