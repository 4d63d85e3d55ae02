"""Matrix products."""

from typing import Any

import primitives
from decomp import ops
from decomp.frontends.common.einsum import einsum
from decomp.frontends.common.matrices import scaled_sum, transposed_if
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, reduce_sum


@paddle_op("matmul", "bmm", "mv", means=primitives.matmul, grad="x y g")
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    return transposed_if(x, transpose_x) @ transposed_if(y, transpose_y)


@paddle_op("linear_v2", means=primitives.matmul, grad="x weight bias g")
def linear(x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return matmul(x, weight, transpose_y=transpose_weight) + bias


@paddle_op("addmm", "baddbmm", means=primitives.matmul, grad="start x y g")
def addmm(start: Value, x: Value, y: Value, *, alpha: float, beta: float) -> Value:
    return scaled_sum(start, x @ y, beta, alpha)


@paddle_op("dot", grad="x y g")
def dot(x: Value, y: Value) -> Value:
    return reduce_sum(x * y, -1)


@paddle_op("einsum", means=ops.contract, grad="operands _ g")
def einsum_(operands: list[Value], *, equation: str) -> tuple[Value, list[Any], list[Value]]:
    """Its gradient op is given the third result, for the operands' shapes. We pass it the operands themselves."""
    return einsum(equation, operands), [None] * len(operands), operands
