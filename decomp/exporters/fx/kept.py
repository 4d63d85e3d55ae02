"""The composite ops that can stay whole, because ATen has them. This module does not import PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from decomp import ops
from decomp.exporters.spellings import has_fixed_settings
from decomp.ops.convolution import plain_attributes
from decomp.ops.sliding import Windows
from primitives import Node
from primitives.ir.builder import Builder
from primitives.ir.op import Op
from primitives.ir.types import BOOL, F32, F64
from shape_infer import Size, normalize_axes


def convolution_of(node: Node) -> dict[str, Any]:
    """The stride, the dilation and the (low, high) padding along each axis, and the groups."""
    settings = {name: value for name, value in node.attrs.items() if name != "output_mask"}
    with Builder():  # for the requirements, which the graph has already
        return plain_attributes(*node.operands[:2], **settings)


def windows_of(node: Node) -> Windows:
    settings = (node.attrs.get(name, 1) for name in ("kernel_size", "stride", "padding", "dilation", "ceil_mode"))
    with Builder():
        return Windows(node.operands[0].shape, *settings)


def is_even(low: Size, high: Size) -> bool:
    """Whether ATen's own padding can stand for the pair."""
    return isinstance(low, int) and low == high and low >= 0


def _is_convolution(node: Node) -> bool:
    pairs = convolution_of(node)["padding"]
    if node.attrs["transposed"]:
        return len(pairs) <= 3 and all(is_even(*pair) for pair in pairs)
    return len(pairs) <= 3 and not any(isinstance(amount, int) and amount < 0 for pair in pairs for amount in pair)


def _is_attention(node: Node) -> bool:
    """ATen would draw other masks for dropout. Its causal kernel scales the -inf, so the scale has to be positive."""
    query, mask, scale = node.operands[0], node.inputs[3], node.attrs["scale"]
    takes_mask = mask is None or (mask.dtype in (BOOL, query.dtype) and not node.attrs["causal"])
    return takes_mask and node.attrs["dropout"] == 0 and (scale is None or (_is_number(scale) and scale > 0))


def _is_along_one_axis(node: Node) -> bool:
    return node.operands[0].ndim > 0 and isinstance(node.attrs["axis"], int)


def _is_norm(node: Node) -> bool:
    """In f16 and bf16, the dtype of ATen's statistics depends on the device."""
    return {x.dtype for x in node.operands} in ({F32}, {F64}) and _is_number(node.attrs.get("eps", 0))


def _is_layer_norm(node: Node) -> bool:
    rank = node.operands[0].ndim
    axes = normalize_axes(node.attrs["axis"], rank)
    return _is_norm(node) and bool(axes) and axes == tuple(range(rank - len(axes), rank))


def _is_batch_norm(node: Node) -> bool:
    """Outside training, ATen gives no statistics."""
    return _is_norm(node) and node.attrs["training"] and node.attrs["axis"] == 1


def _updates_as_aten(node: Node) -> bool:
    running = [each for each in node.inputs[3:] if each is not None]
    return not running or (len(running) == 2 and node.attrs["correction"] == 1 and _is_number(node.attrs["momentum"]))


def _is_pool_of_images(node: Node) -> bool:
    windows = windows_of(node)
    return (len(windows.leading), windows.rank) == (2, 2) and all(
        isinstance(each.taps, int) and each.dilation == 1 and is_even(each.low, each.high) and 2 * each.low <= each.taps
        for each in windows.slides
    )


def _is_number(setting: Any) -> bool:
    return isinstance(setting, int | float)


def _is_kept(has_its_form: Callable[[Node], bool], node: Node) -> bool:
    is_empty = any(0 in x.shape for x in (*node.operands, *node.results))
    return node.operands[0].dtype.is_float and not is_empty and has_its_form(node)


_ACTIVATIONS = (
    ops.relu, ops.relu_grad, ops.leaky_relu, ops.leaky_relu_grad, ops.sigmoid, ops.sigmoid_grad, ops.tanh_grad,
    ops.silu, ops.silu_grad, ops.gelu, ops.gelu_grad,
)  # fmt: skip
_FORMS: dict[Op, Callable[[Node], bool]] = {
    **dict.fromkeys([ops.conv, ops.conv_grad], _is_convolution),
    **dict.fromkeys([ops.attention, ops.attention_grad], _is_attention),
    **dict.fromkeys([ops.softmax, ops.softmax_grad, ops.log_softmax, ops.log_softmax_grad], _is_along_one_axis),
    **dict.fromkeys([ops.layer_norm, ops.layer_norm_grad], _is_layer_norm),
    **dict.fromkeys([ops.max_pool, ops.max_pool_indices, ops.max_pool_grad], _is_pool_of_images),
    **dict.fromkeys([ops.avg_pool, ops.avg_pool_grad], _is_pool_of_images),
    **dict.fromkeys(_ACTIVATIONS, has_fixed_settings),
    ops.batch_norm: lambda node: _is_batch_norm(node) and _updates_as_aten(node),
    ops.batch_norm_grad: _is_batch_norm,
}
#: Which nodes of each op stay whole.
KEPT: dict[Op, Callable[[Node], bool]] = {op: partial(_is_kept, test) for op, test in _FORMS.items()}
