"""Transition path theory: the `reactive` flux, its net `currents`, and its `pathways`."""
