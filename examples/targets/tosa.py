"""TOSA 1.0's floating-point profile, with rules for the forms that it lacks.

decomp lower step.dg --size B=8 --target examples/targets/tosa.py -o step.mlir
"""

from collections.abc import Callable, Sequence
from typing import Any

import decomp
import primitives as p
from decomp import Value, ops
from primitives import Node

#: Each op, and the TOSA operator that it is.
OPERATORS = {
    **{name: name.upper() for name in ("add", "sub", "mul", "pow", "exp", "log", "tanh", "erf", "sin", "cos", "floor")},
    **{name: name.upper() for name in ("equal", "cast", "reshape", "transpose", "concat", "pad", "slice", "matmul")},
    **{name: name.upper() for name in ("reduce_sum", "reduce_max", "maximum", "minimum", "sigmoid", "bitwise_xor")},
    "constant": "CONST",
    "less": "GREATER",
    "where": "SELECT",
    "broadcast": "TILE",
    "div": "MUL by a RECIPROCAL; on integers, INTDIV and a step down",
    "relu": "CLAMP",
    "conv": "CONV2D or DEPTHWISE_CONV2D",
}


def is_plain_or_depthwise(node: Node) -> bool:
    weight, groups = node.inputs[1], node.attrs["groups"]
    return weight.ndim == 4 and not node.attrs["transposed"] and (groups == 1 or weight.shape[-1] == 1)


def is_block_or_reversal(node: Node) -> bool:
    """SLICE has no step. A step of -1 is a REVERSE after it."""
    return all(abs(step) == 1 for step in node.attrs["step"])


FORMS: dict[str, Callable[[Node], bool]] = {
    "conv": is_plain_or_depthwise,
    "slice": is_block_or_reversal,
    "pad": lambda node: min(*node.attrs["low"], *node.attrs["high"]) >= 0,
    "matmul": lambda node: node.output.ndim == 3 and node.output.dtype.is_float,
    "reduce_sum": lambda node: len(node.attrs["axes"]) == 1,
    "reduce_max": lambda node: len(node.attrs["axes"]) == 1,
}


def is_static(x: Value) -> bool:
    return all(isinstance(size, int) for size in x.shape)


def accepts(node: Node) -> bool:
    tensors = [x for x in (*node.inputs, *node.outputs) if x is not None]
    has_its_dtypes = all(x.dtype in ("f32", "f16", "i32", "bool") for x in tensors)
    if not (has_its_dtypes and all(map(is_static, tensors))):
        return False
    return node.op.name not in FORMS or FORMS[node.op.name](node)


@decomp.rule(p.matmul, when=lambda a: a.ndim != 3)
def matmul_in_one_batch(a: Value, b: Value) -> Value:
    product = a.reshape(-1, *a.shape[-2:]) @ b.reshape(-1, *b.shape[-2:])
    return product.reshape(*a.shape[:-1], b.shape[-1])


def axis_by_axis(reduce: Callable[[Value, int], Value]) -> Any:
    @decomp.rule(reduce, when=lambda x, axes: len(axes) > 1 and x.dtype != "f16")
    def one_axis_at_a_time(x: Value, axes: Sequence[int]) -> Value:
        for axis in reversed(axes):
            x = reduce(x, axis)
        return x

    return one_axis_at_a_time


@decomp.rule(p.slice, when=lambda x, step: is_static(x) and min(step) > 0 and max(step) > 1)
def slice_by_reshape(x: Value, start: Sequence[int], shape: Sequence[int], step: Sequence[int]) -> Value:
    """Cut each axis into blocks one step long, and take the first element of each."""
    room = [max(first + count * each - size, 0) for first, count, each, size in zip(start, shape, step, x.shape)]
    blocks = p.slice(p.pad(x, [0] * x.ndim, room), start, [count * each for count, each in zip(shape, step)])
    for axis, (count, each) in enumerate(zip(shape, step)):
        split = blocks.reshape(*blocks.shape[:axis], count, each, *blocks.shape[axis + 1 :])
        firsts = ops.narrow(split, axis=axis + 1, start=0, length=1)
        blocks = firsts.reshape(*shape[: axis + 1], *split.shape[axis + 2 :])
    return blocks


TOSA = decomp.Target(
    "tosa",
    OPERATORS,
    when=dict.fromkeys(OPERATORS, accepts),
    rules=[matmul_in_one_batch, axis_by_axis(p.reduce_sum), axis_by_axis(p.reduce_max), slice_by_reshape],
    max_rank=6,
    index_dtype="i32",
    layout="channels_last",
)
