"""From what a user has to the fields of a `Chain`, with every check on the way.

Arithmetic here may overflow quietly, because `finished` refuses whatever has left the range.
"""

from typing import Any

import numpy as np
from scipy import sparse

from colsel._base.arrays import is_sparse, to_host
from colsel._base.checks import as_matrix, require_finite
from colsel._base.errors import InputError
from colsel._base.types import Floats
from colsel.linalg.laplacian import row_sums
from colsel.markov.build import balance
from colsel.markov.checks import positive_number, state_vector
from colsel.markov.graphs import find_components, off_diagonal, row_lengths, sources, with_entries
from colsel.markov.labels import Directory, check_labels

Fields = dict[str, Any]
OPEN_WEIGHTS = (
    "the rates leave the components' weights open, so each weighs by its number of states"
)
_NOISE = 1e-13  # probabilities under this may be left over from a matrix exponential
LARGEST = 1e300
"""Rates and fluxes lie between the inverse of this and this, which leaves room for their sums."""
_SYMMETRIZE = "For an undirected version, pass (A + A.T) / 2"


def _stationary(values: Any, names: Directory) -> tuple[Floats, float]:
    values = state_vector(values, names, "stationary", np.finfo(float).tiny)
    shares = values / values.max()
    return shares / shares.sum(), values.max() * shares.sum()


def read(matrix: Any, name: str, labels: Any, noise: float = 0) -> tuple[Any, Floats, Fields]:
    """The entries off the diagonal as CSR, the diagonal, and the fields `labels` and `dense`."""
    if hasattr(matrix, "columns") and matrix.shape[0] == matrix.shape[1]:
        if set(matrix.columns) == set(matrix.index):
            matrix = matrix[matrix.index]
        if labels is None:  # a table read with a header alone has its names in the columns
            numbered = np.array_equal(matrix.index, np.arange(len(matrix)))
            labels = matrix.columns if numbered else matrix.index
    matrix = as_matrix(matrix, name)
    dense, n = not is_sparse(matrix), matrix.shape[0]
    matrix = to_host(matrix) if dense else matrix
    if matrix.shape != (n, n) or matrix.dtype.kind == "c":
        raise InputError(f"{name} must be real and square, not {matrix.dtype} {matrix.shape}")
    require_finite(matrix, name)
    edges, labels = off_diagonal(matrix, noise), check_labels(labels, n)
    entries, columns = edges.data, edges.indices
    if entries.min(initial=0) < 0:
        worst, names = entries.argmin(), Directory(labels)
        raise InputError(
            f"{name} is {entries[worst]:.3g} from state {names.name(sources(edges)[worst])} to "
            f"state {names.name(columns[worst])}, but no entry off the diagonal may be negative"
            + (": for a Laplacian, pass its negative" if entries.max() < 0 else "")
        )
    if float(entries.max(initial=0)) > LARGEST:
        raise InputError(
            f"{name} has the entry {entries.max():.3g}, and sums of entries over {LARGEST:g} could "
            "overflow double precision: scale it down, as by a shorter unit of time"
        )
    return edges, matrix.diagonal().astype(float), {"labels": labels, "dense": dense}


@np.errstate(all="ignore")
def summing_axis(edges: Any, diagonal: Floats, total: float) -> str | None:
    """Whether the "rows" or the "columns" of CSR `edges` sum to `total`, to printing precision."""
    if diagonal.min() < -_NOISE if total else diagonal.min() >= 0:
        return None

    def gap(sums: Floats) -> float:
        return (abs(sums + diagonal - total) / np.maximum(sums + abs(diagonal), 1e-308)).max()

    if (rows := gap(row_sums(edges))) <= 1e-6:
        return "rows"
    columns = gap(edges.sum(axis=0))
    if columns < balance.TOLERANCE / 2 and rows > min(100 * columns + 1e-6, balance.TOLERANCE / 2):
        return "columns"
    return "rows" if rows < balance.TOLERANCE / 2 else None


def _refuse_columns(name: str, total: int) -> InputError:
    return InputError(
        f"the columns of {name} sum to {total}, but its rows do not. The convention here is "
        f"row = from, column = to: pass the transpose, {name}.T"
    )


@np.errstate(all="ignore")
def from_rates(R: Any, stationary: Any, labels: Any, reversibilize: bool) -> Fields:
    """The fields for `Chain.from_rates`."""
    rates, diagonal, fields = read(R, "R", labels)
    if summing_axis(rates, diagonal, 0) == "columns":
        raise _refuse_columns("R", 0)
    if axis := summing_axis(rates, diagonal, 1):
        raise InputError(
            f"the {axis} of R sum to 1, so it is a transition matrix: use "
            "Chain.from_transition_matrix. If these are rates, set the diagonal so that each row "
            "sums to 0"
        )
    return finished(_balanced(rates, stationary, reversibilize, fields))


