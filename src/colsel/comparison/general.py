"""Approximations QB of any matrix A, with orthonormal Q, and the norms of A − QB.

Q spans the picked columns or the sketch, and B is QᴴA or a projection of its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import (
    Array,
    Indices,
    adjoint,
    conj,
    epsilon,
    is_sparse,
    on_host,
    squared_norms,
)
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.memory import require_memory
from colsel._base.threads import tiles
from colsel._base.types import Floats
from colsel.comparison import lanczos
from colsel.comparison.drawing import Drawing
from colsel.comparison.figures import (
    NOTHING,
    Errors,
    Figures,
    Spectrum,
    as_figures,
    exact,
    root,
    squared,
    tails,
)
from colsel.comparison.methods import Method
from colsel.decompositions.columns import pick_columns
from colsel.decompositions.cur_rows import pick_cur
from colsel.decompositions.leverage import find_scores
from colsel.decompositions.sketching import mixing_rows
from colsel.decompositions.stage import Picked
from colsel.linalg.independence import independent_qr
from colsel.linalg.interpolation import columns_of
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import singular_values
from colsel.linalg.svd import Triplets, leading_triplets, residual_norm
from colsel.selection.request import checked_request

_SHORT_SIDE = 800
"""Up to this short side, a whole SVD for each residual is affordable."""
_DENSE_SHORT_SIDE = 2000
"""Up to this one, a matrix that is dense already gets one whole SVD."""
_DENSE_ENTRIES = 2**25
"""The most entries that are written out by default: 256 MB."""
_PROBES = 8
"""Each probe of a trace norm takes a Lanczos run of its own, so there are few."""
_LEAST_TO_INTEGRATE = 64
"""Up to this short side, an SVD of each residual is quicker than the integral."""
_STEP = 0.4
"""The trapezoid rule's step in log t. Its error goes as exp(−π²/step), which is 2e-11."""


@dataclass(frozen=True)
class Projected:
    """The approximations by the first `counts` columns of Q and rows of B."""

    Q: NDArray[Any]
    B: NDArray[Any]
    counts: Indices
    orthogonal: bool = True
    """Whether B is QᴴA."""

    @property
    def entries(self) -> int:
        return (len(self.Q) + self.B.shape[1]) * (len(self.B) + 4 * len(self.counts))


@dataclass(frozen=True)
class _Chosen:
    """The first `ks` picks of a selection, whose Frobenius errors are known already."""

    picked: Picked
    ks: Sequence[int]
    entries: int


def _projected_traces(values: Floats, inside: NDArray[Any], outside: NDArray[Any]) -> Floats:
    """The trace norms of A − QQᴴA for every prefix of Q, or NaN where they are too small to tell.

    A = UΣVᴴ has the singular `values`, and Q = U·`inside` + `outside`. As ∫ log(1 + σ²/t²) dt = πσ,
    the norm falls by −∫ log det(I − QᴴU Σ²/(Σ² + t²) UᴴQ) dt / π. One Cholesky factor has the
    determinants of all prefixes, and the trapezoid rule in log t is good to about 1e-10.
    """
    unit = values[0] or 1.0
    squares = (values / unit) ** 2
    nodes = np.exp(np.arange(-26, 8, _STEP))
    falls = squares @ abs(inside) ** 2 / (nodes[-1] * np.expm1(_STEP))  # past the last node
    rest = adjoint(outside) @ outside
    try:
        for t in nodes:
            rows = inside * (t / np.sqrt(squares + t * t))[:, None]
            triangle = np.linalg.cholesky(adjoint(rows) @ rows + rest)
            falls -= 2 * t * np.log(triangle.diagonal().real)
    except np.linalg.LinAlgError:
        falls[:] = np.nan
    traces = values.sum() - unit * _STEP / np.pi * np.cumsum(np.append(0, falls))
    return np.where(traces > 1e-3 * unit, traces, np.nan)


