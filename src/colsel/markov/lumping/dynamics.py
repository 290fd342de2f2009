"""The sets' populations over time in the full chain, and how far the coarse chain is from them."""

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian, Solver
from colsel.markov.chain import Chain
from colsel.markov.lumping.green import distributions

_TIMES_A_DECADE = 6
_MOST_TIMES = 200
_MARGIN = 3.0
"""The error is followed from this factor under the fastest timescale to as far over the slowest."""
_TIME_SPAN = 300.0
"""The ratio of the times that share one shifted factorization."""
_SHIFT = 2.0
"""The shift, over the inverse of the middle time. Shorter times are the harder to fit."""
_MOST_BLOCKS = 40
_SOLVES = 1e-3
"""The accuracy of an iterative solve, over that wanted of the populations."""
_EXHAUSTED = 1e-7
"""A direction shorter than this adds nothing to the Krylov space."""
_ERROR_ACCURACY = 2e-4


def telling_times(coarse: Chain, margin: float = _MARGIN) -> Floats:
    """Times that cover the timescales of `coarse`, and are whole lags if it has one."""
    scales = coarse.timescales(len(coarse) - 1) if len(coarse) > 1 else np.empty(0)
    scales = scales[np.isfinite(scales) & (scales > 0)]
    if not len(scales):
        return np.array([coarse.lag or 1.0])
    first = scales.min() / margin
    last = scales.max() * margin
    count = int(_TIMES_A_DECADE * (np.log10(last) - np.log10(first))) + 2
    times = np.geomspace(first, last, min(count, _MOST_TIMES))
    if coarse.lag is None:
        return times
    return coarse.lag * np.unique(np.maximum(times / coarse.lag, 1).round())


def lumping_error(full: Chain, assignments: Indices, coarse: Chain) -> float:
    """See `Lumping.error`."""
    times = telling_times(coarse)
    starts, populations = distributions(assignments, full.stationary)

    # A start counts by its population, so a rare set needs less accuracy.
    weighted = starts.T.toarray() * populations
    exact = set_populations(full, assignments, weighted, times, _ERROR_ACCURACY)
    for a, start in enumerate(np.eye(len(coarse))):
        exact[:, a] -= populations[a] * coarse.propagate(start, times)
    return float(abs(exact).sum(axis=(1, 2)).max() / 2)


def set_populations(
    chain: Chain, assignments: Indices, starts: Floats, times: Floats, tol: float
) -> Floats:
    """times × starts × sets: what the columns `starts` put in each set, to `tol` in all.

    It takes a few solves a start for each two decades of `times`, which must be positive. Rounding
    is magnified by ‖start/√π‖, so a start should not lie on very rare states.
    """
    root = np.sqrt(chain.stationary)
    sums = sparse.csc_array((root, assignments, np.arange(len(chain) + 1)))
    result = np.empty((len(times), starts.shape[1], sums.shape[0]))

    def job(laplacian: Laplacian) -> None:
        left = np.ones(len(times), bool)
        while left.any():
            group = left & (times <= _TIME_SPAN * times[left].min())
            shift = _SHIFT / np.sqrt(times[group].min()) / np.sqrt(times[group].max())
            solver = laplacian.grounded(np.empty(0, np.intp), shift * chain.stationary)
            block = starts / root[:, None]
            result[group] = _by_lanczos(chain, solver, shift, block, sums, times[group], tol)
            left &= ~group

    chain.laplacian.attempt(job)
    return result


def _by_lanczos(
    chain: Chain,
    solver: Solver,
    shift: float,
    block: Floats,
    sums: sparse.csc_array,
    times: Floats,
    tol: float,
) -> Floats:
    """Block Lanczos on shift·(L + shift)⁻¹, whose eigenvalues lie in (0, 1] however stiff L is."""
    root = np.sqrt(chain.stationary)[:, None]
    accuracy = _SOLVES * tol / np.linalg.norm(block)
    basis = [_orthonormal(block / np.linalg.norm(block, axis=0))]
    start = basis[0].T @ block
    seen = sums @ basis[0]
    projected = np.empty((0, 0))
    result = np.full((len(times), block.shape[1], len(seen)), np.inf)
    for _ in range(_MOST_BLOCKS):
        block = shift * root * solver.solve(root * basis[-1], accuracy)
        overlaps = _orthogonalize(block, basis)
        projected = np.pad(projected, (0, block.shape[1]))
        projected[-block.shape[1] :] = overlaps.T

        # Each eigenvalue of the projection stands for a decay rate.
        values, vectors = np.linalg.eigh(projected)
        rates = shift * (1 / values.clip(1e-30, 1) - 1)
        amplitudes = decay_factors(rates, times, chain.lag)[:, None] * (
            start.T @ vectors[: len(start)]
        )
        previous = result
        result = amplitudes @ (seen @ vectors).T
        if abs(result - previous).sum(axis=(1, 2)).max() < tol:
            break
        block = _orthonormal(block)
        if not block.size:
            break
        _orthogonalize(block, basis)
        basis.append(_orthonormal(block))
        seen = np.hstack([seen, sums @ basis[-1]])
    return result


def _orthogonalize(block: Floats, basis: list[Floats]) -> Floats:
    """Take the `basis` out of `block` in place, and return their overlaps."""
    overlaps = []
    for part in basis:
        overlaps.append(part.T @ block)
        block -= part @ overlaps[-1]
    return np.vstack(overlaps)


def _orthonormal(block: Floats) -> Floats:
    """A basis for the directions of `block` that are not negligible beside a unit vector."""
    squares, directions = np.linalg.eigh(block.T @ block)
    kept = squares > _EXHAUSTED**2
    return block @ (directions[:, kept] / np.sqrt(squares[kept]))


def decay_factors(rates: Floats, times: Floats, lag: float | None) -> Floats:
    """times × rates: what is left of each mode."""
    if lag is None:
        return np.exp(-times[:, None] * rates)
    steps = np.round(times / lag)[:, None]
    with np.errstate(divide="ignore"):
        logarithms = np.log1p(-np.minimum(lag * rates, 2 - np.minimum(lag * rates, 2)))
    return np.exp(steps * logarithms) * np.where(lag * rates > 1, 1 - 2 * (steps % 2), 1)
