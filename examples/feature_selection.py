"""A perceptron on features and samples picked by maxvol, by nuclear selection and at random.

maxvol runs on leading singular vectors, since the data are rank-deficient. No method sees a label.
`python examples/feature_selection.py [FOLDER [DATA]]` writes the picture into FOLDER. With DATA,
the folder of public data sets, it uses ARCENE and MNIST in place of scikit-learn's small digits.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import Perceptron
from sklearn.preprocessing import MinMaxScaler

import colsel
from colsel.estimators import ColumnSelector, SampleSelector


def mnist(data):
    """The 10,000 images of MNIST's test set, and their digits."""
    folder = Path(data) / "features"
    images = gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes())
    digits = gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes())
    X = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / 255
    return X, np.frombuffer(digits, np.uint8, offset=8)


def halves(X, y):
    """Training rows and labels, then test rows and labels."""
    return X[::2], y[::2], X[1::2], y[1::2]


def studies(data):
    """For each title: the split, whether to pick features (1) or samples (0), and how many."""
    if not data:
        digits = halves(*load_digits(return_X_y=True))
        return {"digits, features": (digits, 1, (10, 20)), "digits, samples": (digits, 0, (25, 50))}
    parts = [f"{part}.{kind}" for part in ("train", "valid") for kind in ("data.gz", "labels")]
    raw = X, y, X_test, y_test = [np.loadtxt(Path(data) / f"features/arcene_{p}") for p in parts]
    scale, images = MinMaxScaler().fit(X).transform, halves(*mnist(data))
    return {
        "ARCENE raw, features": (raw, 1, (20, 50, 100, 400)),
        "ARCENE scaled, features": ((scale(X), y, scale(X_test), y_test), 1, (20, 50, 100, 400)),
        "MNIST, features": (images, 1, (20, 50, 100, 200)),
        "MNIST, samples": (images, 0, (50, 100, 200, 400)),
    }


def accuracy(X, y, X_test, y_test, seeds):
    """The mean test accuracy of perceptrons that see the rows in different orders."""
    fits = (Perceptron(max_iter=20, tol=None, random_state=seed).fit(X, y) for seed in seeds)
    return np.mean([fit.score(X_test, y_test) for fit in fits])


def compare(split, axis, k, trials):
    """The accuracy with k features or samples from each method that can give so many."""
    X, y, X_test, y_test = split
    rng, (U, _, Vh) = np.random.default_rng(0), colsel.svd(X, min(k, *X.shape))

    def on(picks, seeds=range(trials)):
        if axis:
            return accuracy(X[:, picks], y, X_test[:, picks], y_test, seeds)
        return accuracy(X[picks], y[picks], X_test, y_test, seeds)

    draws = [on(rng.choice(X.shape[axis], k, replace=False), [seed]) for seed in range(2 * trials)]
    found = {
        "maxvol": on(colsel.rect_maxvol(Vh.T if axis else U, k).indices),
        "random": np.mean(draws),
    }
    if k <= min(X.shape):
        selector = ColumnSelector(k) if axis else SampleSelector(k, kernel="linear")
        found["nuclear"] = on(selector.fit(X).indices_)
    if k <= min(X.shape) and axis:
        mean = X.mean(axis=0)
        basis = colsel.svd(X - mean, k).Vh.T
        found["PCA"] = accuracy(
            (X - mean) @ basis, y, (X_test - mean) @ basis, y_test, range(trials)
        )
    return found


def main(folder=None, data=None):
    """Print the accuracies. On the digits, both selections must beat random features."""
    trials, results = 5 if data else 2, {}
    for title, (split, axis, counts) in studies(data).items():
        everything = accuracy(*split, range(trials))
        rows = {k: compare(split, axis, k, trials) for k in counts}
        results[title] = rows, everything
        print(f"{title}: {everything:.3f} with all")
        for k, row in rows.items():
            print(f"  {k:4}", *(f"{name} {value:.3f}" for name, value in row.items()), sep="  ")
            if not data:
                assert row["nuclear"] > row["random"]
                assert not axis or row["maxvol"] > row["random"]

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, panels = new_figure(len(results) // 2, 2)
        for axes, (title, (rows, everything)) in zip(panels, results.items(), strict=True):
            for name in next(iter(rows.values())):
                axes.plot(list(rows), [row.get(name) for row in rows.values()], "o-", label=name)
            axes.axhline(everything, color="grey", linestyle=":", label="all")
            axes.set(title=title, xlabel="number picked", ylabel="test accuracy")
            axes.legend()
        save_figure(figure, Path(folder) / "feature_selection.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
