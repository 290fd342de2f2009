"""Edge lists and (row, column, value) triplets as sparse matrices."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, get_index_dtype

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.cells import Reading, Table, as_names, counts_evenly, stray_names
from colsel.io.files import file_format
from colsel.io.layout import is_gap, is_number
from colsel.io.matrices import Matrix, require_numbers
from colsel.io.tables import asks_for_header, read_table

EDGE_FORMATS = ("edges", "sym", "asym", "bip")
_HEADINGS = {
    "from": r"(state)?(from|source|src|start|origin)(state|node)?(id)?|(node|state)[1ai]|u|i",
    "to": r"(state)?(to|target|dst|end|dest(ination)?)(state|node)?(id)?|(node|state)[2bj]|v|j",
    "forward": r"(k|rate)(f|fwd|forward|on|\+|plus|ij)|(forward|fwd)(rate)?",
    "backward": r"(k|rate)(r|b|rev|reverse|back(ward)?|bwd|off|-|minus|ji)|(reverse|back).*",
    "rates": r"k|(transition)?rates?(const(ant)?)?(per.*|hz|1?/?[fpnuµm]?s(\^?-1)?)?",
    "probabilities": r"(transition)?prob(ability|abilities)?",
    "counts": r"(transition)?counts?",
    "number": r"|unnamed:0|(edge)?(id|no\.?|number|index)",
}


def _meaning(heading: str) -> str | None:
    """What a column of an edge list holds, by its heading without blanks and units."""
    bare = re.sub(r"[(\[].*|[\s_]", "", heading.lower())
    return next((name for name, words in _HEADINGS.items() if re.fullmatch(words, bare)), None)


def named_ends(names: Sequence[str]) -> list[int]:
    """The positions of the names that mean from and to, if both are there."""
    meanings = list(map(_meaning, names))
    return [meanings.index("from"), meanings.index("to")] if {"from", "to"} <= {*meanings} else []


def _edge_columns(path: Path, table: Table, how: Reading) -> list[int]:
    """The positions of from, to and any weight; or of from, to and the rates forth and back."""
    kept = table.kept(path, how)
    if table.names and how.columns is None:
        ends = [kept[i] for i in named_ends([table.names[j] for j in kept])]
        others = [j for j in kept if j not in ends]
        if len(kept) > 2:  # pass over the edges' numbers and times
            clocks = table.clocks()
            others = [j for j in others if _meaning(table.names[j]) != "number" and j not in clocks]
        if ends:  # and over remarks, and all else if the weight is named
            words = [
                j
                for j in others
                if j in table.text and not any(map(is_number, table.text[j].words))
            ]
            weights = [j for j in others if table.names[j].lower() == "weight"]
            others = weights or [j for j in others if j not in words]
        kept = ends + others
    meanings = [_meaning(table.heading(j)) for j in kept[2:]]
    if meanings == ["backward", "forward"]:
        return [*kept[:2], kept[3], kept[2]]
    paired = len(kept) == 4 and (meanings == ["forward", "backward"] or how.columns is not None)
    if len(kept) in (2, 3) or paired:
        return kept
    ways = "name those with --columns"
    if len(kept) == 4:
        skipped = 0 if counts_evenly(table.column(kept[0])) and not table.names else 3
        three = table.typed([j for j in kept if j != kept[skipped]])
        ways = f"say which, with --columns {three} or --columns {table.typed(kept)}"
    raise InputError(
        f"{path} has {len(kept)} columns, but an edge list has from, to and perhaps a weight, or "
        f"from, to and the rates forth and back: {ways}"
    )


def _number_nodes(table: Table, ends: list[int]) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The nodes' sorted names and the 2×m positions of the edges' ends among them.

    None unless the columns `ends` are both text or both integers.
    """
    if all(j in table.text for j in ends):
        source, target = (table.text[j] for j in ends)
        labels, ranks = np.unique(np.append(source.words, target.words), return_inverse=True)
        return labels, np.stack([ranks[source.codes], ranks[len(source.words) :][target.codes]])
    both = as_names(np.stack([table.numbers[:, j] for j in ends]))
    if any(j in table.text for j in ends) or both.dtype.kind not in "iu":
        return None
    if table.declared == "bip":  # each side is numbered on its own
        both = np.array([["left "], ["right "]]) + both.astype(str)
    if both.dtype.kind == "U" or both.min() < 0 or both.max() > 4 * both.size:
        return np.unique(both, return_inverse=True)
    # Small numbers need no sort.
    used = np.zeros(both.max() + 1, bool)
    used[both] = True
    return np.flatnonzero(used), both if used.all() else (used.cumsum() - 1)[both]


def _check_names(
    path: Path, table: Table, kept: list[int], labels: NDArray[Any], ends: NDArray[Any]
) -> bool | None:
    """Whether the first line is a header, if the nodes' names show that it was misjudged."""
    if table.names:
        recurs = any(table.names[j] in labels for j in kept[:2])
        weight_is_named = len(kept) > 2 and not is_number(table.names[kept[2]])
        return False if recurs and not weight_is_named else None
    if not set(kept) <= set(table.text) or np.isin(ends[:, 1:], ends[:, 0]).any():
        return None
    first = [str(table.column(j)[0]) for j in kept]
    if not named_ends(first):
        raise asks_for_header(path, first)
    return True


