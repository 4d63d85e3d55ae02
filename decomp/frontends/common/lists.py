"""Lists of tensors. One of static length is a Python list, and one that a dynamic loop appends to is `Stacked`."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from decomp import ops
from decomp.frontends.common.shapes import stack
from decomp.frontends.common.table import Integer, read_as, supported
from decomp.ops.indexing import wrap_negative
from primitives import Value, concat, reshape
from primitives.arrays import expand_dims, move_axis
from primitives.checks import same_shape
from primitives.ir.types import I64
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size, normalize_axis


@dataclass(frozen=True, eq=False)
class Stacked:
    """Tensors of one shape, which lie along the first axis of the `blocks`."""

    blocks: tuple[Value, ...] = ()
    #: Inside a loop, the blocks are only those of this trip. This is then the list that they are added to.
    earlier: "Stacked | None" = None

    def all_blocks(self) -> tuple[Value, ...]:
        supported(self.earlier is None, "Reading a list inside the dynamic loop that carries it")
        return self.blocks

    def whole(self) -> Value:
        return concat(self.all_blocks())


TensorList: TypeAlias = list[Value] | Stacked


def tensors(items: Any) -> list[Value]:
    """The items of a list of static length."""
    supported(not isinstance(items, Stacked), "This use of a list of dynamic length")
    checked: list[Value] = read_as(list[Value], items, "that is a list")
    return checked


def extended(items: TensorList, block: Value) -> Stacked:
    """The list, and then the rows of `block`."""
    if isinstance(items, Stacked):
        return Stacked((*items.blocks, block), items.earlier)
    return Stacked((*(expand_dims(x, 0) for x in tensors(items)), block))


def appended(items: TensorList, x: Value) -> TensorList:
    return extended(items, expand_dims(x, 0)) if isinstance(items, Stacked) else [*tensors(items), x]


def length_of(items: TensorList) -> Size:
    return items.whole().shape[0] if isinstance(items, Stacked) else len(tensors(items))


def item_at(items: TensorList, position: Integer) -> Value:
    if isinstance(items, Stacked):
        rows = items.whole()
    elif isinstance(position, int):
        return tensors(items)[normalize_axis(position, len(items))]
    else:
        are_alike = all(same_shape(x.shape, items[0].shape) for x in tensors(items))
        supported(are_alike, "A dynamic position in a list of tensors of different shapes")
        rows = stack(items)
    return ops.index_select(rows, wrap_negative(lift(position, I64), rows.shape[0]), axis=0)


def joined(items: TensorList, axis: int, *, new_axis: bool) -> Value:
    """The items, stacked along a new axis or concatenated along one of theirs."""
    if not isinstance(items, Stacked):
        return stack(tensors(items), axis) if new_axis else concat(tensors(items), axis=axis)
    if new_axis:
        return move_axis(items.whole(), 0, axis)
    return concat([_merged(block, normalize_axis(axis, block.ndim - 1)) for block in items.all_blocks()], axis=axis)


def _merged(block: Value, axis: int) -> Value:
    count, *shape = block.shape
    return reshape(move_axis(block, 0, axis), with_size(shape, axis, count * shape[axis]))
