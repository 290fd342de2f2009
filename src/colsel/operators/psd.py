"""From whatever a user passes as a positive semidefinite matrix to an operator."""

from typing import Any

from colsel._base.arrays import host_dtype, namespace
from colsel._base.checks import safe_scale
from colsel.operators.custom import CustomOperator, follows_protocol
from colsel.operators.kernel import Kernel
from colsel.operators.protocols import PSDOperator
from colsel.operators.stored import stored_operator


def psd_operator(K: Any, rng: Any = None) -> tuple[PSDOperator, float]:
    """The checked operator for `scale`·K, and that scale, which keeps its powers in range."""
    if isinstance(K, Kernel):
        return _kernel_operator(K)
    if follows_protocol(K):
        return _custom_operator(K, rng)
    if hasattr(K, "rmatmat"):  # a SciPy LinearOperator, which is slow to import
        from colsel.operators.products import Operator, product_operator

        return product_operator(K if isinstance(K, Operator) else Operator(K), rng)
    return stored_operator(K)


def _kernel_operator(K: Kernel) -> tuple[PSDOperator, float]:
    diagonal = K.diagonal()
    xp = namespace(diagonal)
    scale = safe_scale(float(xp.max(diagonal)), K.dtype)
    if scale != 1:
        K = K.scaled(xp.full_like(diagonal, scale**0.5))
    return K, scale


def _custom_operator(K: Any, rng: Any) -> tuple[PSDOperator, float]:
    diagonal = K.diagonal()
    if diagonal is None:
        from colsel.operators.products import Operator, product_operator

        return product_operator(Operator(K.matmat, n=K.n, dtype=host_dtype(K.reference)), rng)
    operator = CustomOperator(K, diagonal)
    return operator, operator.scale
