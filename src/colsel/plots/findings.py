"""What is known of a coarse model, as the tables that the report and the command line both show."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.io.export import macrostate_table
from colsel.markov import (
    Bootstrap,
    ChapmanKolmogorov,
    Compression,
    Lumping,
    Pathways,
    ReactiveFlux,
    TimescaleBounds,
    bootstrap,
    ck_test,
)
from colsel.markov.estimate.blocks import TooShort
from colsel.markov.estimate.bootstrap import FEW_VISITS
from colsel.markov.flux.pathways import spelled
from colsel.markov.solve.spectrum import timescales_and_periods

_MOST_TIMESCALES = 20
_MOST_DRIVEN = 5
"""Without detailed balance each of the full chain's timescales costs more to find."""
_MOST_RATES = 200
_MOST_PATHS = 10
_LONGEST_PATH = 12


def percent(share: float) -> str:
    """A share to three digits: more if that would round it up to the whole, one if it is tiny."""
    if 0.9995 <= share < 1:
        digits = int(-np.log10(1 - share))
        return f"{100 * share:.{min(digits - 1, 6)}f}%"
    if share < 1e-5:
        return f"{100 * share:.1g}%"
    return f"{100 * share:.3g}%"


def has_own_names(model: Any) -> bool:
    """Whether the user gave the sets, and so their names."""
    return isinstance(model, Lumping) and model.min_population is None


def plain_names(model: Any) -> list[str]:
    """Each macrostate's name, or "" if it would only be a second number beside its own."""
    labels = model.chain.labels
    numbered = labels.dtype.kind in "iuf"
    if has_own_names(model):
        numbered = numbered and np.array_equal(labels, np.arange(len(labels)))
    return ["" if numbered else str(label) for label in labels.tolist()]


def in_unit(heading: str, unit: str) -> str:
    """A heading with its unit, if there is one."""
    return f"{heading} ({unit})" if unit else heading


def _ranges(lower: Floats, upper: Floats, digits: int = 3) -> list[str]:
    def number(value: float) -> str:
        return f"{float(f'{value:.{digits}g}'):g}"  # 3410, not 3.41e+03

    return [f"{number(low)} to {number(high)}" for low, high in zip(lower, upper, strict=True)]


