"""Tensor interpolative decompositions, the higher-order SVD and tensor-train cross."""

from colsel._base.lazy import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
