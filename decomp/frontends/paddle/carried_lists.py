"""Lists that a dynamic loop reads and writes by position, as `paddle.nn.RNN` does with its states.

A scan can only append to a list. So the loop also carries the list's length, and its last item if the body reads it.
A write has to be at that length and a read just before it, which is checked in the run.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from decomp.frontends.common import lists
from decomp.frontends.common.lists import Stacked
from decomp.frontends.common.table import supported
from primitives import Value
from primitives.flow import checked
from primitives.ir.types import I64
from primitives.ops.operands import lift


@dataclass(frozen=True, eq=False, kw_only=True)
class CarriedList(Stacked):
    #: Of the whole list, as Paddle has it: `i64[1]`.
    length: Value
    last: Value | None

    def written(self, x: Value, position: Value) -> "CarriedList":
        if position is not self.length:
            failure = "A dynamic loop may write to a list only at its length."
            x = checked(x, position.astype(I64) == self.length, failure)
        grown = lists.extended(self, x[None])
        return CarriedList(grown.blocks, self.earlier, length=self.length + 1, last=x)

    def read(self, position: Value) -> Value:
        supported(self.last is not None, "Reading a list that a dynamic loop is the first to write to")
        assert self.last is not None
        is_last = (position == -1) | (position == self.length - 1)
        return checked(self.last, is_last, "A dynamic loop may read only the last item of a list that it carries.")


class ListEnds:
    """Between a loop's state, and the same with the lengths and last items of its lists after it."""

    def __init__(self, state: Sequence[Any], read: Collection[int]) -> None:
        """`read` has the positions in the state of the lists that the body reads."""
        self._lists = [at for at, each in enumerate(state) if isinstance(each, list | Stacked)]
        self._read = [at for at in self._lists if at in read and _has_last(state[at])]

    def added(self, state: Sequence[Any]) -> list[Any]:
        return [*state, *(length_of(state[at]) for at in self._lists), *(_last(state[at]) for at in self._read)]

    def removed(self, extended: Sequence[Any]) -> list[Any]:
        count = len(extended) - len(self._lists) - len(self._read)
        state, ends = list(extended[:count]), extended[count:]
        lasts = dict(zip(self._read, ends[len(self._lists) :]))
        for at, length in zip(self._lists, ends):
            if isinstance(items := state[at], Stacked) and items.earlier is not None:
                state[at] = CarriedList(items.blocks, items.earlier, length=length, last=lasts.get(at))
        return state


def _has_last(items: Any) -> bool:
    return items.last is not None if isinstance(items, CarriedList) else items != []


def length_of(items: Any) -> Value:
    return items.length if isinstance(items, CarriedList) else lift(lists.length_of(items), I64).reshape(1)


def _last(items: Any) -> Value | None:
    return items.last if isinstance(items, CarriedList) else lists.item_at(items, -1)