def _weights(path: Path, table: Table, position: int) -> NDArray[Any]:
    if position in table.text or position in table.gaps:
        raise InputError(f"{path}: {table.fault(position)}")
    weights = table.numbers[:, position].astype(float)
    faulty = np.flatnonzero(~np.isfinite(weights))
    if faulty.size:
        raise InputError(f"{path}: edge {faulty[0] + 1} has the weight {weights[faulty[0]]}")
    return weights


def edge_matrix(
    path: Path, table: Table, how: Reading, directed: bool | None = None
) -> tuple[Matrix, str | None]:
    """The weights between named nodes, and the kind of chain that their heading declares."""
    # Number the nodes. If only some of their names are integers, all are read as text.
    kept = _edge_columns(path, table, how)
    is_text = file_format(path) not in (*ARRAY_FORMATS, ".parquet")
    nodes = _number_nodes(table.with_states(path, kept[:2], how), kept[:2])
    if nodes is None and is_text:
        table = read_table(path, how, as_text=kept[:2])
        nodes = _number_nodes(table.with_states(path, kept[:2], how), kept[:2])
    if nodes is None:
        raise InputError(f"{path}: an edge's ends must both be integers, or both be names")
    labels, ends = nodes
    if labels.dtype.kind == "U":
        others = np.flatnonzero(~np.strings.isdecimal(labels))
        if not labels[0] or (0 < len(others) < len(labels) and all(map(is_gap, labels[others]))):
            edge = (ends == others[0]).any(axis=0).argmax() + 1
            raise InputError(f"{path}: edge {edge} lacks one end: it has '{labels[others[0]]}'")
        if is_text and how.header is None and not table.declared:
            header = _check_names(path, table, kept, labels, ends)
            if header is not None:
                how = replace(how, header=header)
                return edge_matrix(path, read_table(path, how), how, directed)

    # Add up the weights. A fourth column is the way back.
    weighted = len(kept) > 2
    rows = len(table.numbers)
    weights = np.concatenate([_weights(path, table, j) for j in kept[2:]] or [np.ones(rows)])
    kind = _meaning(table.heading(kept[2])) if weighted else None
    if len(kept) == 4:
        ends = np.hstack([ends, ends[::-1]])
    if len(kept) == 4 or kind in ("forward", "backward"):
        kind = "rates"
    kind = kind if kind in ("rates", "probabilities", "counts") else None
    ends = ends.astype(get_index_dtype(maxval=len(labels)))
    matrix = coo_array((weights, tuple(ends)), (len(labels), len(labels))).tocsr()
    notes = [*table.notes, *stray_names(labels)]
    if table.names and len(kept) < len(table.names):
        notes.append(f"the edges are in the columns {table.typed(kept)}")
    if repeats := len(weights) - matrix.nnz:
        notes.append(f"{repeats:,} repeated edges are {'added up' if weighted else 'counted once'}")
        matrix.data = matrix.data if weighted else np.ones(matrix.nnz)

    # An undirected edge may be listed once or both ways.
    listed = matrix.astype(bool)
    if directed is None and (kind or table.declared in ("sym", "asym", "bip")):
        directed = table.declared not in ("sym", "bip")
    elif directed is None and weighted:
        mutual = listed.multiply(listed.T)
        directed = mutual.sum() > mutual.trace()
    if not directed and weighted:
        matrix = (matrix + matrix.T).multiply((listed.astype(float) + listed.T).power(-1))
    elif not directed:
        matrix = matrix.maximum(matrix.T)
    way = "directed edges" if directed else "undirected edges"
    notes.append(f"read {rows:,} rows as {way}{' with weights' if weighted else ''}")
    return Matrix(matrix, labels, labels, tuple(notes)), kind


def triplet_matrix(path: Path, table: Table, how: Reading) -> Matrix:
    """Rows of (row, column, value). Positions count from 1, unless one of them is 0."""
    kept = table.kept(path, how)
    require_numbers(path, table, kept, how)
    place = {"row": 0, "i": 0, "col": 1, "column": 1, "j": 1}
    places = {j: place.get(table.heading(j).lower(), 2) for j in kept}
    if how.columns is None and len(set(places.values())) == 3:
        kept.sort(key=places.__getitem__)
    positions = as_names(table.numbers[:, kept[:2]]).T
    if len(kept) != 3 or positions.dtype.kind != "i" or positions.min() < 0:
        raise InputError(f"{path} does not have three columns: a row, a column and a value")
    base = min(int(positions.min()), 1)
    rows, width = (int(last) + 1 - base for last in positions.max(axis=1))
    require_memory(8 * max(rows, width), f"{path}, {rows:,}×{width:,},", "use --format edges")
    matrix = coo_array((table.numbers[:, kept[2]], tuple(positions - base)), (rows, width))
    note = f"read as (row, column, value), counting from {base}; results count from 0"
    return Matrix(matrix, notes=(*table.notes, note))