@np.errstate(all="ignore")
def from_transition_matrix(
    T: Any, lag: Any, stationary: Any, labels: Any, reversibilize: bool
) -> Fields:
    """The fields for `Chain.from_transition_matrix`."""
    lag = positive_number(lag, "lag")
    moves, stays, fields = read(T, "T", labels, _NOISE)
    totals, axis = row_sums(moves) + stays, summing_axis(moves, stays, 1)
    if axis == "columns":
        raise _refuse_columns("T", 1)
    if axis is None:
        if axis := summing_axis(moves, stays, 0):
            raise InputError(f"the {axis} of T sum to 0, so it holds rates: use Chain.from_rates")
        worst = stays.argmin() if stays.min() < -_NOISE else abs(totals - 1).argmax()
        raise InputError(
            f"T is not a transition matrix: the row of state "
            f"{Directory(fields['labels']).name(worst)} sums to {totals[worst]:.6g} and has "
            f"{stays[worst]:.6g} on the diagonal. For rates use Chain.from_rates, and for counts "
            "divide each row by its sum"
        )
    moves.data /= np.repeat(totals, row_lengths(moves))
    try:
        fields = _balanced(moves, stationary, reversibilize, fields)
    except InputError:
        clean = sparse.csr_array(moves.multiply(moves.minimum(moves.T) > _NOISE))
        lost = (moves - clean).data.max(initial=0)
        if not 0 < lost < 1e3 * _NOISE or find_components(clean).any():
            raise
        fields = _balanced(clean.sorted_indices(), stationary, reversibilize, fields)
        fields["notes"] += (f"probabilities under {2 * lost:.0e} were dropped as rounding noise",)
    # Averaging the flux must not leave a state with more than probability 1 of moving.
    fields["stationary"] = np.maximum(fields["stationary"], row_sums(fields["flux"]))
    total = fields["stationary"].sum()
    fields["stationary"] /= total
    fields["flux"].data /= total
    return finished(fields, lag)


def _balanced(rates: Any, stationary: Any, reversibilize: bool, fields: Fields) -> Fields:
    names, notes, given = Directory(fields["labels"]), [], stationary is not None
    stationary = _stationary(stationary, names)[0] if given else None
    try:
        flux, stationary, mismatch, guess = balance.balanced_flux(rates, names, stationary)
        notes += [OPEN_WEIGHTS] * guess
    except InputError:
        if not reversibilize:
            raise
        if given:
            flux, stationary, mismatch = balance.symmetrized(rates, stationary)
        else:
            kept = balance.recurrent_states(rates)
            if len(kept) < 2:
                raise InputError("no two states can reach each other in both directions") from None
            if (dropped := np.delete(names.labels, kept)).size:
                notes.append(
                    f"{dropped.size:,} states outside the largest strongly connected set were "
                    f"dropped: {', '.join(map(str, dropped[:5]))}{', …' * (dropped.size > 5)}"
                )
                fields = fields | {"labels": names.labels[kept], "dropped_states": dropped}
                rates = rates[kept][:, kept]
            flux, stationary, mismatch = balance.averaged_flux(rates)
        notes.append("the rates were made reversible by averaging the flux along each edge")
    found = {"flux": flux, "stationary": stationary, "mismatch": mismatch, "notes": tuple(notes)}
    return fields | found


@np.errstate(all="ignore")
def finished(fields: Fields, lag: float | None = None) -> Fields:
    """`fields`, once it is sure that double precision holds the chain's rates and times.

    With a `lag`, the flux given is that in one lag.
    """
    flux, stationary, names = fields["flux"], fields["stationary"], Directory(fields["labels"])
    if lag is not None:
        flux.data /= lag
        fields = fields | {"lag": float(lag)}
    if not stationary.min() >= 1 / LARGEST:
        raise InputError(
            f"state {names.name(stationary.argmin())} has a population under {1 / LARGEST:g}, too "
            "small for double precision: drop the rarest states or raise the temperature"
        )
    if not flux.data.max(initial=0) * len(stationary) <= LARGEST * stationary.min():
        exits = flux.sum(axis=1) / stationary
        if not exits.max() <= 1e3 * LARGEST:
            raise InputError(
                f"the rate out of state {names.name(exits.argmax())} is over {LARGEST:g}, too "
                "large for double precision: use a shorter unit of time"
            )
    if flux.data.min(initial=1) >= 1 / LARGEST:
        return fields
    # An edge counts for nothing beside a path that is 30 decades stronger.
    parts = (find_components(graph) for graph in (flux, flux > 1e30 / LARGEST))
    if not np.array_equal(*(labels.max() for labels in parts)):
        raise InputError(
            f"a flux at state {names.name(sources(flux)[flux.data.argmin()])} is under "
            f"{1 / LARGEST:g}, too small for double precision: drop the rarest states or use a "
            "longer unit of time"
        )
    return fields | {"flux": sparse.csr_array(flux.multiply(flux >= 1 / LARGEST))}


