"""Channels last: a convolution's result stays as it is held, and the nodes after it work on it that way.

Each value keeps a transpose back to its own order, which is dead unless a node cannot do without it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import primitives as p
from decomp.decomposition.limits.contents import is_elementwise, is_same_on_each_element, slides_over_images
from decomp.decomposition.limits.outlines import outline
from decomp.language.composite import Composite
from decomp.language.variants import CHANNELS_LAST, conversions_of
from decomp.rewrite.algebra import made_by, unbroadcast
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, TensorType, Value
from primitives.checks import same_size
from primitives.ir.attributes import Attributes
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Trait
from shape_infer import Shape, product
from shape_infer.shapes import inverse_order

#: For each axis of a tensor as it is held, the axis of the value that it is.
Order: TypeAlias = tuple[int, ...]

#: The attributes that have an entry for each axis, of the ops that have only such.
_PER_AXIS = {p.slice: ("start", "shape", "step"), p.pad: ("low", "high"), p.broadcast: ("shape",)}


class _Held(NamedTuple):
    tensor: Value
    order: Order
    #: Whether it comes from a convolution, so that other operands should follow its order.
    leads: bool = True


def _permuted(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def as_channels_last(node: Node) -> Node:
    """The outline of the node's channels-last variant."""
    return outline(node, lambda x: TensorType(x.dtype, _permuted(x.shape, _channels_last(x.ndim))), CHANNELS_LAST)


def has_to_be_channels_last(node: Node) -> bool:
    return CHANNELS_LAST not in conversions_of(node.op) and slides_over_images(node)


def with_channels_last(graph: Graph, is_legal: Callable[[Node], bool]) -> Graph:
    return rebuild(graph, _Layout(is_legal).change, Simplifier(is_legal))


class _Layout:
    def __init__(self, is_legal: Callable[[Node], bool]) -> None:
        self._is_legal = is_legal
        self._held: dict[Value, _Held] = {}

    def change(self, node: Node, values: ValueMap) -> Slots:
        with current_builder().at(node.origin):
            results = self._as_held(node, values)
            if results is None:
                return copy_node(node, values)
            restored: dict[Value | None, Value] = {}
            for value, held in zip(node.results, results, strict=True):
                # An image that the model itself keeps channels-last is in its own order, and still leads.
                if held.order != tuple(range(value.ndim)) or (held.leads and value.ndim > 2):
                    self._held[value] = held
                restored[value] = p.transpose(held.tensor, inverse_order(held.order))
            return tuple(map(restored.get, node.outputs))

    def _as_held(self, node: Node, values: ValueMap) -> list[_Held] | None:
        """Record the node on its operands as they are held, if it can work on them so."""
        op = node.op
        held = [self._held[x] for x in node.operands if x in self._held]
        if has_to_be_channels_last(node) or self._may_be_channels_last(node):
            return self._variant(node, values) if self._is_legal(as_channels_last(node)) else None
        if op is p.transpose:
            tensor, order, leads = held[0] if held else (values[node.operands[0]], range(node.output.ndim), False)
            return [_Held(tensor, tuple(node.attrs["axes"].index(axis) for axis in order), leads)]
        if held and op is p.reshape:
            reshaped = _reshaped(held[0], node.output.shape)
            return [reshaped] if reshaped else None
        leader = next((each for each in held if each.leads or op is p.slice), None)
        if leader is None:
            return None
        order, attrs = leader.order, Attributes(node.attrs)
        if op.has(Trait.REDUCTION):
            kept = [axis for axis in order if axis not in attrs["axes"]]
            total = op.build(leader.tensor, [order.index(axis) for axis in attrs["axes"]])
            return [_Held(total, tuple(sorted(kept).index(axis) for axis in kept))]
        if op in _PER_AXIS and node.output.ndim == len(order):
            attrs.update({name: _permuted(attrs[name], order) for name in _PER_AXIS[op]})
        elif "axis" in attrs and not isinstance(op, Composite):
            attrs["axis"] = order.index(attrs["axis"])
        elif not is_elementwise(node):
            return None
        moved = outline(node, lambda x: TensorType(x.dtype, _permuted(x.shape, order) if x.ndim else ()))
        moved.attrs = attrs
        if (isinstance(op, Composite) and not is_same_on_each_element(node, moved)) or not self._is_legal(moved):
            return None
        return [each._replace(leads=leader.leads) for each in self._record(moved, node, values, lambda rank: order)]

    def _may_be_channels_last(self, node: Node) -> bool:
        """Whether it is an op such as `batch_norm`, which has no other way to take the images as they are held."""
        has_a_variant = isinstance(node.op, Composite) or node.op in (p.window, p.fold)
        images = [self._held.get(x) for x in node.operands if x.ndim > 2]
        if not has_a_variant or not images or conversions_of(node.op) or is_elementwise(node):
            return False
        return all(held and held.leads and held.order == _channels_last(len(held.order)) for held in images)

    def _variant(self, node: Node, values: ValueMap) -> list[_Held]:
        results = self._record(as_channels_last(node), node, values, _channels_last)
        # A weight's gradient goes on to the optimizer, whose state is in the weight's own order.
        weight = node.arguments.get("weight")
        return [
            each._replace(leads=weight is None or x.shape != weight.shape) for x, each in zip(node.results, results)
        ]

    def _record(self, moved: Node, node: Node, values: ValueMap, order_for: Callable[[int], Order]) -> list[_Held]:
        def order_of(x: Value) -> Order:
            return order_for(x.ndim) if x.ndim else ()

        inputs = tuple(None if x is None else self._in_order(x, order_of(x), values) for x in node.inputs)
        types = [None if x is None else x.type for x in moved.outputs]
        results = current_builder().emit(moved.op, inputs, moved.attrs, types, node.origin)
        return [_Held(x, order_of(x)) for x in results if x is not None]

    def _in_order(self, x: Value, order: Order, values: ValueMap) -> Value:
        held = self._held.get(x)
        return _transposed(held.tensor, tuple(map(held.order.index, order))) if held else _transposed(values[x], order)


