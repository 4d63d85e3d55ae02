"""The steps of optimizers. Each overwrites a parameter and its state."""

from typing import Any

from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, sqrt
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
