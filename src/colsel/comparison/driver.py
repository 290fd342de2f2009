"""Run and time the methods, and measure their errors in batches."""

import copy
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from colsel._base import progress as bars
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.comparison.bounds import PREDICTED, dpp_errors, greedy_error, predicted_errors
from colsel.comparison.diagnostics import check_reach, describe_spectrum
from colsel.comparison.figures import NORMS, Errors, Problem, Spectrum
from colsel.comparison.methods import DEFAULT, Method, parse_methods
from colsel.comparison.problems import make_problem
from colsel.comparison.result import Comparison
from colsel.decompositions.sketching import check_rank

_BATCH_ENTRIES = 2**25
"""Runs wait, to share passes over the matrix, until they hold 256 MB."""
_BATCH_RUNS = 128
"""A wider block would gain nothing from sharing a pass."""


@dataclass
class _Outcome:
    """One method's approximations for some sizes, and the trials that they stand for."""

    method: Method
    ks: Sequence[int]
    trials: Sequence[int]
    seconds: Floats
    approximation: Any
    errors: Errors | None = None


def _timed_run(
    problem: Problem, method: Method, ks: Sequence[int], rng: np.random.Generator
) -> tuple[Any, Floats]:
    """A run to the last k, and its share of the time up to each, by when its picks were made."""
    before, counts, times = problem.prepare(method, ks[-1], rng), [0], [0.0]

    def stamp(done: int) -> None:
        if done > counts[-1]:
            counts.append(done)
            times.append(time.perf_counter() - start)

    token, start = bars.listener.set(stamp), time.perf_counter()
    try:
        run = problem.run(method, ks[-1], rng)
    finally:
        bars.listener.reset(token)
    total = time.perf_counter() - start
    shares = (
        np.interp(ks, counts, times) / times[-1] if counts[-1] == ks[-1] else np.divide(ks, ks[-1])
    )
    return run, before + total * shares


def _warm_run(
    problem: Problem, method: Method, ks: Sequence[int], rng: np.random.Generator
) -> tuple[Any, Floats]:
    """`_timed_run`, which is timed again if loading its code may have taken much of the time."""
    modules, twin = set(sys.modules), copy.deepcopy(rng)
    run, seconds = _timed_run(problem, method, ks, rng)
    loaded = set(sys.modules) - modules
    if loaded and method.function is None and (seconds[-1] < 1 or "numba" in loaded):
        return _timed_run(problem, method, ks, twin)
    return run, seconds


def _state(rng: np.random.Generator) -> Any:
    return rng.bit_generator.state, getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)


def _outcomes(
    problem: Problem, method: Method, ks: Sequence[int], trials: int, rng: np.random.Generator
) -> Iterator[_Outcome]:
    """The trials of one run to the last of `ks`. One that draws no random number serves for all."""
    for trial in range(trials):
        state = _state(rng)
        run, seconds = (_timed_run if trial else _warm_run)(problem, method, ks, rng)
        fixed = not trial and method.function is None and _state(rng) == state
        served = range(trials) if fixed else [trial]
        for part in [slice(None)] if method.plain else [slice(i, i + 1) for i in range(len(ks))]:
            start = time.perf_counter()
            made = problem.finish(run, method, ks[part])
            yield _Outcome(
                method, ks[part], served, seconds[part] + time.perf_counter() - start, made
            )
        if fixed:
            return


def _measured(
    problem: Problem, outcomes: Iterator[_Outcome], norms: Sequence[str]
) -> Iterator[_Outcome]:
    batch: list[_Outcome] = []
    shared = "spectral" in norms and problem.kind == "psd"

    def flush() -> Iterator[_Outcome]:
        found = problem.measure([outcome.approximation for outcome in batch], norms)
        for outcome, errors in zip(batch, found, strict=True):
            outcome.approximation, outcome.errors = None, errors
        yield from batch
        batch.clear()

    for outcome in outcomes:
        batch.append(outcome)
        entries = sum(waiting.approximation.entries for waiting in batch)
        if not shared or entries > _BATCH_ENTRIES or len(batch) == _BATCH_RUNS:
            yield from flush()
    yield from flush()


