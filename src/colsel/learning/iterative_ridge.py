"""Solve (SKS + shift)u = b by conjugate gradients, with the preconditioner that is quickest in all.

The candidates are the strongest modes of the kernel's Fourier series, a Nyström approximation, and
Cholesky's factor in single precision. A low-rank one that leaves eigenvalues up to λ takes about
√(λ/shift) iterations for each digit, which is weighed against the cost of a higher rank.
Costs are rough nanoseconds on one core.
"""

import math
from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import on_host
from colsel._base.errors import NumericalError
from colsel._base.memory import memory_limit
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.decompositions.nystrom import nystrom
from colsel.decompositions.nystrom_result import Nystrom
from colsel.learning.fourier_preconditioner import Spectrum
from colsel.learning.ridge_matrix import RidgeMatrix, tall_cost
from colsel.linalg.krylov.block_cg import Map, block_cg
from colsel.linalg.triangular_tiles import MULTIPLY_ADD

_MOST_ITERATIONS = 2000
_PATIENCE = 400
"""From here on, iterations stop if their pace would need more than the most."""
_FEWEST_ITERATED = 1500
"""A smaller matrix is factored in double precision in a few hundredths of a second."""
_SINGLE_MARGIN = 1.5
"""The route in double precision makes passes over the whole matrix that its cost leaves out."""
_REFINEMENTS = 12
_REFINED = 1e-11
"""The most iterations with a factor in single precision, and the residual that they reach. Each
gains several digits."""
_FIRST_RANK = 128
_MOST_RANK = 4096
_MOST_MODES = 12_000
"""The ranks that are considered. The Gram matrix of the most modes takes 1 GiB."""
_FEWEST_STEPS = 8
"""Even a good Nyström approximation costs about this many products in all."""
_CROWDING = 10
"""Points crowd a part of the Fourier box, which raises the eigenvalues about this much."""
_GATHER_COST = 5
"""That of an entry of the modes' Gram matrix."""
_PICK_COST = 1.5e5
_EIGH_COST = 0.15
"""That of choosing a landmark, and of the eigenvectors of a k×k matrix over k³."""
_STEP_COST = 1e5
"""That of an iteration's many small calls."""
_PROMPT = 3e7
"""The time for which a preconditioner that the user chose is tried, however quick a factor is."""


@dataclass(frozen=True)
class IterationSettings(Portable):
    """What the caller asks of the iterations.

    Attributes:
        residual: The relative residual to reach. It bounds the error of the fitted values.
        definite: Whether the kernel is positive semidefinite, as low-rank preconditioners need.
        k: The landmarks of the first preconditioner, if the user chose them; or its `tol`.
        tol: The trace error of that preconditioner.
        method: How landmarks are selected.
        rng: The seed of that selection.
    """

    residual: float = 1e-8
    definite: bool = False
    k: int | None = None
    tol: float | None = None
    method: str = "nuclear"
    rng: int = 0

    @property
    def chosen(self) -> bool:
        """Whether the user chose the preconditioner."""
        return self.k is not None or self.tol is not None

    def iterates(self, n: int) -> bool:
        """Whether iterations are worth considering for n rows."""
        return n >= _FEWEST_ITERATED or self.chosen


@dataclass(frozen=True)
class _Modes:
    """A preconditioner of Fourier modes, with the cost of an iteration and of the whole solve."""

    spectrum: Spectrum
    rank: int
    step_cost: float
    cost: float


