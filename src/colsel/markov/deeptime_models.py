"""Chains from and to deeptime's `MarkovStateModel`."""

from dataclasses import replace
from typing import Any

import numpy as np

from colsel._base.errors import InputError, import_extra
from colsel._base.memory import require_memory
from colsel.markov.build.matrices import from_transition_matrix
from colsel.markov.network import Network, step_matrix, with_notes
from colsel.markov.solve.arguments import check_times
from colsel.markov.solve.squaring import propagator

_DENSE_MODEL = 2000
"""Up to this many states the model gets a dense matrix, for which deeptime finds all the modes."""


def from_deeptime(msm: Any) -> Network:
    """See `Chain.from_deeptime`."""
    if not (hasattr(msm, "transition_matrix") and hasattr(msm, "lagtime")):
        raise InputError(f"this needs a deeptime MarkovStateModel, not a {type(msm).__name__}")
    counts = getattr(msm, "count_model", None)
    labels = getattr(msm, "state_labels", None)
    if labels is None and counts is not None:
        labels = np.asarray(counts.state_symbols)
    network = from_transition_matrix(msm.transition_matrix, msm.lagtime, None, labels, False)
    if counts is None or counts.state_histogram_full is None:
        return network

    # The frames in states that the model's connected set leaves out.
    frames = np.array(counts.state_histogram_full)
    total = frames.sum()
    frames[counts.state_symbols] = 0
    if not frames.any():
        return network
    dropped = np.flatnonzero(frames)
    note = f"the model leaves out {len(dropped):,} states, with {frames.sum():,} frames"
    return replace(
        with_notes(network, note),
        dropped_states=dropped,
        dropped_frames=int(frames.sum()),
        dropped_weight=float(frames.sum() / total),
    )


def to_deeptime(chain: Network, lag: float | None) -> Any:
    """See `Chain.to_deeptime`."""
    models = import_extra("deeptime.markov.msm", "deeptime")
    if chain.lag is None:
        if lag is None or not 0 < lag < np.inf:
            raise InputError("a chain in continuous time needs a positive lag= to become an MSM")
        require_memory(32.0 * len(chain) ** 2, "this dense transition matrix", "compress the chain")
        matrix = propagator(chain, float(check_times(chain, lag)))
    elif lag not in (None, chain.lag):
        raise InputError(f"the chain's own lag is {chain.lag}, not {lag}")
    else:
        lag = chain.lag
        matrix = step_matrix(chain, lag, chain.dense or len(chain) <= _DENSE_MODEL)
    msm = models.MarkovStateModel(
        matrix,
        stationary_distribution=np.array(chain.stationary),
        reversible=chain.reversible,
        lagtime=int(lag) if lag == int(lag) else lag,
    )
    # deeptime names states only by integers, in a model of counts, and this chain has no counts.
    msm.state_labels = chain.labels.copy()
    return msm
