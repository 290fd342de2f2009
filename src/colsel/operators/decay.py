"""How a kernel falls with distance, by NumPy or, for a large job, by compiled loops.

Entries whose squares would be subnormal are zero: below 1e-154, or 1e-19 in single precision. No
sum with the diagonal can see them, and they would slow the exponential and every later product.
"""

import math
from typing import Any

import numpy as np

from colsel._base.arrays import Array, host_dtype, is_numpy, like, namespace, to_host

WORTH_COMPILED_LOOPS = 2**24
"""The fewest entries in a job that loads Numba, which takes about 0.3 s once in a process. The
choice depends on the job alone, so that a call rounds in the same way each time."""
CLOSED_FORMS = (0.5, 1.5, 2.5, math.inf)
"""The values of ν at which Matérn's function needs no Bessel function. The last is "rbf"."""


def least_exponent(x: Array) -> Any:
    """The exponent under which an entry is zero, in the precision of `x`."""
    dtype = host_dtype(x)
    return dtype.type(math.ceil(math.log(np.finfo(dtype).tiny) / 2))


def decay(exponent: Array, nu: float = math.inf, compiled: bool = False) -> Array:
    """exp(−r²), or Matérn's function of r if `nu` is finite, from −r², which it may overwrite."""
    xp = namespace(exponent)
    if compiled and nu in CLOSED_FORMS and is_numpy(exponent):
        from colsel.operators import kernel_loops

        flat = exponent.ravel()
        kernel_loops.decay(flat, nu, least_exponent(flat))
        return flat.reshape(exponent.shape)
    if nu == math.inf:
        return _exp(exponent)

    r = xp.sqrt(xp.abs(exponent))
    if nu not in CLOSED_FORMS:
        return _bessel_form(r, nu)
    values = _exp(-r)
    if nu == 1.5:
        values *= 1 + r
    if nu == 2.5:
        values *= 1 + r * (1 + r / 3)
    return values


def _exp(x: Array) -> Array:
    """exp(x), or zero under the least exponent. A NumPy array is overwritten."""
    floor = float(least_exponent(x))
    if not is_numpy(x):
        xp = namespace(x)
        return xp.exp(xp.where(x < floor, -math.inf, x))
    if x.min(initial=0) >= floor:
        return np.exp(x, out=x)

    # NumPy's exp is several times slower where it underflows, so it never sees those arguments.
    kept = x >= floor
    np.maximum(x, floor, out=x)
    np.exp(x, out=x)
    return np.multiply(x, kept, out=x)


def _bessel_form(r: Array, nu: float) -> Array:
    """2^(1 − ν) / Γ(ν) · r^ν · K_ν(r)."""
    from scipy.special import gammaln, kve

    x = to_host(r).astype(float).clip(1e-300, 1e8)
    logs = (1 - nu) * math.log(2) - gammaln(nu) + nu * np.log(x) + np.log(kve(nu, x)) - x

    # The Bessel function overflows only near zero, where two terms of the series are enough.
    series = -(x**2) / (4 * max(nu - 1, 1))
    logs = np.where(np.isfinite(logs) & (x > 1e-300), logs.clip(max=0), series)
    logs[logs < least_exponent(r)] = -math.inf
    return like(np.exp(logs), r)
