"""A photograph at low rank: the SVD beside CUR, which keeps rows and columns of the image itself.

`python examples/image_compression.py [FOLDER]` writes the pictures into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_image

import colsel

RANKS = (5, 20, 60)


def main(folder=None):
    """Check that the SVD is optimal, and that CUR comes close and beats random picks."""
    image = load_sample_image("china.jpg") @ np.array([0.299, 0.587, 0.114])
    values = np.linalg.svd(image, compute_uv=False)
    results = {
        (build.__name__, k): build(image, k) for build in (colsel.svd, colsel.cur) for k in RANKS
    }
    for k in RANKS:
        svd, cur = results["svd", k].error, results["cur", k].error
        random = np.mean([colsel.cur(image, k, method="uniform", rng=i).error for i in range(3)])
        share = k * sum(image.shape) / image.size
        print(f"rank {k}, {share:.0%} stored: SVD {svd:.3f}, CUR {cur:.3f}, random {random:.3f}")
        assert np.isclose(svd, np.linalg.norm(values[k:]) / np.linalg.norm(values), rtol=1e-3)
        assert svd < cur < min(1.5 * svd, random)

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, axes = new_figure(2, len(RANKS), size=(4, 3))
        for ax, ((name, k), result) in zip(axes, results.items(), strict=True):
            ax.imshow(result.to_dense(), cmap="gray", vmin=0, vmax=255)
            ax.set_title(f"{name.upper()}, rank {k}: error {result.error:.3f}")
            ax.set_axis_off()
        save_figure(figure, Path(folder) / "image_compression.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
