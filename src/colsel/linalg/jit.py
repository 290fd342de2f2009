"""The decorator of the loops that Numba compiles."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **extra: Any) -> Any:
    """Compile `function` on first use, without the GIL, and keep the machine code on disk."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    } | extra
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return numba.njit(**options)(function)
