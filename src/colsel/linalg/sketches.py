"""Random matrices that shorten one side of a matrix and keep lengths on average."""

import math
from typing import Any

import numpy as np

from colsel._base.arrays import Array, host_dtype, like


def gaussian(shape: tuple[int, int], reference: Array, rng: np.random.Generator) -> Array:
    """Real standard normal entries, with the dtype and device of `reference`."""
    dtype = host_dtype(reference)
    return like(
        rng.standard_normal(shape, np.finfo(dtype).dtype).astype(dtype, copy=False), reference
    )


def signs(shape: tuple[int, int], reference: Array, rng: np.random.Generator) -> Array:
    """Entries ±1, with the dtype and device of `reference`. They are far quicker to draw."""
    values = 2 * rng.integers(0, 2, shape, np.bool_).view(np.int8) - 1
    return like(values.astype(host_dtype(reference)), reference)


def count_sketch(size: int, length: int, rng: np.random.Generator, copies: int = 1) -> Any:
    """A sparse size×length matrix S with E[SᵀS] = I and `copies` entries in each column."""
    from scipy.sparse import csc_array

    values = rng.choice([-1.0, 1.0], copies * length) / math.sqrt(copies)
    rows = rng.integers(size, size=copies * length)
    return csc_array((values, rows, np.arange(length + 1) * copies), shape=(size, length))


def srft(A: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """S @ A for a subsampled randomized cosine transform S with `size` rows and E[SᵀS] = I."""
    from scipy.fft import dct

    length = A.shape[0]
    mixed = dct(A * signs((length, 1), A, rng), axis=0, norm="ortho", overwrite_x=True)
    return mixed[rng.choice(length, size, replace=False)] * math.sqrt(length / size)


def srft_matrix(size: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """The size×length matrix of an `srft`. Its first rows are a smaller one, up to scale."""
    from scipy.fft import idct

    units = np.zeros((size, length))
    flips = signs((1, length), units, rng)
    units[np.arange(size), rng.permutation(length)[:size]] = math.sqrt(length / size)
    return idct(units, axis=1, norm="ortho", overwrite_x=True) * flips


def mean_of_probes(samples: np.ndarray) -> tuple[Any, Any]:
    """The mean of quadratic forms zᴴRz along the last axis, and a standard error that covers.

    The samples' own spread would not do. If one direction dominates R they are as skewed as χ²₁,
    and a low mean comes with a low spread. So Student's interval is taken on the logarithm of the
    mean, at the level of three normal deviations, and the result is a third of its longer arm.
    """
    count = samples.shape[-1]
    mean = samples.mean(axis=-1)
    spread = samples.std(axis=-1, ddof=1) / math.sqrt(count)
    # Student's quantile, by its Cornish–Fisher expansion about 3.
    quantile = 3 + 7.5 / (count - 1) + 17.25 / (count - 1) ** 2
    # No semidefinite R spreads the forms more than χ²₁ does.
    tiny = np.finfo(float).tiny
    relative = spread / np.maximum(abs(mean), spread * math.sqrt(count / 2) + tiny)
    # The logarithm removes only part of the skew; the rest is of the order of the relative spread.
    quantile = quantile + 2 * relative
    arm = np.expm1(quantile * relative) / np.maximum(relative, tiny)
    return mean, spread * arm / 3