def _table(
    problem: Problem, spectrum: Spectrum, outcomes: Sequence[_Outcome], norms: Sequence[str]
) -> pd.DataFrame:
    rows = [(outcome, trial) for outcome in outcomes for trial in outcome.trials]
    table: dict[str, Any] = {
        "method": [outcome.method.label for outcome, _ in rows for _ in outcome.ks],
        "k": np.concatenate([outcome.ks for outcome, _ in rows]),
        "trial": [trial for outcome, trial in rows for _ in outcome.ks],
        "seconds": np.concatenate([outcome.seconds for outcome, _ in rows]),
    }
    rank = outcomes[0].method.rank
    ranks = (table["k"] if rank is None else np.full_like(table["k"], rank)) - problem.least
    ratios, doubts, estimated = {}, {}, np.zeros(len(ranks), bool)
    for norm in norms:
        errors = np.hstack([outcome.errors[norm] for outcome, _ in rows if outcome.errors])
        best = spectrum.best[norm]
        resolved = best[0, ranks] > 100 * problem.eps * best[0, 0]
        table[norm], doubts[f"{norm}_standard_error"] = errors / problem.scale
        ratios[f"{norm}_ratio"] = errors[0] / np.where(resolved, best[0, ranks], np.nan)
        estimated |= (errors[1] > 0) | (best[1, ranks] > 0)
    frame = pd.DataFrame(
        table | ratios | {"estimated": estimated} | (doubts if estimated.any() else {})
    )
    order = np.lexsort((frame["trial"], frame["k"], pd.factorize(frame["method"])[0]))
    return frame.iloc[order].reset_index(drop=True)


def _bounds(
    problem: Problem, spectrum: Spectrum, ks: Sequence[int], norms: Sequence[str]
) -> pd.DataFrame:
    best, ranks = spectrum.best, np.subtract(ks, problem.least)
    power, norm = (2, "frobenius") if problem.kind == "general" else (1, "trace")
    values, last = spectrum.values**power, best[norm].shape[1] - 1
    rest = 0.0 if len(values) == spectrum.size else best[norm][0, last] ** power
    dpp = dpp_errors(values[:last] if rest else values, rest, spectrum.size, last, problem.least)
    greedy = np.array([math.nan if problem.least else greedy_error(dpp, k) for k in ks])
    table = {f"best_{name}": best[name][0, ranks] / problem.scale for name in norms}
    table["dpp"] = np.where(np.isnan(best[norm][0, ranks]), np.nan, dpp[ranks])
    table |= {"dpp": table["dpp"] ** (1 / power) / problem.scale}
    table |= {"greedy": greedy ** (1 / power) / problem.scale}
    estimated = np.any([best[name][1, ranks] > 0 for name in {*norms, norm}], axis=0)
    doubts = {f"best_{name}_standard_error": best[name][1, ranks] / problem.scale for name in norms}
    return pd.DataFrame(
        {"k": ks} | table | {"estimated": estimated} | (doubts if estimated.any() else {})
    )


def _predictions(
    problem: Problem, spectrum: Spectrum, methods: Sequence[Method], ks: Sequence[int]
) -> pd.DataFrame:
    """For the comparison's rank, or else for the rank that predicts the least error."""
    best, rows = np.array([spectrum.best[norm][0] for norm in NORMS]).T / problem.scale, []
    for method in methods:
        if (
            problem.kind != "psd"
            or method.name not in PREDICTED
            or not method.plain
            or method.refine
        ):
            continue
        for k in ks:
            own = [k] if method.name == "leverage" else range(1, k + 1)
            ranks = own if method.rank is None else [method.rank]
            found = [predicted_errors(method.name, problem.n, k, r, best[r]) for r in ranks]
            if not np.isnan(least := np.fmin.reduce(found)).all():
                rows.append((method.label, k, *least))
    return pd.DataFrame(rows, columns=["method", "k", *NORMS])


def _check_norms(norms: Any) -> list[str]:
    given = [norms] if isinstance(norms, str) else list(norms)
    if not given or not set(given) <= set(NORMS):
        raise InputError(f"norms must be some of {', '.join(NORMS)}, not {norms!r}")
    return [norm for norm in NORMS if norm in given]


