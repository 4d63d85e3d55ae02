"""The steps of optimizers. Each overwrites a parameter and its state."""

from typing import Any

from decomp import ops
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, sqrt, where
from primitives.arrays import larger


def _scalar(x: Value, like: Value) -> Value:
    return x.reshape().astype(like.dtype)


@paddle_op("sgd", overwrites=[0])
def sgd(weight: Value, rate: Value, g: Value, *, multi_precision: bool) -> Value:
    supported(not multi_precision, "multi_precision")
    return weight - _scalar(rate, weight) * g


@paddle_op("momentum", overwrites=[0, 2])
def momentum(
    weight: Value,
    g: Value,
    velocity: Value,
    rate: Value,
    *,
    mu: float,
    use_nesterov: bool,
    regularization_method: str,
    regularization_coeff: float,
    multi_precision: bool,
    rescale_grad: float,
) -> tuple[Value, Value]:
    supported(not multi_precision and rescale_grad == 1, "multi_precision or rescale_grad")
    if choose({"": False, "l2_decay": True}, regularization_method, "regularization_method"):
        g = g + regularization_coeff * weight
    velocity = mu * velocity + g
    return weight - _scalar(rate, weight) * (g + mu * velocity if use_nesterov else velocity), velocity


@paddle_op("adam", "adamw", overwrites=[0, 3, 4, 5, 6, 7])
def adam(
    weight: Value,
    g: Value,
    rate: Value,
    mean: Value,
    square: Value,
    largest_square: Value | None,
    beta1_power: Value,
    beta2_power: Value,
    master: Any = None,
    skip: Any = None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    lr_ratio: float = 1,
    coeff: float = 0,
    with_decay: bool = False,
    lazy_mode: bool,
    min_row_size_to_use_multithread: int,
    multi_precision: bool,
    use_global_beta_pow: bool,
    amsgrad: bool = False,
) -> tuple[Value | None, ...]:
    plain = master is None and skip is None and not use_global_beta_pow and lr_ratio == 1
    supported(plain, "A master copy, a skipped update, lr_ratio or use_global_beta_pow")
    rate = _scalar(rate, weight)
    if with_decay:
        weight = weight * (1 - rate * coeff)
    mean, square = beta1 * mean + (1 - beta1) * g, beta2 * square + (1 - beta2) * g * g
    spread = square if largest_square is None or not amsgrad else larger(largest_square, square)
    correction1, correction2 = (1 - _scalar(power, weight) for power in (beta1_power, beta2_power))
    weight = weight - rate * (mean / correction1) / (sqrt(spread / correction2) + epsilon)
    return weight, mean, square, spread if amsgrad else None, beta1_power * beta1, beta2_power * beta2


@paddle_op("adagrad", overwrites=[0, 2])
def adagrad(
    weight: Value, g: Value, total: Value, rate: Value, *, epsilon: float, multi_precision: bool
) -> tuple[Value, Value]:
    supported(not multi_precision, "multi_precision")
    total = total + g * g
    return weight - _scalar(rate, weight) * g / (sqrt(total) + epsilon), total


@paddle_op("adadelta", overwrites=[0, 2, 3])
def adadelta(
    weight: Value, g: Value, square: Value, step_square: Value, rate: Value, *, rho: float, epsilon: float,
    multi_precision: bool,
) -> tuple[Value, ...]:  # fmt: skip
    supported(not multi_precision, "multi_precision")
    square = rho * square + (1 - rho) * g * g
    step = sqrt((step_square + epsilon) / (square + epsilon)) * g
    return weight - _scalar(rate, weight) * step, square, rho * step_square + (1 - rho) * step * step


@paddle_op("adamax", overwrites=[0, 3, 4])
def adamax(
    weight: Value, g: Value, rate: Value, mean: Value, peak: Value, beta1_power: Value, *, beta1: float, beta2: float,
    epsilon: float, multi_precision: bool,
) -> tuple[Value, ...]:  # fmt: skip
    supported(not multi_precision, "multi_precision")
    mean, peak = beta1 * mean + (1 - beta1) * g, larger(abs(g), beta2 * peak + epsilon)
    return weight - _scalar(rate, weight) / (1 - _scalar(beta1_power, weight)) * mean / peak, mean, peak


@paddle_op("rmsprop", overwrites=[0, 3, 1, 5])
def rmsprop(
    weight: Value, square: Value, g: Value, velocity: Value, rate: Value, mean: Value | None, *, epsilon: float,
    decay: float, momentum: float, centered: bool, multi_precision: bool,
) -> tuple[Value | None, ...]:  # fmt: skip
    supported(not multi_precision, "multi_precision")
    spread = square = decay * square + (1 - decay) * g * g
    if centered and mean is not None:
        mean = decay * mean + (1 - decay) * g
        spread = square - mean * mean
    velocity = momentum * velocity + _scalar(rate, weight) * g / sqrt(spread + epsilon)
    return weight - velocity, velocity, square, mean


@paddle_op("lamb", overwrites=[0, 3, 4, 5, 6])
def lamb(
    weight: Value, g: Value, rate: Value, mean: Value, square: Value, beta1_power: Value, beta2_power: Value, *,
    weight_decay: float, beta1: float, beta2: float, epsilon: float, always_adapt: bool, multi_precision: bool,
) -> tuple[Value, ...]:  # fmt: skip
    supported(not multi_precision, "multi_precision")
    mean, square = beta1 * mean + (1 - beta1) * g, beta2 * square + (1 - beta2) * g * g
    correction1, correction2 = (1 - _scalar(power, weight) for power in (beta1_power, beta2_power))
    step = mean / correction1 / (sqrt(square / correction2) + epsilon) + weight_decay * weight
    if weight_decay > 0 or always_adapt:
        weight_norm, step_norm = ops.vector_norm(weight), ops.vector_norm(step)
        step = step * where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1)
    return weight - _scalar(rate, weight) * step, mean, square, beta1_power * beta1, beta2_power * beta2
