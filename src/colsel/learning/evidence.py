"""The evidence of a Gaussian process on a few rows, with its gradient and curvature.

The targets have the covariance K = amplitude²·C + noise²·I, where C is a Matérn kernel with a
length scale for each feature. The parameters are the logarithms of the length scales, of
amplitude² and of noise², in that order.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpotri

from colsel._base.arrays import squared_norms
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats
from colsel.operators.features import KernelOf, fixed_kernel

SMOOTHNESSES = (1.5, 2.5, math.inf, 0.5)
"""The values of nu whose kernels have closed forms. Infinity is the RBF kernel."""
JITTER = 1e-11
"""The least noise² / amplitude², at which some thousands of rows still factor."""
_TOUCHING = 1e-6
"""A distance under this many length scales is lost in the rounding of its square."""
_STRIP = 64
"""The rows of the kernel's derivative that are formed at once, and stay in the cache."""


def matern(length_scales: Floats, nu: float) -> KernelOf:
    """The Matérn kernel with ones on its diagonal."""
    return fixed_kernel("matern", {"length_scale": length_scales, "nu": nu})


def _slopes(squares: Floats, nu: float) -> Floats:
    """−2·dC/d(r²), at squared distances r² in length scales."""
    if nu == math.inf:
        return np.exp(-squares / 2)
    r = np.sqrt(2 * nu * squares)
    decay = np.exp(-r)
    if nu == 0.5:
        return np.divide(decay, r, out=np.zeros_like(r), where=r > _TOUCHING)
    if nu == 1.5:
        return 3 * decay
    return 5 / 3 * (1 + r) * decay


class Evidence:
    """Minus the log marginal likelihood of `y` at some parameters, as `loss`.

    The loss is infinite where K does not factor. The derivatives cost twice as much again.
    """

    def __init__(self, X: Floats, y: Floats, nu: float, parameters: Floats) -> None:
        self.y = y
        self.nu = nu
        self.points = X / np.exp(parameters[:-2])
        self.signal, self.noise = np.exp(parameters[-2:])

        # Factor K / amplitude².
        n = len(y)
        matrix = matern(np.ones(X.shape[1]), nu)(self.points).to_dense()
        matrix.flat[:: n + 1] += JITTER + self.noise / self.signal
        self._upper, failed = dpotrf(matrix.T, overwrite_a=True)
        self.loss = math.inf
        if failed:
            return
        self.dual = self._solve(y)
        self.misfit = float(y @ self.dual)
        volume = 2 * np.log(self._upper.diagonal()).sum() + n * math.log(2 * math.pi * self.signal)
        self.loss = (self.misfit + volume) / 2

    def _solve(self, right: Floats) -> Floats:
        """K⁻¹·right."""
        return cho_solve((self._upper, False), right, check_finite=False) / self.signal

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The gradient of the loss, and the average information, which stands for its Hessian.

        With u = K⁻¹y and the derivative Kᵢ by parameter i, they are ½·tr (K⁻¹ − uuᵀ)Kᵢ and
        ½·(Kᵢu)ᵀK⁻¹(Kⱼu). For a length scale, Kᵢ is the slopes times the squared gaps in that
        feature. Expanding the square gives the sums of all the features by matrix products.
        """
        Z = self.points
        u = self.dual
        n, d = Z.shape
        norms = squared_norms(Z, 1)
        powers = np.column_stack([np.ones(n), Z, Z**2]) * u[:, None]
        triangle = dpotri(self._upper)[0].T
        pulls = np.empty((n, d + 2))

        def strip_traces(rows: slice) -> Floats:
            z = Z[rows]
            squares = np.maximum(norms[rows, None] + norms - 2 * z @ Z.T, 0)
            slopes = _slopes(squares, self.nu)
            np.fill_diagonal(slopes[:, rows], 0)
            plain, linear, square = np.hsplit(slopes @ powers, [1, d + 1])
            pulls[rows, :d] = self.signal * (z**2 * plain - 2 * z * linear + square)

            # The inverse is held as its lower triangle, which gives half of each trace.
            left = slice(rows.stop)
            terms = slopes[:, left] * triangle[rows, left]
            crossed = np.sum(z * (terms @ Z[left]), axis=0)
            return terms.sum(axis=1) @ z**2 + terms.sum(axis=0) @ Z[left] ** 2 - 2 * crossed

        half_traces = np.sum(thread_map(strip_traces, tiles(n, _STRIP)), axis=0)

        # The derivatives by the two variances are K − noise²·I and noise²·I.
        noise_trace = self.noise * triangle.trace() / self.signal
        half_traces = np.append(half_traces, [(n - noise_trace) / 2, noise_trace / 2])
        pulls[:, -1] = self.noise * u
        pulls[:, -2] = self.y - pulls[:, -1]
        return half_traces - u @ pulls / 2, pulls.T @ self._solve(pulls) / 2
