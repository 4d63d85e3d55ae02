"""The exponential of a matrix, by scaling and squaring: a Taylor series for `x / 2**s`, squared s times."""

import math
from collections.abc import Sequence

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_like, isfinite
from decomp.ops.matrix_parts import REGULAR, binary_scale, corner, expect_square, on_diagonal
from primitives import DType, Value, concat, floor, flow, iota, log, reduce_max, reduce_sum, stop_gradient, where
from primitives.arrays import full, larger, narrow, zeros_like

MAX_SQUARINGS = 64
#: The series is summed in groups of this many terms, which share their powers.
_GROUP = 4


def _series(x: Value) -> Value:
    """`exp(x) - I`, to within rounding for a norm of at most 1."""
    powers = [x]
    while len(powers) < _GROUP:
        powers.append(powers[-1] @ x)

    def group(after: int) -> Value:
        terms = [power * (1 / math.factorial(after + at)) for at, power in enumerate(powers, 1)]
        return sum(reversed(terms[:-1]), terms[-1])

    last, *earlier = reversed(range(0, 20 if x.dtype is DType.F64 else 12, _GROUP))
    total = group(last)
    for after in earlier:
        total = group(after) + powers[-1] @ total
    return total


@checked(
    dict(x="f32[N, N]"),
    dict(x="f32[B, 2, 2]"),
    reference=lambda torch, x: torch.linalg.matrix_exp(x),
    draw=REGULAR,
    conventions="A matrix with an element that is not finite gives NaN. A norm above 2**64 is an error.",
)
@op
def matrix_exp(x: Value) -> Value:
    """The sum of the matrix powers `x**k / k!`."""
    expect_square(x)
    is_diagonal = on_diagonal(*x.shape[-2:])
    is_finite = ~reduce_sum(~isfinite(x), (-2, -1))[..., None, None]
    norm = reduce_max(reduce_sum(abs(stop_gradient(x)), -2), -1)[..., None, None]
    squarings = where(is_finite & (norm > 1), floor(log(norm) / math.log(2)) + 1, 0)

    # The power is held as `diag(ones) + rest`. A diagonal element keeps its 1 apart until it falls below a half, so
    # that a large element elsewhere, which calls for many squarings, does not round the small ones away.
    def square(ones: Value, rest: Value, trip: Value) -> Sequence[Value]:
        is_due = trip < squarings

        def squared() -> list[Value]:
            following = where(is_due, rest @ rest + (ones + ones.mT) * rest, rest)
            has_fallen = is_diagonal & (following < -0.5)
            kept = where(reduce_sum(has_fallen, -1)[..., None], 0, ones)
            return [kept, where(has_fallen, following + ones, following)]

        return flow.branch(reduce_sum(is_due), squared, lambda: [ones, rest])

    start = full((*x.shape[:-1], 1), 1, x.dtype), _series(x / 2**squarings)
    ones, rest = flow.loop(square, MAX_SQUARINGS, start, [iota(MAX_SQUARINGS).astype(x.dtype)])
    power = where(is_finite, where(is_diagonal, rest + ones, rest), math.nan)
    failure = f"The matrix's norm is above 2**{MAX_SQUARINGS}, which is too large for its exponential."
    return flow.checked(power, squarings <= MAX_SQUARINGS, failure)


@gradient_of(matrix_exp)
def matrix_exp_grad(x: Value, out_grad: Value) -> Value:
    """The top right block of the exponential of `[[x.mT, out_grad], [0, x.mT]]`."""
    expect_square(x)
    expect_like(out_grad, x)
    side = x.shape[-1]
    scale = larger(binary_scale(out_grad), 1)  # a large gradient should not call for further squarings
    top, bottom = concat(x.mT, out_grad / scale, axis=-1), concat(zeros_like(x), x.mT, axis=-1)
    whole = matrix_exp(concat(top, bottom, axis=-2))
    return narrow(corner(whole, side, 2 * side), -1, side, side) * scale
