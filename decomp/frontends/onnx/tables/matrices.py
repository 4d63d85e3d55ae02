"""Matrix products, determinants, attention and convolutions."""

import primitives
from decomp import ops
from decomp.frontends.common.einsum import einsum
from decomp.frontends.common.matrices import transposed_if
from decomp.frontends.common.table import Ints, Sizes, supported
from decomp.frontends.onnx.table import onnx_op
from decomp.ops.convolution import same_padding
from primitives import Value, broadcast
from primitives.arrays import move_axis
from primitives.checks import check, expect_shape, same_shape
from primitives.ir.types import BOOL, F64
from shape_infer import Size, maximum, window_span

Pairs = list[tuple[Size, Size]]

onnx_op("Det")(ops.det)


@onnx_op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return a @ b


@onnx_op("Gemm", means=primitives.matmul)
def gemm(a: Value, b: Value, c: Value | None, *, alpha: float, beta: float, transA: bool, transB: bool) -> Value:
    check(b.ndim == 2, f"B, {b.type}, should be a matrix.")
    out = scaled(transposed_if(a, transA) @ transposed_if(b, transB), alpha)
    if c is not None and beta != 0:
        addend = scaled(c, beta)
        dtype = F64 if F64 in (out.dtype, addend.dtype) else out.dtype
        out = out.astype(dtype) + broadcast(addend.astype(dtype), out.shape)
    return out.astype(a.dtype)


def scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_float or factor.is_integer() else x.astype(F64) * factor


@onnx_op("Einsum", means=ops.contract)
def einsum_(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


@onnx_op("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    outputs: int,
    is_causal: bool,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Value:
    """The plain form, which the function body would give a NaN gradient wherever a query may see no key."""
    fits = mask is None or (mask.dtype in (BOOL, query.dtype) and same_shape(mask.shape[-1:], key.shape[-2:-1]))
    supported(fits and outputs == 1 and value.dtype is query.dtype, "This form of it")
    if query.ndim == 4:
        return ops.attention(query, key, value, mask, causal=is_causal, scale=scale)
    counts = zip((query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    query, key, value = (split_heads(x, count) for x, count in counts)
    return join_heads(ops.attention(query, key, value, mask, causal=is_causal, scale=scale))


def split_heads(x: Value, count: Size) -> Value:
    """From `[batch, length, heads * width]` to `[batch, heads, length, width]`."""
    check(x.ndim == 3, f"{x.type} should have the axes [batch, length, features].")
    return move_axis(x.reshape(*x.shape[:2], count, x.shape[2] // count), 2, 1)


def join_heads(x: Value) -> Value:
    batch, heads, length, width = x.shape
    return move_axis(x, 1, 2).reshape(batch, length, heads * width)


def window_padding(x: Value, taps: Sizes, auto_pad: str, pads: Sizes, strides: Ints, dilations: Ints) -> Pairs:
    """A (low, high) pair for each spatial axis."""
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        ones = [1] * len(taps)
        pairs = same_padding(x.shape[2:], taps, strides or ones, dilations or ones)
        return pairs if auto_pad == "SAME_UPPER" else [(high, low) for low, high in pairs]
    supported(auto_pad in ("", "NOTSET", "VALID"), f"auto_pad={auto_pad!r}")
    return explicit_padding(() if auto_pad == "VALID" else pads, len(taps))


def explicit_padding(pads: Sizes, rank: int) -> Pairs:
    check(len(pads) in (0, 2 * rank), f"pads should have {2 * rank} entries, but is {list(pads)}.")
    return list(zip(pads[:rank], pads[rank:])) or [(0, 0)] * rank


def _kernel(weight: Value, kernel_shape: Ints) -> Sizes:
    expect_shape(weight, (*weight.shape[:2], *(kernel_shape or weight.shape[2:])), "W", "by kernel_shape")
    return weight.shape[2:]


@onnx_op("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Value:
    padding = window_padding(x, _kernel(weight, kernel_shape), auto_pad, pads, strides, dilations)
    return ops.conv(x, weight, bias, stride=strides or 1, padding=padding, dilation=dilations or 1, groups=group)


@onnx_op("ConvTranspose", means=ops.conv)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    output_padding: Ints = (),
    output_shape: Sizes = (),
) -> Value:
    taps = _kernel(weight, kernel_shape)
    rank = len(taps)
    strides, dilations, output_padding = strides or [1] * rank, dilations or [1] * rank, output_padding or [0] * rank
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [extent * step for extent, step in zip(x.shape[2:], strides)]
    if output_shape:
        spans = map(window_span, x.shape[2:], taps, strides, dilations)
        totals = [span + more - size for span, more, size in zip(spans, output_padding, output_shape[-rank:])]
        lows = [maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0) for total in totals]
        padding = [(low, total - low) for low, total in zip(lows, totals)]
    else:
        padding = window_padding(x, taps, auto_pad, pads, strides, dilations)
    return ops.conv(
        x, weight, bias, stride=strides, padding=padding, dilation=dilations, groups=group, transposed=True,
        output_padding=output_padding,
    )  # fmt: skip
