"""Read edge lists and (row, column, value) triplets as sparse matrices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.files import PathLike, suffix
from colsel.io.layout import is_number
from colsel.io.matrices import Column, Matrix, as_names, kept_columns
from colsel.io.tables import Table, counts_evenly, read_table

_SOURCES = {"from", "source", "src", "start", "origin", "fromnodeid", "node1", "u", "i"}
_TARGETS = {"to", "target", "dst", "end", "destination", "tonodeid", "node2", "v", "j"}
_RATES = {"rate", "k", "probability", "count"}


def named_ends(names: Sequence[Any]) -> list[int]:
    """The positions of the names that mean from and to, if both are there."""
    lower = [str(name).lower() for name in names]
    ends = [[i for i, name in enumerate(lower) if name in words] for words in (_SOURCES, _TARGETS)]
    return [ends[0][0], ends[1][0]] if all(ends) else []


def _edge_columns(path: Path, table: Table, kept: list[int], chosen: bool) -> tuple[list[int], str]:
    """The positions of from, to and any weight; and a note if a column was passed over."""
    note, names = "", table.names or []
    numbered = len(kept) == 4 or (names[:1] == [""] and kept[0] == 0)
    if not chosen and numbered and counts_evenly(table.column(kept[0])):
        kept, note = kept[1:], "the first column is taken to number the edges"
    if len(kept) not in (2, 3):
        raise InputError(
            f"{path} has {len(kept)} columns, but an edge list has from, to and perhaps a weight: "
            "name those with --columns"
        )
    ends = [kept[i] for i in named_ends([names[j] for j in kept])] if names and not chosen else []
    return ends + [j for j in kept if j not in ends], note


def _number_nodes(ends: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted names of the nodes, and the 2×m positions of the edges' ends among them."""
    both = np.stack(ends)
    if both.dtype.kind == "U":
        order: dict[str, int] = {}
        codes = np.array([order.setdefault(name, len(order)) for name in both.ravel().tolist()])
        labels, ranks = np.unique(list(order), return_inverse=True)
        return labels, ranks[codes].reshape(both.shape)
    if both.min() < 0 or both.max() > 4 * both.size:
        return np.unique(both, return_inverse=True)
    used = np.zeros(both.max() + 1, bool)
    used[both] = True
    return np.flatnonzero(used), both if used.all() else (used.cumsum() - 1)[both]


def read_edges(
    path: PathLike,
    *,
    directed: bool | None = None,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    table: Table | None = None,
    **text: Any,
) -> Matrix:
    """Read rows of (from, to) or (from, to, weight) as a sparse matrix, with the nodes' names.

    Args:
        path: A text or Parquet table.
        directed: By default, edges have a direction only if they have weights and some pair is
            listed both ways, or the weights' header calls them rates.
        columns: The columns that hold from, to and the weight, if there are others.
        drop: The columns to leave out.
        table: The file's table, if it has been read already.
        **text: As for `read_matrix`.
    """
    path = Path(path)
    table = table or read_table(path, **text)
    kept, note = _edge_columns(path, table, kept_columns(table, columns, drop), columns is not None)
    ends = [as_names(table.column(j)) for j in kept[:2]]
    kinds = [end.dtype.kind for end in ends]
    if kinds != ["i", "i"] and kinds != ["U", "U"]:
        if suffix(path) not in ARRAY_FORMATS:
            table = read_table(path, **text, as_text=kept[:2])
        ends = [table.column(j).astype(str) for j in kept[:2]]
    if ends[0].dtype.kind == "U":
        if (empty := np.flatnonzero((ends[0] == "") | (ends[1] == ""))).size:
            raise InputError(f"{path}: edge {empty[0] + 1} lacks the name of one end")
        if "header" not in text and (header := _text_header(path, table, kept, ends)) is not None:
            given = {"directed": directed, "columns": columns, "drop": drop}
            return read_edges(path, header=header, **given, **text)  # type: ignore[arg-type]
    table.require_numbers(path, kept[2:], way_out=False)
    labels, (source, target) = _number_nodes(ends)
    weighted, notes = len(kept) == 3, [*table.notes, note]
    weights = table.numbers[:, kept[2]].astype(float) if weighted else np.ones(len(source))
    matrix = coo_array((weights, (source, target)), (len(labels), len(labels))).tocsr()
    if repeats := len(source) - matrix.nnz:
        notes.append(f"{repeats:,} repeated edges are {'added up' if weighted else 'counted once'}")
        matrix.data = matrix.data if weighted else np.ones(matrix.nnz)
    mutual = matrix.astype(bool).multiply(matrix.T.astype(bool))
    if directed is None:
        called_rates = (
            weighted and table.names and table.names[kept[2]].lower().rstrip("s") in _RATES
        )
        directed = weighted and bool(called_rates or mutual.sum() > mutual.trace())
    if not directed:
        matrix = matrix + matrix.T
        matrix -= matrix.multiply(mutual) / 2
    way = "directed" if directed else "undirected"
    notes.append(f"read {len(source):,} rows as {way} edges{' with weights' * weighted}")
    return Matrix(matrix, labels, labels, tuple(filter(None, notes)))


def _text_header(path: Path, table: Table, kept: list[int], ends: list[Any]) -> bool | None:
    """Whether the first line is a header, if the names show that it was read the wrong way."""
    if table.names:
        recurs = any((end == table.names[j]).any() for j in kept[:2] for end in ends)
        weight_is_named = len(kept) == 3 and not is_number(table.names[kept[2]])
        return False if recurs and not weight_is_named else None
    first = [str(end[0]) for end in ends]
    if len(kept) == 3 or any((end[1:] == name).any() for end in ends for name in first):
        return None
    if not named_ends(first):
        raise InputError(
            f"{path} starts with {first[0]!r} and {first[1]!r}, which no other edge names: "
            "say whether that line is a header, with --header or --no-header"
        )
    return True


def read_triplets(
    path: PathLike,
    *,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    **text: Any,
) -> Matrix:
    """Read rows of (row, column, value). Positions count from 1, unless one of them is 0."""
    path = Path(path)
    table = read_table(path, **text)
    kept = kept_columns(table, columns, drop)
    table.require_numbers(path, kept)
    positions = as_names(table.numbers[:, kept[:2]]).T
    if len(kept) != 3 or positions.dtype.kind != "i" or positions.min() < 0:
        raise InputError(f"{path} does not have three columns: a row, a column and a value")
    base = min(int(positions.min()), 1)
    rows, width = (int(last) + 1 - base for last in positions.max(axis=1))
    require_memory(8 * max(rows, width), f"{path}, {rows:,}×{width:,},", "use --format edges")
    matrix = coo_array((table.numbers[:, kept[2]], tuple(positions - base)), (rows, width))
    note = f"read as (row, column, value), counting from {base}; results count from 0"
    return Matrix(matrix, notes=(*table.notes, note))
