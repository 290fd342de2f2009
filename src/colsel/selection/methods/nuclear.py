"""Greedy nuclear maximization: pick the column that lowers the trace error most."""

from colsel.selection.residual import Residual
from colsel.selection.rules import Request, Rule


def rule(residual: Residual, request: Request) -> Rule:
    """The rule for the requested kind of scores."""
    if request.scores == "sketched":
        from colsel.selection.sketched import Sketched

        return Sketched(residual, request.rng)
    if request.scores == "sampled":
        from colsel.selection.sampled import sampled_rule

        return sampled_rule(residual, request.rng)
    from colsel.selection.exact import exact_rule

    return exact_rule(residual, request.tol)
