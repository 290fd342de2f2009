"""Reversible Markov chains, and their compression to a few of their own states."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
