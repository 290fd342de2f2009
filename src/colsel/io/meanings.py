"""Work out what a table or a square matrix says of a chain, or ask if two meanings fit."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from colsel._base.checks import as_matrix, require_finite
from colsel._base.clock import is_time_heading
from colsel._base.errors import InputError
from colsel.io.cells import Reading, Table, as_names, counts_evenly
from colsel.io.edges import EDGE_FORMATS, named_ends
from colsel.io.files import suffix
from colsel.io.matrices import Matrix, names_column, shares_names
from colsel.io.trajectories import STATE_HEADINGS
from colsel.markov import Chain, chain_from_counts
from colsel.markov.build.matrices import summing_axis
from colsel.markov.build.tables import square_table
from colsel.markov.network import changed

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_HEAVY = 0.1  # a diagonal with this share of the other entries' sum is too much to discard unasked
_WORDS = {
    "--as counts": "counts of transitions",
    "--as features": "frames of features",
    "--as graph": "the edges of a graph",
    "--format edges": "a list of edges",
    "--format table": "a matrix",
}


def ambiguous(path: Path, *flags: str) -> InputError:
    """The error that names each reading of `path`, and the option for it."""
    readings = " or ".join(_WORDS.get(flag, flag.split()[-1]) for flag in flags)
    return InputError(f"{path} could hold {readings}: say which, with {' or '.join(flags)}")


def table_shape(path: Path, table: Table, how: Reading, kind: str | None) -> str:
    """Whether the table is a "table" of all pairs, a list of "edges" or "trajectories"."""
    # First what the file says of itself.
    kept = table.kept(path, how)
    names = [table.heading(j) for j in kept]
    if names_column(table) is not None:
        return "table"
    if table.index is not None and shares_names(table.index, names):
        return "table"
    if table.declared in EDGE_FORMATS or named_ends(names) or suffix(path) == ".edgelist":
        return "edges"
    if kind is None and (len(kept) == 1 or any(map(is_time_heading, names))):
        return "trajectories"

    # Then its content.
    rows = len(table.numbers)
    if kind is None and rows == 1 and len(kept) > 3:
        return "trajectories"
    first_names_rows = how.row_names is not None or kept[0] in table.text
    if first_names_rows and len(kept) == rows + 1 and not set(kept[1:]) & set(table.text):
        return "table"
    if table.names and not names[0]:
        kept = kept[1:] or kept
    if kind is None and STATE_HEADINGS.intersection(map(str.lower, names)):
        return "trajectories"
    ends = [as_names(table.column(j)) for j in kept[:2]]
    joins = 2 <= len(kept) <= 4 and all(end.dtype.kind != "f" for end in ends)
    if len(kept) == rows and not set(kept) & set(table.text):
        numbers = table.numbers[:, kept] if joins else np.zeros((1, 1))
        balanced = np.array_equal(numbers, numbers.T) or np.ptp(numbers.sum(axis=1)) < 1e-3
        if balanced or numbers.diagonal().max() <= 0 or kind == "counts" or rows == 4:
            return "table"
        raise ambiguous(path, "--format table", "--format edges")
    if kind is None and len(kept) == 1:
        return "trajectories"
    if kind is None and len(kept) == 2 and counts_evenly(table.column(kept[0])):
        raise ambiguous(path, "--as trajectories", "--as graph")
    start = list(zip(*(table.column(j)[:1000].tolist() for j in kept[:4]), strict=True))
    if kind is None and joins and 2 * len(set(start)) < len(start):  # edges seldom repeat
        raise ambiguous(path, "--as trajectories", "--as graph")
    return "edges" if joins or (kind == "graph" and len(kept) <= 4) else "table"


def _sums_to_one(moves: Any, stays: Any) -> str | None:
    """Whether the "rows" or the "columns" sum to 1, but for the empty ones of absorbing states."""
    found = summing_axis(moves, stays, 1)
    for axis, rows in (("rows", moves), ("columns", moves.T)):
        empty = (rows.sum(axis=1) == 0) & (stays == 0)
        if not found and 0 < empty.mean() < 1 and summing_axis(rows, stays + empty, 1) == "rows":
            found = axis
    return found


def _infer_kind(path: Path, moves: Any, stays: Any, timed: bool) -> str:
    if summing_axis(moves, stays, 0):
        return "rates"
    whole = not (moves.data % 1).any() and not (stays % 1).any()
    if _sums_to_one(moves, stays) or (not whole and _sums_to_one(moves / 100, stays / 100)):
        if stays.any() or timed:
            return "probabilities"
        raise ambiguous(path, "--as probabilities", "--as rates")
    other = "rates" if (moves != moves.T).nnz else "graph"
    if stays.min() < 0:
        return other
    # Probabilities that were rounded too far can still be read as counts.
    if any(abs(moves.sum(axis=axis) + stays - 1).max() < 0.1 for axis in (0, 1)):
        raise ambiguous(path, "--as counts", "--as rates")
    # Only counts have a use for a diagonal, but a graph may have a loop at each node.
    if not np.isin(stays, [0, 1]).all() and (whole or stays.sum() > _HEAVY * moves.sum()):
        if timed:
            return "counts"
        raise ambiguous(path, "--as counts", f"--as {other}")
    return other


def _numbered(names: Any) -> Any:
    """`names`, as integers if they all spell one: a header is text even when it holds numbers."""
    if names is None or names.dtype.kind != "U":
        return names
    spelled = [name.removesuffix(".0") for name in names.tolist()]
    return np.array(spelled).astype(int) if all(map(_INTEGER.fullmatch, spelled)) else names


def _by_label(path: Path, matrix: Matrix) -> tuple[Any, Any, tuple[str, ...]]:
    """The square matrix with its columns matched to its rows, the states' names, and notes."""
    values = matrix.values
    rows = _numbered(matrix.row_labels)
    columns = _numbered(matrix.column_labels)
    if rows is not None and columns is not None and not np.array_equal(rows, columns):
        import pandas as pd

        if not set(rows.astype(str)) & set(columns.astype(str)) and 0 not in (rows[0], columns[0]):
            raise InputError(
                f"the rows of {path}, such as '{rows[0]}', and its columns, such as "
                f"'{columns[0]}', share no name. If they are the same states in one order, leave "
                "out the rows' names, as with --drop 0"
            )
        return square_table(pd.DataFrame(values, rows, columns), path.name)
    if values.shape[0] != values.shape[1]:
        raise InputError(
            f"{path} has {values.shape[0]:,} rows and {values.shape[1]:,} columns, so it is not a "
            "square matrix: for other contents give --as trajectories, --as features or "
            "--format edges"
        )
    return values, columns if rows is None else rows, ()


