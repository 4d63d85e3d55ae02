"""Ops that our backends have and the primitives lack. They exist only between lowering a graph and writing it."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, ParamSpec

from primitives import Value
from primitives.ir.builder import record
from primitives.ir.op import Op, Trait
from primitives.ir.types import BOOL
from primitives.ops.contractions import Pairs, padded_extents
from primitives.ops.movement import with_size
from primitives.ops.windows import Steps
from shape_infer import Shape, window_count, window_span

P = ParamSpec("P")


class Instruction(Op, Generic[P]):
    """An op defined by the function that records its node. The caller has made the operands fit."""

    def __init__(self, constructor: Callable[P, Value], traits: Iterable[Trait]) -> None:
        attributes = [inspect.Parameter.POSITIONAL_OR_KEYWORD]
        super().__init__(constructor.__name__, inspect.signature(constructor), attributes, constructor.__doc__)
        self.build = constructor  # type: ignore[method-assign]
        self.traits = frozenset(traits)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Value:
        result: Value = self.build(*args, **kwargs)
        return result


def instruction(*traits: Trait) -> Callable[[Callable[P, Value]], Instruction[P]]:
    return lambda constructor: Instruction(constructor, traits)


@instruction(Trait.ELEMENTWISE, Trait.COMPARISON)
def less_equal(x: Value, y: Value, /) -> Value:
    """x <= y."""
    return record(less_equal, [x, y], BOOL, x.shape)


@instruction(Trait.ELEMENTWISE)
def logical_not(x: Value, /) -> Value:
    """The opposite of each bool."""
    return record(logical_not, [x], BOOL, x.shape)


@instruction(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def truncated_div(x: Value, y: Value, /) -> Value:
    """The integer quotient, rounded toward zero. y is neither 0 nor -1, on which processors trap."""
    return record(truncated_div, [x, y], x.dtype, x.shape)


@instruction(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def unsigned_pow(x: Value, y: Value, /) -> Value:
    """`pow`, for an x that is not negative, where the result at x == 1 or y == 0 is not used."""
    return record(unsigned_pow, [x, y], x.dtype, x.shape)


@instruction(Trait.ELEMENTWISE)
def opaque(x: Value, /) -> Value:
    """x, with its value hidden from the compiler."""
    return record(opaque, [x], x.dtype, x.shape)


@instruction(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def bit_xor(x: Value, y: Value, /) -> Value:
    """The bits in which two integers differ."""
    return record(bit_xor, [x, y], x.dtype, x.shape)


@instruction(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def shift_right(x: Value, /, bits: int) -> Value:
    """Shift an i32, bringing in zeros."""
    return record(shift_right, [x], x.dtype, x.shape, bits=bits)


@instruction(Trait.MOVEMENT)
def reverse(x: Value, /, axes: Sequence[int]) -> Value:
    """x, backwards along `axes`."""
    return record(reverse, [x], x.dtype, x.shape, axes=tuple(axes))


@instruction(Trait.MOVEMENT, Trait.INDEXING)
def take(x: Value, index: Value, /, axis: int) -> Value:
    """`gather`, with one vector of positions for all rows."""
    return record(take, [x, index], x.dtype, with_size(x.shape, axis, index.size), axis=axis)


@instruction(Trait.ACCUMULATING, Trait.INDEXING)
def add_at(x: Value, index: Value, updates: Value, /, axis: int) -> Value:
    """`scatter_add`, with one vector of positions for all rows."""
    return record(add_at, [x, index, updates], x.dtype, x.shape, axis=axis)


@instruction(Trait.ACCUMULATING, Trait.CONTRACTION)
def plain_convolve(
    x: Value, weight: Value, /, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value:
    """`convolve`, where the weight's shape and the padding are static, and no size but the batch is 0."""
    counts = map(window_count, padded_extents(x.shape[2:], padding, input_dilation), weight.shape[2:], stride, dilation)
    attrs = dict(stride=stride, padding=tuple(padding), dilation=dilation, input_dilation=input_dilation, groups=groups)
    return record(plain_convolve, [x, weight], x.dtype, (x.shape[0], weight.shape[0], *counts), **attrs)


@instruction(Trait.ACCUMULATING, Trait.CONTRACTION)
def convolve_transposed(x: Value, weight: Value, /, stride: Steps, dilation: Steps, groups: int) -> Value:
    """The adjoint of an unpadded convolution by `weight`."""
    extents = map(window_span, x.shape[2:], weight.shape[2:], stride, dilation)
    shape = x.shape[0], groups * weight.shape[1], *extents
    return record(convolve_transposed, [x, weight], x.dtype, shape, stride=stride, dilation=dilation, groups=groups)


@instruction(Trait.ACCUMULATING, Trait.CONTRACTION)
def valid_convolve(
    x: Value,
    weight: Value,
    /,
    shape: Shape,
    stride: Steps,
    low: Shape,
    dilation: Steps,
    input_dilation: Steps,
    groups: int,
) -> Value:
    """The first `shape` of a `convolve` that reads nothing outside x: each `low` is below the input dilation."""
    attrs = dict(shape=shape, stride=stride, low=low, dilation=dilation, input_dilation=input_dilation, groups=groups)
    return record(valid_convolve, [x, weight], x.dtype, shape, **attrs)
