"""Pivoted Cholesky: pick the largest residual diagonal entry. On AᴴA this is pivoted QR."""

from colsel.selection.pivoted import Diagonal

rule = Diagonal
