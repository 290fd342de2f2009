"""The folding chain of a sequence, for `colsel markov --sequence`."""

from dataclasses import dataclass
from typing import Any

import click

from colsel._base.errors import InputError
from colsel.cli._options import notes, option_group

_FIRST_WINDOW = 10.0
_STEP = 2.0
"""In kcal/mol. A step multiplies the number of structures by a few."""
_ENOUGH = 20_000
_TOO_MANY = 500_000
"""Past these many structures, the window is not widened for more ways to start, or at all."""


@dataclass(frozen=True)
class Folding:
    """A sequence, and the conditions under which it folds."""

    sequence: str | None = None
    window: float | None = None
    celsius: float | None = None
    dna: bool | None = None

    @property
    def open_chain(self) -> str:
        """The structure with no base pair."""
        return "." * len(self.sequence or "")

    def chain(self, from_open: bool) -> Any:
        """The chain on its structures, which holds the open chain if folding is to start there."""
        chain = self._within(self.window)
        window = self.window or _FIRST_WINDOW
        if from_open and self.window is None:
            while self.open_chain not in chain.labels and len(chain) < _TOO_MANY:
                window += _STEP
                chain = self._within(window)

            # The first window to join the open chain has only the easiest ways to start folding.
            if len(chain) < _ENOUGH:
                window += _STEP
                chain = max(chain, self._within(window), key=len)
        if from_open and self.open_chain not in chain.labels:
            raise InputError(
                f"the open chain is not joined to the {len(chain):,} structures within the window: "
                f"give a --window over {window:g}, or another structure as --start"
            )
        notes().append(f"{len(chain):,} structures; the unit of time is one downhill move")
        return chain

    def _within(self, window: float | None) -> Any:
        from colsel.gallery import folding_chain

        celsius = 37.0 if self.celsius is None else self.celsius
        return folding_chain(self.sequence or "", window, celsius=celsius, dna=self.dna)


folding_options = option_group(
    "folding",
    Folding,
    click.option("--sequence", metavar="BASES", help="In place of FILE: an RNA or DNA to fold."),
    click.option(
        "--window", type=click.FloatRange(0, min_open=True), help="Its energy range, in kcal/mol."
    ),
    click.option("--celsius", type=float, help="Its temperature.  [37]"),
    click.option("--dna/--rna", default=None, help="Its parameters.  [DNA if it has a T]"),
)
