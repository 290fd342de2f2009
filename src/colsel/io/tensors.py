"""Read tensors: FROSTT's coordinate lists, tables of indices or names, and arrays."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from colsel._base.errors import InputError
from colsel.io.arrays import ARRAY_FORMATS
from colsel.io.arrow import parse_entries
from colsel.io.cells import Column, Reading, Table, as_names
from colsel.io.files import PathLike, file_format, read_text_bytes, reading
from colsel.io.layout import NUMBER, is_word
from colsel.io.matrices import Matrix
from colsel.io.readers import matrix_in
from colsel.io.tables import asks_for_header, read_table
from colsel.tensor.sparse import SparseTensor

_CONTENT = re.compile(rb"^[ \t]*[^#%\s].*", re.MULTILINE)
_FIRST_HEADINGS = ("subject", "head", "source", "from")


def read_tensor(
    path: PathLike,
    *,
    base: int | None = None,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    variable: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
) -> Matrix:
    """Read an array from .npy, .npz or .mat, or a `SparseTensor` from .tns or a table.

    Each row holds an entry's indices or names, and then its value. A row of names alone counts 1.
    A header may give the order and the sizes, as in extended FROSTT and `sptensor` files. `base` is
    the first index: by default 1, unless some index is 0. The rest is as for `read_matrix`.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "facts.txt")
        >>> _ = path.write_text("cat eats fish\\nfish eats worm\\n")
        >>> [names.tolist() for names in read_tensor(path).mode_labels]
        [['cat', 'fish'], ['eats'], ['fish', 'worm']]
    """
    path = Path(path)
    how = Reading(columns, drop, header, delimiter, decimal, skip, match_case, variable)
    if base not in (None, 0, 1):
        raise InputError(f"base must be 0 or 1, not {base!r}")
    if file_format(path) in ARRAY_FORMATS:
        return matrix_in(path, how, None)
    with reading(path, "lines of indices and a value"):
        text = read_text_bytes(path)
        head = list(itertools.islice(_CONTENT.finditer(text), 5))
        lines = [re.split(rb"[#%]", line[0])[0].decode(errors="replace").split() for line in head]
        words = list(itertools.chain(*lines))
        if how != Reading() or not (words[:1] == ["sptensor"] or all(map(NUMBER.fullmatch, words))):
            return _from_table(path, read_table(path, how), how, base)
        first, order, shape, count = _read_header(path, lines)
        start = head[first].start()
        if order < 2 or len(lines[first]) != order + 1:
            line = text.count(b"\n", 0, start) + 1
            wanted = order if first else "two or more"
            raise InputError(f"{path}: line {line} must hold {wanted} indices and a value")
        *modes, values = parse_entries(text, start, [np.intp] * order + [float])
    if count not in (None, len(values)):
        raise InputError(f"{path} has {len(values):,} entries, but its header says {count:,}")
    if base is None and "indices-start-at-one" in lines[0]:
        base = 1
    return _from_indices(path, np.stack(modes), values, shape, base)


def _from_indices(
    path: Path, indices: np.ndarray, values: np.ndarray, shape: list[int] | None, base: int | None
) -> Matrix:
    least = int(indices.min())
    if base is None:
        base = 0 if least == 0 else 1
    if least < base:
        raise InputError(f"{path} has the index {least}, but its indices start at {base}")
    tensor = SparseTensor(indices - base, values, shape)
    notes = [f"the file counts indices from {base}; results count them from 0"]
    if merged := np.count_nonzero(values) - tensor.nnz:
        notes.append(f"{merged:,} repeated entries were added to the first of their kind")
    return Matrix(tensor, notes=tuple(notes))


def _from_table(path: Path, table: Table, how: Reading, base: int | None) -> Matrix:
    kept = table.kept(path, how)
    if how.columns is None and table.names and not table.names[0]:  # pandas' index
        kept = [j for j in kept if j] or kept
    if how.columns is None:
        kept.sort(key=lambda j: table.heading(j).lower() in ("value", "count", "weight"))
    # A few words among numbers are a slip, not names.
    named = [j for j in kept if j in table.text and _mostly_words(table, j)]
    if faulty := [j for j in kept if j in table.gaps or (j in table.text and j not in named)]:
        raise InputError(f"{path}: {table.fault(faulty[0])}")
    table = table.with_states(path, kept, how)
    modes = [as_names(table.column(j)) for j in kept]
    notes = table.notes
    # In a triple such as "17 is_a 42", the numbers are names.
    if kept[-1] in named or [mode.dtype.kind for mode in modes] == ["i", "U", "i"]:
        values = np.ones(len(table.numbers))
        notes += (f"each row is {len(modes)} names, and counts as 1",)
        if how.header is None and not table.names and not any(x[0] in x[1:] for x in modes):
            if not any(str(mode[0]).lower() in _FIRST_HEADINGS for mode in modes):
                raise asks_for_header(path, [str(mode[0]) for mode in modes])
            how = replace(how, header=True)
            return _from_table(path, read_table(path, how), how, base)
    else:
        values = modes.pop().astype(float)
    if len(modes) < 2 or any(mode.dtype.kind == "f" for mode in modes):
        raise InputError(
            f"{path} must hold two or more whole indices or names, and then a value, on each line "
            "(--moment 3 reads a table of samples)"
        )
    if not named:
        found = _from_indices(path, np.stack(modes), values, None, base)
        return replace(found, notes=notes + found.notes)
    labels, indices = zip(*(np.unique(mode, return_inverse=True) for mode in modes), strict=True)
    found = _from_indices(path, np.stack(indices), values, None, 0)
    return replace(found, notes=notes + found.notes[1:], mode_labels=labels)


def _mostly_words(table: Table, position: int) -> bool:
    cells = table.column(position)[:100].tolist()
    return 2 * sum(map(is_word, cells)) >= len(cells) and "" not in table.text[position].words


def _read_header(
    path: Path, head: list[list[str]]
) -> tuple[int, int, list[int] | None, int | None]:
    """The count of lines before the entries, and the order; the shape and count if stated."""
    first, second, third, fourth, *_ = head + [[]] * 4
    start, order, shape, count = 0, len(first) - 1, [], first[:0]
    if first[:1] == ["sptensor"] and fourth:  # then the order, the shape and the count
        start, order, shape, count = 4, int(second[0]), third, fourth
    elif len(first) in (1, 2) and first[0] == str(len(second)) and len(third) != len(first):
        start, order, shape, count = 2, len(second), second, first[1:]  # "order [count]", shape
    if len(head) <= start:
        raise InputError(f"{path} has no entries")
    return start, order, list(map(int, shape)) or None, int(count[0]) if count else None
