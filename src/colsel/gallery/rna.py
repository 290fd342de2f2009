"""The folding kinetics of a nucleic acid, on all its secondary structures in an energy window."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from colsel._base.arrays import Indices
from colsel._base.errors import InputError, import_extra
from colsel._base.memory import require_memory
from colsel.markov.chain import Chain
from colsel.markov.checks import positive_number

_GAS_CONSTANT = 1.98717e-3  # kcal/(mol·K)
_BYTES_PER_STRUCTURE = 2500
_WIDENING = 1.25
"""The ratio of the trial windows that forecast the number of structures."""
_LEAST_TO_FORECAST = 5000
_GROWTH_PER_BASE = 1.6
"""No window is expected to hold more structures than this to the power of the length."""
_FIRST_WINDOW = 10.0
_WINDOW_STEP = 2.0
"""In kcal/mol. A step multiplies the number of structures by a few."""
_MOST_DROPPED = 0.01
"""The share of the weight that a window of our own choice may leave unconnected."""
_MOST_UNASKED = 500_000
"""Past this many structures the next window could take gigabytes, so the user must ask for it."""


def folding_chain(
    sequence: str = "GGGAAUUAUUGUUCCCUGAGAGCGGUAGUUCUC",
    window: float | None = None,
    *,
    celsius: float = 37.0,
    rule: str = "metropolis",
    dna: bool | None = None,
    connected: bool = True,
) -> Chain:
    """Secondary structures within `window` kcal/mol of the best, joined by one base pair a move.

    States are named by dot-bracket and sorted by energy. The unit of time is one downhill move.
    This needs ViennaRNA, from the `rna` extra.

    Args:
        sequence: The bases, 5' to 3'.
        window: By default 10, widened until one connected component holds 99% of the
            Boltzmann weight. The number of structures grows exponentially with it.
        celsius: The temperature.
        rule: `"metropolis"` or `"kawasaki"`.
        dna: Whether to use DNA parameters (Mathews 2004); by default, if the sequence has a T.
        connected: Keep only the component with most weight. `dropped_weight` has the rest.

    Examples:
        >>> from colsel import gallery
        >>> chain = gallery.folding_chain("GGGGAAAACCCC")  # doctest: +SKIP
        >>> print(chain.labels[0])  # doctest: +SKIP
        ((((....))))
    """
    sequence = str(sequence).upper()
    if not sequence or set(sequence) - set("ACGTU"):
        raise InputError(f"sequence must be made of A, C, G and T or U, not {sequence!r}")
    if dna is None:
        dna = "T" in sequence
    width = _FIRST_WINDOW if window is None else positive_number(window, "window")
    while True:
        chain = _structure_chain(sequence, width, celsius, rule, dna)
        main = chain.largest_component()
        if window is not None or main.dropped_weight <= _MOST_DROPPED:
            return main if connected else chain
        if len(chain) > _MOST_UNASKED:
            raise InputError(
                f"the {len(chain):,} structures within {width:g} kcal/mol leave "
                f"{main.dropped_weight:.0%} of the weight cut off by higher barriers: try "
                f"window={width + _WINDOW_STEP:g} or more, or accept that with window={width:g}"
            )
        width += _WINDOW_STEP


def _structure_chain(sequence: str, window: float, celsius: float, rule: str, dna: bool) -> Chain:
    """The chain on all the structures in the window, connected or not."""
    kT = _GAS_CONSTANT * positive_number(celsius + 273.15, "the temperature in kelvin")
    structures, energies = _enumerate(sequence, window, celsius, dna)

    # Moves are found among the structures in alphabetical order. States are numbered by energy.
    alphabetical = np.argsort(structures, kind="stable")
    structures = structures[alphabetical]
    energies = energies[alphabetical]
    order = np.argsort(energies, kind="stable")
    moves = np.argsort(order)[_moves(structures)].T
    n = len(order)
    edges = sparse.coo_array((np.ones(moves.shape[1], bool), moves), (n, n))

    # Widening each byte gives the same text as `astype(str)`, much faster.
    labels = structures[order].view(np.uint8).astype(np.uint32).view(f"U{len(sequence)}")
    return Chain.from_energies(energies[order], edges, kT=kT, rule=rule, labels=labels)


def _enumerate(sequence: str, window: float, celsius: float, dna: bool) -> tuple[Any, Any]:
    """The structures, as bytes, and their energies. Narrower windows forecast their number."""
    widths = _trial_windows(window)
    child = _start_subopt(celsius, dna, widths)
    with child:
        try:
            child.stdin.write(sequence.encode())
            child.stdin.close()
            before = 1
            for width in widths:
                line = child.stdout.readline()
                if not line.endswith(b"\n"):
                    raise RuntimeError(f"ViennaRNA stopped: {child.stderr.read().decode()}")
                count = line.count(b" ") // 2
                if width < window and count > _LEAST_TO_FORECAST:
                    expected = _forecast(before, count, window / width, len(sequence))
                    job = f"a window of {window:g} kcal/mol"
                    require_memory(_BYTES_PER_STRUCTURE * expected, job, "narrow the window")
                before = count
        finally:
            child.kill()
    words = line.split()
    return np.array(words[::2]), np.fromiter(map(float, words[1::2]), float)


def _trial_windows(window: float) -> list[float]:
    """Windows that widen up to `window`. The last step is the longest, to save a costly trial."""
    widths = [min(window, 0.5)]
    while widths[-1] * _WIDENING**2 < window:
        widths.append(widths[-1] * _WIDENING)
    if widths[-1] < window:
        widths.append(window)
    return widths


def _start_subopt(celsius: float, dna: bool, widths: list[float]) -> Any:
    """Start `subopt.py`, with only ViennaRNA's folder added to its path."""
    folder = Path(import_extra("RNA", "rna").__path__[0]).parent
    script = [sys.executable, "-SP", str(Path(__file__).with_name("subopt.py"))]
    arguments = [str(float(celsius)), "DNA" if dna else "RNA", *map(str, widths)]
    return subprocess.Popen(
        script + arguments,
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def _forecast(before: int, count: int, ratio: float, bases: int) -> float:
    """The structures in a window `ratio` times the last, from the counts of the last two.

    Counts outgrow a power law until the structures run out.
    """
    power = np.log(count / before) / np.log(_WIDENING)
    by_power_law = np.log(count) + power * np.log(ratio)
    by_length = bases * np.log(_GROWTH_PER_BASE)
    return float(np.exp(min(by_power_law, by_length, 100)))


def _moves(text: NDArray[np.bytes_]) -> Indices:
    """The pairs of sorted structures of which the second is the first less one base pair."""
    n = len(text)
    symbols = text.view(np.uint8).reshape(n, -1)

    # All the structures are read together from the left, each with a stack of open brackets.
    openings = np.zeros((n, symbols.shape[1] // 2 + 1), np.int32)
    depth = np.zeros(n, np.intp)
    pairs = []
    for position, column in enumerate(np.ascontiguousarray(symbols.T)):
        rows = np.flatnonzero(column == ord("("))
        openings[rows, depth[rows]] = position
        depth[rows] += 1

        # Open the base pair that closes here.
        rows = np.flatnonzero(column == ord(")"))
        depth[rows] -= 1
        partners = openings[rows, depth[rows]]
        opened = symbols[rows]
        opened[:, position] = ord(".")
        opened[np.arange(len(rows)), partners] = ord(".")

        # That is a move if the result lies in the window.
        wanted = opened.view(text.dtype)[:, 0]
        places = np.minimum(np.searchsorted(text, wanted), n - 1)
        pairs.append(np.column_stack([rows, places])[text[places] == wanted])
    return np.concatenate(pairs)
