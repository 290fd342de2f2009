"""Which solver a Laplacian gets. It depends on sizes alone, and never on the machine."""

from dataclasses import dataclass

DENSE_STATES = 1600
"""Up to this many states a dense inverse is quick, and needs no compiled kernel."""
_DENSE_FILL = 1 / 16
"""The factor of a matrix that is fuller than this fills in wholly."""
_LEAST_WORK = 3e9
"""Elimination may always take this many multiply-adds, which is under a second."""
_WORK_PER_EDGE = 2e4
"""Or this many for each stored weight: about the cost of a selection by conjugate gradients."""
_LEAST_ENTRIES = 1e7
_ENTRIES_PER_EDGE = 30
"""The size of factor that is allowed, in the same way. Planar graphs stay within it."""
_STIFF = 1e22
"""Conjugate gradients lose the slow modes when the weights span more than this."""
_STIFF_ALLOWANCE = 100
"""Elimination may then take this many times the work and the entries."""
_MOST_WORK = 2e13
"""Some minutes of arithmetic, which no elimination may pass."""
_MOST_ENTRIES = 2.5e8
"""Nor this size, at which the factor and its selected inverse take 4 GB."""


@dataclass(frozen=True)
class SolverPlan:
    """How to solve with a Laplacian.

    Attributes:
        dense: Whether to eliminate a dense matrix.
        work: Otherwise, the multiply-adds that a sparse elimination may take.
        entries: The entries that its factor may have. Past either, conjugate gradients run.
        rescue: The plan to turn to if they fail.
    """

    dense: bool
    work: float = 0.0
    entries: float = 0.0
    rescue: "SolverPlan | None" = None


def is_dense(states: int, edges: int) -> bool:
    """Whether a matrix with this many stored entries is best eliminated as a dense one."""
    return states <= DENSE_STATES or edges > _DENSE_FILL * states**2


def plan_solver(states: int, edges: int, span: float) -> SolverPlan:
    """The plan for `edges` stored weights, of which the largest is `span` times the least.

    1. A small or full matrix: dense elimination, which is exact.
    2. A factor with little fill, or with more if the weights are stiff: sparse elimination, which
       is exact.
    3. Otherwise conjugate gradients, with which errors are estimates. If they fail, sparse
       elimination up to the fixed limits.

    A machine whose memory cannot hold the planned factor refuses the job.
    """
    if is_dense(states, edges):
        return SolverPlan(dense=True)
    work = max(_LEAST_WORK, _WORK_PER_EDGE * edges)
    entries = _LEAST_ENTRIES + _ENTRIES_PER_EDGE * edges
    if span > _STIFF:
        work *= _STIFF_ALLOWANCE
        entries *= _STIFF_ALLOWANCE
    rescue = SolverPlan(dense=False, work=_MOST_WORK, entries=_MOST_ENTRIES)
    return SolverPlan(False, min(work, _MOST_WORK), min(entries, _MOST_ENTRIES), rescue)
