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
    before = problem.prepare(method, ks[-1], rng)
    counts = [0]
    times = [0.0]

    def stamp(done: int) -> None:
        if done > counts[-1]:
            counts.append(done)
            times.append(time.perf_counter() - start)

    token = bars.listener.set(stamp)
    start = time.perf_counter()
    try:
        run = problem.run(method, ks[-1], rng)
    finally:
        bars.listener.reset(token)
    total = time.perf_counter() - start

    # A method that does not report its picks is taken to make them at an even pace.
    shares = np.divide(ks, ks[-1])
    if counts[-1] == ks[-1]:
        shares = np.interp(ks, counts, times) / times[-1]
    return run, before + total * shares


def _warm_run(
    problem: Problem, method: Method, ks: Sequence[int], rng: np.random.Generator
) -> tuple[Any, Floats]:
    """`_timed_run`, which is timed again if loading its code may have taken much of the time."""
    modules = set(sys.modules)
    twin = copy.deepcopy(rng)
    run, seconds = _timed_run(problem, method, ks, rng)
    loaded = set(sys.modules) - modules
    if loaded and method.function is None and (seconds[-1] < 1 or "numba" in loaded):
        return _timed_run(problem, method, ks, twin)
    return run, seconds


def _state(rng: np.random.Generator) -> Any:
    """What changes if `rng` draws a number or spawns a generator."""
    return rng.bit_generator.state, getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)


def _outcomes(
    problem: Problem, method: Method, ks: Sequence[int], trials: int, rng: np.random.Generator
) -> Iterator[_Outcome]:
    """The trials of one run to the last of `ks`. One that draws no random number serves for all."""
    # A plain run holds the approximations for all its sizes. Any other is finished for each.
    parts = [slice(None)]
    if not method.plain:
        parts = [slice(i, i + 1) for i in range(len(ks))]

    for trial in range(trials):
        state = _state(rng)
        timed = _timed_run if trial else _warm_run
        run, seconds = timed(problem, method, ks, rng)
        fixed = not trial and method.function is None and _state(rng) == state
        served = range(trials) if fixed else [trial]
        for part in parts:
            start = time.perf_counter()
            made = problem.finish(run, method, ks[part])
            finishing = time.perf_counter() - start
            yield _Outcome(method, ks[part], served, seconds[part] + finishing, made)
        if fixed:
            return


def _measured(
    problem: Problem, outcomes: Iterator[_Outcome], norms: Sequence[str]
) -> Iterator[_Outcome]:
    """The outcomes with their errors. They wait for each other where that saves passes."""
    batch: list[_Outcome] = []
    shared = "spectral" in norms and problem.kind == "psd"

    def flush() -> Iterator[_Outcome]:
        found = problem.measure([outcome.approximation for outcome in batch], norms)
        for outcome, errors in zip(batch, found, strict=True):
            outcome.errors = errors
            outcome.approximation = None  # frees its memory
        yield from batch
        batch.clear()

    for outcome in outcomes:
        batch.append(outcome)
        entries = sum(waiting.approximation.entries for waiting in batch)
        if not shared or entries > _BATCH_ENTRIES or len(batch) == _BATCH_RUNS:
            yield from flush()
    yield from flush()


def _frame(columns: dict[str, Any], estimated: Any, doubts: dict[str, Floats]) -> pd.DataFrame:
    """The `columns`, which rows are `estimated`, and the standard errors if any is."""
    columns = columns | {"estimated": estimated}
    if estimated.any():
        columns |= doubts
    return pd.DataFrame(columns)


def _table(
    problem: Problem, spectrum: Spectrum, outcomes: Sequence[_Outcome], norms: Sequence[str]
) -> pd.DataFrame:
    """`Comparison.table`."""
    rows = [(outcome, trial) for outcome in outcomes for trial in outcome.trials]
    table: dict[str, Any] = {
        "method": [outcome.method.label for outcome, _ in rows for _ in outcome.ks],
        "k": np.concatenate([outcome.ks for outcome, _ in rows]),
        "trial": [trial for outcome, trial in rows for _ in outcome.ks],
        "seconds": np.concatenate([outcome.seconds for outcome, _ in rows]),
    }

    # The rank of the best approximation that each row is set against.
    rank = outcomes[0].method.rank
    ranks = table["k"] if rank is None else np.full_like(table["k"], rank)
    ranks = ranks - problem.least

    ratios = {}
    doubts = {}
    estimated = np.zeros(len(ranks), bool)
    for norm in norms:
        errors = np.hstack([outcome.errors[norm] for outcome, _ in rows if outcome.errors])
        best = spectrum.best[norm]
        resolved = best[0, ranks] > 100 * problem.eps * best[0, 0]
        table[norm] = errors[0] / problem.scale
        doubts[f"{norm}_standard_error"] = errors[1] / problem.scale
        ratios[f"{norm}_ratio"] = errors[0] / np.where(resolved, best[0, ranks], np.nan)
        estimated |= (errors[1] > 0) | (best[1, ranks] > 0)

    frame = _frame(table | ratios, estimated, doubts)
    order = np.lexsort((frame["trial"], frame["k"], pd.factorize(frame["method"])[0]))
    return frame.iloc[order].reset_index(drop=True)


