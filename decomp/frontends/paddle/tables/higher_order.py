"""Gradients of gradient ops. Most follow from the translation of the op one order down, by differentiating that.

An operand whose name starts with `d` is the gradient of one of that op's results, and may be omitted.
"""

from collections.abc import Callable, Sequence
from typing import Any

from decomp import ops
from decomp.frontends.common.table import Sizes, supported
from decomp.frontends.paddle.layouts import channel_axis
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.frontends.paddle.tables.images import pool
from decomp.frontends.paddle.tables.normalization import is_training
from primitives import Value, broadcast, reduce_sum, reshape
from primitives.arrays import full, sum_to, zeros_like
from primitives.checks import check

Optionals = Sequence[Value | None]


def _pull_back_all(function: Callable[..., Optionals], sources: Optionals, seeds: Optionals) -> tuple[Any, ...]:
    """`pull_back`, for a function with several results. A source or a seed may be None."""
    present = [at for at, source in enumerate(sources) if source is not None]
    given = [source for source in sources if source is not None]
    dtype = given[0].dtype

    def with_gaps(values: Sequence[Value]) -> tuple[Value | None, ...]:
        by_position = dict(zip(present, values))
        return tuple(by_position.get(at) for at in range(len(sources)))

    def weighted_sum(*own: Value) -> Value:
        results = function(*with_gaps(own))
        pairs = [(result, seed) for result, seed in zip(results, seeds) if result is not None and seed is not None]
        return sum((reduce_sum(result * seed).astype(dtype) for result, seed in pairs), full((), 0, dtype))

    return with_gaps(pull_back(weighted_sum, given, full((), 1, dtype)))


def _translated(name: str, operands: Optionals, attributes: dict[str, Any]) -> Optionals:
    if name in paddle_op.entries:
        return paddle_op.entries[name](operands, attributes)
    return paddle_op.gradients[name](operands, attributes, [True] * len(operands))


def _derive(name: str, lower: str, *, takes: str, passes: str, gives: str = "", **stand_ins: str) -> None:
    """The op `takes` these operands, `passes` these to the `lower` op, and `gives` their gradients, or some of them.

    The lower op is linear in an operand that this one is not given, so another of the same shape stands in for that.
    """
    names, results = takes.split(), (gives or passes).split()

    def entry(*operands: Value | None, **attributes: Any) -> tuple[Any, ...]:
        check(len(operands) == len(names), f"It should have {len(names)} operands, but has {len(operands)}.")
        named = dict(zip(names, operands))
        seeds = [named[each] for each in names if each.startswith("d")]
        named |= {missing: named[other] for missing, other in stand_ins.items()}

        def lower_op(*sources: Value | None) -> Optionals:
            given = named | dict(zip(results, sources))
            return _translated(lower, [given.get(each) for each in passes.split()], attributes)

        return _pull_back_all(lower_op, [named[each] for each in results], seeds)

    paddle_op(name, means=[])(entry)


for _name in ("celu", "cos", "log", "pow", "sigmoid", "sin", "softplus", "square", "tanh"):
    _derive(f"{_name}_double_grad", f"{_name}_grad", takes="x g dx", passes="x g")
for _name in ("cos", "pow", "sigmoid", "sin", "tanh"):
    _derive(f"{_name}_triple_grad", f"{_name}_double_grad", takes="x g gx dx dg", passes="x g gx")
for _name in ("abs", "relu"):
    _derive(f"{_name}_double_grad", f"{_name}_grad", takes="x dx", passes="x g", gives="g", g="dx")
for _name in ("conv3d", "matmul", "multiply"):
    _derive(f"{_name}_double_grad", f"{_name}_grad", takes="x y g dx dy", passes="x y g")
for _name in ("matmul", "multiply"):
    _derive(f"{_name}_triple_grad", f"{_name}_double_grad", takes="x y g gx gy dx dy dg", passes="x y g gx gy")
