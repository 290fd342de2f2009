"""Seeds: greedy nuclear picks whose basins hold a floor of the population.

With the earlier seeds grounded, (μᵀG)_j / G_jj is the chance that a walker from μ meets j before
any of them. For μ = π that is the population of j's basin. It only falls as seeds are added, so a
state that is under the floor is retired for good.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.types import Floats
from colsel.operators.inverse_laplacian import InverseLaplacian
from colsel.selection.nuclear.sketched import Sketched
from colsel.selection.plan import Plan
from colsel.selection.planner import make_plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual
from colsel.selection.run import run

_LOWERING = 0.5
"""A floor that no state meets is lowered to this share of the best, which leaves a choice."""


class Basins:
    """The share of the walkers that each state would catch, as the picks of a stage are made."""

    def __init__(self, operator: InverseLaplacian, sources: Floats) -> None:
        # In terms of K = diag(root)·G·diag(root), a share is root_j·(K·v)_j / K_jj.
        self.root = operator.root[:, 0]
        self.vectors = sources / operator.root
        self.products = operator.matmat(self.vectors)
        self.least = sources.max(axis=1)
        """A state catches at least the walkers that start on it."""

    def follow(self, factor: Floats) -> None:
        """Take out the factor columns of new picks."""
        self.products -= factor @ (factor.T @ self.vectors)

    def shares(self, diagonal: Floats) -> Floats:
        """Each state's share from the source that suits it best, given the residual's diagonal."""
        caught = self.root * self.products.max(axis=1)
        shares = np.divide(caught, diagonal, out=np.zeros(len(caught)), where=diagonal > 0)
        return np.maximum(shares, self.least)


class _PopulatedPool(Pool):
    """A pool of all the states, which bars those under the floor after each pick."""

    def __init__(self, residual: Residual, count: int, basins: Basins, least: float) -> None:
        core = residual.block(slice(None), slice(None))
        super().__init__(residual, np.arange(residual.n), count, core=core)
        self.basins = basins
        self.least = least

    def eliminate(self, j: int, shift: float = 0.0) -> Floats:
        column = super().eliminate(j, shift)
        self.basins.follow(column[:, None])
        self.floor[self.basins.shares(self.diagonal) < self.least] = np.inf
        return column


class _Populated:
    """The rule of one stage: nuclear picks among the states whose basins meet the floor.

    The stage ends once the gains have fallen as far as the plan trusts. The trace cannot tell that,
    since rare traps may hold nearly all of it.
    """

    def __init__(
        self, seeding: "Seeding", operator: InverseLaplacian, residual: Residual, plan: Plan
    ) -> None:
        self.seeding = seeding
        self.residual = residual
        self.plan = plan
        self.basins = Basins(operator, seeding.sources)
        self.shares = self.basins.shares(residual.diagonal)
        """Each state's share at the start of the stage, or −1 if it may not be picked."""
        self.shares[operator.ground] = -1
        self.shares[seeding.barred] = -1
        missing = seeding.needed - len(operator.ground)
        if missing > 0 and self.shares.max() < seeding.floor:
            seeding.floor = _LOWERING * np.partition(self.shares, -missing)[-missing]
        residual.retire(np.flatnonzero(self.shares < seeding.floor))
        self.gains = np.empty(0)

    @property
    def exhausted(self) -> bool:
        """Whether every state is picked or under the floor."""
        return bool(np.isinf(self.residual.floor).all())

    @cached_property
    def _engine(self) -> Sketched:
        return Sketched(self.residual, Request(None, self.seeding.rng), self.plan)

    def propose(self, count: int) -> Proposal | None:
        if self.plan.scores == "exact":
            return self._whole_stage(count)

        # The shares follow each round of picks.
        residual = self.residual
        factor = residual.factor[:, len(self.gains) :]
        if factor.size:
            self.gains = np.append(self.gains, squared_norms(factor, 0))
            self.basins.follow(factor)
            shares = self.basins.shares(residual.diagonal)
            residual.retire(np.flatnonzero(shares < self.seeding.floor))
            if self.gains[-1] < self.plan.reach * self.gains[0]:
                return None
        return None if self.exhausted else self._engine.propose(count)

    def _whole_stage(self, count: int) -> Proposal | None:
        if self.residual.picks or self.exhausted:
            return None
        pool = _PopulatedPool(self.residual, count, self.basins, self.seeding.floor)
        core = pool.core
        pool.maximize(squared_norms(core, 1), lambda j: core @ core[j], drop=self.plan.reach)
        self.residual.retire(np.flatnonzero(np.isinf(pool.floor)))
        return pool.proposal() if pool.pivots else None


@dataclass
class Seeding:
    """The search for seeds. It lowers `floor` if fewer than `needed` states can meet it.

    Attributes:
        sources: The distributions μ, as columns. A basin may meet the floor from any of them.
        barred: States never to pick.
    """

    sources: Floats
    floor: float
    needed: int
    barred: Indices
    rng: np.random.Generator
    report: Callable[[int], None]

    def extend(self, operator: InverseLaplacian, count: int) -> InverseLaplacian:
        """The operator with up to `count` states grounded, each stage from a new factorization."""
        while len(operator.ground) < count:
            picks, exhausted = self._stage(operator, count - len(operator.ground))
            if len(picks):
                operator = operator.regrounded(np.append(operator.ground, picks))
            if exhausted and len(operator.ground) >= self.needed:
                break
        return operator

    def _stage(self, operator: InverseLaplacian, count: int) -> tuple[Indices, bool]:
        """Up to `count` picks, and whether no other state meets the floor."""
        request = Request(
            count, self.rng, scores="exact" if operator.laplacian.dense else "sketched"
        )
        rules = []

        def make_rule(residual: Residual, request: Request, plan: Plan) -> _Populated:
            rules.append(_Populated(self, operator, residual, plan))
            return rules[0]

        def report(done: int) -> None:
            self.report(len(operator.ground) + done)

        plan = make_plan(operator, request)
        picks = run(operator.fastest(), request, plan, make_rule, report).indices
        shares = rules[0].shares
        if not len(picks) and shares.max() >= self.floor:
            # What is left of the error is too small for double precision.
            return np.array([shares.argmax()]), False
        return picks, rules[0].exhausted
