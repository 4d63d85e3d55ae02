"""What a tensor holds, where constants and sizes settle it: how shape arithmetic becomes symbolic sizes again.

The translations know nothing of this. They record ordinary nodes, and when an op needs one of its operands as sizes,
the primitives behind that operand are evaluated here, on arrays whose elements may be symbolic.
"""

import functools
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import primitives as p
from decomp import ops
from decomp.frontends.common import size_arithmetic
from decomp.frontends.common.float_sizes import NotASize
from decomp.frontends.common.limits import MAX_FOLDED, MAX_READ
from decomp.frontends.common.size_arithmetic import ELEMENTWISE, plainest
from decomp.language.composite import Composite
from decomp.language.templates import splice
from primitives import DType, Node, Value
from primitives.checks import simplified
from primitives.control import cond
from primitives.ir.attributes import map_sizes
from primitives.ir.builder import Builder, current_builder
from primitives.ir.graph import nodes_within
from primitives.ir.mapping import copy_node
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive
from primitives.ir.results import as_results
from primitives.ir.types import I64, Array
from shape_infer import Sym, maximum


class Contents:
    """Evaluates values on demand. An array that depends on sizes has dtype `object`."""

    def __init__(self, inputs: Mapping[Value, Array], outer: "Contents | None" = None) -> None:
        """`outer` is that of the graph around this one, which must not learn what holds only in here."""
        self._inputs = inputs
        self._found: ChainMap[Value, Array | None] = ChainMap() if outer is None else outer._found.new_child()
        self._expanded: dict[Value, Value] = {}

    def of(self, wanted: Value) -> Array | None:
        """The contents of a value, or None if only a run can tell."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            sources = [] if value in self._found else self._sources(value)
            if missing := [source for source in sources or () if source not in self._found]:
                pending += missing
                continue
            if pending.pop() not in self._found:
                self._found[value] = None if sources is None else self._compute(value, sources)
        return self._found[wanted]

    def _sources(self, value: Value) -> list[Value] | None:
        """The values to evaluate first; None if this one is too large or has a dynamic shape."""
        shape = tuple(map(simplified, value.shape))
        if any(isinstance(size, Sym) for size in shape) or math.prod(max(size, 1) for size in shape) > MAX_FOLDED:
            return None
        node = value.node
        if node is None or 0 in shape:
            return []
        if isinstance(node.op, Primitive) or node.op is ops.round or node.op.has(Trait.DEFINING):
            return list(node.operands)
        if value not in self._expanded:
            results = zip(node.outputs, _expansion(node))
            self._expanded.update((old, new) for old, new in results if old is not None and new is not None)
        return [self._expanded[value]] if value in self._expanded else None

    def _compute(self, value: Value, sources: list[Value]) -> Array | None:
        node, arrays = value.node, [self._found[source] for source in sources]
        if simplified(value.size) == 0:
            return np.zeros(map_sizes(value.shape, simplified), value.dtype.numpy)
        if node is None:
            return self._inputs.get(value)
        given = [array for array in arrays if array is not None]
        if len(given) < len(arrays):
            return None
        try:
            if node.op is ops.round:  # its body subtracts from the operand, which a rounded product does not allow
                return _rounded(given[0], value.dtype)
            return _evaluate(node, node.op, given) if isinstance(node.op, Primitive) else given[0]
        except NotASize:
            return None


@dataclass(frozen=True)
class Unknown:
    """An element that only a run can tell: the one of `value` at this flat position."""

    value: Value
    position: int


class PartialContents(Contents):
    """Keeps what is known of a short vector of integers, such as a shape of which one size comes from data."""

    def __init__(self, whole: Contents) -> None:
        super().__init__({})
        self._whole = whole

    def _sources(self, value: Value) -> list[Value] | None:
        sources = super()._sources(value)
        if sources and (value.dtype.is_float or simplified(value.size) > MAX_READ):
            return []
        return [] if sources and self._whole.of(value) is not None else sources

    def _compute(self, value: Value, sources: list[Value]) -> Array | None:
        if (whole := self._whole.of(value)) is not None:
            return whole
        partly = super()._compute(value, sources) if sources else None
        elements = [_UNTOLD] * int(simplified(value.size)) if partly is None else _elements(partly)
        for at, element in enumerate(elements):
            # The values of an expansion are not in the graph, so they cannot be read.
            if element is _UNTOLD or (isinstance(element, Unknown) and value in self._expanded):
                elements[at] = Unknown(value, at)
        return _packed(elements, map_sizes(value.shape, simplified), value.dtype)


#: What arithmetic on an `Unknown` gives.
_UNTOLD = object()


class _Aside(Builder):
    """Takes nodes that are only there to be evaluated. They may read any graph's values, and require nothing of it."""

    def __init__(self) -> None:
        super().__init__()
        self.facts = current_builder().facts.extended(())

    def check_owns(self, value: Any) -> None:
        pass


