"""Guess where greedy will pick next, from a low-rank model of the residual.

The best-scored columns of a smooth kernel are near-copies of each other, and the picks that follow
lie elsewhere. The guess only decides which products are computed early, never which pick is made.
"""

import math

import numpy as np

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
from colsel.selection.residual import Residual
from colsel.selection.sampled import sample

_RANK = 256
_EACH = 8
_MISSES = 0.2
"""The most of the residual's trace that a useful model leaves out."""


def forecast(residual: Residual, norms: Array, steps: int) -> Indices | None:
    """The best few columns at each of the next `steps` picks, or None if no model fits.

    It runs greedy on GSGᴴ, where G is a Nyström factor of the residual and S = I at
    first. It starts from the exact squared column `norms`; only their changes are modelled.
    """
    rng = np.random.default_rng(len(residual.picks))
    landmarks, _ = sample(residual.live_diagonal(), _RANK, rng)
    diagonal, start, floor = map(on_host, (residual.diagonal, residual.start, residual.floor))
    core = on_host(residual.block(landmarks, landmarks))
    sizes = np.sqrt(diagonal[landmarks])
    values, vectors = np.linalg.eigh(core / np.outer(sizes, sizes))
    least = max(1e-8, -10 * values[0])
    # The share of each landmark that the others leave over estimates what the model misses.
    if np.mean(1 / (squares(vectors) @ (1 / values.clip(min=least)))) > _MISSES:
        return None
    kept, columns = values > least, on_host(residual.columns(landmarks))
    scale = diagonal.max()
    basis = vectors[:, kept] / np.sqrt(values[kept] * scale) / sizes[:, None]
    G = single(tall_product(columns, basis), 1.0)
    gram, S = adjoint(G) @ G, np.eye(G.shape[1], dtype=columns.dtype)

    norms = on_host(norms) / scale**2
    diagonal, start, floor = diagonal / scale, start / scale, floor / scale
    found = []
    for _ in range(steps):
        top = largest(residual.guard.admitted(norms, diagonal, start, floor), _EACH)
        if not len(top):
            break
        found.append(top)
        j = top[0]
        u = S @ G[j].conj()
        u /= math.sqrt(max(diagonal[j], (G[j] @ u).real))
        f = G @ u.astype(G.dtype)
        gain = np.vdot(f, f).real
        pushed = G @ (S @ (gram @ u)).astype(G.dtype)
        norms += (f.conj() * (gain * f - 2 * pushed)).real
        diagonal -= squares(f)
        floor[j] = math.inf
        S -= np.outer(u, u.conj())
    return np.concatenate([*found, landmarks[:0]])
