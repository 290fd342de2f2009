"""Building, compressing and checking chains of three sizes, beside the SciPy a user would write."""

from dataclasses import replace as fresh

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh, expm_multiply, spsolve

from benchmarks.harness import race, script
from benchmarks.markov import RNA, clustered
from colsel import gallery
from colsel.markov import Chain, advise_k, compress, local_equilibrium, project, relaxation

SIDES = 10, 45, 142


def run(size, jobs):
    """Race each `name: (ours, peer)`. A peer of None does not exist, or does not fit."""
    for job, (ours, theirs) in jobs.items():
        race(f"{job}, {size}", ours, theirs and {"SciPy": theirs})


def rate_matrix(flux, stationary):
    assert abs(flux - flux.T).max() <= 1e-2 * flux.max()
    moves = sparse.diags_array(1 / stationary) @ flux
    return moves - sparse.diags_array(moves.sum(axis=1))


def balance(R):
    """π by one linear solve, and the mean flux."""
    solve = spsolve if sparse.issparse(R) else np.linalg.solve
    first = sparse.csr_array(R[[0], 1:]).toarray()[0] if sparse.issparse(R) else R[0, 1:]
    stationary = np.append(1, solve(R[1:, 1:].T, -first))
    flux = R * (stationary / stationary.sum())[:, None]
    return stationary, (flux + flux.T) / 2


def metropolis(energies, edges):
    x, y = np.r_[edges, edges[:, ::-1]].T
    moves = sparse.csr_array((np.exp(np.minimum(energies[x] - energies[y], 0)), (x, y)))
    return moves - sparse.diags_array(moves.sum(axis=1)), np.exp(-energies)


def largest(chain):
    parts = csgraph.connected_components(chain.flux)[1]
    kept = np.flatnonzero(parts == np.bincount(parts).argmax())
    return chain.flux[kept][:, kept]


def driven(moves, rng):
    moves = (
        moves * rng.uniform(1, 2, moves.shape) if isinstance(moves, np.ndarray) else moves.copy()
    )
    if sparse.issparse(moves):
        moves.data *= rng.uniform(1, 2, moves.nnz)
    return moves - sparse.diags_array(moves.sum(axis=1))


def _constructors(side, rng):
    chain = gallery.landscape(side, 6)
    W, pi, R = chain.flux, chain.stationary, chain.rates
    energies, edges, D = -np.log(pi), np.c_[sparse.triu(W).nonzero()], driven(R.maximum(0), rng)
    split = Chain.from_graph(sparse.block_diag([W, W[:9, :9]]))
    return {
        "Chain.from_rates": (lambda: Chain.from_rates(R), lambda: balance(R)),
        "from_rates, reversibilize": (
            lambda: Chain.from_rates(D, reversibilize=True),
            lambda: balance(D),
        ),
        "Chain.from_flux": (lambda: Chain.from_flux(W, pi), lambda: rate_matrix(W, pi)),
        "Chain.from_graph": (lambda: Chain.from_graph(W), lambda: rate_matrix(W, np.ones(len(pi)))),
        "Chain.from_energies": (
            lambda: Chain.from_energies(energies, edges),
            lambda: metropolis(energies, edges),
        ),
        "largest_component": (lambda: fresh(split).largest_component(), lambda: largest(split)),
    }


def bench_constructors():
    rng = np.random.default_rng(0)
    for side in SIDES:
        run(f"grid, n = {side**2:,}", _constructors(side, rng))
    D = driven(clustered(1000, 10), rng)
    ours = lambda: Chain.from_rates(D, reversibilize=True)  # noqa: E731
    run("dense, n = 1,000", {"from_rates, reversibilize": (ours, lambda: balance(D))})


def bench_deeptime_exchange():
    from deeptime.markov.msm import MarkovStateModel

    for side in 6, 16, 30:
        chain = gallery.landscape(side, 4)
        R, pi = chain.rates.toarray(), chain.stationary
        race(
            f"to_deeptime, continuous time, n = {side**2:,}",
            lambda chain=chain: chain.to_deeptime(1),
            {"SciPy expm": lambda R=R, pi=pi: MarkovStateModel(linalg.expm(R).clip(0), pi, True)},
        )
        msm = chain.to_deeptime(1)
        race(f"from_deeptime, n = {side**2:,}", lambda msm=msm: Chain.from_deeptime(msm))


def generator(chain):
    root = sparse.diags_array(chain.stationary**-0.5)
    return root @ csgraph.laplacian(chain.flux) @ root


def galerkin(chain, basis):
    """Decay rates and modes on the span of `basis`."""
    mass = basis.T @ (chain.stationary[:, None] * basis)
    rates, vectors = linalg.eigh(basis.T @ (csgraph.laplacian(chain.flux) @ basis), mass)
    return rates, basis @ vectors


def by_modes(chain, rates, modes, p0, times):
    return (np.exp(-np.outer(times, rates)) * (p0 @ modes)) @ modes.T * chain.stationary


def all_modes(chain):
    rates, vectors = np.linalg.eigh(generator(chain).toarray())
    return rates, vectors / np.sqrt(chain.stationary)[:, None]


def projection_error(chain, basis):
    rates = galerkin(chain, np.c_[np.ones(len(basis)), basis])[0]
    return (1 / np.linalg.eigvalsh(generator(chain).toarray())[1:]).sum() - (1 / rates[1:]).sum()


def last_visited(path, picks):
    visits = np.flatnonzero(np.isin(path, picks))
    last = visits[np.searchsorted(visits, np.arange(len(path)), "right") - 1]
    return np.argsort(picks)[np.searchsorted(np.sort(picks), path[last])]


