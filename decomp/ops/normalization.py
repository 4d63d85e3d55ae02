"""Batch, layer, group, instance, RMS and weight norm.

Each returns, after its result, the statistics that its gradient op reads: the mean, and `rstd`, which is
`1 / sqrt(variance + eps)`. For f16 and bf16 those are f32, and the parameters may be too.
"""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.extrema import reduced_shape
from decomp.ops.formulas import expect_like, masked
from decomp.ops.rows import Rows
from decomp.ops.standardizing import Layout, Standardizer, inverse_deviation
from decomp.ops.statistics import vector_norm
from primitives import Value, stop_gradient, where
from primitives.checks import check, require
from primitives.ops.operands import lift
from shape_infer import Axes, ShapeError, Size, eq, ge, maximum, normalize_axes, normalize_axis, product

Mask = tuple[bool, ...]
Gradients = tuple[Value | None, ...]

_RESULTS = "out", "mean", "rstd"
_ALL = True, True, True
_EXACT = "The variance has no correction. A constant row gives exactly the bias. NaN spoils its own row only."


def _standardize(x: Value, layout: Layout, weight: Value | None, bias: Value | None, eps: float) -> tuple[Value, ...]:
    norm = Standardizer(x, layout)
    mean, variance = norm.moments()
    rstd = inverse_deviation(variance, eps)
    return norm.apply(mean, rstd, weight, bias), mean, rstd


def _layers(x: Value, axis: Axes) -> Layout:
    axes = normalize_axes(axis, x.ndim)
    return Layout(x.shape, axes, axes, tuple(x.shape[each] for each in axes), reduced_shape(x, axes, keepdim=True))


def _layer_norm_in_torch(torch: Any, x: Any, weight: Any, bias: Any, axis: Any, eps: float) -> Any:
    variance, mean = torch.var_mean(x, axis, correction=0, keepdim=True)
    shape = x.shape[min(normalize_axes(axis, x.dim())) :]
    return torch.layer_norm(x, shape, weight, bias, eps), mean, (variance + eps).rsqrt()


@checked(
    dict(x="f32[N, C + 1]", weight="f32[C + 1]", bias="f32[C + 1]"),
    dict(x="f32[N, C + 1, 3]", weight="f32[C + 1, 3]", axis=(1, 2), eps=0.25),
    dict(x="f32[N, T, C + 1]", eps=0.01),
    reference=_layer_norm_in_torch,
    departs=["NaN results", "NaN gradients", "extremes"],
    conventions=_EXACT,
)
@op(outputs=_RESULTS, widen=False)
def layer_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, axis: Axes = -1, eps: float = 1e-5
) -> tuple[Value, ...]:
    """Standardize along `axis`. Weight and bias have those axes' sizes. Returns out, mean and rstd, all of x's rank."""
    return _standardize(x, _layers(x, axis), weight, bias, eps)


@gradient_of(layer_norm, widen=False)
def layer_norm_grad(
    x: Value,
    weight: Value | None,
    mean: Value,
    rstd: Value,
    out_grad: Value,
    *,
    axis: Axes = -1,
    output_mask: Mask = _ALL,
) -> Gradients:
    """The gradients of x, weight and bias; None where `output_mask` is false."""
    return masked(output_mask, *Standardizer(x, _layers(x, axis)).gradients(mean, rstd, weight, out_grad))


def _rms_norm_in_torch(torch: Any, x: Any, weight: Any, axis: Any, eps: float) -> Any:
    shape = x.shape[min(normalize_axes(axis, x.dim())) :]
    return torch.rms_norm(x, shape, weight, eps), (x.square().mean(axis, keepdim=True) + eps).rsqrt()


@checked(
    dict(x="f32[N, C + 1]", weight="f32[C + 1]"),
    dict(x="f32[N, C + 1, 3]", axis=(1, 2), eps=0.25),
    reference=_rms_norm_in_torch,
    conventions="eps is added to the mean square. A NaN spoils its own row only.",
)
@op(outputs=("out", "rstd"), widen=False)
def rms_norm(x: Value, weight: Value | None = None, *, axis: Axes = -1, eps: float = 1e-5) -> tuple[Value, Value]:
    """Divide by the root mean square along `axis`. The weight has those axes' sizes. Returns out and rstd."""
    norm = Standardizer(x, _layers(x, axis))
    rstd = inverse_deviation(norm.mean_square(), eps)
    return norm.apply(None, rstd, weight, None), rstd


@gradient_of(rms_norm, widen=False)
def rms_norm_grad(
    x: Value, weight: Value | None, rstd: Value, out_grad: Value, *, axis: Axes = -1, output_mask: Mask = (True, True)
) -> Gradients:
    """The gradients of x and weight; None where `output_mask` is false."""
    return masked(output_mask, *Standardizer(x, _layers(x, axis)).gradients(None, rstd, weight, out_grad)[:2])


