"""Read a chain from any file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel.io.annotated import read_transitions
from colsel.io.arrays import ARRAY_FORMATS, read_arrays
from colsel.io.cells import Column, Reading
from colsel.io.edges import edge_matrix
from colsel.io.files import PathLike, file_format, uncompressed
from colsel.io.landscapes import BARRIERS_RATES, barriers_chain, read_pathsample
from colsel.io.matrices import choose_array, table_to_matrix
from colsel.io.meanings import ambiguous, matrix_chain, table_shape
from colsel.io.readers import any_table, matrix_in
from colsel.io.results import from_arrays
from colsel.io.trajectories import Runs, as_paths, read_runs, runs_in_arrays, runs_in_table
from colsel.markov import Chain
from colsel.markov.network import changed

KINDS = ("rates", "probabilities", "counts", "graph", "trajectories")


@dataclass(frozen=True)
class Meaning:
    """What the user says of a chain's files. `read_chain` explains each field."""

    kind: str | None = None
    lag: Any = None
    dt: float | None = None
    temperature: float | None = None
    reversibilize: bool = False
    minus_one: Any = None
    reversible: bool | None = None

    @property
    def balanced(self) -> bool | None:
        """Whether counts are to be held to detailed balance; None if they decide."""
        if self.reversibilize and self.reversible is False:
            raise InputError("reversibilize=True and reversible=False contradict each other")
        return self.reversibilize or self.reversible

    @property
    def step(self) -> float | None:
        """The time step of a matrix, if one was given."""
        given = [x for x in (self.lag, self.dt) if x is not None]
        return math.prod(given) if given else None


def read_chain(
    paths: PathLike | Sequence[PathLike],
    *,
    kind: str | None = None,
    lag: float | None = None,
    dt: float | None = None,
    temperature: float | None = None,
    reversibilize: bool = False,
    reversible: bool | None = None,
    minus_one: str | None = None,
    columns: Sequence[Column] | None = None,
    drop: Sequence[Column] = (),
    row_names: Column | None = None,
    variable: str | None = None,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    match_case: bool | None = None,
) -> Chain:
    """Read a matrix, an edge list, trajectories, a PATHSAMPLE folder or `barriers` rates.

    From an .h5ad file it reads the transition matrix `obsp["T_fwd"]`, or `obsp[variable]`.

    The chain's `notes` say how the file was understood. A file that fits two meanings is an error
    that asks for `kind`. The options from `columns` on are those of `read_matrix`.

    Args:
        paths: A file or a folder; or several files of trajectories.
        kind: "rates", "probabilities", "counts", "graph" or "trajectories".
        lag: The frames between counted pairs of a trajectory, or the time step of a matrix of
            probabilities or counts. 1 by default.
        dt: The time between frames: by default from a column of times, or else 1.
        temperature: kT, for a PATHSAMPLE folder.
        reversibilize: As for `Chain.from_rates`. Trajectories and counts are then reversible too.
        reversible: For trajectories and counts, as for `Chain.from_trajectories`.
        minus_one: Whether −1 in a trajectory marks a "missing" frame or is a "state".

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "rates.csv")
        >>> _ = path.write_text("from,to,rate\\nopen,shut,3\\nshut,open,1\\n")
        >>> read_chain(path).stationary.round(2).tolist()
        [0.25, 0.75]
    """
    common = (columns, drop, header, delimiter, decimal, skip, match_case, variable)
    meaning = Meaning(kind, lag, dt, temperature, reversibilize, minus_one, reversible)
    return read_chain_and_runs(as_paths(paths), meaning, Reading(*common, row_names, format))[0]


