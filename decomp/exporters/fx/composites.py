"""Each composite op that stays whole, in ATen: `function(writer, node, *inputs, **attrs)` gives its results."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from decomp import ops
from decomp.exporters.fx.kept import convolution_of, windows_of
from decomp.exporters.fx.ops import padded, split_padding
from decomp.exporters.fx.writer import Writer, aten, torch_dtype
from decomp.exporters.spellings import Spellings
from primitives import Node, Value
from primitives.checks import per_axis
from shape_infer import Size, ge, normalize_axes

_SPELLINGS = Spellings()
#: A spelling for an op of several results gives a node that holds them all, or a list of nodes.
Results = fx.Node | list[Any]


def write_composite(w: Writer, node: Node) -> None:
    written = _SPELLINGS[node.op](w, node, *node.inputs, **node.attrs)
    if len(node.outputs) == 1:
        written = [written]
    for at, value in enumerate(node.outputs):
        if value is not None:
            w.nodes[value] = written[at] if isinstance(written, list) else _item(w, written, at)


def _item(w: Writer, results: fx.Node, at: int) -> fx.Node:
    return w.op(operator.getitem, results, at)


def _wanted(node: Node) -> list[bool]:
    return [value is not None for value in node.outputs]


def _expect_filled(w: Writer, node: Node, *sizes: Size) -> None:
    """At 0, some of ATen's kernels give another shape or other numbers than ours, and raise nothing."""
    for size in dict.fromkeys(sizes):
        if not w.facts.decide(ge(size, 1)):
            w.check(ge(size, 1), f"ATen's {node.op.name} needs {size} >= 1. Leave that op out of the target.")


_SPELLINGS.one_to_one(
    {
        ops.relu: aten.relu.default,
        ops.leaky_relu: aten.leaky_relu.default,
        ops.sigmoid: aten.sigmoid.default,
        ops.silu: aten.silu.default,
    },
    lambda function, w, node, x, **attrs: w.op(function, x, *attrs.values()),
)
_SPELLINGS.one_to_one(
    {
        ops.sigmoid_grad: aten.sigmoid_backward.default,
        ops.tanh_grad: aten.tanh_backward.default,
        ops.silu_grad: aten.silu_backward.default,
        ops.gelu_grad: aten.gelu_backward.default,
    },
    lambda function, w, node, saved, out_grad, **attrs: w.op(function, out_grad, saved, **attrs),
)
_SPELLINGS.one_to_one(
    {
        ops.softmax_grad: aten._softmax_backward_data.default,
        ops.log_softmax_grad: aten._log_softmax_backward_data.default,
    },
    lambda function, w, node, out, out_grad, axis: w.op(function, out_grad, out, axis, torch_dtype(out.dtype)),
)


@_SPELLINGS.of(ops.gelu)
def _(w: Writer, node: Node, x: Value, approximate: str) -> Results:
    return w.op(aten.gelu.default, x, approximate=approximate)


@_SPELLINGS.of(ops.relu_grad)
def _(w: Writer, node: Node, out: Value, out_grad: Value) -> Results:
    return w.op(aten.threshold_backward.default, out_grad, out, 0)


@_SPELLINGS.of(ops.leaky_relu_grad)
def _(w: Writer, node: Node, x: Value, out_grad: Value, slope: float) -> Results:
    return w.op(aten.leaky_relu_backward.default, out_grad, x, slope, False)


@_SPELLINGS.of(ops.softmax)
def _(w: Writer, node: Node, x: Value, axis: int, safe: bool) -> Results:
    return w.op(aten._safe_softmax.default if safe else aten.softmax.int, x, axis)


@_SPELLINGS.of(ops.log_softmax)
def _(w: Writer, node: Node, x: Value, axis: int) -> Results:
    return w.op(aten.log_softmax.int, x, axis)