def _groups(x: Value, groups: Size | None) -> Layout:
    """With None, each channel is a group."""
    check(x.ndim >= 2, f"x should have batch and channel axes, but is {x.type}.")
    batch, channels, *extents = x.shape
    if groups is None:
        return Layout(x.shape, tuple(range(2, x.ndim)), (1,), (channels,), (batch, channels))
    for condition in (ge(groups, 1), eq(channels % maximum(groups, 1), 0)):
        require(condition, f"The channels of x, {x.type}, should divide into {groups} groups.")
    return Layout((batch, groups, channels // groups, product(extents)), (2, 3), (1, 2), (channels,), (batch, groups))


def _group_norm_in_torch(torch: Any, x: Any, weight: Any, bias: Any, groups: int, eps: float) -> Any:
    rows = x.unflatten(1, (groups, -1)).flatten(2)
    variance, mean = torch.var_mean(rows, 2, correction=0)
    out = torch.layer_norm(rows, rows.shape[2:], eps=eps).reshape(x.shape).movedim(1, -1)
    out = out * (1 if weight is None else weight) + (0 if bias is None else bias)
    return out.movedim(-1, 1), mean, (variance + eps).rsqrt()


@checked(
    dict(x="f32[N, 6, H + 1]", weight="f32[6]", bias="f32[6]", groups=2),
    dict(x="f32[N, 3*C + 3]", groups=3, eps=0.25),
    reference=_group_norm_in_torch,
    departs=["NaN results", "NaN gradients", "extremes"],
    conventions=_EXACT,
)
@op(outputs=_RESULTS, widen=False)
def group_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, groups: Size, eps: float = 1e-5
) -> tuple[Value, ...]:
    """Standardize each group of channels of each `[N, C, ...]` sample. Returns out, and `[N, groups]` mean and rstd."""
    return _standardize(x, _groups(x, groups), weight, bias, eps)


@gradient_of(group_norm, widen=False)
def group_norm_grad(
    x: Value, weight: Value | None, mean: Value, rstd: Value, out_grad: Value, *, groups: Size, output_mask: Mask = _ALL
) -> Gradients:
    """The gradients of x, weight and bias; None where `output_mask` is false."""
    return masked(output_mask, *Standardizer(x, _groups(x, groups)).gradients(mean, rstd, weight, out_grad))


@checked(
    dict(x="f32[N, C + 1, H + 1, 2]", weight="f32[C + 1]", bias="f32[C + 1]"),
    dict(x="f32[N, 3, H + 1]", eps=0.25),
    reference=lambda torch, x, weight, bias, eps: _group_norm_in_torch(torch, x, weight, bias, x.shape[1], eps),
    departs=["NaN results", "NaN gradients", "extremes"],
    conventions=_EXACT,
)
@op(outputs=_RESULTS, widen=False)
def instance_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, eps: float = 1e-5
) -> tuple[Value, ...]:
    """Standardize each channel of each `[N, C, ...]` sample. Returns out, and `[N, C]` mean and rstd."""
    return _standardize(x, _groups(x, None), weight, bias, eps)


@gradient_of(instance_norm, widen=False)
def instance_norm_grad(
    x: Value, weight: Value | None, mean: Value, rstd: Value, out_grad: Value, *, output_mask: Mask = _ALL
) -> Gradients:
    """The gradients of x, weight and bias; None where `output_mask` is false."""
    return masked(output_mask, *Standardizer(x, _groups(x, None)).gradients(mean, rstd, weight, out_grad))


def _channels(x: Value, axis: int) -> Layout:
    axis = normalize_axis(axis, x.ndim)
    others = tuple(each for each in range(x.ndim) if each != axis)
    return Layout(x.shape, others, (axis,), (x.shape[axis],), (x.shape[axis],))


def _batch_norm_in_torch(torch: Any, x: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any,
                         training: bool, momentum: float, eps: float, axis: int, correction: int) -> Any:  # fmt: skip
    columns = x.movedim(axis, -1).flatten(0, -2)
    running: list[Any] = [None if each is None else each.detach().clone() for each in (running_mean, running_var)]
    mean, variance = (columns.mean(0), columns.var(0, correction=0)) if training else running
    out = torch.nn.functional.batch_norm(x.movedim(axis, 1), *running, weight, bias, training, momentum, eps)
    if training and not correction:
        running[1] = running_var.lerp(variance, momentum).detach()
    return out.movedim(1, axis), mean, (variance + eps).rsqrt(), *running


_PARAMETERS = dict(weight="f32[3]", bias="f32[3]")
_RUNNING = dict(running_mean="f32[3]", running_var="f32[3]")


