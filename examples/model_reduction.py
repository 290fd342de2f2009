"""DEIM model reduction of the Allen-Cahn equation u' = εu'' + u − u³ with ends held at ∓1.

Projection on a few modes leaves a model that still needs the nonlinear term at every grid point.
DEIM evaluates it at a few picked points and interpolates the rest.
`python examples/model_reduction.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

import colsel

N, STEP, STEPS, MODES, POINTS = 300, 0.02, 200, 16, 24
GRID = np.linspace(-1, 1, N + 2)[1:-1]
SECOND = (np.eye(N, k=1) - 2 * np.eye(N) + np.eye(N, k=-1)) / (GRID[1] - GRID[0]) ** 2
START = -0.47 * (GRID + np.sin(1.5 * np.pi * GRID))
"""The unknown is v = u − x, which is zero at both ends."""


def reaction(v, x):
    """u − u³ at the points x."""
    return (v + x) - (v + x) ** 3


def integrate(diffusion, forcing, state):
    """Steps that are implicit in the diffusion and explicit in the forcing, one to a column."""
    solve, states = np.linalg.inv(np.eye(len(state)) - STEP * diffusion), [state]
    for _ in range(STEPS):
        states.append(solve @ (states[-1] + STEP * forcing(states[-1])))
    return np.column_stack(states)


def full(epsilon):
    """The solution on the whole grid."""
    return integrate(epsilon * SECOND, lambda v: reaction(v, GRID), START)


def main(folder=None):
    """Train at three values of ε, and predict at a fourth."""
    snapshots = np.hstack([full(epsilon) for epsilon in (0.004, 0.008, 0.016)])
    V = colsel.svd(snapshots, MODES).U
    picked = colsel.cx(reaction(snapshots, GRID[:, None]), POINTS, axis=0, method="deim")
    points, lift = picked.indices, V.T @ picked.coefficients
    rows, x = V[points], GRID[points]

    epsilon = 0.006
    truth = full(epsilon)
    reduced = V @ integrate(
        epsilon * V.T @ SECOND @ V, lambda a: lift @ reaction(rows @ a, x), V.T @ START
    )
    error = np.linalg.norm(reduced - truth) / np.linalg.norm(truth)
    print(f"{MODES} modes and {len(points)} of {N} points: relative error {error:.1e}")
    assert error < 1e-3

    if folder:
        from colsel.plots.figures import COLORS, new_figure, save_figure

        figure, (axes,) = new_figure()
        for step, color in zip((0, 50, STEPS), COLORS, strict=False):
            axes.plot(GRID, truth[:, step] + GRID, color=color, label=f"t = {step * STEP:g}")
            axes.plot(x, reduced[points, step] + x, "o", color=color, markersize=4)
        axes.set(xlabel="x", ylabel="u", title="full model (lines), reduced model at its points")
        axes.legend()
        save_figure(figure, Path(folder) / "model_reduction.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
