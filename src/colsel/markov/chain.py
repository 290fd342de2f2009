"""A Markov chain, or a weighted graph."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.markov import deeptime_models
from colsel.markov.build import annotated, matrices, symmetric
from colsel.markov.build.components import most_populated
from colsel.markov.build.counts import from_counts, from_trajectories
from colsel.markov.build.trajectories import MinusOne
from colsel.markov.checks import check_count, positive_number
from colsel.markov.flux.reactive import ReactiveFlux, reactive_flux
from colsel.markov.network import Network, scaled_rates, step_matrix
from colsel.markov.solve import passage, propagation, spectrum
from colsel.markov.solve.arguments import check_start, check_times, room_for
from colsel.markov.solve.directed import settled

_SHOWN_MISMATCH = 1e-9
"""A smaller gap in detailed balance is rounding, and is not worth printing."""


@dataclass(frozen=True, eq=False, repr=False)
class Chain(Network):
    """Any Markov chain. Build one with a `from_…` constructor, which checks its input.

    Every argument names states by their labels; the axes of arrays are positions. All times are in
    one unit: that of the rates, or of the lag. The rows and columns of a DataFrame go by label.

    Attributes:
        reversible: Whether it keeps detailed balance, up to the rounding of its input.
        flux: π_x·rate(x→y), as a CSR array with no diagonal; symmetric if the chain is reversible.
        stationary: The stationary distribution π. If there are several, as with two absorbing
            states, it is the limit from a uniform start, and `notes` says so.
        labels: The name of each state.
        lag: The time step of a discrete-time chain, or None in continuous time.
        mismatch: In a reversible chain, the largest relative gap in the input between the two
            fluxes along an edge.
        notes: What was assumed or dropped in building the chain.
        dense: Whether `rates` and `transition_matrix` are dense arrays, as the input was.
        dropped_states: The labels of the input's states that the chain leaves out.
        dropped_frames: How many frames of the input's trajectories were in those states.
        dropped_weight: Those states' share of the input's population, frames or counts.
        dt: The time between frames, if the chain was estimated from trajectories.
        components: The number of each state's connected component.
        closed_classes: The number of each state's closed class, a set that the walk never leaves
            and all of which it visits; or −1 for a transient state.
        exit_rates: The total rate out of each state.
        moves: The rates between distinct states as CSR, or None if the chain is reversible.
    """

    def __post_init__(self) -> None:
        # Without detailed balance π takes a solve, which fates and passage times do not need.
        for name in ("flux", "stationary"):
            if vars(self)[name] is None:
                del vars(self)[name]

    if not TYPE_CHECKING:  # a type checker sees these as the fields that they stand in for

        @cached_property
        def stationary(self) -> Floats:
            """The stationary distribution π."""
            return self.directed.attempt(partial(settled, classes=self.closed_classes))

        @cached_property
        def flux(self) -> Any:
            """π_x·rate(x→y)."""
            scaling = sparse.diags_array(self.stationary, format="csr")
            return (scaling @ self.moves).sorted_indices()

    @classmethod
    def from_rates(
        cls, R: Any, *, stationary: Any = None, labels: Any = None, reversibilize: bool = False
    ) -> "Chain":
        """The chain with rate `R[x, y]` from x to y. The diagonal is rebuilt.

        Args:
            R: A square array, sparse matrix or DataFrame (whose index gives the labels).
            stationary: π, if known. Otherwise it follows from the rates.
            labels: A name for each state; 0…n−1 by default.
            reversibilize: If detailed balance fails, keep the largest strongly connected set and
                average the flux along each edge. That keeps π and changes the kinetics.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_rates([[0, 1], [3, 0]], labels=["open", "shut"]).stationary.round(2)
            array([0.75, 0.25])
        """
        return cls._of(matrices.from_rates(R, stationary, labels, reversibilize))

    @classmethod
    def from_transition_matrix(
        cls,
        T: Any,
        lag: float = 1,
        *,
        stationary: Any = None,
        labels: Any = None,
        reversibilize: bool = False,
    ) -> "Chain":
        """The chain that moves from x to y with probability `T[x, y]` in each `lag`.

        Its rates are (T − I)/lag, and a state with an empty row is absorbing. The other arguments
        are those of `from_rates`.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_transition_matrix([[0.9, 0.1], [0.2, 0.8]], lag=5)
            Chain(2 states, 1 edges, lag 5)
        """
        return cls._of(matrices.from_transition_matrix(T, lag, stationary, labels, reversibilize))

    @classmethod
    def from_flux(
        cls, W: Any, stationary: Any, *, labels: Any = None, lag: float | None = None
    ) -> "Chain":
        """The chain with rate `W[x, y] / stationary[x]` from x to y.

        As much must flow into each state as out of it, as with any symmetric W.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_flux([[0, 1], [1, 0]], [0.8, 0.2]).exit_rates.round(2)
            array([1.25, 5.  ])
        """
        return cls._of(symmetric.from_flux(W, stationary, labels, lag))

    @classmethod
    def from_graph(
        cls, A: Any, stationary: Any = None, *, labels: Any = None, weight: str | None = "weight"
    ) -> "Chain":
        """The chain whose flux is the edge weights of an undirected graph. Loops are ignored.

        On a directed graph too, the rate along an edge is its weight over that of its first node;
        but π then follows from the rates.

        Args:
            A: An adjacency matrix, or a NetworkX graph (whose nodes give the labels).
            stationary: Uniform by default; `"degree"`, or a weight for each node.
            labels: A name for each node.
            weight: The edge attribute of a NetworkX graph that holds the weights.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]], "degree").stationary
            array([0.25, 0.5 , 0.25])
        """
        return cls._of(symmetric.from_graph(A, stationary, labels, weight))

    @classmethod
    def from_energies(
        cls,
        energies: Any,
        edges: Any,
        *,
        kT: float = 1.0,
        rule: str = "metropolis",
        rate: float = 1.0,
        labels: Any = None,
    ) -> "Chain":
        """The chain with π ∝ exp(−E/kT) that moves along `edges`.

        Args:
            energies: A vector, or a mapping from labels to energies.
            edges: Pairs of states, in either direction, or a sparse adjacency matrix.
            kT: The thermal energy, in the unit of the energies.
            rule: `"metropolis"`, min(1, exp(−ΔE/kT)), or `"kawasaki"`, exp(−ΔE/2kT).
            rate: The rate of a move between states of equal energy.
            labels: A name for each state.

        Examples:
            >>> from colsel.markov import Chain
            >>> chain = Chain.from_energies({"folded": 0, "coil": 2}, [("folded", "coil")])
            >>> chain.stationary.round(2)
            array([0.88, 0.12])
        """
        return cls._of(symmetric.from_energies(energies, edges, kT, rule, rate, labels))

    @classmethod
    def from_trajectories(
        cls,
        dtrajs: Any,
        lag: int = 1,
        *,
        dt: float | None = None,
        minus_one: MinusOne = None,
        reversible: bool | None = None,
    ) -> "Chain":
        """The maximum-likelihood chain, from all pairs of frames one lag apart.

        A reversible one keeps the states that all reach each other and hold the most frames.

        Args:
            dtrajs: One sequence of state names, a list of them, or the columns of a DataFrame.
                Masked, None and NaN frames are missing.
            lag: The number of frames in one step of the chain.
            dt: The time between frames: by default that of a DataFrame's column of times, or 1.
            minus_one: Whether −1 marks a `"missing"` frame or is a `"state"`. Beside other whole
                numbers, it must be said.
            reversible: Whether to impose detailed balance. By default it is imposed unless the
                counts circulate by more than their noise, or many runs end in a sink.

        Examples:
            >>> from colsel.markov import Chain
            >>> chain = Chain.from_trajectories([0, 0, 1, -1, 1, 1, 0], minus_one="missing")
            >>> chain.labels.tolist(), chain.dropped_frames
            ([0, 1], 1)
        """
        return cls._of(from_trajectories(dtrajs, lag, dt, minus_one, reversible))

    @classmethod
    def from_deeptime(cls, msm: Any) -> "Chain":
        """The chain of a deeptime `MarkovStateModel`, with times in its frames.

        States keep their symbols in the discrete trajectories, or the labels from `to_deeptime`.
        """
        return cls._of(deeptime_models.from_deeptime(msm))

    @classmethod
    def from_anndata(cls, adata: Any, key: str = annotated.FORWARD) -> "Chain":
        """The chain of the transition matrix `adata.obsp[key]`, as a CellRank kernel writes it.

        The states are the cells, by their `obs_names`, and the lag is 1.

        Examples:
            >>> import anndata, numpy as np
            >>> from colsel.markov import Chain
            >>> adata = anndata.AnnData(np.zeros((2, 1)))
            >>> adata.obsp["T_fwd"] = np.array([[0.5, 0.5], [0, 1]])
            >>> Chain.from_anndata(adata).mfpt("0", "1")
            2.0
        """
        return cls._of(annotated.from_anndata(adata, key))

    def to_deeptime(self, lag: float | None = None) -> Any:
        """This chain as a deeptime `MarkovStateModel`, with the labels as its `state_labels`.

        In continuous time it needs a `lag`, and the transition matrix is exp(lag·rates).
        """
        return deeptime_models.to_deeptime(self, lag)

    def __repr__(self) -> str:
        facts = [f"{len(self):,} states"]
        if self.reversible:
            facts.append(f"{self.flux.nnz // 2:,} edges")
        else:
            facts += [f"{self.moves.nnz:,} directed edges", "not reversible"]
        facts.append("continuous time" if self.lag is None else f"lag {self.lag:g}")
        if self.components.any():
            facts.append(f"{self.components.max() + 1:,} components")
        classes = self.closed_classes
        if classes.min() < 0:
            facts.append(f"{np.count_nonzero(classes < 0):,} transient states")
            facts.append(f"{classes.max() + 1:,} closed class{'es' if classes.max() else ''}")
        if self.mismatch > _SHOWN_MISMATCH:
            facts.append(f"detailed balance off by {self.mismatch:.2g}")
        return f"Chain({'; '.join([', '.join(facts), *self.notes])})"

    @cached_property
    def oscillation(self) -> float:
        """A bound on the size of the transition matrix's negative eigenvalues; 0 with no lag."""
        self.require_reversible("this bound")
        return 0.0 if self.lag is None else spectrum.oscillation(self)

    @property
    def rates(self) -> Any:
        """The rate matrix: row = from, and each row sums to 0."""
        return scaled_rates(self, 1.0, -self.exit_rates, self.dense)

    @property
    def transition_matrix(self) -> Any:
        """I + lag·rates, for a chain with a lag."""
        if self.lag is None:
            raise InputError("a chain in continuous time has no lag: use its rates or propagate")
        return step_matrix(self, self.lag, self.dense)

    def positions(self, states: Any) -> Indices:
        """The positions of a state or a collection of states, as an array.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_rates([[0, 1], [3, 0]], labels=["open", "shut"]).positions("shut")
            array([1])
        """
        return self.directory.positions(states, "states")

    def largest_component(self) -> "Chain":
        """The connected component with most population, with its labels and rates unchanged.

        Its `dropped_weight` is the population of the others.

        Examples:
            >>> from colsel.markov import Chain
            >>> chain = Chain.from_energies([0, 0, 3, 3, 3], [(0, 1), (2, 3), (3, 4)])
            >>> kept = chain.largest_component()
            >>> kept.labels.tolist(), round(kept.dropped_weight, 2)
            ([0, 1], 0.07)
        """
        if not self.components.any():
            return self
        return self._of(most_populated(self))

    def timescales(self, m: int = 1) -> Floats:
        """The `m` slowest relaxation times, in descending order.

        With a lag they are −lag / log|μ| for the eigenvalues μ of the transition matrix. Each
        closed class after the first adds an infinite one, and a complex pair of eigenvalues gives
        its timescale twice. On a large chain, one that cannot be resolved (it is under about 1e-12
        of the slowest) is NaN.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_rates([[0, 1], [3, 0]]).timescales().round(2)
            array([0.25])
        """
        return spectrum.timescales(self, check_count(m, "m", len(self) - 1))

    def periods(self, m: int = 1) -> Floats:
        """The period with which each mode of `timescales` oscillates; infinite if it does not.

        Examples:
            >>> from colsel.markov import Chain
            >>> ring = Chain.from_rates([[0, 2, 0], [0, 0, 2], [2, 0, 0]])
            >>> ring.timescales().round(2), ring.periods().round(2)
            (array([0.33]), array([3.63]))
        """
        return spectrum.timescales_and_periods(self, check_count(m, "m", len(self) - 1))[1]

    def committors(self, sets: Any, *, backward: bool = False) -> Floats:
        """Entry [x, a] is the probability that `sets[a]` is the first of the sets reached from x.

        Each of `sets` is a state or a collection. A state that can reach none has a row of zeros.
        With absorbing states as the sets, these are the fates.

        With `backward`, it is the probability that a stationary walk in x came last from `sets[a]`;
        so a transient state has a row of zeros. On a reversible chain the two are the same.

        Examples:
            >>> from colsel.markov import Chain
            >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]])
            >>> chain.committors([0, 2])[1].round(2)
            array([0.75, 0.25])
        """
        return passage.committors(self, sets, backward)

    def first_passage_times(self, target: Any) -> Floats:
        """The mean time to reach the state or set `target`, from each state.

        It is infinite from a state that may never get there.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]]).first_passage_times(2).round()
            array([5., 4., 0.])
        """
        return passage.first_passage_times(self, target)

    def mfpt(self, source: Any, target: Any) -> float:
        """The mean first-passage time between two states or sets.

        A source set is weighted by π, or evenly if all of it is transient.

        Examples:
            >>> from colsel.markov import Chain
            >>> round(Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]]).mfpt({0, 1}, 2), 2)
            4.75
        """
        starts = passage.members(self, source, "source")
        times = passage.first_passage_times(self, target)[starts]
        weights = np.ones(len(starts))
        if len(starts) > 1 and self.stationary[starts].any():
            weights = self.stationary[starts]
        held = weights > 0
        return float(times[held] @ (weights[held] / weights.sum()))

    def reactive_flux(self, source: Any, target: Any) -> ReactiveFlux:
        """The rate, net flux and pathways of the reaction from one state or set to another.

        Examples:
            >>> from colsel.markov import Chain
            >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]], labels=list("abc"))
            >>> round(chain.reactive_flux("a", "c").rate, 3)
            0.2
        """
        return reactive_flux(self, source, target)

    def propagate(self, p0: Any, times: Any) -> Floats:
        """The distribution at each of `times`, as rows; one vector for a single time.

        `p0` is a state, a vector of probabilities or a mapping from states to them. With a lag,
        times are multiples of it.

        Examples:
            >>> from colsel.markov import Chain
            >>> Chain.from_rates([[0, 1], [3, 0]]).propagate(1, [0.1, 100]).round(2)
            array([[0.25, 0.75],
                   [0.75, 0.25]])
        """
        p0 = check_start(self, p0)
        times = check_times(self, times)
        room_for(self, times)
        rows = propagation.propagate(self, p0, times.ravel())
        return rows.reshape(*times.shape, len(self))

    def simulate(
        self, frames: int, *, dt: float | None = None, start: Any = None, rng: Any = None
    ) -> NDArray[Any]:
        """The labels of a random trajectory at times 0, dt, 2dt, …

        `dt` defaults to the lag, or to the mean time between jumps. `start` is a
        state or a distribution, and π by default.

        Examples:
            >>> from colsel.markov import Chain
            >>> flip = Chain.from_transition_matrix([[0, 1], [1, 0]], labels=["a", "b"])
            >>> flip.simulate(4, start="a").tolist()
            ['a', 'b', 'a', 'b']
        """
        from colsel.markov.solve.walks import jump_rate, simulate  # loads Numba

        frames = check_count(frames, "frames")
        rng = np.random.default_rng(rng)
        require_memory(frames * (8.0 + self.labels.itemsize), "this walk", "ask for fewer frames")
        if dt is None:
            dt = self.lag or 1 / (jump_rate(self) or 1.0)
        dt = float(check_times(self, positive_number(dt, "dt")))
        p0 = self.stationary if start is None else check_start(self, start)
        first = int(rng.choice(len(self), p=p0))
        return self.labels[simulate(self, frames, dt, first, rng)]


