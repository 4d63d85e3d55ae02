"""Which casts between floats a pattern sees through, and the dtype in which its replacement then works."""

from collections.abc import Iterable, Sequence

import numpy as np

from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.formulas import differ_only_in_rounding, makes_whole_numbers
from decomp.rewrite.views import View, holds
from primitives import DType, Node, TensorType, Value
from primitives.ir.node import stand_in


def rounds_back(dtype: DType, nodes: Iterable[Node]) -> bool:
    """Whether a cast to `dtype` after these nodes only ends wider arithmetic on data that had that dtype."""
    for node in nodes:
        tensors = [value for value in node.operands if value.dtype.is_float and scalar_of(value) is None]
        if {View.of(value, casts=True).base.dtype for value in tensors} == {dtype}:
            return True
    return False


def widest_in(nodes: Iterable[Node]) -> DType:
    return _common(value.dtype for node in nodes for value in (*node.operands, *node.results))


def working_dtype(nodes: Sequence[Node], values: Sequence[Value], factors: Sequence[Value]) -> DType:
    """The narrowest that holds all `values`, and whose arithmetic is as exact as that of the `nodes`.

    `factors` are only multiplied or divided by. A constant one may be rounded, as its product is in the graph.
    """
    constants = [value for value in (*values, *factors) if scalar_of(value) is not None]
    tensors = [value for value in (*values, *factors) if scalar_of(value) is None]
    dtype, widest = _common(value.dtype for value in tensors), widest_in(nodes)
    fits = all(_fits(value, dtype, is_factor=any(value is each for each in factors)) for value in constants)
    return dtype if fits and holds(dtype.compute, widest) else widest


def objection_to(dtype: DType, node: Node) -> str:
    """Why `node` may not be taken for the same op in `dtype`; empty if it may."""
    if makes_whole_numbers(node):
        return f"a cast is in the way, and {node.op.name} may turn a change of rounding into a whole step"
    given = {value.dtype for value in node.operands if value.dtype.is_float}
    if not given.issuperset(value.dtype for value in node.results):
        return f"a cast is in the way, and {node.op.name} chooses its own dtype"
    if given == {dtype}:
        return ""
    inputs = tuple(
        stand_in(TensorType(dtype, value.shape)) if value is not None and value.dtype.is_float else value
        for value in node.inputs
    )
    if differ_only_in_rounding(node, Node(node.op, inputs, node.attrs, node.origin, node.outputs)):
        return ""
    return f"a cast is in the way, and {node.op.name} has another formula in {dtype}"


def _common(dtypes: Iterable[DType]) -> DType:
    floats = {dtype for dtype in dtypes if dtype.is_float}
    return next((wide for wide in floats if all(holds(wide, each) for each in floats)), DType.F32)


def _fits(constant: Value, dtype: DType, *, is_factor: bool) -> bool:
    number = scalar_of(constant)
    if not constant.dtype.is_float:
        return True
    if is_factor and float(dtype.finfo.tiny) <= abs(number) <= float(dtype.finfo.max):
        return True
    with np.errstate(over="ignore"):
        return bool(np.array(number, dtype.numpy).item() == number)
