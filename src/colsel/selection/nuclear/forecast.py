"""Guess where greedy will pick next, from a low-rank model of the residual.

The best-scored columns of a smooth kernel are near-copies of each other, and the picks that follow
lie elsewhere. The guess only decides which products are computed early, never which pick is made.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    largest,
    on_host,
    single,
    squares,
    tall_product,
)
from colsel.linalg.sampling import sample
from colsel.selection.nuclear.model import Model
from colsel.selection.residual import Residual

_RANK = 256
_GUESSES_EACH = 8
_MISSES = 0.2
"""The most of the residual's trace that a useful model leaves out."""


def forecast(residual: Residual, norms: Array, steps: int) -> Indices | None:
    """The best few columns at each of the next `steps` picks, or None if no model fits.

    It starts from the exact squared column `norms`, so only their changes are modelled.
    """
    diagonal = on_host(residual.diagonal)
    scale = diagonal.max()
    G = _factor(residual, diagonal, scale)
    if G is None:
        return None
    model = Model(residual, G, scale, np.zeros(residual.n), on_host(norms) / scale**2)
    guesses = [largest(scores, _GUESSES_EACH) for scores in model.greedy(slice(None), steps)]
    return np.concatenate([np.empty(0, np.intp), *guesses])


def _factor(residual: Residual, diagonal: NDArray[np.float64], scale: float) -> NDArray[Any] | None:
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
