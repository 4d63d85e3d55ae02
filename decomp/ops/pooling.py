"""Pooling over sliding windows, in any number of dimensions.

`kernel_size` has an entry for each of the last axes that is pooled; one number stands for every axis after `[N, C]`.
`stride` defaults to it. `padding` is one amount, or an amount or a (low, high) pair for each axis.
"""

from functools import partial
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.planes import (
    WINNER,
    crossed,
    plane_position,
    read_plane,
    require_small_plane,
    route_to_winners,
    winning_label,
)
from decomp.ops.sliding import Sizes, Windows
from primitives import Value, broadcast, iota, reduce_sum, where
from primitives.arrays import expand_dims
from primitives.checks import expect_dtype, expect_float, expect_shape, per_axis
from primitives.ir.types import I32, I64
from primitives.ops.windows import PerAxis


def _max_in_torch(
    result: int, torch: Any, x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Any:
    pool = getattr(torch.nn.functional, f"max_pool{len(kernel_size)}d_with_indices")
    return pool(x, kernel_size, stride, padding, dilation, ceil_mode)[result]


_MAX_EXAMPLES = (
    dict(x="f32[N, C, H, W]", kernel_size=(3, 3), stride=2, padding=1),
    dict(x="f32[C, H, W]", kernel_size=(3, 2), stride=(2, 1), padding=(1, 0), dilation=(2, 3), ceil_mode=True),
    dict(x="f32[N, C, L]", kernel_size=(2,), stride=3, padding=1, ceil_mode=True),
    dict(x="f32[N, 2, D, H, W]", kernel_size=(2, 1, 2)),
)


@checked(
    *_MAX_EXAMPLES,
    reference=partial(_max_in_torch, 1),
    conventions=f"{WINNER} Padding never wins; a window of nothing else gives -1.",
)
@op(widen=False)
def max_pool_indices(
    x: Value,
    *,
    kernel_size: Sizes,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Value:
    """Where each window's maximum lies, as an i64 position in the flattened spatial axes."""
    windows = Windows(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    slides, extents = windows.slides, windows.extents
    require_small_plane(extents)
    offsets = plane_position(crossed([iota(each.taps).astype(I32) * each.dilation for each in slides]), extents)
    labels = offsets.reshape(*offsets.shape, *[1] * windows.rank)
    peak, offset = winning_label(windows.of(x, x.dtype.lowest), labels, windows.tap_axes)
    corner = plane_position(crossed([each.starts for each in slides]), extents)
    # Where the maximum is as low as the padding, every tap ties, and the first real one wins.
    first = plane_position(crossed([each.first_inside for each in slides]), extents)
    return windows.unless_empty(where(peak == x.dtype.lowest, first, corner + offset), -1).astype(I64)


@checked(
    *_MAX_EXAMPLES,
    reference=partial(_max_in_torch, 0),
    conventions=f"{WINNER} Padding counts as -inf.",
)
@op(widen=False)
def max_pool(
    x: Value,
    *,
    kernel_size: Sizes,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window. `ceil_mode` keeps a last window that hangs over the edge."""
    windows = Windows(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    indices = _winners(x, kernel_size, stride, padding, dilation, ceil_mode)
    # Reading the winner, not reducing again, keeps the rule for ties when the decomposed graph is differentiated.
    return windows.unless_empty(read_plane(x, windows.unless_empty(indices, 0), windows.rank), x.dtype.lowest)


def _winners(x: Value, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Value:
    return max_pool_indices(
        x, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )


@gradient_of(max_pool, indices=_winners)
def max_pool_grad(
    x: Value,
    indices: Value,
    out_grad: Value,
    *,
    kernel_size: Sizes,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Value:
    """Hand each window's gradient to its winner, from `max_pool_indices`. Only x's shape matters."""
    windows = Windows(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    expect_shape(out_grad, windows.out_shape, "out_grad", "the forward result")
    return route_to_winners(x, windows.unless_empty(indices, 0), windows.unless_empty(out_grad, 0), windows.counts)


def _average_in_torch(
    torch: Any, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, count_include_pad: bool,
    divisor_override: int | None,
) -> Any:  # fmt: skip
    pool = getattr(torch.nn.functional, f"avg_pool{len(kernel_size)}d")
    settings = [list(per_axis(each, len(kernel_size), "")) for each in (kernel_size, stride or kernel_size, padding)]
    override = [divisor_override] if len(kernel_size) > 1 else []  # avg_pool1d has none
    return pool(x, *settings, ceil_mode, count_include_pad, *override)


@checked(
    dict(x="f32[N, C, H, W]", kernel_size=(2, 2)),
    dict(x="f32[N, 2, H, W]", kernel_size=(3, 2), stride=(2, 3), padding=1, ceil_mode=True),
    dict(x="f32[C, H, W]", kernel_size=(3, 3), stride=2, padding=(1, 0), divisor_override=5),
    dict(x="f32[N, C, L]", kernel_size=(4,), stride=3, padding=2, ceil_mode=True, count_include_pad=False),
    dict(x="f32[N, 2, D, H, W]", kernel_size=(2, 1, 2), stride=1, padding=(1, 0, 0), count_include_pad=False),
    reference=_average_in_torch,
    conventions="Padding counts towards the divisor if `count_include_pad`; the overhang of `ceil_mode` never does.",
)
@op
def avg_pool(
    x: Value,
    *,
    kernel_size: Sizes,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """The mean of each window. `ceil_mode` keeps a last window that hangs over the edge."""
    expect_float(x)
    windows = Windows(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    sums = reduce_sum(windows.of(x, 0), windows.tap_axes)
    return sums / windows.divisor(x.dtype, count_include_pad, divisor_override)


@gradient_of(avg_pool)
def avg_pool_grad(
    x: Value,
    out_grad: Value,
    *,
    kernel_size: Sizes,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """Share each window's gradient evenly among its elements. Only x's shape matters."""
    expect_float(x)
    expect_dtype(out_grad, x.dtype, "out_grad")
    windows = Windows(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    expect_shape(out_grad, windows.out_shape, "out_grad", "the forward result")
    shares = out_grad / windows.divisor(x.dtype, count_include_pad, divisor_override)
    return windows.folded(broadcast(expand_dims(shares, windows.tap_axes), windows.shape))
