"""Files in and out."""

from colsel._base.lazy import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
