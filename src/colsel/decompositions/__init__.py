"""Low-rank decompositions and their results."""
