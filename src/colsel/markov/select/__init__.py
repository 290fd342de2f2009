"""Picking states, and the chain that they induce."""
