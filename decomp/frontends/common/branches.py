"""A program's branches as `cond`, and an op whose axes come from data as a choice among its static forms."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, permutations
from typing import Any

import numpy as np

from decomp.frontends.common.drafts import Draft, Finish, shapes_from_outside, with_shapes
from decomp.frontends.common.importer import Refused, importer
from decomp.frontends.common.limits import MAX_FORMS
from decomp.frontends.common.shapes import stack
from decomp.frontends.common.table import Integers, Ints, supported
from decomp.ops.indexing import wrap_negative
from primitives import Value, constant, dim, iota, reduce_sum, where
from primitives.checks import check, require, same_shape
from primitives.flow import branch, checked
from primitives.ir.types import BOOL, I64
from primitives.ops.operands import lift
from shape_infer import ShapeError, Size, Sym, UnsupportedOpError, eq, evaluate, maximum, minimum, symbols_in

#: Stands for "any size that is not a special case".
_ORDINARY_SIZE = 1000


def truth_in(condition: Value) -> Value:
    """The one element of a program's condition, as a bool scalar."""
    check(condition.size == 1, f"The condition should have one element, but is {condition.type}.")
    return condition.reshape().astype(BOOL)


def either(
    condition: Value, if_true: Callable[[], list[Any]], if_false: Callable[[], list[Any]], *, speculate: bool = False
) -> list[Any]:
    """The results, tensors or lists of them, of the branch that is taken. With `speculate`, as for `cond`."""
    truth = truth_in(condition)
    settled = importer().peek(truth)
    indicator = None if settled is None else settled.item()
    if isinstance(indicator, int):
        return (if_true if indicator else if_false)()
    (true_results, false_results), drafts = _drafted(if_true, if_false)
    if [type.ndim for type in drafts[0].types] != [type.ndim for type in drafts[1].types]:
        if indicator is None:
            raise UnsupportedOpError("A choice by data between results of different ranks is not supported.")
        return list(_like(true_results, false_results, iter(_usual_branch(indicator, *drafts)())))
    _require_what_both_do(*drafts)
    if isinstance(indicator, Sym):
        truth = dim(minimum(maximum(indicator, 0), 1)).astype(BOOL)
    if any(draft.has_read(size) for draft in drafts for type in draft.types for size in type.shape):
        results = _one_of((~truth).astype(I64), drafts)
    else:
        are_alike = all(same_shape(a.shape, b.shape) for a, b in zip(drafts[0].types, drafts[1].types))
        results = branch(truth, drafts[0], drafts[1], speculate=speculate and are_alike)
    return list(_like(true_results, false_results, iter(results)))


def _drafted(*branches: Callable[[], list[Any]]) -> tuple[list[list[Any]], list[Draft]]:
    """What each branch returns, and a draft of the tensors in that. Each is translated, for all that is refused."""
    returned: list[list[Any]] = []

    def flat(function: Callable[[], list[Any]]) -> list[Value]:
        returned.append(function())
        return list(_tensors_in(returned[-1]))

    drafts = []
    for function in branches:
        with suppress(Refused):
            drafts.append(Draft(partial(flat, function)))
    if len(drafts) < len(branches):
        raise Refused
    check(len(returned[0]) == len(returned[1]), "The branches should give as many results as each other.")
    return returned, drafts


def _tensors_in(results: Any) -> Iterator[Value]:
    if isinstance(results, list):
        for part in results:
            yield from _tensors_in(part)
    elif isinstance(results, Value):
        yield results


def _like(first: Any, second: Any, tensors: Iterator[Value]) -> Any:
    """What both branches give, with the next of `tensors` in the place of each of theirs."""
    if isinstance(first, Value) and isinstance(second, Value):
        return next(tensors)
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return [_like(a, b, tensors) for a, b in zip(first, second)]
    supported(first is second, "A run-time choice between lists of different lengths, or other values than tensors,")
    return first


def _require_what_both_do(if_true: Draft, if_false: Draft) -> None:
    shared = {each.condition for each in if_false.graph.entry_requirements}
    for requirement in if_true.graph.entry_requirements:
        if requirement.condition in shared:
            importer().facts.require(*requirement)


def _usual_branch(indicator: Size, if_true: Draft, if_false: Draft) -> Draft:
    """A value has one rank, so the graph keeps to one branch, such as the one that does not squeeze a batch of 1."""
    names = sorted(symbols_in(indicator))
    taken = evaluate(indicator, {name: _ORDINARY_SIZE + at for at, name in enumerate(names)})
    require(eq(indicator, taken), "The branches give different ranks, so the graph has only the one for large sizes.")
    return if_true if taken else if_false


def _one_of(index: Value, drafts: Sequence[Draft]) -> Sequence[Value]:
    """The results of the draft at `index`, whatever their sizes are."""

    def among(first: int, end: int, finish: Finish) -> Sequence[Value]:
        if end - first == 1:
            return finish(drafts[first]())
        middle = (first + end) // 2
        return branch(index < middle, partial(among, first, middle, finish), partial(among, middle, end, finish))

    run = partial(among, 0, len(drafts))
    shapes = shapes_from_outside(drafts, run)
    return run(lambda results: with_shapes(results, shapes, "A branch's result"))


def on_axes(axes: Integers, rank: int, translate: Callable[[Ints], Value], *, ordered: bool = False) -> Value:
    """`translate(axes)`. Axes from data choose among its results for all that they could be.

    Their order matters only if they are `ordered`. It is an error if one is out of range, or is there twice.
    """
    static = [axis for axis in axes if isinstance(axis, int)]
    if len(static) == len(axes):
        return translate(static)
    count = (math.perm if ordered else math.comb)(rank, len(axes))
    if count > MAX_FORMS:
        raise UnsupportedOpError(f"Its axes depend on data, and could be {count} things. Store them in the model.")
    drafts = {}
    for candidate in (permutations if ordered else combinations)(range(rank), len(axes)):
        with suppress(ShapeError):  # these axes do not suit the operands
            drafts[candidate] = Draft(partial(lambda chosen: [translate(chosen)], candidate))
    check(bool(drafts), f"No {len(axes)} of the {rank} axes suit its operands.")
    given = wrap_negative(stack([lift(axis, I64) for axis in axes]), rank)
    table = constant(np.array(list(drafts), np.int64))
    found = table == given if ordered else reduce_sum(table[:, :, None] == given, 2)
    matches = ~reduce_sum(~found, 1)
    is_valid, failure = reduce_sum(matches), "The axes should be distinct, in range, and suit the operands."
    index = reduce_sum(where(matches, iota(len(drafts)), 0))
    (result,) = _one_of(checked(index, is_valid, failure), list(drafts.values()))
    return result if len(drafts) > 1 else checked(result, is_valid, failure)