class Iterations:
    """One solve, whose `solution` carries over from each preconditioner to the next."""

    def __init__(
        self, matrix: RidgeMatrix, shift: float, right: Floats, settings: IterationSettings
    ) -> None:
        self.matrix = matrix
        self.shift = shift
        self.settings = settings
        self.count = 0
        self.factored = False

        # Unit columns share one tolerance.
        peaks = abs(right).max(axis=0)
        peaks[peaks == 0] = 1.0
        self._sizes = peaks * np.maximum(np.linalg.norm(right / peaks, axis=0), 1)
        self._residual = right / self._sizes
        self._solution = np.zeros_like(right)

        self._product_cost = _STEP_COST + matrix.product_cost(right.shape[1])
        self._factor_cost = matrix.factor_cost(single=False)

        # A factor in single precision takes half the time, and about three iterations more.
        refinement = self._product_cost + tall_cost(matrix.n**2 / 4, right.shape[1])
        cost = matrix.factor_cost(single=True) + 3 * refinement
        worth_it = matrix.n >= _FEWEST_ITERATED and cost < _SINGLE_MARGIN * self._factor_cost
        self._single = worth_it and matrix.suits_single(shift)
        if self._single:
            self._factor_cost = cost

    def solve(self) -> Floats | None:
        """The solution; or None if the matrix is to be factored in double precision instead."""
        if self.settings.definite and self._by_low_rank():
            return self._solution * self._sizes
        if self.settings.definite and self._factor_cost == math.inf:
            raise NumericalError(
                f"conjugate gradients had not converged after {self.count:,} iterations, and "
                f"{self.matrix.n:,} rows are too many to factor: raise alpha, or fit on landmarks "
                'with n_components and solver="auto"'
            )
        self.factored = True
        if not self._single:
            return None
        inverse = self.matrix.single_inverse(self.shift)
        if inverse and self._iterate(inverse, _REFINEMENTS, _REFINED):
            return self._solution * self._sizes
        return None

    def _by_low_rank(self) -> bool:
        """Iterate with a low-rank preconditioner, for no longer than a factor would take."""
        budget = self._factor_cost
        if self.settings.chosen:
            found = self._nystrom(self.settings.k, self.settings.tol)
            return self._with_nystrom(found, max(budget, _PROMPT))

        modes = self._best_modes()
        rival = min(budget, modes.cost) if modes else budget
        best = self._best_nystrom(rival)
        if best is not None:
            return self._with_nystrom(best, budget)
        if modes is None or modes.cost > budget:
            return False
        inverse = modes.spectrum.preconditioner(modes.rank, self.shift)
        return self._iterate(inverse, budget / modes.step_cost, self.settings.residual)

    def _with_nystrom(self, found: Nystrom, budget: float) -> bool:
        rank = len(found.indices)
        inverse = found.preconditioner(self.shift).matmat if rank else np.copy
        return self._iterate(inverse, budget / self._step_cost(rank), self.settings.residual)

    def _iterate(self, precondition: Map, most: float, target: float) -> bool:
        """Whether `most` iterations bring every residual down to `target`."""

        def multiply(block: Floats) -> Floats:
            return self.matrix.multiply(block) + self.shift * block

        best = 1.0
        steps = block_cg(multiply, precondition, self._solution, self._residual)
        for step, _ in enumerate(steps, start=1):
            self.count += 1
            best = min(best, float(np.linalg.norm(self._residual, axis=0).max()))
            if best <= target:
                return True
            too_slow = step >= _PATIENCE and best > target ** (step / _MOST_ITERATIONS)
            if step >= most or too_slow:
                break
        return False

    def _steps(self, level: float) -> float:
        """The iterations to expect if the preconditioner leaves eigenvalues of about `level`."""
        digits = -math.log10(self.settings.residual)
        return 1 + digits * (0.3 + 1.1 * math.sqrt(level / self.shift))

    def _best_modes(self) -> _Modes | None:
        """The best number of Fourier modes, if the kernel's products use them."""
        kernel = self.matrix.kernel
        columns = self._residual.shape[1]
        if kernel.product_route(columns) != "Fourier series":
            return None
        assert kernel.grid is not None
        spectrum = Spectrum.of(kernel.grid, on_host(kernel.diagonal()))
        choices = []
        for rank in _ranks(_FIRST_RANK, _MOST_MODES):
            each_column = kernel.grid.cost(1) + tall_cost(rank**2 / 2, 1)
            step_cost = self._product_cost + columns * each_column
            steps = self._steps(_CROWDING * spectrum.level(rank))
            setup = rank**2 * (_GATHER_COST + MULTIPLY_ADD * rank / 6)
            choices.append(_Modes(spectrum, rank, step_cost, setup + steps * step_cost))
        return min(choices, key=lambda choice: choice.cost)

    def _nystrom(self, k: int | None, tol: float | None = None) -> Nystrom:
        settings = self.settings
        kernel = self.matrix.kernel
        return nystrom(kernel, k, tol=tol, method=settings.method, rng=settings.rng, progress=False)

    def _nystrom_cost(self, k: int) -> float:
        """That of the landmarks, their columns, the factor, its Gram matrix and its spectrum."""
        entries = self.matrix.n * k * (self.matrix.kernel.entry_cost + MULTIPLY_ADD * k)
        return _PICK_COST * k + entries + _EIGH_COST * k**3

    def _step_cost(self, k: int) -> float:
        return self._product_cost + tall_cost(self.matrix.n * k, self._residual.shape[1])

    def _most_rank(self) -> int:
        """The factor may take a third of the memory, since its spectrum can need a copy."""
        n = self.matrix.n
        return max(min(_MOST_RANK, n // 2, memory_limit() // (24 * n)), 1)

    def _best_nystrom(self, rival: float) -> Nystrom | None:
        """An approximation of about the best rank; or None if the solve would cost over `rival`."""
        if self._nystrom_cost(_FIRST_RANK) + _FEWEST_STEPS * self._product_cost > rival:
            return None
        most = self._most_rank()
        trace = float(on_host(self.matrix.kernel.diagonal()).sum())
        k = min(_FIRST_RANK, most)
        while True:
            found = self._nystrom(k)
            if len(found.indices) < max(k, 8):
                return found

            costs = {k: self._steps(forecast_level(found, trace, k)) * self._step_cost(k)}
            for rank in _ranks(2 * k, most):
                steps = self._steps(forecast_level(found, trace, rank))
                costs[rank] = self._nystrom_cost(rank) + steps * self._step_cost(rank)

            best = min(costs, key=costs.__getitem__)
            if costs[best] > rival:
                return None
            if best == k:
                return found
            # The forecast holds only so far.
            k = best if best <= 6 * k else 4 * k
            del found


def forecast_level(found: Nystrom, trace: float, rank: int) -> float:
    """About the largest eigenvalue that `rank` landmarks would leave of a matrix with this trace.

    What a pick gains is about that eigenvalue. The fall from the middle picks to the last ones is
    continued as a power of the rank.
    """
    errors = found.errors
    k = len(errors)
    if found.stop_reason == "rank" or k < 8:
        return trace * float(found.error)
    last = max(errors[3 * k // 4 - 1] - errors[k - 1], 1e-300) / (k / 4)
    middle = max(errors[3 * k // 8 - 1] - errors[k // 2 - 1], 1e-300) / (k / 8)
    power = max(math.log2(middle / last), 0.0)
    return trace * last * (k / rank) ** power


def _ranks(first: int, most: int) -> list[int]:
    """Ranks from `first` to `most`, about a quarter apart."""
    if first > most:
        return []
    count = 2 + int(3 * math.log2(most / first))
    return np.geomspace(first, most, count).round().astype(int).tolist()
