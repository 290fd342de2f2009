import pickle

import array_api_strict
import numpy as np
import pytest
import scipy.sparse
import sparse
import tensorly

from colsel import Estimate, InputError, NumericalError, SizeError, io
from colsel._base import memory
from colsel.tensor import CPTensor, SparseTensor, core_id, hosvd, moment, satellite_id

FUNCTIONS = [core_id, satellite_id, hosvd]
IDS = [core_id, satellite_id]
FORMS = ["dense", "sparse", "cp"]


def random_cp(shape=(9, 11, 7), rank=14, dtype=float, decay=0.7, density=0.6, seed=0):
    rng = np.random.default_rng(seed)
    factors = [rng.normal(size=(n, rank)) * (rng.random((n, rank)) < density) for n in shape]
    if np.dtype(dtype).kind == "c":
        factors = [x * np.exp(6j * rng.random(x.shape)) for x in factors]
    return CPTensor([x.astype(dtype) for x in factors], (decay ** np.arange(rank)).astype(dtype))


def full(cp):
    operands = [part for mode, x in enumerate(cp.factors) for part in (x, [mode, 50])]
    return np.einsum(cp.weights, [50], *operands, range(len(cp.shape)), optimize=True)


def in_form(cp, form):
    if form == "cp":
        return cp
    dense = full(cp)
    return dense if form == "dense" else SparseTensor(dense.nonzero(), dense[dense != 0], cp.shape)


def as_array(x):
    return x.toarray() if scipy.sparse.issparse(x) else getattr(x, "to_dense", lambda: x)()


def times(dense, matrices):
    for mode, matrix in enumerate(matrices):
        dense = np.moveaxis(np.tensordot(as_array(matrix), dense, (1, mode)), 0, mode)
    return dense


def direct_error(dense, result):
    fitted = times(as_array(result.core), result.factors)
    return np.linalg.norm(dense - fitted) / np.linalg.norm(dense)


def unfold(dense, mode):
    return np.moveaxis(dense, mode, 0).reshape(dense.shape[mode], -1)


def greedy_columns(A, k):
    def misfit(picks):
        return np.linalg.norm(A - A[:, picks] @ np.linalg.lstsq(A[:, picks], A)[0])

    picks = []
    for _ in range(k):
        picks.append(min(set(range(A.shape[1])) - set(picks), key=lambda j: misfit([*picks, j])))
    return picks, np.linalg.lstsq(A[:, picks], A)[0]


def skewed_sparse(shape, count, seed=0):
    rng = np.random.default_rng(seed)
    coords = [(n * rng.random(count) ** 4).astype(int) for n in shape]
    return SparseTensor(coords, rng.lognormal(size=count), shape)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(9, 11, 7), (8, 6), (6, 5, 7, 6)])