class _Convolution:
    """The image, with any padding that ATen cannot add, and the arguments that both passes end with."""

    def __init__(self, w: Writer, node: Node, x: Value, weight: Value) -> None:
        _expect_filled(w, node, *weight.shape, *x.shape[2:])
        attrs = convolution_of(node)
        pairs = [(w.facts.simplify(low), w.facts.simplify(high)) for low, high in attrs["padding"]]
        even, self.uneven = split_padding(pairs)
        self.image = padded(w, x, self.uneven, 0) if self.uneven else x
        extra = w.sizes(per_axis(node.attrs["output_padding"], len(pairs), "output_padding"))
        self.settings = attrs["stride"], even, attrs["dilation"], node.attrs["transposed"], extra, attrs["groups"]


@_SPELLINGS.of(ops.conv)
def _(w: Writer, node: Node, x: Value, weight: Value, bias: Value | None, **_: Any) -> Results:
    conv = _Convolution(w, node, x, weight)
    return w.op(aten.convolution.default, conv.image, weight, bias, *conv.settings)


@_SPELLINGS.of(ops.conv_grad)
def _(w: Writer, node: Node, x: Value, weight: Value, out_grad: Value, **_: Any) -> Results:
    conv, bias_shape = _Convolution(w, node, x, weight), w.sizes(out_grad.shape[1:2])
    arguments = out_grad, conv.image, weight, bias_shape, *conv.settings, _wanted(node)
    gradients = w.op(aten.convolution_backward.default, *arguments)
    results = [_item(w, gradients, at) if is_wanted else None for at, is_wanted in enumerate(_wanted(node))]
    if conv.uneven and results[0] is not None:
        results[0] = padded(w, results[0], [(-low, -high) for low, high in conv.uneven], 0)
    return results


def _attention_arguments(w: Writer, node: Node) -> tuple[list[Any], dict[str, Any]]:
    query, key, value = node.operands[:3]
    _expect_filled(w, node, *(size for x in (query, key, value) for size in x.shape[-3:]))
    mask, options = node.inputs[3], dict(is_causal=node.attrs["causal"], scale=node.attrs["scale"])
    if query.ndim > 2 and not w.facts.same(query.shape[-3], key.shape[-3]):
        options["enable_gqa"] = True
    if mask is None or mask.ndim == query.ndim:
        return [query, key, value, mask], options
    full_rank = w.op(aten.reshape.default, mask, w.sizes([*[1] * (query.ndim - mask.ndim), *mask.shape]))
    return [query, key, value, full_rank], options


@_SPELLINGS.of(ops.attention)
def _(w: Writer, node: Node, *_inputs: Value | None, **_: Any) -> Results:
    operands, options = _attention_arguments(w, node)
    return w.op(aten.scaled_dot_product_attention.default, *operands, **options)


def _attention_backward(
    out_grad: Tensor, operands: Sequence[Tensor | None], count: int, **options: Any
) -> list[Tensor]:
    """The gradients of the first `count` operands.

    ATen has a backward op for each device's kernel, which reads what that kernel saved. Autograd finds the pair.
    """

    def attend(*varied: Tensor) -> Any:
        return aten.scaled_dot_product_attention.default(*varied, *operands[count:], **options)

    return list(torch.func.vjp(attend, *operands[:count])[1](out_grad))


# As an op it can be pickled and exported, and PyTorch's compilers still see through it.
_LIBRARY = torch.library.Library("decomp", "FRAGMENT")
_LIBRARY.define(
    "scaled_dot_product_attention_backward(Tensor out_grad, Tensor?[] operands, int count, *, "
    "bool is_causal, float? scale, bool enable_gqa=False) -> Tensor[]"
)
_LIBRARY.impl("scaled_dot_product_attention_backward", _attention_backward, "CompositeImplicitAutograd")


@_SPELLINGS.of(ops.attention_grad)
def _(w: Writer, node: Node, *inputs: Value | None, **_: Any) -> Results:
    operands, options = _attention_arguments(w, node)
    out_grad, mask_grad = inputs[4], node.outputs[3]
    count = 3 if mask_grad is None else 4
    gradients = w.op(
        torch.ops.decomp.scaled_dot_product_attention_backward.default, out_grad, operands, count, **options
    )
    results = [_item(w, gradients, at) for at in range(count)]
    if mask_grad is not None:
        results[3] = w.op(aten.reshape.default, results[3], w.sizes(mask_grad.shape))
    return results


