"""Slow, dense definitions for chains that are not reversible."""

import dataclasses

import numpy as np
from scipy import sparse

from colsel.linalg.laplacian import Laplacian
from colsel.linalg.laplacian.directed import DirectedLaplacian
from colsel.linalg.laplacian.plan import SolverPlan
from colsel.markov import Chain

PLANS = {
    "dense": SolverPlan(dense=True),
    "sparse": SolverPlan(False, 1e13, 1e8),
    "iterative": SolverPlan(False),
}


def on_route(chain, route):
    """A copy of `chain` that is solved in this way, whatever its size."""
    chain = dataclasses.replace(chain, flux=None, stationary=None)
    undirected = Laplacian(chain.moves + chain.moves.T.tocsr(), PLANS[route])
    vars(chain)["directed"] = DirectedLaplacian(chain.moves, undirected)
    return chain


def driven_rates(n, decades=2.0, seed=0, density=0.1):
    """A one-way ring with random shortcuts."""
    rng = np.random.default_rng(seed)
    edges = (rng.random((n, n)) < density) | np.roll(np.eye(n, dtype=bool), 1, axis=1)
    np.fill_diagonal(edges, False)
    return edges * 10 ** rng.uniform(-decades, 0, (n, n))


def ring(n, forward, back):
    """The moves of a walk on a ring, as CSR."""
    step = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    return sparse.csr_array(forward * step + back * step.T)


def ring_of_wells(wells=6, width=20, depth=6.0, drive=3.0):
    """Diffusion on a tilted washboard, which falls by `drive` kT from each well to the next."""
    n = wells * width
    energies = depth / 2 * np.cos(2 * np.pi * np.arange(n) / width)
    rises = np.roll(energies, -1) - energies - drive / width
    forward = sparse.diags_array(np.exp(-rises / 2)) @ ring(n, 1, 0)
    back = ring(n, 0, 1) @ sparse.diags_array(np.exp(rises / 2))
    return Chain.from_rates(forward + back)


def moves(chain):
    """The rates between distinct states, as an array."""
    rates = sparse.csr_array(chain.rates).toarray()
    np.fill_diagonal(rates, 0)
    return rates


def generator(chain):
    rates = moves(chain)
    return rates - np.diag(rates.sum(axis=1))


def inverse(rates, ground):
    """The mean time in y, from x, before `ground`. States are censored one by one."""
    n = len(rates)
    free = np.setdiff1d(np.arange(n), ground)
    work = rates[np.ix_(free, free)].copy()
    leak = rates[np.ix_(free, ground)].sum(axis=1)
    times = np.eye(len(free))
    pivots = np.empty(len(free))
    for i in range(len(free)):
        pivots[i] = work[i, i + 1 :].sum() + leak[i]
        shares = work[i + 1 :, i] / pivots[i]
        work[i + 1 :, i + 1 :] += np.outer(shares, work[i, i + 1 :])
        leak[i + 1 :] += shares * leak[i]
        times[i + 1 :] += np.outer(shares, times[i])
    for i in reversed(range(len(free))):
        times[i] = (times[i] + work[i, i + 1 :] @ times[i + 1 :]) / pivots[i]
    result = np.zeros((n, n))
    result[np.ix_(free, free)] = times
    return result


def fates(rates, picks):
    chances = inverse(rates, picks) @ rates[:, picks]
    chances[picks] = np.eye(len(picks))
    return chances


def stationary(rates):
    weights = rates[0] @ inverse(rates, [0])
    weights[0] = 1
    return weights / weights.sum()


def reversed_rates(rates):
    pi = stationary(rates)
    return (pi[:, None] * rates).T / pi[:, None]


def greedy(rates, k, weights=1.0, start=()):
    """Each pick leaves the least weighted trace, found by trying them all."""
    picks = list(start)
    while len(picks) < k:
        others = [j for j in range(len(rates)) if j not in picks]
        errors = [(weights * inverse(rates, [*picks, j]).diagonal()).sum() for j in others]
        picks.append(others[np.argmin(errors)])
    return picks


def set_rates(chain, assignments):
    """The rates whose deviation matrix is the sets' mean of the chain's. Some may be negative."""
    pi = stationary(moves(chain))
    limit = np.tile(pi, (len(pi), 1))
    deviation = np.linalg.inv(limit - generator(chain)) - limit
    member = np.eye(max(assignments) + 1)[assignments]
    populations = pi @ member
    coarse = (member.T * pi) @ deviation @ member / populations[:, None]
    limit = np.tile(populations, (len(populations), 1))
    return limit - np.linalg.inv(coarse + limit)
