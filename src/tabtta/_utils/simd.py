"""Fixed-width vectors for kernels: one value for each of `LANES` rows.

A short loop over a row of a table costs about as much to set up as to run, as the compiler must
check it for overlap and for a remainder. A vector says outright what is meant, and LLVM maps it to
whatever registers the machine has. Arithmetic is per lane, with no fused or reordered operations.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 32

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


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    assert kind.ndim == 2 and kind.layout == "C"
    table = context.make_array(kind)(context, builder, arguments[0])
    row, lane = (context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2))
    offset = builder.add(builder.mul(row, builder.extract_value(table.shape, 1)), lane)
    vector = context.get_value_type(_Vector(kind.dtype))
    return builder.bitcast(builder.gep(table.data, [offset]), vector.as_pointer())


def _load(_: Any, table: Any, row: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _Vector(table.dtype)(table, row, lane), emit


def _store(_: Any, table: Any, row: Any, lane: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(_widened(builder, arguments[3]), address, align=1)

    _item(table.dtype, value)
    return types.void(table, row, lane, value), emit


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
