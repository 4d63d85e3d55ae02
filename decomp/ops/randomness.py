"""Ops that draw random numbers.

Leave out `seed` and `stream`: a call then draws from the graph's `seed` input, in a stream that no other node has.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from decomp.language.composite import Composite, register
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import UNARY, expect_like
from primitives import DType, Value, cos, log, sqrt, uniform, where
from primitives.arrays import full
from primitives.checks import check, expect_dtype, expect_float, expect_shape
from primitives.ir.builder import current_builder
from shape_infer import Size

P = ParamSpec("P")
R = TypeVar("R")


class _Seeded(Composite[P, R]):
    """An op whose last input is `seed`. A call without one takes the graph's, and a new `stream`."""

    draws: Callable[[Any], bool]

    def build(self, *args: Any, **kwargs: Any) -> Any:
        (*operands, seed), attrs = self.bind(args, kwargs)
        if seed is None and self.draws(self.attributes(attrs)):
            seed, attrs["stream"] = current_builder().random_stream()
        return super().build(*operands, seed, **attrs)


def random_op(
    *, outputs: Sequence[str] = ("out",), widen: bool = True, rate: str | None = None
) -> Callable[[Callable[P, R]], Composite[P, R]]:
    """`op`, for a body that takes `seed` and `stream`. It needs no seed where the attribute named by `rate` is 0."""

    def define(body: Callable[P, R]) -> Composite[P, R]:
        op = _Seeded(body, outputs, widen)
        op.draws = lambda attrs: rate is None or attrs[rate] != 0
        return register(op)

    return define


def random_uniform(shape: Sequence[Size], dtype: DType = DType.F32) -> Value:
    """Multiples of 2**-24 in [0, 1), in a new stream. For f16 and bf16 they are left in f32."""
    seed, stream = current_builder().random_stream()
    return uniform(seed, shape, stream).astype(dtype.compute)


def random_normal(shape: Sequence[Size], dtype: DType = DType.F32) -> Value:
    """Standard normal numbers, by the Box-Muller transform. For f16 and bf16 they are left in f32."""
    radius = sqrt(-2 * log(1 - random_uniform(shape, dtype)))
    return radius * cos(2 * math.pi * random_uniform(shape, dtype))


def survivors(shape: Sequence[Size], p: float, seed: Value | None, stream: int) -> Value:
    """A bool mask that is false with probability `p`."""
    check(0 <= p <= 1, f"A dropout probability should lie between 0 and 1, but is {p}.")
    if seed is None:
        check(p == 0, f"A dropout probability of {p} needs the seed of the forward op.")
        return full(shape, True, DType.BOOL)
    return ~(uniform(seed, shape, stream) < p)


def survivor_scale(p: float) -> float:
    """The factor that keeps the expected value."""
    return 1 / (1 - p) if p < 1 else 0.0


def _lots_in_torch(torch: Any, x: Any, seed: Any, stream: int) -> Any:
    """PyTorch has another generator, so the references take the numbers of ours."""
    lots = uniform.evaluate(
        [(torch.tensor(0) if seed is None else seed).numpy()], dict(shape=tuple(x.shape), stream=stream), DType.F32
    )
    return torch.tensor(lots)


def _dropout_in_torch(torch: Any, x: Any, seed: Any, p: float, stream: int) -> Any:
    kept = _lots_in_torch(torch, x, seed, stream) >= p
    return torch.where(kept, x / (1 - p or 1), 0), kept


def _rrelu_in_torch(torch: Any, x: Any, seed: Any, low: float, high: float, stream: int) -> Any:
    slopes = torch.where(x <= 0, _lots_in_torch(torch, x, seed, stream).to(x.dtype) * (high - low) + low, 1)
    return x * slopes, slopes


@checked(
    dict(UNARY, seed="i64[]", p=0.25),
    dict(UNARY, seed="i64[]", p=1.0),
    dict(UNARY, p=0.0),
    reference=_dropout_in_torch,
    recover=dict(p=lambda scale: 1 - 1 / scale if scale else 1.0),
    conventions="A dropped element gives 0, even if it or its gradient is infinite. Masks differ from PyTorch's.",
)
@random_op(outputs=("out", "mask"), rate="p")
def dropout(x: Value, seed: Value | None = None, *, p: float = 0.5, stream: int = 0) -> tuple[Value, Value]:
    """Zero each element with probability `p`, and scale up the rest. Returns out, and the bool mask of those kept."""
    expect_float(x)
    mask = survivors(x.shape, p, seed, stream)
    return where(mask, x * survivor_scale(p), 0), mask


@gradient_of(dropout, wrt="x", scale=lambda p: survivor_scale(p))
def dropout_grad(mask: Value, out_grad: Value, *, scale: float) -> Value:
    """The gradient times `scale`, which is `1 / (1 - p)`, at the elements that were kept."""
    expect_float(out_grad, "out_grad")
    expect_dtype(mask, DType.BOOL, "mask")
    expect_shape(mask, out_grad.shape, "mask")
    return where(mask, out_grad * scale, 0)


@checked(
    dict(UNARY, seed="i64[]", low=0.25, high=0.5),
    reference=_rrelu_in_torch,
    conventions="The gradient takes the random slope at 0.",
)
@random_op(outputs=("out", "slopes"))
def rrelu(
    x: Value, seed: Value | None = None, *, low: float = 1 / 8, high: float = 1 / 3, stream: int = 0
) -> tuple[Value, Value]:
    """`leaky_relu`, with a slope between `low` and `high` drawn for each element. Returns out and each one's slope."""
    expect_float(x)
    check(low <= high, f"low should not be above high, but they are {low} and {high}.")
    assert seed is not None
    slopes = where(x <= 0, low + (high - low) * uniform(seed, x.shape, stream).astype(x.dtype), 1)
    return x * slopes, slopes


@gradient_of(rrelu, wrt="x")
def rrelu_grad(slopes: Value, out_grad: Value) -> Value:
    """The slopes that were drawn, times the gradient."""
    expect_like(out_grad, slopes)
    return out_grad * slopes
