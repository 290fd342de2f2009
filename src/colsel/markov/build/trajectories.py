"""Count the transitions in discrete trajectories."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from colsel._base.arrays import Indices, to_host
from colsel._base.errors import InputError
from colsel._base.threads import tiles
from colsel.markov.labels import as_names

_CHUNK = 2**18
_DENSE_CELLS = 2**20


@dataclass(frozen=True)
class Visits:
    """Trajectories as `codes`: positions in `labels`, or `len(labels)` for a missing frame."""

    labels: NDArray[Any]
    codes: list[Indices]
    frames: Indices
    """How many frames each code has."""


def split(dtrajs: Any) -> tuple[list[Any], bool]:
    """The trajectories as a list, and whether many were given. A tuple in a list names a state."""
    if isinstance(dtrajs, str | bytes) or not hasattr(dtrajs, "__iter__"):
        raise InputError(
            f"trajectories must be sequences of states, not a {type(dtrajs).__name__}; "
            "colsel.io.read_trajectories reads files"
        )
    if hasattr(dtrajs, "columns") or isinstance(dtrajs, Mapping):
        return [run for _, run in dtrajs.items()], True
    dtrajs = dtrajs if hasattr(dtrajs, "__len__") else list(dtrajs)
    if getattr(dtrajs, "ndim", 1) == 2:
        if dtrajs.shape[1] == 1:
            return [dtrajs], False
        if len(dtrajs) > max(dtrajs.shape[1], 100) and _runs_down(to_host(dtrajs[:1000])):
            raise InputError(
                f"this array of shape {tuple(dtrajs.shape)} is steadier down its columns than "
                "along its rows, so its rows look like frames. Pass array.T if each column is a "
                "trajectory and list(array) if each row is; learn_kinetics takes features"
            )
    first = next(iter(dtrajs), None)
    many = isinstance(first, list | range) or getattr(first, "ndim", 0) > 0
    return (list(dtrajs) if many else [dtrajs]), many


def _runs_down(table: NDArray[Any]) -> bool:
    return bool(
        (table[1:] == table[:-1]).mean() > 1.5 * (table[:, 1:] == table[:, :-1]).mean() + 0.05
    )


def as_frames(trajectory: Any) -> tuple[NDArray[Any], Any]:
    """The states in one trajectory's frames that are not missing, and a mask of those frames."""
    present = ~np.ma.getmaskarray(trajectory).ravel() if np.ma.is_masked(trajectory) else None
    if hasattr(trajectory, "isna"):
        present = ~np.asarray(trajectory.isna())
    if isinstance(trajectory, list | tuple) and not set(map(type, trajectory)) <= {int}:
        values = np.fromiter(trajectory, object, len(trajectory))
    else:
        values = to_host(trajectory)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise InputError(
            f"a discrete trajectory has one state a frame, but this one has shape {values.shape}; "
            "learn_kinetics takes frames of features"
        )
    values = values.ravel()
    if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
        present = ~gaps if present is None else present & ~gaps
    return (values, None) if present is None else (values[present], present)


def _encode_integers(runs: list[NDArray[Any]]) -> tuple[NDArray[Any], list[Any]] | None:
    """Labels and codes with no sort, if the states are integers in a short range."""
    filled = [run for run in runs if run.size]
    if any(run.dtype.kind not in "iu" or run.dtype == np.uint64 for run in filled):
        return None
    low, high = min(int(run.min()) for run in filled), max(int(run.max()) for run in filled)
    low = 0 if 0 <= low < 8 else low  # saves a pass over 1-based states
    if high - low > 2**10 + sum(map(len, runs)):
        return None
    codes = [run.astype(np.intp, copy=False) for run in runs]
    return np.arange(low, high + 1), [run - low for run in codes] if low else codes


def _encode_names(runs: list[NDArray[Any]]) -> tuple[NDArray[Any], list[Any]]:
    """Labels and codes for any hashable states. None and NaN are missing frames."""
    starts = [np.flatnonzero(np.append(True, run[1:] != run[:-1])[: run.size]) for run in runs]
    visited = [run[at].tolist() for run, at in zip(runs, starts, strict=True)]
    try:
        seen = dict.fromkeys(state for states in visited for state in states)
    except TypeError as error:
        raise InputError(f"a state's name must be hashable: {error}") from error
    names = [state for state in seen if state is not None and state == state]
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    if odd := [name for name in names if isinstance(name, float) and name % 1]:
        if len(names) > sum(map(len, runs)) / 2:
            raise InputError(
                f"the trajectory has values such as {odd[0]}, which look like coordinates and not "
                "like states: learn_kinetics (--as features) takes those"
            )
    else:
        names = [int(name) if isinstance(name, float) else name for name in names]
    labels = as_names(names)
    labels = labels if labels.dtype == object else np.sort(labels)
    code = dict.fromkeys(seen, len(names)) | {name: i for i, name in enumerate(labels.tolist())}
    return labels, [
        np.repeat(np.fromiter(map(code.__getitem__, states), np.intp), np.diff(at, append=run.size))
        for run, at, states in zip(runs, starts, visited, strict=True)
    ]


def encode(dtrajs: Any) -> Visits:
    """Number the states of one or many trajectories. Some numbers may go unvisited."""
    parts = [as_frames(trajectory) for trajectory in split(dtrajs)[0]]
    runs = [values for values, _ in parts]
    if not any(map(len, runs)):
        raise InputError("the trajectories have no frames")
    labels, codes = _encode_integers(runs) or _encode_names(runs)
    for i, (_, present) in enumerate(parts):
        if present is not None:
            known, codes[i] = codes[i], np.full(len(present), len(labels))
            codes[i][present] = known
    joined = codes[0] if len(codes) == 1 else np.concatenate(codes)
    return Visits(labels, codes, np.bincount(joined, minlength=len(labels) + 1))


def count_transitions(visits: Visits, lag: int) -> Any:
    """A sparse matrix whose entry (x, y) counts the frames in x that are in y `lag` frames on."""
    n = len(visits.labels)
    runs = [run for run in visits.codes if len(run) > lag]
    if not runs:
        longest = max(map(len, visits.codes))
        raise InputError(f"lag = {lag} is too long: the longest trajectory has {longest} frames")
    before, after = [run[:-lag] for run in runs], [run[lag:] for run in runs]
    source, target = (
        part[0] if len(runs) == 1 else np.concatenate(part) for part in (before, after)
    )
    if (cells := (n + 1) ** 2) > max(_DENSE_CELLS, 4 * len(source)):
        counts = coo_array((np.ones(len(source)), (source, target)), (n + 1, n + 1))
        return counts.tocsr()[:n, :n]

    def count(tile: slice) -> Indices:
        pairs = source[tile] * (n + 1)
        pairs += target[tile]
        return np.bincount(pairs, minlength=cells)

    dense = functools.reduce(operator.iadd, map(count, tiles(len(source), max(_CHUNK, 4 * cells))))
    seen = np.flatnonzero(dense > 0)
    return csr_array((dense[seen].astype(float), divmod(seen, n + 1)), (n + 1, n + 1))[:n, :n]