def test_core_id_is_greedy_on_the_approximation_so_far(form, dtype, shape):
    cp, ranks = random_cp(shape, dtype=dtype, density=0.8), (3, 2, 2, 3)[: len(shape)]
    result = core_id(in_form(cp, form), ranks, scores="exact")
    dense = approximation = full(cp)
    for mode, k in enumerate(ranks):
        picks, X = greedy_columns(unfold(approximation, mode).T, k)
        assert result.indices[mode].tolist() == picks
        matrices = [np.eye(n) for n in shape]
        matrices[mode] = X.T @ matrices[mode][picks]
        approximation = times(approximation, matrices)
    np.testing.assert_allclose(result.to_dense(), approximation, atol=1e-9)
    np.testing.assert_allclose(as_array(result.core), dense[np.ix_(*result.indices)], atol=1e-13)
    assert type(result.core) is type(in_form(cp, form))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_satellites_are_greedy_fibres(form, dtype):
    cp = random_cp((6, 5, 7), dtype=dtype, density=1)
    dense, result = full(cp), satellite_id(in_form(cp, form), 3, rng=0)
    for mode, (places, satellite) in enumerate(zip(result.indices, result.factors, strict=True)):
        fibres = np.moveaxis(dense, mode, -1)[tuple(places.T)].T
        np.testing.assert_allclose(as_array(satellite), fibres, atol=1e-13)
        picks, _ = greedy_columns(unfold(dense, mode), 3)
        np.testing.assert_allclose(fibres, unfold(dense, mode)[:, picks], atol=1e-13)
        assert scipy.sparse.issparse(satellite) == (form == "sparse")
    core = times(dense, [np.linalg.pinv(as_array(x)) for x in result.factors])
    np.testing.assert_allclose(as_array(result.core), core, atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_hosvd_truncates_in_sequence(form, dtype):
    cp = random_cp(dtype=dtype)
    approximation = full(cp)
    for mode in range(3):
        U = np.linalg.svd(unfold(approximation, mode))[0][:, :4]
        matrices = [np.eye(n) for n in cp.shape]
        matrices[mode] = U @ U.conj().T
        approximation = times(approximation, matrices)
    np.testing.assert_allclose(hosvd(in_form(cp, form), 4).to_dense(), approximation, atol=1e-9)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("form", FORMS)
class TestEveryFunctionAndForm:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
    def test_the_error_is_the_true_one(self, function, form, dtype):
        cp = random_cp((12, 5, 9, 6), dtype=dtype)
        result = function(in_form(cp, form), (4, 5, 3, 2), rng=0)
        assert result.error == pytest.approx(direct_error(full(cp), result), rel=1e-4)
        assert result.ranks == (4, 5, 3, 2) and result.stop_reasons == ("k",) * 4
        assert result.to_dense().dtype == result.factors[0].dtype == result.core.dtype == dtype
        np.testing.assert_allclose(result.to_tensorly().to_tensor(), result.to_dense(), atol=1e-5)

    @pytest.mark.parametrize("asked", [4, 7])
    def test_exact_recovery_stops_at_the_rank(self, function, form, asked):
        cp = random_cp((30, 25, 21), rank=4)
        result = function(in_form(cp, form), asked, rng=0)
        assert result.ranks == (4, 4, 4) and result.error < 1e-12
        assert direct_error(full(cp), result) < 1e-10
        assert result.stop_reasons == ("k" if asked == 4 else "rank",) * 3

    @pytest.mark.parametrize("tol", [0.5, 1e-2, 1e-6, 1e-11])
    def test_tol_is_met(self, function, form, tol):
        cp = random_cp((31, 29, 30), rank=40, decay=0.3, density=1)
        result, dense = function(in_form(cp, form), tol=tol, rng=0), full(cp)
        error = np.linalg.norm(result.to_dense() - dense) / np.linalg.norm(dense)
        assert error <= tol and max(result.ranks) <= 5 + np.log(tol) / np.log(0.3)
        assert result.error == pytest.approx(error, rel=0.25 if error < 2e-6 else 1e-3)

    @pytest.mark.parametrize("scale", [1e-200, 1e200])
    def test_scale_does_not_matter(self, function, form, scale):
        cp = random_cp(density=1)
        plain = function(in_form(cp, form), 3, rng=0)
        scaled = function(in_form(cp.scaled(scale), form), 3, rng=0)
        assert scaled.error == pytest.approx(plain.error)
        np.testing.assert_allclose(scaled.to_dense() / scale, plain.to_dense(), atol=1e-10)

    def test_zeros(self, function, form):
        result = function(in_form(random_cp().scaled(0), form), 3)
        assert result.error == 0 and result.stop_reasons == ("rank",) * 3
        assert result.to_dense().shape == (9, 11, 7) and not result.to_dense().any()

    @pytest.mark.parametrize("shape", [(1, 1), (1, 5, 1), (9, 2, 2), (4, 4, 4)])
    def test_full_ranks_are_exact(self, function, form, shape):
        cp = random_cp(shape, density=1)
        assert direct_error(full(cp), function(in_form(cp, form), shape, rng=0)) < 1e-10

    def test_results_survive_saving(self, function, form, tmp_path):
        result = function(in_form(random_cp(), form), 3, rng=0)
        copy = pickle.loads(pickle.dumps(result))
        io.save(result, tmp_path / "result.npz")
        for loaded in (copy, io.load(tmp_path / "result.npz")):
            assert repr(loaded) == repr(result)
            np.testing.assert_allclose(loaded.to_dense(), result.to_dense(), atol=1e-12)


@pytest.mark.parametrize("function", IDS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("diagonal", "rpcholesky", "uniform", "deim", "dpp")]
    + [{"refine": True}, {"scores": "sketched"}],
    ids=str,
)
def test_selection_options(function, form, options):
    cp = random_cp((24, 22, 23), rank=20, density=0.9)
    result = function(in_form(cp, form), 6, rng=0, **options)
    assert result.error == pytest.approx(direct_error(full(cp), result), rel=1e-6)
    slack = 6 if "method" in options else 1.15
    assert result.error < slack * function(in_form(cp, form), 6, rng=0).error


