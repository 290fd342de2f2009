"""Call LAPACK without the GIL, which most of SciPy's wrappers hold until the routine ends."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.interrupts import interruptible

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


@functools.cache
def _routine(name: str) -> Any:
    from scipy.linalg import cython_lapack

    capsule, api, address = cython_lapack.__pyx_capi__[name], ctypes.pythonapi, ctypes.c_void_p
    signature = ctypes.PYFUNCTYPE(address, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(address, ctypes.py_object, address)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(pointer(capsule, signature(capsule)))


def _by_reference(argument: str | int | NDArray[Any]) -> Any:
    if isinstance(argument, str):
        return argument.encode()
    if not isinstance(argument, np.ndarray):
        return ctypes.byref(ctypes.c_int(argument))
    if not argument.flags.f_contiguous:
        raise ValueError("LAPACK needs arrays that are stored column by column")
    return ctypes.c_void_p(argument.ctypes.data)


@interruptible
def lapack(name: str, *arguments: str | int | NDArray[Any]) -> int:
    """Run a routine in place, with its Fortran arguments up to `info`, and return `info`.

    `name` has no type letter: the first array gives it. Integer arrays must be `np.intc`.
    """
    first = next(argument for argument in arguments if isinstance(argument, np.ndarray))
    info = ctypes.c_int()
    _routine(_PREFIXES[first.dtype.char] + name)(*map(_by_reference, arguments), ctypes.byref(info))
    return info.value
