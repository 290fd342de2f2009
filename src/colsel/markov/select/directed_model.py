"""What `Compression` reports of a chain that is not reversible, where it has no bounds to give."""

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.types import Floats
from colsel.markov.build.driven import coarse_network
from colsel.markov.chain import Chain
from colsel.markov.graphs import off_diagonal
from colsel.markov.select.skeleton import Skeleton
from colsel.markov.solve.spectrum import timescales_and_periods

_SHOWN_TIMESCALES = 5


def induced_chain(chain: Chain, skeleton: Skeleton, picks: Indices) -> Chain:
    """The chain on the picks in which the time since each is the full chain's.

    So its passage times are too. Its populations are π times the backward committors.
    """
    moves = off_diagonal(skeleton.rates / skeleton.durations[:, None])
    return Chain._of(coarse_network(moves, chain.labels[picks], chain.lag))


def error_rises(coarse: Chain, overlaps: Floats) -> Floats:
    """How much ε was above its final value after each pick, given whereabouts × committors.

    Freeing the last picks adds Q·Ĝ·P to G, where Ĝ is the induced chain's inverse on them. It
    grows by a row and a column for each, with no subtraction.
    """
    rates = off_diagonal(coarse.rates).toarray()
    k = len(rates)
    inverse = np.zeros((k, k))
    rises = np.full(k, np.inf)
    rises[-1] = 0
    for a in range(k - 1, 0, -1):
        column = inverse @ rates[:, a]
        row = rates[a] @ inverse
        column[a] = 1
        row[a] = 1
        escape = row @ rates[:, :a].sum(axis=1)
        if not escape:  # the picks before this one leave a closed class without any
            break
        inverse += np.outer(column / escape, row)
        rises[a - 1] = rises[a] + row @ overlaps @ column / escape
    return rises


def timescale_lines(full: Chain, coarse: Chain) -> list[str]:
    """Lines of a summary: the model's slowest finite timescales and periods, and the true ones."""
    frozen = int(coarse.closed_classes.max())
    count = min(len(coarse) - 1 - frozen, _SHOWN_TIMESCALES)
    if not count:
        return []
    columns = [_modes(coarse, count)]
    title = "the slowest timescales, for which this chain has no bounds"
    if full.directed.exact:  # otherwise they would take much longer than the model did
        columns.append(_modes(full, count))
        title = "the slowest timescales, and those of the full chain"
    rows = zip(*columns, strict=True)
    return [title, *(f"{i:5}  {'   '.join(row).rstrip()}" for i, row in enumerate(rows, 1))]


def _modes(chain: Chain, count: int) -> list[str]:
    frozen = int(chain.closed_classes.max())
    times, periods = timescales_and_periods(chain, frozen + count)
    texts = []
    for time, period in zip(times[frozen:], periods[frozen:], strict=True):
        turning = f" (period {period:.4g})" if np.isfinite(period) else ""
        texts.append(f"{time:.4g}{turning}".ljust(26))
    return texts