class GeneralProblem:
    """A stored matrix or a `LinearOperator`, approximated from its columns. See `Problem`."""

    kind = "general"
    least = 0

    def __init__(self, A: Any, estimate: bool | None, rng: np.random.Generator) -> None:
        self.given = as_products(A)
        self.rng = rng
        m, self.n = self.given.shape
        self.scale = self.given.scale
        self.most = self.n
        self.eps = epsilon(self.given.reference)
        side = _DENSE_SHORT_SIDE if self.given.is_dense else _SHORT_SIDE
        small = min(m, self.n) <= side and m * self.n <= _DENSE_ENTRIES
        self.direct = estimate is False or min(m, self.n) <= _SHORT_SIDE
        """Whether each residual may get a whole SVD."""
        self.whole = small if estimate is None else not estimate
        """Whether A may."""
        self.A = self._on_host(self.given)
        self.drawing = Drawing(A, self.n, self._scores)
        self.prepare = self.drawing.prepare
        self.largest = np.inf
        self.flat = False
        """Whether every residual is large enough beside A to be found from squares."""

    def _on_host(self, A: Products) -> Products:
        """A in double precision, written out if it is small."""
        m, n = A.shape
        stored = A.stored
        if self.whole:
            require_memory(48 * m * n, "the whole SVD", "pass estimate=True")
        if stored is None and not self.whole:
            return A
        if stored is None and n <= m:
            stored = columns_of(A, np.arange(n))
        elif stored is None:
            stored = columns_of(A.transposed, np.arange(m)).T
        if is_sparse(stored):
            stored = stored.astype(np.result_type(stored.dtype, float), copy=False)
        else:
            stored = on_host(stored)
        return A if stored is A.stored else as_products(stored)

    def _scores(self, rank: int, way: str, rng: np.random.Generator) -> Floats:
        A = self.A

        def multiply(block: Array) -> Array:
            return A.left(A.right(block.T)).T

        gram = SimpleNamespace(n=self.n, reference=A.reference, matmat=multiply)
        features = None if A.stored is None else adjoint(A.stored)
        return find_scores(gram, rank, way, rng, features)

    def check(self, method: Method) -> None:
        if method.form in ("pinched", "prolonged") or method.cut == "core":
            raise InputError(f"{method.label!r} is for positive semidefinite matrices")
        if method.form == "cur" and method.source != "selector":
            raise InputError(f"{method.label!r}: +cur needs one of the methods of colsel.cur")

    def _basis(self, block: Array, ks: Sequence[int]) -> tuple[NDArray[Any], Indices]:
        """An orthonormal basis, and how much of it spans the first `ks` columns of `block`."""
        block = on_host(block)
        if not block.any():
            return block[:, :0], np.zeros(len(ks), np.intp)
        Q, _, kept = independent_qr(block)
        return Q, np.cumsum(kept)[np.minimum(ks, len(kept)) - 1]

    def _project(self, block: Array, ks: Sequence[int]) -> Projected:
        Q, counts = self._basis(block, ks)
        B = conj(self.A.left(Q.T)) if Q.size else np.empty((0, self.n), Q.dtype)
        return Projected(Q, np.ascontiguousarray(on_host(B)), counts)

    def run(self, method: Method, k: int, rng: np.random.Generator) -> Any:
        if method.source == "selector":
            m, n = self.given.shape
            request = checked_request(n, min(k, n), rng=rng, **method.options)
            if method.form != "cur":
                return pick_columns(self.given, request)
            return pick_cur(self.given, request, replace(request, k=min(k, m)))
        if method.source == "mixture":
            block = self.A.right(mixing_rows(method.name, k, self.n, self.A.reference, rng)).T
        else:
            block = columns_of(self.A, self.drawing.draw(method, k, rng)[0])
        return self._project(block, range(1, k + 1))

    def finish(self, run: Any, method: Method, ks: Sequence[int]) -> Projected | _Chosen:
        if isinstance(run, Projected):
            made = replace(run, counts=run.counts[np.subtract(ks, 1)])
        elif method.plain:
            return _Chosen(run, ks, sum(self.A.shape) * (ks[-1] + 4 * len(ks)))
        else:
            picks = run.columns if method.form == "cur" else run.indices
            made = self._project(columns_of(self.A, picks[: ks[0]]), ks)
        if method.plain or not made.counts[0]:
            return made

        # Project the rows of B on the picked rows, or cut it to the rank.
        Q = made.Q[:, : made.counts[0]]
        B = made.B[: made.counts[0]]
        if method.form == "cur":
            rows, _ = self._basis(columns_of(self.A.transposed, run.rows[: ks[0]]), ks)
            B = (B @ conj(rows)) @ rows.T
        if method.cut:
            vectors = np.linalg.svd(B, full_matrices=False)[0][:, : method.rank]
            Q = Q @ vectors
            B = adjoint(vectors) @ B
        return Projected(Q, B, np.array([len(B)]), method.form != "cur")

    @cached_property
    def _svd(self) -> tuple[NDArray[Any], Floats, NDArray[Any]]:
        return np.linalg.svd(on_host(self.A.stored), full_matrices=False)

    def _all_norms(self, item: Projected, norms: Sequence[str]) -> Errors:
        """The norms in the basis of A's singular vectors, where A is diagonal."""
        U, values, Vh = self._svd
        Q = adjoint(U) @ item.Q
        B = item.B @ adjoint(Vh)
        traces = np.array([np.nan])
        if item.orthogonal and len(values) > _LEAST_TO_INTEGRATE:
            traces = _projected_traces(values, Q, item.Q - U @ Q)[item.counts]
        integrated = not np.isnan(traces).any()

        # Failing that, take a whole SVD of each residual, or else estimate.
        if not integrated and self.direct:
            residuals = (np.diag(values) - Q[:, :count] @ B[:count] for count in item.counts)
            found = np.array([singular_values(E) for E in residuals])
            return {
                "spectral": exact(found[:, 0]),
                "frobenius": exact(np.linalg.norm(found, axis=1)),
                "trace": exact(found.sum(axis=1)),
            }
        errors = {"trace": exact(traces) if integrated else self._trace(item)}
        if "spectral" in norms:
            A = SimpleNamespace(left=lambda rows: rows * values, right=lambda rows: rows * values)
            errors["spectral"] = self._spectral(A, Projected(Q, B, item.counts))
        return errors

    def _normal(self, A: Any, item: Projected, counts: Indices, rows: NDArray[Any]) -> NDArray[Any]:
        """The rows EᴴEx, where row x belongs to the residual E of its entry of `counts`."""
        Q = item.Q[:, : counts.max()]
        B = item.B[: counts.max()]
        used = np.arange(len(B)) < counts[:, None]
        images = A.right(rows)
        weights = np.where(used, rows @ B.T, 0)
        if item.orthogonal and self.flat:  # AᴴA − BᴴB is quicker, but squares the rounding errors
            return A.left(images) - weights @ conj(B)
        images = images - weights @ Q.T
        weights = np.where(used, conj(images) @ Q, 0)
        return A.left(images) - conj(weights @ B)

    def _random_rows(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        dtype = np.result_type(self.A.reference.dtype, float)
        return rng.standard_normal((count, self.n)).astype(dtype, copy=False)

    def _spectral(self, A: Any, item: Projected) -> Figures:
        def apply(rows: NDArray[Any], active: Indices) -> NDArray[Any]:
            return self._normal(A, item, item.counts[active], rows)

        start = self._random_rows(len(item.counts), self.rng)[:, : item.B.shape[1]]
        noise = 8 * epsilon(self.A.reference) * self.largest
        return root(lanczos.spectral_norms(apply, start, noise**2, self.largest**2, 2 * noise))

    def _trace(self, item: Projected) -> Figures:
        """All residuals share the same probes, so that their ratios are sharper than they are."""
        probes = np.sign(self._random_rows(_PROBES, np.random.default_rng(0)))

        def some(counts: Indices) -> Figures:
            return lanczos.root_traces(
                lambda rows, active: self._normal(self.A, item, counts[active], rows),
                probes,
                len(counts),
            )

        return np.hstack([some(item.counts[part]) for part in tiles(len(item.counts), 8)])

    def _remaining_squares(self, item: Projected) -> Figures:
        """‖A − QB‖²_F for the whole of Q."""
        lengths = np.sqrt(squared_norms(item.B, 1))
        found = Triplets(item.Q.T, lengths, item.B / np.where(lengths > 0, lengths, 1)[:, None])
        return squared(as_figures(residual_norm(self.A, found, self.rng)))

    def _measure(self, item: Projected | _Chosen, norms: Sequence[str]) -> Errors:
        if isinstance(item, _Chosen):
            picked = item.picked
            computed = self.eps < 1e-10 and not isinstance(picked.error, Estimate)
            if list(norms) == ["frobenius"] and computed and self.given.stored is not None:
                errors = np.append(1, picked.errors)[np.minimum(item.ks, len(picked.errors))]
                return {"frobenius": exact(picked.norm * errors)}
            item = self._project(columns_of(self.A, picked.indices), item.ks)

        found: Errors = {}
        if self.whole and "trace" in norms:
            found = self._all_norms(item, norms)
        lacking = set(norms) - set(found)
        if "frobenius" in lacking:
            squares = tails(squared_norms(item.B, 1), self._remaining_squares(item))
            found["frobenius"] = root(squares[:, item.counts])
        if "spectral" in lacking:
            found["spectral"] = self._spectral(self.A, item)
        if "trace" in lacking:
            found["trace"] = self._trace(item)
        return found

    def measure(self, batch: Sequence[Any], norms: Sequence[str]) -> list[Errors]:
        return [self._measure(item, norms) for item in batch]

    def spectrum(self, count: int, norms: Sequence[str]) -> Spectrum:
        size = min(self.A.shape)
        if (self.whole and "trace" in norms) or (self.A.stored is not None and size <= count + 1):
            _, values, Vh = self._svd
            self.largest = values[0]
            return Spectrum.of(values, adjoint(Vh), size, count, NOTHING)

        # The leading values, and the norms of what they leave.
        left, values, right = leading_triplets(self.A, min(count + 1, size), 1e-9)
        self.largest = values[0]
        self.flat = values[-1] > 1e-3 * values[0] and epsilon(self.A.reference) < 1e-10
        best = Projected(left.T, values[:, None] * right, np.array([len(values)]))
        rest = {"frobenius": self._remaining_squares(best), "trace": exact(np.nan)}
        if "trace" in norms:
            rest["trace"] = self._trace(best)
        return Spectrum.of(values, adjoint(right), size, count, rest)