@dataclass(frozen=True, eq=False)
class Findings:
    """A model, with whatever else was found out about it.

    Attributes:
        model: From `lump` or `compress`.
        unit: The name of the unit of time, or "".
        errors: The error bars.
        test: The test against the trajectories.
        flux: A reaction, in the coarse or the full chain.
        averages: The mean of each named observable in each macrostate.
    """

    model: Any
    unit: str = ""
    errors: Bootstrap | None = None
    test: ChapmanKolmogorov | None = None
    flux: ReactiveFlux | None = None
    averages: Mapping[str, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.model, Lumping | Compression):
            raise InputError(
                "model must come from lump, compress or learn_kinetics, but is a "
                f"{type(self.model).__name__}"
            )

    @property
    def lumped(self) -> bool:
        """Whether the macrostates are sets, and not single picks."""
        return isinstance(self.model, Lumping)

    @property
    def comparable(self) -> bool:
        """Whether the model can be held against the full chain in about the time that it took."""
        return self.model.full.reversible or self.model.full.directed.exact

    @property
    def error(self) -> float | None:
        """The model's error, unless it would take too long to measure."""
        return self.model.error if self.comparable or not self.lumped else None

    def against(
        self, runs: Any, dt: float | None = None, rng: Any = None, progress: bool | None = None
    ) -> "Findings":
        """With error bars from trajectories, and the test if they are long enough for one."""
        errors = bootstrap(self.model, runs, dt=dt, rng=rng, progress=progress)
        try:
            test = ck_test(self.model, runs, dt=dt, rng=rng)
        except TooShort:
            test = None
        return replace(self, errors=errors, test=test)

    def headline(self) -> list[str]:
        """What the model is, and how good."""
        model = self.model
        if not self.lumped:
            return [line for line in model.summary().splitlines() if line not in model.full.notes]
        line = f"{len(model.full):,} states in {len(model.chain):,} sets"
        if self.error is not None:
            line += f", with an error of {self.error:.2g} against the full chain"
        return [line]

    def caveats(self) -> list[str]:
        """What a reader must know before using the figures of a lumped model."""
        lines = self.model.caveats() if self.lumped else []
        if self.errors is not None and len(self.model.chain) > 1:
            rare = np.flatnonzero(self.errors.visits < FEW_VISITS)
            if rare.size:
                lines.append(
                    f"sets visited under {FEW_VISITS} times, whose intervals may be too narrow: "
                    + ", ".join(map(str, rare))
                )
            if self.test is None:
                lines.append("the trajectories are too short to test the model beyond one lag")
        return lines

    def csv_table(self) -> dict[str, Any]:
        """A row for each macrostate, with each end of an interval in a column of its own."""
        table = macrostate_table(self.model)
        if has_own_names(self.model):
            table["name"] = self.model.chain.labels
        if self.errors is not None:
            table = table | self.errors.table | table
        return table | {f"mean {name}": means for name, means in self.averages.items()}

    def macrostates(self) -> dict[str, Any]:
        """A row for each macrostate."""
        model = self.model
        chain = model.chain
        k = len(chain)
        with np.errstate(divide="ignore"):
            stays = 1 / chain.exit_rates
        sizes = np.bincount(model.assignments, minlength=k)
        if not self.lumped:
            return {
                "pick": np.arange(k),
                "share as last pick": chain.stationary,
                in_unit("time to next pick", self.unit): stays,
                "nearest states": sizes,
                "label": model.labels,
            }

        # Each interval follows its figure. The blanks keep their headings apart.
        table: dict[str, Any] = {"set": np.arange(k), "population": chain.stationary}
        errors = self.errors
        if errors is not None:
            table["95% interval"] = _ranges(errors.populations.lower, errors.populations.upper)
        table[in_unit("lifetime", self.unit)] = stays
        if errors is not None:
            table["95% interval "] = _ranges(errors.lifetimes.lower, errors.lifetimes.upper)
            table["visits"] = errors.visits
        table["states"] = sizes
        for name, means in self.averages.items():
            table[f"mean {name}"] = means
        table["name" if has_own_names(model) else "representative"] = chain.labels
        return table

    @cached_property
    def own_timescales(self) -> Floats:
        """The slowest timescales of the coarse chain."""
        count = min(len(self.model.chain) - 1, _MOST_TIMESCALES)
        return self.model.chain.timescales(count) if count else np.empty(0)

    @cached_property
    def brackets(self) -> TimescaleBounds | None:
        """Those on as many timescales of the full chain, if it is reversible."""
        count = len(self.own_timescales)
        if not count or not self.model.full.reversible:
            return None
        return self.model.timescale_bounds(count)

    def timescales(self) -> dict[str, Any]:
        """A row for each slow process."""
        if not self.model.full.reversible:
            return self._driven_timescales()
        count = len(self.own_timescales)
        table = self._own_columns(slice(count))
        if self.brackets is not None:
            heading = "full chain"
            if self.lumped and self.model.set_aside:
                heading += ", with its rare traps"
            if self.brackets.estimated:
                heading += " (estimated)"
            table[heading] = _ranges(self.brackets.lower, self.brackets.upper, 4)
        return table

    def _own_columns(self, rows: slice) -> dict[str, Any]:
        own = self.own_timescales[rows]
        table: dict[str, Any] = {"process": np.arange(1, len(own) + 1)}
        table[in_unit("timescale", self.unit)] = own
        if self.errors is not None:
            interval = self.errors.timescales
            table["95% interval"] = _ranges(interval.lower[rows], interval.upper[rows])
        return table

    def _driven_timescales(self) -> dict[str, Any]:
        """The finite timescales with their periods. There are no brackets to put beside them."""
        chain = self.model.chain
        full = self.model.full
        frozen = int(chain.closed_classes.max())
        count = min(len(self.own_timescales) - frozen, _MOST_DRIVEN)
        table = self._own_columns(slice(frozen, frozen + max(count, 0)))
        if count < 1:
            return table
        periods = chain.periods(frozen + count)[frozen:]
        turns = np.isfinite(periods).any()
        if turns:
            table[in_unit("period", self.unit)] = periods
        if self.comparable:
            frozen = int(full.closed_classes.max())
            times, periods = timescales_and_periods(full, frozen + count)
            table["full chain"] = times[frozen:]
            if turns:
                table["its period"] = periods[frozen:]
        return table

    def rates(self) -> dict[str, Any]:
        """A row for each rate that is not zero, those with the most flux first."""
        chain = self.model.chain
        rates = np.array(chain.rates)
        source, target = np.nonzero(rates > 0)
        flux = chain.stationary[source] * rates[source, target]
        order = np.lexsort((-rates[source, target], -flux))[:_MOST_RATES]
        edges = source[order], target[order]
        per_unit = self.unit and f"1/{self.unit}"
        table: dict[str, Any] = {"from": edges[0], "to": edges[1]}
        table[in_unit("rate", per_unit)] = rates[edges]
        if self.errors is not None:
            interval = self.errors.rates
            table["95% interval"] = _ranges(interval.lower[edges], interval.upper[edges])
        table[in_unit("flux", per_unit)] = flux[order]
        return table

    @cached_property
    def pathways(self) -> Pathways:
        """The main pathways of the reaction: by number if they are between the macrostates."""
        assert self.flux is not None
        found = self.flux.pathways(most=_MOST_PATHS)
        chain = self.model.chain
        if has_own_names(self.model) or not np.array_equal(self.flux.labels, chain.labels):
            return found
        paths = tuple(chain.positions(path) for path in found.paths)
        return Pathways(paths, found.fluxes, found.total)

    def reaction(self) -> tuple[str, dict[str, Any]]:
        """A sentence on the reaction, and a row for each of its main pathways."""
        assert self.flux is not None
        rate = self.flux.rate
        if not rate:
            return "the source does not lead to the target", {}
        sentence = f"the reaction has a rate of {rate:.4g}"
        if self.unit:
            sentence += f" / {self.unit}"
        sentence += f", or one in {1 / rate:.4g} {self.unit}".rstrip()
        shares = [f"{share:.1%}" for share in self.pathways.shares]
        paths = [spelled(path, _LONGEST_PATH) for path in self.pathways.paths]
        return sentence, {"share": shares, "pathway": paths}
