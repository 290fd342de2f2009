"""Call LAPACK and BLAS without the GIL, which most of SciPy's wrappers hold to the end."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colsel._base.interrupts import interruptible

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


@functools.cache
def _routine(name: str) -> Any:
    from scipy.linalg import cython_blas, cython_lapack

    capsule = cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name]
    api, address = ctypes.pythonapi, ctypes.c_void_p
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
def blas(name: str, *arguments: str | int | NDArray[Any]) -> None:
    """Run a routine in place, with its Fortran arguments. A float goes in an array of one entry.

    `name` has no type letter: the first array gives it. Integer arrays must be `np.intc`.
    """
    first = next(argument for argument in arguments if isinstance(argument, np.ndarray))
    _routine(_PREFIXES[first.dtype.char] + name)(*map(_by_reference, arguments))


def lapack(name: str, *arguments: str | int | NDArray[Any]) -> int:
    """As `blas`, with the arguments up to `info`, which it returns."""
    info = np.zeros(1, np.intc)
    blas(name, *arguments, info)
    return int(info[0])
