"""What `colsel markov` gives of a model: its summary, its figures for JSON, and its tables."""

from typing import Any

import numpy as np

from colsel._base.estimate import describe
from colsel.cli._states import find_macrostates
from colsel.plots.findings import Findings, percent

_MOST_ROWS = 20
_MOST_TIMESCALES = 5


def _aligned(table: dict[str, Any], most: int) -> list[str]:
    """The first rows of a table. Each column is set to the right, but for a last one of names."""
    columns = []
    for heading, values in table.items():
        cells = [heading.strip()]
        for value in list(values)[:most]:
            cells.append(describe(float(value)) if isinstance(value, float) else str(value))
        width = max(map(len, cells))
        if heading in ("label", "name", "representative", "pathway"):
            columns.append(cells)
        else:
            columns.append([cell.rjust(width) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def summary_lines(findings: Findings) -> list[str]:
    """The macrostates first, then the reasons to trust them."""
    advice = 'weights="population"', "--weights population"
    lines = [line.replace(*advice) for line in findings.headline()]
    lines += ["", *_aligned(findings.macrostates(), _MOST_ROWS)]
    k = len(findings.model.chain)
    if k > _MOST_ROWS:
        lines.append(f"… and {k - _MOST_ROWS} more: --out FILE.csv lists all")
    timescales = findings.timescales() if findings.lumped else {}
    if len(timescales.get("process", ())):
        lines += ["", *_aligned(timescales, _MOST_TIMESCALES)]
    if findings.flux is not None:
        sentence, pathways = findings.reaction()
        lines += ["", sentence, *_aligned(pathways, _MOST_ROWS)]

    remarks = findings.caveats()
    if findings.test is not None:
        remarks.insert(0, f"against the trajectories {findings.test.summary()}")
    if remarks:
        lines += ["", *remarks]
    return lines


def json_figures(findings: Findings) -> dict[str, Any]:
    """The same figures, by name."""
    model = findings.model
    data = {
        "model": "sets" if findings.lumped else "induced",
        "indices": model.indices,
        "labels": model.labels,
        "error": findings.error,
        "n": len(model.full),
        "lag": model.full.lag,
        "time_unit": findings.unit or None,
        "reversible": model.full.reversible,
        "populations": model.chain.stationary,
        "rates": model.chain.rates,
        "dropped_states": model.full.dropped_states,
        "dropped_frames": model.full.dropped_frames,
        "mismatch": model.full.mismatch,
    }
    if findings.lumped:
        data["names"] = model.chain.labels
        data["lifetimes"] = model.lifetimes
        data["states"] = np.bincount(model.assignments)
        data["set_aside"] = model.set_aside
        data["min_population"] = model.min_population
    else:
        data |= {name: getattr(model, name) for name in ("spectral_error", "errors", "stop_reason")}
    if len(model.chain) > 1:
        data["timescales"] = {"coarse": findings.own_timescales}
    if findings.brackets is not None:
        ends = ("lower", "upper", "resolved")
        data["timescales"] |= {name: getattr(findings.brackets, name) for name in ends}
    if findings.averages:
        data["averages"] = dict(findings.averages)

    errors = findings.errors
    if errors is not None:
        data["visits"] = errors.visits
        names = ("timescales", "populations", "lifetimes", "rates")
        data["intervals"] = {name: vars(getattr(errors, name)) for name in names}
    test = findings.test
    if test is not None:
        data["ck_test"] = {"error": test.error, "excess": test.excess, "passed": test.passed}
    flux = findings.flux
    if flux is not None:
        data["reaction"] = {"rate": flux.rate, "total": flux.total, "net": flux.net}
        data["reaction"] |= {"paths": findings.pathways.paths, "shares": findings.pathways.shares}
    return data


def frame_table(model: Any, runs: Any) -> dict[str, Any]:
    """A row for each frame. Its macrostate is empty if it has none."""
    marks = model.transform(runs)
    lengths = [len(run) for run in marks]
    return {
        "trajectory": np.repeat(np.arange(len(marks)), lengths),
        "frame": np.concatenate([np.arange(length) for length in lengths]),
        "macrostate": np.ma.concatenate(marks).tolist(),
    }


def fate_figures(model: Any, terminal: str | None) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Each state's fates as a table; and those from the start, as a line and for JSON."""
    chosen = None
    if terminal:
        chosen = model.chain.labels[find_macrostates(terminal, model, "--terminal")]
    sets, chances = model.fates(chosen)
    table = {"state": model.full.labels, "macrostate": model.assignments}
    table |= {f"to {a}": column for a, column in zip(sets, chances.T, strict=True)}

    origin = "an even start"
    shares = chances.mean(axis=0)
    if model.start is not None:
        origin = "the start"
        shares = model.start @ chances
    ends = [f"{percent(share)} in set {a}" for a, share in zip(sets, shares, strict=True)]
    return table, f"from {origin}, walks end {', '.join(ends)}", {"sets": sets, "shares": shares}
