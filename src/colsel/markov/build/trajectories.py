"""Number the states of discrete trajectories, and count their transitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from colsel._base.arrays import Indices, to_host
from colsel._base.errors import InputError
from colsel._base.threads import tiles
from colsel._base.types import Mask
from colsel.markov.build.clocks import Clock, pieces, read_clock
from colsel.markov.labels import as_names

MinusOne: TypeAlias = Literal["missing", "state"] | None

_CHUNK = 2**18
"""The pairs of frames counted at once, whose temporaries then stay in the cache."""
_DENSE_CELLS = 2**20
"""A table of counts this small is filled directly, which beats sorting the pairs."""
_CELLS_PER_FRAME = 4
"""So is a larger table, up to this many cells for each frame."""
_SPARE_CODES = 2**10
"""Integer states serve as their own codes if their range passes the frames by at most this."""
_LEAST_SHIFT = 8
"""Integer states that start below this keep their numbers, which saves a pass over the frames."""
_TALL = 100
"""An array with more rows than this, and than columns, may hold frames and not trajectories."""
_SAMPLED_ROWS = 1000
"""Enough rows to tell which way such an array is steadier."""


class LagTooLong(InputError):
    """The trajectories hold no chain at this lag."""


@dataclass(frozen=True)
class Visits:
    """Unbroken trajectories of numbered states.

    Attributes:
        labels: The states. Some may go unvisited.
        codes: For each frame, a position in `labels`, or `len(labels)` if it is missing.
        frames: How many frames each code has.
        clock: The times of the frames, if they came with any.
    """

    labels: NDArray[Any]
    codes: list[Indices]
    frames: Indices
    clock: Clock | None


def split(dtrajs: Any) -> tuple[list[Any], bool, Clock | None]:
    """The trajectories as a list, whether many were given, and their clock if they have one.

    A tuple in a list names a state.
    """
    if isinstance(dtrajs, str | bytes) or not hasattr(dtrajs, "__iter__"):
        raise InputError(
            f"trajectories must be sequences of states, not a {type(dtrajs).__name__}; "
            "colsel.io.read_trajectories reads files"
        )
    if hasattr(dtrajs, "columns") or isinstance(dtrajs, Mapping):
        clock = read_clock(dtrajs)
        times = clock.columns if clock else []
        return [run for name, run in dtrajs.items() if name not in times], True, clock
    if not hasattr(dtrajs, "__len__"):
        dtrajs = list(dtrajs)
    if getattr(dtrajs, "ndim", 1) == 2:
        if dtrajs.shape[1] == 1:
            return [dtrajs], False, None
        _refuse_rows_of_frames(dtrajs)
    first = next(iter(dtrajs), None)
    if isinstance(first, list | range) or getattr(first, "ndim", 0) > 0:
        return list(dtrajs), True, None
    return [dtrajs], False, None


def _refuse_rows_of_frames(array: Any) -> None:
    """A state lasts for some frames, so time runs the way that the array changes least."""
    if len(array) <= max(array.shape[1], _TALL):
        return
    sample = to_host(array[:_SAMPLED_ROWS])
    steady_down = (sample[1:] == sample[:-1]).mean()
    steady_along = (sample[:, 1:] == sample[:, :-1]).mean()
    if steady_down > 1.5 * steady_along + 0.05:  # by more than chance would give
        raise InputError(
            f"this array of shape {tuple(array.shape)} is steadier down its columns than "
            "along its rows, so its rows look like frames. Pass array.T if each column is a "
            "trajectory and list(array) if each row is; learn_kinetics takes features"
        )


def present_frames(trajectory: Any) -> tuple[NDArray[Any], Mask | None]:
    """The states in the frames that are not missing, and a mask of those frames if any is."""
    present = None
    if hasattr(trajectory, "isna"):
        present = ~np.asarray(trajectory.isna())
    elif np.ma.is_masked(trajectory):
        present = ~np.ma.getmaskarray(trajectory).ravel()

    if isinstance(trajectory, list | tuple) and not set(map(type, trajectory)) <= {int}:
        values = np.fromiter(trajectory, object, len(trajectory))  # a tuple stays one name
    else:
        values = to_host(trajectory)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise InputError(
            f"a discrete trajectory has one state a frame, but this one has shape {values.shape}; "
            "learn_kinetics takes frames of features"
        )
    values = values.ravel()

    if values.dtype.kind == "f" and np.isnan(values).any():
        numbers = ~np.isnan(values)
        present = numbers if present is None else present & numbers
    if present is None:
        return values, None
    return values[present], present


def with_gaps(codes: Indices, present: Mask | None, gap: int) -> Indices:
    """The `codes` of the `present` frames, spread out with `gap` in the others."""
    if present is None:
        return codes
    spread = np.full(len(present), gap)
    spread[present] = codes
    return spread


def _encode_integers(runs: list[NDArray[Any]]) -> tuple[NDArray[Any], list[Any]] | None:
    """Labels and codes with no sort, if the states are integers in a short range."""
    filled = [run for run in runs if run.size]
    if any(run.dtype.kind not in "iu" or run.dtype == np.uint64 for run in filled):
        return None
    low = min(int(run.min()) for run in filled)
    high = max(int(run.max()) for run in filled)
    if 0 <= low < _LEAST_SHIFT:
        low = 0
    if high - low > _SPARE_CODES + sum(map(len, runs)):
        return None
    codes = [run.astype(np.intp, copy=False) for run in runs]
    if low:
        codes = [run - low for run in codes]
    return np.arange(low, high + 1), codes


def _state_labels(seen: Any, frames: int) -> NDArray[Any]:
    """The distinct values `seen` as labels, less None and NaN; sorted if they are of one kind."""
    names = [state for state in seen if state is not None and state == state]
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    fractions = [name for name in names if isinstance(name, float) and name % 1]
    if not fractions:
        names = [int(name) if isinstance(name, float) else name for name in names]
    elif len(names) > frames / 2:  # most values never recur
        raise InputError(
            f"the trajectory has values such as {fractions[0]}, which look like coordinates and "
            "not like states: learn_kinetics (--as features) takes those"
        )
    labels = as_names(names)
    return labels if labels.dtype == object else np.sort(labels)


def _encode_names(runs: list[NDArray[Any]]) -> tuple[NDArray[Any], list[Any]]:
    """Labels and codes for any hashable states. None and NaN are missing frames."""
    # Only the first frame of each stay in a state is looked up.
    arrivals = []
    visited = []
    for run in runs:
        changed = np.append(True, run[1:] != run[:-1])[: run.size]
        arrivals.append(np.flatnonzero(changed))
        visited.append(run[changed].tolist())
    try:
        seen = dict.fromkeys(state for states in visited for state in states)
    except TypeError as error:
        raise InputError(f"a state's name must be hashable: {error}") from error

    labels = _state_labels(seen, sum(map(len, runs)))
    code = dict.fromkeys(seen, len(labels))
    code.update((name, i) for i, name in enumerate(labels.tolist()))
    codes = []
    for run, starts, states in zip(runs, arrivals, visited, strict=True):
        stays = np.fromiter(map(code.__getitem__, states), np.intp)
        codes.append(np.repeat(stays, np.diff(starts, append=run.size)))
    return labels, codes


def check_minus_one(minus_one: Any) -> None:
    """Check the keyword that says what −1 means."""
    if minus_one not in (None, "missing", "state"):
        raise InputError(f"minus_one must be 'missing' or 'state', not {minus_one!r}")


def is_minus_one(labels: NDArray[Any]) -> Mask:
    """Which labels are −1, as a number or as its text."""
    if labels.dtype.kind in "if":
        return labels == -1
    return np.array([label in (-1, "-1") for label in labels.tolist()], bool)


def _is_whole(label: Any) -> bool:
    if isinstance(label, str):
        return label.removeprefix("-").isdecimal()
    return isinstance(label, int | float) and label % 1 == 0


def unassigned(labels: NDArray[Any], seen: Mask, minus_one: MinusOne) -> Mask:
    """Which labels mark missing frames. An unexplained −1 beside whole numbers is an error.

    Clustering programs mark noise by −1. As a state it would join every basin.
    """
    check_minus_one(minus_one)
    marks = is_minus_one(labels) & seen
    if minus_one == "missing" or not marks.any():
        return marks
    if minus_one is None and any(map(_is_whole, labels[seen & ~marks].tolist())):
        raise InputError(
            "the states are whole numbers and one is -1, which often marks unassigned frames. "
            'If it does, pass minus_one="missing"; if it is a state, minus_one="state"'
        )
    return np.zeros(len(labels), bool)


def encode(dtrajs: Any, minus_one: MinusOne = None) -> Visits:
    """Number the states of one or many trajectories."""
    given, _, clock = split(dtrajs)
    parts = [present_frames(trajectory) for trajectory in given]
    runs = [values for values, _ in parts]
    if not any(map(len, runs)):
        raise InputError("the trajectories have no frames")
    labels, codes = _encode_integers(runs) or _encode_names(runs)
    gap = len(labels)
    codes = [with_gaps(run, present, gap) for run, (_, present) in zip(codes, parts, strict=True)]
    frames = np.bincount(_joined(codes), minlength=gap + 1)

    for code in np.flatnonzero(unassigned(labels, frames[:-1] > 0, minus_one)):
        codes = [np.where(run == code, gap, run) for run in codes]
        frames[gap] += frames[code]
        frames[code] = 0
    codes = [piece for run in codes for piece in pieces(run, clock)]
    return Visits(labels, codes, frames, clock)


def _joined(runs: list[Indices]) -> Indices:
    """The runs end to end, with no copy of a single one."""
    return runs[0] if len(runs) == 1 else np.concatenate(runs)


def count_transitions(visits: Visits, lag: int) -> Any:
    """A sparse matrix whose entry (x, y) counts the frames in x that are in y `lag` frames on."""
    runs = [run for run in visits.codes if len(run) > lag]
    if not runs:
        longest = max(map(len, visits.codes))
        raise LagTooLong(f"lag = {lag} is too long: the longest trajectory has {longest} frames")
    source = _joined([run[:-lag] for run in runs])
    target = _joined([run[lag:] for run in runs])

    # Missing frames are counted as one more state, whose row and column are then cut off.
    n = len(visits.labels)
    side = n + 1
    cells = side**2
    if cells > max(_DENSE_CELLS, _CELLS_PER_FRAME * len(source)):
        counts = coo_array((np.ones(len(source)), (source, target)), (side, side))
        return counts.tocsr()[:n, :n]

    table = np.zeros(cells, np.intp)
    for tile in tiles(len(source), max(_CHUNK, 4 * cells)):  # each tile costs a whole table
        pairs = source[tile] * side
        pairs += target[tile]
        table += np.bincount(pairs, minlength=cells)
    seen = np.flatnonzero(table > 0)
    return csr_array((table[seen].astype(float), divmod(seen, side)), (side, side))[:n, :n]
