"""Kinds of input on which gradient code often goes wrong, each tried on the ops that it can touch.

The expected values are eager PyTorch's in float64, since in a narrower dtype it is itself wrong on several.
"""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import decomp
from tests.frontends.torch.compare import assert_close, eager, randn, run, with_gradients

aten = torch.ops.aten
INF, BF16 = float("inf"), torch.bfloat16
values = torch.tensor
noise = partial(randn, dtype=torch.float32)

#: For each kind of fault, functions and their arguments.
KINDS = {}


def kind(name, args, *functions, differentiate=True):
    KINDS.setdefault(name, []).extend((with_gradients(fn) if differentiate else fn, args) for fn in functions)


kind(
    "ties",
    [values([[5.0, 5.0, 2.0, 5.0], [-1.0, 3.0, 3.0, -1.0], [0.0, 0.0, 0.0, 0.0]])],
    lambda x: x.amax(-1), lambda x: x.amin(0), lambda x: x.max(), lambda x: x.max(1).values, lambda x: x.min(1).values,
    lambda x: x.maximum(x.flip(1)), lambda x: x.fmin(x.flip(1)), lambda x: x.cummax(1).values, lambda x: x.norm(INF, 1),
    lambda x: x.sort(dim=1, stable=True, descending=True).values, lambda x: F.max_pool1d(x, 2, 1),
    lambda x: F.max_pool2d(x[None], 2), lambda x: F.adaptive_max_pool1d(x, 3), lambda x: x.median(),
)  # fmt: skip
kind(
    "no tie with the excluded self",
    [torch.full((3,), -INF), values([2, 0, 2, 2, 1]), noise(5)],
    *(lambda x, i, y, how=how: x.index_reduce(0, i, y, how, include_self=False) for how in ("amax", "amin")),
    *(lambda x, i, y, how=how: x.scatter_reduce(0, i, y, how, include_self=False) for how in ("amax", "mean")),
)  # fmt: skip
kind(
    "kinks",
    [values([-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0])],
    F.relu, F.relu6, F.hardtanh, F.hardswish, F.hardsigmoid, F.leaky_relu, F.elu, F.celu, F.selu, F.softplus,
    F.logsigmoid, F.hardshrink, F.softshrink, F.softsign, torch.abs,
    lambda x: x.clamp(-1, 0.5), lambda x: x.clamp(x.flip(0), x.abs()),
    lambda x: F.threshold(x, 0.5, 2), lambda x: F.prelu(x, x[4]), lambda x: F.huber_loss(x, x * 0),
    lambda x: F.smooth_l1_loss(x, x * 0, beta=0.5), lambda x: F.l1_loss(x, x * 0), lambda x: F.softplus(x, 2, 6),
)  # fmt: skip
kind(
    "samples on the border",
    [noise(1, 2, 4, 3), values([[[[-1.0, -1.0], [1.0, 0.4], [-0.3, 1.0]]]])],
    *(
        partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=True)
        for mode in ("bilinear", "bicubic")
        for padding in ("zeros", "border", "reflection")
    ),
)
kind(
    "zeros",
    [values([[3.0, 0.0, 0.5], [0.0, 2.0, 0.0], [0.0, 0.0, 0.0], [4.0, -2.0, 1.5]])],
    lambda x: x.prod(1), lambda x: x.prod(), lambda x: x.cumprod(1), lambda x: x.norm(dim=1), lambda x: x.norm(3, 1),
    lambda x: x.std(1), lambda x: x.abs() ** x.abs().flip(0), lambda x: x**0, lambda x: torch.cdist(x, x),
    lambda x: F.pdist(x.repeat(2, 1)), torch.sinc,
    lambda x: x[0].scatter_reduce(0, values([0, 0, 2]), x[1], "prod"),
)  # fmt: skip
kind(
    "far tails",
    [values([-400.0, -110.0, -92.0, 1.0, 92.0, 110.0, 400.0])],
    F.silu, F.mish, F.gelu, partial(F.gelu, approximate="tanh"), torch.tanh, torch.sigmoid, F.logsigmoid, F.softplus,
    F.elu,
    partial(F.softplus, threshold=150), lambda x: x.softmax(0), lambda x: x.log_softmax(0), lambda x: x.logsumexp(0),
    lambda x: x.logcumsumexp(0), lambda x: x.logaddexp(x.flip(0)), lambda x: F.glu(torch.cat([x, x])),
    lambda x: F.soft_margin_loss(x, x.new_ones(7)),
    lambda x: F.binary_cross_entropy_with_logits(x, (x < 0).to(x.dtype), pos_weight=x.new_full((7,), 3)),
)  # fmt: skip
kind(
    "a masked row",
    [noise(1, 2, 3, 4), values([[True, False, True], [False, False, False], [False, True, True]])],
    lambda x, mask: F.scaled_dot_product_attention(x, x.flip(2), x * 2, mask),
    lambda x, mask: F.scaled_dot_product_attention(x[0], x[0], x[0], x.new_zeros(3, 3).masked_fill(~mask, -INF)),
    lambda x, mask: aten._safe_softmax(x[..., :3].masked_fill(~mask, -INF), -1),
    lambda x, mask: x[..., :3].masked_fill(~mask, -INF).logsumexp(-1),
)
kind(
    "long sums in bf16",
    [torch.ones(700, 2, dtype=BF16), torch.zeros(700, dtype=torch.int64)],
    lambda x, i: F.embedding(i, x[:2]), lambda x, i: x[:2][i], lambda x, i: x[:2].index_select(0, i),
    lambda x, i: x[:2].index_add(0, i, x), lambda x, i: x.sum(0), lambda x, i: x.cumsum(0), lambda x, i: x.mT @ x,
    lambda x, i: x[0].expand(700, 2), lambda x, i: F.conv1d(x.mT[None], x[:1, :, None]),
    lambda x, i: F.avg_pool1d(x.mT, 700), lambda x, i: F.interpolate(x[:1, :, None], 700),
)  # fmt: skip
kind("tiny values", [noise(3, 5) * 1e-27], lambda x: x.std(1), lambda x: x.std(), lambda x: torch.std_mean(x, 0)[0])
kind(
    "a bf16 input with f32 parameters",
    [noise(5, 4, 4).to(BF16), noise(4), noise(4, seed=1)],
    lambda x, w, b: F.layer_norm(x, (4,), w, b),
    lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().abs(), w, b),
    lambda x, w, b: F.group_norm(x, 2, w, b),
)
kind(
    "windows that overhang",
    [noise(2, 7, 8)],
    *(
        partial(F.avg_pool2d, kernel_size=3, padding=pad, ceil_mode=True, count_include_pad=count)
        for pad in (0, 1)
        for count in (True, False)
    ),
    lambda x: F.avg_pool1d(x, 3, ceil_mode=True), lambda x: F.avg_pool3d(x[None], 2, ceil_mode=True),
    lambda x: F.max_pool2d(x, 3, ceil_mode=True), lambda x: F.max_pool2d(x, 2, 1, dilation=3),
    lambda x: F.max_pool3d(x[None], (1, 2, 2), 1, dilation=2), lambda x: F.unfold(x, 2, dilation=3, stride=2),
)  # fmt: skip
kind(
    "a scale that is not the ratio of the sizes",
    [noise(2, 2, 4, 5)],
    *(
        partial(F.interpolate, scale_factor=scale, mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
        for scale in (1.15, (1.2, 1.7), 1 / 3)
    ),
    lambda x: F.interpolate(x[0], scale_factor=1.15, mode="linear"),
    lambda x: F.interpolate(x[:, None], scale_factor=(1.2, 1.4, 2), mode="trilinear"),
)
kind(
    "negative padding",
    [noise(1, 2, 5, 3)],
    *(partial(F.pad, pad=(-1, 0, 3, 1), mode=mode) for mode in ("reflect", "replicate", "constant", "circular")),
    *(partial(F.pad, pad=(2, -1, -2, 1, 1, 0), mode=mode) for mode in ("reflect", "replicate")),
)


def convolution_backward(mask, grad, x, weight):
    return aten.convolution_backward(grad, x, weight, [4], [2], [0], [1], False, [0], 2, mask)


kind(
    "output masks",
    [noise(2, 4, 3), noise(2, 6, 7), noise(4, 3, 2)],
    *(
        partial(lambda mask, *args: [y for y, wanted in zip(convolution_backward(mask, *args), mask) if wanted], mask)
        for mask in ([False, False, True], [False, True, False], [True, False, False], [True, False, True])
    ),
    differentiate=False,
)
kind(
    "groups, remainders and output padding",
    [noise(2, 4, 8, 7), noise(4, 2, 3, 3)],
    lambda x, w: F.conv2d(x, w[..., :1, :1], groups=2),
    lambda x, w: F.conv2d(x, w, stride=3, groups=2),
    lambda x, w: F.conv1d(x[:, :, 0], w[:, :1, 0], stride=3, groups=4),
    lambda x, w: F.conv_transpose2d(x, w, padding=1, output_padding=1, dilation=2),
    lambda x, w: F.conv_transpose2d(x, w, stride=3, output_padding=2, groups=2),
)
kind(
    "ignored targets",
    [noise(4, 3), values([1, 90, 2, 90]), values([0.5, 2.0, 1.0])],
    lambda x, t, w: F.nll_loss(x, t, ignore_index=90),
    lambda x, t, w: F.nll_loss(x.mT.contiguous()[None, :, :, None], t[None, :, None], w.detach(), ignore_index=90),
    lambda x, t, w: F.cross_entropy(x, t, w.detach(), ignore_index=90, label_smoothing=0.3),
    lambda x, t, w: F.cross_entropy(x, -t.clamp(max=3) % 3, ignore_index=0, reduction="none"),
    lambda x, t, w: F.multilabel_margin_loss(x[:2], values([[1, -1, 2], [-1, 0, 0]])),
    lambda x, t, w: F.embedding(t % 4, x, padding_idx=2),
    lambda x, t, w: F.embedding_bag(t.view(2, 2) % 4, x, padding_idx=2),
)
kind(
    "negative axes",
    [noise(2, 3, 4)],
    lambda x: x.min(-2).values, lambda x: x.amax((-3, -1)), lambda x: torch.cat([x, x[..., :1]], -1),
    lambda x: torch.stack([x, x * 2], -2), lambda x: x.prod(-2), lambda x: x.topk(2, -2).values,
    lambda x: x.var(-2), lambda x: x.softmax(-3),
    lambda x: x.diagonal(1, -1, -3), lambda x: x.select(-2, -1), lambda x: x.unfold(-2, 2, 1),
)  # fmt: skip
kind(
    "scalars and single elements",
    [values([-1.5]), noise(4)],
    lambda x, v: v.amax(0), lambda x, v: v.max(0).values, lambda x, v: x[0].amin(0), lambda x, v: x[0].softmax(0),
    lambda x, v: x[0].cumsum(0), lambda x, v: F.prelu(x, v[:1]), lambda x, v: F.prelu(x[0], v[0]), lambda x, v: x * v,
    lambda x, v: x[0].sort().values,
)  # fmt: skip
kind(
    "an empty batch",
    [noise(0, 2, 4), noise(2), noise(2, seed=1)],
    lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), lambda x, w, b: F.group_norm(x, 1, w, b),
    lambda x, w, b: F.layer_norm(x.mT, (2,), w, b), lambda x, w, b: F.conv1d(x, w.expand(2, 2)[..., None], b),
    lambda x, w, b: F.linear(x.mT, w.expand(2, 2), b), lambda x, w, b: F.prelu(x, w),
    lambda x, w, b: F.max_pool1d(x, 2),
    lambda x, w, b: F.interpolate(x, 6, mode="linear"), lambda x, w, b: x.softmax(0), lambda x, w, b: x.prod(0),
)  # fmt: skip
kind(
    "a write into a broadcast tensor",
    [noise(4, 1).expand(4, 4), noise(4)],
    lambda x, y: x.slice_scatter(y[:, None], 1, 1, 2), lambda x, y: x.select_scatter(y, 1, 2), torch.diagonal_scatter,
    lambda x, y: x.index_copy(1, values([3]), y[:, None]), lambda x, y: x.index_put((values([1]),), y),
    differentiate=False,
)  # fmt: skip


