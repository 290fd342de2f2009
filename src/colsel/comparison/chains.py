"""The errors of a chain's picks: the norms of R, its inverse Laplacian with the picks grounded.

With c components, k picks can at best leave the eigenvalues of L⁺ after the first k − c.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.comparison import lanczos
from colsel.comparison.drawing import own_picks
from colsel.comparison.figures import (
    NOTHING,
    Errors,
    Figures,
    Spectrum,
    as_figures,
    exact,
    mean_of,
    root,
    tails,
)
from colsel.comparison.methods import Method
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.laplacian import Laplacian
from colsel.linalg.laplacian.elimination import graded_factor
from colsel.markov.chain import Chain
from colsel.markov.compression import Compression, compress
from colsel.markov.graphs import leaders
from colsel.markov.select.greedy import has_exact_scores
from colsel.markov.solve.spectrum import graded_modes, pseudoinverse
from colsel.operators.inverse_laplacian import ROUGH, InverseLaplacian, estimate_norms

_WHOLE = 2000
"""Up to this many states, all the modes come from one dense eigenproblem."""
_RESOLVED = 1e-10
"""An eigenvalue under this share of the largest has too few digits."""
_PROBES = 32


@dataclass(frozen=True)
class _Prefixes:
    """The first `counts` picks of a compression."""

    model: Compression
    counts: Indices

    @property
    def entries(self) -> int:
        return 2 * self.model.committors.size


def _freed_columns(model: Compression, least: int) -> Floats:
    """Rows f, such that freeing a pick after the later ones adds ffᵀ to R. Nothing cancels."""
    flux = model.chain.flux.toarray()
    Q = model.committors.T.copy()

    # Free the picks from the last. Each one's row becomes its shares of the flux to earlier ones.
    escapes = np.full(len(Q), np.inf)
    for a in range(len(Q) - 1, least - 1, -1):
        escapes[a] = flux[a, :a].sum()
        shares = flux[a, :a] / escapes[a]
        flux[:a, :a] += np.outer(shares, flux[a, :a])
        flux[a, :a] = shares

    # A pick's committor while it is the last is a mixture of the final ones.
    for a in range(len(Q) - 2, least - 1, -1):
        Q[a] += flux[a + 1 :, a] @ Q[a + 1 :]
    return Q * np.sqrt(model.full.stationary) / np.sqrt(escapes)[:, None]


class ChainProblem:
    """A reversible chain, compressed to some of its states. See `Problem`."""

    kind = "chain"
    eps = 0.0

    def __init__(self, chain: Chain, estimate: bool | None, rng: np.random.Generator) -> None:
        self.chain = chain
        self.rng = rng
        self.n = self.most = len(chain)
        self.least = int(chain.components.max()) + 1
        self.whole = self.n <= _WHOLE if estimate is None else not estimate
        self.ground = leaders(chain.stationary, chain.components)
        self.scale = 2.0 ** math.frexp(np.median(chain.exit_rates) or 1.0)[1]

    def check(self, method: Method) -> None:
        drawn = method.source == "sampler" and (method.name != "leverage" or method.replace)
        if not method.plain or drawn or method.source == "mixture":
            raise InputError(f"{method.label!r} does not suit a chain: use the methods of compress")

    def prepare(self, method: Method, k: int, rng: np.random.Generator) -> float:
        return 0.0

    def run(self, method: Method, k: int, rng: np.random.Generator) -> Compression:
        chain = self.chain
        if method.function is None:
            return compress(chain, k, rng=rng, **method.options)
        picks = own_picks(method, chain.positions(method.function(chain, k, rng)), self.n, k)
        return compress(chain, len(picks), include=chain.labels[picks], rng=rng, progress=False)

    def finish(self, run: Compression, method: Method, ks: Sequence[int]) -> _Prefixes:
        return _Prefixes(run, np.minimum(ks, len(run.indices)))

    def _measure(self, item: _Prefixes, norms: Sequence[str], laplacian: Laplacian) -> Errors:
        counts = item.counts
        F = math.sqrt(self.scale) * _freed_columns(item.model, int(counts[0]))
        gains = squared_norms(F, 1)
        found = {"trace": tails(gains, self.scale * as_figures(item.model.error))[:, counts]}
        if list(norms) == ["trace"]:
            return found

        # The last residual R is `unit` times this operator.
        last = InverseLaplacian(laplacian, self.chain.stationary, item.model.indices)
        operator = last.fastest()
        unit = self.scale / last.scale
        if "frobenius" in norms:
            # Putting back f adds 2 fᴴRf + ‖f‖⁴ to the squared norm, with R the residual after f.
            pairs = (F @ F.T) ** 2
            inside = unit * np.einsum("ij,ji->i", F, operator.matmat(F.T))
            inside += np.triu(pairs, 1).sum(axis=1)
            squares = tails(2 * inside + pairs.diagonal(), unit**2 * self._squares(last))
            found["frobenius"] = root(squares[:, counts])
        if "spectral" in norms:

            def apply(rows: Floats, active: Indices) -> Floats:
                freed = np.arange(len(F)) >= counts[active, None]
                weights = np.where(freed, rows @ F.T, 0)
                return unit * operator.matmat(rows.T).T + weights @ F

            start = self.rng.standard_normal((len(counts), self.n))
            spectral = lanczos.spectral_norms(apply, start)
            if not laplacian.exact:
                spectral[1] += ROUGH * spectral[0]
            found["spectral"] = spectral
        return found

    def _squares(self, operator: InverseLaplacian) -> Figures:
        """The squared Frobenius norm, which is estimated unless every column is affordable."""
        if operator.laplacian.exact and (self.whole or has_exact_scores(operator)):
            return exact(operator.column_norms().sum())
        trace, _ = estimate_norms(lambda block: operator.matmat(operator.matmat(block)), self.n)
        return as_figures(trace)

    def measure(self, batch: Sequence[Any], norms: Sequence[str]) -> list[Errors]:
        return self.chain.laplacian.attempt(
            lambda laplacian: [self._measure(item, norms, laplacian) for item in batch]
        )

    def _spectrum(self, count: int, laplacian: Laplacian) -> Spectrum:
        chain = self.chain
        n = self.n
        size = n - self.least
        wanted = min(count + 1, size)
        solver = laplacian.grounded(self.ground)
        inverse = pseudoinverse(chain, solver)

        def apply(block: Floats) -> Floats:
            return self.scale * inverse(block)

        if self.whole or 6 * wanted > n:
            values, vectors = np.linalg.eigh(apply(np.eye(n)))
            values = values[::-1][:size].clip(min=0)
            vectors = vectors[:, ::-1]
            if size and values[wanted - 1] < n * _RESOLVED * values[0]:
                # The small values are lost in rounding errors; a graded factor keeps them.
                rates, vectors = graded_modes(graded_factor(chain.flux.toarray(), chain.stationary))
                values = self.scale / rates
            return Spectrum.of(values, vectors, size, count, NOTHING)

        # The leading modes, and probes of the others.
        values, vectors = leading_eigenpairs(apply, wanted, n=n, accuracy=1e-8)
        probes = np.sign(self.rng.standard_normal((n, _PROBES)))
        probes -= vectors @ (vectors.T @ probes)
        images = apply(probes)
        images -= vectors @ (vectors.T @ images)
        rest = {"frobenius": mean_of(squared_norms(images, 0))}
        rest["trace"] = mean_of(np.einsum("ij,ij->j", probes, images))

        # Elimination gives the whole trace, which serves unless the modes cancel it.
        if solver.diagonal is not None:
            totals = np.bincount(chain.components, chain.stationary)
            weights = chain.stationary / totals[chain.components]
            mean = weights @ solver.solve(chain.stationary[:, None])[:, 0]
            total = self.scale * (chain.stationary @ solver.diagonal - mean)
            if total - values.sum() > 1e-6 * total:
                rest["trace"] = exact(total - values.sum())

        spectrum = Spectrum.of(values, vectors, size, count, rest)
        unresolved = np.flatnonzero(values[: count + 1] < _RESOLVED * values[0])
        for figures in spectrum.best.values():
            figures[:, unresolved] = np.nan
        return spectrum

    def spectrum(self, count: int, norms: Sequence[str]) -> Spectrum:
        return self.chain.laplacian.attempt(lambda laplacian: self._spectrum(count, laplacian))
