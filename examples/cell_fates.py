"""The terminal states of differentiating cells, and each cell's chance of ending in each.

`python examples/cell_fates.py [FOLDER]` checks the fates against those towards the true ends of the
branches, and writes a picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

from colsel import gallery
from colsel.markov import lump

FATES = 4


def main(folder=None):
    """Find the fates from the transition matrix alone, and check them against the tree."""
    cells = gallery.branching_cells(4000, FATES, drift=1.5)
    model = lump(cells.chain)
    print(repr(model))

    # The last branches of the tree are numbered from FATES − 1.
    found = cells.branches[model.indices] - (FATES - 1)
    assert sorted(found) == list(range(FATES)), "each fate is a set, and nothing else is"
    fates = model.committors[:, np.argsort(found)]
    gap = abs(fates - cells.chain.committors(cells.tips)).max()
    print("the fates of a stem cell:", fates[cells.points[:, 0].argmin()].round(3))
    print(f"every cell's fates are within {gap:.1g} of those towards the true tips")
    assert gap < 0.01

    if folder:
        from matplotlib.figure import Figure

        # Time runs to the right. The other axis is the one that spreads the tips best.
        tips = cells.points[model.indices, 1:]
        axes = np.random.default_rng(0).standard_normal((500, tips.shape[1]))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        across = axes[np.diff(np.sort(axes @ tips.T)).min(axis=1).argmax()]
        x = cells.points[:, 0]
        y = cells.points[:, 1:] @ across

        figure = Figure(figsize=(11, 3), layout="constrained")
        for fate, panel in enumerate(figure.subplots(1, FATES, sharey=True)):
            order = np.argsort(fates[:, fate])
            dots = panel.scatter(x[order], y[order], 3, fates[order, fate], vmin=0, vmax=1)
            panel.set(title=f"fate {fate + 1}", xlabel="time", yticks=[])
        figure.colorbar(dots, ax=figure.axes, label="chance of this fate")
        figure.savefig(Path(folder) / "cell_fates.png", dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
