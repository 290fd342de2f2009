"""Compression of a chain to a few of its own states."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.checks import as_floats, check_size
from colsel._base.errors import InputError
from colsel._base.estimate import describe
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.linalg.laplacian.elimination import graded_factor
from colsel.markov import bounds
from colsel.markov.build.clocks import pieces
from colsel.markov.build.trajectories import MinusOne
from colsel.markov.chain import Chain, as_chain
from colsel.markov.checks import check_count, positive_number
from colsel.markov.frames import frame_positions
from colsel.markov.narrowing import narrowed_times
from colsel.markov.projection import relax
from colsel.markov.select import directed_model
from colsel.markov.select.arguments import check_picks, checked_weights, weighted_mass
from colsel.markov.select.directed import DirectedSearch, slowest_time
from colsel.markov.select.greedy import Search
from colsel.markov.select.induced import error_rises, induce
from colsel.markov.select.killed import Goal, trace
from colsel.markov.select.skeleton import Skeleton
from colsel.markov.solve import propagation
from colsel.markov.solve.arguments import check_start, check_times, room_for
from colsel.markov.solve.spectrum import graded_modes
from colsel.selection.plan import Plan
from colsel.selection.request import generator_for

_EMPTY = 1e-4
"""A macrostate with less than this fraction of an even share counts as all but empty."""
_CACHED_STATES = 2**14
"""The rows of committors handled at once, whose temporaries then stay in the cache."""
_OVERLAP_ROUNDING = 1e-14
_OVERLAP_ROUNDING_PER_PICK = 4e-16
"""A bound on the rounding in the committors' scaled overlaps, which grows with their number."""
_RARE = 1e-10
"""A macrostate of less population needs the small entries of the modes to be accurate too."""
_SHOWN_TIMESCALES = 10
"""The most brackets that a summary lists."""


