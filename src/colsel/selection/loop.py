"""The one greedy loop: propose, eliminate, test for stopping."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

from colsel._base.arrays import Array, Indices, host_dtype
from colsel._base.checks import check_constraints, check_size
from colsel._base.errors import InputError
from colsel._base.estimate import Estimate
from colsel._base.progress import progress_bar
from colsel._base.protocols import PSDOperator, is_tiled
from colsel._base.threads import serial_blas
from colsel.selection import methods
from colsel.selection.guard import Guard
from colsel.selection.pool import ROUND
from colsel.selection.residual import IndefiniteError, Residual
from colsel.selection.rules import Listed, Request, Rule

StopReason: TypeAlias = Literal["k", "tol", "rank"]
REASONS = {"k": "reached k", "tol": "reached tol", "rank": "the rank ran out"}


class Options(TypedDict, total=False):
    """The keywords that every selection takes. `select` gives their meanings and defaults."""

    tol: float | None
    method: str
    scores: str
    refine: bool
    include: Any
    exclude: Any
    rng: Any
    progress: bool | None


@dataclass(frozen=True, eq=False)
class Selection:
    """Picks J with K ≈ FFᴴ. F[J] is lower triangular up to rounding.

    An included pick that the earlier ones span has a column of zeros in F.
    """

    indices: Indices
    factor: Array
    traces: NDArray[np.float64]
    """tr(K − FFᴴ) before any pick and after each."""
    stop_reason: StopReason
    residual: Residual
    """The loop's last state, which may be a few picks past a `tol`."""

    @property
    def errors(self) -> NDArray[np.float64]:
        """The trace error after each pick, relative to tr K."""
        return self.traces[1:] / (self.traces[0] or 1.0)

    @property
    def error(self) -> float:
        """The final trace error, relative to tr K."""
        total = float(self.traces[0]) or 1.0
        error, doubt = float(self.traces[-1]) / total, self.residual.standard_error() / total
        return Estimate(error, doubt) if doubt else error


def select(
    operator: PSDOperator,
    k: int | None = None,
    *,
    tol: float | None = None,
    method: str = "nuclear",
    scores: str = "auto",
    refine: bool = False,
    include: Any = (),
    exclude: Any = (),
    rng: Any = None,
    progress: bool | None = None,
    guard: Guard | None = None,
) -> Selection:
    """Pick `k` columns of `operator`, or as many as bring the relative trace error to `tol`.

    `method` names a module of `selection.methods`, and `scores` says how "nuclear" gets its
    scores. `refine` improves the picks by swaps. The `include`d picks come first and count in `k`.
    `rng` is a seed or a NumPy generator. `progress=None` shows a bar only for long work.
    `guard` replaces the pivot guard that suits the operator's precision.
    """
    check_size(k, tol, operator.n)
    include, exclude = check_constraints(include, exclude, operator.n, k)
    if scores != "auto" and scores not in operator.scores:
        raise InputError(
            f"scores={scores!r} does not suit this input; use 'auto' or one of {operator.scores}"
        )
    request = Request(
        None if k is None else k - len(include),
        tol,
        operator.scores[0] if scores == "auto" else scores,
        np.random.default_rng(rng),
    )
    make_rule = methods.find(method, operator, request).rule

    with (
        progress_bar(progress, k) as report,
        serial_blas() if is_tiled(operator) else nullcontext(),
    ):

        def run(guard: Guard, rule_for: Callable[[Residual], Rule]) -> Selection:
            capacity = k if k and tol is None else min(k or operator.n, ROUND)
            residual = _start(operator, capacity, guard, request.rng)
            residual.retire(exclude)
            included = Listed(residual, include, keep_dead=True)
            while proposal := included.propose(len(include)):
                residual.eliminate(proposal)
            return _run(residual, rule_for, k, tol, report)

        first = partial(run, rule_for=lambda residual: make_rule(residual, request))
        usual = Guard.of(host_dtype(operator.reference))
        selection = first(guard) if guard else _at_its_precision(first, usual)
        if refine:
            from colsel.selection.swaps import refined

            rerun = partial(run, selection.residual.guard)
            with suppress(IndefiniteError):  # the swapped picks magnify rounding errors
                selection = refined(selection, len(include), exclude, request.rng, rerun)
    return selection


def _at_its_precision(run: Callable[[Guard], Selection], guard: Guard) -> Selection:
    """Run a selection, with a coarser guard if the matrix proves to have been rounded.

    A matrix that came from text or from float32 has small negative eigenvalues, which greedy seeks
    out and magnifies. A badly conditioned `include` does the same to ordinary rounding errors.
    """
    passed, message = None, ""
    for trial in guard.and_coarser():
        try:
            if (selection := run(trial)).residual.is_nearly_definite():
                return selection
            passed = selection if trial is guard else passed
        except IndefiniteError as error:
            message = message or str(error)  # the error itself would keep the factor alive
    if passed is None:
        raise InputError(message)
    return passed


def _start(
    operator: PSDOperator, capacity: int, guard: Guard, rng: np.random.Generator
) -> Residual:
    diagonal = operator.diagonal()
    if diagonal is not None:
        return Residual(operator, diagonal, capacity, guard)
    from colsel.selection.traced import probed_residual

    return probed_residual(operator, capacity, guard, rng)


def _run(
    residual: Residual,
    rule_for: Callable[[Residual], Rule],
    k: int | None,
    tol: float | None,
    report: Callable[[int], None],
) -> Selection:
    fixed, limit, rule = len(residual.picks), k or residual.n, None

    def target() -> float:
        """The trace to get under. An estimated one must do so by three standard errors."""
        if tol is None:
            return -math.inf
        return tol * residual.traces[0] - 3 * residual.standard_error()

    while len(residual.picks) < limit and not (residual.picks and residual.traces[-1] <= target()):
        rule = rule or rule_for(residual)
        proposal = rule.propose(limit - len(residual.picks))
        if proposal is None:
            break
        if len(proposal.indices):
            residual.eliminate(proposal)
        report(len(residual.picks))

    traces, count = np.array(residual.traces), len(residual.picks)
    reason: StopReason = "k" if count == k else "rank"
    if count and traces[-1] <= target():
        count, reason = max(fixed, 1 + int(np.argmax(traces[1:] <= target()))), "tol"
    indices = np.array(residual.picks[:count], np.intp)
    return Selection(indices, residual.factor[:, :count], traces[: count + 1], reason, residual)