@pytest.mark.parametrize("form", FORMS)
def test_include_and_exclude_indices(form):
    cp = random_cp()
    cp.factors[1][4] = 0
    best = core_id(in_form(cp, form), 4).indices[0][:2]
    result = core_id(in_form(cp, form), 4, include={1: [4, 9]}, exclude=[best, None, ()])
    assert result.indices[1][:2].tolist() == [4, 9] and not set(best) & set(result.indices[0])
    assert result.error == pytest.approx(direct_error(full(cp), result))


@pytest.mark.parametrize("scores", ["auto", "sketched"])
@pytest.mark.parametrize("form", FORMS)
def test_include_and_exclude_fibres(form, scores):
    cp = random_cp()
    cp.factors[0][2] = 0
    T, include = in_form(cp, form), {1: [(2, 3), (5, 1)]}
    best = satellite_id(T, 4, rng=0).indices[0]
    result = satellite_id(T, 4, include=include, exclude={0: best}, scores=scores, rng=0)
    assert list(map(tuple, result.indices[1][:2])) == include[1] and result.ranks == (4, 4, 4)
    assert not set(map(tuple, best)) & set(map(tuple, result.indices[0]))
    assert result.error == pytest.approx(direct_error(full(cp), result))


@pytest.mark.parametrize("function", IDS)
@pytest.mark.parametrize("kind", ["cp", "moment", "sparse"])
def test_sketching_costs_under_five_percent(function, kind):
    samples = np.random.default_rng(0).exponential(size=(900, 30)) * 0.9 ** np.arange(30)
    T = {
        "cp": lambda: random_cp((50, 45, 40), rank=600, decay=0.98, density=1),
        "moment": lambda: moment(samples, 4),
        "sparse": lambda: skewed_sparse((400, 300, 350), 20_000),
    }[kind]()
    exact, sketched = (function(T, 12, scores=how, rng=0) for how in ("exact", "sketched"))
    assert sketched.error < 1.05 * exact.error


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_large_sparse_paths_report_the_true_error(function, dtype):
    T = skewed_sparse((120, 110, 130), 15_000)
    T = SparseTensor(T.coords, T.data * (np.exp(1j * T.data) if dtype is complex else 1), T.shape)
    result = function(T, (20, 25, 22), rng=0)
    assert result.error == pytest.approx(direct_error(T.to_dense(), result), rel=1e-8)
    assert result.error < 1.05 * function(T.to_dense(), (20, 25, 22), rng=0).error


@pytest.mark.parametrize("function", FUNCTIONS)
def test_structure_is_never_made_dense(function):
    T = SparseTensor(np.tile(np.arange(5) * 9000, (6, 1)), [5, 4, 3, 2, 1], [40_000] * 6)
    assert function(T, 3, rng=0).error == pytest.approx((5 / 55) ** 0.5)
    result = function(random_cp([700] * 5, rank=3), tol=1e-9, rng=0)
    assert result.ranks == (3,) * 5 and isinstance(result.error, Estimate) and result.error < 1e-12
    with pytest.raises(SizeError):
        result.to_dense()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_terms_that_nearly_cancel(function):
    cp, step = random_cp(rank=6, density=1), random_cp(rank=6, density=1, seed=1)
    factors = [np.hstack([x, x + 1e-7 * y]) for x, y in zip(cp.factors, step.factors, strict=True)]
    T = CPTensor(factors, np.append(cp.weights, -cp.weights))
    result = function(T, 4, rng=0)
    assert result.error == pytest.approx(direct_error(full(T), result), rel=0.15)
    assert result.error < 1.2 * function(full(T), 4).error


