"""Protocols, errors, input checks and array helpers."""
