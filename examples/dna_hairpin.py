"""The folding of a DNA hairpin, from its sequence to a handful of sets of structures.

`python examples/dna_hairpin.py [FOLDER]` checks the coarse dynamics against the full ones, and
writes a picture into FOLDER. It needs the rna extra.
"""

import sys
from pathlib import Path

from colsel.gallery import folding_chain
from colsel.markov import lump, relaxation

SEQUENCE = "GCGTCGCTTTTGCGTCGCTTTTGCGACGC"


def main(folder=None):
    """Lump the chain of secondary structures, and fold from the open strand."""
    chain = folding_chain(SEQUENCE, window=14.0, dna=True)
    unfolded = "." * len(SEQUENCE)
    model = lump(chain, start=unfolded)
    print(chain, model, sep="\n")

    native = model.labels[0]
    full = chain.mfpt(unfolded, native)
    coarse = model.chain.mfpt(unfolded, native)
    print(f"mean folding time: {full:.4g} in full, {coarse:.4g} with {len(model.chain)} sets")
    assert abs(coarse / full - 1) < 0.1

    curves = relaxation(model)
    late = curves.times > full / 10
    mismatch = abs(curves.full - curves.reduced)[late].max()
    print(f"from a tenth of that time on, populations differ by at most {mismatch:.2g}")
    assert mismatch < 0.02

    if folder:
        from colsel.plots import plot_relaxation, save_figure

        save_figure(plot_relaxation(curves), Path(folder) / "dna_hairpin.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
