"""Principal components, and how many of them are more than noise."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base import arrays
from colsel._base.arrays import Array, adjoint, beside, epsilon, is_sparse, like, namespace, on_host
from colsel._base.checks import as_matrix, check_size, require_finite
from colsel._base.clock import data_columns
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate, describe
from colsel._base.threads import serial_blas
from colsel.decompositions.significance import NoiseTest, Spectrum, kurtosis, whole_spectrum
from colsel.decompositions.standardize import Standardized, standardize
from colsel.decompositions.svd import SVD, choose_accuracy, decompose, phases
from colsel.linalg.marchenko_pastur import Noise, edges
from colsel.linalg.products import Products
from colsel.linalg.qr import thin_qr
from colsel.linalg.svd import Triplets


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
        significant: How many components there are up to the last that independent features
            would not give.
        all_counted: False if every variance found was significant, so that there may be more.
        spectrum: All the variances that were found, which may be more than k.
        noise_variance: The variance of one entry of the noise, as a mean over the features.
        law_shape: The degrees of freedom and the number of varying features, for the noise's law.
        labels: The names of the features, for a DataFrame.
        noise_edge: `edge`, if the noise's variance may differ from feature to feature.
        noise_profile: Each varying feature's variance of noise, over the mean one; or None if they
            are taken to be equal.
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
    noise_edge: float | None = None
    noise_profile: NDArray[np.float64] | None = None

    @property
    def edge(self) -> float:
        """Where noise's variances end: σ²(1 + √(features/samples))² for equal features."""
        if self.noise_edge is not None:
            return self.noise_edge
        return edges(self.noise_variance, *self.law_shape)[1]

    def transform(self, X: Any) -> Array:
        """The scores of new samples. Sparse ones are not made dense.

        If the features have names, those columns of a DataFrame are taken, in any order.
        """
        if self.labels is not None and hasattr(X, "columns"):
            X = _by_label(X, list(self.labels))
        X = as_matrix(X, "X")
        features = self.components.shape[1]
        if X.shape[1] != features:
            raise InputError(f"X has {X.shape[1]} features, but the components have {features}")
        weights = adjoint(self.components / self.scale)
        if is_sparse(X):
            return _sparse_scores(X, self.mean, weights)
        return _dense_scores(X, self.mean, weights)

    def inverse_transform(self, scores: Any) -> Array:
        """The samples that these `scores` stand for."""
        samples = scores @ (self.components * self.scale)
        samples += self.mean
        return samples

    def plot(self, ax: Any = None) -> Any:
        """Draw the spectrum against the law of its noise, and return the figure."""
        import colsel

        return colsel.plots.plot_pca_spectrum(self, ax=ax)

    def __repr__(self) -> str:
        k, features = self.components.shape
        count = f"{self.significant} significant"
        if not self.all_counted:
            count = f"at least {count}"
        shape = f"{self.scores.shape[0]}×{features}"
        return f"PCA({shape}, k={k}, {count}, error={describe(self.error)})"


def _by_label(table: Any, labels: list[Any]) -> Any:
    """The columns of a DataFrame that have these `labels`, in their order."""
    names = list(table.columns)
    if names == labels:
        return table
    present = set(names)
    missing = [label for label in labels if label not in present]
    if missing:
        raise InputError(
            f"X lacks {len(missing)} of the columns that were fitted, such as {missing[0]!r}; "
            "pass X.to_numpy() to match them by position"
        )
    matched = table[labels]
    if matched.shape[1] != len(set(labels)):
        raise InputError("the columns of X cannot be matched by name, since a name is repeated")
    return matched


def _dense_scores(X: Array, mean: Array, weights: Array) -> Array:
    """(X − mean) @ weights, tile by tile."""
    xp = namespace(X)
    if xp is np:
        weights = np.ascontiguousarray(weights)

    def project(rows: slice) -> Array:
        with np.errstate(invalid="ignore"):
            return (X[rows, :] - mean) @ weights

    scores = xp.concat(arrays.map_tiles(project, X.shape[0], X.shape[1], X))
    # Finite scores show that X is finite, which saves a pass over it.
    if not (scores.shape[1] and xp.all(xp.isfinite(scores))):
        require_finite(X, "X")
    return scores


def _sparse_scores(X: Any, mean: Array, weights: Array) -> Array:
    """(X − mean) @ weights for a CSR matrix."""
    require_finite(X, "X")
    # Only the mean of a full column can dwarf its spread, so those are centred outright.
    full = X.count_nonzero(axis=0) == X.shape[0]
    direct = np.where(full, mean, 0)
    X = type(X)((X.data - direct[X.indices], X.indices, X.indptr), X.shape)
    return X @ weights - (mean - direct) @ weights


def _projected(A: Products, found: SVD) -> SVD:
    """`found`, with U·diag(s) = AV, so that the scores are what `transform` gives.

    Lanczos on a wide matrix makes UᴴA = diag(s)·Vᴴ instead. One more product lowers the error too.
    """
    if not found.s.shape[0] or not A.norm or found.error < 1e3 * epsilon(A.reference):
        return found
    images = A.right(arrays.conj(found.Vh)).T

    # The change lies in the span of V, so its square comes off that of the error.
    change = images - found.U * found.s
    gain = on_host(arrays.squared_norms(change, 0)).sum() / A.norm**2
    error = max(found.error**2 - gain, 0.0) ** 0.5
    if isinstance(found.error, Estimate):
        error = Estimate(error, found.error.standard_error)

    Q, R = thin_qr(images)
    U, values, Vh = np.linalg.svd(R)
    Vh = like(Vh, Q) @ found.Vh
    turns = phases(Vh)
    U = Q @ (like(U, Q) * turns.T)
    return SVD(U, like(values, Q), Vh * arrays.conj(turns), error, found.stop_reason)


