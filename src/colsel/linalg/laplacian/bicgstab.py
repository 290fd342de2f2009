"""BiCGSTAB (van der Vorst, 1992) for a directed Laplacian, to a relative error in every entry.

Inner products weigh each entry by the inverse of its size, as the multigrid cycle foretells it.
The cycle can overrate a rare event by many decades, which leaves noise in the smallest entries.
So each further run solves only for the part of the residual that is more than rounding error.
"""

import numpy as np

from colsel._base.errors import NumericalError
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats, Ints, Mask
from colsel.linalg.jit import kernel
from colsel.linalg.laplacian.lanes import WIDTH, fma, gather, load, scatter, store, zero_block
from colsel.linalg.laplacian.multigrid import Cycle

_MAX_STEPS = 100
_MOST_RUNS = 12
_SLACK = 30  # how far the worst entry may exceed the tolerance, which the mean square meets
_DEEPEST_FALL = 1e-12  # one run can lower the error by no more
_ROUNDING = 4e-15  # a residual this small beside its state's own term is no error
_TINY = 1e-290


def solve(cycle: Cycle, matrix: Floats, left: bool, tol: float, floor: float) -> Floats:
    """The inverse, or its transpose, times `matrix`; or a `NumericalError` if that is in doubt.

    In a column with no negative entry the error is about `tol` relative to each entry above
    `floor` times the largest. In others it is relative to what their absolute values would give.
    """
    matrix = np.ascontiguousarray(matrix)
    solution = np.empty(matrix.shape)

    def solve_block(columns: slice) -> None:
        block = zero_block(len(matrix))
        gather(matrix, columns.start, cycle.grid.order, block)
        block[~cycle.free] = 0
        with np.errstate(all="ignore"):  # whatever is not finite fails the check
            block = _Run(cycle, block, left, floor).solve(tol)
        scatter(block, cycle.grid.order, columns.start, solution)

    thread_map(solve_block, tiles(matrix.shape[1], WIDTH))
    return solution


class _Run:
    """The solve of one block of eight columns."""

    def __init__(self, cycle: Cycle, right: Floats, left: bool, floor: float) -> None:
        self.cycle = cycle
        self.right = right
        self.left = left
        self.floor = floor
        self.x = zero_block(len(right))
        self.residual = zero_block(len(right))
        self.error = zero_block(len(right))
        self.weights = zero_block(len(right))

    def solve(self, tol: float) -> Floats:
        cycle = self.cycle
        sources = cycle.grid.rows[not self.left]
        reached = _reached(sources.start, sources.columns, cycle.free, self.right)
        signed = _largest(-self.right) > 0
        self.residual[:] = self.right
        cycle.apply(self.residual, self.error, self.left, twice=True)
        sizes = self._weigh(reached)
        sizes *= signed  # an entry that is a difference is judged by the size of its terms

        falls = np.full(WIDTH, tol)
        for _ in range(_MOST_RUNS):
            self._iterate(falls)

            # Check against the true residual.
            _settle(self.x, reached, signed)
            cycle.multiply(self.x, self.residual, self.left)
            _significant(self.right, cycle.totals, self.x, self.residual)
            cycle.apply(self.residual, self.error, self.left, twice=True)
            least = np.maximum(self.floor * _largest(self.x), _TINY)
            worst = _worst(self.error, self.residual, cycle.totals, self.x, sizes, least, reached)
            if worst.max() <= _SLACK * tol:
                return self.x
            if not np.isfinite(worst).all():
                break
            falls = np.where(worst > _SLACK * tol, np.maximum(tol / worst, _DEEPEST_FALL), 1.0)
            self._weigh(reached)
        raise untrusted(len(self.x))

    def _weigh(self, reached: Ints) -> Floats:
        """Set the weights from the size of correction that the residual calls for; return it."""
        sizes = zero_block(len(self.x))
        self.cycle.apply(abs(self.residual), sizes, self.left, twice=False)
        _invert_sizes(sizes, reached, self.weights)
        return sizes

    def _operator(self, block: Floats, out: Floats) -> None:
        self.cycle.multiply(block, self.residual, self.left)
        self.cycle.apply(self.residual, out, self.left, twice=True)

    def _dot(self, a: Floats, b: Floats) -> Floats:
        total = np.empty(WIDTH)
        _weighted_dot(a, b, self.weights, total)
        return total

    def _iterate(self, falls: Floats) -> None:
        """Lower the weighted norm of each column of `error`, the preconditioned residual."""
        x = self.x
        error = self.error
        shadow, direction, image, turned = (zero_block(len(x)) for _ in range(4))
        shadow[:] = error
        direction[:] = error
        rho = self._dot(shadow, error)
        goal = falls**2 * rho
        active = rho > goal
        for _ in range(_MAX_STEPS):
            self._operator(direction, image)
            alpha = _ratio(rho, self._dot(shadow, image), active)
            _add(alpha, direction, x, x)
            _add(-alpha, image, error, error)

            self._operator(error, turned)
            omega = _ratio(self._dot(turned, error), self._dot(turned, turned), active)
            _add(omega, error, x, x)
            _add(-omega, turned, error, error)

            active &= self._dot(error, error) > goal
            if not active.any():
                return
            previous = rho
            rho = self._dot(shadow, error)
            _add(-omega, image, direction, direction)
            _add(_ratio(rho * alpha, previous * omega, active), direction, error, direction)


