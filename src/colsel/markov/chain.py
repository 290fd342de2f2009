"""A reversible Markov chain, or a weighted graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.build import matrices
from colsel.markov.checks import check_count, positive_number
from colsel.markov.graphs import find_components, row_lengths
from colsel.markov.labels import Directory, as_names
from colsel.markov.solve import propagation, spectrum

_ENTRYWISE = {"tol": 1e-9, "floor": 1e-12}


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    """A reversible Markov chain. Build one with a `from_…` constructor, which checks its input.

    Every argument names states by their labels; the axes of arrays are positions. All times are in
    one unit: that of the rates, or of the lag.

    Attributes:
        flux: π_x·rate(x→y), as a symmetric CSR array with no diagonal.
        stationary: The stationary distribution π.
        labels: The name of each state.
        lag: The time step of a discrete-time chain, or None in continuous time.
        mismatch: The largest relative gap in the input between the two fluxes along an edge.
        notes: What was assumed or dropped in building the chain.
        dense: Whether `rates` and `transition_matrix` are dense arrays, as the input was.
        dropped_states: The labels of the input's states that the chain leaves out.
        dropped_frames: How many frames of the input's trajectories were in those states.
    """

    flux: Any
    stationary: Floats
    labels: NDArray[Any]
    lag: float | None = None
    mismatch: float = 0.0
    notes: tuple[str, ...] = ()
    dense: bool = False
    dropped_states: NDArray[Any] | tuple[()] = ()
    dropped_frames: int = 0

    @classmethod
    def from_rates(
        cls, R: Any, *, stationary: Any = None, labels: Any = None, reversibilize: bool = False
    ) -> "Chain":
        """The chain with rate `R[x, y]` from x to y. The diagonal is rebuilt.

        Args:
            R: A square array, sparse matrix or DataFrame (whose index gives the labels).
            stationary: π, if known. Otherwise it follows from the ratios of the rates.
            labels: A name for each state; 0…n−1 by default.
            reversibilize: If detailed balance fails by over 1% on some edge, keep the largest
                strongly connected set and average the flux along each edge, instead of raising.
        """
        return cls(**matrices.from_rates(R, stationary, labels, reversibilize))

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

        Its rates are (T − I)/lag. The other arguments are those of `from_rates`.
        """
        return cls(**matrices.from_transition_matrix(T, lag, stationary, labels, reversibilize))

    @classmethod
    def from_flux(
        cls, W: Any, stationary: Any, *, labels: Any = None, lag: float | None = None
    ) -> "Chain":
        """The chain with rate `W[x, y] / stationary[x]` from x to y, for a symmetric W."""
        return cls(**matrices.from_flux(W, stationary, labels, lag))

    @classmethod
    def from_graph(
        cls, A: Any, stationary: Any = None, *, labels: Any = None, weight: str | None = "weight"
    ) -> "Chain":
        """The chain whose flux is the edge weights of an undirected graph. Loops are ignored.

        Args:
            A: A symmetric adjacency matrix, or a NetworkX graph (whose nodes give the labels).
            stationary: Uniform by default; `"degree"`, or a weight for each node.
            labels: A name for each node.
            weight: The edge attribute of a NetworkX graph that holds the weights.
        """
        return cls(**matrices.from_graph(A, stationary, labels, weight))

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
        """
        return cls(**matrices.from_energies(energies, edges, kT, rule, rate, labels))

    @classmethod
    def from_trajectories(cls, dtrajs: Any, lag: int = 1, *, dt: float = 1.0) -> "Chain":
        """The reversible maximum-likelihood chain on the largest connected set of states.

        Args:
            dtrajs: One sequence of state names, or a list of them.
            lag: The number of frames in one step of the chain.
            dt: The time between frames.
        """
        from colsel.markov.build.likelihood import estimate_chain

        return estimate_chain(dtrajs, lag, dt=dt)

    @classmethod
    def from_deeptime(cls, msm: Any) -> "Chain":
        """The chain of a reversible deeptime `MarkovStateModel`."""
        from colsel.markov.build.msm import from_deeptime

        return from_deeptime(msm)

    def to_deeptime(self, lag: float | None = None) -> Any:
        """This chain as a deeptime `MarkovStateModel`. In continuous time it needs a `lag`."""
        from colsel.markov.build.msm import to_deeptime

        return to_deeptime(self, lag)

    def __len__(self) -> int:
        return len(self.stationary)

    def __repr__(self) -> str:
        facts = [f"{len(self):,} states", f"{self.flux.nnz // 2:,} edges"]
        facts.append("continuous time" if self.lag is None else f"lag {self.lag:g}")
        if self.components.any():
            facts.append(f"{self.components.max() + 1:,} components")
        if self.mismatch > 1e-9:
            facts.append(f"detailed balance off by {self.mismatch:.2g}")
        return f"Chain({'; '.join([', '.join(facts), *self.notes])})"

    @cached_property
    def laplacian(self) -> Laplacian:
        """The Laplacian of the flux, with its solver."""
        return Laplacian(self.flux)

    @cached_property
    def directory(self) -> Directory:
        """The look-up from labels to positions."""
        return Directory(self.labels)

    @cached_property
    def components(self) -> Indices:
        """The number of each state's connected component."""
        return find_components(self.flux)

    @cached_property
    def exit_rates(self) -> Floats:
        """The total rate out of each state."""
        return self.laplacian.degrees / self.stationary

    @cached_property
    def oscillation(self) -> float:
        """A bound on the size of the transition matrix's negative eigenvalues; 0 with no lag."""
        return 0.0 if self.lag is None else spectrum.oscillation(self)

    @property
    def rates(self) -> Any:
        """The rate matrix: row = from, and each row sums to 0."""
        return propagation.scaled_flux(self, 1.0, -self.exit_rates, self.dense)

    @property
    def transition_matrix(self) -> Any:
        """I + lag·rates, for a chain with a lag."""
        if self.lag is None:
            raise InputError("a chain in continuous time has no lag: use its rates or propagate")
        return propagation.step_matrix(self, self.lag, self.dense)

    def positions(self, states: Any) -> Indices:
        """The positions of a state or a collection of states, as an array."""
        return self.directory.positions(states, "states")

    def largest_component(self) -> "Chain":
        """The connected component with most states, with its labels and rates unchanged."""
        if not self.components.any():
            return self
        kept = self.components == np.bincount(self.components).argmax()
        weight, dropped, lengths = (
            self.stationary[kept].sum(),
            self.labels[~kept],
            row_lengths(self.flux),
        )
        edges, index = np.repeat(kept, lengths), self.flux.indices.dtype
        indices = (np.cumsum(kept, dtype=index) - 1).take(self.flux.indices[edges])
        indptr = np.cumsum(np.append(0, lengths[kept]), dtype=index)
        flux = self.flux.data[edges] / weight, indices, indptr
        earlier = list(self.dropped_states)
        notes = [note for note in self.notes if note != matrices.OPEN_WEIGHTS]
        return replace(
            self,
            flux=sparse.csr_array(flux, (len(indptr) - 1,) * 2),
            stationary=self.stationary[kept] / weight,
            labels=self.labels[kept],
            dropped_states=as_names([*earlier, *dropped]) if earlier else dropped,
            notes=(*notes, f"{len(dropped):,} states in smaller components were dropped"),
        )

    def timescales(self, m: int = 1) -> Floats:
        """The `m` slowest relaxation times, in descending order.

        With a lag they are −lag / log|μ| for the eigenvalues μ of the transition matrix. Each
        component after the first adds an infinite one. Beyond 2,000 states, one that cannot be
        resolved (it is under about 1e-12 of the slowest) is NaN.
        """
        return spectrum.timescales(self, check_count(m, "m", len(self) - 1))

    def _members(self, states: Any, what: str) -> Indices:
        if not (found := self.directory.positions(states, what)).size:
            raise InputError(f"{what} is empty")
        return found if found.size == 1 else np.unique(found)

    def _solve(self, ground: Indices, right: Floats) -> tuple[Floats, Indices]:
        """The grounded inverse times `right`, and the states that cannot reach `ground`."""
        cut_off = ground[:0]
        if self.components.any():
            cut_off = np.flatnonzero(~np.isin(self.components, self.components[ground]))
            ground = np.append(ground, cut_off)
        solve = self.laplacian.attempt
        return solve(
            lambda laplacian: laplacian.grounded(ground).solve(right, **_ENTRYWISE)
        ), cut_off

    def committors(self, sets: Any) -> Floats:
        """Entry [x, a] is the probability that `sets[a]` is the first of the sets reached from x.

        Each of `sets` is a state or a collection. A state that can reach none has a row of zeros.
        """
        if self.directory.is_single(sets) or not len(sets := list(sets)):
            raise InputError("sets must be a list of states or of collections of states")
        members = [self._members(states, f"sets[{a}]") for a, states in enumerate(sets)]
        ground = np.concatenate(members)
        if len(set(ground.tolist())) < len(ground):
            state = self.directory.name(np.bincount(ground).argmax())
            raise InputError(f"state {state} is in more than one of the sets")
        require_memory(16.0 * len(self) * len(sets), "these committors", "use fewer sets")
        committors = self._solve(ground, self.laplacian.weights_to(members))[0]
        for a, states in enumerate(members):
            committors[states, a] = 1
        return committors.clip(0, 1, out=committors)

    def first_passage_times(self, target: Any) -> Floats:
        """The mean time to reach the state or set `target`, from each state."""
        return self._passage_times(target)

    def _passage_times(self, target: Any) -> Floats:
        times, cut_off = self._solve(self._members(target, "target"), self.stationary[:, None])
        times[cut_off] = np.inf
        return times[:, 0]

    def mfpt(self, source: Any, target: Any) -> float:
        """The mean first-passage time between two states or sets. A source set is weighted by π."""
        starts = self._members(source, "source")
        times = self._passage_times(target)[starts]
        weights = self.stationary[starts]
        return float(times @ (weights / weights.sum()))

    def propagate(self, p0: Any, times: Any) -> Floats:
        """The distribution at each of `times`, as rows; one vector for a single time.

        `p0` is a state, a vector of probabilities or a mapping from states to them. With a lag,
        times are multiples of it.
        """
        p0, times = propagation.check_start(self, p0), propagation.check_times(self, times)
        propagation.room_for(self, times)
        return propagation.propagate(self, p0, times.ravel()).reshape(*times.shape, len(self))

    def simulate(
        self, frames: int, *, dt: float | None = None, start: Any = None, rng: Any = None
    ) -> NDArray[Any]:
        """The labels of a random trajectory at times 0, dt, 2dt, …

        `dt` defaults to the lag, or to the mean time between jumps at equilibrium. `start` is a
        state or a distribution, and π by default.
        """
        from colsel.markov.solve.walks import simulate

        frames, rng = check_count(frames, "frames"), np.random.default_rng(rng)
        require_memory(frames * (8.0 + self.labels.itemsize), "this walk", "ask for fewer frames")
        dt = self.lag or 1 / (self.flux.sum() or 1.0) if dt is None else dt
        dt = float(propagation.check_times(self, positive_number(dt, "dt")))
        p0 = self.stationary if start is None else propagation.check_start(self, start)
        return self.labels[simulate(self, frames, dt, int(rng.choice(len(self), p=p0)), rng)]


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