@checked(
    dict(x="f32[N + 1, 3, H + 2]", **_PARAMETERS, **_RUNNING),
    dict(x="f32[N, 3, H, W]", **_PARAMETERS, **_RUNNING, training=False),
    dict(x="f32[N + 2, C + 1]", eps=0.25),
    dict(x="f32[N + 1, 2, 3]", **_RUNNING, axis=-1, momentum=0.75, correction=0),
    reference=_batch_norm_in_torch,
    domain=dict(running_var=(0.25, 4)),
    departs=["NaN results", "NaN gradients", "extremes"],
    conventions="`momentum` is the batch's share of a new running statistic, as in PyTorch. ONNX's and Paddle's is 1 "
    "minus that, and their `correction` is 0. Running statistics have no gradient, and an empty batch leaves them as "
    "they are. With one element for each channel, a `correction` of 1 makes the running variance NaN.",
)
@op(outputs=(*_RESULTS, "new_running_mean", "new_running_var"), widen=False)
def batch_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    *,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
    correction: int = 1,
) -> tuple[Value, Value, Value, Value | None, Value | None]:
    """Standardize each channel, by the batch's statistics in training, else by the running ones.

    Returns out, mean, rstd and the new running mean and variance. That variance takes `correction`, as `var` does.
    """
    layout = _channels(x, axis)
    norm = Standardizer(x, layout)

    def widened(running: Value | None, name: str) -> Value:
        if running is None:
            raise ShapeError(f"With training=False, {name} should be given.")
        return stop_gradient(norm.widened(running, layout.statistic_shape, name))

    def updated(running: Value | None, name: str, observed: Value) -> Value | None:
        if running is None:
            return None
        old = widened(running, name)
        new = where(lift(norm.count) == 0, old, (1 - momentum) * old + momentum * observed) if training else old
        return stop_gradient(new).astype(running.dtype)

    if training:
        mean, variance = norm.moments()
    else:
        mean, variance = widened(running_mean, "running_mean"), widened(running_var, "running_var")
    rstd = inverse_deviation(variance, eps)
    new_mean = updated(running_mean, "running_mean", mean)
    new_var = updated(running_var, "running_var", variance * norm.count / (norm.count - correction))
    return norm.apply(mean, rstd, weight, bias), mean, rstd, new_mean, new_var


@gradient_of(batch_norm, wrt=("x", "weight", "bias"), widen=False)
def batch_norm_grad(
    x: Value,
    weight: Value | None,
    mean: Value,
    rstd: Value,
    out_grad: Value,
    *,
    training: bool = True,
    axis: int = 1,
    output_mask: Mask = _ALL,
) -> Gradients:
    """The gradients of x, weight and bias; None where `output_mask` is false."""
    norm = Standardizer(x, _channels(x, axis))
    return masked(output_mask, *norm.gradients(mean, rstd, weight, out_grad, fixed_statistics=not training))


def _directions(x: Value, axis: int) -> Rows:
    return Rows(x, _channels(x, axis).axes)


def _weight_norm_in_torch(torch: Any, x: Any, gain: Any, axis: int) -> Any:
    """PyTorch's fused kernel has a wrong second derivative."""
    norm = torch.norm_except_dim(x, 2, axis)
    return x * gain / norm, norm


@checked(
    dict(x="f32[N + 1, C + 1, 2]", gain="f32[N + 1, 1, 1]"),
    dict(x="f32[N + 1, C + 1]", gain="f32[1, C + 1]", axis=1),
    reference=_weight_norm_in_torch,
    departs=["NaN gradients"],
    conventions="A slice of zeros gives NaN. The squares of tiny or huge elements do not reach the result.",
)
@op(outputs=("out", "norm"))
def weight_norm(x: Value, gain: Value, *, axis: int = 0) -> tuple[Value, Value]:
    """Give each slice of x along `axis` the length `gain`, whose other sizes are 1. Returns out and the old lengths."""
    rows = _directions(x, axis)
    norm = vector_norm(x, axis=rows.axes, keepdim=True)
    return x * (rows.restore(gain, "gain") / norm), norm


@gradient_of(weight_norm)
def weight_norm_grad(x: Value, gain: Value, norm: Value, out_grad: Value, *, axis: int = 0) -> tuple[Value, Value]:
    """x gets the part of the gradient across its direction, and the gain the part along it."""
    rows = _directions(x, axis)
    expect_like(out_grad, x)
    gain, norm = rows.restore(gain, "gain"), rows.restore(norm, "norm")
    gain_grad = rows.sum(out_grad * x) / norm
    return (out_grad - x * (gain_grad / norm)) * (gain / norm), gain_grad
