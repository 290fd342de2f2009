"""Turn text into columns with Arrow, the one parser of tables and of lists of entries."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

_BLOCK_BYTES = 2**20
_BLOCK_BYTES_A_COLUMN = 2**11  # a block must hold whole rows, and each column in it has a cost
_REMARK = re.compile(rb"[#%].*")
_FORTRAN = bytes.maketrans(b"Dd", b"ee")


def parse(
    text: Any, delimiter: str, dtypes: Sequence[Any], decimal: str = ".", gaps: Sequence[str] = ()
) -> Any:
    """The Arrow table in a buffer. The dtype `str` marks text; `gaps` among numbers are null."""
    words = pa.dictionary(pa.int32(), pa.string())
    types = {str(j): words if x is str else pa.from_numpy_dtype(x) for j, x in enumerate(dtypes)}
    block = max(_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN * len(dtypes))
    return csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        csv.ReadOptions(column_names=list(types), block_size=block, use_threads=len(text) > block),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=str in dtypes),
        csv.ConvertOptions(column_types=types, null_values=gaps, decimal_point=decimal),
    )


def to_numpy(column: Any, out: Any = None) -> NDArray[Any]:
    """A column of numbers with no nulls. Arrow's own conversion would import pandas."""
    chunks = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.concatenate(chunks, out=out, casting="unsafe")


def may_be_hexadecimal(text: bytes, start: int) -> bool:
    """Whether `text` may hold a cell such as 0x1F, which Arrow would take for an integer."""
    return text.find(b"x", start) >= 0 or text.find(b"X", start) >= 0


def single_blanks(text: bytes) -> bytes:
    """`text` with one blank between words, and none at either end of a line."""
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    keep = codes != ord(" ")
    keep[1:] |= codes[:-1] > ord(" ")
    codes = codes[keep]
    trailing = np.flatnonzero((codes[:-1] == ord(" ")) & (codes[1:] == ord("\n")))
    return np.delete(codes, trailing).tobytes().removesuffix(b" ")


def parse_entries(text: bytes, start: int, dtypes: Sequence[Any]) -> list[NDArray[Any]]:
    """The columns of the lines of numbers from `start` on, as in Matrix Market and FROSTT."""
    if not may_be_hexadecimal(text, start):
        with suppress(ValueError):  # most files need no tidying
            return list(map(to_numpy, parse(memoryview(text)[start:], " ", dtypes).columns))
    body = text[start:]
    if b"#" in body or b"%" in body:
        body = _REMARK.sub(b"", body)
    if may_be_hexadecimal(body, 0):
        raise ValueError("one of its entries has the letter x, so it is no decimal number")
    body = single_blanks(body.translate(_FORTRAN)).replace(b" +", b" ")
    return list(map(to_numpy, parse(body, " ", dtypes).columns))


def parse_words(text: bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """The numbers between blanks in lines of any length, and how many come before each line."""
    codes = np.frombuffer(b"\n" + text.removesuffix(b"\n") + b"\n", np.uint8)
    filled = codes > ord(" ")
    words = np.flatnonzero(filled[1:] > filled[:-1])
    starts = words.searchsorted(np.flatnonzero(codes == ord("\n")))
    if not len(words):
        return np.empty(0), starts
    one_to_a_line = text.translate(bytes.maketrans(b" \t", b"\n\n"))
    return to_numpy(parse(one_to_a_line, " ", [float]).column(0)), starts
