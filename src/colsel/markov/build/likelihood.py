"""The reversible maximum-likelihood transition matrix of a matrix of counts."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from colsel._base.arrays import Indices
from colsel._base.errors import NumericalError
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian

_MOST_STEPS = 500
"""Far more Newton steps than the tens that the most lopsided counts take."""
_FAINT = 1e-16
"""Counts under this fraction of the largest vanish in a sum with it."""
_SETTLED = 1e-11
"""A step that changes no ratio of populations by more than this is the last."""
_MOST_DRIFT = 0.3
"""The Hessian is within a factor exp(drift) of the one last factored, which serves until this."""
_STEP_ACCURACY = 1e-6
"""A Newton step need not be exact: the next corrects it."""
_MANTISSA_BITS = np.finfo(float).nmant


def _exact_sums(rows: Indices, terms: Floats) -> Any:
    """Sums to twice the precision, lest rounding inside a well swamp the few counts out of it."""
    # Multiples of this unit add up with no rounding at all.
    _, exponent = np.frexp(abs(terms).max())
    unit = 2.0 ** (exponent + len(terms).bit_length() - _MANTISSA_BITS)
    coarse = np.rint(terms / unit) * unit
    return np.bincount(rows, coarse) + np.bincount(rows, terms - coarse)


def _require_firm_links(x: Indices, y: Indices, forward: Floats, backward: Floats, n: int) -> None:
    """Refuse counts that are connected only through entries that rounding would swamp."""
    faint = forward < _FAINT * forward.max()
    if not forward[faint].any() or np.array_equal(forward, backward):
        return
    firm = coo_array((forward[~faint], (x[~faint], y[~faint])), (n, n))
    count, _ = connected_components(firm, connection="strong")
    if count > 1:
        raise NumericalError(
            f"some states are joined only by counts under {_FAINT:g} of the largest, which "
            "rounding would swamp: set those counts to 0, or use Chain.from_flux"
        )


@np.errstate(all="ignore")
def reversible_estimate(counts: Any, tol: float = _SETTLED) -> tuple[Any, Floats]:
    """The probabilities π_x T_xy (x ≠ y) and π of the most likely reversible T.

    The counts C must be strongly connected. At the optimum π_x T_xy ∝ (C_xy + C_yx)/(λ_x + λ_y),
    where u = log λ minimizes the convex function Σ_xy C_xy log(1 + exp(u_y − u_x)). Its Hessian is
    a graph Laplacian, so a few Newton steps do the work of the usual fixed-point iteration, which
    takes about as many sweeps as the slowest timescale has lags. The last step is under `tol`.
    """
    # Real and imaginary parts put C_xy and C_yx on one pattern, in row order.
    n = counts.shape[0]
    pairs = coo_array(counts + 1j * counts.T)
    off = pairs.row != pairs.col
    x = pairs.row[off]
    y = pairs.col[off]
    forward = pairs.data.real[off]
    backward = pairs.data.imag[off]
    both = forward + backward
    starts = np.searchsorted(x, np.arange(n + 1)).astype(y.dtype)
    _require_firm_links(x, y, forward, backward, n)

    # Damped Newton steps, with u held at 0 in the busiest state.
    ground = np.array([np.bincount(x, both).argmax()])
    u = np.zeros(n)
    drift = np.inf
    for _ in range(_MOST_STEPS):
        ahead = np.exp((u[x] - u[y]) / 2)
        behind = np.exp((u[y] - u[x]) / 2)
        total = ahead + behind
        if drift > _MOST_DRIFT:
            hessian = csr_array((both / total**2, y, starts), (n, n))
            solver = Laplacian(hessian).grounded(ground)
            drift = 0.0
        descent = _exact_sums(x, (forward * behind - backward * ahead) / total)
        descent[ground] = 0
        step = descent
        if descent.any():
            step = solver.solve(descent[:, None], _STEP_ACCURACY)[:, 0]
        stride = abs(step[x] - step[y]).max()
        if stride < tol:
            break
        u += step * (np.log1p(stride) / stride)  # the longest step that is sure to descend
        drift += np.log1p(stride)
    else:
        raise NumericalError(f"the reversible estimate did not settle in {_MOST_STEPS} steps")

    # The flux from λ = exp(u), and π as its row sums with the diagonal.
    u += step - u.min()
    moves = both * np.exp(-np.logaddexp(u[x], u[y]))
    weights = np.bincount(x, moves) + counts.diagonal() * np.exp(-u)
    flux = csr_array((moves / weights.sum(), y, starts), (n, n))
    return flux, weights / weights.sum()
