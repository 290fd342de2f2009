"""Products with a kernel's Fourier series, by FINUFFT's non-uniform fast Fourier transforms."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats
from colsel.operators.fourier_grid import FourierGrid

_MOST_SHARES = 16


def has_finufft() -> bool:
    """Whether the extra is installed."""
    return find_spec("finufft") is not None


class Transform:
    """Φ[i, m] = exp(i·m·angles[:, i]) and its adjoint, for the modes m of an array of `shape`.

    Each plan is serial, since OpenMP's threads hang after a fork. colsel's own threads take shares
    of the points, whose number depends on the job alone. One caller at a time may use it.
    """

    def __init__(self, grid: FourierGrid, shape: tuple[int, ...]) -> None:
        import finufft

        def plan_for(share: slice) -> tuple[slice, Any]:
            # With many modes, the angles' own rounding exceeds the tolerance. FINUFFT then
            # does its best, and would otherwise refuse or print a warning.
            plan = finufft.Plan(
                1, shape, eps=grid.tolerance, nthreads=1, allow_tol_too_small=1, showwarn=0
            )
            plan.setpts(*grid.angles[:, share])
            return share, plan

        count = grid.angles.shape[1]
        size = -(-count // min(grid.shares(), _MOST_SHARES))
        self._plans = thread_map(plan_for, tiles(count, size))

    def to_modes(self, values: NDArray[Any]) -> NDArray[np.complex128]:
        """Φᵀ·values."""
        values = np.ascontiguousarray(values, complex)
        first, *others = thread_map(lambda part: part[1].execute(values[part[0]]), self._plans)
        return sum(others, first)

    def to_points(self, modes: NDArray[Any]) -> NDArray[np.complex128]:
        """conj(Φ)·modes."""
        modes = np.ascontiguousarray(modes, complex)
        return np.concatenate(thread_map(lambda part: part[1].execute_adjoint(modes), self._plans))


def series_product(grid: FourierGrid, block: NDArray[Any]) -> NDArray[Any]:
    """K @ block in double precision, for a matrix with a row for each point inside the box."""
    if np.iscomplexobj(block):
        return series_product(grid, np.ascontiguousarray(block, complex).view(float)).view(complex)
    transform = Transform(grid, grid.shape)
    weights = grid.weights()
    product = np.empty(block.shape)

    # K is real, so two columns can be the real and imaginary parts of one.
    for columns in tiles(block.shape[1], 2):
        width = columns.stop - columns.start
        pair = np.zeros((len(block), 2))
        sizes = [_normalize(block[:, columns.start + j], pair[:, j]) for j in range(width)]
        sums = transform.to_points(weights * transform.to_modes(pair.view(complex)[:, 0]))
        for j, part in enumerate((sums.real, sums.imag)[:width]):
            product[:, columns.start + j] = sizes[j] * part
    return product


def _normalize(column: NDArray[Any], out: Floats) -> float:
    """Write `column` over its size, so that neither its rounding nor a NaN reaches its partner."""
    size = float(abs(column).max())
    if not size < np.inf:
        return np.nan
    if size:
        np.divide(column, size, out=out, dtype=float)
    return size
