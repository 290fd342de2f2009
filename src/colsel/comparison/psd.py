"""Approximations FFᴴ of a positive semidefinite matrix K, and the norms of R = K − FFᴴ.

Methods run on the input as it is given. Errors are measured on the host in double precision, and
no residual is formed unless its norm would otherwise be lost to cancellation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    beside,
    conj,
    epsilon,
    on_host,
    squared_norms,
)
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats
from colsel.comparison import lanczos, sampling
from colsel.comparison.drawing import Drawing
from colsel.comparison.figures import (
    NOTHING,
    Errors,
    Figures,
    Spectrum,
    exact,
    mean_of,
    root,
    tails,
)
from colsel.comparison.methods import Method
from colsel.decompositions import leverage
from colsel.decompositions.sketching import SAMPLERS, Sketch
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.krylov.recurrences import Recurrences
from colsel.linalg.products import frobenius_norm
from colsel.operators.kernel import Kernel
from colsel.operators.psd import psd_operator
from colsel.operators.stored import DenseOperator, SparseOperator
from colsel.selection.request import checked_request
from colsel.selection.run import Selection
from colsel.selection.select import select

PROBES = 64
_STORED_OPERATOR = 2**22
"""An operator of up to this many entries, 2,048², is written out."""
_CANCELS = 1e-8
"""A difference of squares under this share of ‖K‖² has too few digits left."""
_DIRECT_WORK = 2**36
"""Multiply-adds up to which a sparse matrix's residual is formed, not probed."""
_ROUNDED = 1e-4
"""What entries written with six digits can do to a large matrix, relative to its diagonal."""
_PART = 500
"""The size of the submatrix that is tested for definiteness."""
_SEARCH_STEPS = 30
"""Lanczos steps that show a negative eigenvalue of about 1% of the largest."""
_EPS = 2.0**-52


@dataclass(frozen=True)
class Factored:
    """The approximations by the first `counts` columns of `factor`."""

    factor: Array
    counts: Indices
    indefinite: bool = False

    @property
    def entries(self) -> int:
        return self.factor.shape[0] * (self.factor.shape[1] + 4 * len(self.counts))


