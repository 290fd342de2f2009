"""The gallery's point sets and matrices, beside SciPy or the NumPy that a user would write."""

from functools import partial

import numpy as np
import scipy.linalg

from benchmarks.harness import race
from colsel import gallery


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def spiral(n):
    along = np.linspace(0, 1, n) ** 3
    radius, angle = 10 * np.exp(4 * (along - 1)), 8 * np.pi * along
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def smiley(n):
    eye, x = n // 100, np.linspace(-5, 5, n // 10)
    angle = np.linspace(0, 2 * np.pi, n - 2 * eye - len(x))
    eyes = [centre + 0.3 * normal(eye, 2) for centre in ([-4, 4], [4, 4])]
    ring = 10 * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.vstack([*eyes, np.column_stack([x, x**2 / 10 - 5.5]), ring])


def kahan(n):
    triangle = np.eye(n) - np.cos(1.2) * np.triu(np.ones((n, n)), 1)
    return np.sin(1.2) ** np.arange(n)[:, None] * triangle


def basis(n, rank, dtype):
    gaussian = normal(n, 2 * rank).view(complex) if dtype is complex else normal(n, rank)
    return np.linalg.qr(gaussian)[0]


def with_singular_values(values, shape, dtype):
    left, right = (basis(n, len(values), dtype) for n in shape)
    return ((left * values) @ right.conj().T).astype(dtype, copy=False)


def with_eigenvalues(values, n, dtype):
    vectors = basis(n, len(values), dtype)
    return ((vectors * values) @ vectors.conj().T).astype(dtype, copy=False)


def bench_matrices():
    points, sides = (1000, 100_000, 1_000_000), (30, 1000, 3200)
    for make, sizes, name, peer in [
        (gallery.gaussian_cloud, points, "NumPy", lambda n: normal(n, 2)),
        (gallery.spiral, points, "NumPy", spiral),
        (gallery.smiley, points, "NumPy", smiley),
        (gallery.kahan, sides, "NumPy", kahan),
        (gallery.hilbert, sides, "scipy.linalg.hilbert", scipy.linalg.hilbert),
    ]:
        for n in sizes:
            seed = {"rng": 0} if make in (gallery.gaussian_cloud, gallery.smiley) else {}
            race(f"{make.__name__}, n = {n:,}", partial(make, n, **seed), {name: partial(peer, n)})
    for m, n, rank, dtype in [
        (30, 30, 30, float),
        (500, 500, 500, float),
        (1600, 1600, 1600, float),
        (200, 3000, 100, np.float32),
        (2000, 500, 200, complex),
    ]:
        values, kind = 1 / np.arange(1, rank + 1), f"rank {rank:,}, {np.dtype(dtype)}"
        for make, peer, size, shape in [
            (gallery.with_singular_values, with_singular_values, (m, n), f"{m:,}×{n:,}"),
            (gallery.with_eigenvalues, with_eigenvalues, n, f"n = {n:,}"),
        ]:
            race(
                f"{make.__name__}, {shape}, {kind}",
                partial(make, values, size, dtype=dtype, rng=0),
                {"np.linalg.qr": partial(peer, values, size, dtype)},
            )
