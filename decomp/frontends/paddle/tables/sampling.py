"""Draws from further distributions. Like dropout, they use the graph's `seed` input, whatever the op's own seed is."""

import math
from typing import Any

from decomp import ops
from decomp.frontends.common import draws
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Sizes, supported
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.paddle.tables.randomness import gaussian, uniform
from decomp.language.control import scan
from decomp.ops.randomness import random_uniform
from decomp.ops.resampling import sum_into_rows, take_rows
from primitives import DType, Value, cast, exp, iota, log, reshape, sqrt, stop_gradient, where
from primitives.arrays import full_like, pad_axis, positions, zeros_like
from primitives.flow import checked
from shape_infer import Size, product


@paddle_op("bernoulli")
def bernoulli(chances: Value) -> Value:
    return (random_uniform(chances.shape, chances.dtype) < chances.astype(chances.dtype.compute)).astype(chances.dtype)


@paddle_op("multinomial")
def multinomial(weights: Value, num_samples: Size, *, replacement: bool) -> Value:
    return draws.multinomial(weights, num_samples, replacement)


@paddle_op("randint")
def randint(shape: Sizes, *, low: int, high: int, result: DType) -> Value:
    return draws.integers(low, high, shape, result)


@paddle_op("random")
def integers_like(x: Value, **bounds: int) -> Value:
    """Its attributes are called `from` and `to`."""
    return draws.integers(bounds["from"], bounds["to"], x.shape, x.dtype)


@paddle_op("randperm")
def randperm(*, n: int, result: DType) -> Value:
    return draws.permutation(n).astype(result)


@paddle_op("exponential")
def exponential(x: Value, *, lam: float) -> Value:
    return (draws.waits(x.shape, x.dtype) / lam).astype(x.dtype)


@paddle_op("poisson")
def poisson(x: Value) -> Value:
    """How many steps of the distribution function lie below a uniform draw. The largest rate says how many to try."""
    rate = stop_gradient(x).astype(DType.F64)
    largest = ops.amax(pad_axis(rate.reshape(rate.size), 0, 0, 1))
    is_valid = (rate >= 0) & (rate <= 1e6)
    steps = checked((largest + 8 * sqrt(largest) + 12).astype(DType.I64), is_valid, "A rate should lie in 0..1e6.")
    lot = random_uniform(x.shape, DType.F64)

    def step(state: tuple[Value, Value], k: Value) -> tuple[tuple[Value, Value], None]:
        below, count = state
        chance = exp(k * log(rate) - rate - ops.lgamma(k + 1))
        return (below + chance, count + (below <= lot).astype(DType.F64)), None

    numbers = iota(importer().size_of(steps)).astype(DType.F64) + 1
    (_, count), _ = scan(step, (exp(-rate), zeros_like(rate)), numbers)
    return cast(count, x.dtype)


@paddle_op("gaussian_inplace")
def gaussian_like(x: Value, *, mean: float, std: float, seed: int) -> Value:
    return gaussian(x.shape, mean=mean, std=std, seed=seed, result=x.dtype)


@paddle_op("uniform_inplace")
def uniform_like(x: Value, *, min: float, max: float, seed: int, diag_num: int, **diagonal: Any) -> Value:
    supported(diag_num == 0, f"diag_num={diag_num}")
    return uniform(x.shape, min, max, seed=seed, result=x.dtype)


@paddle_op("truncated_gaussian_random")
def truncated_gaussian(*, shape: Sizes, mean: float, std: float, a: float, b: float, seed: int, result: DType) -> Value:
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    normal = math.sqrt(2) * ops.erfinv(low + (high - low) * random_uniform(shape, result))
    return ops.hardtanh(mean + std * normal, low=a, high=b).astype(result)


@paddle_op("rrelu", means=[])
def rrelu(x: Value, *, lower: float, upper: float, is_test: bool) -> tuple[Value, Value]:
    """The result, and the slope at each element."""
    if is_test:
        slope = full_like(x, (lower + upper) / 2)
    else:
        slope = (lower + (upper - lower) * random_uniform(x.shape, x.dtype)).astype(x.dtype)
    slope = where(x < 0, slope, 1)
    return x * slope, slope


@paddle_op("rrelu_grad")
def rrelu_grad(x: Value, slope: Value, g: Value) -> Value:
    return ops.rrelu_grad(slope, g)


@paddle_op("gumbel_softmax")
def gumbel_softmax(x: Value, *, temperature: float, hard: bool, axis: int) -> Value:
    noise = -log(draws.waits(x.shape, x.dtype)).astype(x.dtype)
    soft = ops.softmax((x + noise) / temperature, axis=axis)
    if not hard:
        return soft
    is_best = positions(x.shape, axis) == ops.argmax(soft, axis=axis, keepdim=True)
    return is_best.astype(x.dtype) + (soft - stop_gradient(soft))


@paddle_op("gumbel_softmax_grad", means=ops.softmax_grad)
def gumbel_softmax_grad(out: Value, g: Value, *, axis: int) -> Value:
    """Paddle's kernel is given neither the temperature, nor with `hard` the soft result."""
    return ops.softmax_grad(out, g, axis=axis)


def _rows(x: Value) -> Value:
    return x.reshape(product(x.shape[:-1]), x.shape[-1])


@paddle_op("shuffle_batch")
def shuffle_batch(x: Value, seed: Value, *, startup_seed: int) -> tuple[Value, Value, Value]:
    order = draws.permutation(product(x.shape[:-1]))
    return reshape(take_rows(_rows(x), order, 0), x.shape), order, seed


@paddle_op("shuffle_batch_grad")
def shuffle_batch_grad(order: Value, g: Value, *, startup_seed: int) -> Value:
    return reshape(sum_into_rows(_rows(g), order, 0, order.size), g.shape)
