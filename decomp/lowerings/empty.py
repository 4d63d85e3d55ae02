"""Where a size is fixed at 0, the result is known, and no runtime is left to stumble over it."""

from collections.abc import Iterable

import primitives as p
from decomp.rewrite.rules import Lowering, lowering
from primitives import Node, Value
from primitives.arrays import full_like
from primitives.ir.op import Op
from primitives.ir.primitive import PRIMITIVES


def without_empty_tensors(other_ops: Iterable[Op]) -> list[Lowering]:
    """For every primitive and each of `other_ops`, but the two that a filled tensor is made of."""
    ops = dict.fromkeys([*PRIMITIVES.values(), *other_ops])
    return [lowering(op, when=_has_empty_tensor)(_filled) for op in ops if op not in (p.constant, p.broadcast)]


def _has_empty_tensor(node: Node) -> bool:
    return any(0 in value.shape for value in (node.output, *node.operands))


def _filled(node: Node) -> Value:
    out = node.output
    if node.op is p.scatter_add and 0 not in out.shape:
        return node.operands[0]
    return full_like(out, out.dtype.lowest if node.op is p.reduce_max else node.attrs.get("value", 0))
