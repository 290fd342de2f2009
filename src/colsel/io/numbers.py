"""Read lines of numbers whose types are known, as in Matrix Market and FROSTT files."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LONG = 2**21  # bytes of text from which Arrow's speed pays for its import
_SHORT = 2**15  # and up to which NumPy is the faster even after that


def suits_arrow(size: int) -> bool:
    """Whether Arrow reads this many bytes of text sooner than NumPy does."""
    return size > _LONG or (size > _SHORT and "pyarrow" in sys.modules)


def single_blanks(text: bytes | memoryview) -> NDArray[np.uint8]:
    """`text` without the blanks that pad its columns."""
    codes = np.frombuffer(text, np.uint8)
    keep = codes != ord(" ")
    keep[1:] |= codes[:-1] > ord(" ")
    return codes[keep]


def read_columns(text: bytes, start: int, dtypes: Sequence[Any], comment: str) -> list[Any]:
    """The columns of `text[start:]`, which must have a line of numbers with blanks between them."""
    if suits_arrow(len(text) - start):
        from colsel.io.arrow import parse_numbers

        body, first = memoryview(text)[start:], text[start : start + 1000]
        padded = b"  " in first or b"\n " in first
        with suppress(ValueError):  # NumPy takes any blanks and comments, and locates a fault
            mark = "\t" if b"\t" in first else " "
            return parse_numbers(single_blanks(body) if padded else body, mark, dtypes)
    (file := BytesIO(text)).seek(start)
    try:
        rows = np.loadtxt(file, [("", dtype) for dtype in dtypes], comments=comment, ndmin=1)
    except ValueError as error:
        raise ValueError(f"among its entries, {str(error).partition('; use')[0]}") from error
    return [np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()]
