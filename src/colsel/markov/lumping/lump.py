"""`lump`, and the checks of its arguments."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.progress import progress_bar
from colsel._base.types import Floats
from colsel.markov.chain import Chain, as_chain
from colsel.markov.checks import check_count
from colsel.markov.graphs import leaders
from colsel.markov.labels import as_names
from colsel.markov.lumping.coarse import coarse_chain
from colsel.markov.lumping.directed import chosen_sets, own_sets
from colsel.markov.lumping.model import Lumping
from colsel.markov.lumping.search import MOST_CHOSEN, SetSearch
from colsel.markov.select.arguments import check_picks
from colsel.markov.solve.arguments import check_start

_FLOOR = 0.005
_EVEN_SHARE = 0.1
"""The default floor is the lesser of a population and this fraction of an even share."""
_ARRAYS_A_SET = 4
_ARRAYS_IN_SEARCH = 12
"""The columns of n entries that are held at once for each set: for its rates, and to find it."""


def lump(
    chain: Chain,
    k: int | None = None,
    *,
    min_population: float | None = None,
    start: Any = None,
    include: Any = (),
    assignments: Any = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Lumping:
    """Group a chain's states into `k` populated sets, and find a valid chain between them.

    The sets are chosen to keep the slow timescales. The rates keep the sets' populations and, as
    nearly as rates that are not negative can, the relaxation between them.

    On a chain that is not reversible, π may lie in a few sinks. So a set counts by the chance that
    it is reached first from a state drawn evenly, and sinks that are too small for a set each are
    pooled in the last one.

    Args:
        chain: A `Chain`, or a deeptime `MarkovStateModel`.
        k: How many sets. Each connected component needs one. By default, those above the last
            clear gap in the timescales, and at most 12.
        min_population: The least population of a set: by default 0.5%, or 0.1/k if that is less.
            It is lowered if k sets cannot meet it. With 0, the slowest traps get sets however
            empty they are.
        start: A state or a distribution, such as the open chain of an RNA. A set then counts by
            the chance that it is reached from there too. A single state gets a set of its own.
        include: States that must each stand for a set, such as a reactant and a product. Their
            sets come first, count in `k`, and may be under the floor.
        assignments: Your own sets, for which only the rates are found: a name or a number for each
            state, in order or as a mapping by label.
        rng: A seed or a NumPy generator, for the sketches that a large chain needs.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import lump
        >>> chain = gallery.landscape(20, wells=3)
        >>> model = lump(chain)
        >>> len(model.chain)
        3
        >>> (model.chain.timescales(2) / chain.timescales(2)).round(1)
        array([1., 1.])
    """
    chain = as_chain(chain)
    k = None if k is None else check_count(k, "k", len(chain))
    p0 = None if start is None else check_start(chain, start)
    if assignments is not None:
        names, sets = _own_sets(chain, assignments)
        if k not in (None, len(names)):
            raise InputError(f"assignments has {len(names)} sets, but k = {k}")
        if min_population is not None or len(chain.positions(() if include is None else include)):
            raise InputError("min_population and include choose the sets, which assignments gives")
        _require_room(chain, len(names) * _ARRAYS_A_SET)
        if not chain.reversible:
            return Lumping(chain, start=p0, **own_sets(chain, sets, names, p0)._asdict())
        coarse = coarse_chain(chain, sets, names=names)
        return Lumping(chain, sets, start=p0, **coarse._asdict())

    floor = _floor(min_population, k)
    if not chain.reversible:
        return _lump_directed(chain, k, floor, include, p0, progress)
    include, _ = check_picks(chain, k, include, ())
    _require_room(chain, (k or chain.components.max() + MOST_CHOSEN) * _ARRAYS_IN_SEARCH)
    origin = _origin(chain, k, include, p0)
    generator = np.random.default_rng(0 if rng is None else rng)
    with progress_bar(progress, None, "seed") as report:
        search = SetSearch(chain, k, floor, include, p0, origin, generator, report)
        found = chain.laplacian.attempt(search.run)
        coarse = coarse_chain(chain, found.assignments, found.indices)
    return Lumping(
        chain,
        found.assignments,
        min_population=found.floor,
        lowered=found.floor < floor,
        start=p0,
        **coarse._asdict(),
    )


def _lump_directed(
    chain: Chain,
    k: int | None,
    floor: float,
    include: Any,
    p0: Floats | None,
    progress: bool | None,
) -> Lumping:
    include, _ = check_picks(chain, None, include, ())
    if k is not None and len(include) > k:
        raise InputError(f"include has {len(include)} states, but k = {k} counts them too")
    _require_room(chain, (k or len(include) + MOST_CHOSEN) * _ARRAYS_IN_SEARCH)
    with progress_bar(progress, None, "seed") as report:
        sets, met = chosen_sets(chain, k, floor=floor, include=include, start=p0, report=report)
    return Lumping(chain, min_population=met, lowered=met < floor, start=p0, **sets._asdict())


def _require_room(chain: Chain, columns: int) -> None:
    require_memory(8.0 * len(chain) * columns, f"lumping {len(chain):,} states", "use fewer sets")


def _floor(min_population: Any, k: int | None) -> float:
    if min_population is None:
        return min(_FLOOR, _EVEN_SHARE / (k or 1))
    if not (isinstance(min_population, numbers.Real) and 0 <= float(min_population) < 1):
        raise InputError(
            f"min_population must be a fraction, from 0 to under 1, not {min_population!r}"
        )
    return float(min_population)


def _origin(chain: Chain, k: int | None, include: Indices, p0: Floats | None) -> Indices:
    """The state of a start that is to have a set of its own, or nothing.

    The most populated state needs none, and a k that the other claims use up allows none.
    """
    nothing = np.empty(0, np.intp)
    if p0 is None or np.count_nonzero(p0) > 1:
        return nothing
    origin = np.flatnonzero(p0)
    components = chain.components
    if origin[0] in leaders(chain.stationary, components):
        return nothing
    others = np.setdiff1d(include, origin)
    claimed = len(others) + components.max() + 1 - len(set(components[others]))
    return origin if k is None or k > claimed else nothing


def _own_sets(chain: Chain, assignments: Any) -> tuple[NDArray[Any], Indices]:
    """The names of the user's sets, sorted if they can be, and the number of each state's."""
    directory = chain.directory
    if isinstance(assignments, Mapping):
        given = as_names(assignments.values())
        places = np.full(len(chain), -1)
        places[directory.positions(list(assignments), "assignments")] = np.arange(len(given))
        if places.min() < 0:
            raise InputError(f"assignments has no set for state {directory.name(places.argmin())}")
        assignments = given[places]
    assignments = directory.in_order(assignments, "assignments")
    if directory.is_single(assignments) or getattr(assignments, "ndim", 1) != 1:
        raise InputError("assignments must have one name or number for each state")
    if len(assignments) != len(chain):
        raise InputError(
            f"assignments has {len(assignments):,} entries, but the chain has {len(chain):,} "
            "states. To go by the states' labels, give a mapping"
        )

    import pandas as pd

    if np.ma.isMaskedArray(assignments):
        assignments = assignments.tolist()
    try:
        sets, names = pd.factorize(as_names(assignments), sort=False)
    except TypeError:
        raise InputError("assignments must hold names such as strings or integers") from None
    if sets.min() < 0:
        raise InputError(f"assignments has no set for state {directory.name(sets.argmin())}")
    names = as_names(names)
    if names.dtype == object:
        return names, sets
    order = np.argsort(names)
    return names[order], np.argsort(order)[sets]