class PSDProblem:
    """A stored matrix, a `Kernel` or an `Operator`. See `Problem`."""

    kind = "psd"
    least = 0

    def __init__(self, K: Any, estimate: bool | None, rng: np.random.Generator) -> None:
        operator, self.scale = psd_operator(K, rng)
        self.operator = operator
        self.rng = rng
        self.features = leverage.features_of(K)
        self.n = self.most = operator.n
        self.eps = epsilon(operator.reference)
        self.dtype = np.result_type(arrays.host_dtype(operator.reference), float)
        self.estimate = estimate
        self.matrix = self._store(estimate)
        self.sampled = self.matrix is None and isinstance(operator, Kernel)
        diagonal = operator.diagonal() if self.matrix is None else self.matrix.diagonal().real
        self.diagonal = None if diagonal is None else on_host(diagonal)
        self.drawing = Drawing(K, self.n, self._scores)
        self.prepare = self.drawing.prepare
        self.largest = np.inf

    def _store(self, estimate: bool | None) -> Any:
        """K on the host in double precision, or None if it is too large to write out."""
        operator = self.operator
        n = self.n
        if isinstance(operator, SparseOperator):
            return operator.matrix.astype(self.dtype, copy=False)
        if isinstance(operator, DenseOperator):
            return on_host(operator.matrix)
        limit = leverage.STORED_KERNEL if isinstance(operator, Kernel) else _STORED_OPERATOR
        if estimate or (estimate is None and n * n > limit):
            return None
        require_memory(n * n * self.dtype.itemsize, "the whole matrix", "pass estimate=True")
        if isinstance(operator, Kernel):
            return on_host(operator.to_dense())
        matrix = np.empty((n, n), self.dtype)
        for rows in tiles(n, max(2**22 // n, 16)):
            matrix[:, rows] = on_host(operator.columns(np.arange(n)[rows]))
        return matrix

    def _scores(self, rank: int, way: str, rng: np.random.Generator) -> Floats:
        return leverage.find_scores(self.operator, rank, way, rng, self.features)

    def check(self, method: Method) -> None:
        if method.form == "cur":
            raise InputError(f"{method.label!r}: +cur is for general matrices; pass kind='general'")
        if method.name in SAMPLERS:
            leverage.check_leverage(SAMPLERS[method.name], self.features)

    def run(self, method: Method, k: int, rng: np.random.Generator) -> Any:
        if method.source == "mixture":
            made: Any = Sketch.of_mixture(self.operator, method.name, k, rng)
        elif method.source == "selector":
            made = select(self.operator, checked_request(self.n, k, rng=rng, **method.options))
            return made.factor if method.plain else made
        else:
            made = Sketch.of_columns(self.operator, *self.drawing.draw(method, k, rng))
        return made.plain() if method.plain else made

    def finish(self, run: Any, method: Method, ks: Sequence[int]) -> Factored:
        if isinstance(run, Selection):
            picks = run.indices[: ks[0]]
            run = Sketch.of_columns(self.operator, picks) if len(picks) else run.factor
        if isinstance(run, Sketch):
            run = run.first(ks[0]).factor(self.operator, method.form, method.rank, method.cut)
        return Factored(run, np.minimum(ks, run.shape[1]), method.form == "pinched")

    def multiply(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The rows Kx, for rows x."""
        if isinstance(self.matrix, np.ndarray):
            return rows @ self.matrix.T
        if self.matrix is not None:
            return np.ascontiguousarray((self.matrix @ np.ascontiguousarray(rows.T)).T)
        return on_host(self.operator.matmat(beside(rows.T, self.operator.reference))).T

    def _random_rows(self, count: int) -> NDArray[Any]:
        return self.rng.standard_normal((count, self.n)).astype(self.dtype, copy=False)

    def require_definite(self) -> None:
        """Refuse a stored matrix in which a short search finds a clearly negative eigenvalue."""
        # A Cholesky factor of a part shows many small ones, and Lanczos a few large ones.
        step = math.ceil(self.n / _PART)
        part = on_host(self.matrix[::step, ::step])
        slack = self.eps**0.5
        if step > 1:
            slack = max(slack, _ROUNDED)
        shift = part.diagonal().real.max() * slack
        values = np.ones(1)
        try:
            np.linalg.cholesky(part + shift * np.eye(len(part)))
        except np.linalg.LinAlgError:
            values = np.linalg.eigvalsh(part)
        if step > 1 and values[0] >= -(self.eps**0.5) * values[-1]:
            search = Recurrences(
                lambda rows, _: self.multiply(rows), self._random_rows(1), _SEARCH_STEPS
            )
            search.advance(_SEARCH_STEPS)
            values, _ = search.quadrature(0)
        if values[0] < -(self.eps**0.5) * values[-1]:
            raise InputError(
                "A is not positive semidefinite: it has an eigenvalue of "
                f"{values[0] / self.scale:.3g} or less; pass kind='general'"
            )

    @cached_property
    def _squares(self) -> float:
        return frobenius_norm(self.matrix) ** 2

    @cached_property
    def _probed(self) -> tuple[NDArray[Any], NDArray[Any]]:
        probes = np.sign(self._random_rows(PROBES))
        return probes, self.multiply(probes)

    def _probe(self, factor: NDArray[Any]) -> Errors:
        """The trace and the squared Frobenius norm of R. All residuals share the same probes."""
        probes, images = self._probed
        images = images - (probes @ conj(factor)) @ factor.T
        traces = np.einsum("ij,ij->i", probes, images).real
        return {"trace": mean_of(traces), "frobenius": mean_of(squared_norms(images, 1))}

    def _trace(self, factor: NDArray[Any], gains: Floats) -> Figures:
        if self.diagonal is None:
            return self._probe(factor)["trace"]
        return exact(self.diagonal.sum() - gains.sum())

    def _remaining_squares(self, factor: NDArray[Any], removed: float) -> Figures:
        """‖R‖²_F, which is ‖K‖²_F less `removed`."""
        if self.matrix is not None and self._squares - removed > _CANCELS * self._squares:
            return exact(self._squares - removed)

        # That cancels, so form the residual, or probe it if that is too dear.
        small = self.n**2 * max(factor.shape[1], 32) <= _DIRECT_WORK or self.estimate is False
        if self.matrix is None or not (small or isinstance(self.matrix, np.ndarray)):
            return self._probe(factor)["frobenius"]

        def strip(rows: slice) -> float:
            """The squares up to the diagonal block. Those before it count twice."""
            block = factor[rows] @ adjoint(factor[: rows.stop])
            block -= on_host(self.matrix[rows, : rows.stop])
            squares = squared_norms(block, 0)
            return 2 * squares[: rows.start].sum() + squares[rows].sum()

        return exact(sum(thread_map(strip, tiles(self.n, 128))))

    def _frobenius(self, factor: NDArray[Any]) -> Figures:
        """‖R‖_F for every prefix of `factor`: from the last residual back, by positive terms."""
        gram = adjoint(factor) @ factor
        pairs = abs(gram) ** 2
        rayleigh = np.einsum("ij,ji->j", conj(factor), self.multiply(factor.T)).real
        last = self._remaining_squares(factor, 2 * rayleigh.sum() - pairs.sum())
        # Putting back f adds 2 fᴴRf + ‖f‖⁴, with R the residual after f.
        inside = (rayleigh - np.triu(pairs).sum(axis=0)).clip(min=0)
        return root(tails(2 * inside + pairs.diagonal(), last))

    def _deflated(self, factor: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
        return self.multiply(rows) - conj(conj(rows) @ factor) @ factor.T

    def _spectral(self, batch: Sequence[Factored]) -> list[Figures]:
        """‖R‖₂ of every residual in the batch, which share each pass over K."""
        counts = np.concatenate([item.counts for item in batch])
        ends = np.cumsum([len(item.counts) for item in batch])

        def apply(rows: NDArray[Any], active: Indices) -> NDArray[Any]:
            images = self.multiply(rows)
            stops = np.searchsorted(active, ends)
            for item, start, stop in zip(batch, [0, *stops], stops, strict=False):
                if start == stop:
                    continue
                # Each row loses its own first columns of this factor.
                own = counts[active[start:stop], None]
                factor = item.factor[:, : own.max()]
                weights = conj(conj(rows[start:stop]) @ factor)
                used = np.arange(own.max()) < own
                images[start:stop] -= np.where(used, weights, 0) @ factor.T
            return images

        noise = 8 * (_EPS if self.matrix is not None else self.eps) * self.largest
        ceiling = np.inf if self.sampled else self.largest
        found = lanczos.spectral_norms(apply, self._random_rows(ends[-1]), noise, ceiling)
        return np.split(found, ends[:-1], axis=1)

    def _from_samples(self, item: Factored) -> Errors:
        assert isinstance(self.operator, Kernel) and self.diagonal is not None
        diagonal = self.diagonal
        found = []
        for start, stop in zip([0, *item.counts], item.counts, strict=False):
            diagonal = (diagonal - squared_norms(item.factor[:, start:stop], 1)).clip(min=0)
            factor = item.factor[:, :stop]
            errors = sampling.residual_norms(self.operator, factor, diagonal, self.rng)
            if self.leading.ritz:
                errors["spectral"] = sampling.bracketed(errors["spectral"], factor, self.leading)
            found.append(errors)
        return {norm: np.hstack([part[norm] for part in found]) for norm in found[0]}

    def _trace_norm(self, item: Factored) -> Figures:
        factor = item.factor
        gains = squared_norms(factor, 0)
        figures = tails(gains, self._trace(factor, gains))[:, item.counts]
        if item.indefinite and gains.any():
            # The trace counts the negative eigenvalues with the wrong sign.
            enough = 1e-7 * figures[0, 0] + _EPS * gains.sum()
            start = np.ascontiguousarray(factor.T)
            figures += 2 * lanczos.negative_trace(
                lambda rows: self._deflated(factor, rows), start, self.largest, enough
            )
        return figures

    def measure(self, batch: Sequence[Factored], norms: Sequence[str]) -> list[Errors]:
        batch = [Factored(on_host(item.factor), item.counts, item.indefinite) for item in batch]
        results: list[Errors] = [{} for _ in batch]
        for item, errors in zip(batch, results, strict=True):
            if self.sampled and not item.indefinite and set(norms) != {"trace"}:
                errors |= self._from_samples(item)
            elif "frobenius" in norms:
                errors["frobenius"] = self._frobenius(item.factor)[:, item.counts]
            if "trace" in norms:
                errors["trace"] = self._trace_norm(item)
        lacking = [i for i, errors in enumerate(results) if "spectral" not in errors]
        if "spectral" in norms and lacking:
            spectral = self._spectral([batch[i] for i in lacking])
            for i, figures in zip(lacking, spectral, strict=True):
                results[i]["spectral"] = figures
        return results

    def spectrum(self, count: int, norms: Sequence[str]) -> Spectrum:
        n = self.n
        wanted = min(count + 1, n)
        if self.sampled:
            assert isinstance(self.operator, Kernel)
            spectrum = sampling.sampled_spectrum(self.operator, count, self.rng)
        elif self.matrix is not None and n <= 150 + 6 * wanted:
            values, vectors = np.linalg.eigh(on_host(self.matrix))
            spectrum = Spectrum.of(values[::-1].clip(min=0), vectors[:, ::-1], n, count, NOTHING)
        else:
            K = self.operator.matmat if self.matrix is None else self.matrix
            reference = self.operator.reference
            values, vectors = leading_eigenpairs(K, wanted, n=n, reference=reference, accuracy=1e-9)
            vectors = on_host(vectors)
            factor = vectors * np.sqrt(values)
            rest = {"frobenius": self._remaining_squares(factor, float(values @ values))}
            rest["trace"] = self._trace(factor, values)
            spectrum = Spectrum.of(values, vectors, n, count, rest)
        self.leading = spectrum
        self.largest = spectrum.values[0]
        return spectrum
