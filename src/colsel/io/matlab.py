"""Read MATLAB files. SciPy's reader can crash on a damaged one, so its structure is checked first.

A version 5 file is a tree of elements, each a tag (type, size) and its bytes. An array's children
are its flags, its shape, its name and then its contents.
"""

import math
import struct
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

from scipy.io.matlab import loadmat, matfile_version

from colsel._base.memory import require_memory
from colsel.io.files import open_file

_HEADER = 128
_ARRAY, _COMPRESSED = 14, 15
_PLAIN = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _TEXT, _SPARSE, _LAST_NUMERIC = 1, 2, 3, 4, 5, 15
_COMPLEX = 0x800


def _children(data: memoryview, order: str, align: int = 8) -> list[tuple[int, memoryview]]:
    """The type and bytes of each element in `data`."""
    found, at = [], 0
    while at < len(data):
        kind, size = struct.unpack_from(order + "II", data, at)
        if kind >> 16:  # up to four bytes share the tag
            found.append((kind & 0xFFFF, data[at + 4 : at + 8][: kind >> 16]))
            size = 0
        elif size > len(data) - at - 8:
            raise ValueError(f"a part of it claims {size:,} bytes, which is more than is there")
        else:
            found.append((kind, data[at + 8 : at + 8 + size]))
        at += 8 + size + -size % align
    return found


def _check_array(path: Path, data: memoryview, order: str) -> None:
    if not (parts := _children(data, order)):
        return
    flags, _ = struct.unpack(order + "II", parts[0][1])
    kind, types = flags & 0xFF, [part[0] for part in parts]
    sound = set(types) <= {*_PLAIN, _ARRAY}
    if kind <= _LAST_NUMERIC:
        shape = struct.unpack(f"{order}{len(parts[1][1]) // 4}i", parts[1][1])
        plain = {_CELL: 3, _STRUCT: 5, _OBJECT: 6, _TEXT: 4, _SPARSE: 6}.get(kind, 4)
        plain += kind >= _SPARSE and bool(flags & _COMPLEX)
        sound &= len(shape) > 1 and min(shape) >= 0 and _ARRAY not in types[:plain]
        size = 8 * (max if kind == _SPARSE else math.prod)(shape)
        require_memory(size, f"{path}, with the shape {shape} in its header,", "check the file")
        arrays = math.prod(shape) if kind == _CELL else 0
        if kind in (_STRUCT, _OBJECT):  # their last plain parts give the fields' names
            (width,) = struct.unpack(order + "i", parts[plain - 2][1])
            arrays = math.prod(shape) * (len(parts[plain - 1][1]) // width)
        sound &= types[plain:].count(_ARRAY) == len(parts) - plain == arrays
    if not sound:
        raise ValueError("one of its arrays is damaged")
    for child, contents in parts:
        if child == _ARRAY:
            _check_array(path, contents, order)


def _checked_copy(path: Path, data: bytes) -> bytes:
    """The version 5 file `data` with nothing compressed, if its structure is sound."""
    order = "<" if data[_HEADER - 2 : _HEADER] == b"IM" else ">"
    pieces: list[Any] = [data[:_HEADER]]
    elements = _children(memoryview(data)[_HEADER:], order, align=1)
    for kind, contents in elements:
        if kind == _COMPRESSED:
            _, size = struct.unpack(
                order + "II", zlib.decompressobj().decompress(contents[:999], 8)
            )
            require_memory(3 * size, str(path), "save the array as .npy, which is read as needed")
            inflater = zlib.decompressobj()
            contents = memoryview(inflater.decompress(contents, size + 16))[8 : 8 + size]
            if not inflater.eof:
                raise ValueError("its compressed data are damaged")
        _check_array(path, contents, order)
        pieces += [struct.pack(order + "II", _ARRAY, len(contents)), contents]
    return b"".join(pieces) if any(kind == _COMPRESSED for kind, _ in elements) else data


def read_variables(path: Path) -> dict[str, Any]:
    """The variables in a MATLAB file of a version before 7.3."""
    with open_file(path) as file:
        data = file.read()
    version = matfile_version(BytesIO(data))[0]
    if version == 2:
        raise ValueError("it has version 7.3: save it again with MATLAB's -v7")
    if version == 1:
        data = _checked_copy(path, data)
    return loadmat(BytesIO(data), spmatrix=False)
