"""The page that presents a coarse kinetic model, with the reasons to trust it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colsel._base.errors import InputError, NumericalError
from colsel._base.estimate import describe
from colsel.io.files import PathLike
from colsel.markov import Kinetics, Lumping, advise_k, implied_timescales, relaxation
from colsel.markov.build.trajectories import encode
from colsel.plots.figures import new_figure
from colsel.plots.findings import Findings
from colsel.plots.macrostates import plot_memberships
from colsel.plots.network import plot_network
from colsel.plots.page import Section, render_page, save_page
from colsel.plots.sets import plot_ck_test, plot_populations, plot_tree
from colsel.plots.validation import plot_advice, plot_implied_timescales, plot_relaxation

_PANEL = (5.6, 4.6)
_MOST_LEAVES = 100
"""A tree of more sets is too crowded to show anything."""
_LAG_DOUBLINGS = 4
"""Timescales are shown from this many halvings of the lag to as many doublings."""
_MOST_CURVES = 6


def plot_model(model: Any, coordinates: Any = None, *, flux: Any = None, unit: str = "") -> Any:
    """The picture that best shows a result of `lump`, `compress` or `learn_kinetics`.

    Sets that were found for a `start` are shown as their populations over time. Any other model is
    shown as its network, beside the states at their coordinates, or else the tree of merges.
    The arguments are those of `plot_network`.

    Examples:
        >>> import colsel
        >>> figure = plot_model(colsel.markov.lump(colsel.gallery.landscape(10, 3), 3))
    """
    has_start = getattr(model, "start", None) is not None
    if has_start and coordinates is None and flux is None:
        return plot_populations(model, unit=unit)
    return _overview(model, coordinates, flux, unit)


def _has_map(result: Any, coordinates: Any) -> bool:
    """Whether the states have places worth showing."""
    if isinstance(result, Kinetics) and result.centers.shape[1] > 1:
        return True
    return coordinates is not None or not isinstance(getattr(result, "model", result), Lumping)


def _has_tree(model: Any) -> bool:
    return (
        isinstance(model, Lumping)
        and bool(model.populations.all())
        and 2 < len(model.chain) <= _MOST_LEAVES
    )


def _overview(result: Any, coordinates: Any, flux: Any, unit: str) -> Any:
    model = getattr(result, "model", result)
    has_map = _has_map(result, coordinates)
    figure, axes = new_figure(1, 1 + (has_map or _has_tree(model)), _PANEL)
    plot_network(model, flux=flux, unit=unit, ax=axes[0])
    if has_map:
        plot_memberships(result, coordinates, ax=axes[1])
    elif _has_tree(model):
        plot_tree(model, unit=unit, ax=axes[1])
    return figure


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "."


@dataclass(frozen=True)
class Report:
    """The parts of a page. Each method gives a list of sections, which is empty if it has none.

    Attributes:
        result: The model, or the `Kinetics` that holds it.
        findings: What is known of it.
        coordinates: As for `plot_memberships`.
        trajectories: Those behind the chain, if any.
        options: Those that `compress` was given.
        dt: The time between frames, if the chain does not have it.
    """

    result: Any
    findings: Findings
    coordinates: Any = None
    trajectories: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    dt: float | None = None

    def html(self, title: str) -> str:
        """The page."""
        parts = [self._macrostates, self._pathways, self._test, self._timescales]
        if self.findings.lumped:
            parts += [self._populations, self._lags, self._rates, self._notes]
        else:
            parts += [self._relaxation, self._choice_of_k, self._lags, self._rates, self._notes]
        return render_page(title, [section for part in parts for section in part()])

    def _macrostates(self) -> list[Section]:
        findings = self.findings
        model = findings.model
        has_map = _has_map(self.result, self.coordinates)
        figures = []
        if len(model.chain) > 1:
            figures.append(_overview(self.result, self.coordinates, None, findings.unit))
        if has_map and _has_tree(model):
            figures.append(plot_tree(model, unit=findings.unit))

        if findings.lumped:
            text = [_sentence(line) for line in findings.headline() + findings.caveats()]
            if findings.error is not None:
                text[0] += (
                    " That is the share of the population that the coarse chain misplaces at the "
                    "worst time, after a start within one set, averaged over the sets."
                )
        else:
            text = findings.headline()
        caption = "In the network, macrostates that exchange quickly lie close together."
        if has_map:
            caption += " Each state has the colour of its macrostate; stars are representatives."
        if _has_tree(model):
            caption += " The tree shows which sets to merge first for a smaller model."
        if figures:
            text.append(caption)
        return [Section("Macrostates", text, findings.macrostates(), figures)]

    def _pathways(self) -> list[Section]:
        findings = self.findings
        if findings.flux is None:
            return []
        sentence, table = findings.reaction()
        if not table:
            return [Section("Pathways", _sentence(sentence))]
        text = _sentence(sentence) + " Arrows show the shares of its net flux."
        ax = new_figure(size=_PANEL)[1][0]
        figure = plot_network(findings.model, flux=findings.flux, ax=ax)
        return [Section("Pathways", text, table, [figure])]

    def _test(self) -> list[Section]:
        test = self.findings.test
        if test is None or len(test.labels) == 1:
            return []
        text = [
            _sentence(test.summary()),
            "This is the Chapman-Kolmogorov test. Lines are the model's forecasts, and dots are "
            "counted in the trajectories. Where they part, try a longer lag or more sets.",
        ]
        figure = plot_ck_test(test, unit=self.findings.unit)
        return [Section("Test against the trajectories", text, figures=[figure])]

    def _timescales(self) -> list[Section]:
        findings = self.findings
        table = findings.timescales()
        if not len(table["process"]):
            return []
        text = "These are the coarse chain's own timescales."
        if findings.brackets is not None:
            text += " Each of the full chain's lies within the bracket beside it."
        if findings.lumped and findings.model.set_aside:
            text += " The full chain's include those of the rare traps, which the sets leave out."
        return [Section("Timescales", text, table)]

    def _populations(self) -> list[Section]:
        """Only from a start that the user gave, or as the chain drains."""
        model = self.findings.model
        if model.start is None and model.populations.all():
            return []
        heading = "Populations over time"
        text = "The sets' populations after the start, as the coarse chain has them."
        try:
            figure = plot_populations(model, unit=self.findings.unit)
        except NumericalError as error:
            return [Section(heading, f"The full chain could not be propagated: {error}.")]
        return [Section(heading, text, figures=[figure])]

    def _relaxation(self) -> list[Section]:
        model = self.findings.model
        heading = "Reduced against full dynamics"
        try:
            curves = relaxation(model)
        except NumericalError as error:
            return [Section(heading, f"The full chain could not be propagated: {error}.")]
        text = (
            "Both start at equilibrium within one macrostate. Their populations differ by at most "
            f"{abs(curves.full - curves.reduced).max():.2g}."
        )
        if model.full.reversible:
            text += (
                " The bound needs no propagation of the full chain, and bites beyond the spectral "
                f"error, {describe(model.spectral_error)}."
            )
        return [Section(heading, text, figures=[plot_relaxation(curves)])]

    def _choice_of_k(self) -> list[Section]:
        model = self.findings.model
        k = len(model.chain)
        advice = advise_k(model.full, k + max(min(k, 20), 8), **{"rng": 0, **self.options})
        text = f"ε is the total timescale of what the model leaves out. Here {advice.summary()}."
        return [Section("Choice of k", text, figures=[plot_advice(advice, k=k)])]

    def _lags(self) -> list[Section]:
        if self.trajectories is None:
            return []
        model = self.findings.model
        dt = self.dt or model.full.dt or 1.0
        lag = model.full.lag or dt
        minus_one: Any = "state" if model.full.directory.search([-1])[0] >= 0 else "missing"
        longest = max(map(len, encode(self.trajectories, minus_one).codes))
        lags = np.ceil(lag / dt * 2.0 ** np.arange(-_LAG_DOUBLINGS, _LAG_DOUBLINGS + 1) - 1e-9)
        lags = lags[lags <= max(longest / 4, lag / dt + 0.5)]
        count = min(max(len(model.chain) - 1, 2), _MOST_CURVES)
        found = implied_timescales(
            self.trajectories,
            lags,
            count,
            dt=dt,
            minus_one=minus_one,
            reversible=model.full.reversible,
        )
        text = (
            "The trajectories behave as a Markov chain only at lags where these curves are level. "
            "No interval or bracket on this page covers the error of too short a lag."
        )
        figure = plot_implied_timescales(found, lag=lag, unit=self.findings.unit)
        return [Section("Choice of lag", text, figures=[figure])]

    def _rates(self) -> list[Section]:
        findings = self.findings
        table = findings.rates()
        shown = len(table["from"])
        if not shown:
            return []
        text = "The rates are never negative, and keep the sets' populations."
        if not findings.lumped:
            text = "The rates keep the mean first-passage times between picks exact."
        count = np.count_nonzero(findings.model.chain.rates > 0)
        if shown < count:
            text += f" These are the {shown} of {count:,} with most flux."
        return [Section("Rates", text, table)]

    def _notes(self) -> list[Section]:
        notes = self.findings.model.full.notes
        return [Section("How the input was read", notes)] if notes else []


def write_report(
    model: Any,
    path: PathLike,
    *,
    coordinates: Any = None,
    trajectories: Any = None,
    dt: float | None = None,
    unit: str = "",
    flux: Any = None,
    averages: Mapping[str, Any] | None = None,
    error_bars: bool = True,
    title: str = "A coarse kinetic model",
    weights: Any = None,
    include: Any = (),
    exclude: Any = (),
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    rng: Any = 0,
    progress: bool | None = None,
) -> None:
    """Write one self-contained HTML page on a result of `lump`, `compress` or `learn_kinetics`.

    For a result of `compress`, give the arguments from `weights` on as it was given them: they
    shape its curve of ε against k.

    Args:
        model: The result.
        path: The page, which is replaced only once it is complete.
        coordinates: As for `plot_memberships`.
        trajectories: The discrete trajectories behind the chain, for error bars, the test against
            them and a check of the lag. A result of `learn_kinetics` has its own.
        dt: The time between their frames; by default the one that the chain was estimated with.
        unit: The name of the unit of time, such as "ns".
        flux: From `reactive_flux` of the coarse or the full chain, to show its pathways.
        averages: Observables by name, each as for `Lumping.average`.
        error_bars: Whether to resample the trajectories and test the model on them.
        title: The page's heading.

    Examples:
        >>> import pathlib, tempfile
        >>> import colsel
        >>> model = colsel.markov.lump(colsel.gallery.landscape(10, 3), 3)
        >>> write_report(model, pathlib.Path(tempfile.mkdtemp(), "model.html"), unit="ns")
    """
    result = model
    if isinstance(result, Kinetics):
        model = result.model
        trajectories = list(result.trajectories)
        dt = result.dt
    if averages and not isinstance(model, Lumping):
        raise InputError("averages are taken over sets: give a model from lump")
    means = {name: model.average(values) for name, values in (averages or {}).items()}
    findings = Findings(model, unit, flux=flux, averages=means)
    if error_bars and trajectories is not None and findings.lumped:
        findings = findings.against(trajectories, dt=dt, rng=rng, progress=progress)

    options = {"weights": weights, "include": include, "exclude": exclude, "method": method}
    options |= {"scores": scores, "refine": refine, "rng": rng, "progress": progress}
    save_page(Report(result, findings, coordinates, trajectories, options, dt).html(title), path)
