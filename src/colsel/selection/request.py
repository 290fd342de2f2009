"""What a caller asks of a selection, checked once."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colsel._base.arrays import Array, Indices
from colsel._base.checks import check_constraints, check_size
from colsel._base.errors import InputError
from colsel._base.seeds import seeded
from colsel.selection import registry
from colsel.selection.target import Target

SCORES = ("auto", "exact", "modelled", "sampled", "sketched")


def _no_indices() -> Indices:
    return np.empty(0, np.intp)


@dataclass(frozen=True)
class Request:
    """The arguments that every selection takes. `checked_request` makes one from a user's."""

    k: int | None
    """How many picks to make, those of `include` among them."""
    rng: np.random.Generator
    tol: float | None = None
    method: str = "nuclear"
    scores: str = "auto"
    refine: bool = False
    include: Indices = field(default_factory=_no_indices)
    exclude: Indices = field(default_factory=_no_indices)
    progress: bool | None = False
    steered: bool = False
    """Whether the picks are landmarks for a regression, which keeps no factor however small."""
    target: Target | None = None
    """What to explain, in place of the matrix itself."""
    noise: Array | None = None
    """The variance with which each item would be observed, to add to its pivot."""
    factor: Array | None = None
    """The factor of `include`, if it is known."""

    def goal(self, total: float) -> float:
        """The error at which to stop, if it starts at `total`."""
        if self.tol is None:
            return -math.inf
        return self.tol * total


def generator_for(method: str, rng: Any) -> np.random.Generator:
    """The generator of a selection. Without `rng`, only a random method varies between calls."""
    if registry.is_random(method):
        return np.random.default_rng(rng)
    return seeded(rng)


def checked_request(
    n: int,
    k: int | None,
    *,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    rng: Any = None,
    progress: bool | None = None,
    items: str = "columns",
) -> Request:
    """The request for `k` of `n` `items`, or an error that says what is wrong with it."""
    check_size(k, tol, n, items)
    include, exclude = check_constraints(include, exclude, n, k)
    if scores not in SCORES:
        raise InputError(f"scores={scores!r} is not known; use one of {SCORES}")
    generator = generator_for(method, rng)
    return Request(k, generator, tol, method, scores, bool(refine), include, exclude, progress)
