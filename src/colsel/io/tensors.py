"""Read tensors: FROSTT's coordinate lists, and arrays."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.files import PathLike, read_text_bytes, reading, suffix
from colsel.io.layout import NUMBER
from colsel.io.matrices import Matrix, as_names, read_matrix
from colsel.io.numbers import read_columns
from colsel.tensor.sparse import SparseTensor

_CONTENT = re.compile(rb"^[ \t]*[^#\s].*", re.MULTILINE)


def read_tensor(path: PathLike, *, base: int | None = None, **options: Any) -> Matrix:
    """Read an array from .npy, .npz or .mat, or a `SparseTensor` from .tns or other text.

    Each line of a text file holds an entry's indices and then its value. A header may give the
    order and the sizes, as in extended FROSTT files and Tensor Toolbox's `sptensor` files.
    A table with delimiters or column names is read too. Files may be gzipped.

    Args:
        path: The file.
        base: The first index in a text file. By default 1, unless some index is 0.
        **options: Those of `read_matrix`, such as `variable` for an array or `drop` for a table.

    Returns:
        The tensor as `values`, with 0-based indices, and `notes` on how it was read.
    """
    path = Path(path)
    if base not in (None, 0, 1):
        raise InputError(f"base must be 0 or 1, not {base!r}")
    if suffix(path) in ARRAY_FORMATS:
        return read_matrix(path, ndim=None, **options)
    notes: list[str] = []
    shape = count = stated = None
    with reading(path, "lines of indices and a value"):
        text = read_text_bytes(path).replace(b"%", b"#")
        head = list(itertools.islice(_CONTENT.finditer(text), 5))
        lines = [line[0].partition(b"#")[0].decode().split() for line in head]
        if any(value is not None for value in options.values()) or _is_table(lines):
            indices, values = _read_table(path, notes, options)
        else:
            first, order, shape, count, stated = _read_header(path, lines)
            start, dtypes = head[first].start(), [np.intp] * order + [float]
            if order < 2 or len(lines[first]) != order + 1:
                line, wanted = text.count(b"\n", 0, start) + 1, order if first else "two or more"
                raise InputError(f"{path}: line {line} must hold {wanted} indices and a value")
            *columns, values = read_columns(text, start, dtypes, "#")
            indices = np.stack(columns)
    if count not in (None, len(values)):
        raise InputError(f"{path} has {len(values):,} entries, but its header says {count:,}")
    least = int(indices.min())
    base = next(x for x in (base, stated, int(least != 0)) if x is not None)
    if least < base:
        raise InputError(f"{path} has the index {least}, but its indices start at {base}")
    indices -= base
    tensor = SparseTensor(indices, values, shape)
    notes.append(f"the file counts indices from {base}; results count them from 0")
    if merged := np.count_nonzero(values) - tensor.nnz:
        notes.append(f"{merged:,} repeated entries were added to the first of their kind")
    return Matrix(tensor, notes=tuple(notes))


def _is_table(lines: list[list[str]]) -> bool:
    """Whether the file has delimiters, a title or names for its columns, as FROSTT's do not."""
    words = [word for line in lines for word in line]
    return words[:1] != ["sptensor"] and not all(map(NUMBER.fullmatch, words))


def _read_table(path: Path, notes: list[str], options: dict[str, Any]) -> tuple[Any, Any]:
    table = read_matrix(path, **options)
    notes += table.notes
    indices = as_names(table.values[:, :-1]).T
    if len(indices) < 2 or indices.dtype.kind not in "iu":
        raise InputError(
            f"{path} must hold two or more whole indices and then a value on each line "
            "(--moment reads a table of samples)"
        )
    return indices.astype(np.intp), table.values[:, -1].astype(float)


def _read_header(
    path: Path, head: list[list[str]]
) -> tuple[int, int, list[int] | None, int | None, int | None]:
    """The lines before the entries and the order; the shape, count and base if they are stated."""
    lines = head + [[]] * 5
    shape = count = base = None
    start, order = 0, len(lines[0]) - 1
    if lines[0][:1] == ["sptensor"] and len(head) > 3:
        start, order, shape, count = 4, int(lines[1][0]), lines[2], int(lines[3][0])
        base = 1 if "indices-start-at-one" in lines[0] else None
    elif order < 2 and len(head) > 1 and lines[0][0] == str(len(lines[1])) != str(order + 1):
        start, order, shape = 2, len(lines[1]), lines[1]
        count = int(lines[0][1]) if lines[0][1:] else None
    elif order == 1 and lines[0][0] == "2" and (len(lines[1]), len(lines[2])) == (2, 3):
        start, order, shape, count = 2, 2, lines[1], int(lines[0][1])
    if len(head) <= start:
        raise InputError(f"{path} has no entries")
    return start, order, [int(n) for n in shape] if shape else None, count, base
