"""Kernels for norms, convolution, interpolation, embedding, a loss, a product and pooling."""

import numpy as np

from decomp import ops
from tests.verification.kernels.table import problem, single


def layer_norm_backward(x, w, g):
    return ops.layer_norm_grad(x, w, *ops.layer_norm(x, w)[1:], g, output_mask=(True, True, False))


right, wrong = problem(layer_norm_backward, x="f[N, C]", w="f[C]", g="f[N, C]")


@right()
def layer_norm_textbook(x, w, g, eps=1e-5, correction=0):
    y, scaled = single(x), single(g) * single(w)
    rstd = 1 / np.sqrt(y.var(1, keepdims=True, ddof=correction) + eps)
    unit = (y - y.mean(1, keepdims=True)) * rstd
    dx = rstd * (scaled - scaled.mean(1, keepdims=True) - unit * (scaled * unit).mean(1, keepdims=True))
    return dx.astype(x.dtype), (single(g) * unit).sum(0).astype(x.dtype)


@wrong()
def layer_norm_with_the_unbiased_variance(x, w, g):
    return layer_norm_textbook(x, w, g, correction=1)


@wrong("f32", "f64")  # in half precision, rounding the variance may do as much
def layer_norm_with_another_epsilon(x, w, g):
    return layer_norm_textbook(x, w, g, eps=1e-6)


right, wrong = problem(lambda x: ops.var(x, axis=1, correction=0), x="f[N, C]")


@right()
def variance_in_two_passes(x):
    return single(x).var(1).astype(x.dtype)


@wrong("f32")
def variance_in_one_pass(x):
    return (x * x).mean(1) - x.mean(1) ** 2


right, wrong = problem(
    lambda x, w, g: ops.conv_grad(x, w, g, stride=2, padding=1),
    x="f[N, C, H, W]",
    w="f[O, C, 3, 3]",
    g="f[N, O, (H + 1)//2, (W + 1)//2]",
)


@right()
def conv_by_taps(x, w, g):
    padded = np.pad(single(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    dx, dw = np.zeros_like(padded), np.zeros_like(single(w))
    for i, j in np.ndindex(3, 3):
        tap = np.s_[:, :, i : i + 2 * g.shape[2] : 2, j : j + 2 * g.shape[3] : 2]
        dx[tap] += np.einsum("nohw,oc->nchw", single(g), single(w)[:, :, i, j])
        dw[:, :, i, j] = np.einsum("nohw,nchw->oc", single(g), padded[tap])
    return [each.astype(x.dtype) for each in (dx[:, :, 1:-1, 1:-1], dw, single(g).sum((0, 2, 3)))]


@wrong()
def conv_drops_the_stride_remainder(x, w, g):
    dx, dw, db = conv_by_taps(x, w, g)
    dx[:, :, 2 * g.shape[2] - 1 :] = 0
    return dx, dw, db


@wrong()
def conv_swaps_equal_channels(x, w, g):
    dx, dw, db = conv_by_taps(x, w, g)
    return dx, dw.swapaxes(0, 1) if w.shape[0] == w.shape[1] else dw, db


@wrong()
def conv_swaps_square_images(x, w, g):
    dx, dw, db = conv_by_taps(x, w, g)
    return dx.swapaxes(2, 3) if x.shape[2] == x.shape[3] else dx, dw, db


right, wrong = problem(
    lambda x, g: ops.interpolate_grad(g, input_size=x.shape[2:], mode="linear"), x="f[N, C, W]", g="f[N, C, V]"
)


def spread_linearly(x, g, coordinates, add=np.add.at):
    places = np.maximum((np.arange(g.shape[2], dtype=coordinates) + 0.5) * (x.shape[2] / g.shape[2]) - 0.5, 0)
    below = places.astype(int)
    dx = np.zeros_like(single(x))
    add(dx, (..., below), single(g) * (1 - (places - below)))
    add(dx, (..., np.minimum(below + 1, x.shape[2] - 1)), single(g) * (places - below))
    return dx.astype(x.dtype)


@right()
def interpolate_with_double_coordinates(x, g):
    return spread_linearly(x, g, np.float64)


@right("f32")
def interpolate_with_single_coordinates(x, g):
    return spread_linearly(x, g, np.float32)


@wrong()
def interpolate_loses_repeated_places(x, g):
    def add_once(dx, places, terms):
        dx[places] += terms

    return spread_linearly(x, g, np.float64, add_once)


right, wrong = problem(
    lambda table, ids, g: ops.embedding_grad(ids, g, num_weights=table.shape[0], padding_idx=0),
    table="f[V, D]",
    ids="i64[N]",
    g="f[N, D]",
)


@right()
def embedding_by_add_at(table, ids, g, padding=0):
    total = np.zeros_like(single(table))
    np.add.at(total, ids[ids != padding], single(g)[ids != padding])
    return total.astype(g.dtype)


@wrong()
def embedding_loses_repeated_ids(table, ids, g):
    total = np.zeros_like(table)
    total[ids[ids != 0]] += g[ids != 0]
    return total


@wrong()
def embedding_trains_the_padding(table, ids, g):
    return embedding_by_add_at(table, ids, g, padding=-1)


right, wrong = problem(lambda x, y: ops.cross_entropy(x, y), x="f[N, C]", y="i64[N]")


@right()
def cross_entropy_textbook(x, y):
    shifted = single(x) - single(x).max(1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(x)), np.maximum(y, 0)]
    return losses[y != -100].mean().astype(x.dtype)


@wrong()
def cross_entropy_counts_ignored_rows(x, y):
    return (cross_entropy_textbook(x, y) * (y != -100).mean()).astype(x.dtype)


right, wrong = problem(lambda a, b: a @ b, a="f[M, K]", b="f[K, N]")


@right()
def matmul_by_blas(a, b):
    return (single(a) @ single(b)).astype(a.dtype)


@wrong("f32")
def matmul_with_ten_bit_operands(a, b):
    return single(a.astype(np.float16)) @ single(b.astype(np.float16))


@wrong()
def matmul_loses_the_last_block(a, b):
    depth = len(b) // 128 * 128 or None
    return matmul_by_blas(a[:, :depth], b[:depth])


right, wrong = problem(lambda x: ops.max_pool(x, kernel_size=2), x="f[N, C, W]")


@right()
def max_pool_by_pairs(x):
    return np.maximum(x[..., :-1:2], x[..., 1::2])


@wrong()
def max_pool_starts_from_zero(x):
    return np.maximum(max_pool_by_pairs(x), np.zeros((), x.dtype))
