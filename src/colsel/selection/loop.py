"""The one greedy loop: a rule proposes picks, a state takes them in, and the loop tests to stop."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from colsel._base.stopping import MARGIN, StopReason, picks_to_reach

log = logging.getLogger("colsel")

Step = TypeVar("Step")
Proposed = TypeVar("Proposed", covariant=True)
Taken = TypeVar("Taken", contravariant=True)


class Rule(Protocol[Proposed]):
    """Chooses the next picks of one selection."""

    def propose(self, count: int) -> Proposed | None:
        """Up to `count` picks, or None if nothing is left to pick.

        There may be no picks in a round that made progress in another way, such as by scoring.
        """


class State(Protocol[Taken]):
    """What is left to explain: the residual of a matrix, or that of a tensor's unfolding."""

    @property
    def traces(self) -> Sequence[float]:
        """The error before any pick and after each."""

    def standard_error(self) -> float:
        """That of the last error, or zero if it is exact."""

    def advance(self, step: Taken) -> None:
        """Take in the picks that a rule proposed."""


def run_rounds(
    state: State[Step],
    make_rule: Callable[[], Rule[Step]],
    *,
    k: int | None,
    tol: float | None,
    limit: int,
    report: Callable[[int], None] = lambda done: None,
) -> tuple[int, StopReason]:
    """Pick until there are `k`, the relative error is `tol`, or nothing is left of `limit` items.

    It returns how many picks to keep, since a round may go past `tol`, and why it stopped. Picks
    that `state` has already are kept. The rule is made only if it is needed.
    """
    fixed = _picks_in(state)
    goal = k or limit
    rule = None
    while _picks_in(state) < goal and not _meets(state, tol):
        rule = rule or make_rule()
        step = rule.propose(goal - _picks_in(state))
        if step is None:
            break
        state.advance(step)
        report(_picks_in(state))
        log.debug("%d picks, error %.6g", _picks_in(state), _relative_error(state))

    enough = picks_to_reach(state.traces, _target(state, tol), fixed)
    if enough is not None:
        return enough, "tol"
    if _picks_in(state) == k:
        return _picks_in(state), "k"
    return _picks_in(state), "rank"


def _picks_in(state: State[Step]) -> int:
    return len(state.traces) - 1


def _relative_error(state: State[Step]) -> float:
    return state.traces[-1] / (state.traces[0] or 1.0)


def _target(state: State[Step], tol: float | None) -> float:
    """The error to get under. An estimated one must do so by a margin."""
    if tol is None:
        return -math.inf
    return tol * state.traces[0] - MARGIN * state.standard_error()


def _meets(state: State[Step], tol: float | None) -> bool:
    return _picks_in(state) > 0 and state.traces[-1] <= _target(state, tol)