_derive("conv2d_grad_grad", "conv2d_grad", takes="x y g dx dy", passes="x y g")
_derive("elu_double_grad", "elu_grad", takes="x g dx", passes="x _ g", gives="x g")
_derive(
    "instance_norm_double_grad",
    "instance_norm_grad",
    takes="x weight mean variance g dx dweight dbias",
    passes="x weight bias _ _ g",
    gives="x weight g",
    bias="weight",
)


@paddle_op("add_double_grad")
def add_double_grad(y: Value, g: Value, dx: Value | None, dy: Value | None, *, axis: int = -1) -> Value:
    supported(axis == -1, f"Broadcasting from axis={axis}")
    terms = [broadcast(each, g.shape) for each in (dx, dy) if each is not None]
    return sum(terms[1:], terms[0]) if terms else zeros_like(g)


@paddle_op("subtract_double_grad")
def subtract_double_grad(y: Value, g: Value, dx: Value | None, dy: Value | None, *, axis: int = -1) -> Value:
    return add_double_grad(y, g, dx, None if dy is None else -dy, axis=axis)


@paddle_op("add_triple_grad")
def add_triple_grad(gx: Value | None, gy: Value | None, dg: Value, *, axis: int = -1) -> tuple[Value | None, ...]:
    supported(axis == -1, f"Broadcasting from axis={axis}")
    return tuple(None if each is None else sum_to(dg, each.shape) for each in (gx, gy))


@paddle_op("divide_double_grad")
def divide_double_grad(
    y: Value, out: Value, g: Value, x_grad: Value | None, dx: Value | None, dy: Value | None, *, axis: int = -1
) -> tuple[Any, ...]:
    supported(axis == -1, f"Broadcasting from axis={axis}")
    return _pull_back_all(lambda y, out, g: (g / y, -g * out / y), [y, out, g], [dx, dy])


@paddle_op("leaky_relu_double_grad")
def leaky_relu_double_grad(x: Value, dx: Value, *, negative_slope: float) -> Value:
    """At 0 it takes the other slope than `leaky_relu_grad` does."""
    return ops.leaky_relu_grad(x, dx, slope=negative_slope)


@paddle_op("sqrt_double_grad")
def sqrt_double_grad(out: Value, x_grad: Value, dx: Value) -> tuple[Value, Value]:
    return -x_grad * dx / out, 0.5 * dx / out


@paddle_op("rsqrt_double_grad")
def rsqrt_double_grad(out: Value, x_grad: Value, dx: Value) -> tuple[Value, Value]:
    return 3 * x_grad * dx / out, -0.5 * dx * out * out * out


@paddle_op("reshape_double_grad")
def reshape_double_grad(g: Value, dx: Value) -> Value:
    return reshape(dx, g.shape)


@paddle_op("pool2d_double_grad")
def pool_double_grad(x: Value, dx: Value, kernel_size: Sizes, **settings: Any) -> Value:
    def gradient(g: Value) -> Optionals:
        return pull_back(lambda x: pool(x, kernel_size, **settings), [x], g)

    g_grad: Value = _pull_back_all(gradient, [pool(x, kernel_size, **settings)], [dx])[0]
    return g_grad


@paddle_op("batch_norm_double_grad")
def batch_norm_double_grad(
    x: Value,
    weight: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    mean: Value,
    rstd: Value,
    g: Value,
    *seeds: Value | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    **mode: bool,
) -> tuple[Any, ...]:
    """The batch's statistics are computed again, since they move with x."""
    training = is_training(**mode)
    axis = channel_axis(x, data_format)

    def gradients(x: Value, weight: Value | None, g: Value) -> Optionals:
        _, mean, rstd, *_ = ops.batch_norm(
            x, None, None, running_mean, running_variance, training=training, eps=epsilon, axis=axis
        )
        return ops.batch_norm_grad(x, weight, mean, rstd, g, training=training, axis=axis)

    return _pull_back_all(gradients, [x, weight, g], seeds)