def _normalized_shape(w: Writer, node: Node, x: Value) -> Sequence[Size]:
    shape = x.shape[min(normalize_axes(node.attrs["axis"], x.ndim)) :]
    _expect_filled(w, node, *shape)
    return shape


@_SPELLINGS.of(ops.layer_norm)
def _(w: Writer, node: Node, x: Value, weight: Value | None, bias: Value | None, eps: float, **_: Any) -> Results:
    return w.op(aten.native_layer_norm.default, x, w.sizes(_normalized_shape(w, node, x)), weight, bias, eps)


@_SPELLINGS.of(ops.layer_norm_grad)
def _(w: Writer, node: Node, x: Value, weight: Value | None, mean: Value, rstd: Value, out_grad: Value,
      **_: Any) -> Results:  # fmt: skip
    """ATen gives the gradient of no absent parameter. It reads only the shape of the bias, so the weight serves."""
    shape = _normalized_shape(w, node, x)
    scale = w.full(shape, 1, x.dtype) if weight is None else weight
    statistics = _dense(w, mean), _dense(w, rstd)
    arguments = out_grad, x, w.sizes(shape), *statistics, scale, scale, _wanted(node)
    return w.op(aten.native_layer_norm_backward.default, *arguments)


def _dense(w: Writer, x: Value) -> fx.Node:
    """Some kernels read saved statistics with no regard for their strides."""
    return w.op(aten.contiguous.default, x)


@_SPELLINGS.of(ops.batch_norm)
def _(w: Writer, node: Node, x: Value, weight: Value | None, bias: Value | None, *running: Value | None,
      momentum: float, eps: float, **_: Any) -> Results:  # fmt: skip
    _expect_filled(w, node, *x.shape)
    if running[0] is None:
        return w.op(aten._native_batch_norm_legit.no_stats, x, weight, bias, True, 0.0, eps)
    return w.op(aten._native_batch_norm_legit_functional.default, x, weight, bias, *running, True, momentum, eps)


@_SPELLINGS.of(ops.batch_norm_grad)
def _(w: Writer, node: Node, x: Value, weight: Value | None, mean: Value, rstd: Value, out_grad: Value,
      **_: Any) -> Results:  # fmt: skip
    _expect_filled(w, node, *x.shape)
    scale = w.full(mean.shape, 1, x.dtype) if weight is None else _dense(w, weight)
    arguments = out_grad, x, scale, None, None, _dense(w, mean), _dense(w, rstd), True, 0.0, _wanted(node)
    return w.op(aten.native_batch_norm_backward.default, *arguments)


def _pool_settings(w: Writer, node: Node) -> list[Any]:
    _expect_filled(w, node, node.operands[0].shape[1])
    windows = windows_of(node)
    geometry = [windows.taps, windows.stride, [each.low for each in windows.slides]]
    if node.op in (ops.avg_pool, ops.avg_pool_grad):
        return [*geometry, *(node.attrs[name] for name in ("ceil_mode", "count_include_pad", "divisor_override"))]
    return [*geometry, windows.dilation, node.attrs["ceil_mode"]]


@_SPELLINGS.of(ops.max_pool, ops.max_pool_indices)
def _(w: Writer, node: Node, x: Value, **_: Any) -> Results:
    pooled = w.op(aten.max_pool2d_with_indices.default, x, *_pool_settings(w, node))
    return _item(w, pooled, 0 if node.op is ops.max_pool else 1)


@_SPELLINGS.of(ops.max_pool_grad)
def _(w: Writer, node: Node, x: Value, indices: Value, out_grad: Value, **_: Any) -> Results:
    return w.op(aten.max_pool2d_with_indices_backward.default, out_grad, x, *_pool_settings(w, node), indices)


@_SPELLINGS.of(ops.avg_pool)
def _(w: Writer, node: Node, x: Value, **_: Any) -> Results:
    return w.op(aten.avg_pool2d.default, x, *_pool_settings(w, node))


@_SPELLINGS.of(ops.avg_pool_grad)
def _(w: Writer, node: Node, x: Value, out_grad: Value, **_: Any) -> Results:
    return w.op(aten.avg_pool2d_backward.default, out_grad, x, *_pool_settings(w, node))
