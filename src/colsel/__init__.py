"""Pick the few columns, points or states that stand for all the rest."""

from colsel._base.lazy import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
