"""Sixteen floats as one numba value, which LLVM keeps in the widest registers there are.

Loops over a table's few columns are too short for numba's own vectoriser to pay. numba's cache
does not see edits here: after one, touch the modules that import this.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

LANES = 16
_INT = ir.IntType(32)
_FUSABLE = ("contract",)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"lanes({dtype})")
        self.dtype = dtype
        self.vector = ir.VectorType(
            ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), LANES
        )
        self.suffix = f"v{LANES}f{dtype.bitwidth}"  # of LLVM's own functions


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = _Lanes(signature.args[0].dtype).vector
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(picks))


@intrinsic
def load(typer: Any, array: Any, start: Any) -> Any:
    """The lanes at a flat position of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _Lanes(array.dtype)), emit


def _call(builder: Any, name: str, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands
    )


def _first(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    kind = ir.VectorType(_INT, LANES)
    bound = builder.insert_element(kind(None), builder.trunc(count, _INT), _INT(0))
    return builder.icmp_signed("<", kind(list(range(LANES))), _shuffle(builder, bound, [0] * LANES))


@intrinsic
def load_some(typer: Any, array: Any, start: Any, count: Any) -> Any:
    """`load`, of no more than `count` values. The other lanes are 0."""
    kind = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, mask = _address(context, builder, signature, args), _first(builder, args[2])
        operands = [place, _INT(4), mask, kind.vector(None)]
        return _call(builder, f"masked.load.{kind.suffix}.p0", kind.vector, operands)

    return kind(array, types.intp, types.intp), emit


@intrinsic
def store_some(typer: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, mask = _address(context, builder, signature, args), _first(builder, args[2])
        _call(
            builder,
            f"masked.store.{value.suffix}.p0",
            ir.VoidType(),
            [args[3], place, _INT(4), mask],
        )

    return types.void(array, types.intp, types.intp, _Lanes(array.dtype)), emit


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: _Lanes) -> Any:
    """A number in every lane. Lanes stay as they are."""
    if given == kind:
        return value
    number = context.cast(builder, value, given, kind.dtype)
    return _shuffle(
        builder, builder.insert_element(kind.vector(None), number, _INT(0)), [0] * LANES
    )


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    """One value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], value, signature.return_type)

    return _Lanes(value)(value), emit


@intrinsic
def total(typer: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for half in (8, 4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [k ^ half for k in range(LANES)]))
        return builder.extract_element(sums, _INT(0))

    return value.dtype(value), emit


@intrinsic
def _root(typer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"sqrt.{value.suffix}", value.vector, list(args))

    return value(value), emit


@overload(math.sqrt, inline="always")
def _choose_root(value):  # type: ignore[no-untyped-def]  # numba compares the signatures
    return (lambda value: _root(value)) if isinstance(value, _Lanes) else None


def _define(symbol: Callable[[Any, Any], Any], combine: Callable[[Any, Any, Any], Any]) -> None:
    """For two sets of lanes, or for lanes and a number."""

    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, _Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return combine(
                builder,
                *(_spread(context, builder, *own, kind) for own in zip(args, signature.args)),
            )

        return kind(left, right), emit

    @overload(symbol, inline="always")
    def choose(left, right):  # type: ignore[no-untyped-def]
        has_lanes = isinstance(left, _Lanes) or isinstance(right, _Lanes)
        return (lambda left, right: apply(left, right)) if has_lanes else None


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
