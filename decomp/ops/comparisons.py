"""Choosing between operands by comparing them, element by element."""

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import BINARY, UNARY, expect_like
from primitives import Value, where
from primitives.arrays import larger, smaller, sum_to

_CONVENTIONS = "A tie shares the gradient evenly. NaN wins, and then both operands get the gradient."


def _to_the_winner(x: Value, y: Value, x_loses: Value, y_loses: Value, out_grad: Value) -> tuple[Value, Value]:
    share = where(x == y, 0.5 * out_grad, out_grad)
    return sum_to(where(x_loses, 0, share), x.shape), sum_to(where(y_loses, 0, share), y.shape)


@checked(*BINARY, reference=lambda torch, x, y: x.maximum(y), conventions=_CONVENTIONS)
@op(widen=False)
def maximum(x: Value, y: Value) -> Value:
    """The larger of two."""
    return larger(x, y)


@gradient_of(maximum)
def maximum_grad(x: Value, y: Value, out_grad: Value) -> tuple[Value, Value]:
    """The gradient goes to the larger."""
    expect_like(out_grad, larger(x, y))
    return _to_the_winner(x, y, x < y, y < x, out_grad)


@checked(*BINARY, reference=lambda torch, x, y: x.minimum(y), conventions=_CONVENTIONS)
@op(widen=False)
def minimum(x: Value, y: Value) -> Value:
    """The smaller of two."""
    return smaller(x, y)


@gradient_of(minimum)
def minimum_grad(x: Value, y: Value, out_grad: Value) -> tuple[Value, Value]:
    """The gradient goes to the smaller."""
    expect_like(out_grad, smaller(x, y))
    return _to_the_winner(x, y, x > y, y > x, out_grad)


@checked(
    dict(UNARY, low="f32[]"),
    dict(UNARY, high="f32[N, C]"),
    dict(UNARY, low="f32[C]", high="f32[N, 1]"),
    reference=lambda torch, x, low, high: x.clamp(low).clamp(None, high) if low is not None and high is not None
    else x.clamp(low, high),
    departs=["gradients"],
    conventions="At a bound the gradient goes to x, unlike hardtanh's. Where the bounds cross, high wins.",
)  # fmt: skip
@op(widen=False)
def clamp(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """x, held between the bounds that are given."""
    raised = x if low is None else larger(x, low)
    return raised if high is None else smaller(raised, high)
