"""The columns of samplers and of users' functions, alike for all kinds of matrices."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.checks import as_indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.comparison.methods import Method
from colsel.decompositions.sketching import SAMPLERS, draw_columns


def own_picks(method: Method, picks: Any, n: int, k: int) -> Indices:
    """Check the positions that a user's function gave."""
    indices = as_indices(picks, n, f"the result of {method.label}")
    if not 0 < len(indices) <= k:
        raise InputError(f"{method.label} gave {len(indices)} picks for k = {k}")
    return indices


class Drawing:
    """Draws columns of `source`. Exact leverage scores are found once, and charged to every run."""

    def __init__(
        self, source: Any, n: int, find: Callable[[int, str, np.random.Generator], Floats]
    ) -> None:
        self.source = source
        self.n = n
        self.find = find
        self.known: dict[tuple[str, int], tuple[Floats, float]] = {}
        self.scores: Floats | None = None

    def prepare(self, method: Method, k: int, rng: np.random.Generator) -> float:
        """Get the scores for the next `draw`, and return the seconds that they take."""
        self.scores = None
        if method.source != "sampler" or method.name not in SAMPLERS:
            return 0.0
        way = SAMPLERS[method.name]
        rank = method.rank or k
        is_random = way not in ("exact", "qr")
        if is_random or (way, rank) not in self.known:
            start = time.perf_counter()
            scores = self.find(rank, way, rng)
            self.known[way, rank] = scores, time.perf_counter() - start
        self.scores, seconds = self.known[way, rank]
        return seconds

    def draw(self, method: Method, k: int, rng: np.random.Generator) -> tuple[Indices, Any]:
        """Columns, which may repeat, and their weights."""
        if method.function is not None:
            return own_picks(method, method.function(self.source, k, rng), self.n, k), None
        return draw_columns(self.n, k, self.scores, method.replace, rng)
