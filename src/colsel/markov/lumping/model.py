"""The result of `lump`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.bounds import TimescaleBounds
from colsel.markov.build.trajectories import MinusOne
from colsel.markov.chain import Chain
from colsel.markov.checks import check_count, state_vector
from colsel.markov.compression import Compression, compress, macrostate_rows
from colsel.markov.frames import frame_positions
from colsel.markov.graphs import leaders
from colsel.markov.labels import listed
from colsel.markov.lumping.annotated import set_cores, terminal_sets, write_sets
from colsel.markov.lumping.coarse import coarse_chain
from colsel.markov.lumping.directed import own_sets
from colsel.markov.lumping.dynamics import lumping_error
from colsel.markov.lumping.green import distributions
from colsel.markov.lumping.merges import cut_tree, merge_tree
from colsel.markov.lumping.resistances import resistances
from colsel.markov.select.directed_model import timescale_lines
from colsel.markov.solve.arguments import check_start

_SHOWN_SETS = 30
_SHOWN_TIMESCALES = 5
"""The most rows of each kind in a summary."""
_SPARE_PICKS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Lumping:
    """Sets of a chain's states, and a valid chain between them. `print` it for a summary.

    Attributes:
        full: The chain that was lumped.
        assignments: The number of each state's set, from 0 to k − 1.
        chain: The chain between the sets. Its stationary distribution is their populations, and
            its labels are your own names for them, or else `labels`.
        indices: The position of a representative state in each set.
        committors: Entry [x, a] is the chance that representative a is the first reached from x.
        set_aside: The population of the rare traps, which count in their sets but not in the rates.
        min_population: The floor that the sets were held to; None for your own sets.
        lowered: Whether that floor is lower than the one asked for, which k sets could not meet.
        start: The distribution that `lump` was given to start from, if any.
        weights: For a chain that is not reversible, each state's share of its set. It goes by π,
            or in a set that empties for good by the time spent there.
        pooled: The position of one state in each sink that was too small for a set of its own.
            Together they make the last set.
    """

    full: Chain
    assignments: Indices
    chain: Chain
    indices: Indices
    committors: Floats
    set_aside: float = 0.0
    min_population: float | None = None
    lowered: bool = False
    start: Floats | None = None
    weights: Floats | None = None
    pooled: Indices | tuple[()] = ()

    def __repr__(self) -> str:
        populations = self.populations
        facts = [f"{len(self.full):,} states in {len(self.chain):,} sets"]
        facts.append(f"populations {populations.max():.3g} to {populations.min():.3g}")
        if len(self.chain) > 1:
            facts.append(f"slowest timescale {self.chain.timescales()[0]:.4g}")
        if len(self.pooled):
            facts.append(f"{len(self.pooled):,} sinks pooled")
        if self.lowered:
            facts.append(f"floor lowered to {self.min_population:.2g}")
        return f"Lumping({', '.join(facts)})"

    def __str__(self) -> str:
        return self.summary()

    @property
    def labels(self) -> NDArray[Any]:
        """The representatives, by the full chain's own names."""
        return self.full.labels[self.indices]

    @property
    def populations(self) -> Floats:
        """The equilibrium population of each set."""
        return self.chain.stationary

    @property
    def lifetimes(self) -> Floats:
        """The mean time that the coarse chain stays in each set."""
        with np.errstate(divide="ignore"):
            return 1 / self.chain.exit_rates

    @cached_property
    def _shares(self) -> Floats:
        """Each state's share of its set."""
        if self.weights is not None:
            return self.weights
        return self.full.stationary / self.populations[self.assignments]

    @cached_property
    def error(self) -> float:
        """How far the coarse chain's populations get from the full chain's, between 0 and 1.

        It is their total-variation distance after a start at equilibrium within one set, averaged
        over the starts by population, at the worst time from a third of the fastest coarse
        timescale to three times the slowest. It is found when first read, to about 0.0002.

        If some sets empty for good, the starts go by `weights` and count by the sets' sizes.
        """
        return lumping_error(self.full, self.assignments, self.chain, self._shares)

    @cached_property
    def tree(self) -> Floats:
        """How the sets merge as k falls, as a linkage matrix of `scipy.cluster.hierarchy`.

        The height of a merge is what it takes from the sum of the timescales. It is infinite
        between sets that no path joins. Without detailed balance, the sets merge as they would
        with the mean flux on each edge.
        """
        if not self.populations.all():
            raise InputError("sets that empty for good have no tree: call lump with a smaller k")
        components = self.chain.components
        flux = self.chain.flux.toarray()
        distances = resistances((flux + flux.T) / 2, components)
        return merge_tree(distances, self.populations, components)

    def merged(self, k: int) -> "Lumping":
        """The model whose `k` sets are unions of these, as `tree` joins them.

        Examples:
            >>> from colsel import gallery
            >>> from colsel.markov import lump
            >>> model = lump(gallery.birth_death(6), assignments=[0, 0, 1, 1, 2, 2])
            >>> len(model.merged(2).chain)
            2
        """
        groups = cut_tree(self.tree, check_count(k, "k", len(self.chain)))
        largest = leaders(self.populations, groups)
        assignments = groups[self.assignments]
        names = self.chain.labels[largest]
        if not self.full.reversible:
            return replace(self, **own_sets(self.full, assignments, names, self.start)._asdict())
        coarse = coarse_chain(self.full, assignments, self.indices[largest], names)
        return replace(self, assignments=assignments, **coarse._asdict())

    def average(self, values: Any) -> Floats:
        """The equilibrium mean of an observable within each set.

        `values` has a number or a row for each state: an array in the order of `full.labels`, or a
        mapping, Series or DataFrame by label.

        Examples:
            >>> from colsel.markov import Chain, lump
            >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]])
            >>> lump(chain, assignments=[0, 0, 1]).average([2, 6, 5]).round(2)
            array([3., 5.])
        """
        directory = self.full.directory
        if hasattr(values, "keys") and np.ndim(values) != 2:
            values = state_vector(values, directory, "values", least=-np.inf)
        values = to_host(as_floats(directory.in_order(values, "values"), "values"))
        if values.shape[:1] != (len(self.full),):
            raise InputError(
                f"values must have an entry for each of the {len(self.full):,} states, but has "
                f"shape {values.shape}"
            )
        require_finite(values, "values")
        weights, _ = distributions(self.assignments, self._shares)
        return (weights @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def restrict(self, p: Any) -> Floats:
        """The probability of each set, for a state or a distribution of the full chain."""
        return np.bincount(self.assignments, check_start(self.full, p)).astype(float)

    def lift(self, p: Any) -> Floats:
        """The distribution over all states that gives the sets probabilities `p`, or each row.

        Each set is at equilibrium within itself.
        """
        p = macrostate_rows(self.chain, p)
        return p[..., self.assignments] * self._shares

    def propagate(self, p0: Any, times: Any) -> Floats:
        """The sets' populations at each of `times`, as rows; `lift` spreads them over the states.

        `p0` is a state or a distribution of the full chain, as in `Chain.propagate`. To start from
        a set, use `chain.propagate`.

        Examples:
            >>> from colsel.markov import Chain, lump
            >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]], labels=list("abc"))
            >>> lump(chain, assignments=[0, 0, 1]).propagate("c", [0, 100]).round(2)
            array([[0. , 1. ],
                   [0.8, 0.2]])
        """
        return self.chain.propagate(self.restrict(p0), times)

    def transform(self, trajectory: Any, *, minus_one: MinusOne = None) -> Any:
        """The number of the set that each frame of a trajectory of state labels is in.

        Missing frames and frames in states that the chain lacks are masked. So is −1 if the chain
        has no such state, or with `minus_one="missing"`. Several trajectories, given as to
        `Chain.from_trajectories`, give a list.

        Examples:
            >>> from colsel.markov import Chain, lump
            >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]], labels=list("abc"))
            >>> lump(chain, assignments=[0, 0, 1]).transform(list("abczb")).tolist()
            [0, 0, 1, None, 0]
        """
        runs, many, _ = frame_positions(self.full, trajectory, minus_one)
        numbers = np.append(self.assignments, len(self.chain))  # the last serves position −1
        marks = [np.ma.masked_array(numbers[states], states < 0) for states in runs]
        return marks if many else marks[0]

    @cached_property
    def _compression(self) -> Compression:
        """The representatives and a few more picks, which take the slowest of what they leave."""
        count = min(len(self.indices) + _SPARE_PICKS, len(self.full))
        return compress(self.full, count, include=self.labels, rng=0, progress=False)

    def timescale_bounds(self, m: int | None = None) -> TimescaleBounds:
        """Brackets on the full chain's `m` slowest timescales; k − 1 of them by default.

        They count the rare traps too, which `chain.timescales` leaves out.
        """
        self.full.require_reversible("a bracket on a timescale")
        if m is None and len(self.chain) == 1:
            return TimescaleBounds(np.empty(0), np.empty(0))
        return self._compression.timescale_bounds(len(self.chain) - 1 if m is None else m)

    def to_deeptime(self, lag: float | None = None) -> Any:
        """The coarse chain as a deeptime `MarkovStateModel`; see `Chain.to_deeptime`."""
        return self.chain.to_deeptime(lag)

    def fates(self, terminal: Any = None) -> tuple[Indices, Floats]:
        """The numbers of the terminal sets, and each state's chance of reaching each one first.

        `terminal`, and what it is to reach a set, are as for `to_anndata`.

        Examples:
            >>> from colsel.markov import Chain, lump
            >>> chain = Chain.from_rates([[0, 1, 3], [0, 0, 0], [0, 0, 0]])
            >>> sets, chances = lump(chain, assignments=[0, 1, 2]).fates()
            >>> sets.tolist(), chances[0].round(2).tolist()
            ([1, 2], [0.25, 0.75])
        """
        numbers = terminal_sets(self.full, self.chain, terminal)
        cores = set_cores(self.assignments, self._shares, numbers)
        return numbers, self.full.committors([self.full.labels[core] for core in cores])

    def to_anndata(self, adata: Any, *, terminal: Any = None) -> None:
        """Write the sets and the cells' fates into `adata`, under CellRank's names.

        `obs["macrostates_fwd"]` has the sets, and `obsm["macrostates_fwd_memberships"]` the
        committors. `obs["term_states_fwd"]` marks the 30 most populated cells of each terminal
        set, and `obsm["lineages_fwd"]` has the chance of reaching each of those first.

        Args:
            adata: An `AnnData`, whose cells are matched to the states by name.
            terminal: The labels in `chain` of the terminal sets. By default, as in CellRank, they
                are those that the walk stays in with a chance of 0.96 a step.
        """
        names = [str(name) for name in self.chain.labels.tolist()]
        numbers = terminal_sets(self.full, self.chain, terminal)
        write_sets(
            adata, self.full, names, self.assignments, self.committors, self._shares, numbers
        )

    def summary(self) -> str:
        """The sets with their populations and lifetimes, the timescales and the error."""
        k = len(self.chain)
        lines = [f"{len(self.full):,} states in {k:,} sets"]
        if self.full.reversible or self.full.directed.exact or "error" in vars(self):
            lines[0] += f", with an error of {self.error:.2g}"
        else:
            lines[0] += "; reading .error measures their error, by many iterative solves"
        lines += self._set_lines()
        if not self.full.reversible:
            lines += timescale_lines(self.full, self.chain)
        elif k > 1:
            lines += self._timescale_lines(min(k - 1, _SHOWN_TIMESCALES))
        return "\n".join([*lines, *self.caveats(), *self.full.notes])

    def caveats(self) -> list[str]:
        """What a reader of the figures must know, as lines of the summary."""
        lines = []
        if len(self.pooled):
            lines.append(
                f"the last set pools {len(self.pooled):,} sinks that are too small for a set each "
                f"({listed(self.full.labels[self.pooled])})"
            )
        if self.lowered:
            lines.append(
                f"fewer than {len(self.chain)} sets met the floor on their population, so it was "
                f"lowered to {self.min_population:.2g}"
            )
        if self.set_aside:
            lines.append(
                f"the rates leave out rare traps that hold {self.set_aside:.2g} in all, whose "
                "timescales the brackets count too"
            )
        return lines

    def _set_lines(self) -> list[str]:
        sizes = np.bincount(self.assignments)
        lines = ["  set  population    lifetime    states  label"]
        for a, name in enumerate(self.chain.labels[:_SHOWN_SETS].tolist()):
            figures = f"{self.populations[a]:11.4g} {self.lifetimes[a]:11.4g} {sizes[a]:9,}"
            lines.append(f"{a:5} {figures}  {name}")
        if len(sizes) > _SHOWN_SETS:
            lines.append(f"  and {len(sizes) - _SHOWN_SETS:,} more")
        return lines

    def _timescale_lines(self, count: int) -> list[str]:
        brackets = self.timescale_bounds(count)
        lines = ["the slowest timescales, and brackets on those of the full chain"]
        if brackets.estimated:
            lines[0] += " (estimated)"
        for i, own in enumerate(self.chain.timescales(count)):
            lines.append(
                f"{i + 1:5} {own:11.4g}   {brackets.lower[i]:.4g} to {brackets.upper[i]:.4g}"
            )
        return lines
