"""Ridge leverage sampling: draw by diag K(K + λI)⁻¹, where kλ is the best rank-k trace error.

Beyond 1,000 columns only 3k eigenpairs are found. The others are under λ/2, so taking their part
of the diagonal over λ makes a score at most half too large.
"""

import numpy as np

from colsel._base.arrays import Indices
from colsel.linalg.sampling import weighted_order
from colsel.selection.subspace import Remainder, leverage, planned, weighted

RANDOM = True


@planned
def rule(remainder: Remainder, k: int) -> Indices:
    values, vectors = remainder.eigenpairs(remainder.n if remainder.n <= 1000 else 3 * k, 0.02)
    diagonal = remainder.diagonal()
    rest = diagonal - leverage(weighted(vectors, values))
    rest[rest <= remainder.residual.guard.live * values[0]] = 0
    ridge = (values[k:].sum() + rest.sum()) / k
    scores = leverage(weighted(vectors, values / (values + ridge)))
    return weighted_order(scores + np.minimum(rest / (ridge or 1), 1), remainder.rng)
