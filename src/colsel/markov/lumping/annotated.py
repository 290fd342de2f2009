"""Write sets and fates into an `AnnData`, where CellRank keeps its own."""

from typing import Any

import numpy as np

from colsel._base.arrays import Indices
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.markov.chain import Chain
from colsel.markov.solve.arguments import tick

_CORE_CELLS = 30
_STABLE = 0.96
"""CellRank's defaults: the cells of a terminal state, and its chance of staying for a step."""


def terminal_sets(full: Chain, coarse: Chain, terminal: Any) -> Indices:
    """The numbers of the sets that `terminal` names, or else of the stable or stablest ones."""
    if terminal is not None:
        numbers = np.unique(coarse.directory.positions(terminal, "terminal"))
        if not numbers.size:
            raise InputError("terminal is empty")
        return numbers
    stays = 1 - tick(full) * coarse.exit_rates
    return np.flatnonzero(stays >= min(_STABLE, stays.max()))


def set_cores(assignments: Indices, shares: Floats, sets: Indices) -> list[Indices]:
    """For each of `sets`, the states with the greatest `shares` of it."""
    cores = []
    for a in sets:
        members = np.flatnonzero((assignments == a) & (shares > 0))
        cores.append(members[np.argsort(-shares[members], kind="stable")[:_CORE_CELLS]])
    return cores


def write_sets(
    adata: Any,
    full: Chain,
    names: list[str],
    assignments: Indices,
    committors: Floats,
    shares: Floats,
    terminal: Indices,
) -> None:
    """See `Lumping.to_anndata`."""
    import pandas as pd

    rows = _rows(adata, full)
    core_numbers = np.full(len(full), -1)
    cores = set_cores(assignments, shares, terminal)
    for number, core in enumerate(cores):
        core_numbers[core] = number
    fates = full.committors([full.labels[core] for core in cores])

    # Position −1 stands for a cell that the chain lacks, which gets no set and no numbers.
    def categories(numbers: Indices, chosen: Any) -> Any:
        known = pd.Index([names[a] for a in chosen], dtype=object)
        return pd.Categorical.from_codes(np.append(numbers, -1)[rows], known)

    def table(values: Floats) -> Floats:
        return np.pad(values, ((0, 1), (0, 0)), constant_values=np.nan)[rows]

    adata.obs["macrostates_fwd"] = categories(assignments, range(len(names)))
    adata.obsm["macrostates_fwd_memberships"] = table(committors)
    adata.obs["term_states_fwd"] = categories(core_numbers, terminal)
    adata.obsm["term_states_fwd_memberships"] = table(committors[:, terminal])
    adata.obsm["lineages_fwd"] = table(fates)

    # These described the states that have just been replaced.
    adata.uns.pop("macrostates_fwd_colors", None)
    adata.uns.pop("term_states_fwd_colors", None)


def _rows(adata: Any, full: Chain) -> Indices:
    """The position in the chain of each cell: by name, or in order if its states have no names."""
    if not (hasattr(adata, "obsm") and hasattr(adata, "obs_names")):
        raise InputError(f"this needs an AnnData, not a {type(adata).__name__}")
    if len(adata.obs_names) == len(full) and np.array_equal(full.labels, np.arange(len(full))):
        return np.arange(len(full))
    rows = full.directory.search(adata.obs_names.tolist())
    if rows.max(initial=-1) < 0:
        raise InputError(
            f"no cell of adata is a state of this chain, whose labels are like "
            f"{full.directory.name(0)}"
        )
    return rows
