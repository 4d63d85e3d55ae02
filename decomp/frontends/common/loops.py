"""A program's loops. One whose trips are known while loading is unrolled, and any other becomes a `scan`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from decomp.frontends.common.branches import truth_in
from decomp.frontends.common.drafts import Draft, Finish, shapes_from_outside, with_shapes
from decomp.frontends.common.importer import importer
from decomp.frontends.common.limits import MAX_OPS, MAX_REPEATS, within
from decomp.frontends.common.lists import Stacked, extended
from decomp.frontends.common.shapes import stack, static_count
from decomp.frontends.common.table import Integer, supported
from decomp.frontends.common.trip_counts import count_trips
from primitives import TensorType, Value, concat, constant, flow, iota, where
from primitives.arrays import larger, narrow, zeros
from primitives.checks import known, simplified
from primitives.flow import branch, loop, seed_of_trip, size_from
from primitives.ir.types import I64
from primitives.ops.operands import lift
from shape_infer import Size, UnsupportedOpError, maximum, minimum, ne

#: From the trip's number and the state, to whether another trip follows, the next state, and this trip's rows.
Trip: TypeAlias = Callable[[Value, list[Any]], tuple[Value, list[Any], list[Value]]]

#: A loop with no bound runs in rounds, each twice as long as the last. No run lasts long enough to use them up.
_ROUNDS = 48
_SCALAR = TensorType(I64, ())


def repeated(
    trip: Trip,
    state: list[Any],
    limit: Integer | None,
    going: Value | None,
    *,
    has_rows: bool = False,
    most_unrolled: int = MAX_REPEATS,
) -> tuple[list[Any], list[Value]]:
    """The last state and the stacked rows of at most `limit` trips. If `going` is None, there is no condition.

    Trips are unrolled for as long as it is known that they run. The rest are a scan.
    """
    supported(limit is not None or going is not None, "A loop without end")
    static_trips = static_count(limit, "steps") if going is None and isinstance(limit, int) else 0
    going = constant(True) if going is None else truth_in(going)
    ops_before = importer().steps
    unrolled: list[list[Value]] = []
    while (goes_on := _goes_on(going, limit)) and len(unrolled) < most_unrolled:
        following, state, row = trip(constant(len(unrolled), I64), state)
        unrolled.append(row)
        if len(unrolled) == 1:  # this tells how many ops the rest will be
            within(MAX_OPS, (importer().steps - ops_before) * static_trips, "ops")
        going, limit = truth_in(following), None if limit is None else limit - 1
    stacks = list(map(stack, zip(*unrolled)))
    if goes_on is False and (unrolled or not has_rows):
        return state, stacks
    state, rest = _as_scan(lambda number, now: trip(number + len(unrolled), now), state, limit, going)
    return state, [concat(pair) for pair in zip(stacks, rest)] if unrolled else rest


def _goes_on(going: Value, limit: Integer | None) -> bool | None:
    """None if only a run can tell."""
    if not isinstance(limit, int | None):
        return None
    if limit is not None and limit <= 0:
        return False
    settled = importer().settle(going)
    return None if settled is None or settled.dtype == object else bool(settled)


def over_rows(step: Callable[..., list[Value]], init: Sequence[Value], xs: Sequence[Value]) -> list[Value]:
    """The last carries and the stacked rows that `step(*carries, *rows)` gives, on each row of the `xs`."""
    length = simplified(xs[0].shape[0])
    if isinstance(length, int) and 0 < length <= MAX_REPEATS:
        return flow.unrolled(step, length, init, xs, reverse=False)
    return _DynamicLoop(lambda _, *values: [constant(True), *step(*values)], init, length, constant(True), xs).record()


def _as_scan(trip: Trip, state: Sequence[Any], limit: Integer | None, going: Value) -> tuple[list[Any], list[Value]]:
    """As `repeated`, but never unrolled. The tensors of the state are carried, and what its lists gain are rows."""
    lists = {at: Stacked() for at, each in enumerate(state) if isinstance(each, list | Stacked)}
    carried = [at for at, each in enumerate(state) if isinstance(each, Value)]
    growing: list[int] = []

    def on_tensors(number: Value, *carries: Value) -> list[Value]:
        given = dict(zip(carried, carries)) | {at: Stacked((), mark) for at, mark in lists.items()}
        following, after, rows = trip(number, [given.get(at, each) for at, each in enumerate(state)])
        for at, each in enumerate(after):
            is_appended_to = at in lists and isinstance(each, Stacked) and each.earlier is lists[at]
            is_kept = isinstance(each, Value) if at in carried else each is state[at] and at not in lists
            supported(is_kept or is_appended_to, "In a dynamic loop, state other than tensors and lists that only grow")
        growing.extend(at for at in lists if after[at].blocks)
        gained = [concat(after[at].blocks) for at in growing]
        return [truth_in(following), *(after[at] for at in carried), *gained, *rows]

    results = iter(_DynamicLoop(on_tensors, [state[at] for at in carried], limit, going).record())
    last = list(state)
    for at in carried:
        last[at] = next(results)
    for at in growing:
        blocks = next(results)
        trips, each_trip, *shape = blocks.shape
        last[at] = extended(state[at], blocks.reshape(trips * each_trip, *shape))
    return last, list(results)


class _DynamicLoop:
    """`trip(number, *carries, *rows)` gives the condition for another trip, the next carries, and its own rows.

    It gets a row of each of `xs`, which only a loop of just `limit` trips may have.
    """

    def __init__(
        self,
        trip: Callable[..., list[Value]],
        init: Sequence[Value],
        limit: Integer | None,
        going: Value,
        xs: Sequence[Value] = (),
    ) -> None:
        self._init, self._limit, self._going, self._xs = init, limit, going, xs
        self._draws = False

        def with_seed(number: Value, seed: Value, *values: Value) -> list[Value]:
            importer().own_seed = seed
            results = trip(number, *values)
            self._draws = importer().has_drawn
            return results

        row_types = [TensorType(x.dtype, x.shape[1:]) for x in xs]
        self._body = Draft(with_seed, [_SCALAR, _SCALAR, *(x.type for x in init), *row_types])
        self._seed = importer().seed() if self._draws else constant(0, I64)
        self._starts = going if limit is None else going & (lift(limit, I64) > 0)
        self._row_types = self._body.types[1 + len(init) :]
        self._check_carries()
        self._row_shapes = shapes_from_outside([self._body], self._first_rows, skip=1 + len(init))

    def _check_carries(self) -> None:
        for first, following in zip(self._init, self._body.types[1:]):
            changes = first.ndim != following.ndim or any(map(known, map(ne, first.shape, following.shape)))
            if changes or first.dtype is not following.dtype:
                raise UnsupportedOpError(
                    f"A dynamic loop keeps the type of what it carries, but {first.type} becomes {following}. "
                    "Carry a tensor of the final size, or make the number of trips a constant."
                )

    def record(self) -> list[Value]:
        """The last carries and the stacked rows, by the simplest scan that will do."""
        trips, limit = count_trips(self._body, self._going, self._init), self._limit
        if isinstance(limit, int) and limit >= 2**62:  # as programs write "no limit"
            limit = None
        bounds = [maximum(each, 0) for each in (trips.at_most, limit) if isinstance(each, Size)]
        most = simplified(reduce(minimum, bounds)) if bounds else None
        if trips.never_breaks and isinstance(limit, Value):
            wanted = larger(limit, 0) if most is None else where(limit < most, larger(limit, 0), most)
            return self._counted(size_from(where(self._going, wanted, 0), most))
        if trips.never_breaks:
            supported(most is not None, "A loop without end")
        if trips.never_breaks and trips.starts and most is not None:
            return self._counted(most)
        if most is None or (isinstance(most, int) and most > MAX_REPEATS):
            return self._unbounded()
        return self._bounded(most)

    def _trip(self, number: Value, values: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        going, *results = self._body(number, seed_of_trip(self._seed, number), *values)
        shapes = [x.shape for x in self._init]
        following = with_shapes(results[: len(shapes)], shapes, "What a dynamic loop carries", "as at first")
        return going, following, results[len(shapes) :]

    def _alike(self, rows: Sequence[Value]) -> list[Value]:
        return with_shapes(rows, self._row_shapes, "What a trip gives", "as in the first")

    def _first_rows(self, finish: Finish) -> Sequence[Value]:
        return branch(
            self._starts,
            lambda: finish(self._trip(constant(0, I64), [*self._init, *(x[0] for x in self._xs)])[2]),
            lambda: finish([zeros([0] * type.ndim, type.dtype) for type in self._row_types]),
        )

    def _counted(self, count: Size) -> list[Value]:
        def step(*values: Value) -> list[Value]:
            _, following, rows = self._trip(values[-1], values[:-1])
            return [*following, *self._alike(rows)]

        return list(loop(step, count, self._init, [*self._xs, iota(count)]))

    def _trip_if_going(self, going: Value, done: Value, *carries: Value, with_rows: bool) -> Sequence[Value]:
        """A trip of a scan that may be longer than the loop. `done` counts the real ones."""

        def real() -> list[Value]:
            goes_on, following, rows = self._trip(done, carries)
            goes_on = goes_on if self._limit is None else goes_on & (done + 1 < self._limit)
            return [goes_on, done + 1, *following, *(self._alike(rows) if with_rows else ())]

        def idle() -> list[Value]:
            rows = [zeros(shape, type.dtype) for shape, type in zip(self._row_shapes, self._row_types) if with_rows]
            return [going, done, *carries, *rows]

        return branch(going, real, idle)

    def _bounded(self, most: Size) -> list[Value]:
        first = [self._starts, constant(0, I64), *self._init]
        _, done, *results = loop(partial(self._trip_if_going, with_rows=True), most, first)
        if not self._row_types:
            return results
        count, split = size_from(done, most), len(self._init)
        return [*results[:split], *(narrow(rows, 0, 0, count) for rows in results[split:])]

    def _unbounded(self) -> list[Value]:
        """Rows need their number beforehand, so a loop that has them runs twice."""

        def one_round(*values: Value) -> Sequence[Value]:
            going, *_, length = values
            return loop(partial(self._trip_if_going, with_rows=False), size_from(where(going, length, 0)), values[:-1])

        first = [self._starts, constant(0, I64), *self._init]
        _, done, *carries = loop(one_round, _ROUNDS, first, [constant(2 ** np.arange(_ROUNDS), I64)])
        return self._counted(size_from(done)) if self._row_types else carries
