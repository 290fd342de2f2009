"""How a pick changes the squared column norms w = diag R², on which the scores w/d rest.

They use plain operators, so that they serve arrays and Numba's scalars alike.
"""

from typing import Any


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