def widened(args):
    return [x.double() if x.is_floating_point() else x for x in args]


def check(fn, args, backend):
    dtypes = [y.dtype for y in eager(fn, args)]
    assert_close(run(decomp.from_torch(fn, args), args, backend), eager(fn, widened(args)), dtypes)


CASES = {f"{name} {number}": case for name, cases in KINDS.items() for number, case in enumerate(cases)}


@pytest.mark.parametrize(("fn", "args"), CASES.values(), ids=CASES)
def test_the_reference_is_right(fn, args):
    check(fn, args, "numpy")


@pytest.mark.parametrize("name", KINDS)
def test_native_code_is_right(name):
    """A kind's cases share a graph, so that they share a build."""
    functions, [args, *_] = zip(*KINDS[name])
    check(lambda *xs: [fn(*xs) for fn in functions], args, "native")


def test_one_large_value_normalises_to_the_bias(backend):
    """Eager's cancellation leaves noise here even in float64."""
    norms = [
        lambda x, w, b: F.layer_norm(x, (1,), w, b),
        lambda x, w, b: F.group_norm(x, 1, w, b),
        lambda x, w, b: F.batch_norm(x[:1].expand(2, 1), None, None, w, b, training=True),
    ]
    args = [values([[4e6], [-9e5]]), values([0.75]), values([-0.5])]
    graph = decomp.from_torch(lambda *xs: [with_gradients(fn)(*xs)[:3] for fn in norms[:2]] + [norms[2](*xs)], args)
    out, x_grad, weight_grad = [[-0.5], [-0.5]], [[0], [0]], [0]
    assert [y.tolist() for y in run(graph, args, backend)] == [out, x_grad, weight_grad] * 2 + [out]
