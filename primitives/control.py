"""The three forms beside the forty primitives: a loop, a branch, and a size that comes from data.

A nested graph shares the size names of the graph around it, and takes every outer value that it reads as an input.
Its requirements are checked each time that it is entered.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from primitives.checks import as_shape, as_size, check, expect_shape, require
from primitives.ir.attributes import Attributes
from primitives.ir.builder import current_builder, record
from primitives.ir.graph import Graph
from primitives.ir.node import Node, Value
from primitives.ir.op import Op, Trait, current_scope
from primitives.ir.types import BOOL, I64, MAX_RANK, TensorType
from shape_infer import Size, le, symbol, symbols_in

P = ParamSpec("P")
T = TypeVar("T")

#: The most graphs that may lie inside one another, the outermost not counted.
MAX_DEPTH = 16


class Control(Op, Generic[P]):
    """Its inputs are the positional parameters of its constructor. It gives a tuple."""

    def __init__(self, constructor: Callable[P, tuple[Value, ...]], *traits: Trait) -> None:
        kinds = [inspect.Parameter.KEYWORD_ONLY]
        super().__init__(constructor.__name__, inspect.signature(constructor), kinds, constructor.__doc__)
        self.build = constructor  # type: ignore[method-assign]
        self.traits = frozenset(traits)
        #: `pullback(node, out_grads, wanted)` gives a gradient, or None, for each input.
        self.pullback: Callable[..., Sequence[Value | None]] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> tuple[Value, ...]:
        results: tuple[Value, ...] = current_scope().call(self, args, kwargs)
        return results

    @cached_property
    def spelling(self) -> str:
        return self.name


CONTROL: dict[str, Control[...]] = {}


def _control(trait: Trait) -> Callable[[Callable[P, tuple[Value, ...]]], Control[P]]:
    def define(constructor: Callable[P, tuple[Value, ...]]) -> Control[P]:
        op = Control(constructor, trait)
        CONTROL[op.name] = op
        return op

    return define


@_control(Trait.NESTING)
def scan(
    *operands: Value,
    body: Graph,
    length: Size,
    carries: int,
    sliced: int,
    reverse: bool = False,
    vectorize: bool = False,
) -> tuple[Value, ...]:
    """Run `body` `length` times, from the last row to the first if `reverse`.

    The operands are the first values of the `carries`, then the `sliced` tensors, of which each trip gets one row, and
    then what every trip gets whole. The body gives the next carries, and then rows. The results are the last carries,
    and those rows stacked. With `vectorize` there is no carry, and decomposing does all trips at once.
    """
    (length,) = as_shape([length], "length")
    are_counts = type(carries) is type(sliced) is int and min(carries, sliced) >= 0
    check(are_counts and carries + sliced <= len(operands), f"There are not {carries} + {sliced} operands.")
    check(type(reverse) is bool, f"reverse should be True or False, but is {reverse!r}.")
    check(vectorize is False or (vectorize is True and not carries), "Only a scan with no carry can be vectorized.")
    _check_nested(body, len(operands), "body")
    check(carries <= len(body.outputs), f"The body should give {carries} carries, but gives {len(body.outputs)}.")
    for at, (operand, formal) in enumerate(zip(operands, body.inputs.values())):
        is_sliced = carries <= at < carries + sliced
        _expect_type(operand, _stacked(formal.type, length) if is_sliced else formal.type, f"Operand {at}")
    results = list(body.outputs.values())
    for at in range(carries):
        _expect_type(results[at], operands[at].type, f"The next value of carry {at}")
    types = [*(x.type for x in operands[:carries]), *(_stacked(row.type, length) for row in results[carries:])]
    counts = {"length": length, "carries": carries, "sliced": sliced}
    return _record(scan, operands, types, body=body, **counts, reverse=reverse, vectorize=vectorize)


@_control(Trait.NESTING)
def cond(
    condition: Value, *operands: Value, if_true: Graph, if_false: Graph, speculate: bool = False
) -> tuple[Value, ...]:
    """The results of one of two graphs on the operands, by a bool scalar. The other has no effect.

    With `speculate`, decomposing to the primitives computes both and selects, where that gives the same results.
    """
    _expect_type(condition, TensorType(BOOL, ()), "The condition")
    check(type(speculate) is bool, f"speculate should be True or False, but is {speculate!r}.")
    for name, branch in (("if_true", if_true), ("if_false", if_false)):
        _check_nested(branch, len(operands), name)
        for at, (operand, formal) in enumerate(zip(operands, branch.inputs.values())):
            _expect_type(operand, formal.type, f"Operand {at}")
    types = [value.type for value in if_true.outputs.values()]
    check(len(if_false.outputs) == len(types), "The branches should give as many results as each other.")
    for at, (result, type_if_true) in enumerate(zip(if_false.outputs.values(), types)):
        _expect_type(result, type_if_true, f"Result {at} of if_false")
    return _record(cond, (condition, *operands), types, if_true=if_true, if_false=if_false, speculate=speculate)


@_control(Trait.DEFINING)
def read_size(value: Value, *, name: str, at_most: Size | None = None) -> tuple[Value, ...]:
    """Give the size called `name` the value of an i64 scalar, for all later nodes. The result is that scalar.

    A negative value is an error, and so is one that breaks a requirement on the size, such as `at_most`.
    """
    _expect_type(value, TensorType(I64, ()), "value")
    size = symbol(name)
    if at_most is not None:
        at_most = as_size(at_most, "at_most")
        require(le(size, at_most), "The size that was read is too large.")
    return (record(read_size, [value], I64, (), name=name, at_most=at_most),)


class ScanParts(NamedTuple, Generic[T]):
    """A scan's operands or its body's inputs, or anything that there is one of for each."""

    carries: Sequence[T]
    sliced: Sequence[T]
    whole: Sequence[T]


def scan_parts(node: Node, items: Sequence[T]) -> ScanParts[T]:
    carries, sliced = node.attrs["carries"], node.attrs["sliced"]
    return ScanParts(items[:carries], items[carries : carries + sliced], items[carries + sliced :])


def nested_operands(node: Node) -> tuple[Value, ...]:
    """The operands of a scan or a cond, one for each input of its graphs."""
    return node.operands[1:] if node.op is cond else node.operands


def _stacked(row: TensorType, length: Size) -> TensorType:
    check(row.ndim < MAX_RANK, f"Stacked rows of {row} have a rank above the limit of {MAX_RANK}.")
    return TensorType(row.dtype, (length, *row.shape))


def _expect_type(value: Value, wanted: TensorType, name: str) -> None:
    check(value.dtype is wanted.dtype, f"{name} should be {wanted}, but is {value.type}.")
    expect_shape(value, wanted.shape, name)


def _check_nested(graph: Graph, count: int, name: str) -> None:
    check(isinstance(graph, Graph), f"{name} should be a graph, but is {graph!r}.")
    check(len(graph.inputs) == count, f"{name} should take {count} inputs, but takes {len(graph.inputs)}.")
    check(graph.depth < MAX_DEPTH, f"Loops and branches are nested more than {MAX_DEPTH} deep.")
    for value in graph.outputs.values():
        expect_outer_sizes(value, graph.read_sizes, name)


def expect_outer_sizes(result: Value, read_within: Collection[str], name: str) -> None:
    """A size that a nested graph reads means nothing outside it."""
    is_outer = all(symbols_in(size).isdisjoint(read_within) for size in result.shape)
    check(is_outer, f"{name} gives {result.type}, with a size that it read itself. Pad that to a size from outside.")


def _record(op: Op, operands: Sequence[Value], types: Sequence[TensorType], **attrs: Any) -> tuple[Value, ...]:
    builder = current_builder()
    for value in operands:
        builder.check_owns(value)
    outputs = builder.emit(op, tuple(operands), Attributes(attrs), types, builder.origin) if types else ()
    return tuple(value for value in outputs if value is not None)
