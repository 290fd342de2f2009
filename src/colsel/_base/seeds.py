"""Randomness that only saves work must not make two calls differ."""

from typing import Any

import numpy as np


def seeded(rng: Any) -> np.random.Generator:
    """The generator for a user's `rng`, which is the same each time if they gave none."""
    return np.random.default_rng(0 if rng is None else rng)
