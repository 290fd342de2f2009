"""Whatever the format, method and dtype, the tensor decompositions report what they did."""

import numpy as np
import pytest
from numpy.linalg import norm

from colsel import tensor
from tests.properties import awkward
from tests.properties.awkward import double, is_single, one_of


def multiplied_out(factors):
    operands = [part for i, F in enumerate(factors) for part in (double(F), [i, 9])]
    return np.einsum(*operands, range(len(factors)))


def problem(rng):
    """A tensor in double precision, some form of `scale` times it, that scale, and its dtype."""
    dtype, form = one_of(rng, awkward.DTYPES), one_of(rng, ["dense", "sparse", "cp"])
    shape = [one_of(rng, [1, 2, 3, 5, 8, 13]) for _ in range(rng.integers(2, 5))]
    scale = awkward.magnitude(rng, dtype)
    print(shape, dtype, form, scale, end=" ")
    if form == "cp":
        terms = awkward.side(rng, 30)
        factors = [awkward.matrix(rng, terms, n, dtype)[0].T for n in shape]
        factors = [(F / (abs(F).max() or 1)).astype(dtype) for F in factors]
        given = tensor.CPTensor([factors[0] * scale, *factors[1:]], np.ones(terms, dtype))
        return multiplied_out(factors), given, scale, dtype
    A, kind = awkward.matrix(rng, shape[0], int(np.prod(shape[1:])), dtype)
    print(kind, end=" ")
    T = np.moveaxis(A.reshape(shape), 0, rng.integers(len(shape))).astype(dtype)
    given = T * scale
    if form == "sparse":
        given = tensor.SparseTensor(np.array(T.nonzero()), given[T.nonzero()], T.shape)
    return double(T), given, scale, dtype


@pytest.mark.parametrize("seed", [*range(120), 827])
def test_tucker_forms(seed):
    rng = np.random.default_rng(seed)
    T, given, scale, dtype = problem(rng)
    function = one_of(rng, [tensor.core_id, tensor.satellite_id, tensor.hosvd])
    request = awkward.request(rng, max(T.shape), dtype)
    ranks, tol, slack = request["k"], request["tol"], 5e-5 if is_single(dtype) else 1e-12
    options = {"tol": tol}
    if function is not tensor.hosvd:
        options |= {key: request[key] for key in ("method", "refine", "rng")}
    print(function.__name__, ranks, options)
    result = function(given, ranks, **options)
    error = norm(T - double(result.to_dense()) / scale) / (norm(T) or 1)
    margin = slack + awkward.doubt(result.error) + 1e-3 * error
    assert abs(result.error - error) <= margin, f"{result} but it is {error}"
    if ranks is None or ranks >= max(T.shape):
        assert error <= (tol or 0) + 20 * slack, f"{result} with {error} left"


def unequal_terms(rng, shape, terms, spiky):
    """A CP tensor whose weights fall over many decades, with lone entries if `spiky`."""
    factors = [rng.normal(size=(n, terms)) * rng.lognormal(0, 1.5, (n, 1)) for n in shape]
    for F in factors:
        if spiky:
            F[:, 1:8:2] = np.eye(len(F))[rng.integers(len(F), size=4)].T
        F /= norm(F, axis=0)
    return tensor.CPTensor(factors, np.maximum(0.4 ** np.arange(terms), 1e-11))


@pytest.mark.parametrize("function", [tensor.core_id, tensor.satellite_id, tensor.hosvd])
@pytest.mark.parametrize("spiky", [False, True])
@pytest.mark.parametrize(
    ("form", "shape", "terms", "tol"),
    [
        ("dense", (22, 22, 23), 30, 1e-3),  # 512 fibres or fewer are all scored
        ("dense", (23, 23, 23), 30, 1e-3),
        ("dense", (64, 64, 64), 30, 1e-4),  # past 2¹⁸ entries, errors come from inner products
        ("dense", (64, 64, 65), 30, 1e-4),
        ("sparse", (64, 64, 64), 30, 1e-2),  # past 2¹⁸ entries, it is not made dense
        ("sparse", (64, 64, 65), 30, 1e-2),
        ("cp", (60, 50, 40), 30, 3e-5),  # under 1e-6, errors are estimated
        ("cp", (60, 50, 40), 30, 3e-7),
        ("cp", (256, 20, 20), 30, 1e-3),  # past 256, a root stands for the Gram matrix
        ("cp", (257, 20, 20), 30, 1e-3),
        ("cp", (24, 24, 24, 24), 1024, 1e-2),  # past 1,024 terms, slices are sketched
        ("cp", (24, 24, 24, 24), 1025, 1e-2),
    ],
)
def test_tol_holds_on_both_sides_of_each_threshold(function, spiky, form, shape, terms, tol):
    given = unequal_terms(np.random.default_rng(terms + sum(shape)), shape, terms, spiky)
    T = given.to_dense()
    if form == "dense":
        given = T
    if form == "sparse":
        T[abs(T) < np.quantile(abs(T), 0.99)] = 0
        given = tensor.SparseTensor(np.array(T.nonzero()), T[T.nonzero()], shape)
    result = function(given, tol=tol, rng=0)
    error = norm(T - result.to_dense()) / norm(T)
    assert error <= tol
    assert abs(result.error - error) <= awkward.doubt(result.error) + 1e-3 * error + 1e-14


@pytest.mark.parametrize("terms", [8192, 8193])
def test_the_error_of_many_terms(terms):
    samples = np.random.default_rng(0).lognormal(size=(terms, 6))
    T = tensor.moment(samples, 5)
    result = tensor.core_id(T, 3, scores="sketched", rng=0)
    error = norm(T.to_dense() - result.to_dense()) / norm(T.to_dense())
    assert abs(result.error - error) <= awkward.doubt(result.error) + 1e-6 * error


@pytest.mark.parametrize("seed", range(20))
def test_tensor_train(seed):
    rng = np.random.default_rng(seed)
    shape = [one_of(rng, [1, 2, 5, 9]) for _ in range(rng.integers(1, 6))]
    dtype, terms = one_of(rng, [float, complex]), int(rng.integers(1, 9))
    T = multiplied_out([awkward.matrix(rng, terms, n, dtype)[0].T for n in shape])
    tol, scale = one_of(rng, [1e-2, 1e-6, 1e-11]), awkward.magnitude(rng, dtype)
    print(shape, dtype, terms, tol, scale)
    train = tensor.tt_cross(lambda at: scale * T[tuple(at.T)], shape, tol=tol, rng=0)
    values = train.evaluate(np.indices(shape).reshape(len(shape), -1).T) / scale
    error = norm(values - T.ravel()) / (norm(T) or 1)
    assert not train.converged or error <= 1.01 * tol, f"{train} but it is {error}"
    assert train.converged or not T.any(), f"{train} did not converge at {error}"
