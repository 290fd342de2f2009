"""Decide once how a selection will run. The thresholds between routes are here.

A plan depends on the matrix's traits and on the request, never on the machine's memory or cores.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from colsel._base.arrays import host_dtype, is_numpy, on_accelerator
from colsel._base.errors import InputError
from colsel.linalg.independence import NOISE
from colsel.operators.protocols import Described, GramTraits
from colsel.selection import registry
from colsel.selection.guard import Guard
from colsel.selection.plan import ROUND, Plan, Reduction
from colsel.selection.request import Request

# Exact scores or estimated ones.
_ALWAYS_EXACT = 1e10
"""Multiply-adds that exact scores may always take: a fraction of a second."""
_SKETCH_PRODUCTS_EACH = 24
_SKETCH_PRODUCTS = 1000
"""Sketched scores take 4 to 6 products a pick and 250 to start. Exact ones may take four times
that, since their few large products run faster and their picks are better."""
_SPARSE_TERM = 200
"""What one term of a product of two sparse matrices costs, in dense multiply-adds."""
_EXACT_STATES = 5000
"""Exact scores on a sparse chain take one solve for each state."""

# Modelled scores.
MODEL_RANK = 3.3
"""The rank of the model for each pick. With two, the error is up to 4% above greedy's."""
_LEAST_TO_MODEL = 4000
"""The least n at which a model is clearly faster than exact scores."""
_COLUMNS_EACH = 16
"""The model's work grows as nk² and that of exact scores as n²k, so n/k must be this large."""
_MODEL_ENTRIES = 2**28
"""The largest model, which is held beside the factor."""

# Which engine.
_IN_CACHE = 2**24
"""The most bytes of K at which a product with it is too quick to be worth saving."""
_WORTH_COMPILED_CODE = 1e7
"""The least n·k² that repays loading the sparse engine."""
_WORTH_A_FORECAST = 2500
"""The least n at which a pass over K costs more than a forecast."""
_HELD_ENTRIES = 2**24
"""The entries of the columns that look-ahead holds, with their products."""
_PASS_WIDTH = 24
"""The columns of AᴴA whose arithmetic takes about as long as reading A."""
_SHALLOW_ROWS = 200
"""Up to this many rows, A is no larger than the columns that a look-ahead would hold and update."""
_FORECAST_ROWS = 768
"""The rows that show which columns are near-copies, at a fraction of a pass."""

# Gram matrices.
_WORTH_SINGLE = 1e10
"""Multiply-adds in a Gram matrix from which single precision repays a second fit in double."""
_SINGLE_ASPECT = 12
"""That fit takes about 6mnk, so it is under half the Gram matrix's work if k is this much less."""
_WIDE = 3
"""With more columns than this for each row, a pass over A is cheaper than one over AᴴA."""
_NARROW_OPERATOR = 128
"""Probes take this many products beyond two a pick, so a narrower operator is written out."""
_LEAST_TO_CONDENSE = 144
"""The short side under which a sample cannot show a low rank soon enough to gain from it."""

# Landmarks, where the n×k factor is not wanted.
LEAST_SAMPLE = 2000
"""The fewest rows in a sample that stands for all the data."""
_KEPT_FACTOR = {"computed": 2**22, "costly": 2**25}
"""The most entries of a factor that is kept all the same, to save passes over the kernel."""

# How far the error can fall in one stage, before the updates have lost their digits.
_GRAM_REACH = {64: 1e-11, 32: 1e-4}
_DIRECT_REACH = 1e-5
_ITERATIVE_REACH = 1e-3
_SAMPLE_REACH = 1e-4


def make_plan(matrix: Described, request: Request, sample_rows: int | None = None) -> Plan:
    """The plan for `request` on `matrix`.

    Give `sample_rows`, the rows to sample for each pick, if only the picks are wanted and not
    their factor. The nuclear engine is chosen like this:

    - A target: "targeted".
    - A large dense stored matrix, or a large kernel with `refine`: "modelled".
    - Computed entries, as of a kernel: "sampled", or "thrifty" if each is a Python call.
    - Stored entries, or a Gram matrix or chain whose column norms are affordable: exact, by
        - "short side" for AᴴA with a wide dense A;
        - "sparse" for a sparse matrix, unless the job is tiny;
        - "whole pool" if the matrix fits the cache;
        - "look-ahead" otherwise.
    - Anything else: "sketched".
    """
    registry.require_fit(request.method, matrix, request)
    gram = matrix.traits.gram
    dtype = _precision(matrix, request)
    scores = _scores(matrix, request)
    formed = gram is not None and _worth_forming(gram, matrix.n, request, scores)
    engine = request.method
    if request.method == "nuclear":
        engine = _engine(matrix, request, scores, formed, dtype)
    guard, reach = _limits(matrix, request, engine, dtype)
    reductions = _reductions(matrix, request, sample_rows)
    if "sampled rows" in reductions:
        reach = _SAMPLE_REACH

    # Only a matrix that the user gave can have been rounded, or be indefinite.
    coarsen = gram is None and matrix.traits.structure != "inverse"
    plan = Plan(request.method, engine, dtype.name, guard, reductions, formed, coarsen, reach)

    # On a large kernel, modelled scores give most of what swaps would, in a tenth of the time.
    in_place_of_swaps = engine == "modelled" and matrix.traits.entries == "computed"
    swaps = request.refine and not (in_place_of_swaps and request.scores == "auto")
    return with_engine(replace(plan, swaps=swaps), engine, matrix, request)


