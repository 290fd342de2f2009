"""Numba intrinsics that treat eight right-hand sides as one SIMD value.

A row of an n×8 block is one cache line, so a sparse kernel serves eight vectors for about the
price of one. Numba does not vectorize loops this short by itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from colsel._base.types import Floats, Ints
from colsel.linalg.jit import kernel

intrinsic: Callable[[Any], Any] = extending.intrinsic
WIDTH = 8
AHEAD = np.uint64(48)
"""How many sparse entries early a row is prefetched. Index arrays are padded by this many."""
_ROWS_AHEAD = int(AHEAD)  # signed, as a loop counter is
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


def zero_block(n: int) -> Floats:
    """An n×8 array of zeros whose rows start on cache lines."""
    memory = np.zeros((n + 1) * WIDTH)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + n * WIDTH].reshape(n, WIDTH)


@kernel
def gather(matrix: Floats, first: int, order: Ints, block: Floats) -> None:
    """Fill `block` with the rows `order` of eight columns from `first` on, padded with zeros."""
    count = matrix.shape[1] - first
    for i in range(len(order)):
        _prefetch_ahead(matrix, first, order, i)
        for lane in range(WIDTH):
            block[i, lane] = matrix[order[i], first + lane] if lane < count else 0.0


@kernel
def scatter(block: Floats, order: Ints, first: int, matrix: Floats) -> None:
    """The reverse of `gather`."""
    for i in range(len(order)):
        _prefetch_ahead(matrix, first, order, i)
        for lane in range(min(WIDTH, matrix.shape[1] - first)):
            matrix[order[i], first + lane] = block[i, lane]


def _prefetch_ahead(matrix: Floats, first: int, order: Ints, i: int) -> None:
    """Start to fetch the entries that a later step will need. They may lie on two cache lines."""
    row = order[min(i + _ROWS_AHEAD, len(order) - 1)]
    line = (np.int64(row) * matrix.shape[1] + first) // WIDTH
    prefetch(matrix, line)
    prefetch(matrix, line + 1)


_prefetch_ahead = kernel(_prefetch_ahead, inline="always")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _Lanes()


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """`value` as lanes: a number is copied to each."""
    if kind == _LANES:
        return value
    value = context.cast(builder, value, kind, types.float64)
    vector = _VECTOR(ir.Undefined)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


@intrinsic
def load(_: Any, block: Any, row: Any) -> Any:
    """`block[row]`, for a C-ordered block."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), typ=_VECTOR, align=8)

    return _LANES(block, row), generate


@intrinsic
def store(_: Any, block: Any, row: Any, value: Any) -> Any:
    """`block[row] = value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(block, row, _LANES), generate


@intrinsic
def prefetch(_: Any, block: Any, row: Any) -> Any:
    """Start to bring `block[row]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        address = _row_pointer(context, builder, signature, args)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every level of the cache, as data.
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(block, row), generate


@intrinsic
def fma(_: Any, a: Any, x: Any, y: Any) -> Any:
    """`a * x + y` in every lane. Each argument is a row or a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
        pairs = zip(args, signature.args, strict=True)
        return builder.call(function, [_spread(context, builder, *pair) for pair in pairs])

    return _LANES(a, x, y), generate