def test_terms_that_cancel_exactly_leave_a_zero_approximation():
    x = np.random.default_rng(3).normal(size=(200, 6))
    result = core_id(moment(np.vstack([x, -x]), 3), 4, rng=0)
    assert np.isfinite(result.error) and abs(result.to_dense()).max() < 1e-12


@pytest.mark.parametrize("order", [2, 4, 7, 10])
def test_standard_errors_cover_at_any_order(order):
    # With orthonormal terms the error is the weight left out. Rank one is the probes' worst case.
    rng = np.random.default_rng(order)
    factors = [np.linalg.qr(rng.normal(size=(20, 3)))[0] for _ in range(order)]
    T = CPTensor(factors, [0.8, 0.6, 1e-8])
    errors = [hosvd(T, 2, rng=seed).error for seed in range(16)]
    scores = [(error - 1e-8) / error.standard_error for error in errors]
    assert np.abs(scores).max() < 3.5 and np.mean(np.square(scores)) < 2.5
    assert errors == pytest.approx([1e-8] * 16, rel=0.15)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("order", [3, 6])
def test_standard_errors_cover_for_a_sparse_tensor(function, order):
    T = SparseTensor(np.tile(np.arange(4) * 9, (order, 1)), [0.8, 0.6, 3e-9, 4e-9], [99] * order)
    errors = [function(T, 2, rng=seed).error for seed in range(10)]
    scores = [(error - 5e-9) / error.standard_error for error in errors]
    assert np.abs(scores).max() < 3.5 and np.mean(np.square(scores)) < 2.5


@pytest.mark.parametrize("function", FUNCTIONS)
def test_ranks_that_cannot_fit_are_refused_before_any_work(function, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2.5e9)
    coords = np.random.default_rng(0).integers(20_000, size=(3, 60_000))
    T = SparseTensor(coords, np.ones(60_000), [20_000] * 3)
    with pytest.raises(SizeError, match=r"\(1500, 1500, 1500\).*lower the ranks"):
        function(T, 1500)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_mistyped_keyword_names_the_function(function):
    with pytest.raises(TypeError, match=rf"{function.__name__}\(\).*tolerance"):
        function(np.ones((3, 3)), tolerance=0.1)


def test_moments():
    rng = np.random.default_rng(0)
    samples, weights = rng.exponential(size=(9000, 5)), rng.random(9000)
    x = samples - np.average(samples, axis=0, weights=weights)
    dense = np.einsum("s,si,sj,sk->ijk", weights / weights.sum(), x, x, x)
    T = moment(samples, 3, weights=weights, center=True)
    np.testing.assert_allclose(T.to_dense(), dense, atol=1e-12)
    for decompose in (core_id, satellite_id, hosvd):
        result = decompose(T, 3, rng=0)
        assert isinstance(result.core, CPTensor)
        assert result.error == pytest.approx(direct_error(dense, result), rel=1e-9)
    result = core_id(T, 3, scores="sketched", rng=0)
    assert abs(result.error - direct_error(dense, result)) < 4 * result.error.standard_error < 0.2


def test_other_libraries_tensors_are_recognized():
    cp = random_cp()
    dense = full(cp)
    coords, data = np.array(dense.nonzero()), dense[dense != 0]
    repeated = (np.hstack([coords, coords]).T, np.append(data / 4, 3 * data / 4), dense.shape)
    inputs = [cp.to_tensorly(), tuple(cp), sparse.COO(dense), sparse.GCXS(dense), repeated]
    inputs += [scipy.sparse.coo_array(dense), dense.tolist(), np.asfortranarray(dense)]
    assert [core_id(T, 3).error for T in inputs] == pytest.approx([core_id(dense, 3).error] * 8)
    core = core_id(repeated, 3).core
    np.testing.assert_array_equal(core.to_pydata().todense(), core.to_scipy().toarray())
    np.testing.assert_allclose(tensorly.cp_to_tensor(tuple(cp)), cp.to_dense(), atol=1e-13)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [bool, np.uint8, int])
