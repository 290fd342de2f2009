"""Estimates for a kernel that is too large to store, from weighted samples of its points."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from colsel._base.arrays import Indices, adjoint, beside, draw, largest, on_host, squared_norms
from colsel._base.memory import require_memory
from colsel._base.stopping import errors_from_gains
from colsel._base.threads import thread_map, tiles
from colsel._base.types import Floats
from colsel.comparison.figures import Errors, Figures, Spectrum, exact, root
from colsel.comparison.lanczos import spectral_norms
from colsel.decompositions.nystrom_result import Nystrom
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.qr import singular_values, thin_qr
from colsel.operators.kernel import Kernel
from colsel.selection.request import Request
from colsel.selection.select import select

_SAMPLE = 2048
"""Points in a sample. Its kernel matrix takes 32 MB."""
_BLURRED = 0.25
"""A spectrum is blurred if a value may be off by more than this share."""
_PASSABLE = 2**15
"""Up to so many points, a spectrum that the sample leaves blurred is worth two passes over K."""
_ROW_ENTRIES = 256
"""About how many entries a row of the thinned kernel keeps."""


def _extrapolated(statistic: Callable[[Any], Floats], size: int) -> Figures:
    """A statistic of the sample, less a bias that falls as 1/size, which its quarters show.

    The sample is quartered in three ways, as four values tell too little of their own spread.
    """
    whole = statistic(slice(None))
    places = np.arange(size)
    splits = [places // stride % 4 for stride in (1, 4, 16)]
    quarters = np.array([[statistic(split == i) for i in range(4)] for split in splits])
    bias = (quarters.mean(axis=(0, 1)) - whole) / 3
    variance = quarters.var(axis=1, ddof=1).mean(axis=0) / 4
    return np.stack([whole - bias, np.sqrt(variance + bias**2)])


def _unseen(values: Floats, share: float) -> Floats:
    """How far off eigenvalues may be if each point of the sample stands for `share` of the trace.

    A clump that holds a few such shares is met by one point or none, and leaves no mark.
    """
    return share * np.exp(-values / (10 * share))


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

    # Solve on the points that are reached most, and move to where that vector leads.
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

    def statistic(part: Any) -> Floats:
        pairs = block[part][:, part]
        own = diagonal[points[part]]
        size = len(own)
        start = rng.standard_normal((1, size)).astype(block.dtype)
        top = spectral_norms(lambda rows, _: rows @ pairs.T / (size - 1) + own * rows, start)
        return np.array([top[0, 0], squared_norms(pairs, 1).sum() / (size * (size - 1))])

    spectral, squares = np.split(_extrapolated(statistic, _SAMPLE), 2, axis=1)

    # Where the quarters disagree, the vector may live on a few points.
    if spectral[1, 0] > 0.1 * spectral[0, 0]:
        least, held = _local_norm(kernel, factor, np.unique(points), rng)
        spectral[0] = least if held else spectral[0].clip(min=least)

    # Bring in the diagonal, and allow for a clump that the sample missed.
    spectral[0] = spectral[0].clip(diagonal.max(), diagonal.sum())
    squares[0] = squares[0].clip(min=0) + diagonal @ diagonal
    unseen = _unseen(spectral[0], diagonal.sum() / _SAMPLE)
    spectral[1] = np.hypot(spectral[1], unseen)
    squares[1] = np.hypot(squares[1], unseen**2)
    return {"spectral": spectral, "frobenius": root(squares)}


def sampled_spectrum(kernel: Kernel, count: int, rng: np.random.Generator) -> Spectrum:
    """The spectrum of a longer Nyström approximation GGᴴ, plus what a sample says it lacks.

    Each norm of each tail lies between that of GGᴴ and that plus tr(K − GGᴴ).
    """
    size = max(_SAMPLE, 8 * count)
    picked = select(kernel, Request(min(2 * count + 32, kernel.n), rng))
    factor = on_host(picked.factor)
    missing = picked.traces[-1]
    values, vectors = Nystrom(picked.indices, factor, picked.error, picked.errors, "k").eigh()

    def norms(values: Floats) -> Floats:
        """Three rows: the spectral, squared Frobenius and trace norms of each tail."""
        values = np.pad(values, (0, count + 1))
        sums = [errors_from_gains(0.0, terms)[:-1] for terms in (values**2, values)]
        return np.array([row[: count + 1] for row in (values, *sums)])

    # `found` holds the figures of those three: first the bounds, and then what a sample says.
    lower = norms(values)
    upper = lower + missing
    upper[1] = (np.sqrt(lower[1]) + missing) ** 2
    found = np.stack([lower, upper - lower])
    if missing > 0:
        left = on_host(picked.residual.diagonal).clip(min=0)
        weights = squared_norms(vectors, 1) / len(values) + left / left.sum()
        points, block, rows = _sample(kernel, factor, weights, size, rng)

        def lack(part: Any) -> Floats:
            some = rows[part]
            own = left[points[part]]
            sample = (block[part][:, part] + some @ adjoint(some)) / len(own) + np.diag(own)
            known = singular_values(some) ** 2 / len(own)
            lacking = norms(np.linalg.eigvalsh(sample)[::-1]) - norms(known)
            lacking[1] += left @ left - own @ own
            lacking[2] += missing - own.sum()
            return lacking

        extra, doubt = _extrapolated(lack, size)
        found[0] = np.clip(lower + extra, lower, upper)

        # A missed clump would shift each value, and so each tail by their sum.
        unseen = _unseen(found[0, 0], missing / size)
        shifts = [unseen * (2 * found[0, 0] + unseen), unseen]
        doubt = np.hypot(doubt, [unseen + abs(extra[0]) / 8, *np.cumsum(shifts, axis=1)])
        found[1] = np.minimum(doubt, found[1])

    # The values must fall, and the whole trace is known.
    found[0, 0] = np.minimum.accumulate(found[0, 0])
    found[:, 2, 0] = picked.traces[0], 0
    best = {"spectral": found[:, 0], "frobenius": root(found[:, 1]), "trace": found[:, 2]}

    # The vectors are those of GGᴴ, so they are as far off as its values may be.
    highest = found[:, 0].sum(axis=0)
    blur = float(((highest - lower[0]) / np.maximum(highest, 1e-9 * highest[0] + 1e-300)).max())
    spectrum = Spectrum(best, found[0, 0, : kernel.n], vectors[:, :count], kernel.n, blur)
    if blur > _BLURRED and kernel.n <= _PASSABLE:
        finer = _by_passes(kernel, count, picked.traces[0], vectors[:, : count + 1], rng)
        return finer if finer.blur < blur else spectrum
    return spectrum


def _thinned(kernel: Kernel, rng: np.random.Generator) -> tuple[Any, float]:
    """A sparse matrix whose mean is K, and ‖K‖²_F. Small entries are kept by chance, and raised."""
    from scipy import sparse

    # An entry under the floor is kept with the chance |entry| / floor.
    n = kernel.n
    tiny = np.finfo(float).tiny
    sizes = abs(on_host(kernel.columns(rng.integers(n, size=128))))
    floor = max(min(sizes.mean() * n / _ROW_ENTRIES, sizes.max()), tiny)
    chances = floor * rng.random(2 * n + 128)

    def strip(job: tuple[slice, Indices]) -> tuple[Any, float]:
        rows, shifts = job
        block = on_host(kernel.block(np.arange(n)[rows], np.arange(rows.stop)))
        block = np.hstack([block[:, : rows.start], np.tril(block[:, rows], -1)])

        # Each row reads the same random numbers from its own offset.
        i, j = np.nonzero(abs(block) > sliding_window_view(chances, rows.stop)[shifts])
        kept = block[i, j] * np.maximum(floor / abs(block[i, j]), 1)
        return sparse.csr_array((kept, (i, j)), (len(block), n)), np.vdot(block, block).real

    jobs = [(rows, rng.integers(n, size=rows.stop - rows.start)) for rows in tiles(n, 32)]
    each = thread_map if kernel.threadsafe else map
    strips, squares = zip(*each(strip, jobs), strict=True)
    lower = sparse.vstack(strips, format="csr")
    diagonal = on_host(kernel.diagonal())
    whole = lower + adjoint(lower) + sparse.diags_array(diagonal)
    return whole.tocsr(), 2 * sum(squares) + diagonal @ diagonal


def _by_passes(
    kernel: Kernel, count: int, trace: float, guesses: NDArray[Any], rng: np.random.Generator
) -> Spectrum:
    """Ritz pairs of K on `guesses` and the leading vectors of a thinned K, in two passes."""
    thinned, squares = _thinned(kernel, rng)
    wanted = min(count + 1, kernel.n)
    leading = leading_eigenpairs(thinned, min(wanted + 8, kernel.n), accuracy=1e-3, rng=rng)[1]
    basis = thin_qr(np.hstack([leading, guesses]))[0]
    images = on_host(kernel.matmat(beside(basis, kernel.reference)))

    # The leading Ritz pairs, falling, and their residuals.
    values, rotation = np.linalg.eigh(adjoint(basis) @ images)
    values = values[::-1][:wanted].clip(min=0)
    rotation = rotation[:, ::-1][:, :wanted]
    images = images @ rotation
    doubts = np.sqrt(squared_norms(images - basis @ (rotation * values), 0))
    rest = {"trace": exact(trace - values.sum()), "frobenius": exact(squares - values @ values)}
    spectrum = Spectrum.of(values, thin_qr(images)[0], kernel.n, count, rest)

    # Ritz values are too low by at most about their residuals, and usually by far less.
    best = spectrum.best
    best["spectral"][1, :wanted] = doubts / 3
    best["trace"][1, 1:wanted] = np.cumsum(doubts)[:-1] / 3
    lacking_squares = np.cumsum(2 * doubts * values)[:-1] / 3
    frobenius = best["frobenius"][:, 1:wanted]
    frobenius[:] = root(np.stack([frobenius[0] ** 2, lacking_squares]))
    return replace(spectrum, blur=float((doubts / (values + doubts + 1e-300)).max()), ritz=True)


def bracketed(spectral: Figures, factor: NDArray[Any], spectrum: Spectrum) -> Figures:
    """An estimate of ‖K − FFᴴ‖₂, held between its Ritz value on K's leading vectors and ‖K‖₂."""
    overlaps = adjoint(spectrum.vectors) @ factor
    least = np.linalg.eigvalsh(np.diag(spectrum.values) - overlaps @ adjoint(overlaps))[-1]
    most = max(spectrum.best["spectral"][:, 0].sum(), least) * (1 + 1e-9)
    return np.stack([spectral[0].clip(least, most), spectral[1].clip(max=most - least)])
