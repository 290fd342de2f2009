"""Choose the width of a kernel and the penalty of ridge regression by leave-one-out errors."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from colsel._base.arrays import squared_norms
from colsel._base.types import Floats
from colsel.learning.dual_ridge import DualEquations
from colsel.learning.moments import feature_moments
from colsel.learning.ridge import NormalEquations
from colsel.learning.samples import Sample
from colsel.operators.features import Centres, FeatureMap, KernelOf
from colsel.operators.neighbours import most_are_isolated
from colsel.shards.rows import InMemory

PENALTIES = np.logspace(-8, 3, 23)
"""The penalties to choose from, for rows of unit weight and a kernel with ones on its diagonal."""
SAMPLE_ROWS = 8000
"""The most rows on which widths are compared."""
_EXACT_ROWS = 2000
"""Those whose exact leave-one-out errors are found. Each width costs their eigenvectors."""
_FIRST_ROWS = 400
"""On these, widths are cheap enough to scan."""
_SCAN = range(-10, 15, 2)
_OCTAVES = range(-14, 31)
"""The powers of two, times the gamma of "scale", that are scanned; and that can be reached."""
_LEAPS = (4, 8, 12)
"""Further octaves to try on all the rows, if the first ones may have taken detail for noise."""
_LEAST_GAIN = 2e-3
"""The share of the error that a further octave must save."""


def _errors(
    rows: Sample, kernel_of: KernelOf, count: int, intercept: bool, alphas: Floats
) -> Floats:
    """The leave-one-out error of each penalty, with the first `count` rows as centres."""
    shards = InMemory(rows.shard)
    if count >= len(rows):
        return DualEquations.of(rows.shard, kernel_of, intercept).leave_one_out(shards, alphas)
    features = FeatureMap.spectral(Centres(kernel_of, rows.X[:count], None), rows.X)
    moments = feature_moments(shards, features)
    equations = NormalEquations(features, moments if intercept else moments.about_zero(), intercept)
    return equations.leave_one_out(shards, alphas)


def _held_out_error(rows: Sample, kernel_of: KernelOf, intercept: bool, alpha: Floats) -> float:
    """The squared error on a quarter of the rows, of the exact fit on the others."""
    judges = rows[: len(rows) // 4]
    fitted = DualEquations.of(rows[len(judges) :].shard, kernel_of, intercept).solve(alpha)
    return float(judges.weights @ squared_norms(fitted(judges.shard) - judges.y, 1))


def _downhill(error: Callable[[int], float], octave: int, direction: int) -> int:
    """Step from `octave` in one direction while that lowers the error."""
    while octave + direction in _OCTAVES:
        if error(octave + direction) >= (1 - _LEAST_GAIN) * error(octave):
            break
        octave += direction
    return octave


def best_width(
    sample: Sample,
    kernel_with: Callable[[float], KernelOf],
    scale: float,
    alphas: Floats,
    intercept: bool,
    landmarks: int | None,
) -> tuple[float, Floats]:
    """The best gamma among powers of two times `scale`, and the error of each of `alphas` there.

    Few `landmarks` need a wider kernel than the exact fit does, so they are compared as such.
    """
    count = min(landmarks or _EXACT_ROWS, _EXACT_ROWS)
    rows = sample[: SAMPLE_ROWS if count < _EXACT_ROWS else _EXACT_ROWS]
    if len(rows) < 2:
        return scale, np.zeros(len(alphas))

    @cache
    def errors(size: int, octave: int) -> Floats:
        return _errors(rows[:size], kernel_with(scale * 2.0**octave), count, intercept, alphas)

    def least(size: int, octave: int) -> float:
        return float(errors(size, octave).min())

    # Scan on few rows. Of equal errors, take the width nearest to `scale`.
    on_few = partial(least, min(_FIRST_ROWS, len(rows)))
    on_all = partial(least, len(rows))
    best = min(sorted(_SCAN, key=abs), key=on_few)

    # More rows may resolve detail that the first ones took for noise. That shows in a far narrower
    # kernel, unless the rows have no neighbours under it.
    if len(rows) > _FIRST_ROWS:
        narrow = [best + leap for leap in _LEAPS if best + leap in _OCTAVES]
        kernels = {octave: kernel_with(scale * 2.0**octave) for octave in narrow}
        shards = InMemory(rows.shard)
        narrow = [octave for octave in narrow if not most_are_isolated(shards, kernels[octave])]
        best = min([best, *narrow], key=on_all)

    narrower = _downhill(on_all, best, 1)
    best = narrower if narrower > best else _downhill(on_all, best, -1)

    # More rows favour a narrower kernel. They are too many for eigenvectors, so one part judges.
    @cache
    def held_out(octave: int) -> float:
        alpha = alphas[[errors(len(rows), octave).argmin()]]
        return _held_out_error(sample, kernel_with(scale * 2.0**octave), intercept, alpha)

    if count == _EXACT_ROWS and len(sample) >= 2 * _EXACT_ROWS:
        best = _downhill(held_out, best, 1)
    return scale * 2.0**best, errors(len(rows), best)
