"""Dropout and random numbers."""

from typing import Any

import primitives
from decomp import ops
from decomp.frontends.common import draws
from decomp.frontends.torch.table import aten
from decomp.ops.randomness import random_normal, random_uniform
from primitives import DType, Value, broadcast, exp, floor, stop_gradient
from primitives.arrays import full
from primitives.ops.operands import broadcast_shapes
from shape_infer import Shape, Size


@aten("native_dropout")
def dropout(x: Value, p: float, training: bool | None) -> tuple[Value, Value]:
    return (x, full(x.shape, True, DType.BOOL)) if training is False else ops.dropout(x, p=p)


@aten("native_dropout_backward")
def dropout_backward(grad: Value, mask: Value, scale: float) -> Value:
    """A mask that is not bool is a factor."""
    if mask.dtype is not DType.BOOL:
        grad = grad * mask.astype(grad.dtype)
    return ops.dropout_grad(broadcast(mask.astype(DType.BOOL), grad.shape), grad, scale=scale)


@aten("rrelu_with_noise", means=ops.rrelu, updates=[1])
@aten("rrelu_with_noise_functional", means=ops.rrelu)
def rrelu(x: Value, noise: Value, low: float, high: float, training: bool, generator: None) -> tuple[Value, Value]:
    return ops.rrelu(x, low=low, high=high) if training else (ops.leaky_relu(x, slope=(low + high) / 2), noise)


@aten("rrelu_with_noise_backward", means=ops.rrelu_grad)
def rrelu_backward(
    grad: Value, x: Value, noise: Value, low: float, high: float, training: bool, is_result: bool
) -> Value:
    return ops.rrelu_grad(noise, grad) if training else ops.leaky_relu_grad(x, grad, slope=(low + high) / 2)


@aten("bernoulli", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(x: Value, p: Any = None) -> Value:
    chance = x if p is None else p
    chance = chance.astype(DType.F32) if isinstance(chance, Value) else chance
    return (random_uniform(x.shape) < chance).astype(x.dtype)


@aten("rand", "rand.generator", means=primitives.uniform)
def rand(shape: Shape, *, result_dtype: DType) -> Value:
    """Rounding to f16 or bf16 must not reach 1, so those get fewer digits."""
    lots = random_uniform(shape, result_dtype)
    steps = 2.0 ** (result_dtype.finfo.nmant + 1)
    return lots if lots.dtype is result_dtype else floor(lots * steps) / steps


@aten("rand_like", "rand_like.generator")
def rand_like(x: Value, *, result_dtype: DType) -> Value:
    return rand(x.shape, result_dtype=result_dtype)


@aten("uniform", promote=[1, 2])
def uniform(x: Value, low: Value, high: Value) -> Value:
    return low + (high - low) * rand(x.shape, result_dtype=x.dtype)


aten("randn", "randn.generator")(lambda shape, *, result_dtype: random_normal(shape, result_dtype))
aten("randn_like", "randn_like.generator")(lambda x, *, result_dtype: random_normal(x.shape, result_dtype))


@aten("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor", "normal.float_float", promote=2)
def normal(mean: Value, std: Value, shape: Shape = ()) -> Value:
    """PyTorch gives its parameters no gradient."""
    return stop_gradient(mean + std * random_normal(broadcast_shapes(mean.shape, std.shape, shape), mean.dtype))


aten("normal_functional", promote=[1, 2])(lambda x, mean, std: normal(mean, std, x.shape))
aten("normal_", promote=[1, 2], updates=[0])(lambda x, mean, std: (normal(mean, std, x.shape),) * 2)
aten("log_normal", promote=[1, 2])(lambda x, mean, std: exp(normal(mean, std, x.shape)))


@aten("exponential", promote=[1])
def exponential(x: Value, rate: Value) -> Value:
    return draws.waits(x.shape, x.dtype) / rate


aten("multinomial")(draws.multinomial)


@aten("randint", "randint.generator", "randint.low", "randint.low_generator")
def randint(*arguments: Any, result_dtype: DType) -> Value:
    *bounds, shape = arguments
    low, high = bounds if len(bounds) == 2 else (0, *bounds)
    return draws.integers(low, high, shape, result_dtype)


@aten("randint_like", "randint_like.generator", "randint_like.low_dtype", "randint_like.low_generator_dtype")
def randint_like(x: Value, *bounds: Size, result_dtype: DType) -> Value:
    return randint(*bounds, x.shape, result_dtype=result_dtype)


@aten("randperm", "randperm.generator")
def randperm(count: Size, *, result_dtype: DType) -> Value:
    return draws.permutation(count).astype(result_dtype)
