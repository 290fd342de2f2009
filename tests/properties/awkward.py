"""Seeded awkward inputs and requests, and what must hold of any selection."""

import numpy as np

from colsel.selection.registry import names

DTYPES = [np.float64, np.float64, np.float32, np.complex128, np.complex64]
KINDS = ["plain", "decay", "low rank", "copies", "graded", "uncentred", "holes", "blocks", "ties"]


def one_of(rng, options):
    return options[rng.integers(len(options))]


def side(rng, most=70):
    return int(one_of(rng, [1, 2, 3, *rng.integers(4, 20, 3), *rng.integers(20, most, 3)]))


def is_single(dtype):
    return np.finfo(dtype).bits == 32


def double(A):
    A = A.toarray() if hasattr(A, "toarray") else np.asarray(A)
    return A.astype(np.result_type(A.dtype, float))


def matrix(rng, m, n, dtype):
    """An m×n matrix of one of the `KINDS`, in double precision, and the kind."""

    def normal(*shape):
        real = rng.normal(size=shape)
        return real + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else real

    kind, A, short = one_of(rng, KINDS), normal(m, n), min(m, n)
    rank = int(rng.integers(1, short // 2 + 2))
    if kind == "decay":
        A = normal(m, short) * np.logspace(0, -rng.uniform(2, 20), short) @ normal(short, n)
    elif kind == "low rank":
        A = normal(m, rank) @ normal(rank, n)
    elif kind == "copies":
        A = A[:, rng.integers(min(rank, n), size=n)] + one_of(rng, [0, 0, 1e-9, 1e-5]) * A
    elif kind == "graded":
        A *= 1e6 ** rng.uniform(-1, 0, n)
    elif kind == "uncentred":
        A[:, 2:] = 290 + A[:, 2:] / 100
    elif kind == "holes":
        A *= rng.random((m, n)) < one_of(rng, [0, 0.03, 0.1, 0.3])
    elif kind == "blocks":
        A[: m // 2], A[:, : n // 2] = 0, 0
        A[: m // 2, : n // 2] = 1e5 * normal(m // 2, 2) @ normal(2, n // 2)
    elif kind == "ties":
        A = one_of(rng, [np.eye(m, n), np.ones((m, n)), np.sign(A.real)]) + 0 * A
    return A, kind


def magnitude(rng, dtype):
    """1, or a power of two near either end of the dtype's range."""
    return 2.0 ** (one_of(rng, [0, 0, 0, -1, 1]) * (70 if is_single(dtype) else 660))


def request(rng, n, dtype):
    """Keywords for a selection among `n` columns."""
    k = int(one_of(rng, [1, n, *rng.integers(1, n + 1, 3)]))
    floor = 1e-5 if is_single(dtype) else 1e-13
    tol = one_of(rng, [None] * 6 + [0.0, floor, floor**0.5, 0.01, 0.3, 2.0])
    method = one_of(rng, ["nuclear", one_of(rng, names())])
    options = {"tol": tol, "method": method, "refine": rng.random() < 0.25, "rng": 0}
    if rng.random() < 0.3:
        order = rng.permutation(n)
        options["include"] = order[: rng.integers(min(k, 4) + 1)]
        options["exclude"] = order[n - rng.integers(n - k + 1) :]
    return options | {"k": k if tol is None or method == "dpp" or rng.random() < 0.5 else None}


def check_selection(indices, result, options, slack):
    """The picks honour the request, and the stop reason is true."""
    k, tol, picks = options["k"], options["tol"], list(indices)
    include, exclude = list(options.get("include", [])), set(options.get("exclude", []))
    assert len(set(picks)) == len(picks) <= (k or np.inf)
    assert picks[: len(include)] == include and not exclude & set(picks)
    assert len(result.errors) == len(picks)
    assert np.all(np.diff(result.errors) <= slack), "the error rose"
    assert not picks or abs(result.errors[-1] - result.error) <= slack, "the last error differs"
    if result.stop_reason == "tol":
        assert result.error <= tol, "tol was not reached"
    elif result.stop_reason == "k":
        assert len(picks) == k, "k was not reached"
    if tol is not None and len(picks) > max(len(include), 1) and not doubt(result.error):
        assert result.errors[-2] > tol - slack, "it went past tol"


def doubt(error):
    """How far an estimated error may be from the true one."""
    return 5 * getattr(error, "standard_error", 0.0)
