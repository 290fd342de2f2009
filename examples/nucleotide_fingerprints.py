"""Read simulated DNA from its tunnelling spectra: PCA, then fuzzy c-means, then Viterbi.

Each base stays in the gap for several noisy readings of its density of states. The level
positions are made up. `python examples/nucleotide_fingerprints.py [FOLDER]` writes the picture.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import colsel

VOLTS = np.linspace(-3, 3, 120)
LEVELS = {"A": (-1.5, 1.7), "C": (-1.9, 1.3), "G": (-1.1, 1.4), "T": (-1.8, 2.1)}
DWELL = 10  # mean readings for each base


def simulate(bases, rng):
    """The base in the gap at each reading, and the readings."""
    levels = np.array(list(LEVELS.values()))[:, :, None]
    fingerprints = (1 / (1 + ((VOLTS - levels) / 0.4) ** 2)).sum(axis=1)
    truth = np.repeat(rng.integers(4, size=bases), 1 + rng.poisson(DWELL - 1, bases))
    return truth, fingerprints[truth] + 0.85 * rng.standard_normal((len(truth), len(VOLTS)))


def fuzzy_c_means(points, centres):
    """Each point's membership of each cluster, and the clusters' centres."""
    for _ in range(100):
        closeness = 1 / (cdist(points, centres, "sqeuclidean") + 1e-12)
        memberships = closeness / closeness.sum(axis=1, keepdims=True)
        centres = (memberships**2).T @ points / (memberships**2).sum(axis=0)[:, None]
    return memberships, centres


def viterbi(likelihoods):
    """The likeliest path, when a new random base arrives every DWELL readings on average."""
    moves = np.log((1 - 1 / DWELL) * np.eye(4) + 1 / (4 * DWELL))
    scores, origins = np.zeros(4), []
    for row in np.log(likelihoods):
        options = scores[:, None] + moves
        origins.append(options.argmax(axis=0))
        scores = options.max(axis=0) + row
    path = [scores.argmax()]
    for origin in origins[:0:-1]:
        path.append(origin[path[-1]])
    return np.array(path[::-1])


def accuracy(found, truth):
    """The share of readings that are right, once each cluster is named after a base."""
    counts = np.histogram2d(found, truth, np.arange(5))[0]
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)


def main(folder=None):
    """Check that each step tells the four bases apart better than the one before."""
    truth, readings = simulate(300, np.random.default_rng(0))
    current = readings.sum(axis=1)
    by_current = np.searchsorted(np.quantile(current, [0.25, 0.5, 0.75]), current)
    pca = colsel.pca(readings)
    landmarks = colsel.nystrom(colsel.Kernel(pca.scores), 4, rng=0).indices
    memberships, centres = fuzzy_c_means(pca.scores, pca.scores[landmarks])
    calls = by_current, memberships.argmax(axis=1), viterbi(memberships)
    alone, clustered, decoded = (accuracy(found, truth) for found in calls)
    print(f"{pca.significant} significant components of {len(VOLTS)}")
    print(f"right: {alone:.1%} by current, {clustered:.1%} by clusters, {decoded:.1%} by Viterbi")
    assert pca.significant == 3, "four fingerprints span three directions"
    assert alone < 0.4 and 0.8 < clustered < 0.97 < decoded

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (left, right) = new_figure(1, 2)
        for base, name in enumerate(LEVELS):
            left.scatter(*pca.scores[truth == base, :2].T, s=4, label=name)
        left.scatter(*centres[:, :2].T, color="k", marker="x", label="centres")
        left.set(xlabel="first component", ylabel="second component")
        left.legend(frameon=False, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))
        names = ["total current", "PCA and\nfuzzy c-means", "then Viterbi"]
        right.bar_label(
            right.bar(names, 100 - 100 * np.array([alone, clustered, decoded])), fmt="%.1f"
        )
        right.set_ylabel("readings called wrongly, %")
        save_figure(figure, Path(folder) / "nucleotide_fingerprints.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
