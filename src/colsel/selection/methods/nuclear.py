"""Greedy nuclear maximization: pick the column that lowers the trace error most."""

import importlib

from colsel.selection.loop import Rule
from colsel.selection.plan import Plan
from colsel.selection.request import Request
from colsel.selection.residual import Residual, Step

_ENGINES = {
    "whole pool": ("whole_pool", "WholePool"),
    "look-ahead": ("look_ahead", "LookAhead"),
    "short side": ("short_side", "ShortSide"),
    "sparse": ("sparse", "Sparse"),
    "modelled": ("modelled", "Modelled"),
    "sampled": ("sampled", "Sampled"),
    "thrifty": ("thrifty", "Thrifty"),
    "sketched": ("sketched", "Sketched"),
    "targeted": ("targeted", "Targeted"),
}
"""The module and class of each engine. Only the one that runs is loaded, since Numba is slow to."""


def rule(residual: Residual, request: Request, plan: Plan) -> Rule[Step]:
    """The engine that `plan` names."""
    module, name = _ENGINES[plan.engine]
    engine = getattr(importlib.import_module(f"colsel.selection.nuclear.{module}"), name)
    return engine(residual, request, plan)
