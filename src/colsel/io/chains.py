"""Read a chain from any file, and work out what the file's numbers mean."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Table, counts_evenly
from colsel.io.edges import named_ends, read_edges
from colsel.io.files import PathLike, suffix
from colsel.io.landscapes import read_barriers, read_pathsample
from colsel.io.matrices import (
    Matrix,
    as_names,
    choose_array,
    kept_columns,
    read_matrix,
    table_to_matrix,
)
from colsel.io.results import from_arrays
from colsel.io.tables import read_table
from colsel.io.trajectories import TIMES, Runs, as_paths, read_runs, runs_in_arrays, runs_in_table
from colsel.markov import Chain, chain_from_counts
from colsel.markov.build.matrices import summing_axis

KINDS = ("rates", "probabilities", "counts", "graph", "trajectories")
_PATHSAMPLE = ("min.data", "ts.data", "min.data.gz", "ts.data.gz")
_TABLE_OPTIONS = ("columns", "drop", "row_names")


def read_chain(
    paths: PathLike | Sequence[PathLike],
    *,
    kind: str | None = None,
    lag: float | None = None,
    dt: float | None = None,
    temperature: float | None = None,
    reversibilize: bool = False,
    **options: Any,
) -> Chain:
    """Read a matrix, an edge list, trajectories, a PATHSAMPLE folder or `barriers` rates.

    The chain's `notes` say how the file was understood. A file that fits two meanings is an error
    that asks for `kind`.

    Args:
        paths: A file or a folder; or several files of trajectories.
        kind: "rates", "probabilities", "counts", "graph" or "trajectories".
        lag: The frames between counted pairs of a trajectory, or the time step of a matrix of
            probabilities or counts. 1 by default.
        dt: The time between frames.
        temperature: kT, for a PATHSAMPLE folder.
        reversibilize: As for `Chain.from_rates`.
        **options: Those of `read_matrix`. `format="edges"` marks an edge list.
    """
    given = {"lag": lag, "dt": dt, "temperature": temperature, "reversibilize": reversibilize}
    return read_chain_and_runs(as_paths(paths), kind, **given, **options)[0]  # type: ignore[arg-type]


def read_chain_and_runs(
    paths: list[Path],
    kind: str | None,
    *,
    lag: float | None,
    dt: float | None,
    temperature: float | None,
    reversibilize: bool,
    **options: Any,
) -> tuple[Chain, list[Any] | None]:
    """`read_chain`, and the trajectories if the files hold any."""
    if kind not in (None, *KINDS):
        raise InputError(f"kind must be one of {KINDS}, not {kind!r}")
    path = paths[0]
    content: Chain | Runs | None = None
    if len(paths) == 1 and (path.is_dir() or path.name in _PATHSAMPLE):
        if temperature is None:
            raise InputError(f"{path} is read as PATHSAMPLE data, which needs --temperature")
        content = read_pathsample(path if path.is_dir() else path.parent, temperature)
    elif temperature is not None:
        raise InputError(f"--temperature is for a PATHSAMPLE folder, which {path} is not")
    elif len(paths) > 1 or kind == "trajectories":
        if kind not in (None, "trajectories"):
            raise InputError(f"only trajectories can come in several files, not {kind}")
        content = _read_many(paths, kind, options)
    elif suffix(path) in (".rts", ".bar") and kind in (None, "rates"):
        content = read_barriers(path, reversibilize=reversibilize, **options)
    found: Any = _read_one(path, kind, options) if content is None else content
    step = (1 if lag is None else lag) * (1 if dt is None else dt)
    if isinstance(found, tuple):
        runs, notes = found
        chain = Chain.from_trajectories(
            runs,
            1 if lag is None else lag,  # type: ignore[arg-type]
            dt=1.0 if dt is None else dt,
        )
        what = "1 trajectory" if len(runs) == 1 else f"{len(runs):,} trajectories"
        notes.append(f"read as {what} of {sum(map(len, runs)):,} frames, at lag {lag or 1:g}")
        return dataclasses.replace(chain, notes=(*notes, *chain.notes)), runs
    timed = lag is not None or dt is not None
    if isinstance(found, Matrix):
        found = _matrix_chain(path, found, kind, step, timed, reversibilize)
    if timed and found.lag != step:
        raise InputError(
            f"--lag and --dt are for trajectories, probabilities and counts, not {path}"
        )
    return found, None


def _read_many(paths: list[Path], kind: str | None, options: dict[str, Any]) -> Runs:
    runs, notes = read_runs(paths, **options)
    if kind is None and any(note.startswith("each of") for note in notes):
        raise _ambiguous(
            paths[0],
            "several trajectories",
            "--as trajectories",
            "frames of features",
            "--as features",
        )
    return runs, notes


def _ambiguous(
    path: Path, first: str, first_flag: str, second: str, second_flag: str
) -> InputError:
    return InputError(
        f"{path} could hold {first} or {second}: say which, with {first_flag} or {second_flag}"
    )


def _read_one(path: Path, kind: str | None, options: dict[str, Any]) -> Chain | Matrix | Runs:
    """What the file holds, going by its shape."""
    format = options.get("format") or ("triplets" if suffix(path) == ".sparse" else None)
    picking = any(options.get(name) not in (None, ()) for name in _TABLE_OPTIONS)
    if format == "triplets" or (suffix(path) in ARRAY_FORMATS and picking):
        matrix = read_matrix(path, **options)
        return ([matrix.values[:, 0]], []) if matrix.values.shape[1] == 1 else matrix
    if suffix(path) in ARRAY_FORMATS:
        arrays = read_arrays(path, options.get("variable"))
        if "colsel" in arrays:
            return _saved_chain(path, from_arrays(path, arrays))
        if kind is None and all(sum(n > 1 for n in x.shape) < 2 for x in arrays.values()):
            return runs_in_arrays(path, arrays)
        values, notes = choose_array(path, arrays, 2)
        if format != "edges":
            return Matrix(values, notes=notes)
        return read_edges(path, directed=_directed(kind), table=Table(values))
    columns, drop, row_names = (
        options.get("columns"),
        options.get("drop", ()),
        options.get("row_names"),
    )
    text = {
        name: options[name] for name in options.keys() - {*_TABLE_OPTIONS, "format", "variable"}
    }
    table = read_table(path, **text)
    kept = kept_columns(table, columns, drop)
    shape = format or _table_shape(path, table, kept, kind, row_names is not None)
    if shape == "trajectories":
        return runs_in_table(path, table, columns, drop)
    if shape == "edges":
        picked = {"columns": columns, "drop": drop}
        return read_edges(path, directed=_directed(kind), table=table, **picked, **text)
    first_names_rows = len(kept) == len(table.numbers) + 1 and kept[0] in table.text
    if row_names is None and first_names_rows:
        table = dataclasses.replace(
            table, notes=(*table.notes, "the first column names the states")
        )
        row_names = kept[0]
    return table_to_matrix(path, table, columns, drop, row_names)


def _directed(kind: str | None) -> bool | None:
    return None if kind is None else kind != "graph"


def _saved_chain(path: Path, result: Any) -> Chain:
    chain = getattr(getattr(result, "model", result), "full", result)
    if not isinstance(chain, Chain):
        raise InputError(f"{path} holds a {type(result).__name__}, not a chain")
    return chain


def _table_shape(path: Path, table: Table, kept: list[int], kind: str | None, named: bool) -> str:
    """Whether the table is a "table" of all pairs, a list of "edges" or "trajectories"."""
    rows, width = len(table.numbers), len(kept)
    names = [table.names[j] for j in kept] if table.names else []
    if not kept:
        raise InputError(f"{path} has no columns left to use")
    if kind is None and (width == 1 or (rows == 1 and width > 3)):
        return "trajectories"
    if named_ends(names):
        return "edges"
    if kind is None and width == 2 and any(name.lower() in TIMES for name in names):
        return "trajectories"
    if kind is None and kept[-1] in table.text and any(name.lower() in TIMES for name in names):
        raise InputError(f"{path} has times and several columns: name the states' with --columns")
    ends = [as_names(table.column(j)) for j in kept[:2]]
    joins = 2 <= width <= 4 and all(end.dtype.kind != "f" for end in ends)
    joins &= width < 4 or counts_evenly(ends[0])
    labelled = width == rows + 1 and (named or kept[0] in table.text or names[:1] == [""])
    if (width == rows or labelled) and not set(kept[labelled:]) & set(table.text):
        numbers = table.numbers[:, kept[labelled:]]
        diagonal = numbers.diagonal()
        symmetric = np.array_equal(numbers, numbers.T) if joins else True
        if labelled or symmetric or not diagonal.any() or np.ptp(numbers.sum(axis=1)) < 1e-3:
            return "table"
        if diagonal.max() < 0 or kind == "counts":
            return "table"
        raise _ambiguous(path, "a matrix", "--format table", "an edge list", "--format edges")
    if kind is None and width == 2 and counts_evenly(table.column(kept[0])):
        if names[:1] == [""]:
            return "trajectories"
        raise _ambiguous(path, "times and states", "--as trajectories", "edges", "--as graph")
    start = list(zip(*(table.column(j)[:1000].tolist() for j in kept[:4]), strict=True))
    if kind is None and joins and 2 * len(set(start)) < len(start):  # edges seldom repeat
        raise _ambiguous(path, "trajectories", "--as trajectories", "edges", "--as graph")
    if joins or (kind == "graph" and width <= 4):
        return "edges"
    return "table"


def _labels(matrix: Matrix) -> tuple[Any, Any]:
    """The values with their columns in the order of their rows, and the states' names."""
    values, rows, columns = matrix.values, matrix.row_labels, matrix.column_labels
    if rows is not None and columns is not None and rows is not columns:
        place = {name: j for j, name in enumerate(columns.tolist())}
        if set(names := rows.astype(str).tolist()) == set(place):
            values = values[:, [place[name] for name in names]]
    labels = columns if rows is None else rows
    if labels is not None and labels.dtype.kind == "U" and np.strings.isdecimal(labels).all():
        numbers = [int(name) for name in labels.tolist()]
        labels = np.array(numbers) if list(map(str, numbers)) == labels.tolist() else labels
    return values, labels


