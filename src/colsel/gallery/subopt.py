"""A script that lists secondary structures, for `rna.py` to run in a process of its own.

ViennaRNA holds the GIL, cannot be stopped cleanly and keeps one parameter set for a whole process.
The arguments are the temperature, "DNA" or "RNA", and some windows; the sequence is the input.
Each window gives one line, of structures and their energies in turn.
"""

import sys


def _write(structure: str | None, energy: float, _: object) -> None:
    if structure:  # the last call has none
        sys.stdout.write(f"{structure} {energy:.2f} ")


if __name__ == "__main__":
    import RNA

    celsius, kind, *windows = sys.argv[1:]
    if kind == "DNA":
        RNA.params_load_DNA_Mathews2004()
    compound = RNA.fold_compound(input(), RNA.md(temperature=float(celsius), uniq_ML=1))
    for window in windows:
        compound.subopt_cb(round(100 * float(window)), _write)  # in hundredths of a kcal/mol
        print(flush=True)