@dataclass(frozen=True, eq=False, repr=False)
class Compression:
    """A chain's picks, and the two reduced models that they define. `print` it for a summary.

    A chain that is not reversible has only the induced model, and no bounds on its dynamics or
    timescales: `relaxation` and the summary measure those errors instead.

    Attributes:
        full: The chain that was compressed.
        indices: The positions of the picks, in pick order.
        committors: Entry [x, a] is the chance that pick a is the first one reached from x.
        chain: The induced chain. Its first-passage times equal those between the picks in `full`.
        error: ε, the nuclear error, in the chain's unit of time.
        spectral_error: ε₂, the slowest timescale that is left with the picks held fixed.
        stop_reason: "k", "tol", "timescale", or "rank" if no state was left to pick.
        plan: How the picks were made.
        weighted: Whether `weights` guided them.
    """

    full: Chain
    indices: Indices
    committors: Floats
    chain: Chain
    error: float
    spectral_error: float
    stop_reason: str = "k"
    plan: Plan | None = None
    weighted: bool = False

    def __repr__(self) -> str:
        return (
            f"Compression({len(self.chain):,} of {len(self.full):,} states, "
            f"error={describe(self.error)}, spectral_error={describe(self.spectral_error)})"
        )

    def __str__(self) -> str:
        return self.summary()

    @property
    def labels(self) -> NDArray[Any]:
        """The picks, by the chain's own names."""
        return self.chain.labels

    @cached_property
    def assignments(self) -> Indices:
        """For each state, the number of the pick that it most likely reaches first."""
        return self.committors.argmax(axis=1)

    @cached_property
    def _overlaps(self) -> Floats:
        """QᵀΠQ, for the committors Q."""
        root = np.sqrt(self.full.stationary)[:, None]
        overlaps = np.zeros((len(self.chain), len(self.chain)))
        for rows in tiles(len(root), _CACHED_STATES):
            block = root[rows] * self.committors[rows]
            overlaps += block.T @ block
        return overlaps

    @cached_property
    def errors(self) -> Floats:
        """ε after each pick. It is infinite until every closed class has one."""
        if self.full.reversible:
            rises = error_rises(self.chain, self._overlaps)
        else:
            rises = directed_model.error_rises(self.chain, self._whereabouts @ self.committors)
        return bounds.resting_on(self.error, self.error + rises)

    @cached_property
    def _whereabouts(self) -> Floats:
        """Row a is the distribution of the walk while pick a is the last one visited."""
        picks = list(self.indices[:, None])
        return self.full.directed.attempt(lambda laplacian: Skeleton(laplacian, picks).whereabouts)

    @cached_property
    def _projective(self) -> tuple[Floats, Floats, Floats]:
        """The projective model's nonzero decay rates, and its modes as mixtures of committors.

        Committors can be all but dependent, so their overlaps are raised by a rounding error. The
        third array bounds the share of each timescale that comes from that.
        """
        self.full.require_reversible("a projective model, or a bracket on a timescale,")
        mass = self.chain.stationary
        root = np.sqrt(mass)[:, None]
        shift = _OVERLAP_ROUNDING + _OVERLAP_ROUNDING_PER_PICK * len(mass)
        overlaps = self._overlaps / root / root.T + shift * np.eye(len(mass))

        # The generalized eigenproblem (QᵀΔQ, QᵀΠQ), whose first matrix is the induced Laplacian.
        whitening = np.linalg.inv(np.linalg.cholesky(overlaps))
        factor = whitening @ graded_factor(self.chain.flux.toarray(), mass)
        rates, vectors = graded_modes(factor, mass.min() < _RARE)
        vectors = whitening.T @ vectors
        return rates, vectors / root, 2 * shift * (vectors**2).sum(axis=0)

    @cached_property
    def _narrowed(self) -> tuple[Floats, Floats] | None:
        """Bounds on the inverse decay rates from a span of twice the size."""
        rates, mixtures, doubt = self._projective
        most = self.spectral_error + getattr(self.spectral_error, "standard_error", 0.0)
        if not most or not len(rates):
            return None
        modes = self.committors @ mixtures
        return narrowed_times(self.full, self.indices, modes, rates, doubt, most)

    def restrict(self, p: Any) -> Floats:
        """The macrostates' probabilities for a state or a distribution of the full chain.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> model.restrict("b").round(2)
            array([0.75, 0.25])
        """
        return check_start(self.full, p) @ self.committors

    def lift(self, p: Any) -> Floats:
        """The distribution over all states for macrostate probabilities `p`, or for each row.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> model.lift([1, 0]).round(2)
            array([0.98, 0.02, 0.  ])
        """
        return self._lifted(macrostate_rows(self.chain, p))

    def _lifted(self, p: Floats) -> Floats:
        if not self.full.reversible:
            return p @ self._whereabouts
        lifted = (p / self.chain.stationary) @ self.committors.T
        lifted *= self.full.stationary
        return lifted

    def propagate(self, p0: Any, times: Any, kind: str = "induced") -> Floats:
        """The reduced dynamics from `p0`, lifted to all states, as in `Chain.propagate`.

        `kind="induced"` gives probabilities. `"projective"` is closer but can go negative.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> model.propagate("a", 100).round(2)
            array([0.73, 0.02, 0.24])
        """
        if _is_induced(kind):
            times = check_times(self.chain, times)
            room_for(self.full, times)
            coarse = propagation.propagate(self.chain, self.restrict(p0), times.ravel())
            return self._lifted(coarse.reshape(*times.shape, len(self.chain)))
        rates, mixtures, _ = self._projective
        return relax(self.full, self.committors @ mixtures, rates, p0, times)

    def bound(self, t: Any, p0: Any = None, kind: str = "induced", norm: str = "nuclear") -> Any:
        """How far `propagate` can be from the full dynamics at the time or times `t`.

        The bound is on the symmetrized propagator, or with `p0` on the probabilities in the 1-norm.
        The projective model also has a smaller one for `norm="spectral"`, which serves `p0` too.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> gap = abs(model.propagate("a", 1) - chain.propagate("a", 1)).sum()
            >>> bool(gap <= model.bound(1, p0="a"))
            True
        """
        if not self.full.reversible:
            raise InputError(
                "no bound is known for a chain that is not reversible: relaxation(model, p0, t) "
                "measures the difference"
            )
        induced = _is_induced(kind)
        k = len(self.chain)
        if norm != "nuclear" and (norm != "spectral" or induced):
            raise InputError(
                f"norm must be 'nuclear', or 'spectral' with kind='projective': {norm!r}"
            )
        constant = bounds.PROJECTIVE
        if induced:
            constant += 2 * k / math.pi
        error = self.error if norm == "nuclear" else self.spectral_error
        return bounds.propagator_bound(self.full, k, constant, error, t, p0, norm == "nuclear")

    def timescale_bounds(self, m: int | None = None) -> bounds.TimescaleBounds:
        """Brackets on the full chain's `m` slowest timescales; k − 1 of them by default.

        The first call takes one solve for each pick.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> lower, upper = model.timescale_bounds()
            >>> bool(lower[0] <= chain.timescales()[0] <= upper[0])
            True
        """
        m = len(self.chain) - 1 if m is None else check_count(m, "m", len(self.full) - 1)
        rates, _, doubt = self._projective
        return bounds.brackets(self.full, rates, self.spectral_error, m, doubt, self._narrowed)

    def transform(self, trajectory: Any, *, minus_one: MinusOne = None) -> Any:
        """The number of the last pick visited, at each frame of a trajectory of state labels.

        Frames before the first visit, missing frames and frames in states that the chain lacks are
        masked. So is −1 if the chain has no such state, or with `minus_one="missing"`. Several
        trajectories, given as to `Chain.from_trajectories`, give a list.

        Examples:
            >>> from colsel.markov import Chain, compress
            >>> chain = Chain.from_rates([[0, 1, 0], [30, 0, 10], [0, 1, 0]], labels=list("abc"))
            >>> model = compress(chain, 2, include=["a", "c"])
            >>> model.transform(list("babcb")).tolist()
            [None, 0, 0, 1, 1]
        """
        runs, many, clock = frame_positions(self.full, trajectory, minus_one)
        marks = []
        for states in runs:
            parts = [self._last_picks(part) for part in pieces(states, clock)]
            marks.append(parts[0] if len(parts) == 1 else np.ma.concatenate(parts))
        return marks if many else marks[0]

    def _last_picks(self, states: Indices) -> Any:
        """`transform` for the positions of one unbroken run."""
        # The number of each pick, and k for any other state. The last entry serves position −1.
        k = len(self.indices)
        numbers = np.full(len(self.full) + 1, k)
        numbers[self.indices] = np.arange(k)

        # Each visit to a pick marks the frames up to the next.
        visits = np.flatnonzero((numbers < k)[states])
        lengths = np.diff(visits, prepend=0, append=len(states))
        marks = np.repeat(np.append(k, numbers[states[visits]]), lengths)
        hidden = states < 0
        hidden[: lengths[0]] = True
        marks[hidden] = k
        return np.ma.masked_array(marks, hidden)

    def to_deeptime(self, lag: float | None = None) -> Any:
        """The induced chain as a deeptime `MarkovStateModel`; see `Chain.to_deeptime`."""
        return self.chain.to_deeptime(lag)

    def summary(self) -> str:
        """The errors, which timescales are resolved, and whether the picks are populated."""
        k = len(self.chain)
        lines = [
            f"{k:,} of {len(self.full):,} states picked",
            f"nuclear error {describe(self.error)}, spectral error {describe(self.spectral_error)}",
        ]
        if not self.full.reversible:
            lines += directed_model.timescale_lines(self.full, self.chain)
            return "\n".join([*lines, *self.full.notes])
        brackets = self.timescale_bounds()
        resolved = int(brackets.resolved.sum())
        lines.append(
            f"{resolved} of the {k - 1} slowest timescales are resolved to {bounds.RESOLVED:.0%}"
        )
        if brackets.estimated:
            lines[-1] += ", by an estimated spectral error"
        shown = min(k - 1, resolved + 1, _SHOWN_TIMESCALES)
        for i, own in enumerate(self.chain.timescales(shown) if shown else []):
            verdict = "" if brackets.resolved[i] else " (not resolved)"
            bracket = f"{brackets.lower[i]:.4g} to {brackets.upper[i]:.4g}{verdict}"
            lines.append(f"  {i + 1}: {bracket}; the induced chain has {own:.4g}")
        lines.append(
            "the induced chain describes visits to the picks: its populations and lifetimes are "
            "not those of sets of states"
        )
        return "\n".join([*lines, *self._emptiness(), *self.full.notes])

    def _emptiness(self) -> list[str]:
        """A line of warning if the picks as a whole, or a third of them, are all but empty."""
        k = len(self.chain)
        held = self.full.stationary[self.indices].sum()
        empty = np.count_nonzero(self.chain.stationary < _EMPTY / k)
        if held < _EMPTY * k / len(self.full):
            finding = f"the picks hold almost no population ({held:.2g})"
        elif 3 * empty >= k:
            finding = f"{empty} of the {k} picks hold almost no population"
        else:
            return []
        if self.weighted:
            return [finding]
        return [
            f"{finding}: the error counts every slow trap, however rare. For populated states, use "
            'weights="population"'
        ]


