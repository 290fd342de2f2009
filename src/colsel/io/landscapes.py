"""Read the energy landscapes that PATHSAMPLE and `barriers` write."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from colsel._base.errors import InputError
from colsel.io.files import PathLike, open_file, reading, suffix
from colsel.io.matrices import as_names, read_matrix
from colsel.markov import Chain
from colsel.markov.checks import positive_number

_LEAST_LOG = np.log(1e-300)


def _plain_or_gzipped(path: Path) -> Path | None:
    return next((file for file in (path, Path(f"{path}.gz")) if file.is_file()), None)


def _read_stationary_points(folder: Path, name: str, width: int, temperature: float) -> Any:
    """The log weight of each row of a PATHSAMPLE file, and the row's first `width` columns."""
    if (path := _plain_or_gzipped(folder / name)) is None:
        raise InputError(f"{folder} has no {name}, so it is not a PATHSAMPLE folder")
    rows = read_matrix(path, header=False).values
    if rows.shape[1] < width:
        raise InputError(f"{path} has {rows.shape[1]} columns, but needs at least {width}")
    if (bad := ~np.isfinite(rows[:, :width]).all(axis=1) | (rows[:, 2] <= 0)).any():
        raise InputError(
            f"{path}: row {bad.argmax() + 1} needs finite numbers and an order above 0"
        )
    return -rows[:, 0] / temperature - rows[:, 1] / 2 - np.log(rows[:, 2]), rows[:, :width]


def read_pathsample(folder: PathLike, temperature: float) -> Chain:
    """The chain of harmonic transition-state rates in a folder's `min.data` and `ts.data`.

    `temperature` is kT, in the unit of the energies. States are labelled by the minima's numbers,
    from 1, as in `ts.data` and `min.A`. Parallel transition states add up.
    """
    folder, temperature = Path(folder), positive_number(temperature, "temperature")
    minima, _ = _read_stationary_points(folder, "min.data", 3, temperature)
    saddles, rows = _read_stationary_points(folder, "ts.data", 5, temperature)
    n, ends = len(minima), as_names(rows[:, 3:])
    if (bad := ((ends < 1) | (ends > n) | (np.rint(ends) != ends)).any(axis=1)).any():
        raise InputError(
            f"row {bad.argmax() + 1} of {folder / 'ts.data'} joins the minima "
            f"{ends[bad.argmax()].tolist()}, but min.data numbers them from 1 to {n}"
        )
    moves = ends[:, 0] != ends[:, 1]
    total = minima.max() + np.log(np.exp(minima - minima.max()).sum())
    log_flux = saddles[moves] - total - np.log(2 * np.pi)
    if (least := min(minima.min() - total, log_flux.min(initial=0))) < _LEAST_LOG:
        raise InputError(
            f"at temperature {temperature:g} a population or flux in {folder} is "
            f"1e{least / np.log(10):.0f}, too small for double precision: raise the temperature"
        )
    flux = coo_array((np.exp(log_flux), tuple(ends[moves].T - 1)), (n, n)).tocsr()
    chain = Chain.from_flux(flux + flux.T, np.exp(minima - total), labels=np.arange(1, n + 1))
    note = f"read as PATHSAMPLE at temperature {temperature:g}; minima are numbered from 1"
    return dataclasses.replace(chain, notes=(note, *chain.notes))


def _read_structures(path: Path, n: int) -> list[str]:
    with reading(path, "the minima from barriers"), open_file(path, "rt") as file:
        rows = [cells for line in file if (cells := line.split()) and cells[0].isdecimal()]
    if [cells[0] for cells in rows[:n] if len(cells) > 2] != [str(i + 1) for i in range(n)]:
        raise InputError(f"{path} does not list the minima 1 to {n} that the rates join")
    return [cells[1] for cells in rows[:n]]


def read_barriers(
    path: PathLike, minima: PathLike | None = None, *, reversibilize: bool = False, **text: Any
) -> Chain:
    """The chain in a rate file of the program `barriers`. Its diagonal is not used.

    States are named by their structures in the file `minima`: by default the .bar file of the same
    name. With none, they are numbered from 1. `path` may also be that .bar file.
    """
    path = Path(path)
    stem = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    if suffix(path) == ".bar":
        minima, found = path, _plain_or_gzipped(stem.with_suffix(".rts"))
        if found is None:
            raise InputError(
                f"{path} lists minima only, and there is no .rts file of rates beside it"
            )
        path = found
    matrix = read_matrix(path, **text)
    rates = matrix.values.astype(float)
    np.fill_diagonal(rates, 0)
    minima = minima or _plain_or_gzipped(stem.with_suffix(".bar"))
    labels = _read_structures(Path(minima), len(rates)) if minima else range(1, len(rates) + 1)
    chain = Chain.from_rates(rates, labels=labels, reversibilize=reversibilize)
    names = f"named from {Path(minima).name}" if minima else "numbered from 1"
    note = f"read as barriers rates, row = from, with minima {names}"
    return dataclasses.replace(chain, notes=(*matrix.notes, note, *chain.notes))
