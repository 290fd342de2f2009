import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import colsel
from colsel import Estimate, InputError
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.krylov.definite import is_positive
from colsel.linalg.qr import singular_values

SPECTRA = {
    "slow": lambda i: 1 / (1 + i),
    "flat": lambda i: 2 - i / i.size,
    "fast": lambda i: 0.3**i,
    "offset": lambda i: np.where(i, 1e-8 / (1 + i) ** 0.5, 1),
    "repeated": lambda i: np.where(i < 19, 1, 0.5 / (1 + i) ** 0.2),
}
KINDS = {"dense": np.asarray, "sparse": sparse.csr_array, "operator": aslinearoperator}


def planted(spectrum, shape, dtype=float):
    rng, size = np.random.default_rng(0), min(shape)
    values = spectrum(np.arange(size, dtype=float))
    parts = [rng.normal(size=(side, size, 2)) @ [1, 1j] for side in shape]
    U, V = (np.linalg.qr(x if np.dtype(dtype).kind == "c" else x.real)[0] for x in parts)
    return ((U * values) @ V.conj().T).astype(dtype), values


def check(A, result, values, slack, floor=1e-13):
    U, s, Vh = result
    k, norm = len(s), np.linalg.norm(values)
    assert np.allclose(s, values[:k], rtol=slack, atol=floor)
    assert abs(U.conj().T @ U - np.eye(k)).max() < 1e3 * floor
    assert abs(Vh @ Vh.conj().T - np.eye(k)).max() < 1e3 * floor
    error = np.linalg.norm(A - result.to_dense()) / norm
    assert error <= np.linalg.norm(values[k:]) / norm * (1 + slack / 10) + floor
    spread = 4 * getattr(result.error, "standard_error", 0)
    assert abs(result.error - error) <= 1e-3 * error + spread + floor


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("shape", [(30, 22), (50, 400), (260, 200)])
def test_eckart_young(shape, name, dtype):
    A, values = planted(SPECTRA[name], shape, dtype)
    for kind in KINDS.values():
        check(A, colsel.svd(kind(A), 20), values, 1e-2)
    check(A, colsel.svd(aslinearoperator(A), 20, accuracy=0), values, 1e-11)


@pytest.mark.parametrize("name", SPECTRA)
def test_a_large_dense_matrix(name):
    A, values = planted(SPECTRA[name], (640, 620))
    for matrix in (A, A.T):
        check(matrix, colsel.svd(matrix, 20), values, 1e-2)
    if name != "offset":
        single = colsel.svd(A.astype(np.float32), 20)
        assert single.U.dtype == single.s.dtype == single.Vh.dtype == np.float32
        check(A, single, values, 1e-2, floor=3e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tol", [0.3, 1e-3, 1e-11])
def test_tol_gives_the_least_rank(kind, tol):
    A, values = planted(lambda i: 0.75**i, (300, 220))
    result = colsel.svd(KINDS[kind](A), tol=tol)
    least = next(
        k for k in range(220) if np.linalg.norm(values[k:]) <= tol * np.linalg.norm(values)
    )
    assert least <= len(result.s) <= least + (kind == "operator") and result.stop_reason == "tol"
    assert np.linalg.norm(A - result.to_dense()) <= tol * np.linalg.norm(A)
    assert colsel.svd(A, 2, tol=tol).stop_reason == "k"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(12, 15), (300, 200)])
@pytest.mark.parametrize("rank", [0, 1, 4])
def test_it_stops_at_the_rank(kind, shape, rank):
    A, _ = planted(lambda i: 1.0 * (i < rank), shape)
    result = colsel.svd(KINDS[kind](A), 10)
    assert len(result.s) == rank and result.stop_reason == "rank" and result.error < 1e-13
    assert np.allclose(result.to_dense(), A)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_does_not_matter(kind, scale):
    A, _ = planted(SPECTRA["slow"], (150, 120))
    plain, scaled = colsel.svd(KINDS[kind](A), 5), colsel.svd(KINDS[kind](A * scale), 5)
    assert np.allclose(scaled.s / scale, plain.s) and np.allclose(scaled.Vh, plain.Vh)
    assert scaled.error == pytest.approx(plain.error)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (70, 70)])
def test_full_rank_is_exact(shape):
    A = np.random.default_rng(0).integers(1, 255, shape).astype(np.uint8)
    for kind in KINDS.values():
        result = colsel.svd(kind(A), min(shape))
        assert np.allclose(result.to_dense(), A) and result.error < 1e-12


