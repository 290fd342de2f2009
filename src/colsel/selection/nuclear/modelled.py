"""Nearly greedy picks on a large matrix, from a model that takes few of its entries."""

from dataclasses import replace

import numpy as np

from colsel._base.arrays import Indices, largest, on_host, single, squared_norms
from colsel.linalg.sampling import sample
from colsel.linalg.sketches import signs
from colsel.selection.listed import Listed
from colsel.selection.loop import Rule, run_rounds
from colsel.selection.nuclear.look_ahead import LookAhead
from colsel.selection.nuclear.model import Model
from colsel.selection.nuclear.sampled import Sampled
from colsel.selection.plan import Plan
from colsel.selection.planner import MODEL_RANK, with_engine
from colsel.selection.request import Request
from colsel.selection.residual import IndefiniteError, Residual, Step
from colsel.selection.run import first_state

_HORIZON = 1e-5
"""One model serves until the trace has fallen by this factor, and its norms by about the square."""
_OPENING = 12
"""A small model makes the first twelfth of the picks. That takes out the largest eigenvalues, whose
rounding errors would otherwise rule out single precision for the large model."""
_LEAST_RANK = 128
_COMPLETE = 0.04
"""A model is complete once it misses this fraction of the error that the picks will leave."""
_SINGLE_FALL = 1e-3
"""Single precision serves if the squared norms will fall by no more than this."""
_ROUND_FALL = 0.5
"""All columns are scored again once a round's scores have fallen by this factor."""
_PROBES = 16
_TOLERATED_LOSS = 0.01
"""The share of the error that what the model misses may cost, before exact scores take over."""


class Modelled:
    """Run greedy over all the columns of a model: a sampled factor of higher rank, and a diagonal.

    Only the choice rests on the model: the factor and the error are exact. A stored matrix is
    probed for structure that the model misses, and then gets exact scores.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.request = request
        self.plan = plan
        self.listed = Listed(residual, np.empty(0, np.intp))
        self.successor: Rule[Step] | None = None

    def propose(self, count: int) -> Step | None:
        if self.successor is None and not len(self.listed.order):
            try:
                order = self._choose()
            except IndefiniteError:  # the model goes deeper than the picks need to
                order = None
            if order is None:
                self.successor = self._without_a_model()
            else:
                self.listed = Listed(self.residual, order)
        return (self.successor or self.listed).propose(count)

    def _without_a_model(self) -> Rule[Step]:
        stored = self.residual.traits.entries == "stored"
        name, engine = ("look-ahead", LookAhead) if stored else ("sampled", Sampled)
        plan = with_engine(self.plan, name, self.residual.operator, self.request)
        self.residual.handed_over = plan
        return engine(self.residual, self.request, plan)

    def _choose(self) -> Indices | None:
        """The next picks, or None if the model is of no use."""
        done = len(self.residual.picks)
        k = self.request.k
        opening = k is not None and done < k // _OPENING
        side, count = self._sampled_factor(k // _OPENING if k and opening else k)
        if not count:
            return None
        traces = np.array(side.traces[done : done + count + 1])
        gains = -np.diff(traces)
        last_gain = gains[-max(count // 8, 1) :].mean()
        if not opening and self._misses_much(side, count, last_gain, traces[-1]):
            return None

        scale = float(self.residual.diagonal.max())
        G = side.factor[:, done:]
        if last_gain * traces[-1] > _SINGLE_FALL * gains.max() * traces[0]:
            G = single(G, scale**-0.5)
        else:
            G = on_host(G) / scale**0.5
        missing = on_host(side.diagonal).clip(min=0) / scale
        beyond = _off_diagonal_share(side, self.request.rng) / scale * missing
        del side
        model = Model(self.residual, G, scale, missing, beyond)
        model.add_own_norms()
        return self._greedy(model, count)

    def _sampled_factor(self, k: int | None) -> tuple[Residual, int]:
        """A sampled selection that goes well past the picks, and how many of those it serves."""
        residual = self.residual
        picks = np.array(residual.picks, np.intp)

        # Excluded columns can be part of the model.
        room = k and min(int(MODEL_RANK * k) + _LEAST_RANK, residual.n)
        request = replace(self.request, k=room, include=picks, exclude=picks[:0])
        request = replace(request, factor=residual.factor if len(picks) else None)
        plan = with_engine(self.plan, "sampled", residual.operator, request)
        side = first_state(residual.operator, request, plan)
        sampled = Sampled(side, request, plan)

        def extend(k: int | None, trace: float) -> int:
            tol = trace / side.traces[0] if side.traces[0] else 0.0
            return run_rounds(side, lambda: sampled, k=k, tol=tol, limit=side.n)[0]

        goal = max(self.request.goal(residual.traces[0]), _HORIZON * residual.traces[-1])
        count = extend(k, goal) - len(picks)
        rank = min(len(picks) + max(int(MODEL_RANK * count), _LEAST_RANK), residual.n)
        extend(rank, _COMPLETE * side.traces[len(picks) + count])
        return side, count

    def _misses_much(self, side: Residual, count: int, gain: float, trace: float) -> bool:
        """Whether columns outside the model, such as a small block, would beat its last picks."""
        if side.traits.entries != "stored":
            return False
        sketch = side.matmat(signs((side.n, _PROBES), side.start, self.request.rng))
        scores = on_host(side.admitted(squared_norms(sketch, 1) / _PROBES))

        # The best of so many estimates is about three times too high.
        excess = np.sort(scores / 3 - gain)[-count:].clip(min=0)
        return excess.sum() > _TOLERATED_LOSS * trace or excess[-1] > gain

    def _greedy(self, model: Model, count: int) -> Indices | None:
        """Each round scores all the columns, and picks among the best and a draw of good ones."""
        half = self.plan.pool // 2
        order: list[int] = []
        while len(order) < count:
            scores = model.scores().clip(min=0)
            if not scores.any():
                break
            best = largest(scores, half)
            weights = (scores / scores.max()) ** 4
            weights[best] = 0
            pool = np.append(best, sample(weights, half, self.request.rng)[0])
            steps = min(count - len(order), self.plan.round)
            picks = [pool[now.argmax()] for now in model.greedy(pool, steps, _ROUND_FALL)]
            if not picks:
                break
            order += picks
        return np.array(order, np.intp) if order else None


def _off_diagonal_share(side: Residual, rng: np.random.Generator) -> float:
    """The squares of a residual column's other entries over its diagonal one, on average."""
    indices, _ = sample(side.live_diagonal(), 2 * _PROBES, rng)
    if not len(indices):
        return 0.0
    columns = on_host(side.columns(indices))
    own = columns[indices].diagonal().real
    others = squared_norms(columns, 0) - own**2
    return float(others.sum() / own.sum()) if own.sum() > 0 else 0.0
