"""Read the energy landscapes that PATHSAMPLE and `barriers` write."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from colsel._base.errors import InputError
from colsel.io.cells import Reading, as_names
from colsel.io.files import COMPRESSORS, PathLike, open_file, reading, suffix, uncompressed
from colsel.io.readers import matrix_in, read_matrix
from colsel.markov import Chain
from colsel.markov.checks import positive_number
from colsel.markov.network import changed

_LEAST_LOG = np.log(1e-300)
_BOLTZMANN = {"kcal/mol": 1.987204e-3, "kJ/mol": 8.314463e-3, "eV": 8.617333e-5}
_DWARFS = 20  # a kT of this many median barriers, and above the highest, is likelier kelvin
BARRIERS_RATES = ("rates.bin", "rates.out")


def _find(folder: Path, *names: str) -> Path | None:
    """The first of these files that is in `folder`, plain or compressed."""
    paths = (folder / (name + ending) for name in names for ending in ("", *COMPRESSORS))
    return next(filter(Path.is_file, paths), None)


def _read_stationary_points(folder: Path, name: str, width: int, temperature: float) -> Any:
    """The log weight of each row of a PATHSAMPLE file, and the row's first `width` columns."""
    if (path := _find(folder, name)) is None:
        raise InputError(f"{folder} has no {name}, so it is not a PATHSAMPLE folder")
    rows = read_matrix(path, header=False).values
    if rows.shape[1] < width:
        raise InputError(f"{path} has {rows.shape[1]} columns, but needs at least {width}")
    if (bad := ~np.isfinite(rows[:, :width]).all(axis=1) | (rows[:, 2] <= 0)).any():
        raise InputError(
            f"{path}: row {bad.argmax() + 1} needs finite numbers and an order above 0"
        )
    return -rows[:, 0] / temperature - rows[:, 1] / 2 - np.log(rows[:, 2]), rows[:, :width]


def _refuse_kelvin(temperature: float, barriers: Any) -> None:
    if barriers.size and temperature > max(barriers.max(), _DWARFS * np.median(barriers)) > 0:
        ways = (f"--temperature {temperature * k:.4g} for {x}" for x, k in _BOLTZMANN.items())
        raise InputError(
            f"the temperature is kT, and {temperature:g} dwarfs every barrier (the highest is "
            f"{barriers.max():.3g}). If it is in kelvin, give {' or '.join(ways)}; if it is "
            "meant, add --as rates (hot=True for read_pathsample)"
        )


def read_pathsample(folder: PathLike, temperature: float, *, hot: bool = False) -> Chain:
    """The chain of harmonic transition-state rates in a folder's `min.data` and `ts.data`.

    `temperature` is kT, in the unit of the energies. States are labelled by the minima's numbers,
    from 1, as in `ts.data` and `min.A`. Parallel transition states add up. A kT far above
    every barrier is taken for a slip, unless `hot` allows it.

    Examples:
        >>> import pathlib, tempfile
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "min.data").write_text("-2.0 1.0 1\\n-1.0 1.0 1\\n")
        >>> _ = (folder / "ts.data").write_text("0.5 1.0 1 1 2\\n")
        >>> read_pathsample(folder, 0.6).labels.tolist()
        [1, 2]
    """
    folder = Path(folder)
    temperature = positive_number(temperature, "temperature")
    minima, wells = _read_stationary_points(folder, "min.data", 3, temperature)
    saddles, rows = _read_stationary_points(folder, "ts.data", 5, temperature)
    n = len(minima)
    ends = as_names(rows[:, 3:])
    if (bad := ((ends < 1) | (ends > n) | (np.rint(ends) != ends)).any(axis=1)).any():
        raise InputError(
            f"row {bad.argmax() + 1} of {folder / 'ts.data'} joins the minima "
            f"{ends[bad.argmax()].tolist()}, but min.data numbers them from 1 to {n}"
        )
    if not hot:
        _refuse_kelvin(temperature, rows[:, :1] - wells[ends - 1, 0])

    # Work in logarithms, since the weights span many decades.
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
    return changed(chain, notes=(note, *chain.notes))


def _read_structures(path: Path, n: int) -> list[str]:
    with reading(path, "the minima from barriers"), open_file(path) as file:
        lines = map(str.split, file.read().decode().splitlines())
        rows = [cells for cells in lines if cells and cells[0].isdecimal()]
    if [cells[0] for cells in rows[:n] if len(cells) > 2] != [str(i + 1) for i in range(n)]:
        raise InputError(f"{path} does not list the minima 1 to {n} that the rates join")
    return [cells[1] for cells in rows[:n]]


def _read_rates(path: Path, how: Reading) -> Any:
    """`barriers` writes text by rows; or the size as an int, and then doubles by columns."""
    if suffix(path) != ".bin":
        return matrix_in(path, how).values.astype(float)
    with reading(path, "binary rates from barriers"), open_file(path) as file:
        n = int.from_bytes(file.read(4), "little")
        return np.frombuffer(file.read(), "<f8").reshape(n, n).T.copy()


def barriers_chain(path: Path, minima: Path | None, reversibilize: bool, how: Reading) -> Chain:
    """`read_barriers`, with its options for text in one object."""
    # The program gives every run's rates the same name, so they pair only with a lone .bar file.
    stem = uncompressed(path).stem
    lists = [file for file in path.parent.glob("*.bar*") if suffix(file) == ".bar"]
    if suffix(path) == ".bar":
        minima = path
        found = _find(path.parent, f"{stem}.rts", *(BARRIERS_RATES if len(lists) == 1 else ()))
        if found is None:
            raise InputError(
                f"{path} lists minima only. Its rates must lie beside it as {stem}.rts; or as "
                "rates.out or rates.bin, with no other .bar file in the folder"
            )
        path = found
    elif minima is None and uncompressed(path).name in BARRIERS_RATES and len(lists) == 1:
        minima = lists[0]
    minima = minima or _find(path.parent, f"{stem}.bar")
    rates = _read_rates(path, how)
    np.fill_diagonal(rates, 0)
    labels = _read_structures(minima, len(rates)) if minima else range(1, len(rates) + 1)
    chain = Chain.from_rates(rates, labels=labels, reversibilize=reversibilize)
    names = f"named from {minima.name}" if minima else "numbered from 1"
    note = f"read {path.name} as barriers rates, with minima {names}"
    return changed(chain, notes=(note, *chain.notes))


def read_barriers(
    path: PathLike, minima: PathLike | None = None, *, reversibilize: bool = False
) -> Chain:
    """The chain in `rates.out`, `rates.bin` or an .rts file of the program `barriers`.

    States are named by their structures in the file `minima`: by default the .bar file beside the
    rates. With none, they are numbered from 1. `path` may also be that .bar file.

    Examples:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "rates.out")
        >>> _ = path.write_text("0.9 0.1\\n0.3 0.7\\n")
        >>> read_barriers(path).labels.tolist()
        [1, 2]
    """
    return barriers_chain(Path(path), Path(minima) if minima else None, reversibilize, Reading())
