"""From raw frames of diffusion among three wells to three states and the rates between them.

`python examples/three_wells.py [FOLDER]` checks the model against a fine grid, and writes a
picture and a report into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from colsel.markov import learn_kinetics

WELLS = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 1.5]])
DEPTHS = np.array([5.5, 5.0, 4.5])  # in kT; the diffusion constant is 1
WIDTH, WALL, CENTRE = 0.45, 0.15, np.array([0.0, 0.5])
STEP, STEPS_PER_FRAME = 1e-3, 20


def energy_and_force(points):
    """Gaussian wells inside a quartic wall."""
    offsets, outward = points[:, None] - WELLS, points - CENTRE
    wells = DEPTHS * np.exp(-(offsets**2).sum(axis=2) / (2 * WIDTH**2))
    squared = (outward**2).sum(axis=1, keepdims=True)
    force = -np.einsum("nw,nwd->nd", wells, offsets) / WIDTH**2 - 4 * WALL * squared * outward
    return WALL * squared[:, 0] ** 2 - wells.sum(axis=1), force


def simulate(walkers, frames, rng):
    """Brownian dynamics from random starts, as walkers × frames × 2."""
    points, saved = CENTRE + rng.uniform(-1.5, 1.5, (walkers, 2)), []
    for _ in range(frames):
        for kick in np.sqrt(2 * STEP) * rng.standard_normal((STEPS_PER_FRAME, walkers, 2)):
            points = points + STEP * energy_and_force(points)[1] + kick
        saved.append(points)
    return np.stack(saved, axis=1)


def reference_timescales(side=150):
    """The two slowest timescales of the same diffusion, discretized on a fine grid."""
    axis, spacing = np.linspace(-3, 3, side, retstep=True)
    grid = CENTRE + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    neighbours = sparse.kronsum(line, line) / spacing**2
    root = np.exp(-energy_and_force(grid)[0] / 2)
    generator = sparse.diags_array(neighbours @ root / root) - neighbours
    return 1 / np.sort(eigsh(generator.tocsc(), 3, sigma=-1e-3, return_eigenvectors=False))[1:]


def main(folder=None):
    """Learn the model, and check its wells and its slowest timescale."""
    frames = simulate(walkers=1000, frames=400, rng=np.random.default_rng(0))
    kinetics = learn_kinetics(frames, 3, lag=10, dt=STEP * STEPS_PER_FRAME, rng=0)
    model = kinetics.model
    print(kinetics, model, sep="\n")

    picks = frames[tuple(kinetics.representatives.T)]
    order = kinetics.assign(WELLS)
    print("wells:", WELLS.tolist(), "\npicks:", picks[order].round(2).tolist())
    assert sorted(order) == [0, 1, 2], "each well is a macrostate of its own"
    assert np.linalg.norm(picks[order] - WELLS, axis=1).max() < WIDTH / 2

    found, reference = model.chain.timescales(2), reference_timescales()
    print("timescales of three states:", found.round(2), "and of the grid:", reference.round(2))
    assert abs(found[0] / reference[0] - 1) < 0.1

    if folder:
        from colsel.plots import plot_model, save_figure, write_report

        save_figure(plot_model(kinetics), Path(folder) / "three_wells.png")
        write_report(kinetics, Path(folder) / "three_wells.html", title="Three wells")


if __name__ == "__main__":
    main(*sys.argv[1:])
