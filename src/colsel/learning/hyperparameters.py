"""Learn the length scales, amplitude, noise and smoothness of a Gaussian process.

They maximize the exact evidence of a few hundred rows, and from there that of a few thousand.
The search is in standard units, on the parameters of `Evidence`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colsel._base.arrays import Array, on_host
from colsel._base.errors import InputError, NumericalError
from colsel._base.types import Floats
from colsel.learning.evidence import JITTER, SMOOTHNESSES, Evidence
from colsel.learning.samples import Sample
from colsel.learning.units import Units

TUNING_ROWS = 2000
"""The most rows whose evidence is maximized. A step on them takes about 10¹⁰ operations."""
_FIRST_ROWS = 500
"""On these, steps are so cheap that every smoothness can be tried."""
_ROWS_EACH = 50
"""With fewer rows than this for each length scale, the evidence alone would overfit them."""
_KINSHIP = 0.5
"""The width of the prior that then draws the log length scales towards their common level."""
_LEAST_NOISE = 1e-10
"""The least noise². Were the jitter all the noise, exact data would shrink the amplitude by it."""
_BOUNDS = {"length": (1e-5, 1e5), "signal": (1e-6, 1e10), "noise": (_LEAST_NOISE, 1e4)}
"""The ranges of the length scales and the two variances, in standard units."""
_LONGEST_STEP = 2.0
"""The most that one step changes a logarithm."""
_LEAST_DAMPING = 0.1
_OVERSHOOT = 3.0
"""A step that raises the loss shows over twice the curvature along it."""
_MOST_STEPS = 100
_ROUGH = 0.1
_FINE = 0.005
"""The search ends when steps gain less log evidence than this: on the first rows, and on all."""
_STARTS = (2.0, 0.5, 0.125, 0.03, 0.008)
"""The first length scales, over √d. Short ones can have a maximum of their own."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """Some parameters, and their loss with the prior's."""

    nu: float
    parameters: Floats
    loss: float = math.inf
    freedom: float = 0.0
    """The effective number of parameters that were fitted."""


def _scarcity(n: int, d: int) -> float:
    """From 1 with no rows to 0 with enough of them to determine `d` length scales."""
    return max(1 - n / (_ROWS_EACH * max(d, 1)), 0.0)


def _step(
    gradient: Floats, curvature: Floats, free: Array, damping: float, tolerance: float
) -> tuple[Floats, float]:
    """A damped Newton step in the `free` parameters, and the fall of the loss that it promises."""
    # Each is damped by its slope too, so that a flat one takes a step of bounded size.
    brakes = damping * (abs(gradient) / _LONGEST_STEP + tolerance)
    step = np.zeros_like(gradient)
    step[free] = -np.linalg.solve((curvature + np.diag(brakes))[np.ix_(free, free)], gradient[free])
    step /= max(abs(step).max() / _LONGEST_STEP, 1)
    promised = -gradient @ step - step @ curvature @ step / 2

    # The loss is flat in the logarithm of a noise² or a 1 / length² that has all but vanished. One
    # that the data want back takes Newton's step in that quantity itself.
    powers = np.append(np.full(len(step) - 2, -2.0), [1.0, 1.0])
    pulls = -gradient / powers
    stiffness = (1 + damping) * curvature.diagonal() / powers**2
    growth = np.divide(pulls, stiffness, out=np.zeros_like(step), where=stiffness > 0)
    revived = free & (growth > math.exp(_LONGEST_STEP)) & (growth * pulls > 1)
    step[revived] = np.log1p(growth[revived]) / powers[revived]
    return step, promised + growth[revived] @ pulls[revived] / 2


