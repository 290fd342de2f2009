"""Check what the picks are for: a target, weights, or observations with noise."""

from typing import Any

import numpy as np

from colsel._base.arrays import Array, beside, epsilon, is_complex, like, namespace, to_host
from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError
from colsel.operators.protocols import PSDOperator


def as_columns(target: Any, rows: int, reference: Array) -> tuple[Array, bool]:
    """A user's target as a dense matrix like `reference`, and whether it was a vector."""
    values = to_host(as_floats(target, "target"))
    if values.ndim not in (1, 2) or values.shape[0] != rows or not values.size:
        raise InputError(f"target must have {rows} rows, but its shape is {values.shape}")
    require_finite(values, "target")
    if is_complex(values) and not is_complex(reference):
        raise InputError("a complex target needs a complex matrix: convert it with astype(complex)")
    return beside(values.reshape(rows, -1), reference), values.ndim == 1


def checked_target(target: Any, rows: int, reference: Array) -> tuple[Array, float, bool]:
    """`as_columns` divided by its largest entry, that size, and whether it was a vector."""
    B, is_vector = as_columns(target, rows, reference)
    xp = namespace(B)
    size = float(xp.max(xp.abs(B))) or 1.0
    return B / size, size, is_vector


def one_for_each(given: Any, n: int, name: str) -> np.ndarray:
    """`n` finite numbers that are not negative, on the host."""
    values = to_host(as_floats(given, name))
    if values.shape != (n,) or is_complex(values):
        raise InputError(f"{name} must be {n} real numbers, but its shape is {values.shape}")
    require_finite(values, name)
    if values.min() < 0:
        raise InputError(f"{name} must not be negative, but it holds {values.min():g}")
    return values.astype(float)


def checked_noise(noise: Any, operator: PSDOperator) -> Array | None:
    """The variance for each item, beside the operator; or None if there is no noise."""
    if np.ndim(noise) == 0:
        if noise is None or noise == 0:
            return None
        noise = np.full(operator.n, noise)
    return like(one_for_each(noise, operator.n, "noise"), operator.reference)


def weight_roots(weights: Any, operator: PSDOperator) -> Array:
    """The roots of the weights, of which the largest is one, beside the operator."""
    values = one_for_each(weights, operator.n, "weights")
    if not values.any():
        raise InputError("weights are all zero")

    # An item of no weight can be the best pick, so its column must not vanish. This much does not
    # show in the error.
    least = epsilon(operator.reference) ** 1.5
    return like(np.sqrt(np.maximum(values / values.max(), least)), operator.reference)
