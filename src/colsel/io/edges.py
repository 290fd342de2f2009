"""Read edge lists and (row, column, value) triplets as sparse matrices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, get_index_dtype

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.cells import Table, counts_evenly, stray_names
from colsel.io.files import PathLike, suffix
from colsel.io.layout import is_gap, is_number
from colsel.io.matrices import Column, Matrix, as_names, kept_columns
from colsel.io.tables import PARQUET, read_table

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
    unnamed = names[:1] == [""] and kept[:1] == [0]
    if not chosen and (unnamed or (len(kept) == 4 and counts_evenly(table.column(kept[0])))):
        kept, note = kept[1:], "the first column is taken to number the edges"
    if len(kept) not in (2, 3):
        raise InputError(
            f"{path} has {len(kept)} columns, but an edge list has from, to and perhaps a weight: "
            "name those with --columns"
        )
    ends = [kept[i] for i in named_ends([names[j] for j in kept])] if names and not chosen else []
    return ends + [j for j in kept if j not in ends], note


def _number_nodes(table: Table, ends: list[int]) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The nodes' sorted names and the 2×m positions of the edges' ends among them.

    None unless the columns `ends` are both text or both integers.
    """
    if all(j in table.text for j in ends):
        source, target = (table.text[j] for j in ends)
        labels, ranks = np.unique(np.append(source.words, target.words), return_inverse=True)
        return labels, np.stack([ranks[source.codes], ranks[len(source.words) :][target.codes]])
    if any(j in table.text for j in ends):
        return None
    both = as_names(np.stack([table.column(j) for j in ends]))
    if both.dtype.kind not in "iu":
        return None
    if both.min() < 0 or (last := int(both.max())) > 4 * both.size:
        return np.unique(both, return_inverse=True)
    used = np.zeros(last + 1, bool)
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
    nodes = _number_nodes(table.with_states(path, kept[:2]), kept[:2])
    if nodes is None and suffix(path) not in ARRAY_FORMATS:
        table = read_table(path, **text, as_text=kept[:2])
        nodes = _number_nodes(table.with_states(path, kept[:2]), kept[:2])
    if nodes is None:
        raise InputError(f"{path}: an edge's ends must both be integers, or both be names")
    labels, ends = nodes
    if labels.dtype.kind == "U":
        numbered = np.strings.isdecimal(labels)
        others = np.flatnonzero(~numbered)[:10]
        if not labels[0] or (numbered.any() and others.size and all(map(is_gap, labels[others]))):
            edge, cell = (ends == others[0]).any(axis=0).argmax() + 1, str(labels[others[0]])
            raise InputError(
                f"{path}: edge {edge} lacks one end{f': it has {cell!r}' * bool(cell)}"
            )
        header = None if "header" in text else _text_header(path, table, kept, labels, ends)
        if header is not None:
            text["header"] = header
            return read_edges(path, directed=directed, columns=columns, drop=drop, **text)
    table.require_numbers(path, kept[2:], way_out=False)
    source, target = ends.astype(get_index_dtype(maxval=len(labels)))
    weighted, notes = len(kept) == 3, [*table.notes, note, stray_names(labels)]
    weights = table.numbers[:, kept[2]].astype(float) if weighted else np.ones(len(source))
    if not (finite := np.isfinite(weights)).all():
        raise InputError(f"{path}: edge {finite.argmin() + 1} has the weight {weights[~finite][0]}")
    matrix = coo_array((weights, (source, target)), (len(labels), len(labels))).tocsr()
    if repeats := len(source) - matrix.nnz:
        notes.append(f"{repeats:,} repeated edges are {'added up' if weighted else 'counted once'}")
        matrix.data = matrix.data if weighted else np.ones(matrix.nnz)
    back = matrix.T.tocsr()
    same_pairs = np.array_equal(matrix.indptr, back.indptr) and np.array_equal(
        matrix.indices, back.indices
    )
    if directed is None and weighted:
        heading = table.names[kept[2]].lower().rstrip("s") if table.names else ""
        mutual = matrix.astype(bool).multiply(back.astype(bool))
        directed = heading in _RATES or mutual.sum() > mutual.trace()
    if not directed and (weighted or not same_pairs):
        listings = matrix.astype(bool).astype(float) + back.astype(bool)
        matrix = (matrix + back).multiply(listings.power(-1))
    way = "directed" if directed else "undirected"
    notes.append(f"read {len(source):,} rows as {way} edges{' with weights' * weighted}")
    return Matrix(matrix, labels, labels, tuple(filter(None, notes)))


def _text_header(
    path: Path, table: Table, kept: list[int], labels: NDArray[Any], ends: NDArray[Any]
) -> bool | None:
    """Whether the first line is a header, if the names show that it was read the wrong way."""
    if table.names:
        recurs = any(table.names[j] in labels for j in kept[:2])
        weight_is_named = len(kept) == 3 and not is_number(table.names[kept[2]])
        return False if recurs and not weight_is_named and suffix(path) not in PARQUET else None
    first = labels[ends[:, 0]].tolist()
    if len(kept) == 3 or np.isin(ends[:, 1:], ends[:, 0]).any():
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
    if table.names and columns is None:
        place = {"row": 0, "i": 0, "col": 1, "column": 1, "j": 1}
        places = {j: place.get(table.names[j].lower(), 2) for j in kept}
        kept = sorted(kept, key=places.__getitem__) if len(set(places.values())) == 3 else kept
    positions = as_names(table.numbers[:, kept[:2]]).T
    if len(kept) != 3 or positions.dtype.kind != "i" or positions.min() < 0:
        raise InputError(f"{path} does not have three columns: a row, a column and a value")
    base = min(int(positions.min()), 1)
    rows, width = (int(last) + 1 - base for last in positions.max(axis=1))
    require_memory(8 * max(rows, width), f"{path}, {rows:,}×{width:,},", "use --format edges")
    matrix = coo_array((table.numbers[:, kept[2]], tuple(positions - base)), (rows, width))
    note = f"read as (row, column, value), counting from {base}; results count from 0"
    return Matrix(matrix, notes=(*table.notes, note))
