"""Nyström approximation from any sketch S: sampled columns, or mixtures of all of them.

With C = KS and Q an orthonormal basis of C, the *plain* form is C (SᴴKS)⁺ Cᴴ, the *pinched* one
Q (QᴴKQ) Qᴴ and the *prolonged* one KQ (QᴴKQ)⁺ QᴴK. Each is returned as a factor F of FFᴴ.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    epsilon,
    host_dtype,
    is_numpy,
    like,
    on_host,
    real,
    squared_norms,
    take,
)
from colsel._base.checks import check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.stopping import errors_from_gains
from colsel._base.types import Floats
from colsel.decompositions import leverage
from colsel.decompositions.nystrom_result import Nystrom
from colsel.linalg import sketches
from colsel.linalg.krylov import random_rows
from colsel.linalg.qr import invert_upper, thin_svd
from colsel.linalg.sampling import weighted_order
from colsel.operators.protocols import PSDOperator
from colsel.operators.psd import psd_operator
from colsel.operators.stored import DenseOperator
from colsel.selection.guard import Guard

MIXTURES = ("gaussian", "srft", "sparse_sign")
FORMS = ("plain", "pinched", "prolonged")
CUTS = ("best", "core")
SAMPLERS = {"leverage": "exact"} | {f"{way}_leverage": way for way in leverage.METHODS[1:]}
"""The samplers by leverage, and how each gets its scores."""
_PROBES = 64
"""For the trace of an operator with no known diagonal."""
_SIGNS_PER_COLUMN = 8
"""With this many, a sparse sketch mixes about as well as a Gaussian one."""


def draw_columns(
    n: int, k: int, scores: NDArray[np.float64] | None, replace: bool, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """k draws in proportion to `scores`, or uniform ones; and their weights 1/√probability."""
    chances = np.full(n, 1 / n)
    if scores is not None and scores.any():
        chances = scores / scores.sum()
    drawn = rng.choice(n, k, p=chances) if replace else weighted_order(chances, rng)[:k]
    return np.asarray(drawn, np.intp), chances[drawn] ** -0.5


def _sparse_signs(k: int, n: int, rng: np.random.Generator) -> Any:
    return sketches.count_sketch(k, n, rng, min(_SIGNS_PER_COLUMN, k))


def mixing_rows(kind: str, k: int, n: int, reference: Array, rng: np.random.Generator) -> Array:
    """The k×n transpose of one of `MIXTURES`, dense and beside `reference`."""
    require_memory(32 * n * k, f"a sketch of {n:,}×{k:,}", "lower k")
    if kind == "gaussian":
        return sketches.gaussian((k, n), reference, rng)
    if kind == "srft":
        return beside(sketches.srft_matrix(k, n, rng), reference)
    return beside(_sparse_signs(k, n, rng).toarray(), reference)


@dataclass(frozen=True)
class Sketch:
    """The `product` KS beside K, and the `core` SᴴKS on the host."""

    product: Array
    core: NDArray[Any]
    sampled: bool = False
    """Whether S picks columns, so that each row of the core is accurate on its own scale."""

    @staticmethod
    def of_columns(operator: PSDOperator, indices: Indices, weights: Any = None) -> "Sketch":
        """S picks the columns at `indices`, which may repeat, and scales them by `weights`."""
        weights = np.ones(len(indices)) if weights is None else weights
        product = operator.columns(indices)
        product = product * like(weights, product)
        return Sketch(product, weights[:, None] * on_host(take(product, indices)), sampled=True)

    @staticmethod
    def of_block(operator: PSDOperator, block: Array) -> "Sketch":
        """S is `block`."""
        product = operator.matmat(block)
        return Sketch(product, on_host(adjoint(block) @ product))

    @staticmethod
    def of_mixture(operator: PSDOperator, kind: str, k: int, rng: np.random.Generator) -> "Sketch":
        """S is one of `MIXTURES`."""
        # Only a stored NumPy matrix can take a sparse S as it is.
        stored = operator.matrix if isinstance(operator, DenseOperator) else None
        if kind == "sparse_sign" and stored is not None and is_numpy(stored):
            mixer = _sparse_signs(k, operator.n, rng).astype(stored.real.dtype)
            product = adjoint(mixer @ stored)
            return Sketch(product, on_host(mixer @ product))
        rows = mixing_rows(kind, k, operator.n, operator.reference, rng)
        return Sketch.of_block(operator, rows.T)

    def first(self, count: int) -> "Sketch":
        """The sketch by the first columns of S."""
        count = min(count, len(self.core))
        return Sketch(self.product[:, :count], self.core[:count, :count], self.sampled)

    def _balanced(self) -> tuple[NDArray[Any], NDArray[np.float64], float]:
        """D·core·D, with a diagonal of at most one; diag D; and a shift above rounding errors."""
        core = (self.core + self.core.conj().T) / 2
        sizes = abs(core.diagonal())
        largest = sizes.max() or 1.0
        if self.sampled:
            sizes = np.where(sizes > 0, sizes, largest)
        else:
            sizes = np.full_like(sizes, largest)
        scaling = sizes**-0.5
        core = scaling[:, None] * core * scaling

        # Rounding errors alone usually explain any negative eigenvalue.
        guard = Guard.of(host_dtype(self.product))
        noise = guard.eps * math.sqrt(len(core))
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(core + noise * np.eye(len(core)))
            return core, scaling, 4 * noise

        lowest = np.linalg.eigvalsh(core)[0]
        if lowest < -guard.indefinite and self.sampled:  # a tiny column may be all rounding error
            return Sketch(self.product, self.core)._balanced()
        if lowest < -guard.indefinite:
            raise InputError(
                f"the matrix is not positive semidefinite: its sketch has an eigenvalue of "
                f"{lowest:.3g} times the largest diagonal entry; colsel.cx takes any matrix"
            )
        return core, scaling, 4 * max(noise, -lowest)

    def plain(self) -> Array:
        """The plain form. The first columns of F are those of a smaller sketch.

        The core is raised by its own rounding error, so a singular one does no harm.
        """
        core, scaling, shift = self._balanced()
        lower = np.linalg.cholesky(core + shift * np.eye(len(core)))
        transform = scaling[:, None] * invert_upper(lower.conj().T)
        return self.product @ beside(transform, self.product)

    def core_cut(self, rank: int) -> Array:
        """The plain form with the core replaced by its best approximation of this rank."""
        _, _, shift = self._balanced()
        shift *= abs(self.core.diagonal()).max() or 1.0
        values, vectors = _leading(self.core, rank)
        return self.product @ beside(vectors / np.sqrt(values + shift), self.product)

    def factor(self, operator: PSDOperator, form: str, rank: int | None, cut: str | None) -> Array:
        """F for one of `FORMS`, after one of `CUTS` to `rank`."""
        rank = rank if cut and rank else len(self.core)
        sketch = self
        if form != "plain":
            # Sketch again, by an orthonormal basis Q of the product.
            lengths = np.sqrt(on_host(squared_norms(self.product, 0)))
            units = self.product / like(np.where(lengths > 0, lengths, 1), self.product)
            basis = leverage.orthonormal_range(units)
            if not basis.shape[1]:
                return basis
            sketch = Sketch.of_block(operator, basis)
            if form == "pinched":
                sketch._balanced()  # refuses an indefinite matrix
                values, vectors = _leading(sketch.core, rank)
                return basis @ beside(vectors * np.sqrt(values), basis)

        if cut == "core":
            return sketch.core_cut(rank)
        factor = sketch.plain()
        if not cut:
            return factor
        vectors, values, _ = thin_svd(factor)
        rank = min(rank, factor.shape[1])
        return vectors[:, :rank] * values[:rank]


def _leading(core: NDArray[Any], rank: int) -> tuple[NDArray[Any], NDArray[Any]]:
    values, vectors = np.linalg.eigh((core + core.conj().T) / 2)
    return values[::-1][:rank].clip(min=0), vectors[:, ::-1][:, :rank]


def _remaining_trace(operator: PSDOperator, factor: Array, rng: np.random.Generator) -> float:
    """tr(K − FFᴴ), from probes if K has no known diagonal."""
    diagonal = operator.diagonal()
    if diagonal is not None:
        left = on_host(diagonal) - on_host(squared_norms(factor, 1))
        return max(float(left.sum()), 0.0)
    probes = random_rows(_PROBES, operator.n, operator.reference, rng).T
    images = operator.matmat(probes) - factor @ (adjoint(factor) @ probes)
    samples = operator.n * on_host(real(probes * images)).sum(axis=0)
    mean, spread = sketches.mean_of_probes(samples)
    return Estimate(max(mean, 0.0), spread)


def _require(value: Any, choices: Any, name: str) -> None:
    if value not in choices:
        raise InputError(f"{name}={value!r} is not known; choose from {', '.join(choices)}")


def sketch_nystrom(
    K: Any,
    k: int,
    *,
    method: str = "gaussian",
    form: str = "plain",
    rank: int | None = None,
    cut: str = "best",
    replace: bool | None = None,
    leverage_rank: int | None = None,
    rng: Any = None,
) -> Nystrom:
    """Approximate a positive semidefinite matrix from `k` random columns or mixtures of columns.

    The result's `indices` are the distinct columns drawn, and empty for a mixture. Its `error` is
    tr(K − FFᴴ)/tr K. That is the trace norm of the residual except in the pinched form, whose
    residual is indefinite; `compare` gives the true norms of every form.

    Args:
        K: An array, a sparse matrix, a `Kernel` or an `Operator`.
        k: The number of columns of the sketch S.
        method: A mixture: "gaussian", "srft" or "sparse_sign". Or a sampler: "uniform",
            "leverage", or one by approximate `leverage_scores`: "power_leverage",
            "spectral_leverage", "frobenius_leverage", "qr_leverage" or "sketched_qr_leverage".
        form: With C = KS and Q = orth(C): "plain" is C (SᴴKS)⁺ Cᴴ. "pinched" is Q (QᴴKQ) Qᴴ and
            "prolonged" is KQ (QᴴKQ)⁺ QᴴK; each of these takes one more product with K.
        rank: Cut the result to this rank.
        cut: "best" keeps the approximation's leading eigenpairs. "core" keeps those of the small
            middle matrix, as Gittens and Mahoney do, which is never better in the trace.
        replace: Whether a sampler may draw a column again: by default, all but "uniform" may.
        leverage_rank: The rank of the leverage scores; by default `rank`, or else `k`.
        rng: A seed or a NumPy generator.

    Examples:
        >>> import colsel
        >>> K = colsel.gallery.hilbert(50)
        >>> colsel.sketch_nystrom(K, 10, rank=3, rng=0).factor.shape
        (50, 3)
    """
    method = method.replace("-", "_")
    rng = np.random.default_rng(rng)
    _require(method, (*MIXTURES, "uniform", *SAMPLERS), "method")
    _require(form, FORMS, "form")
    _require(cut, CUTS, "cut")
    operator, scale = psd_operator(K, rng)
    check_size(k, None, operator.n)
    check_rank(rank, k, "rank")
    check_rank(leverage_rank, operator.n, "leverage_rank")

    indices = np.empty(0, np.intp)
    if method in MIXTURES:
        if replace is not None:
            raise InputError(f"replace= is for samplers, but {method} mixes all the columns")
        sketch = Sketch.of_mixture(operator, method, k, rng)
    else:
        scores = None
        if method in SAMPLERS:
            level = leverage_rank or rank or k
            features = leverage.features_of(K)
            scores = leverage.find_scores(operator, level, SAMPLERS[method], rng, features)
        if replace is None:
            replace = method != "uniform"
        indices, weights = _without_repeats(*draw_columns(operator.n, k, scores, replace, rng))
        sketch = Sketch.of_columns(operator, indices, weights)
    factor = sketch.factor(operator, form, rank, cut if rank else None)

    # Drop the columns of F that are only rounding errors.
    gains = on_host(squared_norms(factor, 0))
    useful = np.flatnonzero(gains > 16 * math.sqrt(k) * epsilon(factor) * gains.sum())
    dropped = len(useful) < len(gains)
    if dropped:
        factor = take(factor, useful, axis=1)
        gains = gains[useful]

    error, errors = _relative_errors(_remaining_trace(operator, factor, rng), gains)
    short = dropped or len(gains) < (rank or k)
    exhausted = short and error <= 1e3 * epsilon(factor)
    if scale != 1:
        factor = factor / math.sqrt(scale)
    return Nystrom(indices, factor, error, errors, "rank" if exhausted else "k")


def _without_repeats(drawn: Indices, weights: Floats) -> tuple[Indices, Floats]:
    """The distinct columns in the order of their first draws. Their squared weights add up."""
    _, firsts, counts = np.unique(drawn, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    firsts = firsts[order]
    return drawn[firsts], weights[firsts] * np.sqrt(counts[order])


def _relative_errors(left: float, gains: Floats) -> tuple[float, Floats]:
    """The trace that is `left` over the whole trace, and the same after each of the `gains`."""
    total = left + gains.sum() or 1.0
    errors = errors_from_gains(left, gains)[1:] / total
    error = float(left / total)
    if isinstance(left, Estimate):
        # The estimate is part of the total too.
        error = Estimate(error, left.standard_error / total * (1 - error))
    return error, errors


def check_rank(rank: Any, limit: int, name: str) -> None:
    """Refuse a `rank` that is neither None nor a whole number from 1 to `limit`."""
    whole = isinstance(rank, int | np.integer) and not isinstance(rank, bool)
    if rank is not None and not (whole and 1 <= rank <= limit):
        raise InputError(f"{name} must be a whole number from 1 to {limit}, not {rank!r}")
