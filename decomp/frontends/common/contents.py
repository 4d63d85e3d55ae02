"""What a tensor holds, where constants and sizes settle it: how shape arithmetic becomes symbolic sizes again.

The translations know nothing of this. They record ordinary nodes, and when an op needs one of its operands as sizes,
the primitives behind that operand are evaluated here, on arrays whose elements may be symbolic.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import primitives as p
from decomp import ops
from decomp.frontends.common import size_arithmetic
from decomp.frontends.common.float_sizes import NotASize
from decomp.frontends.common.limits import MAX_FOLDED
from decomp.frontends.common.size_arithmetic import ELEMENTWISE, plainest
from decomp.language.composite import Composite
from primitives import DType, Node, Value
from primitives.checks import simplified
from primitives.ir.attributes import map_sizes
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive
from primitives.ir.results import as_results
from primitives.ir.types import I64, Array
from shape_infer import Sym, maximum


class Contents:
    """Evaluates values on demand. An array that depends on sizes has dtype `object`."""

    def __init__(self, inputs: Mapping[Value, Array]) -> None:
        self._inputs = inputs
        self._found: dict[Value, Array | None] = {}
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
        if not isinstance(node.op, Composite) or node.op is ops.round:
            return list(node.operands)
        if value not in self._expanded:
            results = zip(node.outputs, as_results(node.op.expand(node.inputs, node.attrs)))
            self._expanded.update((old, new) for old, new in results if old is not None)
        return [self._expanded[value]]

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
    if not all(map(_is_number, row)):
        return ELEMENTWISE[op.name](node.operands[-1].dtype, *row, **node.attrs)
    scalars = [np.array(number, operand.dtype.numpy) for number, operand in zip(row, node.operands)]
    return _elements(op.evaluate(scalars, node.attrs, node.output.dtype))[0]


def _rounded(array: Array, dtype: DType) -> Array:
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
    if op not in steps or dtype.is_float:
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
