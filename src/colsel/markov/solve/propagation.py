"""Propagation of probabilities, by whichever of three methods suits the size and the stiffness."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from colsel._base.checks import as_floats, require_finite
from colsel._base.errors import InputError, NumericalError
from colsel._base.memory import require_memory
from colsel._base.types import Floats
from colsel.linalg.laplacian import Laplacian
from colsel.markov.checks import state_vector
from colsel.markov.graphs import row_lengths, with_entries

if TYPE_CHECKING:
    from colsel.markov.chain import Chain

_KRYLOV_STEPS = 120
_SYMMETRIC_STATES = 200
_ACCURACY = 1e-8
_TIME_SPAN = 30.0  # the ratio of times that share one shifted factorization


def check_start(chain: "Chain", p0: Any) -> Floats:
    """A distribution from a state, a vector of probabilities, or a mapping from states to them."""
    if chain.directory.is_single(p0):
        return np.bincount(chain.directory.positions(p0, "p0"), minlength=len(chain)).astype(float)
    p0 = state_vector(p0, chain.directory, "p0")
    if abs(p0.sum() - 1) > 1e-3:
        raise InputError(f"p0 must be probabilities that sum to 1, but they sum to {p0.sum():.6g}")
    return p0 / p0.sum()


def check_times(chain: "Chain", times: Any) -> Floats:
    """`times` as floats that are not negative, and whole lags if the chain has a lag."""
    times = np.asarray(as_floats(times, "times"), float)
    require_finite(np.atleast_1d(times), "times")
    if (times < 0).any():
        raise InputError(f"times must not be negative, but one is {times.min():g}")
    if float(times.max(initial=0)) * 1e-305 > _tick(chain):
        raise InputError(
            f"the time {times.max():g} is over 1e305 times the chain's shortest, which double "
            "precision cannot count: chain.stationary is the limit of long times"
        )
    if chain.lag is not None:
        steps = times / chain.lag
        if (between := abs(steps - steps.round()) > 1e-6 * steps).any():
            raise InputError(
                f"this chain moves in steps of its lag, {chain.lag:g}, and the time "
                f"{times[between].flat[0]:g} is not a multiple of that"
            )
    return times


def room_for(chain: "Chain", times: Floats) -> None:
    """Refuse at once a table of probabilities that cannot fit."""
    require_memory(16.0 * times.size * len(chain), "this propagation", "ask for fewer times")


def scaled_flux(chain: "Chain", duration: float, diagonal: Floats, dense: bool) -> Any:
    """`duration`·rates with another `diagonal`, as an array or as CSR."""
    flux, mass = chain.flux, chain.stationary
    if not dense:
        moves = with_entries(flux, flux.data * duration / np.repeat(mass, row_lengths(flux)))
        return moves + sparse.diags_array(diagonal, format="csr")
    matrix = flux.toarray()
    matrix *= duration
    matrix /= mass[:, None]
    np.fill_diagonal(matrix, diagonal)
    return matrix


def step_matrix(chain: "Chain", duration: float, dense: bool) -> Any:
    """I + `duration`·rates. No state's exit rate may exceed 1/`duration`."""
    return scaled_flux(chain, duration, np.maximum(1 - duration * chain.exit_rates, 0), dense)


def _tick(chain: "Chain") -> float:
    """The lag, or a power of two no longer than any state's mean holding time."""
    return chain.lag or float(2.0 ** -np.ceil(np.log2(chain.exit_rates.max() or 1.0)))


def propagate(chain: "Chain", p0: Floats, times: Floats) -> Floats:
    """The distribution at each of a vector of `times`, as rows."""
    n, steps = len(chain), times / _tick(chain)
    few = n**3 / 3 / (chain.flux.nnz + 3e4) if chain.laplacian.dense else 2e4
    if steps.max(initial=0) <= few:
        return _by_steps(chain, p0, steps)
    if chain.laplacian.dense:
        return by_squaring(chain, np.tile(p0, (len(times), 1)), times)
    late = steps > 1000
    if chain.lag is not None:  # the Krylov method leaves out eigenvalues near −1
        late &= chain.oscillation**steps < _ACCURACY
    result = np.empty((len(times), n))
    result[~late] = _by_steps(chain, p0, steps[~late])
    while late.any():
        group = late & (times <= _TIME_SPAN * times[late].min())
        result[group] = chain.laplacian.attempt(
            lambda laplacian, group=group: _by_resolvent(chain, laplacian, p0, times[group])  # type: ignore[misc]
        )
        late &= ~group
    return result


def _by_steps(chain: "Chain", p: Floats, steps: Floats) -> Floats:
    """Powers of the transition matrix; in continuous time, their Poisson mixture."""
    from scipy.special import gammaln, xlogy

    forward, result = step_matrix(chain, _tick(chain), False).T, np.zeros((len(steps), len(p)))
    most = steps.max(initial=0)
    for step in range(round(most if chain.lag else most + 9 * np.sqrt(most) + 20) + 1):
        if chain.lag:
            weights = (steps.round() == step).astype(float)
        else:
            weights = np.exp(xlogy(step, steps) - steps - gammaln(step + 1))
        for row in np.flatnonzero(weights > 1e-20):
            result[row] += weights[row] * p
        p = forward @ p
    return result / result.sum(axis=1, keepdims=True)


