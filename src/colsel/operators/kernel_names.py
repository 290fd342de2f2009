"""From the name of a kernel and its parameters to its function."""

import math
from typing import Any

import numpy as np

from colsel._base.arrays import Array, is_complex, is_sparse
from colsel._base.errors import InputError
from colsel.operators.kernel_functions import (
    Custom,
    KernelFunction,
    Laplacian,
    Polynomial,
    Radial,
    SparseDistances,
)

_PARAMETERS = {
    "rbf": ("gamma", "length_scale"),
    "laplacian": ("gamma", "length_scale"),
    "matern": ("nu", "length_scale"),
    "linear": (),
    "cosine": (),
    "poly": ("gamma", "coef0", "degree"),
    "polynomial": ("gamma", "coef0", "degree"),
    "chi2": ("gamma",),
}


def kernel_function(X: Array, kernel: Any, parameters: dict[str, Any]) -> KernelFunction:
    """The function that a name or a callable stands for, set up for points like `X`."""
    if isinstance(kernel, KernelFunction):
        return kernel
    if callable(kernel):
        # scikit-learn's Gaussian-process kernels have a method for their diagonal.
        return Custom(kernel, parameters, None if parameters else getattr(kernel, "diag", None))
    if kernel not in _PARAMETERS:
        flaw = "positive semidefinite" if kernel in ("sigmoid", "additive_chi2") else "known"
        raise InputError(
            f"the kernel {kernel!r} is not {flaw}; use a function or {', '.join(_PARAMETERS)}"
        )
    given = {name: value for name, value in parameters.items() if value is not None}
    if unused := sorted(set(given) - set(_PARAMETERS[kernel])):
        known = ", ".join(_PARAMETERS[kernel]) or "none"
        raise InputError(f"the {kernel} kernel has no parameter {unused[0]} (it has {known})")
    for name in set(given) & {"gamma", "length_scale", "nu"}:
        values = np.asarray(given[name])
        shapes = [(), (X.shape[1],)] if name == "length_scale" else [()]
        if values.dtype.kind not in "iuf" or values.shape not in shapes or not np.all(values > 0):
            each = f", or {X.shape[1]} of them" if name == "length_scale" else ""
            raise InputError(f"{name} must be a positive number{each}, not {given[name]!r}")
    for name in set(given) & {"gamma", "coef0", "degree"}:
        if np.asarray(given[name]).dtype.kind not in "iuf" or not np.isfinite(given[name]):
            raise InputError(f"{name} must be a finite number, not {given[name]!r}")
    if "gamma" in given and "length_scale" in given:
        raise InputError("give gamma or length_scale, not both")
    gamma, lengths = given.get("gamma", 1 / X.shape[1]), np.asarray(given.get("length_scale", 1.0))
    if is_sparse(X) and (is_complex(X) or kernel in ("matern", "chi2") or "length_scale" in given):
        raise InputError(
            'complex points, length_scale, "matern" and "chi2" need dense points: use X.toarray()'
        )
    if kernel == "chi2":
        from sklearn.metrics.pairwise import chi2_kernel

        return Custom(chi2_kernel, given, KernelFunction().diagonal)
    if kernel in ("linear", "cosine"):
        return Polynomial(1, 0, 1, normalize=kernel == "cosine")
    if kernel in ("poly", "polynomial"):
        return Polynomial(gamma, given.get("coef0", 1), given.get("degree", 3))
    if is_sparse(X):
        return SparseDistances(X, gamma, kernel == "laplacian")
    if kernel == "laplacian":
        return Laplacian(X, (1 if "length_scale" in given else gamma) / lengths)
    if kernel == "rbf":
        return Radial(X, math.sqrt(0.5 if "length_scale" in given else gamma) / lengths)
    nu = float(given.get("nu", 1.5))
    return Radial(X, math.sqrt(0.5 if nu == math.inf else 2 * nu) / lengths, nu)