def compare(
    A: Any,
    ks: Any,
    methods: Any = DEFAULT,
    trials: int = 5,
    *,
    norms: str | Sequence[str] = NORMS,
    rank: int | None = None,
    kind: str = "auto",
    estimate: bool | None = None,
    nested: bool = True,
    rng: Any = None,
    progress: bool | None = None,
) -> Comparison:
    """Measure the errors and run times of several methods on `A`, for several numbers of columns.

    Args:
        A: A positive semidefinite matrix, `Kernel` or `Operator`, approximated as by `nystrom`;
            any other matrix or `LinearOperator`, as by `cx`; or a `Chain`, as by `compress`.
        ks: The numbers of columns or states.
        methods: Any `method` of `nystrom` or `sketch_nystrom`, each followed by modifiers:
            "+refine"; "+exact", "+sampled" or "+sketched" scores; "+replace" or "+distinct" draws;
            the "+pinched" or "+prolonged" form; "+cut" or "+cut_core" to `rank`; and "+cur" for a
            general matrix. A function `f(A, k, rng)` that returns picks is a method too, and a
            dict gives the methods labels.
        trials: How often to run each method. One that draws no random number runs once, and its
            figures are repeated.
        norms: Which of "spectral", "frobenius" and "trace" to measure. The norm that selection
            minimizes is almost free: "frobenius" for a general matrix, and otherwise "trace".
        rank: The target rank of the Nyström Bestiary. Every ratio is then to the best
            approximation of this rank, and leverage sampling draws by its scores, with replacement.
        kind: "psd", "general" or "chain". "auto" takes a stored matrix as "psd" if it is Hermitian
            and a short search finds no negative eigenvalue.
        estimate: Whether to estimate the norms that need all of a `Kernel` or an operator, all the
            singular values of a general matrix, or all the modes of a chain. By default they are
            estimated where the input is large.
        nested: A method whose first picks are those for a smaller k runs once for all k, and its
            time is shared out by when the picks were made. False runs and times each k afresh.
        rng: A seed or a NumPy generator.
        progress: Show a bar. By default one appears on a terminal once work runs long.

    Examples:
        >>> import colsel
        >>> K = colsel.gallery.hilbert(50)
        >>> found = colsel.compare(K, [2, 4], ["nuclear", "uniform"], rng=0)
        >>> found.smallest_k(0.1)["method"][0]
        'nuclear'
    """
    rng, norms = np.random.default_rng(rng), _check_norms(norms)
    check_rank(0 if trials is None else trials, 10**6, "trials")
    chosen, problem = parse_methods(methods, rank), make_problem(A, kind, estimate, rng)
    sizes = np.ravel(sorted(ks) if isinstance(ks, set | Iterator) else ks).tolist()
    if not sizes:
        raise InputError("ks is empty: give the numbers of columns to compare")
    for k in sizes:
        check_reach(problem, k)
    check_rank(rank, problem.most, "rank")
    check_reach(problem, rank or sizes[0])
    for method in chosen:
        problem.check(method)
    sizes = sorted(set(sizes))
    spectrum = problem.spectrum(max(sizes[-1], rank or 0) - problem.least, norms)

    def run_all(report: Any) -> Iterator[_Outcome]:
        done = 0
        for method, generator in zip(chosen, rng.spawn(len(chosen)), strict=True):
            for part in [sizes] if nested and method.nested else [[k] for k in sizes]:
                for outcome in _outcomes(problem, method, part, trials, generator):
                    yield outcome
                    report(done := done + len(outcome.ks) * len(outcome.trials))

    with bars.progress_bar(progress, len(chosen) * len(sizes) * trials, "result") as report:
        outcomes = list(_measured(problem, run_all(report), norms))
    totals = {norm: spectrum.best[norm][:, 0] / problem.scale for norm in norms}
    return Comparison(
        _table(problem, spectrum, outcomes, norms),
        _bounds(problem, spectrum, sizes, norms),
        _predictions(problem, spectrum, chosen, sizes),
        describe_spectrum(problem, spectrum, rank or sizes[-1]),
        {norm: Estimate(*total) if total[1] else float(total[0]) for norm, total in totals.items()},
        problem.kind,
        rank,
    )
