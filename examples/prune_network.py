"""Prune a network's hidden layer by interpolative decomposition, with no retraining.

If the activations are H ≈ H[:, J] X, the neurons J can stand for all the others once X is folded
into the next layer's weights. `python examples/prune_network.py [FOLDER]` writes the picture.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import colsel

WIDTH, KEPT = 256, (8, 16, 24, 32, 64)


def main(folder=None):
    """Check that an eighth of the neurons keep the accuracy, where the largest ones do not."""
    images, digits = load_digits(return_X_y=True)
    train, test, known, truth = train_test_split(images / 16, digits, random_state=0)
    network = MLPClassifier([WIDTH], learning_rate_init=0.01, tol=1e-2, random_state=0)
    network.fit(train, known)
    (inner, outer), (shift, bias) = network.coefs_, network.intercepts_
    hidden = np.maximum(train @ inner + shift, 0)

    def accuracy(neurons, weights):
        outputs = np.maximum(test @ inner[:, neurons] + shift[neurons], 0) @ weights + bias
        return np.mean(outputs.argmax(axis=1) == truth)

    def interpolated(k, **options):
        cx = colsel.cx(hidden, k, **options)
        return accuracy(cx.indices, cx.coefficients @ outer)

    largest = np.argsort(-np.linalg.norm(hidden, axis=0) * np.linalg.norm(outer, axis=1))
    curves = {
        "nuclear selection": [interpolated(k) for k in KEPT],
        "random neurons, refitted": [
            np.mean([interpolated(k, method="uniform", rng=i) for i in range(5)]) for k in KEPT
        ],
        "largest neurons, not refitted": [accuracy(largest[:k], outer[largest[:k]]) for k in KEPT],
    }
    full = network.score(test, truth)
    print(f"test accuracy {full:.3f} with {WIDTH} neurons; with {KEPT}:")
    for name, curve in curves.items():
        print(f"  {name}: {np.round(curve, 3)}")
    nuclear, random, magnitude = np.array(list(curves.values()))
    assert nuclear[KEPT.index(32)] > full - 0.015 > magnitude[KEPT.index(32)]
    assert (nuclear[:3] > random[:3]).all()

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (ax,) = new_figure()
        for name, curve in curves.items():
            ax.plot(KEPT, curve, "o-", label=name)
        ax.axhline(full, color="k", linestyle=":", label=f"all {WIDTH} neurons")
        ax.set(xlabel="neurons kept", ylabel="test accuracy")
        ax.legend(frameon=False)
        save_figure(figure, Path(folder) / "prune_network.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
