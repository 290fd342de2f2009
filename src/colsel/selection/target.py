"""Picking for a target B: the error is tr(BᴴRB) in place of tr R.

Picking j lowers it by ‖c_j‖²/d_j, where c = RB. The pick's factor column f takes f·c_j/√d_j from
c, so following a target takes no product with K beyond the first.
"""

from dataclasses import dataclass

import numpy as np

from colsel._base.arrays import Array, adjoint, like, on_host, squared_norms, take
from colsel._base.stopping import errors_from_gains


@dataclass(frozen=True, eq=False)
class Target:
    """All that a selection needs to know of B."""

    cross: Array
    """KB, beside K. For K = AᴴA and a target that the columns of A should explain, it is AᴴB."""
    total: float
    """The error before any pick."""


class TargetResidual:
    """What the picks leave of a `Target`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.cross = 1 * target.cross
        """RB."""
        self.explained = on_host(target.cross[:0, :])
        """FᴴB, with a row for each pick."""
        self.traces = [target.total]
        """The error before any pick and after each."""

    def images(self, picks: np.ndarray, transform: np.ndarray) -> Array:
        """FᴴB for the factor columns R[:, picks] @ transform."""
        return adjoint(like(transform, self.cross)) @ take(self.cross, picks)

    def advance(self, picks: np.ndarray, transform: np.ndarray, factor: Array) -> None:
        """Take out the new `factor` columns, which are R[:, picks] @ transform."""
        images = self.images(picks, transform)
        self.cross -= factor @ images
        self.explained = np.concatenate([self.explained, on_host(images)])
        gains = squared_norms(self.explained, 1)
        left = max(self.target.total - gains.sum(), 0.0)
        self.traces = errors_from_gains(left, gains).tolist()
