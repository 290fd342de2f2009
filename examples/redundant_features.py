"""maxvol keeps one copy of each true feature, from noisy copies and from nonlinear ones.

Each of 60 true features appears five times. Two copies of one feature are nearly dependent, so
they add little volume. `python examples/redundant_features.py [FOLDER]` writes the picture there.
"""

import sys
from pathlib import Path

import numpy as np

import colsel
from colsel.estimators import ColumnSelector

TRUE, SAMPLES, TRIALS = 60, 600, 3
COPIES = {
    "noisy": [np.positive] * 5,
    "nonlinear": [np.positive, np.exp, lambda z: abs(z) ** 0.5, np.square, lambda z: z**3],
}


def standardized_copies(kind, classes, rng):
    """Samples whose column j comes from the true feature j mod 60."""
    means = np.where(rng.random((SAMPLES, 1)) < (0.75 if classes == 2 else 1), 2, 4)
    z = rng.normal(means, rng.uniform(0.5, 1.5, TRUE))
    X = np.hstack([f(rng.normal(z, 0.1)) for f in COPIES[kind]])
    return (X - X.mean(axis=0)) / X.std(axis=0)


def distinct(X, rng):
    """How many true features each way of picking 60 columns finds."""
    picks = {
        "maxvol on 60 rows": colsel.maxvol(X[:TRUE].T).indices,
        "nuclear": ColumnSelector(TRUE).fit(X).indices_,
        "random": rng.choice(X.shape[1], TRUE, replace=False),
    }
    return {name: len(set(columns % TRUE)) for name, columns in picks.items()}


def main(folder=None):
    """Count the true features that are found, with two classes and with one."""
    rng, table = np.random.default_rng(0), {}
    for kind in COPIES:
        for classes in (2, 1):
            trials = [distinct(standardized_copies(kind, classes, rng), rng) for _ in range(TRIALS)]
            found = {name: np.mean([trial[name] for trial in trials]) for name in trials[0]}
            print(
                kind,
                f"{classes} class(es):",
                {name: round(float(n), 1) for name, n in found.items()},
            )
            assert found["nuclear"] == TRUE
            assert found["maxvol on 60 rows"] > (57 if kind == "noisy" else found["random"] + 5)
            table[f"{kind}\n{'two classes' if classes == 2 else 'one class'}"] = found

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (axes,) = new_figure()
        for shift, name in enumerate(found):
            heights = [row[name] for row in table.values()]
            axes.bar(np.arange(4) + (shift - 1) / 4, heights, 0.25, label=name)
        axes.set(
            xticks=range(4),
            xticklabels=list(table),
            ylabel="true features found, of 60",
            ylim=(0, 70),
        )
        axes.legend(ncols=3, loc="upper center")
        save_figure(figure, Path(folder) / "redundant_features.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
