"""Each optimizer's arithmetic, over our own ops, with the argument names and defaults of `torch.optim`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

from decomp import ops
from decomp.language.tracing import advising
from primitives import DType, Value, constant, sqrt, where
from primitives.arrays import larger
from shape_infer import DecompError, ShapeError

#: From the number of updates so far, a symbolic f32 scalar, to the learning rate.
RateSchedule: TypeAlias = Callable[[Value], Value | float]
#: What an optimizer remembers of one parameter.
State: TypeAlias = dict[str, Value]


class Clock:
    """The scalars that follow from the number of updates, in one dtype. Each is recorded when it is first needed."""

    def __init__(self, count_updates: Callable[[], Value], lr: float | RateSchedule, dtype: DType) -> None:
        self._count_updates, self._lr, self._dtype = count_updates, lr, dtype
        self._corrections: dict[float, Value] = {}

    @cached_property
    def updates(self) -> Value:
        return self._count_updates().astype(self._dtype)

    @cached_property
    def rate(self) -> Value:
        with advising("The learning rate's schedule"):
            rate = self._lr(self._count_updates().astype(DType.F32)) if callable(self._lr) else self._lr
        if isinstance(rate, Real):
            return constant(rate, self._dtype)
        if not isinstance(rate, Value) or rate.size != 1:
            found = rate.type if isinstance(rate, Value) else type(rate).__name__
            raise ShapeError(f"The learning rate's schedule should give one number, but gives {found}.")
        return rate.reshape().astype(self._dtype)

    def bias_correction(self, beta: float) -> Value | float:
        """`1 - beta**(updates + 1)`, without the cancellation that would cost f32 half of its digits."""
        if beta and beta not in self._corrections:
            self._corrections[beta] = -ops.expm1((self.updates + 1) * math.log(beta))
        return self._corrections.get(beta, 1.0)


@dataclass(frozen=True)
class Optimizer(ABC):
    lr: float | RateSchedule

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is float or (field.name == "lr" and not callable(value)):
                self._expect(field.name, _is_between(value, 0, math.inf), "a number, 0 or more")
            elif field.type is bool:
                self._expect(field.name, value in (True, False), "True or False")

    def _expect(self, name: str, is_right: bool, wanted: str) -> None:
        if not is_right:
            value = getattr(self, name)
            is_parameters = name == "lr" and hasattr(value, "__iter__")
            advice = " An optimizer takes no parameters: with_optimizer finds them." if is_parameters else ""
            raise DecompError(f"{type(self).__name__}'s {name} should be {wanted}, but is {value!r:.80}.{advice}")

    @abstractmethod
    def initial_state(self) -> dict[str, float]:
        """The number that fills each entry of a parameter's state at the start."""

    @abstractmethod
    def update(self, weight: Value, grad: Value, state: State, clock: Clock) -> Value:
        """The new weight. The entries of `state` are replaced by their next values."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    lr: float | RateSchedule = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        allows_nesterov = self.momentum > 0 and self.dampening == 0
        self._expect("nesterov", allows_nesterov or not self.nesterov, "False without momentum, or with dampening")

    def initial_state(self) -> dict[str, float]:
        return {"momentum_buffer": 0} if self.momentum else {}

    def update(self, weight: Value, grad: Value, state: State, clock: Clock) -> Value:
        grad = _descending(grad, weight, self.maximize, self.weight_decay)
        if self.momentum:
            # The first gradient is not dampened.
            damped = where(clock.updates == 0, grad, (1 - self.dampening) * grad) if self.dampening else grad
            velocity = state["momentum_buffer"] = self.momentum * state["momentum_buffer"] + damped
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        return weight - clock.rate * grad


@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps by the gradient's running mean over the root of its running mean square."""

    lr: float | RateSchedule = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        is_pair = isinstance(self.betas, tuple | list) and len(self.betas) == 2
        are_right = is_pair and all(_is_between(beta, 0, 1) for beta in self.betas)
        self._expect("betas", are_right, "two numbers, each 0 or more and below 1")

    def initial_state(self) -> dict[str, float]:
        return dict.fromkeys(["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if self.amsgrad else [])], 0)

    def update(self, weight: Value, grad: Value, state: State, clock: Clock) -> Value:
        beta1, beta2 = self.betas
        grad = _descending(grad, weight, self.maximize, 0 if self.decoupled_weight_decay else self.weight_decay)
        if self.decoupled_weight_decay and self.weight_decay:
            weight = weight * (1 - clock.rate * self.weight_decay)
        mean = state["exp_avg"] = _running_mean(state["exp_avg"], grad, beta1)
        square = state["exp_avg_sq"] = _running_mean(state["exp_avg_sq"], grad * grad, beta2)
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = larger(state["max_exp_avg_sq"], square)
        spread = sqrt(square * (1 / clock.bias_correction(beta2))) + self.eps
        return weight - clock.rate / clock.bias_correction(beta1) * (mean / spread)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, whose weight decay shrinks the weight itself and stays out of the running means."""

    weight_decay: float = 1e-2
    _: KW_ONLY
    decoupled_weight_decay: bool = True


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Steps by the gradient over the root of its running mean square, or of its variance if `centered`."""

    lr: float | RateSchedule = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0
    momentum: float = 0
    centered: bool = False
    _: KW_ONLY
    maximize: bool = False

    def initial_state(self) -> dict[str, float]:
        is_used = {"square_avg": True, "grad_avg": self.centered, "momentum_buffer": self.momentum > 0}
        return {name: 0 for name, used in is_used.items() if used}

    def update(self, weight: Value, grad: Value, state: State, clock: Clock) -> Value:
        grad = _descending(grad, weight, self.maximize, self.weight_decay)
        square = state["square_avg"] = _running_mean(state["square_avg"], grad * grad, self.alpha)
        if self.centered:
            mean = state["grad_avg"] = _running_mean(state["grad_avg"], grad, self.alpha)
            square = square - mean * mean
        direction = grad / (sqrt(square) + self.eps)
        if self.momentum:
            direction = state["momentum_buffer"] = self.momentum * state["momentum_buffer"] + direction
        return weight - clock.rate * direction


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Steps by the gradient over the root of the sum of all its squares so far."""

    lr: float | RateSchedule = 1e-2
    lr_decay: float = 0
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10
    _: KW_ONLY
    maximize: bool = False

    def initial_state(self) -> dict[str, float]:
        return {"sum": self.initial_accumulator_value}

    def update(self, weight: Value, grad: Value, state: State, clock: Clock) -> Value:
        grad = _descending(grad, weight, self.maximize, self.weight_decay)
        total = state["sum"] = state["sum"] + grad * grad
        rate = clock.rate / (1 + clock.updates * self.lr_decay) if self.lr_decay else clock.rate
        return weight - rate * (grad / (sqrt(total) + self.eps))


def _is_between(value: Any, lowest: float, beyond: float) -> bool:
    return isinstance(value, Real) and lowest <= float(value) < beyond


def _descending(grad: Value, weight: Value, maximize: bool, weight_decay: float) -> Value:
    """The gradient of what is minimised, with its L2 penalty."""
    grad = -grad if maximize else grad
    return grad + weight_decay * weight if weight_decay else grad


def _running_mean(mean: Value, sample: Value, decay: float) -> Value:
    return decay * mean + (1 - decay) * sample
