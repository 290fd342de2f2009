"""Read NumPy, SciPy, Matrix Market, MATLAB, METIS and LIBSVM files."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.io.files import file_format, open_file, read_text_bytes, reading, uncompressed

ARRAY_FORMATS = {
    ".npy": "a NumPy array",
    ".npz": "a NumPy archive",
    ".mtx": "Matrix Market",
    ".mat": "a MATLAB file",
    ".graph": "a METIS graph",
    ".libsvm": "LIBSVM data",
}
_MAPPED_FROM = 2**26
_REMARK = re.compile(rb"^%.*\n?", re.MULTILINE)


def read_arrays(path: Path, variable: str | None = None) -> dict[str, Any]:
    """The arrays in `path` by name, or only `variable`. A lone array's name is empty."""
    ending = file_format(path)
    with reading(path, ARRAY_FORMATS[ending]):
        if ending in (".npy", ".npz"):
            arrays = _read_numpy(path)
        elif ending == ".mat":
            arrays = _read_matlab(path)
        elif ending == ".graph":
            arrays = {"": _read_metis(path)}
        elif ending == ".libsvm":
            arrays = _read_libsvm(path)
        else:
            from colsel.io.market import read_matrix_market

            arrays = {"": read_matrix_market(path)}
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
            mapped = path == uncompressed(path) and path.stat().st_size > _MAPPED_FROM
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
        matrix = _checked(load_npz(file))
        require_memory(
            8 * max(matrix.shape), f"{path}, of shape {matrix.shape},", "check its shape"
        )
        return {"": matrix}


def _checked(matrix: Any) -> Any:
    """`matrix`, if its indices lie inside its shape. SciPy's loaders do not look."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


def _read_metis(path: Path) -> Any:
    """A header `nodes edges [format [weights a node]]`, then each node's neighbours, from 1."""
    from scipy.sparse import csr_array

    from colsel.io.arrow import parse_words

    text = read_text_bytes(path)
    if b"%" in text:
        text = _REMARK.sub(b"", text)
    header, _, body = text.lstrip().partition(b"\n")
    if not 2 <= len(header.split()) <= 4:
        raise ValueError("it has no line with the numbers of nodes and edges")
    n, edges, code, node_weights = [*map(int, header.split()), 0, 0][:4]
    # The format's digits say if nodes have sizes, if they have weights, and if edges have weights.
    lead = code // 100 + code // 10 % 10 * max(node_weights, 1)
    stride = 1 + code % 10
    cells, starts = parse_words(body)
    if len(starts) <= n or not len(cells) == starts[n] == n * lead + 2 * stride * edges:
        raise ValueError(f"it does not have the {n:,} nodes and {edges:,} edges of its header")
    cells = np.delete(cells, starts[:n, None] + np.arange(lead))
    starts, odd = np.divmod(starts[: n + 1] - lead * np.arange(n + 1), stride)
    neighbours = cells[::stride].astype(np.int64)
    if odd.any() or (neighbours != cells[::stride]).any():
        raise ValueError(f"its lines do not list neighbours as the format {code:03} calls for")
    weights = cells[1::2] if stride == 2 else np.ones(len(cells))
    return _checked(csr_array((weights, neighbours - 1, starts), (n, n)))


def _read_libsvm(path: Path) -> dict[str, Any]:
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    with open_file(path) as file:
        features, targets = load_svmlight_file(file)
    require_memory(8 * features.shape[1], f"{path}, of shape {features.shape},", "check it")
    return {"features": csr_array(features), "targets": targets}


def _read_matlab(path: Path) -> dict[str, Any]:
    from colsel.io.matlab import read_variables

    arrays: dict[str, Any] = {}
    for name, value in read_variables(path).items():
        if name.startswith("__"):
            continue
        if value.dtype.names and value.size == 1:  # a struct, such as SuiteSparse's Problem
            arrays |= {f"{name}.{part}": _checked(value[part].item()) for part in value.dtype.names}
        else:
            arrays[name] = _checked(value)
    return arrays
