"""A vector of LANES uint32 for compiled kernels, held in registers.

LLVM splits it into whatever the processor has (AVX-512, AVX2, NEON), so a kernel's speed does not
depend on the automatic vectoriser recognising its loops. Operations act lane by lane.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 64

# A kernel calls an intrinsic without its first parameter, which no annotation can express.
intrinsic: Any = extending.intrinsic

_VECTOR = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    """The vector, as numba's type inference sees it."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType("vector")


def aligned_zeros(rows: int) -> np.ndarray:
    """A uint32 [rows, LANES] array that starts on a cache line, so that no load straddles two."""
    spare = np.zeros((rows + 1) * LANES, np.uint32)
    return spare[-spare.ctypes.data % 64 // 4 :][: rows * LANES].reshape(rows, LANES)


@intrinsic
def popcount(_typing: Any, word: Any) -> Any:
    """The number of ones in a single integer."""
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    """The low 32 bits of an integer in every lane."""

    def emit(context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        word = context.cast(builder, args[0], value, types.uint32)
        single = builder.insert_element(_VECTOR(None), word, cgutils.int32_t(0))
        return builder.shuffle_vector(single, single, _VECTOR(None))

    return _vector(value), emit


@intrinsic
def load(_typing: Any, array: Any, row: Any) -> Any:
    """One row of a contiguous uint32 [rows, LANES] array."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _vector(array, types.intp), emit


@intrinsic
def store(_typing: Any, array: Any, row: Any, value: Any) -> Any:
    """Overwrite one row of a contiguous uint32 [rows, LANES] array."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _vector), emit


def _address(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [args[1]])


@intrinsic
def shift_in(_typing: Any, high: Any, low: Any, count: Any) -> Any:
    """Shift `high` left by `count` bits, and fill those from the top of `low`."""
    return _vector(_vector, _vector, _vector), lambda _c, b, _s, args: _call(b, "fshl", *args)


def _binary(operation: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Any:
    def define(_typing: Any, left: Any, right: Any) -> Any:
        return _vector(_vector, _vector), lambda _c, builder, _s, args: operation(builder, *args)

    return intrinsic(define)


def _call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(args))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}i32")
    return builder.call(function, args)


add = _binary(ir.IRBuilder.add)
minimum = _binary(lambda builder, a, b: _call(builder, "umin", a, b))
differences = _binary(lambda builder, a, b: _call(builder, "ctpop", builder.xor(a, b)))