def macrostate_rows(coarse: Chain, p: Any) -> Floats:
    """`p` as a row or rows with an entry for each state of `coarse`. A Series goes by label."""
    if getattr(p, "ndim", 0) == 1:
        p = coarse.directory.in_order(p, "p")
    p = np.asarray(as_floats(p, "p"))
    if p.shape[-1:] != (len(coarse),):
        raise InputError(f"p must have {len(coarse)} entries a row, but has shape {p.shape}")
    return p


def _is_induced(kind: str) -> bool:
    if kind not in ("induced", "projective"):
        raise InputError(f"kind must be 'induced' or 'projective', not {kind!r}")
    return kind == "induced"


def compress(
    chain: Chain,
    k: int | None = None,
    *,
    tol: float | None = None,
    timescale: float | None = None,
    weights: Any = None,
    include: Any = (),
    exclude: Any = (),
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    rng: Any = None,
    progress: bool | None = None,
) -> Compression:
    """Pick the states that best stand for a chain's slow dynamics, and reduce the chain to them.

    The picks J greedily lower ε = Σ π_x G_xx, with G the inverse of the Laplacian grounded at J.
    The search stops at the first of `k`, `tol` and `timescale` that it reaches.

    A chain that is not reversible takes neither `refine`, nor another `method` or `scores`.

    Args:
        chain: A `Chain`, or a deeptime `MarkovStateModel`.
        k: How many states to pick. Each closed class, such as a component, needs one.
        tol: Stop once ε is this fraction of what a single pick in each closed class leaves.
        timescale: Stop once every timescale at least this long is resolved.
        weights: `"population"`, or a weight for each state, to multiply π by in choosing the picks.
            Reported errors, `tol` and `timescale` are always unweighted.
        include: States to pick first, such as a reactant and a product. They count in `k`.
        exclude: States never to pick.
        method: `"nuclear"`, or another pivot rule such as `"diagonal"` or `"rpcholesky"`.
        scores: `"exact"` or `"sketched"`. The default is exact up to a few thousand states.
        refine: Improve the picks by swaps.
        rng: A seed or a NumPy generator, for sketches and random rules.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import compress
        >>> chain = gallery.landscape(10, wells=3)
        >>> model = compress(chain, 3)
        >>> model.committors.shape
        (100, 3)
        >>> a, b, _ = model.labels
        >>> round(model.chain.mfpt(a, b) / chain.mfpt(a, b), 6)
        1.0
    """
    chain = as_chain(chain)
    spectral = None
    if timescale is not None:
        spectral = positive_number(timescale, "timescale") * bounds.RESOLVED / (1 + bounds.RESOLVED)
    if spectral is None or k is not None or tol is not None:
        check_size(k, tol, len(chain), "states")
    generator = generator_for(method, rng)
    if scores not in ("auto", "exact", "sketched"):
        raise InputError(
            f"scores must be 'auto', 'exact' or 'sketched' for a chain, not {scores!r}"
        )
    include, allowed = check_picks(chain, k, include, exclude)
    columns = (k or int(chain.closed_classes.max())) * (5 if refine else 2)
    require_memory(8.0 * len(chain) * columns, f"compressing {len(chain):,} states", "lower k")
    if not chain.reversible:
        for what, asked in (
            ("refine=True", refine),
            (f"method={method!r}", method != "nuclear"),
            ("scores='sketched'", scores == "sketched"),
        ):
            if asked:
                chain.require_reversible(what)
        goal = Goal(checked_weights(chain, weights), allowed, np.full(len(chain), 1 / len(chain)))
        directed = DirectedSearch(chain, goal, include, scores == "exact", generator, progress)
        return chain.directed.attempt(partial(_directed, directed, k, tol, spectral))

    mass = weighted_mass(chain, weights)
    search = Search(chain, mass, include, allowed, method, scores, generator, progress)

    def job(laplacian: Laplacian) -> Compression:
        operator, reason = search.run(laplacian, k, tol, spectral, refine)
        error = operator.error
        spectral_error = operator.spectral_error
        plan = search.plan(operator, k)
        weighted = weights is not None
        committors, coarse = induce(chain, operator)
        return Compression(
            chain,
            operator.ground,
            committors,
            coarse,
            error,
            spectral_error,
            reason,
            plan,
            weighted,
        )

    return chain.laplacian.attempt(job)


def _directed(
    search: DirectedSearch,
    k: int | None,
    tol: float | None,
    spectral: float | None,
    laplacian: DirectedLaplacian,
) -> Compression:
    chain = search.chain
    picks, reason = search.run(laplacian, k, tol, spectral)
    skeleton = Skeleton(laplacian, list(picks[:, None]))
    coarse = directed_model.induced_chain(chain, skeleton, picks)
    error = trace(skeleton.solver, len(chain), search.rng)
    spectral_error = slowest_time(skeleton.solver, len(chain))
    plan = search.plan(laplacian)
    return Compression(
        chain, picks, skeleton.committors, coarse, error, spectral_error, reason, plan
    )
