"""Convolution, plain and transposed."""

from decomp import ops
from decomp.frontends.common.table import Ints, Sizes
from decomp.frontends.paddle.layouts import channels_first, window_padding
from decomp.frontends.paddle.table import paddle_op
from primitives import Value
from shape_infer import window_span


@paddle_op("conv2d", "conv3d", "depthwise_conv2d", means=ops.conv, grad="x weight g")
def conv(
    x: Value,
    weight: Value,
    *,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Value:
    x, restore = channels_first(x, data_format)
    padding = window_padding(x, weight.shape[2:], strides, paddings, padding_algorithm)
    dilation = 1 if padding_algorithm == "SAME" else dilations
    return restore(ops.conv(x, weight, stride=strides, padding=padding, dilation=dilation, groups=groups))


@paddle_op("conv2d_transpose", "depthwise_conv2d_transpose", means=ops.conv, grad="x weight g output_size")
@paddle_op("conv3d_transpose", means=ops.conv, grad="x weight g")
def conv_transpose(
    x: Value,
    weight: Value,
    output_size: Sizes = (),
    *,
    strides: Ints,
    paddings: Ints,
    output_padding: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Value:
    x, restore = channels_first(x, data_format)
    padding = window_padding(x, weight.shape[2:], strides, paddings, padding_algorithm)
    dilations = [1] * len(strides) if padding_algorithm == "SAME" else dilations
    if output_size:
        spans = map(window_span, x.shape[2:], weight.shape[2:], strides, dilations)
        padding = [(low, span - low - size) for size, span, (low, _) in zip(output_size, spans, padding)]
        output_padding = ()
    out = ops.conv(
        x, weight, stride=strides, padding=padding, dilation=dilations, groups=groups, transposed=True,
        output_padding=output_padding or 0,
    )  # fmt: skip
    return restore(out)
