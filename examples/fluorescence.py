"""Which wavelengths of a fluorescence scan need measuring?

`python examples/fluorescence.py [FOLDER]` simulates mixtures of four dyes, picks samples and
wavelengths by a core ID, rebuilds new samples from those wavelengths alone, and writes a picture
into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

from colsel import tensor

EMISSION, EXCITATION = np.linspace(300, 550, 151), np.linspace(240, 420, 61)
PEAKS = np.array([[345, 280], [400, 325], [455, 290], [490, 375]])  # emission, excitation, in nm


def scans(count, rng):
    """Samples × emission × excitation, with 1% noise."""
    emission = np.exp(-(((EMISSION[:, None] - PEAKS[:, 0]) / 32) ** 2))
    excitation = np.exp(-(((EXCITATION[:, None] - PEAKS[:, 1]) / 24) ** 2))
    clean = tensor.CPTensor([rng.exponential(size=(count, 4)), emission, excitation]).to_dense()
    return clean + 0.01 * clean.std() * rng.standard_normal(clean.shape)


def main(folder=None):
    """Pick on 40 full scans; then measure 16 of the 9,211 points of each new one."""
    rng = np.random.default_rng(0)
    known, new = scans(40, rng), scans(10, rng)
    result = tensor.core_id(known, 4, refine=True)
    print(result, f"HOSVD error at the same ranks: {tensor.hosvd(known, 4).error:.4f}", sep="\n")
    _, rows, columns = result.indices
    print("emission:", EMISSION[rows].round(), "excitation:", EXCITATION[columns].round())

    rebuilt = result.factors[1] @ new[:, rows][:, :, columns] @ result.factors[2].T
    error = np.linalg.norm(rebuilt - new) / np.linalg.norm(new)
    print(f"error on new samples: {error:.4f}")
    assert error < 0.02

    if folder is not None:
        from colsel.plots.figures import new_figure, save_figure

        figure, axes = new_figure(1, 2, size=(4.6, 3.6))
        titles = "a new sample, and the 16 points measured", "rebuilt from those points"
        for ax, scan, title in zip(axes, (new[0], rebuilt[0]), titles, strict=True):
            image = ax.pcolormesh(EMISSION, EXCITATION, scan.T, vmin=0, vmax=new[0].max())
            ax.set(title=title, xlabel="emission (nm)", ylabel="excitation (nm)")
        points = np.meshgrid(EMISSION[rows], EXCITATION[columns])
        axes[0].scatter(*points, c="white", edgecolors="black")
        figure.colorbar(image, label="intensity")
        Path(folder).mkdir(parents=True, exist_ok=True)
        save_figure(figure, Path(folder) / "fluorescence.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
