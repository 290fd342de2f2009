"""What a Nyström approximation does, against dense algebra."""

import numpy as np
import pytest
from scipy.sparse.linalg import cg

from colsel import InputError, nystrom
from tests.selection.reference import cloud, gram, rbf


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_product_spectrum_and_solve(dtype, columns):
    result = nystrom(gram(300, 60, dtype=dtype), 25)
    dense, b = result.to_dense(), np.random.default_rng(0).normal(size=(300, *columns))
    values, vectors = result.eigh()
    assert np.allclose(result @ b, dense @ b)
    assert np.allclose(values, np.linalg.eigvalsh(dense)[::-1][:25])
    assert np.allclose(vectors.conj().T @ vectors, np.eye(25))
    assert np.allclose(dense @ vectors, vectors * values)
    assert np.allclose(result.solve(b, shift=0.1), np.linalg.solve(dense + 0.1 * np.eye(300), b))
    assert "25 of 300" in repr(result)


def test_solve_with_a_tiny_shift_has_a_small_residual():
    result = nystrom(rbf(cloud(500), 0.1), tol=1e-12)
    b = result @ cloud(500, 1)[:, 0]
    x = result.solve(b, shift=1e-10)
    assert np.linalg.norm(result @ x + 1e-10 * x - b) < 1e-12 * np.linalg.norm(b)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
@pytest.mark.parametrize("shift", [1e-2, 1e-7, 1e-9])
def test_solve_and_preconditioner_on_a_known_spectrum(shift, scale):
    Q = np.linalg.qr(cloud(200, 200))[0]
    values = np.append(np.logspace(0, -6, 20), np.zeros(180))
    result = nystrom((Q * values) @ Q.T * scale, 20)
    b = cloud(200, 1, seed=1)[:, 0]
    x = result.solve(b, shift * scale) * scale
    assert np.linalg.norm(x - Q @ (b @ Q / (values + shift))) < 1e-13 / shift * np.linalg.norm(x)
    assert np.linalg.norm(result @ x / scale + shift * x - b) < 1e-14 * np.linalg.norm(x)
    y = result.preconditioner(shift * scale) @ b * scale
    expected = Q @ (b @ Q / (values.clip(min=1e-6) + shift))
    assert np.linalg.norm(y - expected) < 1e-6 * np.linalg.norm(y)


def test_preconditioner_cuts_iterations():
    K, b = rbf(cloud(800), 0.5), cloud(800, 1)[:, 0]
    A, steps = K + 1e-3 * np.eye(800), ([], [])
    cg(A, b, rtol=1e-8, callback=steps[0].append)
    M = nystrom(K, 100).preconditioner(shift=1e-3)
    x, failed = cg(A, b, rtol=1e-8, M=M, callback=steps[1].append)
    assert not failed and np.allclose(A @ x, b, atol=1e-6)
    assert len(steps[1]) < len(steps[0]) / 10


def test_bad_operands():
    result = nystrom(np.eye(4), 2)
    with pytest.raises(InputError, match="4 rows"):
        result @ np.ones(3)
    with pytest.raises(InputError, match="shift"):
        result.solve(np.ones(4), shift=0)
