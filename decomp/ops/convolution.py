"""Convolution, plain and transposed, in any number of spatial dimensions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from primitives import Value, convolve, reduce_sum
from primitives.arrays import along
from primitives.checks import (
    check,
    expect_dtype,
    expect_float,
    expect_shape,
    padding_pairs,
    per_axis,
    positive_per_axis,
    require,
)
from primitives.gradients import convolve_input_grad, convolve_weight_grad
from primitives.ops.windows import PerAxis
from shape_infer import Shape, Size, ceil_divide, eq, ge, lt, maximum, window_count, window_span


class _Geometry(NamedTuple):
    #: The attributes of the plain convolution. A transposed one is its gradient for the input.
    attrs: dict[str, Any]
    out_shape: Shape


def same_padding(
    extents: Sequence[Size], taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> list[tuple[Size, Size]]:
    """The (low, high) padding that gives `ceil(extent / stride)` windows. Of an odd total, high has the larger half."""
    spans = map(window_span, map(ceil_divide, extents, stride), taps, stride, dilation)
    totals = [maximum(span - extent, 0) for span, extent in zip(spans, extents)]
    return [(total // 2, total - total // 2) for total in totals]


def _pairs(
    padding: Any, x: Value, weight: Value, stride: Sequence[int], dilation: Sequence[int], transposed: bool
) -> tuple[tuple[Size, Size], ...]:
    if not isinstance(padding, str):
        return padding_pairs(padding, len(stride))
    check(padding in ("same", "valid"), f'padding should be "same", "valid" or amounts, but is {padding!r}.')
    if padding == "valid":
        return padding_pairs(0, len(stride))
    if not transposed:
        return tuple(same_padding(x.shape[2:], weight.shape[2:], stride, dilation))
    # The result is `stride` times as long. Where the kernel is shorter than the stride, that adds zeros at the end.
    totals = [(taps - 1) * gap + 1 - step for taps, step, gap in zip(weight.shape[2:], stride, dilation)]
    lows = [maximum(total, 0) // 2 for total in totals]
    return tuple((low, total - low) for low, total in zip(lows, totals))


def _geometry(
    x: Value, weight: Value, stride: PerAxis, padding: Any, dilation: PerAxis, groups: int, transposed: bool, extra: Any
) -> _Geometry:
    check(x.ndim == weight.ndim >= 3, f"x and weight should have one rank, 3 or more: {x.type} and {weight.type}.")
    expect_float(x)
    expect_dtype(weight, x.dtype, "weight")
    rank = x.ndim - 2
    strides, dilations = positive_per_axis(stride, rank, "stride"), positive_per_axis(dilation, rank, "dilation")
    pairs, extras = _pairs(padding, x, weight, strides, dilations, transposed), per_axis(extra, rank, "output_padding")
    check(padding != "same" or set(extras) == {0}, 'padding="same" leaves no room for output_padding.')
    (groups,) = positive_per_axis(groups, 1, "groups")
    grouped = groups * weight.shape[1]
    channels, filters = (weight.shape[0], grouped) if transposed else (grouped, weight.shape[0])
    require(eq(channels, x.shape[1]), f"x, {x.type}, should have {channels} channels, for weight {weight.type}.")
    require(eq(weight.shape[0] % groups, 0), f"Axis 0 of weight, {weight.type}, should divide into {groups} groups.")
    extents = []
    for size, taps, step, gap, (low, high), more in zip(
        x.shape[2:], weight.shape[2:], strides, dilations, pairs, extras
    ):
        require(ge(taps, 1), f"The kernel of weight, {weight.type}, should not be empty.")
        for condition in (ge(more, 0), lt(more, max(step, gap)) if transposed else eq(more, 0)):
            require(condition, f"output_padding={extra} is for transposed=True, and stays below stride or dilation.")
        if transposed:
            extents.append(window_span(size, taps, step, gap) + more - low - high)
        else:
            extents.append(window_count(size + low + high, taps, step, gap))
        reason = f"weight, {weight.type}, with padding={padding} and dilation={dilation}, should fit x, {x.type}."
        require(ge(extents[-1], 0 if transposed else 1), reason)
    attrs = dict(stride=strides, padding=pairs, dilation=dilations, input_dilation=(1,) * rank, groups=groups)
    return _Geometry(attrs, (x.shape[0], filters, *extents))


def _same_in_torch(size: int, reach: int, step: int, transposed: bool) -> tuple[int, int]:
    """PyTorch has "same" only at stride 1, so this is ONNX's SAME_UPPER, worked out apart from `same_padding`."""
    total = reach - step if transposed else max(reach - (size % step or step), 0)
    low = max(total, 0) // 2
    return low, total - low


