"""Sixteen float32 values as one numba value, which LLVM keeps in the widest registers there are.

Loops over a table's few columns are too short for numba's own vectoriser to pay. numba's cache
does not see edits here: touch `compiled.py` after one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_FUSABLE = ("contract",)


class _Lanes(types.Type):
    pass


lanes = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(picks))


@intrinsic
def load(typer: Any, array: Any, start: Any) -> Any:
    """The lanes at a flat position of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return lanes(array, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, lanes), emit


def _call_masked(builder: Any, verb: str, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    name = f"llvm.masked.{verb}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _first(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    kind = ir.VectorType(_INT, LANES)
    bound = builder.insert_element(kind(None), builder.trunc(count, _INT), _INT(0))
    return builder.icmp_signed("<", kind(list(range(LANES))), _shuffle(builder, bound, [0] * LANES))


@intrinsic
def load_some(typer: Any, array: Any, start: Any, count: Any) -> Any:
    """`load`, of no more than `count` values. The other lanes are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, mask = _address(context, builder, signature, args), _first(builder, args[2])
        return _call_masked(builder, "load", _VECTOR, [place, _INT(4), mask, _VECTOR(None)])

    return lanes(array, types.intp, types.intp), emit


@intrinsic
def store_some(typer: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, mask = _address(context, builder, signature, args), _first(builder, args[2])
        _call_masked(builder, "store", ir.VoidType(), [args[3], place, _INT(4), mask])

    return types.void(array, types.intp, types.intp, lanes), emit


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    """One value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], _INT(0))
        return _shuffle(builder, first, [0] * LANES)

    return lanes(types.float32), emit


@intrinsic
def total(typer: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for half in (8, 4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [k ^ half for k in range(LANES)]))
        return builder.extract_element(sums, _INT(0))

    return types.float32(lanes), emit


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=_FUSABLE)

        return lanes(lanes, lanes), emit

    @overload(symbol, inline="always")
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        return (lambda left, right: apply(left, right)) if left == right == lanes else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
