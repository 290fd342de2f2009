"""Exact kernel ridge regression, with every row as a centre.

With S = diag √w, the coefficients are Su for the solution of (SKS + alpha)u = Sy. An intercept
centres K and y first. `iterative_ridge` solves it where that is quicker than a factor in double
precision.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.lapack import dposv

from colsel._base.arrays import Array, Indices, on_host, squared_norms, to_host, widened
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.pickles import Portable
from colsel._base.types import Floats
from colsel.learning.iterative_ridge import Iterations, IterationSettings
from colsel.learning.ridge import inverse_root
from colsel.learning.ridge_matrix import RidgeMatrix
from colsel.operators.features import Centres, Expansion, KernelOf
from colsel.operators.stored import check_hermitian
from colsel.shards.rows import RowShards, Shard, host_rows

_EPS = float(np.finfo(float).eps)
MOST_ROWS_FOR_SPECTRUM = 8000
"""Up to here several penalties share the eigenvectors, which cost about thirty factorizations."""


@dataclass(frozen=True, eq=False)
class ExactFit:
    """The fitted function, and how it was found."""

    function: Expansion
    iterations: int
    factored: bool


@dataclass(frozen=True, eq=False)
class _System:
    """SKS, which its solver overwrites, and what undoes the centring."""

    matrix: Floats
    kernel_means: Floats
    spare: float
    """The eigenvalue given to √w, which centring would leave at zero; else infinite."""


@dataclass(frozen=True, eq=False)
class DualEquations(Portable):
    """The training data, from which each solve forms the matrix anew, so that none is kept."""

    centres: Centres
    X: Array
    """The points, or their kernel matrix, where the kernel is to be evaluated."""
    targets: Floats
    weights: Floats
    intercept: bool
    settings: IterationSettings = IterationSettings()  # noqa: RUF009  (it is frozen)

    @staticmethod
    def of(
        data: Shard,
        kernel_of: KernelOf | None,
        intercept: bool,
        settings: IterationSettings | None = None,
    ) -> "DualEquations":
        """Take the rows of `data` as centres."""
        X = data.X
        rows = np.arange(X.shape[0])
        weights = np.ones(len(rows)) if data.weights is None else on_host(data.weights)
        if not weights.any():
            raise InputError("sample_weight is zero for every row: there is nothing to fit")
        if kernel_of is None:
            points = to_host(X[:, :0])
        elif isinstance(kernel_of.keywords["kernel"], str):
            # The coefficients are large and cancel, so single precision would not do.
            X = points = host_rows(widened(X), rows)
        else:
            points = host_rows(X, rows)
        centres = Centres(kernel_of, points, rows)
        return DualEquations(
            centres, X, on_host(data.y), weights, intercept, settings or IterationSettings()
        )

    @property
    def _roots(self) -> Floats:
        return np.sqrt(self.weights)[:, None]

    @property
    def _target_means(self) -> Floats:
        if not self.intercept:
            return np.zeros(self.targets.shape[1])
        return np.average(self.targets, axis=0, weights=self.weights)

    @property
    def _right(self) -> Floats:
        return self._roots * (self.targets - self._target_means)

    def _system(self, copies: int) -> _System:
        n = len(self.centres)
        require_memory(8.0 * copies * n * n, f"an exact fit on {n:,} rows", "set n_components")
        if self.centres.kernel_of is None:
            matrix = np.array(to_host(self.X), float, order="C")
            check_hermitian(to_host(self.X), max(matrix.max(), -matrix.min()), "the kernel")
        else:
            matrix = self.centres.matrix(self.X)

        means = np.zeros(n)
        spare = np.inf
        if self.intercept:
            shares = self.weights / self.weights.sum()
            means = matrix @ shares
            level = abs(matrix.diagonal()).mean() / n or 1.0
            matrix -= means[:, None]
            matrix -= means - means @ shares - level
            spare = level * self.weights.sum()
        if np.any(self.weights != 1):
            matrix *= self._roots
            matrix *= self._roots.T
        return _System(matrix, means, spare)

    def _expansion(self, system: _System, solution: Floats, target_means: Floats) -> Expansion:
        coefficients = self._roots * solution
        if self.intercept:
            # They sum to zero but for rounding errors, which the kernel's mean would magnify.
            coefficients -= np.outer(self.weights / self.weights.sum(), coefficients.sum(axis=0))
        offset = target_means - system.kernel_means @ coefficients
        return Expansion(self.centres, coefficients, offset)

    def _spectrum(self, alphas: Floats) -> tuple[_System, Floats, Floats]:
        """The eigenvectors, and 1 / (eigenvalue + alpha), or 0 if that sum is a rounding error."""
        system = self._system(copies=3)
        values, vectors = eigh(system.matrix.T, overwrite_a=True, check_finite=False, driver="evd")
        sums = values[:, None] + alphas
        noise = 4 * _EPS * abs(values).max()
        gains = np.divide(1, sums, out=np.zeros_like(sums), where=abs(sums) > noise)
        return system, vectors, gains

    def by_cholesky(self, alpha: float) -> tuple[_System, Expansion, Floats] | None:
        """The system, the fit and the lower factor, unless the matrix is singular or indefinite."""
        system = self._system(copies=1)
        matrix = system.matrix
        matrix.flat[:: len(matrix) + 1] += alpha
        lower, solution, failed = dposv(matrix.T, self._right, lower=True, overwrite_a=True)
        if failed:
            return None
        return system, self._expansion(system, solution, self._target_means), lower

    def _by_spectrum(self, alpha: Floats) -> Expansion:
        system, vectors, gains = self._spectrum(alpha)
        solution = vectors @ (gains * (vectors.T @ self._right))
        return self._expansion(system, solution, self._target_means)

    def with_variances(self, alpha: float, X: Array, indices: Indices) -> tuple[Expansion, Floats]:
        """The fit, and the leverage for a unit of weight of the training rows `X` at `indices`.

        With G the inverse of the system, row i has the leverage 1 − alpha·G[i, i].
        """
        factored = self.by_cholesky(alpha)
        if factored is None:
            system, vectors, gains = self._spectrum(np.array([alpha]))
            solution = vectors @ (gains * (vectors.T @ self._right))
            fitted = self._expansion(system, solution, self._target_means)
            diagonal = vectors[indices] ** 2 @ gains[:, 0]
        else:
            system, fitted, lower = factored
            diagonal = squared_norms(inverse_root(lower), 1)[indices]
        weights = self.weights[indices]
        diagonal -= weights / self.weights.sum() / (system.spare + alpha)
        return fitted, (1 - alpha * diagonal) / weights

    def _for_one(self, alpha: float) -> ExactFit:
        """The fit for one positive penalty, by iterations unless a factor is quicker."""
        roots = self._roots
        right = self._right
        iterations = 0
        if self.settings.iterates(len(roots)):
            # An intercept needs the solution for a column of ones too.
            right = np.hstack([right, roots]) if self.intercept else right
            matrix = RidgeMatrix(self.X, self.centres.kernel_of, roots[:, 0])
            solver = Iterations(matrix, alpha, right, self.settings)
            solution = solver.solve()
            iterations = solver.count
            if solution is not None:
                return ExactFit(self._with_intercept(roots * solution), iterations, solver.factored)
            del matrix, solver
        factored = self.by_cholesky(alpha)
        function = factored[1] if factored else self._by_spectrum(np.array([alpha]))
        return ExactFit(function, iterations + 1, factored=True)

    def _with_intercept(self, coefficients: Floats) -> Expansion:
        """The function, if the last column solves for ones wherever there is an intercept."""
        if not self.intercept:
            return Expansion(self.centres, coefficients, self._target_means)

        # The best intercept makes the coefficients sum to zero.
        coefficients, of_ones = np.hsplit(coefficients, [-1])
        offset = coefficients.sum(axis=0) / of_ones.sum()
        return Expansion(self.centres, coefficients - of_ones * offset, self._target_means + offset)

    def _one_by_one(self, alphas: Floats) -> bool:
        """Whether to solve for each of several penalties apart."""
        return len(self.centres) > MOST_ROWS_FOR_SPECTRUM and bool(alphas.all())

    def _joined(self, functions: list[Expansion]) -> Expansion:
        coefficients = np.hstack([function.coefficients for function in functions])
        offset = np.concatenate([function.offset for function in functions])
        return Expansion(self.centres, coefficients, offset)

    def fit(self, alpha: Floats) -> ExactFit:
        """The fit with one output for each target. `alpha` has one entry, or one for each."""
        if alpha[0] > 0 and np.all(alpha == alpha[0]):
            return self._for_one(float(alpha[0]))
        if not self._one_by_one(alpha):
            return ExactFit(self._by_spectrum(alpha), 1, factored=True)
        fits = [
            replace(self, targets=self.targets[:, [j]])._for_one(float(value))
            for j, value in enumerate(alpha)
        ]
        function = self._joined([fit.function for fit in fits])
        iterations = sum(fit.iterations for fit in fits)
        return ExactFit(function, iterations, all(fit.factored for fit in fits))

    def solve(self, alpha: Floats) -> Expansion:
        """The function that `fit` finds."""
        return self.fit(alpha).function

    def without(self, indices: Indices) -> "DualEquations":
        """The equations in which these rows have no weight."""
        weights = self.weights.copy()
        weights[indices] = 0
        return replace(self, weights=weights)

    def path(self, alphas: Floats) -> Expansion:
        """The fits for all `alphas`: the targets for the first, then for the second, and so on."""
        if self._one_by_one(alphas):
            return self._joined([self._for_one(float(alpha)).function for alpha in alphas])
        system, vectors, gains = self._spectrum(alphas)
        rotated = gains[:, :, None] * (vectors.T @ self._right)[:, None, :]
        solution = vectors @ rotated.reshape(len(vectors), -1)
        return self._expansion(system, solution, np.tile(self._target_means, len(alphas)))

    def leave_one_out(self, shards: RowShards, alphas: Floats) -> Floats:
        """For each alpha, the mean squared error on rows left out one at a time.

        With G the inverse of the system, row i has the weighted residual u[i] / G[i, i].
        """
        system, vectors, gains = self._spectrum(alphas)
        rotated = vectors.T @ self._right
        shares = self.weights / self.weights.sum()
        diagonals = vectors**2 @ gains - np.outer(shares, 1 / (system.spare + alphas))
        counted = self.weights > 0
        errors = np.empty(len(alphas))
        for j in range(len(alphas)):
            solution = vectors @ (gains[:, [j]] * rotated)
            residuals = solution[counted] / diagonals[counted, j, None]
            errors[j] = np.mean(residuals**2, axis=1).sum()
        return errors / self.weights.sum()
