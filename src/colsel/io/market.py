"""Read Matrix Market files, refusing what SciPy's reader would cut short, pad or crash on."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import mmread

from colsel._base.memory import require_memory
from colsel.io.files import is_gzipped, open_file

_ODD_NUMBER = re.compile(
    rb"(?<!\S)(?![+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)\s)\S+", re.I
)


def _looks_odd(text: bytes, start: int) -> bool:
    """A far quicker test than `_ODD_NUMBER`, for stray letters, points, exponents and signs."""
    digits = b"0123456789"
    marks = text.translate(None, digits)[len(text[:start].translate(None, digits)) :].lower()
    if marks.translate(None, b"+-.e \t\r\n") or b".." in marks:
        return True
    if b"e" in marks and any(pair in marks.translate(None, b"+-") for pair in (b"e.", b"ee")):
        return True
    codes = np.frombuffer(text, np.uint8)[start:]
    before = codes[np.flatnonzero((codes == ord("-")) | (codes == ord("+"))) - 1]
    return bool(((before > ord(" ")) & (before | 32 != ord("e"))).any())  # Fortran writes 1.0-100


def _check_triangle(banner: list[bytes], rows: int, columns: int, entries: memoryview) -> None:
    """A dense symmetric matrix lists its lower triangle, whose length SciPy does not check."""
    filled = np.frombuffer(entries, np.uint8) > ord(" ")
    count = np.count_nonzero(filled[1:] > filled[:-1]) / (2 if b"complex" in banner else 1)
    side = rows - (b"skew-symmetric" in banner)
    if rows != columns or count != side * (side + 1) // 2:
        raise ValueError(f"its {count:,.0f} values are not a triangle of a {rows}×{columns} matrix")


def read_matrix_market(path: Path) -> Any:
    """The dense or sparse array in `path`."""
    with open_file(path) as file:
        text = file.read()
    complete = text.endswith(b"\n")
    text += b"" if complete else b"\n"
    line = re.search(rb"^[ \t]*[^%\s].*", text, re.MULTILINE)
    if not line or not re.fullmatch(rb"\s*\d+(\s+\d+){1,2}\s*", line[0]):
        raise ValueError("it has no line with the numbers of rows and columns")
    start, banner = line.end(), text[: text.index(b"\n")].lower().split()
    if _looks_odd(text, start) and (odd := _ODD_NUMBER.search(text, start)):
        number = odd[0][:40].decode(errors="replace")
        raise ValueError(f"numbers need a point and an e exponent, unlike {number!r}")
    rows, columns, *stored = map(int, line[0].split())
    require_memory(
        16 * stored[0] + 8 * max(rows, columns) if stored else 8 * rows * columns,
        f"{path}, whose header gives the sizes {line[0].decode().strip()},",
        "check the header, or use a larger machine",
    )
    if not stored and not rows * columns:
        raise ValueError("its matrix is empty")
    if not stored and b"general" not in banner[4:5]:
        _check_triangle(banner[:5], rows, columns, memoryview(text)[start:])
    return mmread(path if complete and not is_gzipped(path) else BytesIO(text), spmatrix=False)