def with_engine(plan: Plan, engine: str, matrix: Described, request: Request) -> Plan:
    """`plan`, run by `engine` with the sizes that suit it."""
    n = matrix.n
    fourier = matrix.traits.fourier_products and engine in ("look-ahead", "sketched")
    plan = replace(plan, engine=engine, forecast=False, fourier_products=fourier)
    on_device = on_accelerator(matrix.reference)
    if engine in ("look-ahead", "sparse"):
        entrywise = plan.formed or matrix.traits.entrywise
        forecast = entrywise and n >= _WORTH_A_FORECAST and not on_device
        forecast = forecast and request.noise is None
        return replace(plan, round=_between(8, _HELD_ENTRIES // n, ROUND), forecast=forecast)
    if engine == "sampled":
        # A round costs pool·rows·k to choose and n·picks·k to eliminate, so large n affords more.
        wanted = min(1.9 * math.sqrt(n), 4 * (request.k or n))
        pool = _between(256 if n >= 2000 else 192, wanted, 1024)
        rows = 16 * pool if on_device else _between(576, n // 8, 3 * pool)
        return replace(plan, pool=pool, rows=rows, round=pool // 64 * 16)
    if engine == "modelled":
        return replace(plan, pool=1024, round=25)
    if engine == "targeted":
        return _with_target_sizes(plan, matrix)
    if engine == "sketched":
        return _with_sketch_sizes(plan, matrix, request)
    return plan


def _with_target_sizes(plan: Plan, matrix: Described) -> Plan:
    traits = matrix.traits
    most = _between(8, _HELD_ENTRIES // matrix.n, ROUND)
    storage = traits.gram.storage if traits.gram else None
    if plan.formed or storage == "sparse" or (traits.entrywise and storage is None):
        # Picks are predicted in a pool, whose entries cost less than a few whole columns.
        size = 16 if traits.entries == "costly" else _between(64, 4 * math.sqrt(matrix.n), 512)
        return replace(plan, pool=size, round=most, forecast=True)
    if traits.gram and storage == "dense" and traits.gram.rows <= _SHALLOW_ROWS:
        # Holding a few dozen columns of AᴴA would cost as much as reading this A for each pick.
        return replace(plan, pool=1, round=1)
    if traits.gram and storage == "dense" and traits.gram.rows <= 2 * _FORECAST_ROWS:
        # A sample would be most of the rows, so the pool's entries may as well be exact.
        return replace(plan, pool=128, round=8, forecast=True)
    if storage == "dense":
        # A pass over A gives a few dozen columns in little more time than one. Which ones to read
        # is predicted from a sample of its rows.
        held = _HELD_ENTRIES // 8 // matrix.n
        return replace(
            plan, pool=512, rows=_FORECAST_ROWS, round=_PASS_WIDTH, held=held, forecast=True
        )
    # Each column takes a product, so few are read before they are needed.
    return replace(plan, pool=4, round=4, held=most)


def _with_sketch_sizes(plan: Plan, matrix: Described, request: Request) -> Plan:
    traits = matrix.traits
    dense_gram = traits.gram is not None and traits.gram.storage == "dense"
    if dense_gram and not plan.formed and not on_accelerator(matrix.reference):
        # A round is a pass over A, so it scores the columns that come almost free with one.
        return replace(plan, pool=_PASS_WIDTH, round=8)
    if plan.formed or traits.entrywise:
        # Columns are cheap, so many are scored.
        return replace(plan, pool=64, round=4)
    if traits.structure == "inverse":
        # Solves come cheaper in blocks. A near-tie on a large score leaves a large remainder, so
        # every peak is tried. Longer rounds save a quarter of the solves and add up to 0.1% to the
        # error, which is worth it where they are iterative.
        picks = 8 if traits.accuracy else 4
        return replace(plan, pool=16, round=picks, margin=0.0)
    eighth = (request.k or 48) // 8
    if traits.gram and traits.gram.storage == "products":
        # Each round passes over all the held columns, so it pays to have few rounds.
        picks = _between(2, eighth, 12)
        return replace(plan, pool=picks + max(picks // 3, 2), round=picks)
    picks = _between(2, eighth, 6)
    return replace(plan, pool=picks + 2, round=picks)


def _between(least: int, value: float, most: int) -> int:
    return int(min(max(value, least), most))


def _precision(matrix: Described, request: Request) -> np.dtype[Any]:
    """The matrix's own dtype; or, for few picks from a large dense A, single precision."""
    dtype = host_dtype(matrix.reference)
    gram = matrix.traits.gram
    if gram is None or gram.storage != "dense" or not is_numpy(matrix.reference):
        return dtype
    if request.method != "nuclear" or request.scores != "auto":
        return dtype
    if request.k is None or request.target or gram.is_residual:
        return dtype
    short = min(gram.rows, matrix.n)
    if gram.rows * matrix.n * short > _WORTH_SINGLE and _SINGLE_ASPECT * request.k < short:
        return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
    return dtype


def _served_scores(matrix: Described) -> list[str]:
    traits = matrix.traits
    served = []
    if traits.diagonal == "known" or traits.structure == "inverse" or traits.gram:
        served.append("exact")
    if traits.entrywise or traits.structure == "sparse":
        served.append("sampled")
    if _can_model(matrix):
        served.append("modelled")
    return [*served, "sketched"]


def _can_model(matrix: Described) -> bool:
    return matrix.traits.entries in ("stored", "computed") and is_numpy(matrix.reference)


def _worth_modelling(matrix: Described, request: Request) -> bool:
    """Whether a model beats exact scores on a stored matrix, or swaps on a kernel."""
    n = matrix.n
    traits = matrix.traits
    plain = traits.structure == "general" and traits.gram is None and request.noise is None
    if not (plain and _can_model(matrix)) or n < _LEAST_TO_MODEL or request.factor is not None:
        return False
    k = request.k or 0
    if _COLUMNS_EACH * k > n or MODEL_RANK * k * n > _MODEL_ENTRIES:
        return False
    return traits.entries == "stored" or request.refine


def _scores(matrix: Described, request: Request) -> str:
    traits = matrix.traits
    if request.scores != "auto":
        served = _served_scores(matrix)
        if request.scores not in served and not _worth_writing_out(matrix, request):
            raise InputError(
                f"scores={request.scores!r} does not suit this input; "
                f"use 'auto' or one of {tuple(served)}"
            )
        if request.scores == "modelled" and request.noise is not None:
            raise InputError("scores='modelled' takes no noise; use 'auto'")
        return request.scores
    if request.target:
        return "exact"
    if _worth_modelling(matrix, request):
        return "modelled"
    if traits.entries in ("computed", "costly"):
        return "sampled"
    if request.factor is not None and matrix.n**2 * len(request.include) > _ALWAYS_EXACT:
        return "sketched"  # exact scores would multiply K by the whole earlier factor
    if traits.gram:
        exact = _norms_work(traits.gram, matrix.n) <= _budget(traits.gram, matrix.n, request)
    elif traits.structure == "inverse" and not traits.cheap_norms:
        exact = traits.diagonal == "known" and matrix.n <= _EXACT_STATES
    else:
        exact = traits.cheap_norms
    return "exact" if exact else "sketched"


def _expected_picks(gram: GramTraits, n: int, request: Request) -> int:
    return request.k or min(gram.rows, n) // 4


def _budget(gram: GramTraits, n: int, request: Request) -> float:
    """The multiply-adds that exact scores may take before sketched ones are better."""
    products = _SKETCH_PRODUCTS_EACH * _expected_picks(gram, n, request) + _SKETCH_PRODUCTS
    return max(_ALWAYS_EXACT, products * gram.product_work)


def _norms_work(gram: GramTraits, n: int) -> float:
    """The multiply-adds in diag K²."""
    if gram.storage == "dense":
        return gram.rows * n * min(gram.rows, n)
    if gram.storage == "sparse":
        # The terms are summed and not stored, which takes a quarter of the time.
        return _SPARSE_TERM * gram.norm_terms / 4
    return math.inf


def _worth_forming(gram: GramTraits, n: int, request: Request, scores: str) -> bool:
    """Whether to compute and store AᴴA."""
    if gram.storage == "products":
        return False
    if gram.storage == "sparse":
        # It may take about as much memory as A and the factor do.
        factor = min(n * _expected_picks(gram, n, request), 2**24)
        stays_sparse = min(gram.terms, n * n) <= 4 * gram.nonzeros + factor + 2**18
        return stays_sparse and _SPARSE_TERM * gram.terms <= _budget(gram, n, request)
    if request.target and not request.refine:
        # Passes read some four columns for each pick, and the whole matrix costs n/2 of them.
        return n <= 8 * (request.k or 64) + 8 * _PASS_WIDTH
    if request.method == "nuclear" and scores == "exact":
        return n <= max(_WIDE * gram.rows, 100)
    # The other rules read some 16 columns for each pick, at a higher cost for each entry.
    columns_read = 400 + 16 * (request.k or 64)
    return n <= max(_WIDE * gram.rows, 400) and n <= columns_read


def _engine(
    matrix: Described, request: Request, scores: str, formed: bool, dtype: np.dtype[Any]
) -> str:
    n = matrix.n
    traits = matrix.traits
    on_cpu = is_numpy(matrix.reference)
    if request.target:
        return "targeted"
    if scores in ("modelled", "sketched"):
        return scores

    # These engines take the picks' own rows of the residual to be zero, which noise undoes.
    plain = request.noise is None
    if scores == "sampled":
        return "thrifty" if traits.entries == "costly" and on_cpu and plain else "sampled"

    gram = traits.gram
    if gram and gram.storage == "dense" and gram.rows < n and on_cpu and not formed:
        return "short side"
    large = n * first_capacity(n, request) ** 2 > _WORTH_COMPILED_CODE
    if traits.structure == "sparse" and large and plain:
        return "sparse"
    size = n * n * np.finfo(dtype).dtype.itemsize
    if size <= _IN_CACHE and (formed or traits.entrywise):
        return "whole pool"
    return "look-ahead"


def first_capacity(n: int, request: Request) -> int:
    """The picks to make room for at first. With `tol`, most of k may never be needed."""
    if request.k and request.tol is None:
        return request.k
    return min(request.k or n, ROUND)


def _limits(
    matrix: Described, request: Request, engine: str, dtype: np.dtype[Any]
) -> tuple[Guard, float]:
    """The guard, and the fraction of the trace down to which one stage can be trusted."""
    traits = matrix.traits
    guard = Guard.of(dtype)
    if traits.structure == "inverse":
        # Columns of an inverse Laplacian are not near-copies by accident, so no pivot is unsafe.
        guard = replace(guard, safe=0.0, live=1e-11, indefinite=1e30)
        if not traits.accuracy:
            return guard, _DIRECT_REACH
        guard = replace(guard, eps=traits.accuracy / 10, live=100 * traits.accuracy)
        return guard, _ITERATIVE_REACH
    if traits.gram is None:
        return guard, 0.0

    # A Gram matrix is definite, whatever rounding makes of its residual.
    guard = replace(guard, indefinite=1e20)
    if request.target and guard.eps < 1e-10:
        # The fit comes from A itself afterwards, so only pivots with few digits need barring.
        guard = replace(guard, safe=1e-8)
    if engine == "short side" and not request.refine and not len(request.include):
        # This engine works on the residual of A itself, which has twice the digits of AᴴA.
        level = (NOISE * guard.eps) ** 2
        return replace(guard, eps=level / 8, live=level), level
    return guard, _GRAM_REACH[np.finfo(dtype).bits]


def _worth_writing_out(matrix: Described, request: Request) -> bool:
    """Whether to store an A that is known by its products, which takes one for each of a side."""
    gram = matrix.traits.gram
    if gram is None or gram.storage != "products":
        return False
    narrow = min(gram.rows, matrix.n) <= 2 * (request.k or 0) + _NARROW_OPERATOR
    return narrow or request.scores == "exact"


def _reductions(
    matrix: Described, request: Request, sample_rows: int | None
) -> tuple[Reduction, ...]:
    n = matrix.n
    gram = matrix.traits.gram
    if sample_rows is not None:
        return ("sampled rows",) if _worth_sampling(matrix, request, sample_rows) else ()
    if gram is None or gram.is_residual:
        return ()
    if _worth_writing_out(matrix, request):
        return ("written out",)
    if request.target:
        return ()
    if gram.storage == "sparse" and gram.occupied <= n // 2:
        return ("occupied columns",)
    large = min(gram.rows, n) >= _LEAST_TO_CONDENSE
    if gram.storage == "dense" and request.scores == "auto" and large:
        return ("condensed rows",)  # a sample of A then shows whether its rank is low enough
    return ()


def _worth_sampling(matrix: Described, request: Request, sample_rows: int) -> bool:
    """Whether the rows outnumber a sample, and their factor is too large to keep."""
    n = matrix.n
    k = request.k or 0
    entries = matrix.traits.entries
    if matrix.traits.distributed or len(request.include):
        return True
    if entries == "stored" or n <= max(sample_rows * k, LEAST_SAMPLE) + k:
        return False
    return request.steered or n * (k or n) > _KEPT_FACTOR[entries]
