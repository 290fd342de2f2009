"""From the name of a kernel and its parameters to its function."""

import math
from typing import Any

import numpy as np

from colsel._base.arrays import Array, is_complex, is_sparse, to_host
from colsel._base.errors import InputError
from colsel.operators.bandwidth import scale_gamma
from colsel.operators.kernel_functions import (
    Custom,
    KernelFunction,
    Laplacian,
    OnHost,
    Polynomial,
    Radial,
    SparseDistances,
)
from colsel.shards.rows import RowShards

PARAMETERS = {
    "rbf": ("gamma", "length_scale"),
    "laplacian": ("gamma", "length_scale"),
    "matern": ("gamma", "nu", "length_scale"),
    "linear": (),
    "cosine": (),
    "poly": ("gamma", "coef0", "degree"),
    "polynomial": ("gamma", "coef0", "degree"),
    "chi2": ("gamma",),
}


def is_scale(gamma: object) -> bool:
    """Whether `gamma`, which may be an array, asks to be found from the points."""
    return isinstance(gamma, str) and gamma == "scale"


def is_process_kernel(kernel: object) -> bool:
    """Whether it is one of scikit-learn's Gaussian-process kernels, which take blocks of points."""
    return hasattr(kernel, "diag") and hasattr(kernel, "is_stationary")


def default_gamma(kernel: str, n_features: int) -> float:
    """scikit-learn's gamma where none is given. For "matern" it is a length scale of one."""
    return {"chi2": 1.0, "matern": 0.5}.get(kernel, 1 / n_features)


def settled(kernel: Any, parameters: dict[str, Any], shards: RowShards) -> dict[str, Any]:
    """The parameters, with gamma="scale" replaced by its value, or dropped where it has no part."""
    if not is_scale(parameters.get("gamma")):
        return parameters
    others = {name: value for name, value in parameters.items() if name != "gamma"}
    if callable(kernel) or "gamma" not in PARAMETERS.get(kernel, ()) or "length_scale" in others:
        return others
    return {"gamma": scale_gamma(shards, kernel), **others}


def kernel_function(X: Array, kernel: Any, parameters: dict[str, Any]) -> KernelFunction:
    """The function that a name or a callable stands for, set up for points like `X`."""
    if isinstance(kernel, KernelFunction):
        return kernel
    if is_process_kernel(kernel):
        # Its own `diag` counts a WhiteKernel's noise, which no block of two sets of points has.
        return Custom(OnHost(kernel), parameters)
    if callable(kernel):
        return Custom(kernel, parameters, None if parameters else getattr(kernel, "diag", None))

    given = _checked(kernel, parameters, X.shape[1])
    if is_sparse(X) and (is_complex(X) or kernel in ("matern", "chi2") or "length_scale" in given):
        raise InputError(
            'complex points, length_scale, "matern" and "chi2" need dense points: use X.toarray()'
        )
    gamma = float(given.get("gamma", default_gamma(kernel, X.shape[1])))
    if kernel == "chi2":
        from sklearn.metrics.pairwise import chi2_kernel

        return Custom(OnHost(chi2_kernel), {"gamma": gamma}, KernelFunction().diagonal)
    if kernel in ("linear", "cosine"):
        return Polynomial(1, 0, 1, normalize=kernel == "cosine")
    if kernel in ("poly", "polynomial"):
        return Polynomial(gamma, given.get("coef0", 1), given.get("degree", 3))
    if is_sparse(X):
        return SparseDistances(X, gamma, kernel == "laplacian")

    # A length scale ℓ stands for gamma = 1/ℓ in the Laplacian kernel, and 1/2ℓ² in the others.
    lengths = given.get("length_scale", np.array(1.0))
    if "length_scale" in given:
        gamma = 1.0 if kernel == "laplacian" else 0.5
    if kernel == "laplacian":
        return Laplacian(X, gamma / lengths)
    nu = math.inf if kernel == "rbf" else float(given.get("nu", 1.5))
    if nu == math.inf:
        return Radial(X, math.sqrt(gamma) / lengths)
    return Radial(X, math.sqrt(4 * nu * gamma) / lengths, nu)


def _checked(kernel: str, parameters: dict[str, Any], n_features: int) -> dict[str, Array]:
    """The parameters that were given to a named kernel, as arrays on the host."""
    if kernel not in PARAMETERS:
        flaw = "positive semidefinite" if kernel in ("sigmoid", "additive_chi2") else "known"
        raise InputError(
            f"the kernel {kernel!r} is not {flaw}; use a function or {', '.join(PARAMETERS)}"
        )
    given = {name: value for name, value in parameters.items() if value is not None}
    unused = sorted(set(given) - set(PARAMETERS[kernel]))
    if unused:
        known = ", ".join(PARAMETERS[kernel]) or "none"
        raise InputError(
            f"Kernel: the {kernel} kernel has no parameter {unused[0]} (it has {known})"
        )
    if "gamma" in given and "length_scale" in given:
        raise InputError("give gamma or length_scale, not both")
    return {name: _checked_value(name, value, n_features) for name, value in given.items()}


def _checked_value(name: str, value: Any, n_features: int) -> Array:
    values = to_host(value)
    shapes = [(), (n_features,)] if name == "length_scale" else [()]
    numeric = values.dtype.kind in "iuf" and values.shape in shapes
    if name in ("gamma", "length_scale", "nu") and not (numeric and np.all(values > 0)):
        other = {"gamma": ' or "scale"', "length_scale": f", or {n_features} of them", "nu": ""}
        raise InputError(f"{name} must be a positive number{other[name]}, not {value!r}")
    if name in ("gamma", "coef0", "degree") and not (numeric and np.isfinite(values)):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return values
