"""The largest and smallest elements along axes."""

from collections.abc import Callable

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from primitives import DType, Value, reduce_max, reshape
from primitives.checks import expect_dtype, expect_float, expect_shape, require
from primitives.gradients import share_among_ties
from shape_infer import Axes, Shape, ge, normalize_axes

_EXAMPLES = (
    dict(x="f32[N, C]", axis=1),
    dict(x="f32[N, C, H]", axis=(0, -1), keepdim=True),
    dict(x="f32[N, C]"),
    dict(x="f32[]"),
)
_CONVENTIONS = "Ties share the gradient evenly. A row with NaN gives NaN, and a NaN gradient. An empty row is an error."


def reduced_shape(x: Value, axes: tuple[int, ...], keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes)


def reduction_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    """As in PyTorch, a scalar may be reduced along axis 0 or -1."""
    return normalize_axes(axis, x.ndim or 1)[: x.ndim]


def reverse_order(x: Value) -> Value:
    """Maps the smallest value to the largest, and is its own inverse. Negating would overflow the lowest integer."""
    if x.dtype is DType.BOOL:
        return ~x
    return -x if x.dtype.is_float else (x.dtype.lowest + x.dtype.highest) - x


def _extreme(x: Value, axis: Axes, keepdim: bool, order: Callable[[Value], Value]) -> Value:
    axes = reduction_axes(x, axis)
    for each in axes:
        require(ge(x.shape[each], 1), f"Axis {each} of x, {x.type}, is reduced, so it should not be empty.")
    return reshape(order(reduce_max(order(x), axes)), reduced_shape(x, axes, keepdim))


def _extreme_grad(x: Value, out: Value, out_grad: Value, axis: Axes, keepdim: bool) -> Value:
    axes = reduction_axes(x, axis)
    expect_float(x)
    for name, value in (("out", out), ("out_grad", out_grad)):
        expect_dtype(value, x.dtype, name)
        expect_shape(value, reduced_shape(x, axes, keepdim), name, "the forward result")
    out, out_grad = (reshape(value, reduced_shape(x, axes, keepdim=True)) for value in (out, out_grad))
    return share_among_ties(x, out, out_grad, axes)


@checked(*_EXAMPLES, reference=lambda torch, x, axis, keepdim: x.amax(axis, keepdim), conventions=_CONVENTIONS)
@op
def amax(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The largest element along `axis`."""
    return _extreme(x, axis, keepdim, lambda value: value)


@gradient_of(amax)
def amax_grad(x: Value, out: Value, out_grad: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Share each output's gradient evenly among the elements that reached the maximum."""
    return _extreme_grad(x, out, out_grad, axis, keepdim)


@checked(*_EXAMPLES, reference=lambda torch, x, axis, keepdim: x.amin(axis, keepdim), conventions=_CONVENTIONS)
@op
def amin(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The smallest element along `axis`."""
    return _extreme(x, axis, keepdim, reverse_order)


@gradient_of(amin)
def amin_grad(x: Value, out: Value, out_grad: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Share each output's gradient evenly among the elements that reached the minimum."""
    return _extreme_grad(x, out, out_grad, axis, keepdim)
