"""Read a square matrix of any type as checked edges between named states."""

from dataclasses import dataclass
from typing import Any

from colsel._base.arrays import is_sparse, to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.build.limits import LARGEST
from colsel.markov.build.tables import square_table
from colsel.markov.graphs import off_diagonal, sources
from colsel.markov.labels import Directory, as_names, check_labels


@dataclass(frozen=True)
class Edges:
    """A square matrix, as `moves` off the diagonal (CSR, positive) and the `diagonal`."""

    moves: Any
    diagonal: Floats
    names: Directory
    dense: bool
    notes: tuple[str, ...]


def read_square(matrix: Any, name: str, labels: Any, noise: float = 0) -> Edges:
    """The edges of an array, sparse matrix or DataFrame. Entries down to −`noise` count as 0."""
    notes: tuple[str, ...] = ()
    if hasattr(matrix, "columns") and hasattr(matrix, "iloc"):
        labels = None if labels is None else as_names(labels)
        matrix, states, notes = square_table(matrix, name, labels)
        if labels is None:
            labels = states
    matrix = as_matrix(matrix, name)
    dense = not is_sparse(matrix)
    if dense:
        matrix = to_host(matrix)
    n = matrix.shape[0]
    if matrix.shape != (n, n) or matrix.dtype.kind == "c":
        raise InputError(f"{name} must be real and square, not {matrix.dtype} {matrix.shape}")
    require_finite(matrix, name)

    names = Directory(check_labels(labels, n))
    moves = off_diagonal(matrix, noise)
    entries = moves.data
    if entries.min(initial=0) < 0:
        worst = entries.argmin()
        source = names.name(sources(moves)[worst])
        target = names.name(moves.indices[worst])
        advice = ": for a Laplacian, pass its negative" if entries.max() < 0 else ""
        raise InputError(
            f"{name} is {entries[worst]:.3g} from state {source} to state {target}, but no entry "
            f"off the diagonal may be negative{advice}"
        )
    if float(entries.max(initial=0)) > LARGEST:
        raise InputError(
            f"{name} has the entry {entries.max():.3g}, and sums of entries over {LARGEST:g} could "
            "overflow double precision: scale it down, as by a shorter unit of time"
        )
    return Edges(moves, matrix.diagonal().astype(float), names, dense, notes)
