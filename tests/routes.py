"""Run a small job by the plan of a large one."""

from dataclasses import replace

from colsel.decompositions.columns import pick_columns
from colsel.decompositions.nystrom import nystrom_of
from colsel.estimators import _landmarks
from colsel.linalg.products import as_products
from colsel.operators.gram import GramOf
from colsel.operators.psd import psd_operator
from colsel.selection.landmarks import KernelOfRows, select_landmarks
from colsel.selection.planner import make_plan, with_engine
from colsel.selection.request import checked_request
from colsel.selection.select import select


def _changed_plan(matrix, request, changes):
    plan = make_plan(matrix, request)
    if request.method != "nuclear":
        return plan
    plan = replace(plan, formed=changes.get("formed", plan.formed))
    plan = with_engine(plan, changes.get("engine", plan.engine), matrix, request)
    return replace(plan, **changes)


def nystrom_by(changes, K, k=None, noise=None, **options):
    """`colsel.nystrom`, with these `changes` to its plan."""
    operator, scale = psd_operator(K, options.get("rng", 0))
    request = replace(checked_request(operator.n, k, **options), noise=noise)
    return nystrom_of(select(operator, request, _changed_plan(operator, request, changes)), scale)


def cx_by(changes, A, k=None, **options):
    """The picks, coefficients and errors of `colsel.cx`, with these `changes` to its plan."""
    matrix = as_products(A)
    request = checked_request(matrix.shape[1], k, **options)
    return pick_columns(matrix, request, _changed_plan(GramOf(matrix), request, changes))


def keep_no_factor(monkeypatch):
    """Give the estimators the plan of many rows, wherever the rows outnumber a sample."""

    def with_plan(shards, kernel_of, request, **options):
        plan = make_plan(KernelOfRows(shards, kernel_of), replace(request, steered=True), 3)
        return select_landmarks(shards, kernel_of, request, plan=plan, **options)

    monkeypatch.setattr(_landmarks, "select_landmarks", with_plan)
