import numpy as np
import pytest

import colsel
from colsel.linalg import qr


@pytest.fixture(params=["array_api_strict", "torch"])
def xp(request):
    return pytest.importorskip(request.param)


def matrix(shape, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(*shape, 2)) @ ([1, 1j] if np.dtype(dtype).kind == "c" else [1, 0])
    return (values / np.arange(1, shape[1] + 1)).astype(dtype)


def back(result, original):
    assert type(result) is type(original) and result.device == original.device
    return np.from_dlpack(result)


@pytest.mark.parametrize("dtype", [np.float32, complex])
@pytest.mark.parametrize("shape", [(20, 10), (900, 60), (520, 500)])
def test_svd_and_pca(xp, shape, dtype):
    A = matrix(shape, dtype)
    there = xp.asarray(A)
    for options in ({"k": 5}, {"tol": 0.3}):
        found, expected = colsel.svd(there, **options), colsel.svd(A, **options)
        U, s, Vh = (back(part, there) for part in found)
        assert U.dtype == dtype and np.allclose(s, expected.s, rtol=1e-2)
        assert found.error == pytest.approx(
            np.linalg.norm(A - U * s @ Vh) / np.linalg.norm(A), 1e-3
        )
    for scale in (False, True):
        found = colsel.pca(there, 3, scale=scale)
        assert found.error == pytest.approx(colsel.pca(A, 3, scale=scale).error, 1e-3)
        assert back(found.transform(there), there).shape == (shape[0], 3)


@pytest.mark.parametrize("dtype", [np.float32, complex])
@pytest.mark.parametrize("n", [50, 6000])
def test_maxvol(xp, n, dtype):
    A = matrix((n, 8), dtype)
    A[:, 1] = A[:, 0] + 1e-4 * A[:, 1]
    there = xp.asarray(A)
    for rows, B in (colsel.maxvol(there, include=[2]), colsel.rect_maxvol(there, 14, refine=True)):
        B = back(B, there)
        assert B.dtype == dtype and abs(B[:, 1:]).max() < 1.06
        assert np.allclose(B @ A[rows], A, atol=1e-4)
    assert colsel.design(there, 10, starts=2).indices.shape == (10,)


@pytest.mark.parametrize("method", ["ridge_leverage", "dpp", "deim", "qdeim", "maxvol", "srrqr"])
def test_selectors(xp, method):
    A = matrix((220, 30), float)
    there, options = xp.asarray(A @ A.T), {"method": method, "exclude": [1], "rng": 0}
    found = colsel.nystrom(there, 6, **options)
    assert np.allclose(back(found.factor, there), colsel.nystrom(A @ A.T, 6, **options).factor)


def test_an_svd_on_cuda_asks_for_the_accurate_driver(monkeypatch):
    torch, drivers = pytest.importorskip("torch"), []
    A = matrix((9, 8), float)
    there = torch.asarray(A)
    linalg = qr.namespace(there).linalg

    def recording(function):
        return lambda x, driver=None, **options: drivers.append(driver) or function(x, **options)

    for name in "svd", "svdvals":
        monkeypatch.setattr(linalg, name, recording(getattr(linalg, name)))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    for values in qr.thin_svd(there)[1].numpy(), qr.singular_values(there):
        assert np.allclose(values, np.linalg.svdvals(A))
    assert drivers == ["gesvd", "gesvd"]
