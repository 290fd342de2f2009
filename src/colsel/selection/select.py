"""Select columns of a positive semidefinite operator: plan, run, and refine."""

from contextlib import nullcontext
from dataclasses import replace

from colsel._base.progress import progress_bar
from colsel._base.threads import serial_blas
from colsel.operators.protocols import PSDOperator
from colsel.selection import registry
from colsel.selection.loop import log
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.request import Request
from colsel.selection.run import Selection, run_at_its_precision
from colsel.selection.swaps import better_of, refined


def select(operator: PSDOperator, request: Request, plan: Plan | None = None) -> Selection:
    """Pick `request.k` columns, or as many as bring the relative trace error to `request.tol`.

    `plan` says how, in place of `make_plan`.
    """
    plan = plan or make_plan(operator, request)
    log.debug("%d columns: %r", operator.n, plan)

    # Between passes on our threads, one threaded product would leave BLAS's threads spinning.
    threads = serial_blas() if operator.traits.threaded else nullcontext()
    with threads, progress_bar(request.progress, request.k) as report:
        make_rule = registry.load(plan.method).rule
        if plan.swaps or not request.refine:
            selection = run_at_its_precision(operator, request, plan, make_rule, report)
            return refined(selection, request) if plan.swaps else selection

        # This plan refines by better scores alone, so it must beat the call that does not.
        unrefined = replace(request, refine=False)
        plain = run_at_its_precision(operator, unrefined, make_plan(operator, unrefined), make_rule)
        return better_of(run_at_its_precision(operator, request, plan, make_rule, report), plain)
