"""Entries of a function, each asked for once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, to_host
from colsel._base.checks import as_floats
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import tiles

Keys = NDArray[np.uint64]

_BATCH_INDICES = 2**21
"""The most indices in one call of the function, which take 16 MiB."""

_RUN_RATIO = 6
"""Each sorted run is so many times as long as the next, so a look-up searches only a few."""

_PEAK_BYTES = 48
"""What an entry of the cache takes while two runs are merged."""


class OutOfQueries(Exception):
    """The next batch would pass the budget."""


class Queries:
    """A cache in front of `function`, which keeps 16 bytes for each real entry.

    An entry's key is a sum with one term for each mode, so the keys of a grid of entries cost one
    addition each, whatever the order. Keys are the flat positions while those fit in 64 bits, and
    random beyond that.
    """

    def __init__(
        self,
        function: Callable[[Indices], Any],
        shape: tuple[int, ...],
        budget: int,
        rng: np.random.Generator,
        report: Callable[[int], None],
    ) -> None:
        self.function = function
        self.shape = shape
        self.budget = budget
        self.report = report
        self.count = 0
        self.dtype = np.dtype(np.float32)
        self.epsilon = self.largest = 0.0
        self._starts = np.cumsum((0, *shape[:-1]))
        if math.prod(shape) < 2**64:
            strides = [math.prod(shape[mode + 1 :]) for mode in range(len(shape))]
            ramps = [np.arange(n, dtype=np.uint64) * s for n, s in zip(shape, strides, strict=True)]
            self._terms = np.concatenate(ramps)
        else:
            self._terms = rng.integers(2**64, size=sum(shape), dtype=np.uint64)
            self._terms[self._starts] = 0
        self._runs: list[tuple[Keys, Array]] = []

    def keys(self, entries: Indices) -> Keys:
        """The key of each row. An index of 0 adds nothing to it."""
        return self._terms[entries + self._starts].sum(axis=-1)

    def entries(self, entries: Indices) -> Array:
        """The values at the rows of `entries`, which may repeat."""
        keys, first, inverse = np.unique(self.keys(entries), return_index=True, return_inverse=True)
        return self._values(keys, lambda missing: entries[first[missing]])[inverse]

    def flat(self, part: slice) -> Array:
        """The values at a run of flat positions."""
        keys = np.arange(part.start, part.stop, dtype=np.uint64)
        return self._values(
            keys, lambda missing: np.transpose(np.unravel_index(part.start + missing, self.shape))
        )

    def fibres(self, before: Indices, mode: int, after: Indices) -> Array:
        """The values at `before[a] + after[b]` with `mode` set to i, as the matrix [(a, i), b].

        Each of the two holds distinct rows, which are zero in `mode` and in the other's modes.
        """
        n = self.shape[mode]
        start = self._starts[mode]
        keys = (self.keys(before)[:, None] + self.keys(after)).reshape(-1, 1)
        ends = (before[:, None] + after).reshape(len(keys), -1)

        def locate(missing: Indices) -> Indices:
            fibre, index = np.divmod(missing, n)
            entries = ends.take(fibre, axis=0)
            entries[:, mode] = index
            return entries

        values = self._values((keys + self._terms[start : start + n]).ravel(), locate)
        return values.reshape(len(before), len(after), n).swapaxes(1, 2).reshape(-1, len(after))

    def _values(self, keys: Keys, locate: Callable[[Indices], Indices]) -> Array:
        """Look distinct `keys` up in sorted runs, which are merged as they pile up."""
        missing = keys.argsort()
        keys = keys[missing]
        parts = []
        for known, stored in self._runs:
            slots = known[:-1].searchsorted(keys)
            hit = known[slots] == keys
            if hit.any():
                parts.append((missing[hit], stored[slots[hit]]))
                missing = missing[~hit]
                keys = keys[~hit]
        if len(missing):
            count = self.count + len(missing)
            if count > self.budget:
                raise OutOfQueries
            require_memory(
                _PEAK_BYTES * count, f"a cache of {count:,} entries", "lower max_queries"
            )
            batches = tiles(len(missing), _BATCH_INDICES // len(self.shape))
            new = np.concatenate([self._call(locate, missing[batch]) for batch in batches])
            parts.append((missing, new))
            self._store(keys, new)
        values = np.empty(sum(len(where) for where, _ in parts), np.result_type(self.dtype, float))
        for where, part in parts:
            values[where] = part
        return values

    def _store(self, keys: Keys, values: Array) -> None:
        while self._runs and len(self._runs[-1][0]) < _RUN_RATIO * len(keys):
            known, stored = self._runs.pop()
            keys = np.concatenate([known, keys])
            order = keys.argsort(kind="stable")
            keys = keys[order]
            values = np.concatenate([stored, values])[order]
        self._runs.append((keys, values))

    def _call(self, locate: Callable[[Indices], Indices], missing: Indices) -> Array:
        values = to_host(as_floats(self.function(locate(missing)), "the result of f"))
        if values.shape not in ((len(missing),), (len(missing), 1)):
            raise InputError(
                f"f must return one value for each row of its (batch, {len(self.shape)}) argument, "
                f"but gave the shape {values.shape} for {len(missing)} rows"
            )
        values = values.flatten()
        finite = np.isfinite(values)
        if not finite.all():
            bad = finite.argmin()
            entry = tuple(locate(missing)[bad].tolist())
            raise InputError(f"f is {values[bad]} at {entry}: entries must be finite")
        self.dtype = np.result_type(self.dtype, values.dtype)
        self.epsilon = max(self.epsilon, float(np.finfo(values.dtype).eps))
        self.largest = max(self.largest, float(abs(values).max()))
        self.count += len(values)
        self.report(self.count)
        return values