def untrusted(n: int) -> NumericalError:
    """The error for a solve that fails its checks."""
    return NumericalError(
        f"iteration cannot give an answer that can be trusted on these {n:,} states, which have "
        "too many deep traps, and exact elimination would not fit: merge neighbouring states, or "
        "drop the weakest edges"
    )


def _ratio(numerator: Floats, denominator: Floats, active: Mask) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros(WIDTH), where=active & (denominator != 0))


@kernel
def _add(factor: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """out = factor·a + b, with a factor for each column."""
    lanes = load(factor, 0)
    for i in range(len(out)):
        store(out, i, fma(lanes, load(a, i), load(b, i)))


@kernel
def _weighted_dot(a: Floats, b: Floats, weights: Floats, out: Floats) -> None:
    total = fma(0.0, 0.0, 0.0)
    for i in range(len(a)):
        weight = load(weights, i)
        total = fma(fma(weight, load(a, i), 0.0), fma(weight, load(b, i), 0.0), total)
    store(out, 0, total)


@kernel
def _largest(block: Floats) -> Floats:
    largest = np.zeros(WIDTH)
    for i in range(len(block)):
        for lane in range(WIDTH):
            largest[lane] = max(largest[lane], block[i, lane])
    return largest


@kernel
def _reached(start: Ints, columns: Ints, free: Mask, right: Floats) -> Ints:
    """For each state, a bit for each column whose solution is not exactly zero there."""
    n = len(free)
    bits = np.zeros(n, np.uint8)
    for i in range(n):
        for lane in range(WIDTH):
            if right[i, lane]:
                bits[i] |= 1 << lane
    passed_on = np.zeros(n, np.uint8)
    changed = True
    while changed:
        changed = False
        for visit in range(2 * n):
            i = min(visit, 2 * n - 1 - visit)
            if free[i] and bits[i] != passed_on[i]:
                passed_on[i] = bits[i]
                changed = True
                for e in range(start[i], start[i + 1]):
                    bits[columns[e]] |= passed_on[i]
    return passed_on


@kernel
def _invert_sizes(sizes: Floats, reached: Ints, weights: Floats) -> None:
    for i in range(len(sizes)):
        for lane in range(WIDTH):
            weights[i, lane] = 0.0
            if reached[i] >> lane & 1:
                weights[i, lane] = 1 / (sizes[i, lane] + _TINY)


@kernel
def _settle(x: Floats, reached: Ints, signed: Mask) -> None:
    """Put in the zeros and the signs that are known."""
    for i in range(len(x)):
        for lane in range(WIDTH):
            if not reached[i] >> lane & 1 or (x[i, lane] < 0 and not signed[lane]):
                x[i, lane] = 0.0


@kernel
def _significant(right: Floats, totals: Floats, x: Floats, product: Floats) -> None:
    """Overwrite `product` with the residual, less the entries that are only rounding error."""
    for i in range(len(x)):
        for lane in range(WIDTH):
            residual = right[i, lane] - product[i, lane]
            if abs(residual) <= _ROUNDING * totals[i] * abs(x[i, lane]):
                residual = 0.0
            product[i, lane] = residual


@kernel
def _worst(
    error: Floats, residual: Floats, totals: Floats, x: Floats, sizes: Floats, least: Floats,
    reached: Ints,
) -> Floats:  # fmt: skip
    """Each column's largest relative error, by the cycle and by each state's own equation."""
    worst = np.zeros(WIDTH)
    for i in range(len(error)):
        for lane in range(WIDTH):
            if reached[i] >> lane & 1:
                gap = abs(error[i, lane]) + abs(residual[i, lane]) / totals[i]
                size = abs(x[i, lane]) + sizes[i, lane] + least[lane]
                if not np.isfinite(gap + size):
                    return np.full(WIDTH, np.inf)
                worst[lane] = max(worst[lane], min(gap / size, 1 / _DEEPEST_FALL))
    return worst