def test_integer_read_only_strided_input(function, dtype):
    T = np.random.default_rng(0).integers(0, 4, (12, 9, 16)).astype(dtype)[::2, :, ::2]
    T.flags.writeable = False
    assert function(T, 3).error == pytest.approx(function(np.array(T, float), 3).error)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("library", ["torch", "strict"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_arrays_stay_on_their_device(function, library, dtype):
    dense = full(random_cp(dtype=dtype))
    if library == "torch":
        T, back = pytest.importorskip("torch").asarray(dense), lambda x: x.numpy(force=True)
    else:
        T, back = array_api_strict.asarray(dense), np.from_dlpack
    result, expected = function(T, 4, rng=0), function(dense, 4, rng=0)
    for x in (result.core, *result.factors, result.to_dense()):
        assert type(x) is type(T) and x.dtype == T.dtype and x.device == T.device
    assert result.error == pytest.approx(expected.error, rel=1e-4)
    np.testing.assert_allclose(back(result.to_dense()), expected.to_dense(), atol=1e-4)


def test_a_core_out_of_range_is_refused():
    with pytest.raises(NumericalError, match="bases and projection"):
        satellite_id(full(random_cp()) * 1e-200, 3).core  # noqa: B018


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("T", "ranks", "message"),
    [
        (np.ones((3, 4, 5)), None, "give ranks"),
        (np.ones((3, 4, 5)), (2, 2), "3 modes"),
        (np.ones((3, 4, 5)), (2, 5, 2), r"ranks\[1\] = 5"),
        (np.ones((3, 4, 5)), 6, "more than any size"),
        (np.ones((3, 4, 5)), 0.1, "positive integer"),
        (np.ones((3, 0, 5)), 1, "none empty"),
        (np.ones(3), 1, "two or more"),
        (np.pad([[[np.nan]]], 1), 1, r"T\[1, 1, 1\] is nan"),
        (([[0], [2]], [np.inf], (3, 3)), 1, r"T\[0, 2\] is inf"),
        (([[0], [3]], [1.0], (3, 3)), 1, "outside the shape"),
        ((None, [np.ones((3, 2)), np.ones((3, 1))]), 1, "one column for each term"),
        ((None, [np.ones((3, 1)), np.full((3, 1), np.nan)]), 1, r"factors\[1\]\[0, 0\]"),
        ([np.ones((3, 2))] * 3, 1, "if they are factors"),
        (sparse.full((3, 3), 1.0), 1, "fill value"),
    ],
)
def test_bad_input(function, T, ranks, message):
    with pytest.raises(InputError, match=message):
        function(T, ranks)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (core_id, {"include": [0, 1, 2]}, "dict by mode"),
        (core_id, {"include": {3: [0]}}, "the mode 3"),
        (core_id, {"include": {1: [0]}, "exclude": {1: [0]}}, "in mode 1, index 0"),
        (core_id, {"method": "best"}, "not known"),
        (satellite_id, {"include": {0: [(0, 7)]}}, "outside the shape"),
        (satellite_id, {"include": {0: [(0, 1)]}, "exclude": {0: [(0, 1)]}}, "both"),
        (satellite_id, {"method": "best"}, "not known"),
    ],
)
def test_bad_options(function, options, message):
    with pytest.raises(InputError, match=message):
        function(random_cp(), 2, **options)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_large_sparse_tensor_goes_past_the_digits_of_a_gram_matrix(function):
    cp = random_cp((300, 280, 260), rank=25, decay=0.25, density=0.04)
    coords = np.hstack(
        [np.array(np.meshgrid(*(x[:, r].nonzero()[0] for x in cp.factors))).reshape(3, -1)
         for r in range(cp.rank)]
    )  # fmt: skip
    coords = np.unique(coords, axis=1)
    data = np.prod([x[at] for x, at in zip(cp.factors, coords, strict=True)], axis=0) @ cp.weights
    result = function(SparseTensor(coords, data, cp.shape), tol=1e-10, rng=0)
    assert 1e-13 < result.error < 1e-10 and max(result.ranks) <= 20
