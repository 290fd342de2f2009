"""The ocean's gyres, from where drifting buoys were five days later.

`python examples/ocean_gyres.py [FOLDER [DATA]]` writes a map into FOLDER. DATA holds
`markov/drifters/counts.npz`, the moves between cells, and `places.csv.gz`, each cell's longitude
and latitude. Without it, the buoys are simulated in a basin with two gyres.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from colsel.markov import chain_from_counts, lump

DAYS = 5
SUBTROPICAL = {
    "North Pacific": (-145, 32),
    "South Pacific": (-105, -30),
    "North Atlantic": (-40, 30),
    "South Atlantic": (-15, -30),
    "Indian": (65, -30),
}


def drifters(data):
    """The counts of the Global Drifter Program, each cell's place, and where the gyres are."""
    folder = Path(data) / "markov" / "drifters"
    places = pd.read_csv(folder / "places.csv.gz").to_numpy()
    return sparse.load_npz(folder / "counts.npz"), places, SUBTROPICAL


def simulated(buoys=300_000, side=30):
    """The same for two gyres that turn opposite ways and draw their water slowly inwards."""
    rng = np.random.default_rng(0)
    before = rng.uniform([0, -side], [side, side], (buoys, 2))
    x, y = np.pi / side * before.T
    uphill = np.column_stack([np.cos(x) * np.sin(y), np.sin(x) * np.cos(y)])
    drift = 2 * uphill[:, ::-1] * [-1, 1] + 0.3 * np.sign(y)[:, None] * uphill
    after = np.clip(before + drift + rng.normal(0, 0.7, before.shape), [0, -side], side - 1e-9)
    cells = [(np.floor(p) @ [2 * side, 1] + side).astype(int) for p in (before, after)]
    places = np.indices((side, 2 * side)).reshape(2, -1).T - [0, side] + 0.5
    gyres = {"northern": (side / 2, side / 2), "southern": (side / 2, -side / 2)}
    return sparse.coo_array((np.ones(buoys), cells)), places, gyres


def main(folder=None, data=None):
    """Lump the cells, and check that each gyre is a set with its representative near the middle."""
    counts, places, gyres = drifters(data) if data else simulated()
    chain = chain_from_counts(counts, lag=DAYS)
    model = lump(chain, 12 if data else 2)
    print(model)
    places = places[chain.labels]

    sets = {}
    for name, middle in gyres.items():
        sets[name] = model.assignments[np.linalg.norm(places - middle, axis=1).argmin()]
        found = places[model.indices[sets[name]]]
        years = model.lifetimes[sets[name]] / 365
        print(f"{name} gyre: centred at {found.round().tolist()}, holds a buoy {years:.3g} years")
        assert np.linalg.norm(found - middle) < 10
    assert len(set(sets.values())) == len(gyres)

    if folder:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 5.4), layout="constrained")
        axes = figure.subplots()
        colours = np.full(len(model.chain), "lightgrey", object)
        colours[list(sets.values())] = [f"C{i}" for i in range(len(sets))]
        axes.scatter(*places.T, 4 if data else 30, list(colours[model.assignments]), linewidths=0)
        axes.scatter(*places[model.indices].T, 25, "white", edgecolors="black")
        for name, number in sets.items():
            place = places[model.indices[number]]
            axes.annotate(name, place, (0, 7), textcoords="offset points", ha="center")
        axes.set(xlabel="longitude", ylabel="latitude", aspect="equal")
        axes.set_title("The gyres; other sets are grey, and dots mark the representatives")
        figure.savefig(Path(folder) / "ocean_gyres.png", dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
