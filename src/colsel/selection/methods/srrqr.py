"""Strong rank-revealing QR (Gu and Eisenstat): pivoted QR, then swaps that raise the volume.

With W = K[J, J]⁻¹, X = W·K[J, :] and d the residual diagonal, column j in place of pick i
multiplies det K[J, J] by |X_ij|² + W_ii·d_j. It ends when none of those exceeds 2, so that no
coefficient exceeds √2.
"""

import math

import numpy as np

from colsel._base.arrays import Indices, like, on_host, squared_norms, squares, take
from colsel.selection.subspace import Remainder, planned


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    xp = remainder.residual.xp
    live = remainder.live
    fixed = len(remainder.residual.picks)
    best = np.zeros(1, np.intp)
    volume = -math.inf
    trial = None
    while True:
        # Factor on the trial picks, or at first on the largest pivots.
        selection = remainder.pivoted(k if trial is None else len(trial), trial)
        picks = np.searchsorted(live, selection.indices[fixed:])
        factor = take(selection.factor[:, fixed:], live)
        triangle = np.tril(on_host(take(factor, picks)))
        pivots = abs(triangle.diagonal())
        if not (pivots.size and pivots.all() and np.log(pivots).sum() > volume):
            return best  # the gain was only a rounding error
        best = picks
        volume = np.log(pivots).sum()

        # The factor by which each swap would multiply the determinant.
        inverse = np.linalg.inv(triangle)
        rest = take(selection.residual.live_diagonal(), live)
        ratios = squares(factor @ like(inverse, factor))
        ratios += rest[:, None] * like(squared_norms(inverse, 0), rest)
        entering, leaving = divmod(int(xp.argmax(ratios)), len(picks))
        if ratios[entering, leaving] <= 2 or entering in picks:
            return best
        trial = np.append(np.delete(picks, leaving), entering)
