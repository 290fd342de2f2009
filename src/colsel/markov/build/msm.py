"""Chains from and to deeptime's `MarkovStateModel`."""

import dataclasses
from typing import Any

import numpy as np

from colsel._base.errors import InputError, import_extra
from colsel._base.memory import require_memory
from colsel.markov.chain import Chain
from colsel.markov.solve.propagation import check_times, propagator


def from_deeptime(msm: Any) -> Chain:
    """The chain of a reversible `MarkovStateModel`. Times are in frames, as deeptime's are.

    States keep the symbols that they have in the discrete trajectories.
    """
    if not (hasattr(msm, "transition_matrix") and hasattr(msm, "lagtime")):
        raise InputError(f"this needs a deeptime MarkovStateModel, not a {type(msm).__name__}")
    counts = getattr(msm, "count_model", None)
    labels = None if counts is None else np.asarray(counts.state_symbols)
    chain = Chain.from_transition_matrix(msm.transition_matrix, msm.lagtime, labels=labels)
    if counts is None or counts.state_histogram_full is None:
        return chain
    frames = np.array(counts.state_histogram_full)
    frames[counts.state_symbols] = 0
    if not frames.any():
        return chain
    dropped = np.flatnonzero(frames)
    note = f"the model leaves out {len(dropped):,} states, with {frames.sum():,} frames"
    return dataclasses.replace(
        chain, notes=(*chain.notes, note), dropped_states=dropped, dropped_frames=int(frames.sum())
    )


def to_deeptime(chain: Chain, lag: float | None = None) -> Any:
    """`chain` as a deeptime `MarkovStateModel`, whose state i is `chain.labels[i]`.

    A chain in continuous time needs a `lag`; its transition matrix is then exp(lag·rates).
    """
    msm = import_extra("deeptime.markov.msm", "deeptime")
    if chain.lag is None:
        if lag is None or not 0 < lag < np.inf:
            raise InputError("a chain in continuous time needs a positive lag= to become an MSM")
        require_memory(32.0 * len(chain) ** 2, "this dense transition matrix", "compress the chain")
        matrix = propagator(chain, float(check_times(chain, lag)))
    elif lag not in (None, chain.lag):
        raise InputError(f"the chain's own lag is {chain.lag}, not {lag}")
    else:
        lag, matrix = chain.lag, chain.transition_matrix
        matrix = (
            matrix.toarray() if hasattr(matrix, "toarray") and len(chain.labels) <= 2000 else matrix
        )
    return msm.MarkovStateModel(
        matrix,
        stationary_distribution=np.array(chain.stationary),
        reversible=True,
        lagtime=int(lag) if lag == int(lag) else lag,
    )
