"""Results that are a view at some sizes and a copy at others, as those of `reshape` and `contiguous` are.

Capture follows the example, and notes a doubt. Tensors that may share memory form a tree, with doubts on some of its
edges. A doubt matters once one tensor is written and another is read, with that doubt on the path between them: only
then does the graph require that the sizes choose as the example's did.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from decomp.foreign.torch_internals import running_autograd_node
from decomp.frontends.torch.origins import calling_line
from decomp.frontends.torch.placement import Placement, part_taken, placement_of, shape_of
from decomp.frontends.torch.sizes.guards import Guards, Question, negation
from decomp.frontends.torch.storage import REINTERPRETATIONS, RESHAPES, Storage, View
from decomp.frontends.torch.tensor import TracedTensor
from shape_infer import Size, Sym, UnsupportedOpError, le

aten = torch.ops.aten


@dataclass(eq=False)
class Doubt:
    call: str
    line: str
    is_view: bool
    #: From where the operand lies, to whether the result is a view of it.
    question: Callable[[Placement], Question]
    placement: Callable[[], Placement | None]
    is_settled: bool = False

    def require(self, guards: Guards) -> None:
        self.is_settled = True
        chosen = "a view" if self.is_view else "a copy"
        reason = f"{self.call} at {self.line} gave {chosen} for the example, and a later write depends on that."
        reason += " Use clone() for a copy, or write to the original."
        placement = self.placement()
        question = None if placement is None else self.question(placement)
        if question is None or guards.holds_at_example(question) != self.is_view:
            raise UnsupportedOpError(f"{reason} Whether other sizes give {chosen} is not known.")
        guards.require(question if self.is_view else negation(question), reason)


class _Cut(NamedTuple):
    axis: int
    start: Size
    end: Size


class Relatives:
    """The doubts among tensors that may share memory, and the writes that came after them."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.doubts: list[Doubt] = []
        #: For each path that was written, by its last view: the path, and how many doubts there were by then.
        self._writes: dict[int, tuple[list[View], int]] = {}

    def note_write(self, path: list[View]) -> None:
        self._writes[id(path[-1]) if path else 0] = path, len(self.doubts)

    def note_read(self, path: list[View]) -> None:
        # Autograd refuses to read what it saved if that was written, so a backward pass gives no other result.
        if not self._writes or running_autograd_node() is not None or all(each.is_settled for each in self.doubts):
            return
        for written, count in self._writes.values():
            shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], zip(path, written)))
            between = [view.doubt for view in (*path[shared:], *written[shared:]) if view.doubt is not None]
            open_doubts = [each for each in between if not each.is_settled and self.doubts.index(each) < count]
            if open_doubts and not self._are_apart(path[shared:], written[shared:]):
                for doubt in open_doubts:
                    doubt.require(self.guards)

    def _are_apart(self, first: Sequence[View], second: Sequence[View]) -> bool:
        """Whether two chains of views of one tensor start by taking different parts of an axis."""
        a, b = self._first_cut(first), self._first_cut(second)
        if a is None or b is None or a.axis != b.axis:
            return False
        return any(self.guards.facts.decide(le(left.end, right.start)) for left, right in ((a, b), (b, a)))

    def _first_cut(self, views: Sequence[View]) -> _Cut | None:
        for view in views:
            if view.call is None and view.geometry is None:
                continue
            if view.call is None or (part := part_taken(view)) is None:
                return None
            shape, whole = shape_of(view), view.call.args[0].shape
            if shape != whole:
                length = shape[part.axis] if len(shape) == len(whole) else 1
                return _Cut(part.axis, part.start, part.start + (length - 1) * part.step + 1)
        return None


def is_in_doubt(x: Tensor) -> bool:
    """Whether the way in which `x` lies in memory may change with the sizes."""
    x = torch.func.debug_unwrap(x)
    if not isinstance(x, TracedTensor) or x.home.value is None:
        return False
    is_dynamic = any(isinstance(size, Sym) for size in (*x.sizes, *x.home.value.shape))
    return is_dynamic and not _is_row_major(x.home, x.views)


def _is_row_major(home: Storage, views: Sequence[View]) -> bool:
    moves = (
        view.call.op.overloadpacket not in RESHAPES | REINTERPRETATIONS if view.call else view.geometry
        for view in views
    )
    return home.order is not None and home.order == sorted(home.order) and not any(moves)


def forget_unsure_order(result: TracedTensor, operands: Sequence[TracedTensor]) -> None:
    """An elementwise result has its operands' order in memory, which an axis that is 1 in the example does not show."""
    if any(isinstance(size, Sym) and extent == 1 for size, extent in zip(result.sizes, result.example.shape)):
        kinds = {view.call.op.overloadpacket for x in operands for view in x.views if view.call is not None}
        are_in_order = all(x.home.order is not None and x.home.order == sorted(x.home.order) for x in operands)
        if not are_in_order or not kinds.isdisjoint((aten.t, aten.transpose, aten.permute)):
            result.home.order = None


def note_doubt(call: str, x: Tensor, result: Tensor, question: Callable[[Guards, Placement], Question]) -> None:
    """`result` is a new tensor, which is a view of `x` at the sizes where `question` holds, and otherwise a copy."""
    source, made = torch.func.debug_unwrap(x), torch.func.debug_unwrap(result)
    if not (isinstance(source, TracedTensor) and isinstance(made, TracedTensor)):
        return
    guards, home = source.recorder.guards, source.home
    mapped = source.dim() - x.dim()  # axes that vmap hides, and `question` knows nothing of
    placement = partial(placement_of, guards, home, source.views) if not mapped else lambda: None
    doubt = Doubt(call, calling_line(), made.home is home, partial(question, guards), placement)
    mark = View(lambda base: base, lambda base, new: new, doubt=doubt)
    home.relatives = home.relatives or Relatives(guards)
    home.relatives.doubts.append(doubt)
    if doubt.is_view:
        made.views = (*made.views, mark)
    else:
        made.home.relatives, made.home.lineage = home.relatives, (*home.lineage, *source.views, mark)
