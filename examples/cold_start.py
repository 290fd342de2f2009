"""Cold-start recommendation: ask a new user about a few representative items, and infer the rest.

`python examples/cold_start.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

import colsel

USERS, ITEMS, TASTES, COUNTS = 700, 400, 10, (10, 15, 20, 30)


def ratings(rng):
    """Noisy ratings of items that each belong mostly to one genre. Some genres are rare."""
    genres = np.minimum(rng.geometric(0.35, ITEMS), TASTES) - 1
    items = np.eye(TASTES)[genres] + 0.15 * rng.standard_normal((ITEMS, TASTES))
    return rng.standard_normal((USERS, TASTES)) @ items.T + rng.normal(0, 0.3, (USERS, ITEMS))


def error(known, new, asked):
    """The RMSE on the other items, when new users' answers go through a least-squares fit."""
    gaps = new[:, asked] @ np.linalg.lstsq(known[:, asked], known)[0] - new
    return np.sqrt(np.mean(np.delete(gaps, asked, axis=1) ** 2))


def main(folder=None):
    """Compare questionnaires on 200 users who are not in the training data."""
    rng = np.random.default_rng(0)
    new, known = np.split(ratings(rng), [200])
    factors = colsel.svd(known, TASTES).Vh.T
    questionnaires = {
        "maxvol": lambda k: [colsel.rect_maxvol(factors, k).indices],
        "nuclear": lambda k: [colsel.cx(known, k).indices],
        "random": lambda k: [rng.choice(ITEMS, k, replace=False) for _ in range(10)],
    }
    errors = {}
    for name, make in questionnaires.items():
        errors[name] = np.array([np.mean([error(known, new, q) for q in make(k)]) for k in COUNTS])
        print(f"{name:8} RMSE after {COUNTS} questions: {errors[name].round(3)}")
    assert (np.maximum(errors["maxvol"], errors["nuclear"]) < errors["random"]).all()

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (axes,) = new_figure()
        for name, values in errors.items():
            axes.plot(COUNTS, values, "o-", label=name)
        axes.set(xlabel="items asked about", ylabel="RMSE on the other items", xticks=COUNTS)
        axes.legend()
        save_figure(figure, Path(folder) / "cold_start.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
