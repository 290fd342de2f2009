"""Decide what kind of problem an input is."""

from typing import Any

import numpy as np

from colsel._base.checks import as_matrix
from colsel._base.errors import InputError
from colsel.comparison.figures import Problem
from colsel.comparison.psd import PSDProblem
from colsel.operators.custom import follows_protocol
from colsel.operators.kernel import Kernel
from colsel.operators.products import Operator

KINDS = ("auto", "psd", "general", "chain")


def make_problem(A: Any, kind: str, estimate: bool | None, rng: np.random.Generator) -> Problem:
    """The problem for `A`. A stored matrix that seems positive semidefinite is taken as such."""
    if kind not in KINDS:
        raise InputError(f"kind={kind!r} is not known; choose from {', '.join(KINDS)}")
    if hasattr(A, "flux") or hasattr(A, "lagtime"):
        from colsel.comparison.chains import ChainProblem
        from colsel.markov.chain import Chain

        if kind not in ("auto", "chain"):
            raise InputError(f"a chain cannot be compared as kind={kind!r}")
        return ChainProblem(A if isinstance(A, Chain) else Chain.from_deeptime(A), estimate, rng)
    if kind == "chain":
        raise InputError("kind='chain' needs a colsel.markov.Chain, such as Chain.from_rates(A)")
    if isinstance(A, Kernel | Operator) or follows_protocol(A):
        if kind == "general":
            raise InputError("a Kernel or an Operator is compared as kind='psd'")
        return PSDProblem(A, estimate, rng)
    if hasattr(A, "rmatmat"):
        if kind == "psd":
            return PSDProblem(A, estimate, rng)
    elif kind != "general":
        as_matrix(A, "A")
        try:
            problem = PSDProblem(A, estimate, rng)
            problem.require_definite()
            return problem
        except InputError:
            if kind == "psd":
                raise
    from colsel.comparison.general import GeneralProblem

    return GeneralProblem(A, estimate, rng)
