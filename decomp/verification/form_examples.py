"""Small graphs that show whether a backend runs `scan`, `cond` and `read_size` rightly."""

from collections.abc import Callable, Sequence
from typing import Any

import primitives as p
from decomp.language.tracing import trace
from primitives import Graph, Value
from primitives.arrays import narrow, zeros
from primitives.control import cond, read_size, scan
from primitives.flow import branch, loop, size_from, truth_of
from primitives.ir.op import Op
from shape_infer import ge


def form_examples(form: Op) -> list[Graph]:
    """Each has primitives and that form alone. Its first output is a floating scalar."""
    return [trace(function, **types) for function, types in _EXAMPLES[form]]


def _total(*values: Value) -> Value:
    """A scalar in which each element has a slope of its own."""
    first, *rest = (p.reduce_sum(p.sin(value)) for value in values)
    return sum(rest, first)


def _recurrence(state: Value, rows: Value, weight: Value, *, reverse: bool = False) -> Sequence[Value]:
    def step(carry: Value, row: Value) -> list[Value]:
        return [p.tanh(carry * weight + row), carry * row]

    results = loop(step, rows.shape[0], [state], [rows], reverse=reverse)
    return _total(*results), *results


def _backward(state: Value, rows: Value, weight: Value) -> Sequence[Value]:
    return _recurrence(state, rows, weight, reverse=True)


def _trading_places(a: Value, b: Value, rows: Value) -> Sequence[Value]:
    """The inner loop has no rows, and its body gives its own inputs back."""

    def step(first: Value, second: Value, row: Value) -> list[Value]:
        first, second, seen = loop(lambda x, y: [y, x, x], row.shape[0], [first, second])
        return [first + p.reduce_sum(row), second, seen]

    results = loop(step, rows.shape[0], [a, b], [rows])
    return _total(*results), *results


def _root_if_positive(x: Value, y: Value) -> Sequence[Value]:
    """The branch not taken would give NaN."""
    is_positive = p.reduce_max(-x) < 0
    results = branch(is_positive, lambda: [p.sqrt(x) * y, x], lambda: [y, x * x])
    return _total(*results), *results


def _first_three_if_any(x: Value) -> Sequence[Value]:
    """The branch not taken would read past the end."""
    return branch(truth_of(ge(x.shape[0], 3)), lambda: [_total(narrow(x, 0, 0, 3))], lambda: [_total(x * x)])


def _prefix(x: Value, count: Value) -> Sequence[Value]:
    part = narrow(x, 0, 0, size_from(count, at_most=x.shape[0]))
    return _total(part), part


def _one_for_each_positive(x: Value) -> Sequence[Value]:
    count = size_from(p.reduce_sum((x > 0).astype("i64")))
    spread = zeros((count, *x.shape), x.dtype) + x
    return _total(spread), spread, p.iota(2 * count + 1)


_RECURRENT = dict(state="f32[C]", rows="f32[T, C]", weight="f32[C]")
_EXAMPLES: dict[Op, list[tuple[Callable[..., Any], dict[str, str]]]] = {
    scan: [
        (_recurrence, _RECURRENT),
        (_backward, _RECURRENT),
        (_trading_places, dict(a="f32[]", b="f32[]", rows="f32[T, C]")),
    ],
    cond: [(_root_if_positive, dict(x="f32[N]", y="f32[N]")), (_first_three_if_any, dict(x="f32[N]"))],
    read_size: [(_prefix, dict(x="f32[N, C]", count="i64[]")), (_one_for_each_positive, dict(x="f32[N]"))],
}