def _bent(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update, after which `step` changes the gradient by `change`.

    The average information can be off by a few times where the model does not suit the data.
    """
    expected = curvature @ step
    if not step @ change > step @ expected / 10 > 0:
        return curvature
    lost = np.outer(expected, expected) / (step @ expected)
    return curvature - lost + np.outer(change, change) / (step @ change)


@dataclass(frozen=True, eq=False)
class _Search:
    """The search on one set of rows. `given` holds the fixed parameters, and NaN for the others."""

    X: Floats
    y: Floats
    given: Floats

    def _prior(self, parameters: Floats) -> tuple[float, Floats, Floats]:
        """The loss, gradient and curvature of a Cauchy prior on the log length scales.

        Its heavy tails let a feature that matters leave the rest at little cost.
        """
        size = len(parameters)
        gradient = np.zeros(size)
        curvature = np.zeros((size, size))
        strength = _scarcity(*self.X.shape)
        if not strength or not np.isnan(self.given[0]):
            return 0.0, gradient, curvature
        logs = parameters[:-2]

        # The common level is the most likely one, by reweighted means.
        gaps = logs - np.median(logs)
        for _ in range(20):
            weights = 2 * strength / (_KINSHIP**2 + gaps**2)
            gaps -= np.average(gaps, weights=weights)
        gradient[:-2] = weights * gaps
        curvature[:-2, :-2] = np.diag(weights) - np.outer(weights, weights) / weights.sum()
        return strength * np.log1p((gaps / _KINSHIP) ** 2).sum(), gradient, curvature

    def _derivatives(self, evidence: Evidence, parameters: Floats) -> tuple[Floats, Floats]:
        """The gradient and curvature of the loss with the prior's."""
        gradient, information = evidence.derivatives
        _, prior_gradient, prior_curvature = self._prior(parameters)
        return gradient + prior_gradient, information + prior_curvature

    def _limits(self) -> Floats:
        """The least and the greatest value of each parameter."""
        rows = [_BOUNDS["length"]] * self.X.shape[1] + [_BOUNDS["signal"], _BOUNDS["noise"]]
        return np.where(np.isnan(self.given), np.log(rows).T, self.given)

    def scored(self, candidate: Candidate) -> Candidate:
        """The candidate, with its loss on these rows at the best common factor of its variances."""
        parameters = np.clip(candidate.parameters, *self._limits())
        evidence = Evidence(self.X, self.y, candidate.nu, parameters)
        loss = evidence.loss + self._prior(parameters)[0]
        if np.isnan(self.given[-2:]).all() and loss < math.inf and evidence.misfit > 0:
            n = len(self.y)
            factor = evidence.misfit / n
            parameters[-2:] += math.log(factor)
            loss += n * (1 - factor + math.log(factor)) / 2
        return Candidate(candidate.nu, parameters, loss)

    def start(self, nu: float) -> Candidate:
        """The best common length scale, with a tenth of the variance as noise."""
        d = self.X.shape[1]
        variances = np.log([1.0, 0.1])
        logs = np.log(_STARTS) + math.log(d) / 2
        starts = [Candidate(nu, np.append(np.full(d, log), variances)) for log in logs]
        return _best([self.scored(start) for start in starts])

    def descended(self, start: Candidate, tolerance: float) -> Candidate:
        """The nearest minimum, by Levenberg and Marquardt's damping of Newton's method.

        SciPy's methods with bounds take no cheap curvature, and need several times the steps.
        """
        lower, upper = self._limits()
        parameters = np.clip(start.parameters, lower, upper)
        evidence = Evidence(self.X, self.y, start.nu, parameters)
        loss = evidence.loss + self._prior(parameters)[0]
        if loss == math.inf:
            return replace(start, loss=loss)
        damping = 1.0
        gradient, curvature = self._derivatives(evidence, parameters)
        for _ in range(_MOST_STEPS):
            # A parameter that presses on its bound stays there.
            free = np.where(gradient > 0, parameters > lower, parameters < upper)
            step, promised = _step(gradient, curvature, free, damping, tolerance)
            if promised < tolerance:
                break
            moved = np.clip(parameters + step, lower, upper)
            step = moved - parameters
            trial = Evidence(self.X, self.y, start.nu, moved)
            gain = loss - trial.loss - self._prior(moved)[0]

            # Trust the quadratic model as far as it has kept its promise.
            if gain < promised / 4:
                damping *= 4
            elif gain > promised / 2:
                damping = max(damping / 3, _LEAST_DAMPING)
            if not gain > 0:
                curvature = _bent(curvature, step, _OVERSHOOT * curvature @ step)
                continue
            earlier = gradient
            parameters = moved
            evidence = trial
            loss -= gain
            gradient, curvature = self._derivatives(evidence, parameters)
            if abs(step).max() < _LONGEST_STEP / 2:
                curvature = _bent(curvature, step, gradient - earlier)

        # A parameter counts by the share of its curvature that comes from the data.
        information = evidence.derivatives[1]
        curvature = self._derivatives(evidence, parameters)[1] + np.eye(len(step))
        freedom = np.linalg.solve(curvature, information).diagonal() @ free
        return Candidate(start.nu, parameters, loss, float(freedom))


def _best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.loss)


