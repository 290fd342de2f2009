"""Kernel ridge regression on selected landmarks, beside uniformly drawn ones.

Most of the generated points lie in one dense clump, where uniform draws spend their landmarks.
`python examples/kernel_regression.py [FOLDER [DATA]]` writes the picture into FOLDER. With DATA,
the folder of public data sets, it predicts the RMSD of the CASP protein structures instead.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from colsel.estimators import KernelRidge


def clumped():
    """A smooth function with a little noise, on points of very uneven density."""
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, 0.2, (5400, 2)), rng.uniform(-3, 3, (600, 2))])
    return X, np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + 0.01 * rng.standard_normal(len(X))


def casp(data):
    """Nine standardized features of 45,730 protein structures, and their RMSD."""
    import pandas as pd

    table = pd.read_csv(Path(data) / "regression/CASP.csv.gz")
    y, X = table.pop("y").to_numpy(), np.ascontiguousarray(table)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def main(folder=None, data=None):
    """Compare the test errors, with alpha chosen by leave-one-out each time."""
    X, X_test, y, y_test = train_test_split(
        *(casp(data) if data else clumped()), test_size=0.2, random_state=0
    )
    counts, errors = (250, 500, 1000, 2000) if data else (25, 50, 100, 150), {}
    for method in ("nuclear", "uniform"):
        model = KernelRidge(kernel="rbf", gamma=1, alphas=np.logspace(-4, 1, 6), fit_intercept=True)
        model.set_params(method=method, random_state=0)
        fits = (model.set_params(n_components=k).fit(X, y).predict(X_test) for k in counts)
        errors[method] = np.array([np.sqrt(np.mean((fit - y_test) ** 2)) for fit in fits])
        print(f"{method:8} test RMSE with {counts} landmarks: {errors[method].round(3)}")
    assert data or errors["nuclear"][-1] < errors["uniform"][-1] / 3

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (axes,) = new_figure()
        for method, values in errors.items():
            axes.plot(counts, values, "o-", label=method)
        axes.set(xlabel="landmarks", ylabel="test RMSE", xticks=counts)
        axes.legend()
        save_figure(figure, Path(folder) / "kernel_regression.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