def _transposed(x: Value, order: Order) -> Value:
    """Before a broadcast, where there is less to move, and before a cast, where other users may share it."""
    if order == tuple(range(x.ndim)):
        return x
    if (source := unbroadcast(x)) is not x:
        source = source.reshape(*[1] * (x.ndim - source.ndim), *source.shape)
        return p.broadcast(p.transpose(source, order), _permuted(x.shape, order))
    if cast := made_by(p.cast, x):
        return p.transpose(cast.operands[0], order).astype(x.dtype)
    return p.transpose(x, order)


def _reshaped(held: _Held, shape: Shape) -> _Held | None:
    """The value in another shape, unless that merges axes which are not held side by side."""
    old = [held.tensor.shape[held.order.index(axis)] for axis in range(len(held.order))]
    groups = _matching_groups(old, shape)
    if not groups:
        return None
    places = [axis for axis in held.order if old[axis] != 1]
    groups.sort(key=lambda group: places.index(group[0][0]))
    if [axis for before, _ in groups for axis in before] != places:
        return None
    order = [axis for _, after in groups for axis in after]
    for axis in (axis for axis, size in enumerate(shape) if size == 1):
        # A new axis joins the one before it, with which it may be merged later, but the channels stay last.
        place = order.index(axis - 1) + 1 if axis else 0
        following = min((later for later in order if later > axis), default=None)
        order.insert(order.index(following) if place == len(order) and following else place, axis)
    return _Held(held.tensor.reshape(_permuted(shape, tuple(order))), tuple(order), held.leads)


def _matching_groups(old: Sequence[Any], new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold as many elements in each shape. Axes of size 1 are left out."""
    before, after = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while before and after:
        lengths = ((taken, given) for taken in range(1, len(before) + 1) for given in range(1, len(after) + 1))
        for taken, given in lengths:
            if same_size(product(old[axis] for axis in before[:taken]), product(new[axis] for axis in after[:given])):
                break
        groups.append((before[:taken], after[:given]))
        before, after = before[taken:], after[given:]
    return [] if before or after or 0 in new else groups
