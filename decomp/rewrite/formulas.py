"""Reading from an op's body whether it computes the same thing in another shape, or in another dtype.

No op declares that. A body may look at its inputs' types in any way, so it is traced for both and compared.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import primitives as p
from decomp.language.composite import Composite
from decomp.language.templates import splice
from decomp.rewrite.views import is_float_cast, is_rearranging
from primitives import Graph, Node, Value
from primitives.ir.attributes import Attributes
from primitives.ir.builder import MISUSE, ValueMap, current_builder
from primitives.ir.graph import fingerprint
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.op import Trait
from shape_infer import DecompError, Facts, Shape

#: What a user's function may raise when it is tried on types that the graph never gave it.
REFUSALS = (DecompError, AssertionError, NotImplementedError, *MISUSE)


class RowFormula(NamedTuple):
    """What an op does to each row of its inputs, which are scalars or have one shape. It treats all rows alike."""

    steps: Hashable
    #: The axes that a row runs along; none for an elementwise op.
    axes: tuple[int, ...]
    #: Whether the result has one number for each row, and not one for each element.
    reduces: bool
    #: Of the result.
    rank: int


class _Varies(Enum):
    NOWHERE = auto()
    BY_ROW = auto()
    BY_ELEMENT = auto()


def row_formula(node: Node) -> RowFormula | None:
    if node.op.has(Trait.ELEMENTWISE, Trait.REDUCTION):
        axes = node.attrs.get("axes", ())
        return RowFormula(node.op, axes, bool(axes), node.operands[0].ndim - len(axes))
    body = _body(node) if len(node.outputs) == 1 else None
    return None if body is None else _row_formula(body)


def differ_only_in_rounding(node: Node, other: Node) -> bool:
    """For two calls of one op, whose floating dtypes differ."""
    if not isinstance(node.op, Composite):
        return True
    bodies = _body(node), _body(other)
    steps = [body and _steps(body, is_float_cast, _without_precision) for body in bodies]
    return steps[0] is not None and steps[0] == steps[1]


def is_same_with(node: Node, name: str, setting: Any) -> bool:
    """Whether a built-in op has the very same body with this for an attribute. A user's may mean more than its body."""
    if not (isinstance(node.op, Composite) and node.op.is_built_in):
        return False
    other = Node(node.op, node.inputs, Attributes({**node.attrs, name: setting}), node.origin, node.outputs)
    body, other_body = _body(node), _body(other)
    return body is not None and other_body is not None and fingerprint(body) == fingerprint(other_body)


def makes_whole_numbers(node: Node) -> bool:
    """Whether the least change to an input may move the result by 1."""
    body = _body(node)
    return any(not x.dtype.is_float for x in node.results) or any(
        step.op is p.floor for step in (body.nodes if body else [node])
    )


def _body(node: Node) -> Graph | None:
    """In primitives. None for a primitive, and for types that the op refuses."""
    if not isinstance(node.op, Composite):
        return None
    try:
        return _in_primitives(node.op.template_of(node, current_builder().facts).graph)
    except REFUSALS:
        return None


@lru_cache(maxsize=256)
def _in_primitives(template: Graph) -> Graph:
    def inline(node: Node, values: ValueMap) -> Sequence[Value | None]:
        if not isinstance(node.op, Composite):
            return copy_node(node, values)
        results = splice(node.op.template_of(node, Facts()).graph, values.of(node.inputs), inline)
        return [results.get(position) for position in range(len(node.outputs))]

    return rebuild(template, inline)


@lru_cache(maxsize=256)
def _row_formula(body: Graph) -> RowFormula | None:
    shapes = {value.shape for value in body.inputs.values() if value.shape}
    reduced = {node.attrs["axes"] for node in body.nodes if node.op.has(Trait.REDUCTION)}
    if len(shapes) != 1 or len(reduced) > 1:
        return None
    shape, axes = shapes.pop(), next(iter(reduced), ())
    varies = {value: _Varies.BY_ELEMENT if value.shape else _Varies.NOWHERE for value in body.inputs.values()}
    for node in body.nodes:
        how = _variation(node, {varies[value] for value in node.operands}, shape, axes)
        if how is None:
            return None
        varies[node.output] = how
    (result,) = body.outputs.values()
    if varies[result] is _Varies.NOWHERE:
        return None
    steps = _steps(body, is_rearranging, lambda node: None if node.op.has(Trait.REDUCTION) else node.attrs.key)
    return RowFormula(steps, axes, varies[result] is _Varies.BY_ROW, result.ndim)


def _variation(node: Node, operands: set[_Varies], shape: Shape, axes: tuple[int, ...]) -> _Varies | None:
    """Where the node's result varies; None if it mixes rows, or tells places apart."""
    if node.op is p.constant or node.op is p.dim:
        return None if node.output.shape else _Varies.NOWHERE
    if node.op.has(Trait.ELEMENTWISE) or (is_rearranging(node) and operands == {_Varies.NOWHERE}):
        return max(operands, key=lambda how: how.value)
    if node.op.has(Trait.REDUCTION):
        return _Varies.BY_ROW if operands == {_Varies.BY_ELEMENT} else None
    if operands != {_Varies.BY_ROW}:
        return None
    column = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    flat = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if node.op is p.reshape and node.output.shape in (column, flat):
        return _Varies.BY_ROW
    is_spread = node.op is p.broadcast and node.output.shape == shape and node.operands[0].shape in (column, ())
    return _Varies.BY_ELEMENT if is_spread else None


def _steps(body: Graph, is_skipped: Callable[[Node], bool], settings: Callable[[Node], Hashable]) -> Hashable:
    names: dict[Value, Hashable] = {value: name for name, value in body.inputs.items()}
    steps: list[Hashable] = []
    for node in body.nodes:
        if is_skipped(node):
            names[node.output] = names[node.operands[0]]
        else:
            names.update({value: (len(steps), at) for at, value in enumerate(node.results)})
            steps.append((node.op, settings(node), *(names[value] for value in node.operands)))
    return *steps, *(names[value] for value in body.outputs.values())


def _without_precision(node: Node) -> Hashable:
    if node.op is p.cast and node.output.dtype.is_float:
        return None
    if node.op is p.constant and node.output.dtype.is_float:
        with np.errstate(over="ignore"):
            return node.output.shape, node.attrs["value"].astype(np.float32).tobytes()
    return node.attrs.key
