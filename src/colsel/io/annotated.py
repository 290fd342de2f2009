"""Read one matrix between the cells of an AnnData file, and none of its expression data."""

from pathlib import Path

import numpy as np

from colsel._base.errors import import_extra
from colsel.io.files import open_file, reading
from colsel.io.matrices import Matrix
from colsel.markov.build.annotated import FORWARD, require_key


def read_transitions(path: Path, key: str | None) -> Matrix:
    """The matrix `obsp[key]` of an .h5ad file, with the cells' names."""
    elements = import_extra("anndata.io", "anndata")
    h5py = import_extra("h5py", "anndata")
    key = key or FORWARD
    with reading(path, "an AnnData file"), open_file(path) as stream, h5py.File(stream) as file:
        cells = file["obs"]
        names = np.asarray(elements.read_elem(cells[cells.attrs["_index"]]), str)
        require_key(key, file.get("obsp", ()), str(path))
        values = elements.read_elem(file["obsp"][key])
    return Matrix(values, names, names, notes=(f"the matrix is obsp[{key!r}]",))
