"""Pick the few columns, points or states that stand for all the rest."""

from colsel._base.lazy import attach_stub
from colsel._base.pickles import register_old_modules

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
register_old_modules()
