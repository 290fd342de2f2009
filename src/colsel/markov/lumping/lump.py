"""`lump`, and the checks of its arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.markov.chain import Chain, as_chain
from colsel.markov.labels import as_names
from colsel.markov.lumping.coarse import coarse_chain
from colsel.markov.lumping.model import Lumping

_BYTES_AN_ENTRY = 32.0
"""Four arrays with a column for each set are held at once."""


def lump(chain: Chain, *, assignments: Any) -> Lumping:
    """Group a chain's states into sets, and find a valid chain between them.

    Args:
        chain: A `Chain`, or a deeptime `MarkovStateModel`.
        assignments: Your own sets: a name or number for each state, in order or by label.

    Examples:
        >>> from colsel.markov import Chain, lump
        >>> chain = Chain.from_rates([[0, 1, 0], [3, 0, 1], [0, 1, 0]])
        >>> lump(chain, assignments=["folded", "folded", "open"]).populations.round(2)
        array([0.8, 0.2])
    """
    chain = as_chain(chain)
    names, numbers = _own_sets(chain, assignments)
    require_memory(_BYTES_AN_ENTRY * len(chain) * len(names), "these sets", "use fewer")
    return Lumping(chain, numbers, **coarse_chain(chain, numbers, names=names)._asdict())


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
        numbers, names = pd.factorize(as_names(assignments), sort=False)
    except TypeError:
        raise InputError("assignments must hold names such as strings or integers") from None
    if numbers.min() < 0:
        raise InputError(f"assignments has no set for state {directory.name(numbers.argmin())}")
    names = as_names(names)
    if names.dtype == object:
        return names, numbers
    order = np.argsort(names)
    return names[order], np.argsort(order)[numbers]