def _in_torch(torch: Any, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int,
              transposed: bool, output_padding: Any) -> Any:  # fmt: skip
    rank = x.ndim - 2
    stride, dilation, output_padding = (list(per_axis(each, rank, "")) for each in (stride, dilation, output_padding))
    if padding == "same":
        reaches = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], dilation)]
        padding = [_same_in_torch(*each, transposed) for each in zip(x.shape[2:], reaches, stride)]
    pairs = padding_pairs(0 if padding == "valid" else padding, rank)

    def convolved(image: Any, bias: Any, amounts: Sequence[Size]) -> Any:
        return torch.convolution(image, weight, bias, stride, amounts, dilation, transposed, output_padding, groups)

    if all(isinstance(low, int) and low == high and low >= 0 for low, high in pairs):
        return convolved(x, bias, [low for low, _ in pairs])
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    if not transposed:
        return convolved(torch.nn.functional.pad(x, amounts), bias, [0] * rank)
    out = torch.nn.functional.pad(convolved(x, None, [0] * rank), [-amount for amount in amounts])
    return out if bias is None else out + bias.reshape(-1, *[1] * rank)


@checked(
    dict(x="f32[N, C, L]", weight="f32[O, C, K]", bias="f32[O]", stride=3, padding=2, dilation=2),
    dict(x="f32[N, 4, H, W]", weight="f32[6, 2, 3, 2]", stride=(2, 1), padding=(1, 0), groups=2),
    dict(x="f32[N, 2, D, H, W]", weight="f32[3, 2, 2, 1, 3]", bias="f32[3]", padding=1),
    dict(x="f32[N, 4, H, W]", weight="f32[4, 3, 3, 2]", bias="f32[6]", stride=(2, 3), padding=(1, 0), groups=2,
         transposed=True, output_padding=(1, 0)),
    dict(x="f32[N, C, L]", weight="f32[C, O, 2]", dilation=3, transposed=True, output_padding=2),
    dict(x="f32[N, 2, H, W]", weight="f32[3, 2, 4, 2]", stride=(2, 3), padding="same", dilation=(2, 1)),
    dict(x="f32[N, 2, H, W]", weight="f32[2, 3, 4, 2]", stride=(2, 3), padding="same", dilation=(2, 1),
         transposed=True),
    dict(x="f32[N, 2, L]", weight="f32[3, 2, 3]", padding="valid"),
    reference=_in_torch,
    departs=["results", "gradients"],
    conventions="Weights are [out, in/groups, ...], or [in, out/groups, ...] when transposed. Padding is zeros.",
)  # fmt: skip
@op
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> Value:
    """Convolve `[N, C, ...]` images. `padding` is one amount, or an amount or a (low, high) pair for each axis.

    It may also be "valid", for none, or "same". Then the result has `ceil(size / stride)` elements along each
    axis, or `size * stride` if transposed. Where that takes an odd amount of padding, the end gets the larger half.
    """
    attrs, shape = _geometry(x, weight, stride, padding, dilation, groups, transposed, output_padding)
    out = convolve_input_grad(x, weight, shape[2:], **attrs) if transposed else convolve(x, weight, **attrs)
    if bias is None:
        return out
    expect_shape(bias, shape[1:2], "bias", "one for each output channel")
    return out + along(bias, 1, x.ndim)


@gradient_of(conv)
def conv_grad(
    x: Value,
    weight: Value,
    out_grad: Value,
    *,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    output_mask: tuple[bool, bool, bool] = (True, True, True),
) -> tuple[Value | None, Value | None, Value | None]:
    """The gradients of x, weight and bias; None where `output_mask` is false."""
    attrs, shape = _geometry(x, weight, stride, padding, dilation, groups, transposed, output_padding)
    expect_dtype(out_grad, x.dtype, "out_grad")
    expect_shape(out_grad, shape, "out_grad", f"the forward result for stride={stride} and padding={padding}")
    check(len(output_mask) == 3, f"output_mask should have three flags, for x, weight and bias, but is {output_mask}.")
    if transposed:
        # Output padding beyond the stride adds windows that no element of x stands for.
        spans = map(window_span, x.shape[2:], weight.shape[2:], attrs["stride"], attrs["dilation"])
        attrs["padding"] = [
            (low, span - low - size) for (low, _), span, size in zip(attrs["padding"], spans, shape[2:])
        ]
        x_grad = convolve(out_grad, weight, **attrs)
        weight_grad = convolve_weight_grad(x, out_grad, weight.shape[2:], **attrs)
    else:
        x_grad = convolve_input_grad(out_grad, weight, x.shape[2:], **attrs)
        weight_grad = convolve_weight_grad(out_grad, x, weight.shape[2:], **attrs)
    bias_grad = reduce_sum(out_grad, (0, *range(2, x.ndim)))
    wants_x, wants_weight, wants_bias = output_mask
    return x_grad if wants_x else None, weight_grad if wants_weight else None, bias_grad if wants_bias else None


def plain_attributes(x: Value, weight: Value, *, output_padding: PerAxis, **settings: Any) -> dict[str, Any]:
    """From the attributes of `conv`, those of the `convolve` that it is, or is the adjoint of."""
    return _geometry(x, weight, extra=output_padding, **settings).attrs
