"""Principal components, and how many of them are more than noise."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, epsilon, is_sparse, like, namespace, on_host
from colsel._base.checks import as_matrix, check_size, require_finite
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate, describe
from colsel._base.memory import require_memory
from colsel._base.threads import serial_blas
from colsel.decompositions.significance import (
    Spectrum,
    above_noise,
    kurtosis,
    whole_spectrum,
    without_outliers,
)
from colsel.decompositions.svd import SVD, decompose, phases
from colsel.linalg.centred import Centred
from colsel.linalg.marchenko_pastur import Noise, edges
from colsel.linalg.products import Products, as_products
from colsel.linalg.qr import thin_qr


@dataclass(frozen=True, eq=False, repr=False)
class PCA:
    """`X ≈ (scores @ components) * scale + mean`.

    Attributes:
        components: k×features, with orthonormal rows.
        scores: samples×k: the data in the coordinates of the components.
        explained_variance: The variance of each column of `scores`.
        explained_variance_ratio: Those as shares of the total variance.
        mean: What was taken from each feature; zeros with `center=False`.
        scale: What each feature was divided by; ones with `scale=False`.
        error: The relative error, in the Frobenius norm, of the centred and scaled data.
        stop_reason: "k", "tol", "rank", or "noise" if k was the number of significant components.
        significant: How many components lie clearly above `edge`, up to the last that a few large
            entries do not explain.
        all_counted: False if every variance found was significant, so that there may be more.
        spectrum: All the variances that were found, which may be more than k.
        noise_variance: The variance of one entry of the noise.
        law_shape: The degrees of freedom and the number of varying features, for the noise's law.
        labels: The names of the features, for a DataFrame.
    """

    components: Array
    scores: Array
    explained_variance: Array
    explained_variance_ratio: Array
    mean: Array
    scale: Array
    error: float
    stop_reason: str
    significant: int
    all_counted: bool
    spectrum: NDArray[np.float64]
    noise_variance: float
    law_shape: tuple[int, int]
    labels: Any = None

    @property
    def edge(self) -> float:
        """The Marchenko–Pastur edge, σ²(1 + √(features/samples))²: where noise's variances end."""
        return edges(self.noise_variance, *self.law_shape)[1]

    def transform(self, X: Any) -> Array:
        """The scores of new samples. Sparse ones are not made dense."""
        names = getattr(X, "columns", None)
        if names is not None and self.labels is not None and list(names) != list(self.labels):
            raise InputError("the columns of X differ in name or order from those that were fitted")
        X, features = as_matrix(X, "X"), self.components.shape[1]
        if X.shape[1] != features:
            raise InputError(f"X has {X.shape[1]} features, but the components have {features}")
        weights = adjoint(self.components / self.scale)
        if not is_sparse(X):
            xp = namespace(X)
            weights = np.ascontiguousarray(weights) if xp is np else weights

            def project(rows: slice) -> Array:
                with np.errstate(invalid="ignore"):
                    return (X[rows, :] - self.mean) @ weights

            scores = xp.concat(arrays.map_tiles(project, X.shape[0], features, X))
            if not (scores.shape[1] and xp.all(xp.isfinite(scores))):
                require_finite(X, "X")
            return scores
        require_finite(X, "X")
        # Only the mean of a full column can dwarf its spread, so those are centred outright.
        direct = self.mean * (X.count_nonzero(axis=0) == X.shape[0])
        X = type(X)((X.data - direct[X.indices], X.indices, X.indptr), X.shape)
        return X @ weights - (self.mean - direct) @ weights

    def inverse_transform(self, scores: Any) -> Array:
        """The samples that these `scores` stand for."""
        samples = scores @ (self.components * self.scale)
        samples += self.mean
        return samples

    def plot(self, ax: Any = None) -> Any:
        """Draw the spectrum against the Marchenko–Pastur law, and return the figure."""
        import colsel

        return colsel.plots.plot_pca_spectrum(self, ax=ax)

    def __repr__(self) -> str:
        k, features = self.components.shape
        count = f"{'' if self.all_counted else 'at least '}{self.significant} significant"
        shape = f"{self.scores.shape[0]}×{features}"
        return f"PCA({shape}, k={k}, {count}, error={describe(self.error)})"


