"""The turnover of an enzyme whose shape fluctuates, from its full network and from three stages.

`python examples/enzyme_turnover.py [FOLDER]` checks that they agree, and writes a picture into
FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

from colsel import gallery
from colsel.markov import Chain, lump

SUBSTRATE = np.geomspace(0.003, 30, 13)


def stages(chain):
    """The stage of each state: its name without the number of its conformation."""
    return np.strings.rstrip(chain.labels, "0123456789")


def turnover(chain):
    """The products made in unit time: the net flux from ES to EP."""
    bound = stages(chain) == "ES"
    made = stages(chain) == "EP"
    flux = chain.flux.toarray()
    return flux[bound][:, made].sum() - flux[made][:, bound].sum()


def main(folder=None):
    """Follow the turnover as the substrate rises, and check the three-stage model against it."""
    rows = []
    for substrate in SUBSTRATE:
        enzyme = gallery.enzyme_cycle(substrate=substrate)
        model = lump(enzyme, assignments=stages(enzyme))
        forced = Chain.from_rates(enzyme.rates, labels=enzyme.labels, reversibilize=True)
        rows.append([turnover(enzyme), turnover(model.chain), turnover(forced)])
    full, coarse, balanced = np.transpose(rows)

    print(model)
    gap = abs(coarse / full - 1).max()
    print(f"turnover at saturation {full[-1]:.4g}; three stages are within {gap:.2%} throughout")
    assert gap < 0.03
    assert abs(balanced).max() < 1e-12, "an enzyme that is made reversible makes nothing"

    if folder:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(5.5, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.semilogx(SUBSTRATE, full, label=f"all {len(enzyme)} states")
        axes.semilogx(SUBSTRATE, coarse, "o", label="three stages")
        axes.semilogx(SUBSTRATE, balanced, ":", color="grey", label="made reversible")
        axes.set(xlabel="substrate concentration", ylabel="turnover")
        axes.legend()
        figure.savefig(Path(folder) / "enzyme_turnover.png", dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
