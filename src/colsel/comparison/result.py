"""The result of a comparison, and the tables that are derived from it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from colsel._base.errors import InputError
from colsel.comparison.diagnostics import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = {"psd": "positive semidefinite matrix", "general": "general matrix", "chain": "chain"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The errors and run times of several methods on one input. `print` it for a summary.

    Attributes:
        table: One row for each `method`, `k` and `trial`. It has the `seconds`; the absolute
            errors `spectral`, `frobenius` and `trace`; each one's `_ratio` to the best possible,
            which is NaN where that is lost in rounding errors; and whether any figure of the row
            is `estimated`. If one is, each error has a `_standard_error` too.
        bounds: One row for each `k`. `best_spectral`, `best_frobenius` and `best_trace` are the
            least errors of any approximation of rank k. `dpp` bounds the mean error of k-DPP
            sampling, and `greedy` that of nuclear selection with exact scores; both are in `norm`.
            Where a row is `estimated`, the bounds rest on the estimates.
        predictions: The Bestiary's predicted errors for the plain Nyström form of its sketches.
        diagnostics: Of the input, at `rank` or else at the largest k.
        totals: The input's own size in each norm that was measured.
        kind: "psd", "general" or "chain".
        rank: The rank that the ratios refer to, or None if it is each row's own k.
    """

    table: pd.DataFrame
    bounds: pd.DataFrame
    predictions: pd.DataFrame
    diagnostics: Diagnostics
    totals: dict[str, float]
    kind: str
    rank: int | None = None

    def __repr__(self) -> str:
        methods, ks, trials = (self.table[name].nunique() for name in ("method", "k", "trial"))
        return f"Comparison({methods} methods, {ks} sizes, {trials} trials, {_KINDS[self.kind]})"

    @property
    def norm(self) -> str:
        """The norm that selection minimizes: "frobenius" for a general matrix, else "trace"."""
        return "frobenius" if self.kind == "general" else "trace"

    def pick_norm(self, norm: str | None = None) -> str:
        """`norm` if it was measured; by default the one that selection minimizes."""
        if norm is None:
            return self.norm if self.norm in self.totals else next(iter(self.totals))
        if norm not in self.totals:
            raise InputError(f"the {norm!r} norm was not measured, only {', '.join(self.totals)}")
        return norm

    def summary(self) -> pd.DataFrame:
        """One row for each method and k, with the bounds and predictions beside it.

        Each time, error and ratio has its `_min`, `_mean` and `_max` over the trials.
        """
        groups = self.table.groupby(["method", "k"], sort=False)
        names = ["seconds", *self.totals, *(f"{norm}_ratio" for norm in self.totals)]
        found = {how: groups[[*names, "estimated"]].agg(how) for how in ("min", "mean", "max")}
        columns = dict(found["max"].index.to_frame(index=False).items())
        columns |= {f"{name}_{how}": found[how][name].array for name in names for how in found}
        columns["estimated"] = found["max"]["estimated"].array

        # Each row gets the bounds for its k.
        rows = self.bounds["k"].searchsorted(columns["k"])
        bounds = self.bounds.drop(columns=["k", "estimated"])
        summary = pd.DataFrame(columns | {name: x.array[rows] for name, x in bounds.items()})
        if len(self.predictions):
            predicted = self.predictions.set_index(["method", "k"]).add_prefix("predicted_")
            summary = summary.join(predicted, ["method", "k"])
        return summary

    def smallest_k(self, tol: float, norm: str | None = None) -> pd.DataFrame:
        """For each method, the least k compared whose mean error, over the input's norm, is ≤ tol.

        The methods that get there come first: by k, then by error. The others have no k.
        """
        norm = self.pick_norm(norm)
        if not tol >= 0:
            raise InputError(f"tol must be a number that is not negative, not {tol!r}")
        means = self.table.groupby(["method", "k"], sort=False)[[norm, "seconds"]].mean()
        means = means.rename(columns={norm: "error"}).reset_index()
        means["error"] /= self.totals[norm] or 1.0
        reached = means[means["error"] <= tol].drop_duplicates("method")
        found = means[["method"]].drop_duplicates().merge(reached, "left", "method")
        return found.astype({"k": "Int64"}).sort_values(["k", "error"], ignore_index=True)

    def digest(self) -> pd.DataFrame:
        """The mean figures as text. An estimated error has a ~ in front."""
        groups = self.table.groupby(["k", "method"], sort=False)
        digest = pd.DataFrame({"seconds": groups["seconds"].mean().map("{:.2g}".format)})
        for norm in self.totals:
            doubted = f"{norm}_standard_error"
            doubts = groups[doubted].max() if doubted in self.table else groups[norm].max() * 0
            mark = doubts.map(lambda doubt: "~" if doubt > 0 else "")
            digest[norm] = mark + groups[norm].mean().map("{:.4g}".format)
            spans = groups[f"{norm}_ratio"].agg(["mean", "min", "max"]).itertuples(index=False)
            digest[f"{norm} / best"] = [_span(*span) for span in spans]
        return digest.reset_index().sort_values("k", kind="stable", ignore_index=True)

    @property
    def legend(self) -> str:
        """What the digest shows."""
        count = self.table["trial"].nunique()
        trials = f"{count} trials" if count > 1 else f"{count} trial"
        text = (
            f"A {_KINDS[self.kind]}. Mean errors of {trials}, and over those of the best "
            f"rank-{self.rank or 'k'} approximation (least to most)."
        )
        if self.table["estimated"].any():
            text += " Errors with a ~ are estimates."
        if self.bounds["estimated"].any():
            text += " The best errors are estimates."
        return text

    def __str__(self) -> str:
        return f"{self.legend}\n{self.digest().to_string(index=False)}\n{self.diagnostics}"

    def plot(self, norm: str | None = None) -> "Figure":
        """Error against k, time against k, error against time, the spectrum and the leverage."""
        from colsel.plots.comparison import plot_comparison

        return plot_comparison(self, norm)

    def csv_columns(self, field: str | None) -> dict[str, Any] | None:
        """Lets `colsel.io.export_csv` write the summary as the field "summary"."""
        return dict(self.summary().items()) if field == "summary" else None


def _span(mean: float, least: float, most: float) -> str:
    if pd.isna(mean):
        return "-"
    if most > least * 1.0001:  # they differ in the digits shown
        return f"{mean:#.4g} ({least:#.4g} to {most:#.4g})"
    return f"{mean:#.4g}"
