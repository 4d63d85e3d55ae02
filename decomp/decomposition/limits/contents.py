"""What kind of work a node does, even if it is a composite op that a target takes whole."""

from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

import primitives as p
from decomp.language.composite import Composite
from decomp.lowerings.contractions import sum_by_matmul
from decomp.lowerings.one_hot import gather_by_matmul, scatter_by_matmul
from primitives import Graph, Node
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op, Trait
from shape_infer import DecompError, Facts

_BY_MATMUL = frozenset(rule.name for rule in (sum_by_matmul, gather_by_matmul, scatter_by_matmul))
_IN_BODY: WeakKeyDictionary[Graph, frozenset[Op]] = WeakKeyDictionary()


def primitives_in(node: Node) -> frozenset[Op]:
    """The node's own op, or those that its body comes to."""
    if not isinstance(node.op, Composite):
        return frozenset([node.op])
    body = node.op.template_of(node, Facts()).graph
    if body not in _IN_BODY:
        _IN_BODY[body] = frozenset().union(*map(primitives_in, all_nodes(body)))
    return _IN_BODY[body]


def is_contraction(node: Node) -> bool:
    """Whether it multiplies matrices of floats, or convolves; and not just in the place of a sum or a lookup."""
    if not any(x.dtype.is_float for x in node.operands) or not _BY_MATMUL.isdisjoint(node.origin.rules):
        return False
    return any(op.has(Trait.CONTRACTION) for op in primitives_in(node))


def slides_over_images(node: Node) -> bool:
    """Whether it is a convolution, or a composite op that pools."""
    sliding = (p.convolve, p.window, p.fold) if isinstance(node.op, Composite) else (p.convolve,)
    return any(x.ndim > 2 for x in node.operands) and not primitives_in(node).isdisjoint(sliding)


def is_elementwise(node: Node) -> bool:
    """Whether each element of its results comes from scalars, and from the operands' elements at the same place."""
    if not isinstance(node.op, Composite):
        return node.op.has(Trait.ELEMENTWISE)
    body = node.op.template_of(node, Facts()).graph
    shapes = {x.shape for x in (*node.operands, *node.results)}
    return len(shapes - {()}) == 1 and all(map(_is_elementwise_or_scalar, body.nodes))


def _is_elementwise_or_scalar(node: Node) -> bool:
    tensors = node.operands if node.op is p.broadcast else (*node.operands, *node.results)
    return all(x.ndim == 0 for x in tensors) or is_elementwise(node)


def is_same_on_each_element(node: Node, moved: Node) -> bool:
    """Whether an elementwise node still does the same as `moved`, which has its axes in another order.

    A composite op may not: it may scale by the size of its last axis, or work along an axis of size 1.
    """
    try:
        return is_elementwise(moved) and list(_steps(moved)) == list(_steps(node))
    except DecompError:
        return False


def _steps(node: Node) -> Iterator[Hashable]:
    if isinstance(node.op, Composite):
        for step in node.op.template_of(node, Facts()).graph.nodes:
            yield from _steps(step)
    elif node.op is not p.broadcast:
        yield node.op, node.attrs.key