def _bounds(
    problem: Problem, spectrum: Spectrum, ks: Sequence[int], norms: Sequence[str]
) -> pd.DataFrame:
    """`Comparison.bounds`."""
    best = spectrum.best
    ranks = np.subtract(ks, problem.least)

    # The theory is for the trace. That of AᴴA is the squared Frobenius norm of a general A.
    norm = "frobenius" if problem.kind == "general" else "trace"
    power = 2 if problem.kind == "general" else 1
    values = spectrum.values**power
    last = best[norm].shape[1] - 1
    rest = 0.0
    if len(values) != spectrum.size:
        rest = best[norm][0, last] ** power
    if rest:
        values = values[:last]
    dpp = dpp_errors(values, rest, spectrum.size, last, problem.least)
    greedy = np.full(len(ks), math.nan)
    if not problem.least:
        greedy = np.array([greedy_error(dpp, k) for k in ks])
    dpp = np.where(np.isnan(best[norm][0, ranks]), np.nan, dpp[ranks])

    table: dict[str, Any] = {"k": ks}
    doubts = {}
    for name in norms:
        table[f"best_{name}"] = best[name][0, ranks] / problem.scale
        doubts[f"best_{name}_standard_error"] = best[name][1, ranks] / problem.scale
    table["dpp"] = dpp ** (1 / power) / problem.scale
    table["greedy"] = greedy ** (1 / power) / problem.scale
    estimated = np.any([best[name][1, ranks] > 0 for name in {*norms, norm}], axis=0)
    return _frame(table, estimated, doubts)


def _predictions(
    problem: Problem, spectrum: Spectrum, methods: Sequence[Method], ks: Sequence[int]
) -> pd.DataFrame:
    """For the comparison's rank, or else for the rank that predicts the least error."""
    best = np.array([spectrum.best[norm][0] for norm in NORMS]).T / problem.scale
    rows = []
    for method in methods:
        covered = method.name in PREDICTED and method.plain and not method.refine
        if problem.kind != "psd" or not covered:
            continue
        for k in ks:
            ranks: Sequence[int] = range(1, k + 1)
            if method.rank is not None or method.name == "leverage":  # its scores fix the rank
                ranks = [method.rank or k]
            found = [predicted_errors(method.name, problem.n, k, r, best[r]) for r in ranks]
            least = np.fmin.reduce(found)
            if not np.isnan(least).all():
                rows.append((method.label, k, *least))
    return pd.DataFrame(rows, columns=["method", "k", *NORMS])


def _check_norms(norms: Any) -> list[str]:
    given = [norms] if isinstance(norms, str) else list(norms)
    if not given or not set(given) <= set(NORMS):
        raise InputError(f"norms must be some of {', '.join(NORMS)}, not {norms!r}")
    return [norm for norm in NORMS if norm in given]


def _check_sizes(problem: Problem, ks: Any) -> list[int]:
    """The numbers of columns, as they were given."""
    if isinstance(ks, set | Iterator):
        ks = sorted(ks)
    sizes = np.ravel(ks).tolist()
    if not sizes:
        raise InputError("ks is empty: give the numbers of columns to compare")
    for k in sizes:
        check_reach(problem, k)
    return sizes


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
    rng = np.random.default_rng(rng)
    norms = _check_norms(norms)
    check_rank(0 if trials is None else trials, 10**6, "trials")
    chosen = parse_methods(methods, rank)
    problem = make_problem(A, kind, estimate, rng)
    sizes = _check_sizes(problem, ks)
    check_rank(rank, problem.most, "rank")
    check_reach(problem, rank or sizes[0])
    for method in chosen:
        problem.check(method)
    sizes = sorted(set(sizes))
    spectrum = problem.spectrum(max(sizes[-1], rank or 0) - problem.least, norms)

    def run_all(report: Any) -> Iterator[_Outcome]:
        done = 0
        for method, generator in zip(chosen, rng.spawn(len(chosen)), strict=True):
            parts = [sizes] if nested and method.nested else [[k] for k in sizes]
            for part in parts:
                for outcome in _outcomes(problem, method, part, trials, generator):
                    yield outcome
                    done += len(outcome.ks) * len(outcome.trials)
                    report(done)

    with bars.progress_bar(progress, len(chosen) * len(sizes) * trials, "result") as report:
        outcomes = list(_measured(problem, run_all(report), norms))

    # The input's own norms are the errors of rank 0.
    totals = {}
    for norm in norms:
        total, doubt = spectrum.best[norm][:, 0] / problem.scale
        totals[norm] = Estimate(total, doubt) if doubt else float(total)
    return Comparison(
        _table(problem, spectrum, outcomes, norms),
        _bounds(problem, spectrum, sizes, norms),
        _predictions(problem, spectrum, chosen, sizes),
        describe_spectrum(problem, spectrum, rank or sizes[-1]),
        totals,
        problem.kind,
        rank,
    )
