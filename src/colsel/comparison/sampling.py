"""Estimates for a kernel that is too large to store, from weighted samples of its points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, draw, largest, on_host, squared_norms
from colsel._base.memory import require_memory
from colsel.comparison.figures import Errors, Figures, Floats, Spectrum, exact, root
from colsel.comparison.lanczos import spectral_norms
from colsel.decompositions.nystrom import Nystrom
from colsel.linalg.krylov import leading_eigenpairs
from colsel.operators.kernel import Kernel
from colsel.selection.loop import select

_SAMPLE = 2048


def _extrapolated(statistic: Callable[[slice], Floats], size: int) -> Figures:
    """A statistic of the sample, less a bias that falls as 1/size, which its quarters show."""
    whole = statistic(slice(None))
    quarters = np.array([statistic(slice(i * size // 4, (i + 1) * size // 4)) for i in range(4)])
    bias = (quarters.mean(axis=0) - whole) / 3
    return np.stack([whole - bias, np.sqrt(quarters.var(axis=0, ddof=1) / 4 + bias**2)])


def _sample(
    kernel: Kernel, factor: NDArray[Any], weights: Floats, size: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[Any], NDArray[Any]]:
    """Points drawn by `weights`; and K − FFᴴ and F on them, with rows scaled by 1/√probability.

    The diagonal of K − FFᴴ is left out: it is known, and scaling it would bias every norm.
    """
    require_memory(48 * size**2, f"a sample of {size:,} points", "lower the largest k")
    points, total = draw(weights, rng.random(size))
    scaling = np.sqrt(total / weights[points])[:, None]
    rows = factor[points] * scaling
    block = on_host(kernel.block(points, points)) * scaling
    block *= scaling.T
    block -= rows @ adjoint(rows)
    block[points[:, None] == points] = 0
    return points, block, rows


def _local_norm(
    kernel: Kernel, factor: NDArray[Any], seeds: Indices, rng: np.random.Generator
) -> tuple[float, bool]:
    """A lower bound on ‖K − FFᴴ‖₂ from a crowded neighbourhood, and whether that holds the vector.

    A narrow kernel's leading eigenvector lives on a few close points, which a sample meets only by
    luck. This climbs to them from the `seeds` that have the longest columns.
    """

    def columns(indices: Indices) -> NDArray[Any]:
        return on_host(kernel.columns(indices)) - factor @ adjoint(factor[indices])

    width = int(np.clip(2**24 // kernel.n, 16, 256))
    tried = columns(rng.permutation(seeds)[:width])
    reach = squared_norms(tried[:, largest(squared_norms(tried, 0), 16)], 1)
    for _ in range(3):
        near = largest(reach + np.finfo(float).tiny, _SAMPLE // 2)
        block = on_host(kernel.block(near, near)) - factor[near] @ adjoint(factor[near])
        values, vectors = leading_eigenpairs(block, 1, accuracy=1e-4, rng=rng)
        shares = abs(vectors[:, 0]) ** 2
        leaders = largest(shares, width // 2)
        reach = abs(columns(near[leaders]) @ vectors[leaders, 0])
    return float(values[0]), bool(shares[len(near) // 2 :].sum() < 0.1)


def residual_norms(
    kernel: Kernel, factor: NDArray[Any], diagonal: Floats, rng: np.random.Generator
) -> Errors:
    """The spectral and Frobenius norms of K − FFᴴ, whose `diagonal` is known and counts exactly."""
    if not diagonal.any():
        return {"spectral": exact(0), "frobenius": exact(0)}
    points, block, _ = _sample(kernel, factor, diagonal, _SAMPLE, rng)

    def statistic(part: slice) -> Floats:
        pairs, own = np.ascontiguousarray(block[part, part]), diagonal[points[part]]
        size = len(own)
        start = rng.standard_normal((1, size)).astype(block.dtype)
        top = spectral_norms(lambda rows, _: rows @ pairs.T / (size - 1) + own * rows, start)
        return np.array([top[0, 0], squared_norms(pairs, 1).sum() / (size * (size - 1))])

    spectral, squares = np.split(_extrapolated(statistic, _SAMPLE), 2, axis=1)
    if spectral[1, 0] > 0.1 * spectral[0, 0]:
        least, held = _local_norm(kernel, factor, np.unique(points), rng)
        spectral[0] = least if held else spectral[0].clip(min=least)
    spectral[0] = spectral[0].clip(diagonal.max(), diagonal.sum())
    squares[0] = squares[0].clip(min=0) + diagonal @ diagonal
    return {"spectral": spectral, "frobenius": root(squares)}


def sampled_spectrum(kernel: Kernel, count: int, rng: np.random.Generator) -> Spectrum:
    """The spectrum of a longer Nyström approximation GGᴴ, plus what a sample says it lacks.

    Each norm of each tail lies between that of GGᴴ and that plus tr(K − GGᴴ).
    """
    size = max(_SAMPLE, 8 * count)
    picked = select(kernel, min(2 * count + 32, kernel.n), rng=rng, progress=False)
    factor, missing = on_host(picked.factor), picked.traces[-1]
    values, vectors = Nystrom(picked.indices, factor, picked.error, picked.errors, "k").eigh()

    def norms(values: Floats) -> Floats:
        values = np.pad(values, (0, count + 1))
        sums = [np.cumsum(terms[::-1])[::-1] for terms in (values**2, values)]
        return np.array([row[: count + 1] for row in (values, *sums)])

    lower = norms(values)
    upper = lower + missing
    upper[1] = (np.sqrt(lower[1]) + missing) ** 2
    found = np.stack([lower, upper - lower])
    if missing > 0:
        left = on_host(picked.residual.diagonal).clip(min=0)
        weights = squared_norms(vectors, 1) / len(values) + left / left.sum()
        points, block, rows = _sample(kernel, factor, weights, size, rng)

        def lack(part: slice) -> Floats:
            some, own = rows[part], left[points[part]]
            sample = (block[part, part] + some @ adjoint(some)) / len(own) + np.diag(own)
            known = np.linalg.svd(some, compute_uv=False) ** 2 / len(own)
            lacking = norms(np.linalg.eigvalsh(sample)[::-1]) - norms(known)
            lacking[1] += left @ left - own @ own
            lacking[2] += missing - own.sum()
            return lacking

        extra, doubt = _extrapolated(lack, size)
        found = np.stack([np.clip(lower + extra, lower, upper), np.minimum(doubt, upper - lower)])
    found[0, 0] = np.minimum.accumulate(found[0, 0])
    found[:, 2, 0] = picked.traces[0], 0
    best = {"spectral": found[:, 0], "frobenius": root(found[:, 1]), "trace": found[:, 2]}
    return Spectrum(best, found[0, 0, : kernel.n], vectors[:, :count], kernel.n)