def pca(
    X: Any,
    k: int | None = None,
    *,
    tol: float | None = None,
    center: bool = True,
    scale: bool = False,
    accuracy: float | None = None,
    rng: Any = 0,
) -> PCA:
    """The principal components of samples×features data. Sparse data is never made dense.

    A component is significant if independent features, of whatever variances, would not give it.
    Such noise passes about once in a thousand tries, and the margin is wider for sparse or
    heavy-tailed data.

    Args:
        X: A real or complex matrix: NumPy, sparse, DataFrame, torch or CuPy. A DataFrame's
            column of times is left out, with a warning.
        k: How many components. With neither `k` nor `tol`, the significant ones.
        tol: Stop at this relative error; its square is the share of the variance left out.
        center: Take the mean from each feature.
        scale: Divide each feature by its standard deviation, or by its root mean square if it
            is not centred. Constant features are left out.
        accuracy: As for `svd`.
        rng: As for `svd`.

    Examples:
        >>> import numpy as np
        >>> import colsel
        >>> rng = np.random.default_rng(0)
        >>> noise = rng.normal(size=(500, 40)) * np.linspace(1, 3, 40)
        >>> colsel.pca(noise).significant
        0
        >>> factors = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 40))
        >>> colsel.pca(factors + noise).scores.shape
        (500, 2)
    """
    if isinstance(k, float) and 0 < k < 1:
        raise InputError(
            f"k must be whole: to keep {k:g} of the variance, pass tol={(1 - k) ** 0.5:.4g}"
        )
    accuracy = choose_accuracy(accuracy, k, tol)
    kept = data_columns(X)
    if kept is not None:
        X = X.iloc[:, kept]
    data = standardize(X, bool(center), bool(scale))
    with serial_blas() if data.tiled else nullcontext():
        found = _components(data, bool(center), bool(scale), k, tol, accuracy, rng)
    return replace(found, labels=getattr(X, "columns", None))


def _decompose(A: Products, k: int | None, tol: float | None, accuracy: float, rng: Any) -> SVD:
    """The SVD of the data, with scores that are its projections."""
    found = decompose(A, k, tol, accuracy, rng)
    # Over a quarter of a Gram matrix's eigenvectors come from LAPACK, and so are exact.
    exact = "gram" in vars(A) and 4 * found.s.shape[0] > A.shape[0]
    if A.wide is A and not exact:
        return _projected(A, found)
    return found


def _components(
    data: Standardized, center: bool, scale: bool, k: Any, tol: Any, accuracy: float, rng: Any
) -> PCA:
    A = data.A
    norm = A.norm or 0.0
    freedom = A.shape[0] - center
    if not freedom:
        raise InputError("X has one sample, so nothing is left after centring: pass center=False")
    totals = data.norms**2
    varying = max(int(np.count_nonzero(totals)), 1)
    test = NoiseTest(A, Noise(freedom, varying, kurtosis(A.stored)), totals, scale)

    if k is None and tol is None:
        # Count first, and then find that many.
        spectrum, verdict = test.search(rng)
        count = test.without_outliers(spectrum, verdict)
        found = _decompose(A, max(count, 1), None, accuracy, rng)
        values = on_host(found.s)[:count]
        count = values.size
        stop_reason = "noise"
    else:
        # Find what was asked for, and count among those unless the whole spectrum is cheap.
        check_size(k, tol, min(A.shape), "components")
        whole = whole_spectrum(A)
        found = _decompose(A, k, tol, accuracy, rng)
        values = on_host(found.s)
        stop_reason = found.stop_reason
        if whole is not None and whole.squares.size >= values.size and stop_reason != "rank":
            spectrum = whole
        else:
            spectrum = Spectrum.of(
                A, Triplets(found.U.T, values, found.Vh), found.error, stop_reason
            )
        verdict = test.judge(spectrum)
        count = test.without_outliers(spectrum, verdict)

    size = values.size
    reference = found.U
    scores = found.U[:, :size]
    scores *= like(values / data.unit, reference)

    def in_own_units(variance: float) -> float:
        return float(variance / np.float64(data.unit) / data.unit)

    with np.errstate(over="ignore", under="ignore"):
        variances = spectrum.squares[: min(freedom, varying)] / freedom / data.unit / data.unit
        return PCA(
            components=found.Vh[:size, :],
            scores=scores,
            explained_variance=like((values / data.unit) ** 2 / freedom, reference),
            explained_variance_ratio=like((values / (norm or 1)) ** 2, reference),
            mean=beside(data.mean, reference),
            scale=like(data.scales, reference),
            error=found.error if size else float(norm > 0),
            stop_reason=stop_reason,
            significant=count,
            all_counted=verdict.complete,
            spectrum=variances,
            noise_variance=in_own_units(verdict.variances[count]),
            law_shape=(freedom, varying),
            noise_edge=in_own_units(verdict.edge),
            noise_profile=verdict.profile,
        )
