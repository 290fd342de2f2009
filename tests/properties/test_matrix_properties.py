"""Whatever the matrix, method and dtype, `cx`, `cur`, `svd` and `pca` report what they did."""

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import aslinearoperator

import colsel
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of

FORMS = {
    "dense": np.asarray,
    "fortran": np.asfortranarray,
    "csr": csr_array,
    "csc": csc_array,
    "products": aslinearoperator,
}


def problem(seed, forms=tuple(FORMS)):
    """A generator, a matrix in double precision, a form of `scale` times it, and a slack."""
    rng = np.random.default_rng(seed)
    dtype, most = one_of(rng, awkward.DTYPES), one_of(rng, [70, 70, 70, 400])
    m, n = rng.integers(200, most, 2) if most > 70 and seed % 4 == 0 else (0, 0)
    A, kind = awkward.matrix(rng, m or awkward.side(rng, most), n or awkward.side(rng, most), dtype)
    A, scale, form = A.astype(dtype), awkward.magnitude(rng, dtype), one_of(rng, forms)
    print(A.shape, dtype, kind, form, scale, end=" ")
    return rng, double(A), FORMS[form](A * scale), scale, 2e-5 if is_single(dtype) else 1e-13


def check_error(result, A, approximation, slack):
    error = norm(A - approximation) / (norm(A) or 1.0)
    margin = slack + awkward.doubt(result.error) + error * (1e-3 if slack > 1e-8 else 1e-6)
    assert abs(result.error - error) <= margin, f"{result} but it is {error}"
    return error


@pytest.mark.parametrize("seed", [*range(150), 159, 280])
def test_cx(seed):
    rng, A, given, scale, slack = problem(seed)
    options = awkward.request(rng, A.shape[1], given.dtype)
    print(options)
    cx = colsel.cx(given, **options)
    assert cx.coefficients.dtype == given.dtype
    awkward.check_selection(cx.indices, cx, options, slack + awkward.doubt(cx.error))
    error = check_error(cx, A, A[:, cx.indices] @ double(cx.coefficients), slack)
    U, s, Vh = map(double, cx.svd())
    check_error(cx, A, U * (s / scale) @ Vh, 10 * slack)
    if cx.stop_reason == "rank" and "exclude" not in options:
        assert error <= 10 * slack, f"{cx} with {error} left"
    if len(cx.indices) and np.linalg.cond(C := A[:, cx.indices]) < slack**-0.4:
        least = norm(A - C @ np.linalg.lstsq(C, A)[0]) / norm(A)
        assert error <= 1.01 * least + 10 * slack, f"{cx} but a fit gives {least}"


@pytest.mark.parametrize("seed", range(80))
def test_cur(seed):
    rng, A, given, scale, slack = problem(seed)
    options = awkward.request(rng, min(A.shape), given.dtype)
    print(options)
    cur = colsel.cur(given, **options)
    error = check_error(cur, A, double(cur.to_dense()) / scale, slack)
    assert np.array_equal(double(cur.C) / scale, A[:, cur.columns])
    assert np.array_equal(double(cur.R) / scale, A[cur.rows])
    if cur.stop_reason == "tol":
        assert cur.error <= options["tol"]
    elif cur.stop_reason == "k":
        assert options["k"] in (len(cur.rows), len(cur.columns)), "k was not reached"
    elif "exclude" not in options:
        assert error <= max(100 * slack, options["tol"] or 0), f"{cur} with {error} left"


@pytest.mark.parametrize("seed", range(100))
def test_svd(seed):
    rng, A, given, scale, slack = problem(seed)
    options = awkward.request(rng, min(A.shape), given.dtype)
    k, tol = options["k"], options["tol"]
    print(k, tol)
    svd = colsel.svd(given, k, tol=tol)
    U, s, Vh, exact = double(svd.U), double(svd.s) / scale, double(svd.Vh), np.linalg.svdvals(A)
    error, identity = check_error(svd, A, U * s @ Vh, slack), np.eye(len(s))
    assert np.allclose(s, exact[: len(s)], rtol=1e-2, atol=slack * exact[0])
    assert abs(U.conj().T @ U - identity).max(initial=0) <= slack**0.6, "U is not orthonormal"
    assert abs(Vh @ Vh.conj().T - identity).max(initial=0) <= slack**0.6, "V is not orthonormal"
    assert error <= 1.001 * norm(exact[len(s) :]) / (norm(A) or 1) + slack, f"{svd} is not best"
    assert {"k": len(s) == k, "tol": svd.error <= (tol or 0), "rank": error <= 10 * slack}[
        svd.stop_reason
    ], svd


@pytest.mark.parametrize("seed", [*range(60), 236, 588, 764])
def test_pca(seed):
    rng, X, given, scale, slack = problem(seed, ["dense", "fortran", "csr"])
    k, standardize = int(rng.integers(1, min(X.shape) + 1)), bool(rng.integers(2))
    print(k, standardize)
    if len(X) == 1:
        with pytest.raises(colsel.InputError):
            colsel.pca(given, k)
        return
    model = colsel.pca(given, k, scale=standardize)
    centred = X - X[0]
    centred -= centred.mean(axis=0)
    spread = centred.std(axis=0, ddof=1) if standardize else np.ones(X.shape[1])
    centred /= np.where(spread > 0, spread, 1)
    scores = double(model.scores) / (1 if standardize else scale)
    check_error(model, centred, scores @ double(model.components), 100 * slack)
    shares = np.linalg.svdvals(centred)[: scores.shape[1]] ** 2 / (norm(centred) or 1) ** 2
    assert np.allclose(model.explained_variance_ratio, shares, rtol=2e-2, atol=100 * slack)
    again = double(model.transform(given)) / (1 if standardize else scale)
    assert norm(again - scores) <= slack**0.5 * norm(centred), "transform differs from the scores"
