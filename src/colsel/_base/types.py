"""Names for the NumPy arrays that annotations mention."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[Any]
"""Integers of any width, signed or not."""
Mask: TypeAlias = NDArray[np.bool_]
