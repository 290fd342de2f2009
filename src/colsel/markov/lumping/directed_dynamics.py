"""The sets' populations over time, in a full chain that is not reversible."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.markov.chain import Chain
from colsel.markov.solve.arguments import tick
from colsel.markov.solve.resolvent import evolved
from colsel.markov.solve.squaring import by_squaring

_EARLY_STEPS = 30
"""So few steps cost less than one solve, and their fast modes would slow the projection."""
_TIME_SPAN = 300.0
_SHIFT = 4.0
"""Times within this ratio share a shift, which is this over their geometric mean."""
_MOST_BLOCKS = 40
_SOLVES = 1e-3
"""The accuracy of an iterative solve, over that wanted of the populations."""
_EXHAUSTED = 1e-9
"""A direction shorter than this adds nothing to the Krylov space."""


def directed_populations(
    chain: Chain, assignments: Indices, starts: Floats, times: Floats, tol: float
) -> Floats:
    """times × starts × sets: what each distribution in the columns `starts` puts in each set."""
    n = len(chain)
    count = starts.shape[1]
    sums = sparse.csr_array((np.ones(n), assignments, np.arange(n + 1)))
    if chain.solved_densely:
        rows = by_squaring(chain, np.tile(starts.T, (len(times), 1)), np.repeat(times, count))
        return (rows @ sums).reshape(len(times), count, -1)

    def one_by_one(chosen: Floats) -> Floats:
        return np.stack([chain.propagate(start, chosen) @ sums for start in starts.T], axis=1)

    result = np.empty((len(times), count, sums.shape[1]))
    left = times > _EARLY_STEPS * tick(chain)
    if not left.all():
        result[~left] = one_by_one(times[~left])
    while left.any():
        group = left & (times <= _TIME_SPAN * times[left].min())
        job = partial(_by_arnoldi, chain.lag, starts, sums, times[group], tol)
        found = chain.directed.attempt(job)
        result[group] = one_by_one(times[group]) if found is None else found
        left &= ~group
    return result


def _by_arnoldi(
    lag: float | None,
    starts: Floats,
    sums: Any,
    times: Floats,
    tol: float,
    laplacian: DirectedLaplacian,
) -> Floats | None:
    """Block Arnoldi on the resolvent; None if its modes turn too often for that to converge."""
    shift = _SHIFT / np.sqrt(times.min()) / np.sqrt(times.max())
    solver = laplacian.grounded(np.empty(0, np.intp), shift)
    basis, first = np.linalg.qr(starts)
    block = basis
    projected = np.empty((len(first), 0))
    previous: Floats | float = np.inf
    for _ in range(_MOST_BLOCKS):
        image = shift * solver.solve_left(block, _SOLVES * tol)
        overlaps = basis.T @ image
        image -= basis @ overlaps
        projected = np.hstack([projected, overlaps])

        with np.errstate(all="ignore"):  # early Ritz values can lie anywhere
            padded = np.pad(first, ((0, len(projected) - len(first)), (0, 0)))
            result = evolved(projected, padded, shift, lag, times) @ (basis.T @ sums)
            change = abs(result - previous).sum(axis=2).max()
            conserved = abs(result.sum(axis=2) - 1).max() < tol

        # The next block has the directions that are new.
        image -= basis @ (basis.T @ image)
        block, lengths, mixing = np.linalg.svd(image, full_matrices=False)
        new = lengths > _EXHAUSTED
        if conserved and (change < tol or not new.any()):
            return result
        if not new.any():
            break
        previous = result
        block = block[:, new]
        basis = np.hstack([basis, block])
        projected = np.pad(projected, ((0, block.shape[1]), (0, 0)))
        projected[-block.shape[1] :, -len(mixing) :] = lengths[new, None] * mixing[new]
    return None
