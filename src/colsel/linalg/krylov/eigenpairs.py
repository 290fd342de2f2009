"""The leading eigenpairs of a positive semidefinite operator, by restarted block Lanczos."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, epsilon, namespace, on_host
from colsel._base.errors import NumericalError
from colsel._base.memory import require_memory
from colsel.linalg.krylov.definite import is_positive
from colsel.linalg.krylov.lanczos import Apply, BlockLanczos, random_rows

EXACT = 1e-13
"""The accuracy to ask for where the vectors themselves matter."""
LOOSE = 1e-5
"""An accuracy above this can be tested afterwards, in about 1/√accuracy products."""

_MOST_RESTARTS = 200
_BASIS_ENTRIES = 2**26
"""A basis grows to 512 MB of doubles before it is restarted, unless k alone needs more."""

# Costs count the multiply-adds that a dense matrix product would do in the same time.
_SPARSE_COST = 30
"""For each stored entry: its index is read, and its access is scattered."""
_FUNCTION_COST = 3000
"""For each entry of a product by an unknown function, which is taken to be dear."""
_RITZ_COST = 1e4
"""For each entry of the projected matrix, to find its eigenpairs at sizes of a few hundred."""
_CACHED_SIDE = 1200
"""A dense matrix up to this size (11 MB) stays in cache, so narrow blocks waste no pass."""


class Ritz(NamedTuple):
    """Falling Ritz values, their vectors' coordinates as rows, and the values' rounding error."""

    values: NDArray[np.float64]
    coordinates: NDArray[Any]
    noise: float


class Eigensolver:
    """Grows a Krylov space of `apply` until its k leading Ritz pairs converge.

    Blocks narrower than k need fewer products, but hold only so many copies of a repeated
    eigenvalue. `solve` notices when they are all used, and starts again with wider blocks.

    Args:
        apply: The product with K.
        n: The size of K.
        k: How many pairs.
        reference: An array with the dtype and device of K.
        rng: For the starting block.
        work: The cost of the product with one vector.
        extra_length: How many more entries a subclass stores for each vector.
    """

    space: BlockLanczos

    def __init__(
        self,
        apply: Apply,
        n: int,
        k: int,
        reference: Array,
        rng: np.random.Generator,
        work: float,
        extra_length: int = 0,
    ) -> None:
        self.apply = apply
        self.n = n
        self.k = k
        self.reference = reference
        self.rng = rng
        self.work = work
        self.length = n + extra_length
        self.eps = epsilon(reference)

    def start(self, block: Array, capacity: int) -> None:
        """Begin a new space."""
        self.space = BlockLanczos(self.apply, block, capacity, self.rng)

    def ritz(self) -> Ritz:
        """The Ritz pairs of the space."""
        values, coordinates = self.space.ritz_pairs()
        return Ritz(np.maximum(values, 0), coordinates, 4 * self.eps * values[0])

    def restart(self, values: NDArray[Any], coordinates: NDArray[Any]) -> None:
        """Keep only these Ritz pairs."""
        self.space.restart(values, coordinates)

    def is_accurate(self, values: NDArray[Any], errors: NDArray[Any], accuracy: float) -> bool:
        """Whether the estimated `errors` of the first k `values` are small enough."""
        return bool(errors.max() <= accuracy * values[self.k - 1])

    def solve(
        self, accuracy: float, width: int, slack: float | None = None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The k leading Ritz values and the coordinates of their vectors in `space`.

        `accuracy` is met by an estimate. With `slack` it is also tested that no value is too low
        by more than that share.
        """
        k = self.k
        widest = min(k + 2, self.n)  # holds every copy that could be wanted, and shows a gap
        width = min(width, widest)
        accuracy = max(accuracy, 8 * self.eps)
        # A test that is about as tight as the accuracy fails if a copy is missing.
        sees_copies = slack is not None and slack <= 3 * accuracy
        while True:
            found = self._converge(accuracy, width, slack)
            if found and (sees_copies or not self._is_crowded(found, accuracy, width)):
                return found.values[:k], found.coordinates[:k]
            # Quadruple the width, unless that comes so near k that another start might follow.
            width = 4 * width if 6 * width < k else widest

    def _capacity(self, width: int) -> int:
        """How many vectors a space may hold, in whole blocks; refused if they do not fit."""
        least = 2 * self.k + 5 * width  # a restart keeps half, and leaves room for a few steps
        ample = 8 * self.k + 200  # most spectra converge within this, with no restart
        capacity = max(least, min(ample, _BASIS_ENTRIES // self.length))
        capacity = min(self.n, capacity + -capacity % width)
        entries = capacity * self.length + 4 * capacity**2  # the projection, and LAPACK's copies
        size = entries * arrays.host_dtype(self.reference).itemsize
        advice = "ask for fewer, or a looser tol"
        require_memory(size, f"finding {self.k} leading vectors", advice, self.reference)
        return capacity

    def _pause(self) -> int:
        """How many vectors to add before the next look at the Ritz pairs.

        They cost twice as much as a look, unless that would grow the space by over a third.
        """
        size = self.space.size
        vector_cost = self.work + 4 * self.n * size  # its product, and two projections
        return min(size // 3, int(2 * _RITZ_COST * size**2 / vector_cost))

    def _converge(self, accuracy: float, width: int, slack: float | None) -> Ritz | None:
        """The Ritz pairs, or None if the blocks prove too narrow."""
        k = self.k
        capacity = self._capacity(width)
        self.start(random_rows(width, self.n, self.reference, self.rng), capacity)
        space = self.space
        # Errors are judged by gaps, which mean little before there are a few blocks past k.
        due = max(k + 2 * width, 4 * width, min(k + 32, 48))
        restarts = 0
        failures = 0
        while True:
            space.step()
            full = capacity < self.n and space.size + width > capacity
            if space.size < min(due, self.n) and not full:
                continue

            found = self.ritz()
            if space.size == self.n or not found.values[0]:
                return found
            pause = self._pause()
            errors = self._errors(found, accuracy, width)
            if self.is_accurate(found.values, errors, accuracy):
                if not slack or self._is_bounded(found, slack):
                    return found
                # If what the space holds has settled, the fault lies in what it cannot hold.
                if errors.max() < 0.3 * slack * found.values[k - 1]:
                    failures += 1
                if failures >= 2 and width < k:
                    return None
                pause = space.size // 5  # the test is dear, so let the space grow first

            if full:
                restarts += 1
                if restarts > _MOST_RESTARTS:
                    raise NumericalError(
                        f"the {k} leading values are too close to the next ones to reach "
                        f"accuracy={accuracy:g}: ask for a looser accuracy"
                    )
                keep = max(k + width, capacity // 2)
                self.restart(found.values[:keep], found.coordinates[:keep])
            due = space.size + pause

    def _errors(self, found: Ritz, accuracy: float, width: int) -> NDArray[np.float64]:
        """Estimates of the errors of the first k values: residual²/gap, or the residual if less."""
        # A Ritz vector's residual is its part in the last block, times the remainder.
        gram = self.space.remainder.gram
        last = found.coordinates[: self.k, -len(gram) :]
        squares = abs(((last @ gram) * last.conj()).sum(axis=1))
        residuals = np.sqrt(squares)

        # The gap to the end of the next block predicts well, but the gap to the very next value is
        # the safe one where digits count.
        reach = width if accuracy > LOOSE else 1
        gaps = found.values[: self.k] - found.values[min(self.k + reach, self.space.size) - 1]
        errors = squares / np.maximum(np.maximum(gaps, residuals), np.finfo(float).tiny)
        errors[residuals <= found.noise] = 0
        return errors

    def _is_bounded(self, found: Ritz, slack: float) -> bool:
        """Test that no eigenvalue exceeds its Ritz value by more than the share `slack`.

        That holds if K ≤ D, where D has those bounds on the first k Ritz vectors and the last of
        them, t, elsewhere. The residuals are combinations of the remainder Z, so eliminating the
        space from D − K leaves tI − K − ZᴴCZ on its complement. A fresh vector tests that.
        """
        values = found.values
        bounds = np.maximum(values, values[self.k - 1])
        rounding = 4 * self.eps * np.sqrt(values[0] * bounds) + 30 * found.noise
        bounds += slack * bounds + rounding
        top = float(bounds[-1])

        # Z and CZ, in units of t.
        remainder = self.space.remainder.rows / top
        last = found.coordinates[:, -remainder.shape[0] :]
        coupling = (last.conj().T * (top / (bounds - values))) @ last
        coupled = beside(coupling, remainder) @ remainder
        rows = self.space.basis.rows
        magnifies = self.eps * values[0] > 1e-3 * top  # what rounding has left of the space

        def outside(block: Array) -> Array:
            return block - adjoint(rows @ adjoint(block)) @ rows

        def margin(block: Array) -> Array:
            clean = outside(block) if magnifies else block
            return block - outside(self.apply(clean) / top + clean @ adjoint(remainder) @ coupled)

        # At a condition number of 1/slack each step shortens the residual by exp(−2√slack). It has
        # to fall from √n to 1e-3, which takes (3.6 + ln(n)/4)/√slack steps; allow a third more.
        steps = int((5 + np.log(self.n) / 3) / slack**0.5)
        probe = outside(random_rows(1, self.n, remainder, self.rng) * self.n**0.5)
        return is_positive(margin, probe, steps)

    def _is_crowded(self, found: Ritz, accuracy: float, width: int) -> bool:
        """Whether as many values as a block holds lie so close that more may hide among them."""
        k = self.k
        if width >= k or self.space.size == self.n:
            return False
        # Each run of `width` values is set against an even spacing down to the k-th.
        first = found.values[: k - width]
        last = found.values[width - 1 : k - 1]
        height = first - found.values[k - 1]
        evenly_spaced = height * (width - 1) / np.arange(k - 1, width - 1, -1)
        crowded = first - last < 0.2 * evenly_spaced
        matters = height > max(accuracy * found.values[k - 1], 100 * found.noise)
        return bool((matters & crowded).any())


def unit_scale(block: Array) -> float:
    """The power of two that brings the longest row of `block` to about length one."""
    xp = namespace(block)
    largest = float(xp.max(xp.abs(block)))
    if not np.isfinite(largest):
        raise NumericalError("a product with the matrix gave NaN or inf")
    limit = np.finfo(arrays.host_dtype(block)).maxexp - 2
    exponent = np.frexp(largest)[1] + np.frexp(block.shape[1] ** 0.5)[1]
    return 2.0 ** -int(np.clip(exponent, -limit, limit))


def block_width(k: int, dense: bool, reference: Array) -> int:
    """How many vectors to multiply at once. Narrow blocks reach a higher degree for each product.

    A pass over a large dense matrix costs about as much as 16 vectors' arithmetic, and on a GPU 64.
    A sparse product gains little past 4. Beyond those, the width grows with k, to bound the steps.
    """
    if arrays.on_accelerator(reference):
        return 64
    if dense:
        return int(np.clip(k // 24 * 8, 16, 64))  # a third of k, in whole SIMD registers
    return int(np.clip(k // 12, 4, 32))


def is_small(n: int, k: int, accuracy: float) -> bool:
    """Whether LAPACK finds all n eigenpairs sooner than Lanczos finds k.

    It does once n is about twice the size of the space that Lanczos would need.
    """
    if accuracy > 0.1:
        return n <= 2 * (30 + 2 * k)
    return n <= 2 * (75 + 3 * k)


def leading_eigenpairs(
    K: Any,
    k: int,
    *,
    n: int | None = None,
    reference: Array = None,
    accuracy: float = 1e-12,
    slack: float | None = None,
    in_memory: bool = False,
    rng: Any = 0,
) -> tuple[NDArray[np.float64], Array]:
    """The k largest eigenvalues of a PSD matrix, falling, on the host; and n×k eigenvectors.

    Args:
        K: A dense or sparse matrix, a `LinearOperator`, or a function from n×b blocks X to KX.
        k: How many pairs, at most n.
        n: The size of K, if it is a function.
        reference: For a function, an array with its dtype and device; float64 NumPy by default.
        accuracy: The error to allow in each eigenvalue, relative to the k-th. Vectors are good to
            about its square root. No eigenvalue is better than eps times the largest.
        slack: Test that no eigenvalue is too low by more than this share.
        in_memory: Whether a function multiplies by a stored, dense matrix.
        rng: The seed of the starting block.
    """
    dense = hasattr(K, "__dlpack__")
    if hasattr(K, "shape"):
        n = K.shape[0]
        reference = K if dense else np.empty(0, np.result_type(K.dtype, np.float32))
    elif reference is None:
        reference = np.empty(0)
    assert n is not None

    if dense and is_small(n, k, accuracy):
        values, vectors = namespace(K).linalg.eigh(K)
        top = np.arange(n - 1, n - 1 - k, -1)
        return np.maximum(on_host(values)[top], 0), arrays.take(vectors, top, 1)

    # The first product sets a scale at which no square overflows.
    scale = 0.0

    def apply(block: Array) -> Array:
        nonlocal scale
        if dense:
            product = block @ K.T
        else:
            columns = K @ block.T if hasattr(K, "shape") else K(block.T)
            product = namespace(block).astype(columns.T, block.dtype, copy=False)
        scale = scale or unit_scale(product)
        return product * scale

    if dense or in_memory:
        work = n * n
        width = block_width(k, n > _CACHED_SIDE, reference)
    elif arrays.is_sparse(K):
        work = _SPARSE_COST * K.nnz
        width = block_width(k, False, reference)
    else:
        work = _FUNCTION_COST * n
        width = block_width(k, True, reference)
    solver = Eigensolver(apply, n, k, reference, np.random.default_rng(rng), work)
    values, coordinates = solver.solve(accuracy, width, slack)
    return values / scale, solver.space.vectors(coordinates).T
