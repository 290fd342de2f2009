"""The record of how a selection runs, which `planner.py` makes and each result keeps."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from colsel._base.pickles import Portable
from colsel.selection.guard import Guard

Reduction: TypeAlias = Literal["written out", "occupied columns", "condensed rows", "sampled rows"]

ROUND = 128
"""The most picks in a usual round. More would make products no faster."""
_SPARSE_WORK = 4e6
"""Entries read for one pick beyond which the factor has filled in, and dense passes are faster."""


@dataclass(frozen=True, repr=False)
class Plan(Portable):
    """How a selection runs. It prints as one line.

    Attributes:
        method: The rule that picks.
        engine: For "nuclear", how it gets its scores: exactly by "whole pool", "look-ahead",
            "short side", "sparse" or, for a target, "targeted"; from rows by "sampled" or
            "thrifty"; "modelled"; or "sketched". For another method, its name.
        precision: The dtype in which the picks are made.
        guard: The pivot guard's thresholds.
        reductions: The steps that make the problem smaller before picking, in order.
        formed: Whether the Gram matrix AᴴA is computed and stored.
        coarsen: Whether to try again with a coarser guard if the matrix proves to be rounded.
        reach: The fraction of the trace down to which one stage can be trusted.
        pool: The candidates that a round scores.
        rows: The rows that sampled scores, or a forecast for a target, are measured on.
        round: The most picks in a round.
        held: The columns that "targeted" keeps for later rounds.
        forecast: Whether the next picks are guessed first, from a low-rank model or in a pool.
        swaps: Whether the picks are improved by swaps afterwards.
        margin: How much higher than a sketched pick its column must peak for the peak to be tried.
        sparse_work: The entries read for a pick at which "sparse" hands over to "look-ahead".
        fourier_products: Whether the scores' products with a kernel use its Fourier series.

    Examples:
        >>> import colsel
        >>> colsel.nystrom(colsel.gallery.hilbert(50), 5).plan
        Plan(nuclear, exact scores by whole pool, float64)
    """

    method: str
    engine: str
    precision: str
    guard: Guard
    reductions: tuple[Reduction, ...] = ()
    formed: bool = False
    coarsen: bool = False
    reach: float = 0.0
    pool: int = 256
    rows: int = 0
    round: int = ROUND
    held: int = 0
    forecast: bool = False
    swaps: bool = False
    margin: float = 0.05
    sparse_work: float = _SPARSE_WORK
    fourier_products: bool = False

    @property
    def scores(self) -> str | None:
        """The kind of nuclear scores, as `scores=` names it. Other methods have None."""
        return _SCORES_OF.get(self.engine) if self.method == "nuclear" else None

    def __repr__(self) -> str:
        parts = [self.method]
        if self.engine == "targeted":
            parts.append("exact scores for a target")
        elif self.scores == self.engine:
            parts.append(f"{self.scores} scores")
        elif self.scores:
            parts.append(f"{self.scores} scores by {self.engine}")
        if self.forecast:
            parts.append("with a forecast")
        if self.swaps:
            parts.append("swaps")
        if self.fourier_products:
            parts.append("Fourier products")
        parts.append(self.precision)
        parts += self.reductions
        if self.formed:
            parts.append("Gram matrix formed")
        return f"Plan({', '.join(parts)})"


_SCORES_OF = {
    "two-sided updates": "exact",
    "multigrid shortlist": "rough",
    "whole pool": "exact",
    "look-ahead": "exact",
    "short side": "exact",
    "sparse": "exact",
    "modelled": "modelled",
    "sampled": "sampled",
    "thrifty": "sampled",
    "sketched": "sketched",
    "targeted": "exact",
}
