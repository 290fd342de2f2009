"""The arithmetic of a pick, in plain operators that serve arrays and Numba's scalars alike.

For a column j of the residual R, `diagonal` is R_jj, `start` is K_jj, and its squared norm is
(R²)_jj. The thresholds are those of a `Guard`.
"""

from typing import Any


def is_safe(diagonal: Any, start: Any, biggest: Any, safe: float, share: float) -> Any:
    """Whether a pivot is large beside its own start, or beside the `biggest` live one."""
    return (diagonal >= safe * start) | (diagonal >= share * biggest)


def has_some_digits(diagonal: Any, start: Any, outstanding: float) -> Any:
    """Whether a pivot that is not safe may still be taken for a score that `stands_out`."""
    return diagonal > outstanding * start


def stands_out(score: Any, best_safe: Any) -> Any:
    """Whether a score is worth a pivot that is not safe."""
    return score > 2 * best_safe


def pivot_noise(eps: float, start: Any, inverse_pivot: Any) -> Any:
    """A pivot's relative rounding error. It reaches each R_ii multiplied by |f_i|²."""
    return 8 * eps * start * inverse_pivot


def norm_drop(conjugate: Any, image: Any, f: Any, gain: Any) -> Any:
    """What the factor column f takes from the squared norms, in the real part of the result.

    `conjugate` is f̄, `image` is Rf and `gain` is ‖f‖².
    """
    return (2 * image - gain * f) * conjugate


def norm_noise(fresh: Any, original: Any, lost: float, minimum: Any) -> Any:
    """The level at which a squared norm that was just measured will have lost its digits again.

    Rf comes from Kf by cancellation, so updates still carry errors of the `original` size.
    """
    return minimum(lost * fresh**0.5 * original**0.5, 1e-2 * fresh)
