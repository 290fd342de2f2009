"""Read NumPy, SciPy, Matrix Market, MATLAB and METIS files."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.files import is_gzipped, open_file, reading, suffix

ARRAY_FORMATS = {
    ".npy": "a NumPy array",
    ".npz": "a NumPy archive",
    ".mtx": "Matrix Market",
    ".mm": "Matrix Market",
    ".mat": "a MATLAB file",
    ".graph": "a METIS graph",
}
_MAPPED_FROM = 2**26
_ODD_NUMBER = re.compile(rb"(?<!\S)[-+.\d]*\d[,dD]\S+")


def read_arrays(path: Path, variable: str | None = None) -> dict[str, Any]:
    """The arrays in `path` by name, or only `variable`. A lone array's name is empty."""
    ending = suffix(path)
    with reading(path, ARRAY_FORMATS[ending]):
        if ending in (".npy", ".npz"):
            arrays = _read_numpy(path)
        elif ending == ".mat":
            arrays = _read_matlab(path)
        else:
            arrays = {"": (_read_metis if ending == ".graph" else _read_matrix_market)(path)}
    if variable is None:
        return arrays
    if variable not in arrays:
        raise InputError(f"{path} has no variable {variable!r}; it holds {list(arrays)}")
    return {variable: arrays[variable]}


def _read_numpy(path: Path) -> dict[str, Any]:
    with open_file(path) as file:
        start = file.read(6)
        file.seek(0)
        if start == np.lib.format.MAGIC_PREFIX:
            mapped = not is_gzipped(path) and path.stat().st_size > _MAPPED_FROM
            return {"": np.asarray(np.load(path, "r")) if mapped else np.load(file)}
        if not start.startswith(b"PK"):
            raise ValueError("it does not start as one does")
        with np.load(file) as archive:
            if not {"format", "shape", "data"} <= set(archive):
                require_memory(
                    sum(member.file_size for member in archive.zip.infolist()),
                    str(path),
                    "save the array as .npy, which is read from disk as needed",
                )
                return dict(archive)
        from scipy.sparse import load_npz

        file.seek(0)
        return {"": _checked(load_npz(file))}


def _checked(matrix: Any) -> Any:
    """`matrix`, if its indices lie inside its shape. SciPy's loaders do not look."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


def _read_matrix_market(path: Path) -> Any:
    from scipy.io import mmread

    with open_file(path) as file:
        text = file.read()
    line = re.search(rb"^[^%\n]*\d.*", text, re.MULTILINE)
    sizes, start = (line[0], line.end()) if line else (b"", 0)
    # SciPy would cut these numbers short. Looking for single bytes first is far quicker.
    suspect = any(text.find(mark, start) >= 0 for mark in (b",", b"d", b"D"))
    if suspect and (odd := _ODD_NUMBER.search(text, start)):
        raise ValueError(f"numbers need a point and an e exponent, unlike {odd[0].decode()!r}")
    if re.fullmatch(rb"\s*\d+(\s+\d+){1,2}\s*", sizes):
        rows, columns, *stored = map(int, sizes.split())
        require_memory(
            16 * stored[0] + 8 * max(rows, columns) if stored else 8 * rows * columns,
            f"{path}, whose header gives the sizes {sizes.decode().strip()},",
            "check the header, or use a larger machine",
        )
    return mmread(BytesIO(text) if is_gzipped(path) else path, spmatrix=False)


def _read_metis(path: Path) -> Any:
    """A header `nodes edges [format]`, then a line of neighbours (from 1) for each node."""
    from scipy.sparse import csr_array

    with open_file(path, "rt") as file:
        header, *lines = [line for line in file if not line.startswith("%")]
    n, edges, *code = map(int, header.split())
    if code not in ([], [0], [1]):
        raise ValueError(f"its format {code[0]:03} has weights on the nodes")
    stride = 1 + sum(code)
    starts = np.cumsum([0] + [len(line.split()) // stride for line in lines[:n]])
    cells = np.fromstring(" ".join(lines), np.int64, sep=" ")
    if len(lines) < n or not len(cells) == stride * starts[-1] == 2 * stride * edges:
        raise ValueError(f"it does not have the {n:,} nodes and {edges:,} edges of its header")
    weights = cells[1::2].astype(float) if stride == 2 else np.ones(len(cells))
    return _checked(csr_array((weights, cells[::stride] - 1, starts), (n, n)))


def _read_matlab(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        with open_file(path) as file:
            variables = loadmat(file, spmatrix=False)
    except NotImplementedError as error:
        raise ValueError("it has version 7.3: save it again with MATLAB's -v7") from error
    except (MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from error
    arrays: dict[str, Any] = {}
    for name, value in variables.items():
        if name.startswith("__"):
            continue
        if value.dtype.names and value.size == 1:  # a struct, such as SuiteSparse's Problem
            arrays |= {f"{name}.{part}": _checked(value[part].item()) for part in value.dtype.names}
        else:
            arrays[name] = _checked(value)
    return arrays
