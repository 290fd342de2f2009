"""Submatrices of large volume."""
