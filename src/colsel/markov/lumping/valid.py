"""The nearest chain with no negative rate.

Given the resistances R that the sets should have, the flux w ≥ 0 minimizes Σ w·R − log det Δ(w),
for its grounded Laplacian Δ(w). This is convex. At the minimum each edge that has flux has the
wanted resistance, and no other pair has more. So it changes nothing if the rates were valid.
"""

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.types import Floats
from colsel.markov.lumping.resistances import blocks, cluster_steps, symmetric, voltages

_RESCALINGS = 8
"""Multiplicative steps, which are cheap and bring each flux to the right order of magnitude."""
_MOST_STEPS = 200
_RIDGE = 1e-11
"""Added to the scaled Hessian. Resistances that agree in more digits than this cannot tell how a
weak flux divides among tightly bound sets, so that stays as it was at the start."""
_MOST_EDGES = 600
"""The edges that one Newton step moves. Its cost is their cube."""
_QUADRATIC = 0.25
"""The Newton decrement under which a whole step is sure to be safe."""


def valid_flux(
    wanted: Floats, components: Indices, guess: Floats | None = None, tol: float = 1e-6
) -> Floats:
    """The non-negative flux that best keeps the `wanted` resistances within each component.

    `guess` is a flux to start from, whose negative entries are ignored. Newton's method ends with
    a step whose relative size is under `tol`.
    """
    flux = np.zeros(wanted.shape)
    for block in blocks(components):
        size = len(block[1])
        pairs = np.triu_indices(size, 1)
        goal = wanted[block][pairs]
        start = 1 / goal if guess is None else np.maximum(guess[block][pairs], 0)
        flux[block] = symmetric(_minimize(cluster_steps(wanted[block]), goal, start, tol), size)
    return flux


def _minimize(steps: Floats, wanted: Floats, flux: Floats, tol: float) -> Floats:
    for _ in range(_RESCALINGS):
        vectors, _ = voltages(steps, flux)
        flux = flux * (squared_norms(vectors, 1) / wanted)

    vectors, log_determinant = voltages(steps, flux)
    for _ in range(_MOST_STEPS):
        change, decrement = _newton_step(vectors, wanted, flux)

        # Halve a long step until it lowers the objective. A short one always does.
        while decrement > _QUADRATIC and _rise(steps, wanted, flux, change, log_determinant) >= 0:
            change /= 2
            decrement /= 2
        flux = np.maximum(flux + change, 0)
        if decrement < tol:
            break
        vectors, log_determinant = voltages(steps, flux)
    return flux


def _rise(
    steps: Floats, wanted: Floats, flux: Floats, change: Floats, log_determinant: float
) -> float:
    """How much `change` raises the objective. Cutting the network in two costs without limit."""
    try:
        _, after = voltages(steps, np.maximum(flux + change, 0))
    except np.linalg.LinAlgError:
        return np.inf
    return float(change @ wanted) - (after - log_determinant)


def _newton_step(vectors: Floats, wanted: Floats, flux: Floats) -> tuple[Floats, float]:
    """The change that minimizes the quadratic model and leaves no flux negative, and its size."""
    from scipy.optimize import nnls

    # In units of each pair's present conductance, the Hessian has a unit diagonal.
    present = squared_norms(vectors, 1)
    shares = flux * present
    gradient = wanted / present - 1

    # The edges that would move furthest on their own, and those that carry the most.
    urgency = abs(np.minimum(gradient, shares)) + shares * abs(np.minimum(gradient, shares)).max()
    edges = np.argsort(-urgency)[:_MOST_EDGES]
    edges = edges[(shares[edges] > 0) | (gradient[edges] < 0)]
    units = vectors[edges] / np.sqrt(present[edges, None])
    hessian = (units @ units.T) ** 2 + _RIDGE * np.eye(len(edges))

    # With H = LLᵀ, the model is ‖Lᵀ(new − old) + L⁻¹·gradient‖².
    lower = np.linalg.cholesky(hessian)
    goal = lower.T @ shares[edges] - np.linalg.solve(lower, gradient[edges])
    moved, _ = nnls(lower.T, goal, maxiter=30 * len(edges))
    change = np.zeros(len(flux))
    change[edges] = np.where(moved > 0, moved / present[edges], 0) - flux[edges]
    return change, float(np.linalg.norm(lower.T @ (moved - shares[edges])))
