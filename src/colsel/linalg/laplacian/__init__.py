"""Solvers for grounded graph Laplacians, which keep their accuracy at any stiffness."""

from colsel.linalg.laplacian.plan import DENSE_STATES
from colsel.linalg.laplacian.solvers import DenseInverse, Laplacian, Solver, row_sums

__all__ = ["DENSE_STATES", "DenseInverse", "Laplacian", "Solver", "row_sums"]
