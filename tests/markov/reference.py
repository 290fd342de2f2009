"""Slow definitions to test chains against, in 150-digit arithmetic where stiffness needs it."""

import dataclasses
from decimal import Decimal, localcontext

import numpy as np
from scipy import sparse

from colsel.linalg.laplacian import Laplacian
from colsel.linalg.laplacian.plan import SolverPlan
from colsel.markov import Chain

ROUTES = ["dense", "sparse", "iterative"]


def random_chain(n, decades=2.0, seed=0, density=0.2, lag=None):
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((n, n)) < density, 1) | np.eye(n, k=1, dtype=bool)
    flux = edges * 10 ** rng.uniform(-decades, 0, (n, n))
    flux, stationary = flux + flux.T, 10 ** rng.uniform(-decades, 0, n)
    if lag:
        flux /= lag * (flux.sum(axis=1) / stationary).max()
    return Chain.from_flux(flux, stationary, lag=lag)


def on_route(chain, route):
    """A copy of a small chain that uses the solver meant for large ones."""
    chain = dataclasses.replace(chain)
    limit = 1e12 if route == "sparse" else 0
    vars(chain)["laplacian"] = Laplacian(chain.flux, SolverPlan(route == "dense", limit, limit))
    return chain


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def inverse(chain, ground):
    """The grounded inverse by plain Gauss-Jordan elimination, with digits to spare."""
    n, free = len(chain), np.setdiff1d(np.arange(len(chain)), ground)
    with localcontext(prec=150):
        flux = np.vectorize(Decimal)(chain.flux.toarray())
        laplacian = (np.diag(flux.sum(axis=1)) - flux)[np.ix_(free, free)]
        work = np.hstack([laplacian, np.eye(len(free), dtype=int).astype(object)])
        for i in range(len(free)):
            row = work[i] / work[i, i]
            work -= np.outer(work[:, i], row)
            work[i] = row
    result = np.zeros((n, n))
    result[np.ix_(free, free)] = np.where(abs(work) < 1e-120, 0, work)[:, len(free) :]
    return result


def laplacian(chain):
    flux = chain.flux.toarray()
    return np.diag(flux.sum(axis=1)) - flux


def generator(chain):
    """The symmetrized generator L."""
    root = np.sqrt(chain.stationary)
    return laplacian(chain) / np.outer(root, root)


def error(chain, ground, mass=None):
    """ε in double precision, for a chain that is not stiff."""
    free = np.setdiff1d(np.arange(len(chain)), ground)
    mass = chain.stationary if mass is None else mass
    return mass[free] @ np.linalg.inv(laplacian(chain)[np.ix_(free, free)]).diagonal()


def greedy(chain, k, mass=None, start=(), exclude=()):
    picks = list(start)
    while len(picks) < k:
        left = np.setdiff1d(np.arange(len(chain)), [*picks, *exclude]).tolist()
        picks.append(min(left, key=lambda j: error(chain, [*picks, j], mass)))
    return picks
