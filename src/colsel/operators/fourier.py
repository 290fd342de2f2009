"""Random Fourier features, an approximate factor of a shift-invariant kernel."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from colsel._base.arrays import Array, empty, is_complex, like, map_tiles, namespace
from colsel._base.errors import InputError
from colsel._base.memory import require_memory
from colsel.operators.kernel_functions import Laplacian, Radial

if TYPE_CHECKING:
    from colsel.operators.kernel import Kernel


def fourier_features(kernel: "Kernel", count: int, rng: Any = None) -> Array:
    """An n×`count` matrix Z with E[ZZᵀ] = K, whose columns are √(2/count)·cos(Xω + b).

    By Bochner's theorem ω is Gaussian for "rbf", Cauchy in each feature for "laplacian", and
    Student's t with 2ν degrees of freedom for "matern". The phase b is uniform.
    """
    if not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(f"count must be a positive integer, not {count!r}")
    rng = np.random.default_rng(rng)
    function = kernel.function
    points = kernel.points
    if isinstance(function, Radial):
        points = points[:, :-2]
        spread: Any = math.sqrt(2)
        if function.nu < math.inf:
            spread = rng.chisquare(2 * function.nu, count).clip(min=1e-30) ** -0.5
        frequencies = spread * rng.standard_normal((points.shape[1], count))
    elif isinstance(function, Laplacian) and not is_complex(points):
        frequencies = rng.standard_cauchy((points.shape[1], count))
    else:
        raise InputError(
            "Fourier features need a shift-invariant kernel (rbf, laplacian or matern) on dense "
            f"points, not {kernel!r}"
        )
    require_memory(
        kernel.n * count * kernel.dtype.itemsize, f"{count:,} Fourier features", "ask for fewer"
    )
    xp = namespace(points)
    features = empty((kernel.n, count), points)
    waves = like(frequencies, points)
    phases = like(rng.uniform(0, 2 * math.pi, count), points)

    def fill(rows: slice) -> None:
        angles = points[rows, :] @ waves
        angles += phases
        features[rows, :] = xp.cos(angles) * math.sqrt(2 / count)

    map_tiles(fill, kernel.n, count, points)
    return features if kernel.scaling is None else features * kernel.scaling[:, None]
