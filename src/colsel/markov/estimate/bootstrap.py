"""Error bars on a lumped model, from the trajectories behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.progress import progress_bar
from colsel._base.types import Floats
from colsel.markov.build.counts import row_by_row
from colsel.markov.build.likelihood import reversible_estimate
from colsel.markov.chain import Chain
from colsel.markov.estimate.blocks import Evidence, Interval, block_weights
from colsel.markov.graphs import leaders, with_entries
from colsel.markov.lumping.coarse import coarse_chain
from colsel.markov.lumping.directed import own_sets

FEW_VISITS = 10
"""A set with fewer visits may have ways in and out that the trajectories never took."""
_SETTLED = 1e-3
"""A resample's estimate ends with a relative step under this, which leaves far less than that."""
_CORE = 0.9
"""A set's core has the states that reach its representative first with at least this chance."""


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """95% intervals on a lumped model. Each has a `value`, a `lower` and an `upper` array.

    Attributes:
        labels: The names of the sets.
        timescales: The k − 1 timescales of the coarse chain, slowest first.
        populations: The equilibrium population of each set.
        lifetimes: The mean time that the coarse chain stays in each.
        rates: Its rate matrix; row = from.
        visits: How often the trajectories came to each set from another. Only arrivals in a set's
            core count, not crossings and recrossings of its border.
        samples: The number of resamples.
        blocks: The number of blocks that the trajectories were cut into.
    """

    labels: NDArray[Any]
    timescales: Interval
    populations: Interval
    lifetimes: Interval
    rates: Interval
    visits: Indices
    samples: int
    blocks: int

    def __repr__(self) -> str:
        facts = [f"{self.samples:,} samples of {self.blocks} blocks"]
        if len(self.labels) > 1:
            slowest = self.timescales
            facts.append(f"slowest timescale {slowest.lower[0]:.4g} to {slowest.upper[0]:.4g}")
        facts.append(f"{self.visits.min():,} to {self.visits.max():,} visits a set")
        return f"Bootstrap({', '.join(facts)})"

    @property
    def table(self) -> dict[str, Any]:
        """The figures of each set, as named columns."""
        columns: dict[str, Any] = {"macrostate": np.arange(len(self.labels)), "label": self.labels}
        for name, interval in ("population", self.populations), ("lifetime", self.lifetimes):
            columns[name] = interval.value
            columns[f"{name} lower"] = interval.lower
            columns[f"{name} upper"] = interval.upper
        columns["visits"] = self.visits
        return columns


def bootstrap(
    model: Any,
    trajectories: Any = None,
    *,
    samples: int = 200,
    dt: float | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Put 95% intervals on a model's timescales, populations, lifetimes and rates.

    The trajectories are cut into blocks, which are weighted at random. Each resample is estimated
    and lumped into the same sets again. The intervals cover the error of sampling, but not that of
    a poor lag or poor states: `ck_test` shows those.

    Args:
        model: From `lump` or `learn_kinetics`.
        trajectories: Those behind the chain, as for `Chain.from_trajectories`. A result of
            `learn_kinetics` has its own.
        samples: The number of resamples.
        dt: The time between frames: by default the one that the chain was estimated with, or
            that of a DataFrame's column of times, or 1.
        rng: A seed or a NumPy generator. With none, the answer is the same each time.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> from colsel.markov import Chain, bootstrap, lump
        >>> walk = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]]).simulate(5000, rng=0)
        >>> model = lump(Chain.from_trajectories(walk), assignments=[0, 0, 1])
        >>> populations = bootstrap(model, walk).populations
        >>> bool(0.7 < populations.lower[0] < populations.upper[0] < 0.9)
        True
    """
    evidence = Evidence.of(model, trajectories, dt)
    counts, moves = evidence.block_counts(evidence.runs, len(evidence.model.full), evidence.lag)
    kept, estimate = _estimator(evidence, moves)
    by_move = counts[:, kept].T.tocsr()
    generator = np.random.default_rng(0 if rng is None else rng)
    weights = block_weights(samples, counts.shape[0], generator)

    chains = []
    with progress_bar(progress, len(weights), "sample") as report:
        for row in weights:
            chains.append(estimate(by_move @ row))
            report(len(chains))

    k = len(evidence.model.chain)
    timescales = np.empty((len(chains), 0))
    if k > 1:
        timescales = np.array([chain.timescales(k - 1) for chain in chains])
    with np.errstate(divide="ignore"):
        lifetimes = 1 / np.array([chain.exit_rates for chain in chains])
    return Bootstrap(
        evidence.model.chain.labels,
        Interval.of(timescales),
        Interval.of(np.array([chain.stationary for chain in chains])),
        Interval.of(lifetimes),
        Interval.of(np.array([chain.rates for chain in chains])),
        _visits(evidence),
        samples,
        counts.shape[0],
    )


def _estimator(evidence: Evidence, moves: Indices) -> tuple[Indices, Callable[[Floats], Chain]]:
    """Which `moves` count, and the coarse chain for counts of those."""
    model = evidence.model
    n = len(model.full)
    lag = evidence.lag * evidence.dt
    numbered = sparse.csr_array((np.arange(1, len(moves) + 1), divmod(moves, n)), (n, n))
    _, components = connected_components(numbered, connection="strong")
    states = np.flatnonzero(components == np.bincount(components, model.full.stationary).argmax())
    if not model.full.reversible and model.full.closed_classes.any():  # it has sources or sinks
        states = np.unique(divmod(moves, n))
    pattern = numbered[states][:, states]

    assignments = model.assignments[states]
    missed = np.setdiff1d(np.arange(len(model.chain)), assignments)
    if missed.size or len(states) < 2:
        name = model.chain.directory.name(missed[0] if missed.size else 0)
        raise InputError(
            f"the trajectories never both enter and leave set {name}, so they cannot give it a "
            "rate: pass all those that the chain was estimated from"
        )

    # A set keeps its representative, unless the trajectories miss that state.
    priority = model.full.stationary.copy()
    priority[model.indices] = np.inf
    indices = leaders(priority[states], assignments)
    start = None if model.start is None else model.start[states]

    def estimate(counts: Floats) -> Chain:
        if not model.full.reversible:
            driven = Chain._of(row_by_row(with_entries(pattern, counts), states, lag))
            return own_sets(driven, assignments, states[indices], start).chain
        flux, stationary = reversible_estimate(with_entries(pattern, counts), _SETTLED)
        chain = Chain(flux / lag, stationary, states, lag)
        return coarse_chain(chain, assignments, indices).chain

    return pattern.data - 1, estimate


def _visits(evidence: Evidence) -> Indices:
    """The arrivals in each set's core, counting the first of each trajectory."""
    model = evidence.model
    k = len(model.chain)
    sureness = model.committors[np.arange(len(model.full)), model.assignments]
    cores = np.append(np.where(sureness >= _CORE, model.assignments, -1), -1)
    visits = np.zeros(k, np.intp)
    for run in evidence.runs:
        marks = cores[run]
        marks = marks[marks >= 0]
        visits += np.bincount(marks[np.diff(marks, prepend=-1) != 0], minlength=k)
    return visits