def _model_jobs(side, k):
    chain, points = gallery.landscape(side, 6), gallery.grid_points(side)
    model, small, times = compress(chain, k, rng=0), side < 100, np.geomspace(0.1, 100, 20)
    Q, pi, coarse = model.committors, chain.stationary, model.chain
    p0, R, rates = local_equilibrium(model, model.labels[0]), coarse.rates, chain.rates
    path, projection = chain.simulate(50 * side**2, rng=0), project(chain, points)

    def induced():
        return ((p0 @ Q) @ linalg.expm(times[:, None, None] * R) / coarse.stationary) @ Q.T * pi

    def both_curves():
        return abs(by_modes(chain, *all_modes(chain), p0, times) - induced()).sum(axis=1)

    short = 300 / chain.exit_rates.max()
    return {
        "compress": (lambda: compress(fresh(chain), k, rng=0), None),
        "compress, refine": (lambda: compress(fresh(chain), k, refine=True, rng=0), None),
        "Chain.propagate": (
            lambda: fresh(chain).propagate(p0, short),
            lambda: expm_multiply(short * rates.T, p0),
        ),
        "model.propagate, with restrict and lift": (lambda: model.propagate(p0, times), induced),
        "model.propagate, projective": (
            lambda: fresh(model).propagate(p0, times, "projective"),
            lambda: by_modes(chain, *galerkin(chain, Q), p0, times),
        ),
        "model.timescale_bounds": (
            lambda: fresh(model).timescale_bounds(),
            lambda: 1 / galerkin(chain, Q)[0][1:] + model.spectral_error,
        ),
        "model.summary, errors and bound": (
            lambda: ((new := fresh(model)).summary(), new.errors, new.bound(times, p0)),
            None,
        ),
        f"model.transform, {len(path):,} frames": (
            lambda: model.transform(path),
            lambda: last_visited(path, model.indices),
        ),
        "local_equilibrium": (
            lambda: local_equilibrium(model, model.labels[0]),
            lambda: (weights := pi * Q[:, 0]) / weights.sum(),
        ),
        "relaxation": (lambda: relaxation(model, p0, times), both_curves if small else None),
        "advise_k": (
            lambda: advise_k(fresh(chain), rng=0),
            lambda: np.diff(np.log(np.sort(eigsh(generator(chain), 20, sigma=-1e-3)[0])[1:])),
        ),
        "project": (
            lambda: project(fresh(chain), points),
            (lambda: projection_error(chain, points)) if small else None,
        ),
        "Projection.propagate and bounds": (
            lambda: (
                projection.propagate(p0, times),
                projection.bound(times, p0),
                projection.timescale_bounds(2),
            ),
            None,
        ),
    }


def bench_models():
    for side, k in zip(SIDES, (4, 8, 12), strict=True):
        run(f"grid, n = {side**2:,}, k = {k}", _model_jobs(side, k))


def bench_unusual_chains():
    stiff, flat = gallery.birth_death(1000, decades=60), clustered(500, 1).astype("f4")
    R = stiff.rates.toarray()
    jobs = {
        "compress, a line of 1,000 states over 60 decades, k = 10": lambda: compress(
            fresh(stiff), 10
        ),
        "compress, dense float32 with no gap, n = 500, k = 490": lambda: compress(
            Chain.from_transition_matrix(flat), 490
        ),
    }
    for job, ours in jobs.items():
        race(job, ours)
    exact = (np.cumsum(stiff.stationary)[:-1] / stiff.flux.diagonal(1)).sum()
    race(
        "mfpt, a line of 1,000 states over 60 decades",
        lambda: fresh(stiff).mfpt(0, 999),
        {"NumPy solve": lambda: np.linalg.solve(-R[:-1, :-1], np.ones(999))[0]},
        lambda time: f"relative error {abs(time / exact - 1):.0e}",
    )
    matrix = "import numpy as np; W = np.random.rand(100, 100); W += W.T; T = W / W.sum(1)[:, None]"
    ours = "from colsel.markov import Chain, compress; compress(Chain.from_transition_matrix(T), 3)"
    theirs = "from deeptime.markov import pcca; pcca(T, 3)"
    race(
        "a new process: import, and 100 states to 3",
        script(f"{matrix}; {ours}"),
        {"deeptime PCCA+": script(f"{matrix}; {theirs}")},
    )


def folding_by_hand(window):
    import RNA as vienna

    found = vienna.fold_compound(RNA, vienna.md(uniq_ML=1)).subopt(round(100 * window))
    number, edges = {s.structure: i for i, s in enumerate(found)}, []
    for text, x in number.items():
        opened = []
        for j, symbol in enumerate(text):
            if symbol == "(":
                opened.append(j)
            elif symbol == ")":
                i = opened.pop()
                if (y := number.get(f"{text[:i]}.{text[i + 1 : j]}.{text[j + 1 :]}")) is not None:
                    edges.append((x, y))
    return metropolis(np.array([s.energy for s in found]) / 0.6163, np.array(edges))


def bench_gallery():
    for side in 10, 100, 316:
        for name, size in ("landscape", side), ("birth_death", side**2), ("star", side**2):
            race(f"gallery.{name}, n = {side**2:,}", lambda n=name, s=size: getattr(gallery, n)(s))
    for window in 8, 14, 18.5:
        race(
            f"gallery.folding_chain, {window} kcal/mol",
            lambda window=window: gallery.folding_chain(RNA, window),
            {"ViennaRNA and a Python loop": lambda window=window: folding_by_hand(window)},
        )
