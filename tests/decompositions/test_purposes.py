"""Targets, weights, noise, standardization and earlier results, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import colsel
from colsel import InputError
from tests.routes import nystrom_by
from tests.selection.reference import cloud, rbf


def left_of(A, B, picks):
    C = A[:, list(picks)]
    return np.linalg.norm(B - C @ np.linalg.lstsq(C, B, rcond=None)[0])


def forward(A, B, k, picks=(), exclude=()):
    """Forward selection: each step fits every column."""
    picks = list(picks)
    while len(picks) < k:
        others = [j for j in range(A.shape[1]) if j not in picks and j not in exclude]
        picks.append(min(others, key=lambda j: left_of(A, B, [*picks, j])))
    return picks


def regression(m=60, n=40, targets=2, dtype=float, seed=0):
    """Correlated, fairly sparse columns of unequal size, and targets."""
    rng = np.random.default_rng(seed)

    def normal(*shape):
        values = rng.normal(size=shape)
        return values + 1j * rng.normal(size=shape) if dtype is complex else values

    A = (normal(m, n) + 2 * normal(m, 1)) * (rng.random((m, n)) < 0.4) * rng.lognormal(size=n)
    return A, A[:, :6] @ normal(6, targets) + 3 * normal(m, targets)


@pytest.mark.parametrize("rows", [200, 201, 1536, 1537])
def test_picks_for_a_target_are_greedy_at_any_number_of_rows(rows):
    rng = np.random.default_rng(rows)
    A = rng.normal(size=(rows, 300)).cumsum(axis=1)
    b = rng.normal(size=rows)
    assert colsel.cx(A, 4, target=b).indices.tolist() == forward(A, b, 4)


def conditional(K, picks, noise=0.0):
    """The covariance that is left after observing `picks` with this noise."""
    picks = list(picks)
    core = K[np.ix_(picks, picks)] + noise * np.eye(len(picks))
    return K - K[:, picks] @ np.linalg.solve(core, K[picks])


def greedy_for(K, B, k, noise=0.0):
    picks = []
    for _ in range(k):
        R = conditional(K, picks, noise)
        pivots = R.diagonal().real + noise
        pivots[picks] = np.inf
        picks.append(int((np.linalg.norm(R @ B, axis=1) ** 2 / pivots).argmax()))
    return picks


def error_for(K, B, picks, noise=0.0):
    return np.vdot(B, conditional(K, picks, noise) @ B).real / np.vdot(B, K @ B).real


STORES = [np.asarray, sparse.csr_array, aslinearoperator]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("shape", [(60, 40), (30, 300)])
def test_cx_with_a_target_is_forward_selection(shape, store, dtype):
    A, B = regression(*shape, dtype=dtype)
    fit = colsel.cx(store(A), 8, target=B, include=[9], exclude=[0, 1])
    assert fit.indices.tolist() == forward(A, B, 8, [9], [0, 1])
    errors = [left_of(A, B, fit.indices[: t + 1]) / np.linalg.norm(B) for t in range(8)]
    np.testing.assert_allclose(fit.errors, errors)
    np.testing.assert_allclose(fit.to_dense(), A[:, fit.indices] @ fit.coefficients)
    assert np.linalg.norm(B - fit.to_dense()) == pytest.approx(fit.error * np.linalg.norm(B))


def test_a_large_operator_gets_nearly_the_same_error():
    A, B = regression(400, 300)
    fit = colsel.cx(aslinearoperator(A), 10, target=B)
    assert fit.plan.reductions == ()
    assert fit.error == pytest.approx(left_of(A, B, fit.indices) / np.linalg.norm(B))
    assert fit.error < 1.02 * colsel.cx(A, 10, target=B).error


@pytest.mark.parametrize("scales", [(1e-200, 1e150), (1e100, 1e-100)])
def test_the_scales_of_matrix_and_target_do_not_matter(scales):
    A, B = regression()
    plain = colsel.cx(A, 5, target=B[:, 0])
    fit = colsel.cx(A * scales[0] * 1e50, 5, target=B[:, 0] * scales[1])
    assert fit.indices.tolist() == plain.indices.tolist()
    np.testing.assert_allclose(fit.to_dense() / scales[1], plain.to_dense())


def test_tol_and_an_exact_fit():
    A, _ = regression()
    b = A[:, [3, 17, 30, 8]] @ [1, 1e-3, 1e-7, 1e-10]
    assert colsel.cx(A, tol=1e-2, target=b).indices.tolist() == [3]
    close = colsel.cx(A, tol=1e-13, target=b)
    assert close.indices.tolist() == [3, 17, 30, 8]
    assert close.stop_reason == "tol"
    assert np.linalg.norm(b - close.to_dense()) < 1e-13 * np.linalg.norm(b)
    assert colsel.cx(A, 9, target=b).stop_reason == "rank"
    assert colsel.cx(A, 3, target=0 * b).error == 0


def test_swaps_undo_a_misleading_first_pick():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(200, 30))
    b = A[:, 0] + A[:, 1]
    A[:, 2] = b + 0.5 * rng.normal(size=200)
    b += 0.01 * rng.normal(size=200)
    assert 2 in colsel.cx(A, 2, target=b).indices
    assert set(colsel.cx(A, 2, target=b, refine=True).indices) == {0, 1}


def test_a_dataframe_goes_by_name():
    A, B = regression(n=6)
    table = pd.DataFrame(A, columns=list("abcdef"), index=np.arange(60) * 7).assign(price=B[:, 0])
    fit = colsel.cx(table, 3, target="price", include="f", exclude=["a"])
    assert fit.indices.tolist() == forward(A, B[:, 0], 3, [5], [0])
    assert fit.labels[0] == "f"
    shuffled = colsel.cx(
        table.iloc[:, :6], 3, target=table["price"][::-1], include=["f"], exclude="a"
    )
    np.testing.assert_allclose(shuffled.coefficients, fit.coefficients)
    assert colsel.cur(table, 2, include=["c"]).column_labels[0] == "c"
    with pytest.raises(InputError, match="'cost', which is not among the names: a, b"):
        colsel.cx(table, 2, target="cost")
    with pytest.raises(InputError, match="labels of target"):
        colsel.cx(table, 2, target=pd.Series(B[:, 0]))

    covariance = table.cov()
    weights = pd.Series(np.arange(1.0, 8), covariance.index)
    named = colsel.nystrom(covariance, 3, weights=weights[::-1], include=["b"])
    plain = colsel.nystrom(covariance.to_numpy(), 3, weights=weights.to_numpy(), include=[1])
    assert named.labels.tolist() == covariance.columns[plain.indices].tolist()


def standard(A):
    deviations = A.std(axis=0)
    return (A - A.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def in_units():
    """Columns in very different units, with a constant one and one of Unix times."""
    A, B = regression(200, 30)
    A *= np.logspace(-6, 6, 30)
    A[:, 4] = 0.125
    A[:, 7] = 1.7e9 + np.random.default_rng(1).integers(1000, size=200)
    return A, B + 50


def dask_rows(A):
    return pytest.importorskip("dask.array").from_array(A, (70, -1))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, dask_rows])
@pytest.mark.parametrize("targeted", [False, True])
def test_standardize(store, targeted):
    A, B = in_units()
    goal = B if targeted else A
    fit = colsel.cx(store(A), 6, standardize=True, target=B if targeted else None)
    Z = standard(A)
    assert fit.indices.tolist() == forward(Z, standard(goal), 6)
    assert fit.error == pytest.approx(
        left_of(Z, standard(goal), fit.indices) / np.linalg.norm(standard(goal))
    )
    assert sparse.issparse(fit.skeleton) == (store is sparse.csr_array)
    rebuilt = np.asarray(fit.to_dense())
    np.testing.assert_allclose(
        rebuilt, A[:, fit.indices] @ fit.coefficients + fit.offset, 1e-6, 1e-6
    )
    varies = goal.std(axis=0) > 0
    explained = 1 - ((goal - rebuilt) ** 2).mean(axis=0)[varies] / goal.var(axis=0)[varies]
    np.testing.assert_allclose(fit.explained[varies], explained, atol=1e-6)
    assert fit.error**2 == pytest.approx(1 - explained.mean())
    assert (fit.explained[~varies] == 1).all()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [6, 29])
@pytest.mark.parametrize(
    "decompose", [colsel.cx, colsel.cur, lambda *given, **named: colsel.cx(*given, axis=0, **named)]
)
def test_standardized_results_are_in_the_tables_own_units(decompose, k, store):
    A, _ = in_units()
    fit = decompose(store(A), k, standardize=True)
    plain = decompose(standard(A), k)
    gaps = (fit.to_dense() - A) / np.where(A.std(axis=0) > 0, A.std(axis=0), 1)
    assert fit.error == pytest.approx(plain.error, abs=1e-9)
    assert np.linalg.norm(gaps) / np.sqrt(200 * 29) == pytest.approx(fit.error, abs=1e-6)
    np.testing.assert_allclose(fit @ np.ones(30), fit.to_dense().sum(axis=1))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, dask_rows])
def test_r_squared_shows_columns_that_are_rebuilt_worse_than_by_their_mean(store):
    A, _ = regression(200, 12)
    A[:, :3] = 1 + A[:, :3] / 100
    A[:, 3:] *= 100
    fit = colsel.cx(store(A), 4)
    explained = 1 - ((A - np.asarray(fit.to_dense())) ** 2).mean(axis=0) / A.var(axis=0)
    np.testing.assert_allclose(fit.explained, explained, rtol=1e-6, atol=1e-9)
    assert explained.min() < 0


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("store", STORES)
def test_cur_picks_its_rows_for_its_columns(store, dtype):
    A, _ = regression(dtype=dtype)
    fit = colsel.cur(store(A), 6)
    Q = np.linalg.qr(A[:, fit.columns])[0]
    assert fit.rows.tolist() == forward(A.T, (Q.conj().T @ A).T, 6)
    assert fit.error == pytest.approx(np.linalg.norm(A - fit.to_dense()) / np.linalg.norm(A))


X = cloud(300)
K = rbf(X, 3.0)
KINDS = {
    "dense": lambda: K,
    "sparse": lambda: sparse.csr_array(K),
    "kernel": lambda: colsel.Kernel(X, gamma=3.0),
    "products": lambda: colsel.Operator(K, np.ones(300)),
}


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
def test_nystrom_with_a_target(kind, noise):
    B = np.random.default_rng(0).normal(size=(300, 3)) * 1e30
    ny = colsel.nystrom(KINDS[kind](), 25, target=B, noise=noise)
    picks = ny.indices
    assert picks.tolist() == greedy_for(K, B, 25, noise)
    assert ny.error == pytest.approx(error_for(K, B, picks, noise))
    core = K[np.ix_(picks, picks)] + noise * np.eye(25)
    np.testing.assert_allclose(ny.coefficients, np.linalg.solve(core, K[picks] @ B), rtol=1e-6)


def test_quadrature_weights_integrate_a_smooth_function():
    ny = colsel.nystrom(colsel.Kernel(X, gamma=0.2), 30, target=np.full(300, 1 / 300))
    values = np.cos(X[:, 0]) + X[:, 1] ** 2
    assert ny.coefficients @ values[ny.indices] == pytest.approx(values.mean(), abs=1e-2)


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
def test_nystrom_with_weights(kind, noise):
    weights = np.where(X[:, 0] > 0, 1 + X[:, 1] ** 2, 0.0)
    B = np.diag(np.sqrt(weights))
    ny = colsel.nystrom(KINDS[kind](), 20, weights=weights, noise=noise, scores="exact")
    assert ny.indices.tolist() == greedy_for(K, B, 20, noise)
    assert ny.error == pytest.approx(error_for(K, B, ny.indices, noise))
    np.testing.assert_allclose(ny.to_dense(), K - conditional(K, ny.indices, noise), atol=1e-9)
    np.testing.assert_allclose(K[:, ny.indices] @ ny.coefficients, ny.to_dense(), atol=1e-9)


@pytest.mark.parametrize("scores", ["exact", "sampled", "sketched"])
def test_items_of_no_weight_can_be_picked_for_the_others(scores):
    wanted = np.arange(300) < 100
    ny = colsel.nystrom(K, 30, weights=wanted, exclude=range(100), scores=scores)
    assert ny.error == pytest.approx(error_for(K, np.diag(wanted * 1.0), ny.indices))
    assert ny.error < error_for(
        K, np.diag(wanted * 1.0), 100 + colsel.nystrom(K[100:, 100:], 30).indices
    )


@pytest.mark.parametrize(
    "options",
    [{"scores": "sampled"}, {"scores": "sketched"}, {"refine": True}, {"method": "diagonal"}],
)
def test_noise_on_the_other_routes(options):
    ny = colsel.nystrom(K, 30, noise=0.5, **options)
    best = error_for(K, np.eye(300), greedy_for(K, np.eye(300), 30, 0.5), 0.5)
    assert ny.error == pytest.approx(error_for(K, np.eye(300), ny.indices, 0.5))
    assert "method" in options or ny.error < (1 if "refine" in options else 1.06) * best


def test_noise_past_the_rank_and_over_many_rounds():
    low = K[:, :5] @ K[:5]
    expected = greedy_for(low, np.eye(300), 40, 2.0)
    assert colsel.nystrom(low, 40, noise=2.0).indices.tolist() == expected
    changes = {"engine": "look-ahead"}
    assert nystrom_by(changes, low, 40, noise=np.full(300, 2.0)).indices.tolist() == expected


def test_noise_with_an_estimated_diagonal():
    big = rbf(cloud(500), 1.0)
    ny = colsel.nystrom(aslinearoperator(big), 20, noise=0.5)
    true = error_for(big, np.eye(500), ny.indices, 0.5)
    assert ny.error == pytest.approx(true, abs=4 * ny.error.standard_error)
    assert true < 1.15 * colsel.nystrom(big, 20, noise=0.5).error


@pytest.mark.parametrize("purpose", [{"target": np.sin(X)}, {"weights": np.abs(X[:, 0])}])
@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_swaps_serve_the_purpose(purpose, noise):
    B = purpose.get("target", np.diag(np.abs(X[:, 0]) ** 0.5))
    refined = colsel.nystrom(K, 15, refine=True, noise=noise, **purpose)
    assert refined.error == pytest.approx(error_for(K, B, refined.indices, noise))
    assert refined.error < colsel.nystrom(K, 15, noise=noise, **purpose).error


@pytest.mark.parametrize(
    "purpose", [{}, {"noise": 0.1}, {"target": X}, {"weights": np.abs(X[:, 0]), "noise": 0.1}]
)
@pytest.mark.parametrize("kind", KINDS)
def test_going_on_gives_what_starting_again_would(kind, purpose):
    matrix = KINDS[kind]()
    earlier = colsel.nystrom(matrix, 12, scores="exact", **purpose)
    before = earlier.factor.copy()
    later = colsel.nystrom(matrix, 20, include=earlier, scores="exact", **purpose)
    again = colsel.nystrom(matrix, 20, scores="exact", **purpose)
    assert later.indices.tolist() == again.indices.tolist()
    np.testing.assert_allclose(later.errors, again.errors)
    np.testing.assert_allclose(later.factor, again.factor, atol=1e-9)
    np.testing.assert_array_equal(earlier.factor, before)


def test_an_earlier_result_for_another_matrix_is_refused():
    earlier = colsel.nystrom(colsel.Kernel(X, gamma=3.0), 40)
    moved = X.copy()
    moved[np.setdiff1d(range(300), earlier.indices)[5]] += 0.01
    for other in (colsel.Kernel(X, gamma=3.1), colsel.Kernel(moved, gamma=3.0), 2 * K, K[1:, 1:]):
        with pytest.raises(InputError, match=r"include=earlier\.indices|outside the range"):
            colsel.nystrom(other, 50, include=earlier)
    with pytest.raises(InputError, match="other noise"):
        colsel.nystrom(K, 50, include=earlier, noise=0.1)
    assert colsel.nystrom(K, 50, include=earlier).error < earlier.error


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("store", STORES)
def test_cx_goes_on_from_an_earlier_result(store, axis):
    A, _ = regression()
    earlier = colsel.cx(store(A), 5, axis=axis)
    later = colsel.cx(store(A), 9, axis=axis, include=earlier)
    assert later.indices.tolist() == colsel.cx(A, 9, axis=axis).indices.tolist()
    with pytest.raises(InputError, match="another matrix"):
        colsel.cx(store(A + 1e-3), 9, axis=axis, include=earlier)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": np.ones(299)}, "300 rows"),
        ({"target": np.full(300, np.nan)}, r"target\[0\] is nan"),
        ({"target": np.full(300, 1j)}, "complex"),
        ({"weights": -np.ones(300)}, "negative"),
        ({"weights": np.zeros(300)}, "all zero"),
        ({"noise": -1}, "negative"),
        ({"target": X, "weights": np.ones(300)}, "not both"),
    ],
)
def test_bad_purposes_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        colsel.nystrom(K, 3, **options)


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_arrays_of_other_libraries(library):
    xp = pytest.importorskip(library)
    A, B = regression()
    fit = colsel.cx(xp.asarray(A), 5, target=xp.asarray(B), standardize=True)
    assert fit.indices.tolist() == colsel.cx(A, 5, target=B, standardize=True).indices.tolist()
    assert type(fit.to_dense()) is type(xp.asarray(A))
    for purpose in ({"target": X}, {"weights": np.abs(X[:, 0]), "noise": 0.1}):
        ny = colsel.nystrom(xp.asarray(K), 5, **purpose)
        ny = colsel.nystrom(xp.asarray(K), 9, include=ny, **purpose)
        expected = colsel.nystrom(K, 9, **purpose).coefficients
        np.testing.assert_allclose(np.from_dlpack(ny.coefficients), expected, atol=1e-8)