def _infer_kind(path: Path, moves: Any, stays: Any, timed: bool) -> str:
    if summing_axis(moves, stays, 0):
        return "rates"
    if summing_axis(moves, stays, 1):
        if stays.any() or timed:
            return "probabilities"
        raise _ambiguous(path, "probabilities", "--as probabilities", "rates", "--as rates")
    sums = (moves.sum(axis=axis) + stays for axis in (0, 1))
    if stays.min() >= 0 and any(abs(total - 1).max() < 0.1 for total in sums):
        nearly = "probabilities, whose rows do not quite sum to 1,"
        raise _ambiguous(path, nearly, "--as counts", "rates", "--as rates")
    whole = not (moves.data % 1).any() and not (stays % 1).any()
    if whole and stays.max() > 1 and stays.min() >= 0:
        if timed:
            return "counts"
        raise _ambiguous(path, "counts of transitions", "--as counts", "rates", "--as rates")
    return "rates" if (moves != moves.T).nnz else "graph"


def _matrix_chain(
    path: Path, matrix: Matrix, kind: str | None, lag: float, timed: bool, reversibilize: bool
) -> Chain:
    rows, width = matrix.values.shape
    if rows != width:
        raise InputError(
            f"{path} has {rows:,} rows and {width:,} columns, so it is not a square matrix: for "
            "other contents give --as trajectories, --as features or --format edges"
        )
    values, labels = _labels(matrix)
    values, notes = as_matrix(values, str(path)), list(matrix.notes)
    require_finite(values, path.name)
    if values.dtype.kind == "c":
        raise InputError(f"{path} holds complex numbers, which no chain has")
    stays = values.diagonal().astype(float)
    moves = csr_array(values, dtype=float) - diags_array(stays)
    if moves.nnz and moves.data.max() < 0 and summing_axis(-moves, -stays, 0):
        values, moves, stays = -values, -moves, -stays
        notes.append("the matrix is a Laplacian, so its negative is used")
    kind = kind or _infer_kind(path, moves, stays, timed)
    total = int(kind == "probabilities")
    if kind in ("rates", "probabilities") and summing_axis(moves, stays, total) == "columns":
        values = values.T
        notes.append(f"the columns sum to {total}, so the matrix is taken as column = from")
    elif kind == "rates" and not summing_axis(moves, stays, 0):
        values = values if stays.any() else values - diags_array(moves.sum(axis=1))
        notes.append("row = from is assumed, and the diagonal is rebuilt")
    if kind == "rates":
        chain = Chain.from_rates(values, labels=labels, reversibilize=reversibilize)
    elif kind == "probabilities":
        chain = Chain.from_transition_matrix(
            values, lag, labels=labels, reversibilize=reversibilize
        )
    elif kind == "counts":
        chain = chain_from_counts(values, lag, labels=labels)
    else:
        chain = Chain.from_graph((moves + moves.T) / 2 if reversibilize else values, labels=labels)
    what = {"graph": "a graph, with every node weighing the same", "rates": "rates"}
    notes.append(f"read as {what.get(kind, f'transition {kind} at lag {lag:g}')}")
    return dataclasses.replace(chain, notes=(*notes, *chain.notes))
