"""Guess where greedy will pick next, from a low-rank model of the residual.

The best-scored columns of a smooth kernel are near-copies of each other, and the picks that follow
lie elsewhere. The guess only decides which products are computed early, never which pick is made.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    largest,
    on_host,
    single,
    squares,
    tall_product,
)
from colsel.linalg.sampling import sample
from colsel.selection.nuclear.formulas import norm_drop
from colsel.selection.residual import Residual

_RANK = 256
_GUESSES_EACH = 8
_MISSES = 0.2
"""The most of the residual's trace that a useful model leaves out."""


def forecast(residual: Residual, norms: Array, steps: int) -> Indices | None:
    """The best few columns at each of the next `steps` picks, or None if no model fits.

    It runs greedy on GSGᴴ, where G is a Nyström factor of the residual and S = I at first. It
    starts from the exact squared column `norms`; only their changes are modelled.
    """
    diagonal = on_host(residual.diagonal)
    scale = diagonal.max()
    G = _model(residual, diagonal, scale)
    if G is None:
        return None
    gram = adjoint(G) @ G
    S = np.eye(G.shape[1], dtype=np.promote_types(G.dtype, float))

    norms = on_host(norms) / scale**2
    diagonal = diagonal / scale
    start = on_host(residual.start) / scale
    floor = on_host(residual.floor) / scale
    found = [np.empty(0, np.intp)]
    for _ in range(steps):
        top = largest(residual.guard.admitted(norms, diagonal, start, floor), _GUESSES_EACH)
        if not len(top):
            break
        found.append(top)

        # The pick's factor column is f = Gu, and it takes uuᴴ from S.
        j = top[0]
        u = S @ G[j].conj()
        u /= math.sqrt(max(diagonal[j], (G[j] @ u).real))
        f = G @ u.astype(G.dtype)
        image = G @ (S @ (gram @ u)).astype(G.dtype)
        norms -= norm_drop(f.conj(), image, f, np.vdot(f, f).real).real
        diagonal -= squares(f)
        floor[j] = math.inf
        S -= np.outer(u, u.conj())
    return np.concatenate(found)


def _model(residual: Residual, diagonal: NDArray[np.float64], scale: float) -> NDArray[Any] | None:
    """G in single precision, with GGᴴ ≈ R / scale; or None if that would miss too much."""
    rng = np.random.default_rng(len(residual.picks))
    landmarks, _ = sample(residual.live_diagonal(), _RANK, rng)
    core = on_host(residual.block(landmarks, landmarks))
    sizes = np.sqrt(diagonal[landmarks])
    values, vectors = np.linalg.eigh(core / np.outer(sizes, sizes))
    least = max(1e-8, -10 * values[0])

    # The share of each landmark that the others leave over estimates what the model misses.
    inverse_diagonal = squares(vectors) @ (1 / values.clip(min=least))
    if np.mean(1 / inverse_diagonal) > _MISSES:
        return None

    kept = values > least
    basis = vectors[:, kept] / np.sqrt(values[kept] * scale) / sizes[:, None]
    return single(tall_product(on_host(residual.columns(landmarks)), basis), 1.0)
