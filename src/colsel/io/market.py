"""Read Matrix Market files.

SciPy's reader takes what it can of each line and passes over the rest, so that `5e`, `2,5` and an
integer `1.5` change their values unseen. The entries therefore go through a reader of tables.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array, get_index_dtype

from colsel._base.memory import require_memory
from colsel.io.arrow import parse_entries
from colsel.io.files import read_text_bytes

_FIELDS: dict[str, list[Any]] = {
    "real": [float],
    "double": [float],
    "complex": [float, float],
    "integer": [np.int64],
    "unsigned-integer": [np.uint64],
    "pattern": [],
}
_MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
_BANNER = re.compile(
    rf"\s*%+matrixmarket\s+matrix\s+(array|coordinate)\s+({'|'.join(_FIELDS)})"
    rf"\s+({'|'.join(_MIRRORS)})\b"
)
_CONTENT = re.compile(rb"^[ \t]*[^%\s].*", re.MULTILINE)


def _entries(text: bytes, start: int, dtypes: list[Any], count: int) -> list[Any]:
    first = _CONTENT.search(text, start)
    parts = [np.empty(0, dtype) for dtype in dtypes]
    parts = parse_entries(text, first.start(), dtypes) if first else parts
    if len(parts[0]) != count:
        raise ValueError(f"it has {len(parts[0]):,} entries, but its header calls for {count:,}")
    return parts


def _values(parts: list[Any]) -> Any:
    return np.column_stack(parts).view(complex).ravel() if len(parts) == 2 else parts[0]


def _dense(text: bytes, start: int, shape: tuple[int, ...], field: str, symmetry: str) -> Any:
    """The columns one after another; of a symmetric matrix, their parts in the lower triangle."""
    rows, columns = shape
    skew = int(symmetry == "skew-symmetric")
    if not rows * columns or field == "pattern":
        raise ValueError("its matrix has no values")
    count = rows * columns if symmetry == "general" else (rows - skew) * (rows - skew + 1) // 2
    values = _values(_entries(text, start, _FIELDS[field], count))
    if symmetry == "general":
        return values.reshape(shape, order="F")
    matrix = np.zeros(shape, values.dtype)
    upper = ~np.tri(rows, k=skew - 1, dtype=bool)
    matrix[upper] = _MIRRORS[symmetry](values)
    matrix.T[upper] = values
    return matrix


def _sparse(text: bytes, start: int, sizes: list[int], field: str, symmetry: str) -> Any:
    *shape, count = sizes
    index = get_index_dtype(maxval=max(shape))
    rows, columns, *parts = _entries(text, start, [index, index, *_FIELDS[field]], count)
    values = _values(parts) if parts else np.ones(count)
    for positions, size in zip((rows, columns), shape, strict=True):
        if count and not 1 <= positions.min() <= positions.max() <= size:
            outside = positions[(positions < 1) | (positions > size)][0]
            raise ValueError(f"it has the index {outside}, outside the range 1 to {size}")
        positions -= 1
    if symmetry != "general":
        if (rows < columns).any() and (rows > columns).any():
            pairs = rows.astype(np.int64) * shape[0] + columns
            mirrored = columns.astype(np.int64) * shape[0] + rows
            if np.isin(pairs[rows < columns], mirrored).any():
                raise ValueError(
                    "it lists both triangles, which would count twice: call it general"
                )
        off = rows != columns
        rows, columns = np.append(rows, columns[off]), np.append(columns, rows[off])
        values = np.append(values, _MIRRORS[symmetry](values[off]))
    return coo_array((values, (rows, columns)), tuple(shape))


def read_matrix_market(path: Path) -> Any:
    """The dense or sparse array in `path`."""
    text = read_text_bytes(path)
    if not (banner := _BANNER.match(" ".join(text[:200].decode(errors="replace").lower().split()))):
        raise ValueError("it must start like '%%MatrixMarket matrix coordinate real general'")
    layout, field, symmetry = banner.groups()
    line = _CONTENT.search(text)
    count = 2 if layout == "array" else 3
    if not line or len(words := line[0].split()) != count or not b"".join(words).isdigit():
        raise ValueError(f"it has no line with its {count} sizes")
    rows, columns, *stored = sizes = list(map(int, words))
    require_memory(
        16 * stored[0] + 8 * max(rows, columns) if stored else 8 * rows * columns,
        f"{path}, whose header gives the sizes {line[0].decode().strip()},",
        "check the header, or use a larger machine",
    )
    if symmetry != "general" and rows != columns:
        raise ValueError(f"a {rows:,}×{columns:,} matrix cannot be {symmetry}")
    if stored:
        return _sparse(text, line.end(), sizes, field, symmetry)
    return _dense(text, line.end(), (rows, columns), field, symmetry)