def _most_likely(X: Floats, y: Floats, nu: float | None, given: Floats) -> Candidate:
    """The parameters that are NaN in `given`, and nu if it is None, for rows in a random order."""
    if nu is not None and not np.isnan(given).any():
        return Candidate(nu, given)
    smoothnesses = SMOOTHNESSES if nu is None else (nu,)
    few = _Search(X[:_FIRST_ROWS], y[:_FIRST_ROWS], given)
    found = [few.descended(few.start(smoothness), _ROUGH) for smoothness in smoothnesses]

    # More rows choose among these, and may show detail that the first ones took for noise.
    many = _Search(X[:TUNING_ROWS], y[:TUNING_ROWS], given)
    if len(y) > _FIRST_ROWS:
        found = [many.scored(candidate) for candidate in found]
        found.append(many.start(smoothnesses[0]))
    best = many.descended(_best(found), _FINE)
    if best.loss == math.inf:
        raise NumericalError("the kernel matrix of these rows does not factor: give a larger noise")
    return best


@dataclass(frozen=True, eq=False)
class Tuned:
    """A kernel for features in their own units, and a target in standard ones."""

    nu: float
    length_scales: Floats
    signal: float
    """amplitude²."""
    alpha: float
    """noise² / amplitude²."""
    optimism: float
    """The factor by which tuning on few rows understates the variance of new ones."""


def _checked_lengths(length_scale: Any, d: int) -> Floats:
    lengths = on_host(length_scale)
    if lengths.shape not in ((), (d,)) or not np.all(lengths > 0) or np.isinf(lengths).all():
        raise InputError(
            f"length_scale must be a positive number, or {d} of them, not {length_scale!r}"
        )
    return np.broadcast_to(lengths, d).copy()


def learn(
    rows: Sample,
    units: Units,
    nu: float | None,
    length_scale: Any,
    amplitude: float | None,
    noise: float | None,
) -> Tuned:
    """Learn what is None. The rest is in the user's units, and the targets of `rows` are not."""
    # Features are scaled by their spreads, or else by the given length scales. Constant ones drop.
    d = len(units.features)
    given = np.full(d + 2, np.nan)
    if length_scale is None:
        scales = np.where(units.features > 0, units.features, np.inf)
    else:
        scales = _checked_lengths(length_scale, d)
        given[:d] = 0
    if amplitude is not None:
        given[-2] = 2 * math.log(amplitude / units.target)
    elif not units.squares:  # a constant target would drive the amplitude to zero
        given[-2] = 0
    if noise is not None:
        given[-1] = math.log(max((noise / units.target) ** 2, _LEAST_NOISE))
    if length_scale is None and not units.features.any():  # one point has no scale of its own
        scales = np.ones(d)
        given[:d] = 0
    if not units.squares:
        given[:d] = 0
    used = np.isfinite(scales)
    X = ((rows.X[:TUNING_ROWS] - units.centre) / scales)[:, used]
    best = _most_likely(X, rows.y[:TUNING_ROWS, 0], nu, given[np.append(used, [True, True])])

    scales[used] *= np.exp(best.parameters[:-2])
    signal, variance = np.exp(best.parameters[-2:])
    if noise is not None:  # only the search needs it raised
        variance = (noise / units.target) ** 2

    # As in Akaike's final prediction error, p parameters fitted to n rows cost (n + p) / (n − p).
    # The mean is one of them.
    n = len(X)
    p = _scarcity(*X.shape) * (best.freedom + 1)
    optimism = (n + p) / max(n - p, 1)
    return Tuned(best.nu, scales, float(signal), float(max(variance / signal, JITTER)), optimism)