def test_a_huge_sparse_matrix_stays_sparse_and_says_what_is_estimated():
    values = np.append([5.0, 4, 3], np.full(99_997, 1e-9))
    result = colsel.svd(sparse.diags_array(values), 3)
    assert np.allclose(result.s, values[:3]) and isinstance(result.error, Estimate)
    assert result.error == pytest.approx(np.linalg.norm(values[3:]) / 50**0.5, rel=0.01)


def test_more_copies_of_a_value_than_a_block_holds():
    values = np.append(np.ones(30), np.linspace(0.9, 0.1, 970))
    assert np.allclose(colsel.svd(sparse.diags_array(values), 40).s, values[:40], rtol=1e-2)


FLAT = {
    "line": lambda rng, i: 1 - 0.3 * i / i.size,
    "steps": lambda rng, i: 1 - (i // 23) / 100,
    "shelf": lambda rng, i: np.where(i < 37, 1.04, 1) - 0.2 * i / i.size,
    "tail": lambda rng, i: np.sort(abs(1 + 0.1 * rng.standard_t(3, i.size)))[::-1],
}


@pytest.mark.parametrize("name", FLAT)
@pytest.mark.parametrize("k", [2, 10, 40])
def test_no_value_is_lower_than_the_accuracy_allows(name, k):
    """The starting vectors are Gaussian, so a diagonal matrix is as hard as any."""
    values = FLAT[name](np.random.default_rng(0), np.arange(1500))
    A = sparse.diags_array(values)
    for seed, accuracy in enumerate([1e-2, 1e-2, 3e-2, 1e-3]):
        found = colsel.svd(aslinearoperator(A) if seed % 2 else A, k, accuracy=accuracy, rng=seed)
        assert (found.s >= (1 - accuracy) * values[:k]).all()


@pytest.mark.parametrize("least", [-1e-3, 1e-2])
def test_one_negative_eigenvalue_is_seen(least):
    rng, values = np.random.default_rng(0), np.append(least, np.linspace(0.01, 1, 5000))
    for probe in rng.normal(size=(20, 1, values.size)):
        assert is_positive(lambda x: x * values, probe, 200) == (least > 0)


@pytest.mark.parametrize("shape", [(40_000, 7), (7, 40_000), (9, 8)])
def test_singular_values_in_short_calls(shape):
    A, values = planted(SPECTRA["fast"], shape, complex)
    assert np.allclose(singular_values(A), values, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: colsel.svd(A), "give k"),
        (lambda A: colsel.svd(A, 0), "positive"),
        (lambda A: colsel.svd(A, 4), "more than the 3"),
        (lambda A: colsel.svd(A, 1, accuracy=2), "accuracy"),
        (lambda A: colsel.svd(np.where(A == 4, np.inf, A), 1), r"A\[1, 1\] is inf"),
        (lambda A: colsel.svd(aslinearoperator(A * np.nan), 1), "finite"),
        (lambda A: colsel.svd(LinearOperator((4, 3), A.dot), 1), "rmatvec"),
        (lambda A: colsel.svd(LinearOperator((4, 3), A.dot, A[::-1].T.dot), 1), "transpose"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(np.arange(12.0).reshape(4, 3))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", SPECTRA)
def test_leading_eigenpairs(name, dtype):
    A, values = planted(SPECTRA[name], (320, 320), dtype)
    K = A @ A.conj().T
    for form in (K, aslinearoperator(K * 1e200) * 1e-200):
        found, V = leading_eigenpairs(form, 24)
        assert np.allclose(found, values[:24] ** 2, rtol=1e-10, atol=1e-14)
        assert abs(K @ V - V * found).max() < 1e-6
        assert np.allclose(V.conj().T @ V, np.eye(24))


def test_restarts_keep_the_accuracy():
    values = np.linspace(1, 0.5, 3000)
    assert np.allclose(leading_eigenpairs(sparse.diags_array(values), 3)[0], values[:3], rtol=1e-11)
    assert np.allclose(
        colsel.svd(sparse.diags_array(values), 3, accuracy=1e-12).s, values[:3], rtol=1e-11
    )


def test_a_tol_beside_k_gives_the_digits_that_svds_would():
    A = np.random.default_rng(0).normal(size=(300, 250))
    found = colsel.svd(aslinearoperator(A), k=4, tol=1e-10)
    assert np.allclose(found.s, np.linalg.svdvals(A)[:4], rtol=1e-10, atol=0)
