"""Read tensors: FROSTT's coordinate lists, and arrays."""

import itertools
from pathlib import Path

import numpy as np

from colsel._base.errors import InputError
from colsel._base.interrupts import interruptible
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.files import PathLike, open_file, reading, suffix
from colsel.io.matrices import Matrix, read_matrix
from colsel.tensor.sparse import SparseTensor

_COMMENTS = ("#", "%")


@interruptible
def read_tensor(path: PathLike, *, base: int | None = None, variable: str | None = None) -> Matrix:
    """Read an array from .npy, .npz or .mat, or a `SparseTensor` from .tns or other text.

    Each line of a text file holds an entry's indices and then its value. A header may give the
    order and the sizes, as in extended FROSTT files and Tensor Toolbox's `sptensor` files.
    Files may be gzipped.

    Args:
        path: The file.
        base: The first index in a text file. By default 1, unless some index is 0.
        variable: The array to take from an .npz or .mat file that has several.

    Returns:
        The tensor as `values`, with 0-based indices, and `notes` on how it was read.
    """
    path = Path(path)
    if base not in (None, 0, 1):
        raise InputError(f"base must be 0 or 1, not {base!r}")
    if suffix(path) in ARRAY_FORMATS:
        return read_matrix(path, variable=variable, ndim=None)
    with reading(path, "lines of indices and a value"):
        skip, order, shape, count, stated = _read_header(path)
        with open_file(path, "rt") as file:
            lines = (line for line in itertools.islice(file, skip, None) if line[0] != "%")
            rows = np.loadtxt(lines, [("index", np.intp, order), ("value", float)], ndmin=1)
    if count not in (None, len(rows)):
        raise InputError(f"{path} has {len(rows):,} entries, but its header says {count:,}")
    least = int(rows["index"].min())
    base = next(x for x in (base, stated, int(least != 0)) if x is not None)
    if least < base:
        raise InputError(f"{path} has the index {least}, but its indices start at {base}")
    tensor = SparseTensor(rows["index"].T - base, rows["value"], shape)
    notes = [f"the file counts indices from {base}; results count them from 0"]
    if merged := np.count_nonzero(rows["value"]) - tensor.nnz:
        notes.append(f"{merged:,} repeated entries were added to the first of their kind")
    return Matrix(tensor, notes=tuple(notes))


def _read_header(path: Path) -> tuple[int, int, list[int] | None, int | None, int | None]:
    """The lines before the entries and the order; the shape, count and base if they are stated."""
    with open_file(path, "rt") as file:
        words = enumerate(line.partition("#")[0].split() for line in file)
        kept = ((at, line) for at, line in words if line and not line[0].startswith(_COMMENTS))
        head = list(itertools.islice(kept, 5))
    lines = [line for _, line in head] + [[]] * 5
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
    if order < 2 or len(lines[start]) != order + 1:
        wanted = order if start else "two or more"
        raise InputError(
            f"{path}: line {head[start][0] + 1} must hold {wanted} indices and a value"
        )
    return head[start][0], order, shape and [int(n) for n in shape], count, base