def _standardize_sparse(
    X: Any, center: bool, scale: bool
) -> tuple[Any, Array, Array, Array, Array]:
    """Mostly full columns are centred outright: theirs are the means that could cancel."""
    from scipy import sparse

    samples, X = X.shape[0], X.tocsc()
    mean = on_host(X.sum(axis=0, dtype=np.result_type(X.dtype, float))) / samples * center
    full = np.flatnonzero((2 * np.diff(X.indptr) > samples) & center)
    pending = mean.copy()
    if full.size:
        block, pending[full] = X[:, full].toarray() - mean[full], 0
        others = np.delete(np.arange(X.shape[1]), full)
        X = sparse.hstack([X[:, others], sparse.csc_array(beside(block, X))], format="csc")
        X = X[:, np.argsort(np.concatenate([others, full]))]
    counts = np.diff(X.indptr)
    columns = np.repeat(np.arange(X.shape[1]), counts)
    units = abs(X).max(axis=0).toarray().ravel().astype(float) if scale else np.ones(X.shape[1])
    units[units == 0] = 1
    squares = np.bincount(
        columns, abs((X.data - pending[columns]) / units[columns]) ** 2, len(mean)
    )
    norms = units * np.sqrt(squares + (samples - counts) * abs(pending / units) ** 2)
    factors = _factors(norms, mean, samples, center, scale, epsilon(X))
    X = sparse.csc_array((X.data * like(factors, X)[columns], X.indices, X.indptr), X.shape)
    return X, mean, pending * factors, factors, norms * factors


def _factors(
    norms: Array, mean: Array, samples: int, center: bool, scale: bool, eps: float
) -> Array:
    """What to multiply each centred feature by: 0 if it varies only by rounding errors."""
    varies = norms > 2 * eps * samples**0.5 * abs(mean)
    return varies * ((samples - center) ** 0.5 / np.where(varies, norms, 1) if scale else 1.0)


def _standardize_dense(X: Any, center: bool, scale: bool) -> tuple[Any, Array, Array, Array, Array]:
    """Without scaling, a modest mean is left to be taken off inside the products."""
    xp, (samples, features), eps = namespace(X), X.shape, epsilon(X)
    weights = beside(np.full(samples, center / samples), X)
    mean = on_host(weights @ X)
    if not scale and eps < 1e-10:
        squares = on_host(arrays.squared_norms(X, 0))
        spread = squares - samples * abs(mean) ** 2
        if (spread >= 1e-3 * squares).all() and spread.sum() > 0.05 * squares.sum():
            return X, mean, mean, np.ones(len(mean)), np.sqrt(spread)
    size = samples * features * arrays.host_dtype(X).itemsize
    require_memory(size, "a centred copy of X", "use float32 or fewer samples", X)
    X = X - beside(mean, X)
    drift = weights @ X
    X -= drift
    units = np.ones(len(mean))
    if scale:
        parts = arrays.map_tiles(
            lambda rows: xp.max(xp.abs(X[rows, :]), axis=0), samples, features, X
        )
        units = on_host(xp.max(xp.stack(parts), axis=0))
        units[units == 0] = 1
        X /= like(units, X)
    parts = arrays.map_tiles(lambda rows: arrays.squared_norms(X[rows, :], 0), samples, features, X)
    norms = units * np.sqrt(on_host(xp.stack(parts)).sum(axis=0))
    factors = _factors(norms, mean, samples, center, scale, eps)
    if scale or not factors.all():
        X *= like(factors * units, X)
    return X, mean + on_host(drift), 0 * mean, factors, norms * factors


class _Standardized(NamedTuple):
    """The centred and scaled data, its unit, the mean, the scales, and how many features vary."""

    A: Products
    unit: float
    mean: Array
    scales: Array
    varying: int
    tiled: bool = False
    """Whether its products run on colsel's threads, against which idle BLAS threads would spin."""


def _standardize(X: Any, center: bool, scale: bool) -> _Standardized:
    X = as_matrix(X, "X")
    samples, features = X.shape
    tall = isinstance(X, np.ndarray) and features < min(samples, 1001)
    if tall and center and (data := Centred(X)).is_safe(scale):
        factors = _factors(data.norms, data.mean, samples, center, scale, epsilon(X))
        scales = 1 / np.where(factors > 0, factors, 1)
        varying = max(int(np.count_nonzero(factors)), 1)
        A, tiled = data.products(factors if scale else None), len(data.shares) > 1 and not scale
        return _Standardized(A, 1.0, data.mean, scales, varying, tiled)
    raw = as_products(X, "X")
    standardize = _standardize_dense if raw.is_dense else _standardize_sparse
    matrix, mean, pending, factors, norms = standardize(raw.stored, center, scale)
    A = raw if matrix is raw.stored else as_products(matrix, "X")
    unit = (1 if scale or A is raw else raw.scale) * A.scale
    if pending.any():
        own = 1 if A is raw else A.scale
        ones = beside(np.ones((A.shape[0], 1)), A.reference)
        norm = float(np.linalg.norm(norms * own))
        A = A.shifted(ones, beside(pending[None] * own, A.reference), norm)
    scales = np.ones(len(mean))
    if scale:
        np.divide(1 / raw.scale, factors, out=scales, where=factors > 0)
    return _Standardized(A, unit, mean / raw.scale, scales, max(int(np.count_nonzero(norms)), 1))


