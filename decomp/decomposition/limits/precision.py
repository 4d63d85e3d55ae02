"""Mixed precision: contractions in the compute dtype, and the cheap steps from one to the next.

The graph's inputs and outputs keep their dtypes. So do sums, and whatever leads to an output or only to sums: the loss,
statistics, and an optimizer's update, even where a later step reads it.
"""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

import primitives as p
from decomp.decomposition.limits.contents import is_contraction, is_elementwise, primitives_in
from decomp.decomposition.limits.outlines import outline
from decomp.language.composite import Composite
from decomp.rewrite.algebra import made_by
from decomp.rewrite.rules import Lowering, lowering
from decomp.rewrite.simplifier import Simplifier
from primitives import DType, Graph, Node, TensorType, Value
from primitives.control import nested_operands
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.graph import graphs_in
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Trait
from primitives.ir.types import Array

#: These bring a number of any magnitude back to an ordinary one.
_TAMING = (p.exp, p.log, p.tanh, p.erf, p.sin, p.cos, p.atan)


class _Kind(Enum):
    """How a floating value takes to the compute dtype."""

    #: It is held in it.
    NARROW = auto()
    #: It is rounded where it meets a narrow value.
    ORDINARY = auto()
    #: A constant, or made of constants only, that loses no more than a rounding.
    CONSTANT = auto()
    #: It needs all its digits, as a count or a coordinate does. What is computed from it and from data does not.
    EXACT = auto()
    #: It may be out of range, as a mask of -1e30 or an epsilon of 1e-12 is, and so may what is computed from it.
    EXTREME = auto()


def in_dtype(node: Node, dtype: DType) -> Node:
    """The outline of the node with all its floats in `dtype`."""
    return outline(node, lambda type: TensorType(dtype, type.shape) if type.dtype.is_float else type)


def contractions_in(dtype: DType) -> list[Lowering]:
    """For those that a lowering brings in."""

    def in_compute_dtype(node: Node) -> Value:
        """Round the operands."""
        result: Value = node.op.build(*(x.astype(dtype) for x in node.operands), **node.attrs)
        return result.astype(node.output.dtype)

    def is_in_another(node: Node) -> bool:
        return is_contraction(node) and node.output.dtype is not dtype

    return [lowering(op, when=is_in_another)(in_compute_dtype) for op in (p.matmul, p.convolve)]


def with_mixed_precision(graph: Graph, dtype: DType, is_legal: Callable[[Node], bool]) -> Graph:
    return rebuild(graph, _Narrower(graph, dtype, is_legal).change, Simplifier(is_legal))


