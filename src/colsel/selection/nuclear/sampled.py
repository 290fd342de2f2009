"""Nuclear scores from sampled rows, for a matrix whose n² entries are too many to read."""

import numpy as np

from colsel._base.arrays import Array, adjoint, like
from colsel._base.threads import core_count, thread_map, tiles
from colsel.linalg.sampling import sample, sample_beside
from colsel.selection.plan import Plan
from colsel.selection.pool import Pool
from colsel.selection.request import Request
from colsel.selection.residual import Proposal, Residual

POOL_FALL = 1e-2
"""Once the scores fall by this factor, a sampled pool no longer follows the residual."""


class Sampled:
    """Each round draws a pool and rows by the residual diagonal, and runs greedy in the pool.

    Only the choice rests on the sample: the factor and the error are exact.
    """

    def __init__(self, residual: Residual, request: Request, plan: Plan) -> None:
        self.residual = residual
        self.rng = request.rng
        self.plan = plan

    def propose(self, count: int) -> Proposal | None:
        residual = self.residual
        indices, _ = sample(residual.live_diagonal(), self.plan.pool, self.rng)
        if not len(indices):
            return None

        # The pool's own rows come first, and count exactly.
        diagonal = residual.xp.clip(residual.diagonal, min=0.0)
        rows, weights = sample_beside(indices, diagonal, self.plan.rows, self.rng)

        def read(part: slice) -> tuple[Array, Array]:
            block = residual.block(rows[part], indices)
            weighted = block * like(np.sqrt(weights[part])[:, None], block)
            return block, adjoint(weighted) @ weighted

        threads = core_count() if residual.traits.threaded else 1
        height = max(len(rows) // threads + 1, len(indices))
        blocks, grams = zip(*thread_map(read, tiles(len(rows), height)), strict=True)

        core = blocks[0][: len(indices), :]
        pool = Pool(residual, indices, min(count, self.plan.round), core=core)
        pool.maximize_with_gram(sum(grams), drop=POOL_FALL)
        return pool.proposal()