def _expansion(node: Node) -> Sequence[Value | None]:
    """The results of a composite op or a branch, by simpler nodes. A loop has none."""
    if isinstance(node.op, Composite):
        with _Aside():
            return as_results(node.op.expand(node.inputs, node.attrs))
    if node.op is not cond or any(inner.op.has(Trait.DEFINING) for inner in nodes_within([node])):
        return ()
    condition, *operands = node.operands
    with _Aside():
        if_true, if_false = (splice(node.attrs[name], operands, copy_node) for name in ("if_true", "if_false"))
        return [p.where(condition, a, b) for a, b in zip(if_true.values(), if_false.values())]


def _evaluate(node: Node, op: Primitive[...], arrays: list[Array]) -> Array:
    dtype, attrs = node.output.dtype, node.attrs.map_sizes(simplified)
    if op is p.dim:
        return _packed([attrs["size"]], (), dtype)
    if op is p.uniform or attrs.is_dynamic:
        raise NotASize
    if all(array.dtype != object for array in arrays):
        return op.evaluate(arrays, attrs, dtype)
    if op.has(Trait.MOVEMENT):
        return _moved(op, arrays, attrs, dtype)
    if op.name in ELEMENTWISE:
        elements = [_element(node, op, row) for row in zip(*map(_elements, arrays))]
        return _packed(elements, arrays[0].shape, dtype)
    return _accumulated(op, arrays[0], attrs, dtype)


def _element(node: Node, op: Primitive[...], row: tuple[Any, ...]) -> Any:
    if any(isinstance(each, Unknown) for each in row):
        is_widened = op is p.cast and node.output.dtype is I64 and node.operands[0].dtype.is_integer
        return row[0] if is_widened else _UNTOLD
    if not all(map(_is_number, row)):
        return ELEMENTWISE[op.name](node.operands[-1].dtype, *row, **node.attrs)
    scalars = [np.array(number, operand.dtype.numpy) for number, operand in zip(row, node.operands)]
    return _elements(op.evaluate(scalars, node.attrs, node.output.dtype))[0]


def _rounded(array: Array, dtype: DType) -> Array:
    if not dtype.is_float:
        return array
    elements = [
        np.round(each).item() if _is_number(each) else size_arithmetic.round(dtype, each) for each in _elements(array)
    ]
    return _packed(elements, array.shape, dtype)


def _is_number(element: Any) -> bool:
    return isinstance(element, int | float)


def _moved(op: Primitive[...], arrays: list[Array], attrs: Mapping[str, Any], dtype: DType) -> Array:
    """Move each element's number instead of the element."""
    data, indices = (arrays[:1], arrays[1:]) if op is p.gather else (arrays, [])
    if any(index.dtype == object for index in indices):
        raise NotASize
    elements: list[Any] = []
    numbered = []
    for array in data:
        numbered.append(np.arange(array.size).reshape(array.shape) + len(elements))
        elements += _elements(array)
    if op is p.pad:
        elements.append(attrs["value"] if dtype.is_float else int(attrs["value"]))
        attrs = {**attrs, "value": len(elements) - 1}
    numbers = op.evaluate([*numbered, *indices], attrs, I64)
    return _packed([elements[number] for number in numbers.flat], numbers.shape, dtype)


def _accumulated(op: Primitive[...], array: Array, attrs: Mapping[str, Any], dtype: DType) -> Array:
    """A reduction or a scan."""
    add, mul = (functools.partial(function, dtype) for function in (size_arithmetic.add, size_arithmetic.mul))
    steps: dict[Any, Any] = {p.reduce_sum: add, p.cumsum: add, p.cumprod: mul, p.reduce_max: maximum}
    if op not in steps or dtype.is_float or any(isinstance(each, Unknown) for each in array.flat):
        raise NotASize
    step = np.frompyfunc(steps[op], 2, 1)
    if "axis" in attrs:
        array = step.accumulate(array, attrs["axis"])
    for axis in reversed(attrs.get("axes", ())):
        array = np.squeeze(step.reduce(array, axis, keepdims=True), axis)
    return _packed(_elements(array), array.shape, dtype)


def _elements(array: Array) -> list[Any]:
    return list((array.astype(np.int64) if array.dtype == bool else array).ravel().tolist())


def _packed(elements: list[Any], shape: tuple[int, ...], dtype: DType) -> Array:
    elements = [plainest(element) for element in elements]
    static = all(map(_is_number, elements))
    return np.fromiter(elements, dtype.numpy if static else object, len(elements)).reshape(shape)
