"""`scan`, `cond` and `read_size` as users call them: on tuples of values, and numbers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from decomp.language import control_gradients as control_gradients
from decomp.support.callers import at_callers_line, caller_tests_equality
from primitives import Value
from primitives.checks import as_size, check, expect_shape
from primitives.flow import branch, loop, size_from, truth_of
from primitives.ir.builder import current_builder
from primitives.ir.types import BOOL
from primitives.ops.operands import lift
from shape_infer import Condition, DecompError, Size
from shape_infer.size import is_static


def scan(fn: Callable[[Any, Any], Any], init: Any, xs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """Run `fn(carry, x)`, which gives `(carry, y)`, on each row of `xs`. Gives the last carry and the stacked ys.

    The carry, x and y may each be a value, None, or tuples, lists and dicts of those. The length may be dynamic, or 0.
    With `reverse` the rows run from the last, and each y keeps the place of its x. `fn` may use outer values.
    """
    with _as_call_of("scan"):
        check(callable(fn), f"fn should be a function of (carry, x), but is {fn!r}.")
        first, rows = [lift(x) for x in _leaves(init)], [lift(x) for x in _leaves(xs)]
        check(bool(rows) and all(x.ndim for x in rows), "xs should hold tensors, each with an axis to run along.")
        length = rows[0].shape[0]
        for x in rows:
            expect_shape(x, (length, *x.shape[1:]), "Each of xs", "as long as the first")
        ys = None

        def step(*values: Value) -> list[Value]:
            nonlocal ys
            supply = iter(values)
            returned = fn(_like(init, supply), _like(xs, supply))
            check(isinstance(returned, tuple | list) and len(returned) == 2, "fn should return a pair, (carry, y).")
            carry, ys = returned
            check(_structure(carry) == _structure(init), f"fn should give a carry like {init!r}, but gives {carry!r}.")
            return [*(lift(x, old.dtype) for x, old in zip(_leaves(carry), first)), *map(lift, _leaves(ys))]

        results = iter(loop(step, length, first, rows, reverse=bool(reverse)))
        return _like(init, results), _like(ys, results)


def cond(
    condition: Value | Condition, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, by a scalar, or by a condition on sizes such as `gt(N, 4)`.

    The branch not taken has no effect: no NaN, no index error and no requirement. Both may use outer values.
    """
    with _as_call_of("cond"):
        check(callable(if_true) and callable(if_false), "if_true and if_false should be functions.")
        returned: list[Any] = []

        def flat(function: Callable[..., Any]) -> list[Value]:
            returned.append(function(*operands))
            is_alike = _structure(returned[0]) == _structure(returned[-1])
            check(is_alike, f"The branches should give like results, but give {returned[0]!r} and {returned[-1]!r}.")
            return [lift(x) for x in _leaves(returned[-1])]

        results = branch(_as_truth(condition), lambda: flat(if_true), lambda: flat(if_false))
        return _like(returned[0], iter(results))


def read_size(value: Value, *, at_most: Size | None = None) -> Size:
    """A new size, from an integer scalar. A run raises if it is negative, or above `at_most`."""
    with at_callers_line(), _as_call_of("read_size"):
        value = lift(value)
        check(value.dtype.is_integer and value.size == 1, f"value should be an integer scalar, but is {value.type}.")
        return size_from(value.reshape(), None if at_most is None else as_size(at_most, "at_most"))


@contextmanager
def _as_call_of(name: str) -> Iterator[None]:
    try:
        current_builder()  # raises in a pattern, or outside a trace
        yield
    except DecompError as error:
        error.where = error.where or name
        raise


def _as_truth(condition: Any) -> Value:
    if isinstance(condition, Condition):
        return truth_of(condition)
    if isinstance(condition, bool) and caller_tests_equality():
        is_static_trace = all(is_static(*x.shape) for x in current_builder().root.inputs.values())
        advice = "Between sizes, == and != compare the formulas: write eq(a, b) or ne(a, b). For a fixed flag, use if."
        check(is_static_trace, f"The condition is Python's {condition}. {advice}")
    value = lift(np.asarray(condition) if isinstance(condition, np.generic) else condition)
    check(value.size == 1, f"The condition should be a scalar, but is {value.type}. For each element, use where.")
    return value.reshape().astype(BOOL)


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping):
        yield from _leaves([tree[key] for key in sorted(tree)])
    elif isinstance(tree, tuple | list):
        for part in tree:
            yield from _leaves(part)
    elif tree is not None:
        yield tree


def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    """`tree` with the next of `leaves` in the place of each of its own."""
    if isinstance(tree, Mapping):
        parts = {key: _like(tree[key], leaves) for key in sorted(tree)}
        return {key: parts[key] for key in tree}
    if isinstance(tree, tuple | list):
        rebuild = getattr(tree, "_make", list if isinstance(tree, list) else tuple)  # a named tuple stays one
        return rebuild([_like(part, leaves) for part in tree])
    return None if tree is None else next(leaves)


def _structure(tree: Any) -> Any:
    """Equal for trees whose leaves pair up. A list is as good as a tuple."""
    if isinstance(tree, Mapping):
        return {key: _structure(part) for key, part in tree.items()}
    return [_structure(part) for part in tree] if isinstance(tree, tuple | list) else tree is not None
