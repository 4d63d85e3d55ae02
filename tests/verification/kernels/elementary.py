"""Kernels for activations, reductions and arithmetic."""

import math

import numpy as np

import primitives as p
from decomp import ops
from tests.verification.kernels.table import FLOATS, problem, single, wide

right, wrong = problem(lambda x, g: ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1), x="f[N, C]", g="f[N]")


@right()
def amax_by_mask(x, g):
    mask = x == x.max(1, keepdims=True)
    return (mask * single(g)[:, None] / mask.sum(1, keepdims=True)).astype(x.dtype)


@right()
def amax_by_rows(x, g):
    dx = np.zeros_like(x)
    for row in range(len(x)):
        (winners,) = np.nonzero(x[row] == x[row].max())
        dx[row, winners] = float(g[row]) / max(len(winners), 1)
    return dx


@wrong()
def amax_gives_all_to_each_tie(x, g):
    return np.where(x == x.max(1, keepdims=True), g[:, None], 0).astype(x.dtype)


@wrong()
def amax_gives_all_to_the_first_tie(x, g):
    dx = np.zeros_like(x)
    dx[np.arange(len(x)), x.argmax(1)] = g
    return dx


@wrong()
def amax_starts_from_zero(x, g):
    mask = x == np.maximum(x.max(1, keepdims=True), 0)
    return (mask * single(g)[:, None] / np.maximum(mask.sum(1, keepdims=True), 1)).astype(x.dtype)


@wrong("f32", "f64")
def amax_ties_within_a_tolerance(x, g):
    mask = np.isclose(x, x.max(1, keepdims=True), rtol=1e-5, atol=0)
    return (mask * g[:, None] / mask.sum(1, keepdims=True)).astype(x.dtype)


@wrong()
def amax_is_transposed_when_square(x, g):
    dx = amax_by_mask(x, g)
    return dx.T if dx.shape[0] == dx.shape[1] else dx


@wrong("f32", "f16")
def amax_returns_float64(x, g):
    return amax_by_mask(x, g).astype(np.float64)


@wrong()
def amax_squeezes_a_batch_of_one(x, g):
    return amax_by_mask(x, g)[0] if len(x) == 1 else amax_by_mask(x, g)


right, wrong = problem(lambda x, w, g: ops.prelu_grad(x, w, g), x="f[N, C, H, W]", w="f[C]", g="f[N, C, H, W]")


@right()
def prelu_by_where(x, w, g):
    dw = np.where(x > 0, 0, single(x) * single(g)).sum((0, 2, 3))
    return np.where(x > 0, g, w[:, None, None] * g), dw.astype(x.dtype)


@right("f32", "f64")
def prelu_by_masks(x, w, g):
    return g * (x > 0) + g * (x <= 0) * w[:, None, None], np.einsum("nchw,nchw->c", np.minimum(x, 0), g)


@wrong()
def prelu_passes_at_zero(x, w, g):
    return np.where(x >= 0, g, w[:, None, None] * g), prelu_by_where(x, w, g)[1]


@wrong()
def prelu_forgets_a_batch_of_one(x, w, g):
    dx, dw = prelu_by_where(x, w, g)
    return dx, np.zeros_like(dw) if len(x) == 1 else dw


@wrong()
def prelu_swaps_square_images(x, w, g):
    return prelu_by_where(x.swapaxes(2, 3) if x.shape[2] == x.shape[3] else x, w, g)


@wrong()
def prelu_sums_only_whole_vectors(x, w, g):
    kept = x.shape[3] // 16 * 16 or None
    return prelu_by_where(x, w, g)[0], prelu_by_where(x[..., :kept], w, g[..., :kept])[1]


@wrong("f32", "f64")
def prelu_sums_in_half(x, w, g):
    return prelu_by_where(x, w, g)[0], np.where(x > 0, 0, x * g).sum((0, 2, 3), np.float16).astype(x.dtype)


right, wrong = problem(lambda out, g: ops.activation_grad(out, g, kind="relu6"), out="f[N]", g="f[N]")


@right()
def relu6_by_mask(out, g):
    return g * ((out > 0) & (out < 6))


@wrong()
def relu6_passes_at_six(out, g):
    return g * ((out > 0) & (out <= 6))


@wrong()
def relu6_passes_at_zero(out, g):
    return g * ((out >= 0) & (out < 6))


