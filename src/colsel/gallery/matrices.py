"""Point sets and matrices whose structure is known."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.qr import thin_qr


def _require_room(rows: int, columns: int) -> None:
    for size in (rows, columns):
        if not isinstance(size, int | np.integer) or size < 1:
            raise InputError(f"a size must be a positive integer, not {size!r}")
    require_memory(32.0 * rows * columns, f"a {rows:,}×{columns:,} example", "make it smaller")


def gaussian_cloud(n: int = 1000, features: int = 2, *, rng: Any = None) -> Floats:
    """`n` standard normal points.

    Examples:
        >>> from colsel import gallery
        >>> gallery.gaussian_cloud(100, 3, rng=0).shape
        (100, 3)
    """
    _require_room(n, features)
    return np.random.default_rng(rng).standard_normal((n, features))


def spiral(n: int = 1000, *, turns: float = 4.0) -> Floats:
    """`n` points on a logarithmic spiral of radius 10, crowded near its centre.

    Uniform sampling misses the outer arm, and the largest-diagonal rule neglects the centre.

    Examples:
        >>> from colsel import gallery
        >>> gallery.spiral(500).shape
        (500, 2)
    """
    _require_room(n, 2)
    along = np.linspace(0, 1, n)
    along *= along * along  # the cube crowds the points
    angle = 2 * np.pi * turns * along
    radius = 10 * np.exp(4 * (along - 1))
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def smiley(n: int = 1000, *, rng: Any = None) -> Floats:
    """`n` points of a face of radius 10. Each eye has 1% of them, so sampling often misses it.

    Examples:
        >>> from colsel import gallery
        >>> gallery.smiley(200, rng=0).shape
        (200, 2)
    """
    if n < 10:
        raise InputError(f"a smiley needs at least 10 points, not {n}")
    _require_room(n, 2)
    in_eye = math.ceil(n / 100)
    centres = np.repeat([[-4.0, 4.0], [4.0, 4.0]], in_eye, axis=0)
    eyes = centres + 0.3 * gaussian_cloud(len(centres), rng=rng)
    across = np.linspace(-5, 5, n // 10)
    mouth = np.column_stack([across, across**2 / 10 - 5.5])
    around = np.linspace(0, 2 * np.pi, n - len(eyes) - len(mouth), endpoint=False)
    outline = 10 * np.column_stack([np.cos(around), np.sin(around)])
    return np.vstack([eyes, mouth, outline])


def kahan(n: int, *, theta: float = 1.2, perturbation: float = 25.0) -> Floats:
    """Kahan's triangular matrix, whose near-singularity column-pivoted QR fails to reveal.

    Row i is sin(θ)ⁱ·(0, …, 1, −cos θ, …, −cos θ). The diagonal is raised by `perturbation`
    rounding units times (n, …, 1), so that rounding errors do not cause pivoting.

    Examples:
        >>> from colsel import gallery
        >>> gallery.kahan(2).round(2).tolist()
        [[1.0, -0.36], [0.0, 0.93]]
    """
    _require_room(n, n)
    scales = np.sin(theta) ** np.arange(n)
    matrix = np.where(np.tri(n, dtype=bool), 0.0, -np.cos(theta) * scales[:, None])
    np.fill_diagonal(matrix, scales + perturbation * np.finfo(float).eps * np.arange(n, 0, -1))
    return matrix


def hilbert(n: int) -> Floats:
    """The positive definite matrix 1/(i + j + 1), whose eigenvalues fall geometrically.

    Examples:
        >>> from colsel import gallery
        >>> gallery.hilbert(2).round(2).tolist()
        [[1.0, 0.5], [0.5, 0.33]]
    """
    _require_room(n, n)
    return sliding_window_view(1 / np.arange(1, 2 * n), n).copy()


def _orthonormal(n: int, rank: int, dtype: Any, rng: np.random.Generator) -> NDArray[Any]:
    gaussian: Any = rng.standard_normal((n, rank))
    if np.dtype(dtype).kind == "c":
        gaussian = gaussian + 1j * rng.standard_normal((n, rank))
    basis, triangle = thin_qr(gaussian)
    return basis * np.sign(triangle.diagonal())  # QR's own signs are not uniform


def _spectrum(values: ArrayLike, limit: int | None) -> Floats:
    spectrum = np.asarray(values, float)
    if spectrum.ndim != 1 or not ((spectrum >= 0) & (spectrum < np.inf)).all():
        raise InputError("a spectrum must be a list of finite numbers that are not negative")
    if limit is not None and len(spectrum) > limit:
        raise InputError(f"{len(spectrum)} values do not fit a matrix of rank at most {limit}")
    return spectrum


def with_singular_values(
    values: ArrayLike, shape: tuple[int, int] | None = None, *, dtype: Any = float, rng: Any = None
) -> NDArray[Any]:
    """A matrix with these singular values (then zeros) and uniformly random singular vectors.

    Examples:
        >>> from colsel import gallery
        >>> import numpy as np
        >>> A = gallery.with_singular_values([3, 2], (5, 4), rng=0)
        >>> np.linalg.svdvals(A).round(6).tolist()
        [3.0, 2.0, 0.0, 0.0]
    """
    spectrum = _spectrum(values, min(shape) if shape else None)
    rng = np.random.default_rng(rng)
    rank = len(spectrum)
    rows, columns = shape or (rank, rank)
    _require_room(rows, columns)
    left = _orthonormal(rows, rank, dtype, rng)
    right = _orthonormal(columns, rank, dtype, rng)
    return ((left * spectrum) @ right.conj().T).astype(dtype, copy=False)


def with_eigenvalues(
    values: ArrayLike, n: int | None = None, *, dtype: Any = float, rng: Any = None
) -> NDArray[Any]:
    """A positive semidefinite n×n matrix with these eigenvalues (then zeros).

    Examples:
        >>> from colsel import gallery
        >>> K = gallery.with_eigenvalues([3, 2], 5, rng=0)
        >>> round(float(K.trace()), 6)
        5.0
    """
    spectrum = _spectrum(values, n)
    n = n or len(spectrum)
    _require_room(n, n)
    basis = _orthonormal(n, len(spectrum), dtype, np.random.default_rng(rng))
    root = basis * np.sqrt(spectrum)
    if np.iscomplexobj(root):  # the mean with its adjoint is exactly Hermitian
        matrix = root @ (root.conj().T / 2)
        return (matrix + matrix.conj().T).astype(dtype, copy=False)
    return (root @ root.T).astype(dtype, copy=False)  # exactly symmetric
