"""Recording loops, branches and checks from Python functions of values, which may read outer values too."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from primitives import control
from primitives.arrays import expand_dims, narrow, squeeze
from primitives.checks import check, expect_shape, same_size
from primitives.ir.builder import current_builder
from primitives.ir.graph import sizes_read_by
from primitives.ir.nesting import closed, outer_values
from primitives.ir.node import Value
from primitives.ir.types import BOOL, I64, TensorType
from primitives.ops.elementwise import cast, where
from primitives.ops.indexing import gather
from primitives.ops.movement import concat, pad, reshape
from primitives.ops.operands import lift
from primitives.ops.reductions import reduce_sum
from primitives.ops.sources import constant, dim, iota
from shape_infer import Condition, Size, maximum, minimum, symbol

#: Odd, with its bits well mixed, so that the trips' seeds of one run are far from those of the next.
_SEED_SPREAD = 0x2545F4914F6CDD1D


def loop(
    step: Callable[..., Sequence[Value]],
    length: Size,
    init: Sequence[Value],
    xs: Sequence[Value] = (),
    *,
    reverse: bool = False,
    vectorize: bool = False,
) -> tuple[Value, ...]:
    """A scan. `step(*carries, *rows)` gives the next carries and then its rows; this gives the last, and the stacks."""
    outer = current_builder()
    xs = list(xs)
    with outer.for_nested_graph() as inner:
        own = [inner.placeholder(x.type) for x in init]
        own += [inner.placeholder(TensorType(x.dtype, x.shape[1:])) for x in xs]
        trip_seed = inner.own_seed = inner.placeholder(TensorType(I64, ()))
        results = list(step(*own))
        for at, (first, following) in enumerate(zip(init, results)):
            expect_shape(following, first.shape, f"The next value of carry {at}", "as its first")
        for value in results:
            inner.check_owns(value)
    if inner.has_drawn:
        own.append(trip_seed)
        xs.append(seed_of_trip(outer.seed(), iota(length)))
    read_in_body, kept = set(sizes_read_by(inner.nodes)), []
    for requirement in inner.own_requirements:
        if read_in_body & requirement.condition.symbols:
            kept.append(requirement)
        else:  # the same in every trip
            outer.facts.require(*requirement)
    whole = outer_values(inner, results)
    body = closed(inner, [*own, *whole], results, kept)
    return control.scan(
        *init,
        *xs,
        *whole,
        body=body,
        length=length,
        carries=len(init),
        sliced=len(xs),
        reverse=reverse,
        vectorize=vectorize,
    )


def unrolled(
    step: Callable[..., Sequence[Value]], length: int, init: Sequence[Value], xs: Sequence[Value], *, reverse: bool
) -> list[Value]:
    """As `loop`, with each trip written out. There has to be at least one."""
    carries, rows = init, {}
    for trip in reversed(range(length)) if reverse else range(length):
        results = step(*carries, *(squeeze(narrow(x, 0, trip, 1), 0) for x in xs))
        carries, rows[trip] = results[: len(init)], [expand_dims(row, 0) for row in results[len(init) :]]
    return [*carries, *(concat(*column, axis=0) for column in zip(*(rows[trip] for trip in range(length))))]


def seed_of_trip(seed: Value, number: Value) -> Value:
    return seed * _SEED_SPREAD + number


def branch(
    condition: Value,
    if_true: Callable[[], Sequence[Value]],
    if_false: Callable[[], Sequence[Value]],
    *,
    speculate: bool = False,
) -> tuple[Value, ...]:
    """A cond on a bool scalar. If its value is known already, only that branch is called, with no node around it.

    The branches may give different sizes. The result's is then a formula, or for a condition on data, a read size.
    """
    outer = current_builder()
    indicator = indicator_behind(condition)
    if indicator is not None:
        low, high = outer.facts.bounds(indicator)
        if low == high:
            return tuple(if_true() if low else if_false())
    inners, results = [], []
    for function in (if_true, if_false):
        with outer.for_nested_graph() as inner:
            results.append(list(function()))
            for value in results[-1]:
                inner.check_owns(value)
        inners.append(inner)
    _expect_alike(*results)
    for name, inner, given in zip(("if_true", "if_false"), inners, results):
        read_in_branch = sizes_read_by(inner.nodes)
        for value in given:
            control.expect_outer_sizes(value, read_in_branch, name)
    shapes = [list(map(partial(_chosen_size, condition, indicator), a.shape, b.shape)) for a, b in zip(*results)]
    for inner, given in zip(inners, results):
        with inner:
            given[:] = map(with_sizes, given, shapes)
    operands = list(dict.fromkeys(x for inner, given in zip(inners, results) for x in outer_values(inner, given)))
    graphs = [closed(inner, operands, given, inner.own_requirements) for inner, given in zip(inners, results)]
    return control.cond(condition, *operands, if_true=graphs[0], if_false=graphs[1], speculate=speculate)


def _expect_alike(if_true: Sequence[Value], if_false: Sequence[Value]) -> None:
    forms = [[(value.dtype, value.ndim) for value in results] for results in (if_true, if_false)]
    first, second = (", ".join(str(value.type) for value in results) for results in (if_true, if_false))
    check(forms[0] == forms[1], f"The branches should give like dtypes and ranks, but give ({first}) and ({second}).")


def _chosen_size(condition: Value, indicator: Size | None, if_true: Size, if_false: Size) -> Size:
    if same_size(if_true, if_false):
        return if_true
    if indicator is not None:
        return if_false + indicator * (if_true - if_false)
    return size_from(where(condition, dim(if_true), dim(if_false)), maximum(maximum(if_true, if_false), 0))


def with_sizes(x: Value, shape: Sequence[Size]) -> Value:
    """x, cut or padded to the sizes of `shape`, which are its own whenever its branch is taken."""
    amounts = [0 if same_size(new, old) else new - old for new, old in zip(shape, x.shape)]
    return reshape(pad(x, [0] * x.ndim, amounts), shape)  # what this branch alone knows to be equal is spelled alike


def indicator_of(condition: Condition) -> Size:
    """The size that is 1 where `condition` holds, and 0 elsewhere."""
    indicator: Size = 0
    for left, relation, right in condition.alternatives:
        differs = minimum(maximum(left - right, 0 if relation == "<=" else right - left), 1)
        indicator = maximum(indicator, differs if relation == "!=" else 1 - differs)
    return indicator


def truth_of(condition: Condition) -> Value:
    """A condition on sizes as a bool scalar, in which `branch` can still see the sizes."""
    settled = current_builder().facts.decide(condition)
    return dim(indicator_of(condition)).astype(BOOL) if settled is None else constant(settled)


def indicator_behind(condition: Value) -> Size | None:
    """The size that is 1 where a bool scalar is true and else 0, if it is plain that sizes alone decide that."""
    node = condition.node
    source = node.operands[0].node if node is not None and node.op is cast else None
    if source is not None and source.op is dim:
        size: Size = source.attrs["size"]
        return minimum(maximum(size, -size), 1)
    return int(node.attrs["value"]) if node is not None and node.op is constant else None


def size_from(value: Value, at_most: Size | None = None) -> Size:
    """A new size, with the value of an integer scalar."""
    name = current_builder().name_for_read_size()
    control.read_size(value.astype(I64), name=name, at_most=at_most)
    return symbol(name)


def checked(x: Value, ok: Value, failure: str) -> Value:
    """x, in a run that raises `failure` unless all of `ok` is true. Where a format cannot raise, x is NaN, or 0.

    It is a gather that goes out of range, so every backend has it. The check lasts as long as the result is used.
    """
    builder = current_builder()
    with builder.at(builder.origin._replace(failure=failure)):
        has_failed = reduce_sum(~ok)
        passed = gather(constant([True]), has_failed.astype(I64).reshape(1), 0).reshape()
    is_fine = passed & ~has_failed
    # A constant 0 in place of the cast would let the `where` fold, and the check with it, if x is 0 too.
    return where(is_fine, x, lift(math.nan, x.dtype) if x.dtype.is_float else is_fine.astype(x.dtype))
