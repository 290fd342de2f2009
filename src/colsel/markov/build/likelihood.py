"""The reversible maximum-likelihood chain of observed transitions."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from colsel._base.errors import InputError, NumericalError
from colsel.linalg.laplacian import Laplacian
from colsel.markov.build.matrices import finished, read
from colsel.markov.build.trajectories import Visits, count_transitions, encode
from colsel.markov.chain import Chain
from colsel.markov.checks import check_lag, positive_number

_MOST_STEPS = 500
_FAINT = 1e-16
_SETTLED = 1e-11
_STALE = 0.3  # the Hessian is within a factor exp(drift) of the one last factored


class NotConnected(InputError):
    """No two states reach each other."""


def estimate_chain(dtrajs: Any, lag: int = 1, *, dt: float = 1.0) -> Chain:
    """The most likely reversible chain behind discrete trajectories.

    Every pair of frames `lag` apart is counted. The chain keeps the largest connected set: the
    states that all reach each other and hold the most frames. Its `dropped_states`,
    `dropped_frames` and `notes` report the rest.

    Args:
        dtrajs: A sequence of states, or a list of lists or arrays of them (or the rows of an
            array). States have any hashable names. Masked, None and NaN frames are missing.
        lag: In frames.
        dt: The time between frames. Every time that the chain gives is in its unit.
    """
    check_lag(lag, dt)
    return chain_of_visits(encode(dtrajs), int(lag), dt)


def chain_of_visits(visits: Visits, lag: int, dt: float) -> Chain:
    """`estimate_chain`, for trajectories that are already numbered."""
    frames, missing = visits.frames[:-1], int(visits.frames[-1])
    _refuse_unassigned(visits.labels[frames > 0])
    chain = _estimate(count_transitions(visits, lag), visits.labels, frames, lag * dt, "frames")
    notes = list(chain.notes)
    if missing:
        notes.append(f"{missing:,} frames have no state, and are not counted")
    if short := [len(run) for run in visits.codes if len(run) <= lag]:
        notes.append(f"{len(short):,} trajectories ({sum(short):,} frames) are within one lag")
    dropped = chain.dropped_frames + missing
    return dataclasses.replace(chain, notes=tuple(notes), dropped_frames=dropped)


def _refuse_unassigned(states: NDArray[Any]) -> None:
    """Beside cluster numbers, −1 usually marks noise. As a state it would join every basin."""
    if states.dtype.kind == "i" and states[0] == -1 and 1 < states[-1] < 2 * len(states):
        raise InputError(
            f"the states are numbered up to {states[-1]} and also -1, which often marks unassigned "
            "frames. If it does, use np.ma.masked_equal(trajectory, -1), or NA in a file; if -1 "
            "is a state, add 1 to all the numbers"
        )


def chain_from_counts(counts: Any, lag: float = 1.0, *, labels: Any = None) -> Chain:
    """The most likely reversible chain, given `counts[x, y]` transitions from x to y in `lag`."""
    moves, stays, fields = read(counts, "counts", labels)
    counts, labels = moves + diags_array(stays), fields["labels"]
    if stays.min() < 0:
        raise InputError(
            "counts has a negative entry on its diagonal; for rates use Chain.from_rates"
        )
    seen = np.maximum(counts.sum(axis=1), counts.sum(axis=0))
    return _estimate(counts, labels, seen, positive_number(lag, "lag"), "counts")


def _estimate(
    counts: Any, labels: NDArray[Any], seen: NDArray[Any], lag: float, unit: str
) -> Chain:
    _, component = connected_components(counts, connection="strong")
    sizes = np.bincount(component)
    if sizes.max() < 2:
        raise NotConnected(
            "no two states reach each other at this lag, so no reversible chain fits: "
            "use longer trajectories, a shorter lag or fewer states"
        )
    keep = component == (np.bincount(component, seen) * (sizes > 1)).argmax()
    kept = np.flatnonzero(keep)
    flux, stationary = reversible_estimate(counts if keep.all() else counts[kept][:, kept])
    chain = Chain(**finished({"flux": flux, "stationary": stationary, "labels": labels[kept]}, lag))
    lost = ~keep & (seen > 0)
    if not lost.any():
        return chain
    dropped, frames = labels[lost], round(seen[lost].sum())
    names = ", ".join(map(str, dropped[:8])) + ", …" * (len(dropped) > 8)
    note = (
        f"dropped {len(dropped):,} of {len(dropped) + len(kept):,} states, outside the largest "
        f"connected set ({names}), with {frames:,} {unit} ({100 * frames / seen.sum():.2g}%)"
    )
    return dataclasses.replace(
        chain, notes=(*chain.notes, note), dropped_states=dropped, dropped_frames=frames
    )


def _exact_sums(rows: Any, terms: Any) -> Any:
    """Sums to twice the precision, lest rounding inside a well swamp the few counts out of it."""
    unit = 2.0 ** (np.frexp(abs(terms).max())[1] + len(terms).bit_length() - 52)
    coarse = np.rint(terms / unit) * unit
    return np.bincount(rows, coarse) + np.bincount(rows, terms - coarse)


@np.errstate(all="ignore")
def reversible_estimate(counts: Any) -> tuple[Any, NDArray[np.float64]]:
    """The probabilities π_x T_xy (x ≠ y) and π of the most likely reversible T.

    The counts C must be strongly connected. At the optimum π_x T_xy ∝ (C_xy + C_yx)/(λ_x + λ_y),
    where u = log λ minimizes the convex function Σ_xy C_xy log(1 + exp(u_y − u_x)). Its Hessian is
    a graph Laplacian, so a few Newton steps do the work of the usual fixed-point iteration, which
    takes about as many sweeps as the slowest timescale has lags.
    """
    n, stays = counts.shape[0], counts.diagonal()
    pairs = coo_array(counts + 1j * counts.T)  # C_xy and C_yx on one pattern, in row order
    off = pairs.row != pairs.col
    x, y, forward, backward = (
        pairs.row[off],
        pairs.col[off],
        *(part[off] for part in (pairs.data.real, pairs.data.imag)),
    )
    both, starts = forward + backward, np.searchsorted(x, np.arange(n + 1)).astype(y.dtype)
    faint = forward < _FAINT * forward.max()
    if forward[faint].any() and (forward != backward).any():
        firm = coo_array((forward[~faint], (x[~faint], y[~faint])), (n, n))
        if connected_components(firm, connection="strong")[0] > 1:
            raise NumericalError(
                f"some states are joined only by counts under {_FAINT:g} of the largest, which "
                "rounding would swamp: set those counts to 0, or use Chain.from_flux"
            )
    ground = np.array([np.bincount(x, both).argmax()])
    u, drift = np.zeros(n), np.inf
    for _ in range(_MOST_STEPS):
        ahead = np.exp((u[x] - u[y]) / 2)
        behind = np.exp((u[y] - u[x]) / 2)
        total = ahead + behind
        if drift > _STALE:
            hessian = csr_array((both / total**2, y, starts), (n, n))
            solver, drift = Laplacian(hessian).grounded(ground), 0.0
        descent = _exact_sums(x, (forward * behind - backward * ahead) / total)
        descent[ground] = 0
        step = solver.solve(descent[:, None], 1e-6)[:, 0] if descent.any() else descent
        stride = abs(step[x] - step[y]).max()
        if stride < _SETTLED:
            break
        u += step * (np.log1p(stride) / stride)  # the longest step that is sure to descend
        drift += np.log1p(stride)
    else:
        raise NumericalError(f"the reversible estimate did not settle in {_MOST_STEPS} steps")
    u += step - u.min()
    moves = both * np.exp(-np.logaddexp(u[x], u[y]))
    stationary = np.bincount(x, moves) + stays * np.exp(-u)
    return csr_array((moves / stationary.sum(), y, starts), (n, n)), stationary / stationary.sum()
