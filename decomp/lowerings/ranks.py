"""Ops on tensors of many axes, as the same ops on few."""

from collections.abc import Iterable

import primitives as p
from decomp.rewrite.rules import Lowering, lowering
from primitives import Node, Value
from primitives.ir.op import Op
from shape_infer import Shape, product


def elementwise_on_vectors(ops: Iterable[Op]) -> list[Lowering]:
    return [lowering(op)(_on_vectors) for op in ops]


def _on_vectors(node: Node) -> Value:
    """Flatten the operands."""
    out = node.output
    vectors = (p.broadcast(x, out.shape).reshape(out.size) for x in node.operands)
    return p.reshape(node.op.build(*vectors, **node.attrs), out.shape)


@lowering(p.broadcast)
def broadcast_axis_by_axis(x: Value, shape: Shape) -> Value:
    """Repeat along one axis at a time, with those before it merged into one, and those after it into another."""
    sizes = [*(1,) * (len(shape) - x.ndim), *x.shape]
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            before, after = product(shape[:axis]), product(sizes[axis + 1 :])
            x = p.broadcast(x.reshape(before, sizes[axis], after), [before, size, after])
    return p.reshape(x, shape)


@lowering(p.reduce_max)
def maximum_of_rows(node: Node, x: Value, axes: tuple[int, ...]) -> Value:
    """Merge the axes that stay, and those that go."""
    kept, out = [axis for axis in range(x.ndim) if axis not in axes], node.output
    rows = p.transpose(x, [*kept, *axes]).reshape(out.size, product(x.shape[axis] for axis in axes))
    return p.reshape(p.reduce_max(rows, 1), out.shape)
