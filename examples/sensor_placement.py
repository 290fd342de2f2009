"""Place sensors on a field with land in it, and rebuild snapshots that the fit has not seen.

`python examples/sensor_placement.py [FOLDER [DATA]]` writes the picture into FOLDER. With DATA, the
folder of public data sets, the field is the temperature of the equatorial sea (needs netCDF4).
"""

import sys
from pathlib import Path

import numpy as np
from scipy.linalg import qr
from scipy.ndimage import gaussian_filter

from colsel.estimators import SensorPlacement

COUNTS, TRAINING = (5, 10, 20, 40), 40


def generated():
    """54 snapshots of broad patterns and small eddies, with NaN on an island."""
    noise = np.random.default_rng(0).standard_normal((2, 54, 18, 72))
    field = 30 * gaussian_filter(noise[0], (0, 8, 8)) + gaussian_filter(noise[1], (0, 1, 1))
    field[:, 5:12, 30:38] = np.nan
    return 300 + field


def sea_temperature(data):
    """54 monthly maps in kelvin, with NaN on land."""
    import netCDF4

    with netCDF4.Dataset(Path(data) / "fields/ostia_monthly.nc") as file:
        return file["surface_temperature"][:].astype(float).filled(np.nan)


def pivoted_qr_error(train, test, k):
    """The usual recipe: pivoted QR on k modes, then interpolation."""
    train, test = (X[:, ~np.isnan(train[0])] for X in (train, test))
    modes = np.linalg.svd(train, full_matrices=False).Vh[:k]
    sites = qr(modes, mode="r", pivoting=True)[1][:k]
    return np.sqrt(np.mean((test[:, sites] @ np.linalg.solve(modes[:, sites], modes) - test) ** 2))


def main(folder=None, data=None):
    """Compare held-out errors at equal numbers of sensors."""
    maps = sea_temperature(data) if data else generated()
    train, test = np.split(maps.reshape(len(maps), -1), [TRAINING])
    models = [SensorPlacement(k).fit(train) for k in COUNTS]
    ours = np.array([-model.score(test) for model in models])
    usual = np.array([pivoted_qr_error(train, test, k) for k in COUNTS])
    print(f"held-out RMSE with {COUNTS} sensors: {ours.round(3)}; pivoted QR: {usual.round(3)}")
    assert data or ((ours < usual).all() and ours[-1] < 0.8 * usual[-1])

    # Every fifth sensor dies. The error bars should still hold.
    readings = test[:, models[2].sensors_]
    readings[:, ::5] = np.nan
    rebuilt, std = models[2].reconstruct(readings, return_std=True)
    unread = ~models[2].mask_
    unread[models[2].sensors_] = False
    covered = np.mean(abs(rebuilt - test)[:, unread] < 1.96 * std[:, unread])
    print(f"with a fifth of {COUNTS[2]} sensors dead, 95% intervals cover {covered:.0%}")
    assert covered > 0.9

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        model, mean = models[2], train.mean(axis=0)
        fields = test[-1] - mean, model.reconstruct(test[-1, model.sensors_]) - mean
        titles = "a held-out snapshot, less the mean", f"rebuilt from {COUNTS[2]} sensors"
        figure, panels = new_figure(2, 1, size=(8, 2))
        limit = np.nanmax(abs(fields[0]))
        for axes, field, title in zip(panels, fields, titles, strict=True):
            picture = field.reshape(maps.shape[1:])
            axes.imshow(picture, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", origin="lower")
            axes.set(title=title, xticks=[], yticks=[], facecolor="grey")
        panels[1].plot(*np.unravel_index(model.sensors_, maps.shape[1:])[::-1], "ko", markersize=4)
        save_figure(figure, Path(folder) / "sensor_placement.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
