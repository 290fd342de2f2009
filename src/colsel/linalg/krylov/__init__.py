"""Krylov methods for Hermitian operators that are known by their products.

`lanczos` has the block Lanczos process, and `eigenpairs` runs it until leading pairs converge.
`recurrences` and `definite` keep no basis: they bound one eigenvalue, or give a quadrature rule.
"""

from colsel.linalg.krylov.eigenpairs import EXACT, is_small, leading_eigenpairs, unit_scale
from colsel.linalg.krylov.lanczos import random_rows

__all__ = ["EXACT", "is_small", "leading_eigenpairs", "random_rows", "unit_scale"]
