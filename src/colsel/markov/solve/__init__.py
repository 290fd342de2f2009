"""A chain's exact dynamics: passage, propagation, timescales and walks."""
