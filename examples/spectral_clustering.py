"""Spectral clustering of three rings from 300 landmarks, where k-means cuts across them.

`python examples/spectral_clustering.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from colsel.estimators import SpectralClustering


def main(folder=None):
    """Recover rings of 300, 1,700 and 4,000 points."""
    rng = np.random.default_rng(0)
    ring = np.repeat([0, 1, 2], [300, 1700, 4000])
    z = rng.normal(0.5 + ring, 0.06) * np.exp(2j * np.pi * rng.random(len(ring)))
    X = np.column_stack([z.real, z.imag])

    model = SpectralClustering(3, gamma=12, n_landmarks=300, random_state=0).fit(X)
    plain = KMeans(3, random_state=0).fit_predict(X)
    scores = [adjusted_rand_score(ring, labels) for labels in (model.labels_, plain)]
    print("adjusted Rand index: spectral {:.3f}, k-means {:.3f}".format(*scores))
    assert scores[0] == 1 and scores[1] < 0.1

    if folder:
        from colsel.plots.figures import COLORS, new_figure, save_figure

        figure, panels = new_figure(1, 2)
        titles = "spectral, with its landmarks", "k-means"
        for axes, labels, title in zip(panels, (model.labels_, plain), titles, strict=True):
            axes.scatter(*X.T, s=2, c=np.take(COLORS, labels))
            axes.set(title=title, aspect="equal")
        panels[0].plot(*model.components_.T, "k.", markersize=3)
        save_figure(figure, Path(folder) / "spectral_clustering.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
