"""Matrix products and convolution."""

from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.common.matrices import cross_product, scaled_sum
from decomp.frontends.torch.table import aten
from primitives import Value
from primitives.arrays import expand_dims, move_axis, squeeze
from primitives.checks import expect_shape
from primitives.ops.movement import with_size
from primitives.ops.operands import broadcast_together
from shape_infer import Shape

Steps = tuple[int, ...]


@aten("mm", "mv", "dot", "vdot", means=p.matmul)
def product(a: Value, b: Value) -> Value:
    return a @ b


@aten("bmm", means=p.matmul)
def batched_product(a: Value, b: Value) -> Value:
    expect_shape(b, (a.shape[0], *b.shape[1:]), "The second batch of matrices")
    return a @ b


@aten("addmm", "addmv", means=p.matmul, promote=3)
def addmm(bias: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    return scaled_sum(bias, a @ b, beta, alpha)


@aten("baddbmm", means=p.matmul, promote=3)
def baddbmm(bias: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    return scaled_sum(bias, batched_product(a, b), beta, alpha)


@aten("addbmm", means=p.matmul, promote=3)
def addbmm(bias: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    (batch, rows, inner), columns = a.shape, b.shape[2]
    expect_shape(b, (batch, inner, columns), "The second batch of matrices")
    total = move_axis(a, 0, 1).reshape(rows, batch * inner) @ b.reshape(batch * inner, columns)
    return scaled_sum(bias, total, beta, alpha)


@aten("addr", promote=3)
def addr(bias: Value, column: Value, row: Value, *, beta: Any, alpha: Any) -> Value:
    return scaled_sum(bias, column[:, None] * row, beta, alpha)


@aten("trace", promote=1)
def trace(x: Value) -> Value:
    return p.reduce_sum(ops.diagonal(x))


@aten("linalg_cross", promote=2)
def cross(a: Value, b: Value, *, dim: int) -> Value:
    a, b = broadcast_together(a, b)
    expect_shape(a, with_size(a.shape, dim, 3), "An operand")
    return cross_product(a, b, dim)


@aten("_trilinear", promote=3)
def trilinear(
    a: Value, b: Value, c: Value, new_in_a: Steps, new_in_b: Steps, new_in_c: Steps, summed: Steps, unrolled: int
) -> Value:
    """The product of three tensors, each given new axes, summed over some axes."""
    rank = a.ndim + len(new_in_a)
    a, b, c = expand_dims(a, new_in_a), expand_dims(b, new_in_b), expand_dims(c, new_in_c)
    early = [axis for axis in summed if axis % rank in [each % rank for each in new_in_c]]
    late = [axis for axis in summed if axis not in early]
    return squeeze(ops.contract(ops.contract(a, b, axes=early), c, axes=late), summed)


def _settings(stride: Steps, padding: Shape, dilation: Steps, transposed: bool, extra: Shape, groups: int) -> Any:
    settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, transposed=transposed)
    return settings | {"output_padding": extra if transposed else 0}


@aten("convolution")
def convolution(x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    return ops.conv(x, weight, bias, **_settings(*settings))


@aten("_convolution")
def convolution_with_backend_flags(x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    return convolution(x, weight, bias, *settings[:6])


@aten("convolution_backward")
def convolution_backward(grad: Value, x: Value, weight: Value, bias_shape: Shape | None, *settings: Any) -> Any:
    return ops.conv_grad(x, weight, grad, output_mask=settings[-1], **_settings(*settings[:-1]))