def read_chain_and_runs(
    paths: list[Path], meaning: Meaning, how: Reading
) -> tuple[Chain, Runs | None]:
    """`read_chain`, and the trajectories if the files hold any."""
    if meaning.kind not in (None, *KINDS):
        raise InputError(f"kind must be one of {KINDS}, not {meaning.kind!r}")
    if how.missing:
        raise InputError("--missing is for tables of samples or features, not for a chain")
    found = _contents(paths, meaning, how)
    if isinstance(found, Chain):
        if meaning.step not in (None, found.lag):
            raise InputError(
                f"--lag and --dt are for trajectories, probabilities and counts, not {paths[0]}"
            )
        return found, None
    if meaning.kind is None:
        if any(run.dtype.kind == "f" and (np.nan_to_num(run) % 1).any() for run in found.runs):
            raise InputError(f"{paths[0]} holds fractions, not states: give --as features")
        if found.side_by_side:
            raise ambiguous(paths[0], "--as trajectories", "--as features")
    lag = 1 if meaning.lag is None else meaning.lag
    dt = (found.dt or 1.0) if meaning.dt is None else meaning.dt
    chain = Chain.from_trajectories(
        found.runs, lag, dt=dt, minus_one=meaning.minus_one, reversible=meaning.balanced
    )
    what = "1 trajectory" if len(found.runs) == 1 else f"{len(found.runs):,} trajectories"
    note = f"read as {what} of {sum(map(len, found.runs)):,} frames, at lag {lag:g}"
    return changed(chain, notes=(*found.notes, note, *chain.notes)), replace(found, dt=dt)


def _contents(paths: list[Path], meaning: Meaning, how: Reading) -> Chain | Runs:
    """What the files hold, going by their names and the user's word."""
    path, kind = paths[0], meaning.kind
    ending = file_format(path)
    name = uncompressed(path).name
    if len(paths) == 1 and (
        name in ("min.data", "ts.data") or (path.is_dir() and ending != ".parquet")
    ):
        if meaning.temperature is None:
            raise InputError(f"{path} is read as PATHSAMPLE data, which needs --temperature")
        folder = path if path.is_dir() else path.parent
        return read_pathsample(folder, meaning.temperature, hot=kind == "rates")
    if meaning.temperature is not None:
        raise InputError(f"--temperature is for a PATHSAMPLE folder, which {path} is not")
    if len(paths) > 1 or kind == "trajectories":
        if kind not in (None, "trajectories"):
            raise InputError(f"only trajectories can come in several files, not {kind}")
        return read_runs(paths, how)
    if kind in (None, "rates") and (ending in (".rts", ".bar") or name in BARRIERS_RATES):
        return barriers_chain(path, None, meaning.reversibilize, how)
    if ending == ".h5ad":
        matrix = read_transitions(path, how.variable)
        kind = kind or "probabilities"
    elif how.format == "triplets" or (ending == ".sparse" and how.format is None):
        matrix = matrix_in(path, how)
    elif ending in ARRAY_FORMATS and not how.picks_columns and how.format != "edges":
        arrays = read_arrays(path, how.variable)
        if "colsel" in arrays:
            return _saved_chain(path, from_arrays(path, arrays))
        if kind is None and all(sum(n > 1 for n in x.shape) < 2 for x in arrays.values()):
            return runs_in_arrays(path, arrays)
        matrix = choose_array(path, arrays, 2)
    else:
        table = any_table(path, how)
        shape = how.format or table_shape(path, table, how, kind)
        if shape == "trajectories":
            return runs_in_table(path, table, how)
        if shape == "edges":
            matrix, declared = edge_matrix(path, table, how, kind != "graph" if kind else None)
            kind = kind or declared
        else:
            kept = table.kept(path, how)
            if gaps := [j for j in kept if j in table.gaps]:
                raise InputError(f"{path}: {table.fault(gaps[0])}; write 0 for no transition")
            if how.row_names is None and table.index is None and kept[0] in table.text:
                how = replace(how, row_names=kept[0])
            matrix = table_to_matrix(path, table, how)
            if table.names is None and matrix.row_labels is not None:
                matrix = replace(matrix, column_labels=None)  # mere positions in the file
    return matrix_chain(
        path, matrix, kind, meaning.step, meaning.reversibilize, meaning.minus_one, meaning.balanced
    )


def _saved_chain(path: Path, result: Any) -> Chain:
    chain = getattr(getattr(result, "model", result), "full", result)
    if not isinstance(chain, Chain):
        raise InputError(f"{path} holds a {type(result).__name__}, not a chain")
    return chain