class _Narrower:
    def __init__(self, graph: Graph, dtype: DType, is_legal: Callable[[Node], bool]) -> None:
        self._dtype, self._is_legal = dtype, is_legal
        self._on_the_way: set[Value] = set()
        self._find_ways(graph)
        self._kinds = {graph.inputs[name]: _Kind.EXTREME for name, x in graph.stored.items() if self._overflows(x)}
        self._choose(graph)

    def _find_ways(self, graph: Graph) -> None:
        """Note each value that leads to a contraction, and not to an output. A sum or a contraction ends a way."""
        to_outputs = set(graph.outputs.values())
        for node in reversed(graph.nodes):
            for inner in graphs_in(node):
                self._find_ways(inner)
            self._on_the_way -= to_outputs.intersection(node.results)
            if is_contraction(node):
                self._on_the_way.update(node.operands)
            elif not _is_sum(node):
                for way in (self._on_the_way, to_outputs):
                    if not way.isdisjoint(node.results):
                        way.update(node.operands)

    def _choose(self, graph: Graph) -> None:
        """Give each value its kind. A loop or a branch takes its operands in their own dtype, so none is narrow."""
        for node in graph.nodes:
            for inner in graphs_in(node):
                for formal, operand in zip(inner.inputs.values(), nested_operands(node)):
                    if self._kinds.get(operand) in (_Kind.EXACT, _Kind.EXTREME):
                        self._kinds[formal] = self._kinds[operand]
                self._choose(inner)
            kind = _Kind.NARROW if self._should_narrow(node) else self._kind_of_results(node)
            self._kinds.update(dict.fromkeys(node.results, kind))

    def change(self, node: Node, values: ValueMap) -> Slots:
        if self._kinds[node.output] is not _Kind.NARROW:
            return copy_node(node, values)
        with current_builder().at(node.origin):
            operands = [x if x is None or not x.dtype.is_float else self._rounded(x) for x in values.of(node.inputs)]
            returned = node.op.build(*operands, **node.attrs)
            results = returned if isinstance(returned, tuple) else [returned]
            return tuple(None if old is None else new.astype(old.dtype) for old, new in zip(node.outputs, results))

    def _rounded(self, x: Value) -> Value:
        """A broadcast is rounded while it is still small."""
        spread = made_by(p.broadcast, x)
        return p.broadcast(spread.operands[0].astype(self._dtype), x.shape) if spread else x.astype(self._dtype)

    def _operand_kinds(self, node: Node) -> list[_Kind]:
        return [self._kinds.get(x, _Kind.ORDINARY) for x in node.operands if x.dtype.is_float]

    def _should_narrow(self, node: Node) -> bool:
        if is_contraction(node):
            return any(x.dtype.is_float and x.dtype is not self._dtype for x in node.operands)
        kinds = self._operand_kinds(node)
        if _Kind.NARROW not in kinds or _Kind.EXACT in kinds or _Kind.EXTREME in kinds:
            return False
        if node.op.has(Trait.NESTING, Trait.COSTLY) or node.op is p.cast or _is_sum(node):
            return False
        if node.op is p.mul and kinds.count(_Kind.NARROW) == 2:
            return False  # a square needs twice the range
        if node.op is p.pad and self._kind_of_number(np.array(node.attrs["value"])) is not _Kind.CONSTANT:
            return False
        return not self._on_the_way.isdisjoint(node.results) and self._is_legal(in_dtype(node, self._dtype))

    def _kind_of_results(self, node: Node) -> _Kind:
        kinds = set(self._operand_kinds(node))
        if node.op.has(Trait.NESTING):
            returned = (self._kinds.get(x) for inner in graphs_in(node) for x in inner.outputs.values())
            return _Kind.EXTREME if _Kind.EXTREME in returned else _Kind.ORDINARY
        if node.op in (p.constant, p.pad) and node.output.dtype.is_float:
            kinds.add(self._kind_of_number(np.asarray(node.attrs["value"])))
        if node.op is p.cast and not kinds:
            return _Kind.CONSTANT if node.operands[0].dtype is DType.BOOL else _Kind.EXACT
        if _Kind.EXTREME in kinds:
            return _Kind.ORDINARY if node.op in _TAMING else _Kind.EXTREME
        if kinds == {_Kind.CONSTANT} and (node.op.has(Trait.MOVEMENT, Trait.SOURCE) or node.op is p.where):
            return _Kind.CONSTANT
        return _Kind.EXACT if kinds <= {_Kind.CONSTANT, _Kind.EXACT} else _Kind.ORDINARY

    def _kind_of_number(self, array: Array) -> _Kind:
        limits, smallest = self._dtype.finfo, _magnitudes(array).min(initial=1)
        if smallest < float(limits.smallest_subnormal) or self._overflows(array):
            return _Kind.EXTREME
        return _Kind.EXACT if smallest < float(limits.smallest_normal) else _Kind.CONSTANT

    def _overflows(self, array: Array) -> bool:
        return bool(_magnitudes(array).max(initial=1) > float(self._dtype.finfo.max))


def _magnitudes(array: Array) -> Array:
    """Of the numbers that are finite, and not 0."""
    magnitudes: Array = abs(array[np.isfinite(array) & (array != 0)].astype(np.float64))
    return magnitudes


def _is_sum(node: Node) -> bool:
    """A composite op counts only if it gives a sum: `softmax` does not."""
    if not any(x.dtype.is_float for x in node.results) or is_elementwise(node):
        return False
    adds_up = any(op.has(Trait.ACCUMULATING) and op is not p.reduce_max for op in primitives_in(node))
    shapes = {x.shape for x in node.operands[:1]} if isinstance(node.op, Composite) else set()
    return adds_up and any(x.shape not in shapes for x in node.results)
