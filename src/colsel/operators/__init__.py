"""Positive semidefinite operators that the selection loop reads in blocks."""
