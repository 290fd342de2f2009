"""Advice on the number of macrostates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.markov.chain import Chain, as_chain
from colsel.markov.checks import check_count
from colsel.markov.compression import compress

_CLEAR_GAP = 3
"""Gains that fall by a smaller factor from one pick to the next do so in plain diffusion too."""
_LEAST_GAIN = 1e-300
"""Keeps the ratio to a gain of 0 finite."""


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """The error ε against the number of macrostates.

    Attributes:
        errors: ε with 1, 2, … picks, in the chain's unit of time.
        k: The number of picks after which the next one gains least, relative to the last.
        gap: That ratio of gains. Under about 3, no k stands out: choose it by ε alone.
        estimated: Whether the errors are estimates.
    """

    errors: Floats
    k: int
    gap: float
    estimated: bool

    def __repr__(self) -> str:
        return f"Advice({self.summary()})"

    def summary(self) -> str:
        """The advice, as a sentence."""
        error = f"ε = {self.errors[self.k - 1]:.3g}"
        if self.estimated:
            error += " (estimated)"
        if self.gap < _CLEAR_GAP:
            return (
                f"no k up to {len(self.errors)} stands out; the best is k = {self.k}, with {error}"
            )
        if self.gap == np.inf:
            return f"k = {self.k} stands out, with {error}: one pick for each component"
        return (
            f"k = {self.k} stands out, with {error}: its last pick gains {self.gap:.3g} times "
            "as much as the next"
        )

    @property
    def table(self) -> dict[str, Any]:
        """The figures as named columns."""
        return {"k": np.arange(1, len(self.errors) + 1), "error": self.errors}


def advise_k(
    chain: Chain,
    most: int = 20,
    *,
    tol: float | None = None,
    timescale: float | None = None,
    weights: Any = None,
    include: Any = (),
    exclude: Any = (),
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    rng: Any = None,
    progress: bool | None = None,
) -> Advice:
    """Follow ε up to `most` picks, and find where a gap in the picks' gains suggests stopping.

    A pick lowers ε by about the timescale that it resolves, so that gap mirrors a spectral gap.
    The keywords are those of `compress`.

    Examples:
        >>> from colsel import gallery
        >>> from colsel.markov import advise_k
        >>> advise_k(gallery.landscape(20, wells=3, depth=12)).k
        3
    """
    chain = as_chain(chain)
    excluded = chain.positions(() if exclude is None else exclude)
    k = min(check_count(most, "most"), len(chain) - len(np.unique(excluded)))
    model = compress(
        chain,
        k,
        tol=tol,
        timescale=timescale,
        weights=weights,
        include=include,
        exclude=exclude,
        method=method,
        scores=scores,
        refine=refine,
        rng=rng,
        progress=progress,
    )
    errors = np.asarray(model.errors, float)

    # ε is infinite until every component has a pick.
    first = int(np.isfinite(errors).argmax())
    gains = np.maximum(-np.diff(errors[first:]), 0)
    gaps = gains[:-1] / np.maximum(gains[1:], _LEAST_GAIN * (1 + gains[:-1]))
    best = len(errors)
    gap = 1.0
    if gaps.size:
        best = first + 2 + int(gaps.argmax())
        gap = float(gaps.max())
    if first and gap < _CLEAR_GAP:  # nothing stands out but the components
        best = first + 1
        gap = np.inf
    return Advice(errors, best, gap, isinstance(model.error, Estimate))