def by_squaring(chain: "Chain", starts: Floats, times: Floats) -> Floats:
    """Row i of `starts` at `times[i]`, by squaring a dense matrix. Nothing is subtracted."""
    tick, result = _tick(chain), starts.copy()
    matrix = step_matrix(chain, tick, True)
    if chain.lag:
        steps = (times / tick).round()
    else:
        steps, remainder = np.divmod(16 * times / tick, 1)
        rows = np.vstack([result, np.eye(len(matrix))])
        step = matrix if _is_full(chain) else step_matrix(chain, tick, False)
        rows = _short_time(rows, step, np.append(remainder, np.ones(len(matrix))) / 16)
        result, matrix = rows[: len(result)], rows[len(result) :]
    bits = np.ldexp(steps, -np.arange(np.frexp(steps.max(initial=0))[1])[:, None]) % 2 >= 1
    for bit, odd in enumerate(bits):
        matrix, settled = _squared(chain, matrix, bit % 4 == 3) if bit else (matrix, False)
        if settled or 2 ** (len(bits) - bit) * max(len(result), 10) < len(matrix):
            left = np.floor(np.ldexp(steps, -bit))  # products with the rows now cost less
            for done in range(1 if settled else int(left.max())):
                result[left > done] = result[left > done] @ matrix
            break
        result[odd] = result[odd] @ matrix
    return result / result.sum(axis=1, keepdims=True)


def _squared(chain: "Chain", matrix: Floats, check: bool) -> tuple[Floats, bool]:
    """The square of one of a chain's transition matrices; with `check`, whether it is the same."""
    if len(matrix) < _SYMMETRIC_STATES:
        square = matrix @ matrix
    else:  # by detailed balance, it is a symmetric product at half the cost
        half = matrix / np.sqrt(chain.stationary)
        square = half @ half.T
        square *= chain.stationary
    if not check:
        return square, False
    square /= square.sum(axis=1, keepdims=True)
    return square, all(
        (abs(new - old) <= 1e-14 * new).all() for new, old in zip(square, matrix, strict=True)
    )


def propagator(chain: "Chain", time: float) -> Floats:
    """The dense matrix of transition probabilities over `time`."""
    n, tick = len(chain), _tick(chain)
    if chain.lag:
        return by_squaring(chain, np.eye(n), np.full(n, time))
    halvings = max(int(np.frexp(16 * time / tick)[1]), 0)
    step = step_matrix(chain, tick, _is_full(chain))
    matrix = _short_time(np.eye(n), step, np.ldexp(time / tick, -halvings))
    for done in range(halvings):
        matrix, settled = _squared(chain, matrix, done % 4 == 3)
        if settled:
            break
    return matrix / matrix.sum(axis=1, keepdims=True)


def _is_full(chain: "Chain") -> bool:
    return len(chain) < 200 or chain.flux.nnz > len(chain) ** 2 / 50


def _short_time(starts: Floats, matrix: Any, ticks: Any) -> Floats:
    total = columns = np.ascontiguousarray(starts.T)
    forward = matrix.T
    for order in range(9, 0, -1):
        total = forward @ total
        total *= ticks / order
        total += columns
    return np.ascontiguousarray((total / total.sum(axis=0)).T)


def _by_resolvent(chain: "Chain", laplacian: Laplacian, p0: Floats, times: Floats) -> Floats:
    """Arnoldi's method on the propagator over an exponentially distributed time."""
    shift = 10 / np.sqrt(times.min()) / np.sqrt(times.max())
    leak, norm = shift * chain.stationary, np.linalg.norm(p0)
    solver = laplacian.grounded(np.empty(0, np.intp), leak)
    basis = np.empty((_KRYLOV_STEPS + 1, len(p0)))
    hessenberg, previous = np.zeros((_KRYLOV_STEPS + 1, _KRYLOV_STEPS)), np.inf
    basis[0] = p0 / norm
    for size in range(1, _KRYLOV_STEPS + 1):
        parts = np.maximum(basis[size - 1, :, None] * [1, -1], 0)
        floor = 1 / (parts.sum(axis=1) / chain.stationary).max()
        vector = leak * (solver.solve(parts, _ACCURACY / 100, floor) @ [1.0, -1.0])
        for _ in range(2):
            overlap = basis[:size] @ vector
            hessenberg[:size, size - 1] += overlap
            vector -= overlap @ basis[:size]
        hessenberg[size, size - 1] = length = np.linalg.norm(vector)
        if size % 4 == 0 or length < 1e-13:
            values, vectors = np.linalg.eig(hessenberg[:size, :size])
            start = np.linalg.solve(vectors, norm * np.eye(size)[0])
            with np.errstate(all="ignore"):
                rates = shift * (1 / values.astype(complex) - 1)
                kept = values.real > 1e-6
                if chain.lag:
                    kept &= abs(chain.lag * rates) < 1
                    rates = (
                        -2 * np.arctanh(-chain.lag * rates / (2 - chain.lag * rates)) / chain.lag
                    )
                decay = np.where(kept, np.exp(-times[:, None] * rates), 0)
                result = ((decay * start) @ vectors.T).real @ basis[:size]
                change = abs(result - previous).sum(axis=1).max() if length >= 1e-13 else 0
            if change < _ACCURACY and abs(result.sum(axis=1) - 1).max() < 10 * _ACCURACY:
                result = np.maximum(result, 0)
                return result / result.sum(axis=1, keepdims=True)
            previous = result
        if not length:
            break
        basis[size] = vector / length
    raise NumericalError(
        f"propagation to time {times.max():g} did not converge: start from a more populated "
        "state, or propagate the compressed model"
    )
