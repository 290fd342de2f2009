"""What theory says about the errors, from the leading eigenvalues and the sum of the others."""

import math

import numpy as np

from colsel._base.types import Floats

PREDICTED = ("uniform", "leverage", "srft", "gaussian")
_FAILURE = 0.5
"""The probability with which the Bestiary's bounds are allowed to fail."""


def dpp_errors(values: Floats, rest: float, size: int, count: int, free: int = 0) -> Floats:
    """The expected trace error (s+1)·e_{s+1}(λ)/e_s(λ) of s-DPP sampling, for s = 0 … count.

    The eigenvalues after `values` are taken as equal. That can only raise the result, as the
    ratio is Schur-concave (Guruswami and Sinop), and it is exact if there are none. `free` further
    eigenvalues are infinite, and s counts the picks beyond those.
    """
    others = size - len(values)
    orders = np.arange(1, count + 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        # log e_s of the equal eigenvalues: a binomial coefficient times a power.
        steps = np.log((others - orders + 1).clip(min=0) / orders * (rest / max(others, 1)))
        logs = np.append(0.0, np.cumsum(steps))

        # Each further eigenvalue λ adds λ·e_{s−1} to e_s.
        for value in np.log(values[values > 0]):
            logs[1:] = np.logaddexp(logs[1:], logs[:-1] + value)
        return np.where(logs[1:] > -np.inf, (orders + free) * np.exp(np.diff(logs)), 0.0)


def greedy_error(dpp: Floats, k: int) -> float:
    """The bound on the trace error of k exact nuclear picks, given `dpp_errors` up to k."""
    sizes = np.arange(1, k + 1)
    return float((dpp[sizes] + (dpp[0] - dpp[sizes]) * np.exp(-k / sizes)).min())


def predicted_errors(name: str, n: int, size: int, k: int, best: Floats) -> tuple[float, ...]:
    """The Bestiary's spectral, Frobenius and trace errors for `size` columns and target rank k.

    They are Gittens and Mahoney's bounds as their code evaluates them: without constants, with
    coherence 1 and a failure probability of one half. So they are predictions, not guarantees.
    `best` has the three errors of the best rank-k approximation. NaN means too few columns.
    """
    spectral, frobenius, trace = best
    spread = math.log(n / _FAILURE)

    # The columns that the theory needs, over those that were drawn.
    share = k * math.log(k / _FAILURE) / size
    if name == "srft":
        share *= (1 + math.sqrt(spread / k)) ** 2

    if name == "leverage" and share < 1:
        return spectral + share * trace, frobenius + share * trace, (1 + share) * trace
    if name == "uniform" and share < 1:
        slack = 1 - math.sqrt(share)
        return (
            (1 + n / (slack * size)) * spectral,
            frobenius + trace / (_FAILURE * math.sqrt(slack)),
            (1 + 1 / (_FAILURE**2 * slack)) * trace,
        )
    if name == "srft" and share < 1:
        slack = 1 - math.sqrt(share)
        return (
            (1 + (1 + spread**2 / size) / slack) * spectral + spread / (slack * size) * trace,
            frobenius + share * trace,
            (1 + share) * trace,
        )
    if name == "gaussian" and size > 2 * k:
        share = (size / k - 1) ** -0.5
        mixed = math.sqrt(spectral * trace) + math.sqrt(math.log(k) / k) * spectral
        return (
            (1 + share) * spectral + share / k * trace,
            frobenius + math.sqrt(share / k) * trace + share * mixed,
            (1 + share) * trace,
        )
    return math.nan, math.nan, math.nan
