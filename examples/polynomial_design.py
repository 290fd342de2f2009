"""D-optimal designs for polynomial regression.

On an interval the best runs are known: the ends, and the extrema of a Legendre polynomial. On an
L-shaped region nothing is known, and the design is compared with random ones.
`python examples/polynomial_design.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.polynomial import legendre
from sklearn.preprocessing import PolynomialFeatures

import colsel


def worst_variance(A, runs):
    """The largest variance of a prediction, in units of that of the noise."""
    return np.sum((A @ np.linalg.pinv(A[runs])) ** 2, axis=1).max()


def main(folder=None):
    """Find the Gauss-Lobatto points, then 30 runs for a quartic in two variables."""
    x = np.linspace(-1, 1, 1001)
    found = np.sort(x[colsel.design(legendre.legvander(x, 6), 7).indices])
    known = np.r_[-1, legendre.Legendre.basis(6).deriv().roots(), 1]
    print(f"degree 6 on an interval: {found.round(3)}")
    assert abs(found - known).max() < 0.01

    points = np.stack(np.meshgrid(x[::25], x[::25]), axis=-1).reshape(-1, 2)
    points = points[points.min(axis=1) <= 0]
    A, rng = PolynomialFeatures(4).fit_transform(points), np.random.default_rng(0)
    runs = colsel.design(A, 30).indices
    ours = worst_variance(A, runs)
    drawn = min(worst_variance(A, rng.choice(len(A), 30, replace=False)) for _ in range(100))
    print(f"worst prediction variance: {ours:.2f}; best of 100 random designs: {drawn:.2f}")
    assert ours < 1 and drawn > 3 * ours

    if folder:
        figure = colsel.plots.plot_picks(points, runs)
        colsel.plots.save_figure(figure, Path(folder) / "polynomial_design.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
