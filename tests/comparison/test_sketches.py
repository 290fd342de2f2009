"""Nyström forms, leverage scores and the compact kernel, against their dense definitions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import orth, pinvh
from scipy.spatial.distance import cdist

import colsel
from colsel import gallery

MIXTURES = ["gaussian", "srft", "sparse_sign"]
SAMPLERS = ["uniform", "leverage", "power_leverage", "spectral_leverage", "frobenius_leverage"]
FORMS = ["plain", "pinched", "prolonged"]


def matrix(dtype=float, n=90):
    return gallery.with_eigenvalues(0.8 ** np.arange(n), dtype=dtype, rng=0)


def best(K, rank):
    values, vectors = np.linalg.eigh(K)
    return (vectors[:, -rank:] * values[-rank:]) @ vectors[:, -rank:].conj().T


def defined(K, S, form):
    C = K @ S
    if form == "plain":
        return C @ pinvh(S.conj().T @ C) @ C.conj().T
    Q = orth(C)
    return defined(K, Q, "plain") if form == "prolonged" else Q @ Q.conj().T @ K @ Q @ Q.conj().T


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", MIXTURES + SAMPLERS)
def test_forms_follow_their_definitions(method, form, dtype):
    K = matrix(dtype)
    plain = colsel.sketch_nystrom(K, 12, method=method, leverage_rank=5, rng=1)
    S = np.eye(90)[:, plain.indices] if method in SAMPLERS else None
    S = orth(np.linalg.solve(K, plain.factor)) if S is None else S
    options = {"method": method, "form": form, "leverage_rank": 5, "rng": 1}
    result, expected = colsel.sketch_nystrom(K, 12, **options), defined(K, S, form)
    np.testing.assert_allclose(result.to_dense(), expected, atol=1e-7)
    assert result.error == pytest.approx(np.trace(K - expected).real / np.trace(K).real, rel=1e-5)
    cut = colsel.sketch_nystrom(K, 12, rank=4, **options)
    np.testing.assert_allclose(cut.to_dense(), best(expected, 4), atol=1e-7)


def test_cutting_the_core():
    K = matrix()
    result = colsel.sketch_nystrom(K, 20, method="uniform", rank=5, cut="core", rng=0)
    C = K[:, result.indices]
    expected = C @ pinvh(best(C[result.indices], 5), rtol=1e-10) @ C.T
    np.testing.assert_allclose(result.to_dense(), expected, atol=1e-10)
    assert result.error > colsel.sketch_nystrom(K, 20, method="uniform", rank=5, rng=0).error


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", [*MIXTURES, "uniform", "leverage"])
@pytest.mark.parametrize(("dtype", "floor"), [(np.float64, 1e-11), (np.float32, 2e-4)])
def test_a_singular_core_does_no_harm(method, form, dtype, floor):
    K = gallery.with_eigenvalues([1, 0.5, 0.3, 0.2, 0.1], 120, dtype=dtype, rng=0)
    result = colsel.sketch_nystrom(K, 40, method=method, form=form, rng=0)
    assert result.factor.dtype == dtype
    assert abs(result.to_dense() - K).max() < floor
    assert result.stop_reason == "rank"
    assert len(set(result.indices)) == len(result.indices)


@pytest.mark.parametrize("method", [*MIXTURES, "uniform"])
def test_a_smooth_kernel_goes_to_rounding_level_and_stays_below_the_matrix(method):
    kernel = colsel.Kernel(gallery.gaussian_cloud(300, 1, rng=0), gamma=0.02)
    residual = (
        kernel.to_dense() - colsel.sketch_nystrom(kernel, 150, method=method, rng=0).to_dense()
    )
    values = np.linalg.eigvalsh(residual)
    assert abs(values).max() < 1e-10 * len(values)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["srft", "uniform", "leverage", "power_leverage"])
def test_zero_and_tiny_matrices(method, form):
    zero = colsel.sketch_nystrom(np.zeros((6, 6)), 3, method=method, form=form, rng=0)
    assert (zero.error, zero.stop_reason) == (0, "rank") and not zero.to_dense().any()
    one = colsel.sketch_nystrom([[4]], 1, method=method, form=form, rng=0)
    assert one.to_dense() == pytest.approx(4)


@pytest.mark.parametrize("method", ["gaussian", "sparse_sign", "leverage"])
def test_every_kind_of_input_gives_the_same_result(method):
    kernel = colsel.Kernel(gallery.gaussian_cloud(80, rng=0), gamma=1.0)
    K = kernel.to_dense()
    expected = colsel.sketch_nystrom(K, 10, method=method, rng=0)
    for given in (kernel, sparse.coo_array(K), 1e200 * K, 1e-200 * K):
        result = colsel.sketch_nystrom(given, 10, method=method, rng=0)
        assert result.error == pytest.approx(expected.error, rel=1e-8)


@pytest.mark.parametrize("method", ["srft", "spectral_leverage"])
def test_torch_stays_torch(method):
    torch = pytest.importorskip("torch")
    options = {"method": method, "form": "prolonged", "rank": 4, "rng": 0}
    result = colsel.sketch_nystrom(torch.from_numpy(matrix()), 10, **options)
    assert isinstance(result.factor, torch.Tensor)
    assert result.error == pytest.approx(colsel.sketch_nystrom(matrix(), 10, **options).error)


def test_replacement():
    def count(**options):
        return len(colsel.sketch_nystrom(np.eye(50), 50, rng=0, **options).indices)

    assert count(method="uniform") == count(method="leverage", replace=False) == 50
    assert 25 < count(method="uniform", replace=True) == count(method="leverage") < 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 91}, "more than"),
        ({"k": 5, "rank": 6}, "rank must be"),
        ({"k": 5, "method": "nuclear"}, "not known"),
        ({"k": 5, "form": "flat"}, "not known"),
        ({"k": 5, "replace": True}, "for samplers"),
        ({"k": 5, "method": "qr_leverage"}, "linear"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(colsel.InputError, match=message):
        colsel.sketch_nystrom(matrix(), **options)


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(colsel.InputError, match="not positive semidefinite"):
        colsel.sketch_nystrom(np.ones((9, 9)) - 0.5 * np.eye(9), 5, rng=0)


@pytest.mark.parametrize(
    ("method", "slack"), [("exact", 1e-6), ("power", 1e-3), ("spectral", 1e-3), ("frobenius", 0.1)]
)
def test_leverage_scores(method, slack):
    K = gallery.with_eigenvalues(
        np.r_[np.linspace(3, 1, 6), 0.2 * 0.7 ** np.arange(60)], 400, rng=0
    )
    expected = (np.linalg.eigh(K)[1][:, -6:] ** 2).sum(axis=1)
    scores = colsel.leverage_scores(K, 6, method=method, rng=0)
    assert scores.sum() == pytest.approx(6)
    assert abs(scores - expected).max() < slack * expected.max()


def test_leverage_scores_from_features():
    X = np.random.default_rng(0).standard_t(2, (3000, 6))
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    expected, kernel = (orth(X) ** 2).sum(axis=1), colsel.Kernel(X, "linear")
    np.testing.assert_allclose(colsel.leverage_scores(kernel, 6, method="qr"), expected, rtol=1e-8)
    ratios = colsel.leverage_scores(kernel, 6, method="sketched_qr", rng=0) / expected
    assert 0.5 < ratios.min() < ratios.max() < 2


@pytest.mark.parametrize("features", [1, 2, 5])
def test_compact_kernel(features):
    X = gallery.gaussian_cloud(300, features, rng=0).round(1)
    r = cdist(X, X)
    expected = np.exp(-(r**2) / 0.41**2) * (1 - r / 1.23).clip(min=0) ** np.ceil((features + 1) / 2)
    K = colsel.compact_rbf(X + 1e6, 0.41)
    np.testing.assert_allclose(K.toarray(), expected, atol=1e-8)
    assert K.nnz == np.count_nonzero(expected) < 0.7 * 300**2
    assert np.linalg.eigvalsh(K.toarray())[0] > -1e-12
    assert colsel.nystrom(K, 20).error == pytest.approx(
        colsel.nystrom(expected, 20).error, rel=1e-3
    )
    with pytest.raises(colsel.InputError, match="sigma"):
        colsel.compact_rbf(X, 0)


@pytest.mark.parametrize("features", [2, 40])
def test_compact_kernel_of_copies_close_pairs_and_lone_points(features):
    X = gallery.gaussian_cloud(100, features, rng=0)
    X = np.vstack([X, X[:20], X[:20] + 1e-7, [[1e3] * features]])
    r = cdist(X, X) / 3
    expected = np.exp(-r * r) * (1 - r / 3).clip(min=0) ** (features // 2 + 1)
    np.testing.assert_allclose(colsel.compact_rbf(X, 3).toarray(), expected, atol=1e-11)
    assert np.array_equal(colsel.compact_rbf(X[:100], 1e-6).toarray(), np.eye(100))
