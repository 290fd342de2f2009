"""The folding of a DNA hairpin, from its sequence to a handful of structures.

`python examples/dna_hairpin.py [FOLDER]` checks the reduced dynamics against the full ones, and
writes a picture into FOLDER. It needs the rna extra.
"""

import sys
from pathlib import Path

import numpy as np

from colsel.gallery import folding_chain
from colsel.markov import compress, local_equilibrium, relaxation

SEQUENCE = "GCGTCGCTTTTGCGTCGCTTTTGCGACGC"


def main(folder=None):
    """Compress the chain of secondary structures, and fold from the open strand."""
    chain = folding_chain(SEQUENCE, window=14.0, dna=True)
    unfolded, native = "." * len(SEQUENCE), chain.labels[chain.stationary.argmax()]
    model = compress(chain, 8, include=[unfolded, native], rng=0)
    print(chain, model, f"{SEQUENCE}  population", sep="\n")
    for structure, population in zip(model.labels, model.chain.stationary, strict=True):
        print(f"{structure}  {population:.3g}")

    full, reduced = chain.mfpt(unfolded, native), model.chain.mfpt(unfolded, native)
    print(f"mean folding time: {full:.6g} in full, {reduced:.6g} with {len(model.chain)} states")
    assert np.isclose(reduced, full, rtol=1e-6)

    curves = relaxation(model, local_equilibrium(model, unfolded))
    late = curves.times > 5 * model.spectral_error
    mismatch = abs(curves.full - curves.reduced)[late].max()
    print(f"after five times the spectral error, populations differ by at most {mismatch:.2g}")
    assert mismatch < 0.02
    assert (curves.difference <= curves.bound).all()

    if folder:
        from colsel.plots import plot_relaxation, save_figure

        save_figure(plot_relaxation(curves), Path(folder) / "dna_hairpin.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