def _symmetric(matrix: Any, name: str, labels: Any) -> tuple[Any, Fields]:
    edges, _, fields = read(matrix, name, labels)
    names, way_out = Directory(fields["labels"]), _SYMMETRIZE.replace("A", name)
    back = balance.reverse_entries(edges, names, "weight", way_out)
    flux, fields["mismatch"] = balance.mean_flux(
        edges, back, np.ones(len(names.labels)), names, way_out
    )
    return flux, fields


@np.errstate(all="ignore")
def from_flux(W: Any, stationary: Any, labels: Any, lag: Any) -> Fields:
    """The fields for `Chain.from_flux`."""
    flux, fields = _symmetric(W, "W", labels)
    names = Directory(fields["labels"])
    stationary, total = _stationary(stationary, names)
    flux.data /= total
    if lag is not None:
        fields["lag"] = positive_number(lag, "lag")
        if (leaving := lag * flux.sum(axis=1) / stationary).max() > 1 + 1e-6:
            raise InputError(
                f"state {names.name(leaving.argmax())} would be left with probability "
                f"{leaving.max():.6g} in one lag: W must be the flux per unit of time"
            )
    return finished(fields | {"flux": flux, "stationary": stationary})


@np.errstate(all="ignore")
def from_graph(A: Any, stationary: Any, labels: Any, weight: str | None) -> Fields:
    """The fields for `Chain.from_graph`."""
    if hasattr(A, "adjacency"):
        import networkx

        if not len(A):
            raise InputError("the graph has no nodes")
        labels = list(A) if labels is None else labels
        A = networkx.to_scipy_sparse_array(A, weight=weight, dtype=float)
    flux, fields = _symmetric(A, "A", labels)
    if isinstance(stationary, str):
        if stationary not in ("degree", "uniform"):
            raise InputError(f"stationary must be 'uniform', 'degree' or an array: {stationary!r}")
        stationary = flux.sum(axis=1) if stationary == "degree" else None
    stationary = np.ones(flux.shape[0]) if stationary is None else stationary
    stationary = _stationary(stationary, Directory(fields["labels"]))[0]
    return finished(fields | {"flux": flux, "stationary": stationary})


@np.errstate(all="ignore")
def from_energies(energies: Any, edges: Any, kT: Any, rule: str, rate: Any, labels: Any) -> Fields:
    """The fields for `Chain.from_energies`."""
    if rule not in ("metropolis", "kawasaki"):
        raise InputError(f"rule must be 'metropolis' or 'kawasaki', not {rule!r}")
    if labels is None and hasattr(energies, "keys"):
        labels = list(energies.keys())
    if np.ndim(energies) > 1 or not (n := len(energies)):
        raise InputError(
            f"energies must be a vector, one a state, not of shape {np.shape(energies)}"
        )
    names = Directory(check_labels(labels, n))
    energies = state_vector(energies, names, "energies", -np.inf)
    stationary = balance.from_logs((energies.min() - energies) / positive_number(kT, "kT"), names)
    if is_sparse(edges):
        if edges.shape != (n, n):
            raise InputError(f"edges has shape {edges.shape}, but there are {n} energies")
        x, y = edges.nonzero()
    else:
        edges = np.asarray(edges) if hasattr(edges, "__array__") else list(edges)
        numeric = isinstance(edges, np.ndarray) and edges.shape[1:] == (2,)
        if not numeric and not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in edges):
            raise InputError("edges must be pairs of states, or a sparse adjacency matrix")
        ends = np.ravel(edges) if numeric else [state for pair in edges for state in pair]
        x, y = names.positions(ends, "edges").reshape(-1, 2).T
    pairs = [np.concatenate([a[x != y], b[x != y]], dtype=np.int32) for a, b in ((x, y), (y, x))]
    graph = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (n, n))
    here, there = np.repeat(stationary, row_lengths(graph)), stationary.take(graph.indices)
    flux = np.minimum(here, there) if rule == "metropolis" else np.sqrt(here) * np.sqrt(there)
    flux *= positive_number(rate, "rate")
    flux = with_entries(graph, flux)
    return finished({"flux": flux, "stationary": stationary, "labels": names.labels})
