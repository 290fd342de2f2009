"""Every engine, on every kind of operator and dtype that it serves, against plain greedy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import colsel
from tests.routes import cx_by, nystrom_by
from tests.selection.reference import error, greedy

K_PICKS = 12
DTYPES = [np.float64, np.float32, np.complex128, np.complex64]
EXACT = ["whole pool", "look-ahead", "short side", "sparse"]


def root(dtype):
    """A wide, fairly sparse A whose columns differ in size, so that greedy has no near ties."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(40, 450))
    if np.dtype(dtype).kind == "c":
        A = A + 1j * rng.normal(size=A.shape)
    A *= rng.random(A.shape) < 0.3
    A *= rng.lognormal(0, 0.5, 450) * 0.85 ** np.arange(40)[:, None]
    return A.astype(dtype)


class Own:
    """A user's class, with only what the protocol requires."""

    def __init__(self, K):
        self.reference = K
        self.n = len(K)

    def diagonal(self):
        return self.reference.diagonal().real

    def columns(self, indices):
        return self.reference[:, indices]

    def matmat(self, block):
        return self.reference @ block


class OwnWithBlocks(Own):
    def block(self, rows, columns):
        return self.reference[np.ix_(rows, columns)]


def gram(A):
    return A.conj().T @ A


OPERATORS = {
    "dense": (gram, ["whole pool", "look-ahead", "modelled", "sampled", "sketched"]),
    "sparse": (
        lambda A: sparse.csr_array(gram(A)),
        ["whole pool", "look-ahead", "sparse", "sampled", "sketched"],
    ),
    "kernel": (
        lambda A: colsel.Kernel(A.conj().T, "linear"),
        ["whole pool", "look-ahead", "modelled", "sampled", "thrifty", "sketched"],
    ),
    "products": (
        lambda A: colsel.Operator(gram(A), gram(A).diagonal().real),
        ["look-ahead", "sketched"],
    ),
    "products alone": (lambda A: aslinearoperator(gram(A)), ["sketched"]),
    "own": (lambda A: Own(gram(A)), ["look-ahead", "sketched"]),
    "own blocks": (lambda A: OwnWithBlocks(gram(A)), ["whole pool", "look-ahead", "sampled"]),
}
ROOTS = {
    "dense": (np.asarray, False, ["short side", "look-ahead", "sampled", "sketched"]),
    "dense, formed": (np.asarray, True, ["whole pool", "look-ahead", "sampled", "sketched"]),
    "sparse": (sparse.csr_array, False, ["sparse", "look-ahead", "sampled", "sketched"]),
    "sparse, formed": (sparse.csr_array, True, ["sparse", "whole pool", "look-ahead"]),
    "products": (aslinearoperator, False, ["sketched"]),
}


def check(engine, A, indices, reported):
    """`reported` is the relative trace error, or an estimate of it."""
    K = gram(A.astype(complex))
    best = greedy(K, K_PICKS)
    true_error = error(K, indices)
    assert len(set(indices.tolist())) == K_PICKS
    if engine in EXACT:
        assert indices.tolist() == best
    else:
        slack = 2 if engine == "thrifty" else 1.35  # its pool has only 26 columns here
        assert true_error < slack * error(K, best)
    margin = 5 * getattr(reported, "standard_error", 0) + 1e3 * float(np.finfo(A.dtype).eps)
    assert reported == pytest.approx(true_error, abs=margin)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "engine"), [(kind, e) for kind, (_, engines) in OPERATORS.items() for e in engines]
)
def test_nystrom(kind, engine, dtype):
    if engine == "thrifty" and np.dtype(dtype).kind == "c":
        pytest.skip("a function of two points is real")
    A = root(dtype)
    result = nystrom_by({"engine": engine}, OPERATORS[kind][0](A), K_PICKS)
    assert result.plan.engine in (engine, "look-ahead" if engine == "modelled" else engine)
    assert result.factor.dtype == dtype
    check(engine, A, result.indices, result.error)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "engine"), [(kind, e) for kind, (*_, engines) in ROOTS.items() for e in engines]
)
def test_cx(kind, engine, dtype):
    A = root(dtype)
    store, formed, _ = ROOTS[kind]
    guard = colsel.Guard.of(dtype)
    changes = {"engine": engine, "formed": formed, "reductions": (), "guard": guard}
    result = cx_by(changes, store(A), K_PICKS)
    assert result.plan.engine == engine
    spread = 2 * result.error * getattr(result.error, "standard_error", 0)
    check(engine, A, result.indices, colsel.Estimate(result.error**2, spread))


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("kind", [Own, OwnWithBlocks])
def test_a_users_own_class_works_in_nystrom(kind, scale):
    K = gram(root(float))
    result = colsel.nystrom(kind(K * scale), K_PICKS, scores="exact")
    assert result.indices.tolist() == greedy(K, K_PICKS)
    np.testing.assert_allclose(
        result.to_dense() / scale, colsel.nystrom(K, K_PICKS).to_dense(), atol=1e-9
    )


def test_a_class_with_no_diagonal_gets_an_estimate():
    class Blind(Own):
        def diagonal(self):
            return None

    A = root(float)
    result = colsel.nystrom(Blind(gram(A)), K_PICKS)
    check("sketched", A, result.indices, result.error)


def test_a_faulty_class_is_told_what_is_wrong():
    class Turned(Own):
        def columns(self, indices):
            return self.reference[indices]

    incomplete = Own(np.eye(50))
    del incomplete.n
    with pytest.raises(colsel.InputError, match="Own has no n"):
        colsel.nystrom(incomplete, 2)
    with pytest.raises(colsel.InputError, match=r"Turned\.columns gave shape"):
        colsel.nystrom(Turned(np.eye(50)), 2)
