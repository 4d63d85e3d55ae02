"""How often a loop runs, where its condition compares a counter with a size."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

import primitives as p
from decomp.frontends.common.contents import Contents
from decomp.frontends.common.drafts import Draft
from decomp.frontends.common.importer import importer
from primitives import Node, Value
from primitives.checks import simplified
from primitives.control import cond
from primitives.ir.types import BOOL, Array
from shape_infer import Size, Sym, ceil_divide, fresh_symbol, maximum, minimum
from shape_infer.algebra import solve_linear


class Trips(NamedTuple):
    #: None where the condition sets no bound.
    at_most: Size | None
    #: Whether the loop takes them all, if it starts.
    never_breaks: bool
    #: Whether it is sure to start, unless `at_most` is 0.
    starts: bool


class _Margins(NamedTuple):
    """A condition needs each of `sizes` to be positive."""

    sizes: list[Size]
    is_all_it_needs: bool


def count_trips(body: Draft, going: Value, init: Sequence[Value]) -> Trips:
    """`body` takes the trip's number, a seed and the carries, and gives the condition and the next carries."""
    first = _margins(going, Contents({}))
    trip = fresh_symbol()
    with importer().for_nested_graph() as aside:
        later = _margins(body.graph.outputs["0"], _contents_in_trip(body, init, trip))
    if aside.own_requirements:  # the counter goes through floats, which follow it only so far
        later = _Margins([], False)
    bounds, unexplained = [], set(first.sizes)
    for margin in later.sizes:
        slope, rest = solve_linear(margin, str(trip)) or (0, 0)
        if slope >= 0 or body.has_read(rest):  # a size that each trip reads anew sets no bound
            continue
        if rest - slope in first.sizes:  # the same comparison lets the loop start
            unexplained.discard(rest - slope)
            bounds.append(maximum(ceil_divide(rest - slope, -slope), 0))
        else:
            bounds.append(1 + maximum(ceil_divide(rest, -slope), 0))
    return Trips(
        simplified(reduce(minimum, bounds)) if bounds else None,
        later.is_all_it_needs and len(bounds) == len(later.sizes),
        first.is_all_it_needs and not unexplained,
    )


def _contents_in_trip(body: Draft, init: Sequence[Value], trip: Sym) -> Contents:
    """What is known in the trip of that number: the outer sizes, and each carry that moves by a constant step."""
    number, _, *inputs = body.graph.inputs.values()
    outer = zip(inputs[len(inputs) - len(body.outer) :], map(importer().peek, body.outer))
    invariants = {formal: contents for formal, contents in outer if contents is not None}
    counters = {number: _holding(number, trip)}
    for formal, first, following in zip(inputs, init, list(body.graph.outputs.values())[1:]):
        start = _integer(importer().peek(first), first)
        if start is not None:
            current = fresh_symbol() - fresh_symbol()  # of either sign
            after = _integer(Contents(invariants | {formal: _holding(formal, current)}).of(following), following)
            if after is not None and isinstance(after - current, int):
                counters[formal] = _holding(formal, start + (after - current) * trip)
    return Contents(invariants | counters)


def _holding(value: Value, size: Size) -> Array:
    return np.full((1,) * value.ndim, size, value.dtype.numpy if isinstance(size, int) else object)


def _integer(contents: Array | None, value: Value) -> Size | None:
    return contents.item() if contents is not None and contents.size == 1 and value.dtype.is_integer else None


def _margins(condition: Value, contents: Contents) -> _Margins:
    """Takes apart comparisons of integers that are joined by "and"."""
    known, node = contents.of(condition), condition.node
    if known is not None and known.dtype == bool and known.all():
        return _Margins([], True)
    if node is None or condition.dtype is not BOOL or condition.size != 1:
        return _Margins([], False)
    if node.op in (p.reshape, p.broadcast, p.mul):
        parts = [_margins(operand, contents) for operand in node.operands]
        return _Margins([size for part in parts for size in part.sizes], all(part.is_all_it_needs for part in parts))
    if node.op is cond and _is_false_otherwise(node, condition, contents):
        return _Margins(_margins(node.operands[0], contents).sizes, False)
    margin = _gap(p.less, condition, contents)
    if node.op is p.add:  # `a <= b` is `a < b` or `a == b`
        below, level = _gap(p.less, node.operands[0], contents), _gap(p.equal, node.operands[1], contents)
        margin = below + 1 if below is not None and level in (below, -below) else None
    return _Margins([], False) if margin is None else _Margins([margin], True)


def _is_false_otherwise(node: Node, result: Value, contents: Contents) -> bool:
    """Whether a cond is `a and b`, spelled so that b is computed only if a holds."""
    otherwise = node.attrs["if_false"]
    given = zip(otherwise.inputs.values(), map(contents.of, node.operands[1:]))
    inside = Contents({formal: known for formal, known in given if known is not None})
    (output,) = (inner for inner, outer in zip(otherwise.outputs.values(), node.outputs) if outer is result)
    known = inside.of(output)
    return known is not None and known.dtype == bool and not known.any()


def _gap(comparison: object, condition: Value, contents: Contents) -> Size | None:
    """`b - a`, if `condition` is that comparison of the integers a and b."""
    if condition.node is None or condition.node.op is not comparison:
        return None
    a, b = (_integer(contents.of(operand), operand) for operand in condition.node.operands)
    return None if a is None or b is None else b - a
