"""Tensor arrays, which is what a Python list becomes when a loop appends to it."""

from decomp.frontends.common import lists
from decomp.frontends.common.lists import TensorList
from decomp.frontends.common.table import Integer, read_as
from decomp.frontends.paddle.carried_lists import CarriedList, length_of
from decomp.frontends.paddle.table import paddle_op
from primitives import Value
from primitives.checks import check, same_size
from primitives.ir.types import I64
from primitives.ops.operands import lift


@paddle_op("create_array")
def create_array() -> list[Value]:
    return []


@paddle_op("array_length")
def array_length(items: TensorList) -> Value:
    return length_of(items)


@paddle_op("array_write")
def array_write(items: TensorList, x: Value, position: Value) -> TensorList:
    if isinstance(items, CarriedList):
        return items.written(x, position)
    at = read_as(Integer, position, "i")
    if not isinstance(at, Value) and same_size(at, lists.length_of(items)):
        return lists.appended(items, x)
    earlier, at = lists.tensors(items), read_as(int, position, "i")
    check(0 <= at < len(earlier), f"Position {at} is outside a list of {len(earlier)}.")
    return [*earlier[:at], x, *earlier[at + 1 :]]


@paddle_op("array_read", "slice_array_dense")
def array_read(items: TensorList, position: Integer) -> Value:
    if isinstance(items, CarriedList):
        return items.read(lift(position, I64))
    return lists.item_at(items, position)


@paddle_op("array_to_tensor")
def array_to_tensor(items: TensorList, *, axis: int, use_stack: bool) -> Value:
    return lists.joined(items, axis, new_axis=use_stack)
