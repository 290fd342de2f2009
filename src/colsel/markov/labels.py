"""The user's names for states, and their positions."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices
from colsel._base.errors import InputError

_LISTED = 8
"""The labels that fit in one line of a message."""
_SPARE_SLOTS = 2**10
_SLOTS_PER_LABEL = 8
"""Integer labels index a table directly, unless it would be longer than these allow."""
_MANY_NAMES = 100
"""Fewer names do not repay building that table."""


def listed(labels: NDArray[Any]) -> str:
    """The first few labels, for a message."""
    text = ", ".join(map(str, labels[:_LISTED]))
    return f"{text}, …" if len(labels) > _LISTED else text


def as_names(names: Any) -> NDArray[Any]:
    """A vector of integers or of strings where all are of one kind, and of objects otherwise."""
    if isinstance(names, np.ndarray) and names.ndim == 1 and names.dtype != object:
        return names
    names = list(names)
    kinds = set(map(type, names))
    for family in (int, np.integer), (str,), (float, np.floating):
        if all(issubclass(kind, family) for kind in kinds):
            return np.array(names)
    return np.fromiter(names, object, len(names))


def check_labels(labels: Any, n: int) -> NDArray[Any]:
    """`labels` as an array of n distinct names; 0…n−1 by default."""
    if labels is None:
        return np.arange(n)
    labels = as_names(labels).copy()
    if len(labels) != n:
        raise InputError(f"there are {len(labels)} labels for {n} states")
    names = labels.tolist()
    if not all(isinstance(name, Hashable) for name in names[:1]):
        raise InputError(f"labels must be names such as strings or integers, not {names[0]!r}")
    if len(set(names)) < n:
        last = {name: i for i, name in enumerate(names)}
        twice = next(name for i, name in enumerate(names) if last[name] != i)
        raise InputError(f"the label {twice!r} names more than one state")
    return labels


class Directory:
    """Finds states by their labels."""

    def __init__(self, labels: NDArray[Any]) -> None:
        self.labels = labels

    @cached_property
    def _table(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.labels.tolist())}

    @cached_property
    def _order(self) -> Indices:
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def _slots(self) -> Indices | None:
        """The position of each label, and then −1, if the labels are small natural numbers."""
        labels = self.labels
        if labels.dtype.kind != "i" or labels.min() < 0:
            return None
        if labels.max() > _SPARE_SLOTS + _SLOTS_PER_LABEL * len(labels):
            return None
        slots = np.full(int(labels.max()) + 2, -1)
        slots[labels] = np.arange(len(labels))
        return slots

    def name(self, position: Any) -> str:
        """A state's label, for a message."""
        return repr(self.labels[int(position) :][:1].tolist()[0])

    def is_single(self, states: Any) -> bool:
        """Whether `states` is meant as one label, not as a collection."""
        if isinstance(states, np.ndarray):
            return states.ndim == 0
        if isinstance(states, str | bytes) or not isinstance(states, Iterable):
            return True
        if self.labels.dtype != object or not isinstance(states, tuple | frozenset):
            return False
        return all(isinstance(part, Hashable) for part in states) and states in self._table

    def search(self, names: Any) -> Indices:
        """The position of each of `names`, or −1 for one that is not a label."""
        names = as_names(names)
        if not len(names):
            return np.empty(0, np.intp)

        # A long trajectory of numbers indexes a table.
        natural = names.dtype.kind == "i" and len(names) > _MANY_NAMES and names.min() >= 0
        if natural and self._slots is not None:
            return self._slots.take(names, mode="clip")

        # Numbers and strings can be sorted, and any other name is hashed.
        kinds = {names.dtype.kind, self.labels.dtype.kind}
        if kinds <= set("iuf") or kinds == {"U"}:
            place = np.searchsorted(self.labels, names, sorter=self._order)
            found = self._order[np.minimum(place, len(self.labels) - 1)]
            return np.where(self.labels[found] == names, found, -1)
        table = self._table
        found = [
            table.get(name, -1) if isinstance(name, Hashable) else -1 for name in names.tolist()
        ]
        return np.array(found, np.intp)

    def in_order(self, table: Any, what: str) -> Any:
        """The rows of a Series or DataFrame in label order, unless it has the default index."""
        if not hasattr(table, "iloc") or getattr(table.index, "step", None) == 1:
            return table
        found = self.positions(table.index, what)
        if not np.array_equal(np.sort(found), np.arange(len(self.labels))):
            raise InputError(f"{what} must have one row for each of the {len(self.labels)} states")
        return table.iloc[np.argsort(found)]

    def positions(self, states: Any, what: str) -> Indices:
        """The positions of one state or of a collection. An unknown label is an error."""
        if self.is_single(states):
            states = [states.item() if isinstance(states, np.ndarray) else states]
        names = as_names(states)
        if names.dtype == bool and self.labels.dtype != bool:
            raise InputError(f"{what} must name states: for a mask, pass chain.labels[mask]")
        found = self.search(names)
        if (found < 0).any():
            raise InputError(
                f"{what} names {names[found < 0].tolist()[0]!r}, which is not a state of this "
                f"chain; states go by their labels, such as {self.name(0)}"
            )
        return np.sort(found) if isinstance(states, set | frozenset) else found
