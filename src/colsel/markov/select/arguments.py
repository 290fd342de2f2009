"""Checks of the arguments that say which of a chain's states to prefer, include or exclude."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.checks import state_vector

_LEAST_WEIGHT = 1e-100
_LEAST_MASS = 1e-250
"""Floors on a state's relative weight and weighted population, whose products stay in range."""


def checked_weights(chain: Chain, weights: Any) -> Floats:
    """The argument `weights`, with a largest entry of 1."""
    if weights is None:
        return np.ones(len(chain))
    if isinstance(weights, str):
        if weights != "population":
            raise InputError(f"weights must be 'population' or one number a state, not {weights!r}")
        weights = chain.stationary
    weights = state_vector(weights, chain.directory, "weights")
    if not weights.any():
        raise InputError("weights are all zero")
    # A state of no weight can still be the best pick, so its column must not vanish.
    return np.maximum(weights / weights.max(), _LEAST_WEIGHT)


def weighted_mass(chain: Chain, weights: Any) -> Floats:
    """π times the argument `weights`, scaled to sum to 1."""
    if weights is None:
        return chain.stationary
    mass = checked_weights(chain, weights) * chain.stationary
    return np.maximum(mass / mass.sum(), _LEAST_MASS)


def check_picks(
    chain: Chain, k: int | None, include: Any, exclude: Any
) -> tuple[Indices, NDArray[np.bool_]]:
    """The included positions, and which states may be picked."""
    names = chain.directory
    classes = chain.closed_classes
    kind = "component" if chain.reversible else "closed class"
    include = names.positions(() if include is None else include, "include")
    _, first_mentions = np.unique(include, return_index=True)
    include = include[np.sort(first_mentions)]
    allowed = np.ones(len(chain), bool)
    allowed[names.positions(() if exclude is None else exclude, "exclude")] = False
    if not allowed[include].all():
        state = names.name(include[allowed[include].argmin()])
        raise InputError(f"state {state} is in both include and exclude")
    choices = np.bincount(classes + 1, allowed)[1:]
    if not choices.all():
        state = names.name((classes == choices.argmin()).argmax())
        raise InputError(f"exclude leaves nothing to pick in the {kind} of state {state}")
    if k is not None:
        if len(include) > k:
            raise InputError(f"include has {len(include)} states, but k = {k} counts them too")
        if allowed.sum() < k:
            raise InputError(f"exclude leaves only {allowed.sum()} states, fewer than k = {k}")
        needed = len(include) + len(choices) - len(set(classes[include]) - {-1})
        if needed > k and not chain.reversible:
            raise InputError(
                f"the chain has {len(choices)} closed classes, such as absorbing states, and each "
                f"needs a pick, so k must be at least {needed}, not {k}; lump pools the small ones"
            )
        if needed > k:
            raise InputError(
                f"the chain has {len(choices)} components and each needs a pick, so k must be at "
                f"least {needed}, not {k}; or use chain.largest_component()"
            )
    return include, allowed
