"""The inverse of a grounded graph Laplacian, as an operator to select from."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from colsel._base.arrays import Indices, squared_norms
from colsel._base.estimate import Estimate
from colsel._base.types import Floats
from colsel.linalg.krylov import leading_eigenpairs
from colsel.linalg.laplacian import DenseInverse, Laplacian, Solver
from colsel.linalg.products import unit_vectors
from colsel.linalg.sketches import mean_of_probes, signs
from colsel.operators.protocols import PSDOperator, Traits, norms_by_columns
from colsel.operators.stored import STORED, DenseOperator

ROUGH = 1e-4
"""The accuracy of iterative solves that only choose picks or feed an estimate."""
_SMALL = 150
"""Up to this size, all the eigenvalues come sooner than Lanczos finds one."""
_DEFLATED = 14
_TRACE_PROBES = 31
"""The modes that count exactly in an estimated trace, and the probes for the rest."""


class InverseLaplacian:
    """K = scale·diag(h) G diag(h), for h = √mass and the inverse G of a Laplacian with a `ground`.

    Picking a column of K grounds that state too, so tr K / scale is the error of the ground.
    """

    reference = np.empty(0)

    def __init__(
        self, laplacian: Laplacian, mass: Floats, ground: Indices, solver: Solver | None = None
    ) -> None:
        self.laplacian = laplacian
        self.mass = mass
        self.ground = ground
        self.n = laplacian.n
        self.solver = solver or laplacian.grounded(ground)
        if laplacian.dense:
            self.traits = replace(STORED, structure="inverse")
        elif laplacian.exact:
            self.traits = Traits(structure="inverse")
        else:
            self.traits = Traits(structure="inverse", diagonal="factor", accuracy=ROUGH)

    @cached_property
    def scale(self) -> float:
        """The factor that brings the entries of K to a moderate size."""
        diagonal = self.solver.diagonal
        if diagonal is None:
            degrees = self.laplacian.degrees
            diagonal = 1 / np.where(degrees > 0, degrees, np.inf)
        return 1 / float((self.mass * diagonal).max() or 1.0)

    @cached_property
    def root(self) -> Floats:
        """√(scale·mass), as a column."""
        return math.sqrt(self.scale) * np.sqrt(self.mass)[:, None]

    def diagonal(self) -> Floats | None:
        diagonal = self.solver.diagonal
        return None if diagonal is None else self.scale * (self.mass * diagonal)

    def columns(self, indices: Indices) -> Floats:
        columns = self.solver.solve(unit_vectors(self.n, indices), ROUGH)
        columns *= self.root
        columns *= self.root[indices].T
        return columns

    def block(self, rows: Indices | slice, columns: Indices | slice) -> Floats:
        """A submatrix, if the solver holds the whole inverse."""
        assert isinstance(self.solver, DenseInverse)
        return self.root[rows] * self.solver.matrix[rows][:, columns] * self.root[columns].T

    def matmat(self, block: Floats) -> Floats:
        product = self.solver.solve(self.root * block, ROUGH)
        product *= self.root
        return product

    def column_norms(self) -> Floats:
        if isinstance(self.solver, DenseInverse):
            return squared_norms(self.root * self.solver.matrix * self.root.T, 1)
        return norms_by_columns(self, width=max(64, 2**19 // self.n))

    def factor_probes(self, rng: np.random.Generator, count: int) -> Floats:
        """The Laplacian is BᵀB for its weighted incidence matrix B, so G Bᵀ is a factor of G."""
        from colsel.linalg.laplacian.conjugate_gradients import edge_noise

        noise = edge_noise(*self.laplacian.cut(self.ground), count, rng)
        return self.root * self.solver.solve(noise, ROUGH)

    def fastest(self) -> PSDOperator:
        """This operator, as a stored matrix if the solver holds the whole inverse."""
        if isinstance(self.solver, DenseInverse):
            stored = self.root * self.solver.matrix
            stored *= self.root.T
            return DenseOperator(stored, self.traits)
        return self

    def regrounded(self, ground: Indices) -> "InverseLaplacian":
        """The operator for another ground, from a fresh factorization."""
        return InverseLaplacian(self.laplacian, self.mass, ground)

    def reweighted(self, mass: Floats) -> "InverseLaplacian":
        """The operator for another `mass`, with no new factorization."""
        if mass is self.mass:
            return self
        return InverseLaplacian(self.laplacian, mass, self.ground, self.solver)

    @cached_property
    def _estimates(self) -> tuple[Estimate, Estimate]:
        return estimate_norms(lambda block: self.matmat(block) / self.scale, self.n)

    @cached_property
    def error(self) -> float:
        """Σ mass·diag G: exact by elimination, and an `Estimate` otherwise."""
        diagonal = self.solver.diagonal
        return self._estimates[0] if diagonal is None else float(self.mass @ diagonal)

    @cached_property
    def spectral_error(self) -> float:
        """The largest eigenvalue of K / scale."""
        if self.solver.diagonal is None:
            return self._estimates[1]
        if not self.error:
            return 0.0
        return largest_eigenvalue(self.matmat, self.n) / self.scale


def largest_eigenvalue(apply: Callable[[Floats], Floats], n: int) -> float:
    """That of a positive semidefinite operator."""
    if n <= _SMALL:
        return max(float(np.linalg.eigvalsh(apply(np.eye(n)))[-1]), 0.0)
    return float(leading_eigenpairs(apply, 1, n=n)[0][0])


def estimate_norms(apply: Callable[[Floats], Floats], n: int) -> tuple[Estimate, Estimate]:
    """The trace and the largest eigenvalue of a positive semidefinite operator.

    The leading modes count exactly, and random probes estimate the trace of the rest.
    """
    values, vectors = leading_eigenpairs(apply, min(_DEFLATED, n), n=n, accuracy=0.3)
    probes = signs((n, _TRACE_PROBES + 1), vectors, np.random.default_rng(0))
    probes -= vectors @ (vectors.T @ probes)
    probes[:, 0] = vectors[:, 0]  # its residual bounds the error of the largest eigenvalue
    top = values[0] or 1.0
    products = apply(probes) / top
    rest, spread = mean_of_probes(np.einsum("ij,ij->j", probes, products)[1:])
    trace = values.sum() + top * max(rest, 0)
    residual = values[0] * (np.linalg.norm(products[:, 0] - vectors[:, 0]) + ROUGH)
    return Estimate(trace, top * spread + ROUGH * trace), Estimate(values[0], residual)
