"""Fixed-width vectors for kernels: one value for each of `LANES` rows.

A short loop over a row of a table costs about as much to set up as to run, as the compiler must
check it for overlap and for a remainder. A vector says outright what is meant, and LLVM maps it to
whatever registers the machine has. Arithmetic is per lane, with no fused or reordered operations.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from tabtta._utils.typing import Array

LANES = 32
_LINE = 64  # bytes

_ARITHMETIC = {
    operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv",
}  # fmt: skip
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.eq: "=="}


class _Vector(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Vector({item})")


class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        item = manager.lookup(kind.item).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, LANES))


register_model(_Vector)(_Model)


def _item(*kinds: Any) -> Any:
    """The one type of the operands' items. Nothing is converted, so that no precision is hidden."""
    (item,) = {kind.item if isinstance(kind, _Vector) else kind for kind in kinds}
    return item


def _widened(builder: Any, value: Any) -> Any:
    """A vector as it is, or a scalar in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    blank, index = ir.VectorType(value.type, LANES)(None), ir.IntType(32)
    first = builder.insert_element(blank, value, index(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(index, LANES)(None))


def _held(table: Any) -> Any:
    """What is loaded from a table. One of a single dimension has one lane, and gives scalars."""
    assert table.layout == "C"
    return table.dtype if table.ndim == 1 else _Vector(table.dtype)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, has_lane: bool) -> Any:
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if kind.ndim == 2 and has_lane:
        lane = context.cast(builder, arguments[2], signature.args[2], types.intp)
        offset = builder.add(builder.mul(offset, builder.extract_value(table.shape, 1)), lane)
    elif kind.ndim == 2:
        offset = builder.mul(offset, offset.type(LANES))
    pointer = context.get_value_type(_held(kind)).as_pointer()
    return builder.bitcast(builder.gep(table.data, [offset]), pointer)


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature, arguments, len(arguments) == 3)
    return builder.load(address, align=1)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address = _address(context, builder, signature, arguments, len(arguments) == 4)
    value = arguments[-1] if signature.args[0].ndim == 1 else _widened(builder, arguments[-1])
    builder.store(value, address, align=1)


def _load(_: Any, table: Any, row: Any, lane: Any) -> Any:
    return _held(table)(table, row, lane), _emit_load


def _get(_: Any, table: Any, row: Any) -> Any:
    return _held(table)(table, row), _emit_load


def _store(_: Any, table: Any, row: Any, lane: Any, value: Any) -> Any:
    _item(table.dtype, value)
    return types.void(table, row, lane, value), _emit_store


def _put(_: Any, table: Any, row: Any, value: Any) -> Any:
    _item(table.dtype, value)
    return types.void(table, row, value), _emit_store


def _doubles(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(signature.return_type))

    return (_Vector(types.float64) if isinstance(vector, _Vector) else types.float64)(vector), emit


def _total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, index, size = arguments[0], ir.IntType(32), LANES
        while size := size // 2:
            halves = (ir.VectorType(index, size)(list(range(i, i + size))) for i in (0, size))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, index(0))

    return vector.item(vector), emit


def _where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    by_lane = any(isinstance(kind, _Vector) for kind in (mask, chosen, other))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*(_widened(builder, x) if by_lane else x for x in arguments))

    item = _item(chosen, other)
    return (_Vector(item) if by_lane else item)(mask, chosen, other), emit


# `load(table, row, lane)` and `store(table, row, lane, value)` touch the lanes from `lane` on, and
# check no bounds. `where` is NumPy's, and also takes scalars alone.
load: Callable[[Any, Any, Any], Any] = intrinsic(_load)
store: Callable[[Any, Any, Any, Any], None] = intrinsic(_store)
where: Callable[[Any, Any, Any], Any] = intrinsic(_where)
# `get(table, row)` and `put(table, row, value)` do the same for a table that is `LANES` wide.
get: Callable[[Any, Any], Any] = intrinsic(_get)
put: Callable[[Any, Any, Any], None] = intrinsic(_put)
doubles: Callable[[Any], Any] = intrinsic(_doubles)  # a float32 vector as float64
total: Callable[[Any], Any] = intrinsic(_total)  # the sum of the lanes, always in the same order


def blank_table(height: int, width: int = LANES) -> Array:
    """Zeros in float32 that start on a cache line. A vector across two lines takes two loads."""
    space = np.zeros(height * width + _LINE // 4, np.float32)
    return space[-space.ctypes.data % _LINE // 4 :][: height * width].reshape(height, width)


def _define(operation: Any) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        item = _item(left, right)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [_widened(builder, x) for x in arguments]
            if operation in _ARITHMETIC:
                return getattr(builder, _ARITHMETIC[operation])(*operands)
            compare = builder.fcmp_ordered if isinstance(item, types.Float) else builder.icmp_signed
            return compare(_COMPARISONS[operation], *operands)

        return _Vector(item if operation in _ARITHMETIC else types.boolean)(left, right), emit

    apply = intrinsic(typed)

    def resolve(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's signature
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: apply(left, right)
        return None

    overload(operation)(resolve)


for _operation in (*_ARITHMETIC, *_COMPARISONS):
    _define(_operation)
