"""From whatever a user passes as a positive semidefinite matrix to an operator."""

from typing import Any

from colsel._base.arrays import namespace
from colsel._base.checks import safe_scale
from colsel._base.protocols import PSDOperator
from colsel.operators.kernel import Kernel
from colsel.operators.stored import stored_operator


def psd_operator(K: Any, rng: Any = None) -> tuple[PSDOperator, float]:
    """The checked operator for `scale`·K, and that scale, which keeps its powers in range.

    An object with a method `as_psd_operator(rng)` gives both itself.
    """
    if hasattr(K, "as_psd_operator"):
        return K.as_psd_operator(rng)
    if hasattr(K, "rmatmat"):  # a SciPy LinearOperator
        from colsel.operators.products import Operator

        return Operator(K).as_psd_operator(rng)
    if not isinstance(K, Kernel):
        return stored_operator(K)
    diagonal = K.diagonal()
    xp = namespace(diagonal)
    scale = safe_scale(float(xp.max(diagonal)), K.dtype)
    return (K if scale == 1 else K.scaled(xp.full_like(diagonal, scale**0.5))), scale
