"""Chains from the transition matrix that CellRank keeps in an `AnnData`."""

from collections.abc import Iterable
from typing import Any

from colsel._base.errors import InputError
from colsel.markov.build.matrices import from_transition_matrix
from colsel.markov.network import Network

FORWARD = "T_fwd"
"""Where in `obsp` a CellRank kernel writes its forward transition matrix."""


def require_key(key: str, keys: Iterable[str], where: str) -> None:
    """Raise unless `key` is among the `keys` of an `obsp`."""
    keys = list(keys)
    if key not in keys:
        raise InputError(
            f"{where} has no transition matrix obsp[{key!r}]; its obsp holds {keys}. A CellRank "
            "kernel stores one with write_to_adata()"
        )


def from_anndata(adata: Any, key: str) -> Network:
    """See `Chain.from_anndata`."""
    if not (hasattr(adata, "obsp") and hasattr(adata, "obs_names")):
        raise InputError(f"this needs an AnnData, not a {type(adata).__name__}")
    require_key(key, adata.obsp, "adata")
    return from_transition_matrix(adata.obsp[key], 1, None, adata.obs_names.tolist(), False)