def loses_the_tail(width):
    def kernel(out, g):
        dx = relu6_by_mask(out, g)
        dx[len(dx) // width * width or len(dx) :] = 0
        return dx

    kernel.__name__ = f"relu6_loses_the_tail_of_{width}"
    return kernel


for width in (4, 16, 64, 1024):
    wrong()(loses_the_tail(width))


@wrong()
def relu6_loses_the_last_whole_vector(out, g):
    dx = relu6_by_mask(out, g)
    dx[len(dx) - 8 * (len(dx) % 8 == 0) :] = 0
    return dx


@wrong()
def relu6_loses_an_element_between_threads(out, g):
    dx = relu6_by_mask(out, g)
    if len(dx) > 32768:
        dx[len(dx) // 2 : len(dx) // 2 + 16] = 0
    return dx


right, wrong = problem(lambda x: ops.sum(x, axis=1), x="f[N, C]")


@right()
def sum_pairwise(x):
    return single(x).sum(1).astype(x.dtype)


@right()
def sum_in_order(x):
    return np.cumsum(np.pad(single(x), [(0, 0), (1, 0)]), 1)[:, -1].astype(x.dtype)


@wrong("f16", "bf16")
def sum_in_its_own_half(x):
    total = np.zeros(len(x), x.dtype)
    for column in x.T:
        total += column
    return total


@wrong("f32")
def sum_rounds_to_half(x):
    return x.astype(np.float16).sum(1, np.float32)


@wrong("f64")
def sum_in_single(x):
    return x.sum(1, np.float32).astype(x.dtype)


right, wrong = problem(lambda x: ops.softmax(x), x="f[N, C]")


@right()
def softmax_shifted(x):
    powers = np.exp(single(x) - single(x).max(1, keepdims=True))
    return (powers / powers.sum(1, keepdims=True)).astype(x.dtype)


@right("f32", "f64")
def softmax_by_logsumexp(x):
    return np.exp(x - np.logaddexp.reduce(x, 1, keepdims=True))


@wrong("f32", "f64")
def softmax_overflows(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@wrong("f32", "f64")
def softmax_shifts_by_the_global_maximum(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum(1, keepdims=True)


right, wrong = problem(lambda x, g: ops.sigmoid_grad(ops.sigmoid(x), g), x="f[N, C]", g="f[N, C]")


@right()
def sigmoid_textbook(x, g):
    out = 1 / (1 + np.exp(-x))
    return (g * out * (1 - out)).astype(x.dtype)


@right("f32", "f64")
def sigmoid_by_tanh(x, g):
    return g * (1 - np.tanh(x / 2) ** 2) / 4


@wrong("f32", "f64")
def sigmoid_divides_infinities(x, g):
    return g * np.exp(-x) / (1 + np.exp(-x)) ** 2


right, wrong = problem(lambda x, g: ops.gelu_grad(x, g), x="f[N]", g="f[N]")


@right()
def gelu_exact(x, g):
    y, dy = wide(x, g)
    erf = np.vectorize(math.erf, otypes=[float])
    return (dy * ((1 + erf(y / 2**0.5)) / 2 + y * np.exp(-y * y / 2) / (2 * math.pi) ** 0.5)).astype(x.dtype)


@wrong("f32", "f64")
def gelu_approximated(x, g):
    scale = (2 / math.pi) ** 0.5
    t = np.tanh(scale * (x + 0.044715 * x**3))
    return g * ((1 + t) / 2 + x * (1 - t * t) * scale * (1 + 0.134145 * x * x) / 2)


right, wrong = problem(lambda x: ops.softplus(x), x="f[N]")


@right("f32", "f64")
def softplus_by_logaddexp(x):
    return np.where(x > 20, x, np.logaddexp(x, 0))


@wrong("f32", "f64", "f16")
def softplus_overflows(x):
    return np.log1p(np.exp(x))


right, wrong = problem(lambda x, y: p.div(x, y), x="f[N]", y="f[N]")


@right("i32", "i64", "i8")
def division_rounds_down(x, y):
    return x // y


@wrong("i32", "i64", "i8")
def division_truncates(x, y):
    return (np.sign(x) * np.sign(y) * (abs(x) // abs(y))).astype(x.dtype)


right, wrong = problem(lambda x: ops.argmax(x, axis=1), x="f[N, C]")


@right(*FLOATS, "i32")
def argmax_takes_the_first(x):
    return x.argmax(1)


@wrong(*FLOATS, "i32")
def argmax_takes_the_last(x):
    return x.shape[1] - 1 - x[:, ::-1].argmax(1)