def matrix_chain(
    path: Path,
    matrix: Matrix,
    kind: str | None,
    lag: float | None,
    reversibilize: bool,
    minus_one: Any = None,
    reversible: bool | None = None,
) -> Chain:
    """The chain in a matrix of the given `kind`, or of the only kind that fits."""
    values, labels, matched = _by_label(path, matrix)
    values = as_matrix(values, str(path))
    require_finite(values, path.name)
    if values.dtype.kind == "c":
        raise InputError(f"{path} holds complex numbers, which no chain has")
    notes = [*matrix.notes, *matched]
    stays = values.diagonal().astype(float)
    moves = csr_array(values, dtype=float) - diags_array(stays)

    # Bring the matrix to the library's conventions: its sign, its scale, and row = from.
    scale = 1.0
    if moves.nnz and moves.data.max() < 0 and summing_axis(-moves, -stays, 0):
        scale = -1.0
        notes.append("the matrix is a Laplacian, so its negative is used")
    kind = kind or _infer_kind(path, scale * moves, scale * stays, lag is not None)
    if kind == "probabilities" and _sums_to_one(moves / 100, stays / 100):
        scale = 0.01
        notes.append("the probabilities are in percent")
    if scale != 1:
        values, moves, stays = (scale * part for part in (values, moves, stays))
    total = int(kind == "probabilities")
    axis = _sums_to_one(moves, stays) if total else summing_axis(moves, stays, 0)
    if kind in ("rates", "probabilities") and axis == "columns":
        values = values.T
        notes.append(f"the columns sum to {total}, so the matrix is taken as column = from")
    elif kind == "rates" and not axis:
        values = values if stays.any() else values - diags_array(moves.sum(axis=1))
        notes.append("row = from is assumed, and the diagonal is rebuilt")

    lag = 1 if lag is None else lag
    what = f"transition {kind} at lag {lag:g}"
    if kind == "rates":
        chain = Chain.from_rates(values, labels=labels, reversibilize=reversibilize)
        what = "rates"
    elif kind == "probabilities":
        chain = Chain.from_transition_matrix(
            values, lag, labels=labels, reversibilize=reversibilize
        )
    elif kind == "counts":
        chain = chain_from_counts(
            values, lag, labels=labels, minus_one=minus_one, reversible=reversible
        )
    else:
        chain = Chain.from_graph((moves + moves.T) / 2 if reversibilize else values, labels=labels)
        what = "a graph, with every node weighing the same"
    return changed(chain, notes=(*notes, f"read as {what}", *chain.notes))