def chain_from_counts(
    counts: Any,
    lag: float = 1.0,
    *,
    labels: Any = None,
    minus_one: MinusOne = None,
    reversible: bool | None = None,
) -> Chain:
    """The most likely chain, given `counts[x, y]` transitions from x to y in `lag`.

    Args:
        counts: A square array or sparse matrix, or a DataFrame such as a crosstab, whose rows and
            columns are matched by label and whose totals are passed over.
        lag: The time between the counted frames.
        labels: A name for each state.
        minus_one: As for `Chain.from_trajectories`.
        reversible: Likewise. A chain that is not reversible keeps every state with a count.

    Examples:
        >>> from colsel.markov import chain_from_counts
        >>> chain_from_counts([[90, 10], [10, 40]]).transition_matrix.toarray().round(2)
        array([[0.9, 0.1],
               [0.2, 0.8]])
    """
    return Chain._of(from_counts(counts, lag, labels, minus_one, reversible))


def as_chain(chain: Any) -> Chain:
    """A `Chain`, from one or from a deeptime `MarkovStateModel`."""
    if hasattr(chain, "lagtime"):
        return Chain.from_deeptime(chain)
    if not isinstance(chain, Chain):
        raise InputError(
            f"this takes a Chain, not {type(chain).__name__}: build one with Chain.from_rates, "
            "Chain.from_transition_matrix or Chain.from_graph"
        )
    return chain
