"""The sets' populations over time in the full chain, and how far the coarse chain is from them."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.linalg.krylov.lanczos import BlockLanczos
from colsel.linalg.laplacian import Laplacian, Solver
from colsel.markov.chain import Chain
from colsel.markov.lumping.directed_dynamics import directed_populations
from colsel.markov.lumping.green import distributions
from colsel.markov.projection import decay_factors

_TIMES_A_DECADE = 6
_MOST_TIMES = 200
_MARGIN = 3.0
"""The error is followed from this factor under the fastest timescale to as far over the slowest."""
_TIME_SPAN = 300.0
"""The ratio of the times that share one shifted factorization."""
_SHIFT = 2.0
"""The shift, over the inverse of the middle time. Shorter times are the harder to fit."""
_MOST_BLOCKS = 20
_SPARE_VECTORS = 100
"""The room in a Krylov space. Blocks take about 6 steps, and a single start about 15."""
_SOLVES = 1e-3
"""The accuracy of an iterative solve, over that wanted of the populations."""
_LEAST_VALUE = 1e-30
"""Stands for a Ritz value that rounding has made zero or less: a mode that is gone at once."""
_ERROR_ACCURACY = 2e-4
_CURVE_ACCURACY = 2e-5
_RARE_START = 1e6
"""The ‖p0/√π‖ beyond which rounding in the symmetric form would show in the populations."""


def times_between(first: float, last: float, count: int, lag: float | None) -> Floats:
    """Up to `count` times that are even on a logarithmic axis, and whole lags if there is one."""
    if lag is None:
        return np.geomspace(first, last, count)
    steps = np.geomspace(max(first / lag, 1), max(last / lag, 1), count)
    return lag * np.unique(steps.round())


def time_range(coarse: Chain) -> tuple[float, float]:
    """The least and the greatest inverse decay rate of `coarse`; or one step, if nothing decays."""
    scales = np.empty(0)
    if len(coarse) > 1:
        # With the lag, an eigenvalue near −1 would have a timescale without limit.
        scales = replace(coarse, lag=None).timescales(len(coarse) - 1)
    scales = scales[np.isfinite(scales)]
    if not len(scales):
        return coarse.lag or 1.0, coarse.lag or 1.0
    return scales.min(), scales.max()


def telling_times(coarse: Chain) -> Floats:
    """The times at which the error is measured."""
    fastest, slowest = time_range(coarse)
    decades = np.log10(slowest * _MARGIN) - np.log10(fastest / _MARGIN)
    count = min(int(_TIMES_A_DECADE * decades) + 2, _MOST_TIMES)
    return times_between(fastest / _MARGIN, slowest * _MARGIN, count, coarse.lag)


def lumping_error(full: Chain, assignments: Indices, coarse: Chain, shares: Floats) -> float:
    """See `Lumping.error`. `shares` has each state's share of its set."""
    times = telling_times(coarse)
    if not full.reversible:
        return _directed_error(full, assignments, coarse, shares, times)
    starts, populations = distributions(assignments, full.stationary)

    # A start counts by its population, so a rare set needs less accuracy.
    weighted = starts.T.toarray() * populations
    exact = set_populations(full, assignments, weighted, times, _ERROR_ACCURACY)
    for a, start in enumerate(np.eye(len(coarse))):
        exact[:, a] -= populations[a] * coarse.propagate(start, times)
    return float(abs(exact).sum(axis=(1, 2)).max() / 2)


def _directed_error(
    full: Chain, assignments: Indices, coarse: Chain, shares: Floats, times: Floats
) -> float:
    starts, _ = distributions(assignments, shares)
    found = directed_populations(full, assignments, starts.T.toarray(), times, _ERROR_ACCURACY)
    for a, start in enumerate(np.eye(len(coarse))):
        found[:, a] -= coarse.propagate(start, times)

    # A set that empties has no population to count by, so then all count by their sizes.
    weights = coarse.stationary
    if not weights.all():
        weights = np.bincount(assignments) / len(full)
    return float((abs(found).sum(axis=2) @ weights).max() / 2)


def populations_over_time(chain: Chain, assignments: Indices, p0: Floats, times: Floats) -> Floats:
    """times × sets: the sets' populations in the full chain, after a start at `p0`."""
    if not chain.reversible or np.linalg.norm(p0 / np.sqrt(chain.stationary)) > _RARE_START:
        return np.array([np.bincount(assignments, p) for p in chain.propagate(p0, times)])
    populations = np.tile(np.bincount(assignments, p0).astype(float), (len(times), 1))
    later = times > 0
    found = set_populations(chain, assignments, p0[:, None], times[later], _CURVE_ACCURACY)
    populations[later] = found[:, 0].clip(0, 1)
    return populations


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

    def apply(rows: Floats) -> Floats:
        return (shift * root * solver.solve(root * rows.T, accuracy)).T

    capacity = min(_SPARE_VECTORS + _MOST_BLOCKS * block.shape[1], len(chain))
    units = (block / np.linalg.norm(block, axis=0)).T
    space = BlockLanczos(apply, units, capacity, np.random.default_rng(0))
    space.step()
    start = space.basis.rows @ block
    seen = sums @ space.basis.rows.T
    previous: Floats | float = np.inf
    while True:
        # Each Ritz value stands for a decay rate.
        values, coordinates = space.ritz_pairs()
        rates = shift * (1 / values.clip(_LEAST_VALUE, 1) - 1)
        amplitudes = coordinates[:, : len(start)] @ start
        decayed = decay_factors(rates, times, chain.lag)[:, None] * amplitudes.T
        result = decayed @ (coordinates @ seen.T)
        if abs(result - previous).sum(axis=(1, 2)).max() < tol or space.size == len(chain):
            return result
        if space.size == capacity:
            raise NumericalError(f"propagation to time {times.max():g} did not converge")
        previous = result
        space.step()
        seen = np.hstack([seen, sums @ space.basis.rows[seen.shape[1] :].T])