def _projected(A: Products, found: SVD) -> SVD:
    """`found`, with U·diag(s) = AV, so that the scores are what `transform` gives.

    Lanczos on a wide matrix makes UᴴA = diag(s)·Vᴴ instead. One more product lowers the error too.
    """
    if not found.s.shape[0] or not A.norm or found.error < 1e3 * epsilon(A.reference):
        return found
    images = A.right(arrays.conj(found.Vh)).T
    gain = on_host(arrays.squared_norms(images - found.U * found.s, 0)).sum() / A.norm**2
    Q, R = thin_qr(images)
    U, values, Vh = np.linalg.svd(R)
    Vh = like(Vh, Q) @ found.Vh
    turns = phases(Vh)
    error = max(found.error**2 - gain, 0.0) ** 0.5
    if isinstance(found.error, Estimate):
        error = Estimate(error, found.error.standard_error)
    U = Q @ (like(U, Q) * turns.T)
    return SVD(U, like(values, Q), Vh * arrays.conj(turns), error, found.stop_reason)


def pca(
    X: Any,
    k: int | None = None,
    *,
    tol: float | None = None,
    center: bool = True,
    scale: bool = False,
    accuracy: float = 1e-2,
    rng: Any = 0,
) -> PCA:
    """The principal components of samples×features data. Sparse data is never made dense.

    A component is significant if its variance is clearly above the Marchenko–Pastur edge: pure
    noise gives such a one less than once in a thousand tries, and the margin is wider for sparse
    or heavy-tailed data. The last significant one must also be more than a few large entries
    would make. Without `scale` the noise is taken to be alike in every feature, and its variance
    is estimated. With `scale` the law is that of a correlation matrix of independent features.

    Args:
        X: A real or complex matrix: NumPy, sparse, DataFrame, torch or CuPy.
        k: How many components. With neither `k` nor `tol`, the significant ones.
        tol: Stop at this relative error; its square is the share of the variance left out.
        center: Take the mean from each feature.
        scale: Divide each feature by its standard deviation, or by its root mean square if it
            is not centred. Constant features are left out.
        accuracy: As for `svd`.
        rng: As for `svd`.
    """
    data = _standardize(X, bool(center), bool(scale))
    with serial_blas() if data.tiled else nullcontext():
        found = _components(data, bool(center), bool(scale), k, tol, accuracy, rng)
    return replace(found, labels=X.columns) if hasattr(X, "columns") else found


def _components(
    data: _Standardized, center: bool, scale: bool, k: Any, tol: Any, accuracy: float, rng: Any
) -> PCA:
    A, unit, mean, scales, varying, _ = data
    law = (A.shape[0] - center, varying)
    if not law[0]:
        raise InputError("X has one sample, so nothing is left after centring: pass center=False")
    model = Noise(*law, unit**2 if scale else None, kurtosis(A.stored))
    automatic = k is None and tol is None
    check_size(1 if automatic else k, tol, min(A.shape), "components")
    spectrum = whole_spectrum(A)
    if automatic:
        spectrum, k, variances = above_noise(A, model, spectrum, True, rng)
    found = decompose(A, 1 if k == 0 else k, tol, accuracy, rng)
    wide = A.wide is A
    if wide and not ("gram" in vars(A) and 4 * found.s.shape[0] > A.shape[0]):
        found = _projected(A, found)
    values, norm, error = on_host(found.s)[:k], A.norm or 0.0, found.error
    if automatic:
        count = values.size
    else:
        if not spectrum or spectrum.squares.size < values.size:
            rest = 0.0 if found.stop_reason == "rank" else (error * norm) ** 2
            spectrum = Spectrum(values**2, rest, False)
        spectrum, count, variances = above_noise(A, model, spectrum, False, rng)
    assert spectrum
    known = found.U.T if wide else found.Vh
    count = without_outliers(A, model, spectrum.squares[:count], variances, known)
    if automatic and count < values.size:
        values, error = values[:count], math.hypot(error, *values[count:] / norm)
    noise = variances[count]
    size, reference = values.size, found.U
    scores = found.U[:, :size]
    scores *= like(values / unit, reference)
    with np.errstate(over="ignore", under="ignore"):
        to_variance = np.float64(unit) ** -2
        return PCA(
            components=found.Vh[:size, :],
            scores=scores,
            explained_variance=like((values / unit) ** 2 / law[0], reference),
            explained_variance_ratio=like((values / (norm or 1)) ** 2, reference),
            mean=beside(mean, reference),
            scale=like(scales, reference),
            error=error if size else float(norm > 0),
            stop_reason="noise" if automatic else found.stop_reason,
            significant=count,
            all_counted=spectrum.complete,
            spectrum=spectrum.squares[: min(law)] / law[0] * to_variance,
            noise_variance=float(noise and noise * to_variance),
            law_shape=law,
        )
