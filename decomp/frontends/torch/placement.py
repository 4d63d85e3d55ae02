"""Where eager would put a traced tensor's elements in memory, at every size."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from decomp.frontends.torch.sizes.guards import Comparison, Guards, Junction, Question
from decomp.frontends.torch.storage import Storage, View
from primitives.subscripts import from_either_end, slice_range
from shape_infer import Shape, Size, product

aten = torch.ops.aten

#: At most this many gaps in a tensor's memory are looked at, when one is enough to force a copy.
_MOST_GAPS = 2


class Placement(NamedTuple):
    shape: Shape
    strides: Sequence[Size]
    offset: Size


class Part(NamedTuple):
    """Every `step`th position along an axis, from `start` on."""

    axis: int
    start: Size
    step: int = 1


def placement_of(guards: Guards, home: Storage, views: Sequence[View]) -> Placement | None:
    """None where it is not known."""
    if home.value is None or home.order is None:
        return None
    shape, order = home.value.shape[: len(home.order)], home.order
    strides = [product(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
    placement = Placement(shape, strides, 0)
    for view in views:
        placement = _viewed(guards, placement, view)
    return placement


def part_taken(view: View) -> Part | None:
    """What a view keeps of its base, if it cuts along one axis."""
    if view.call is None:
        return None
    kind, (base, *arguments) = view.call.op.overloadpacket, view.call.plain_arguments()
    if kind is aten.slice:
        axis, start, stop, step = arguments
        return Part(axis % base.ndim, slice_range(start, stop, step, base.shape[axis])[0], step)
    if kind is aten.select:
        axis, index = arguments
        return Part(axis % base.ndim, from_either_end(index, base.shape[axis]))
    if kind is aten.unbind:
        return Part(arguments[0] % base.ndim, view.position)
    if kind in (aten.split, aten.split_with_sizes):
        lengths, axis = arguments
        start = sum(lengths[: view.position]) if kind is aten.split_with_sizes else lengths * view.position
        return Part(axis % base.ndim, start)
    return None


def shape_of(view: View) -> Shape:
    assert view.call is not None
    result = view.call.translate()[view.position]
    assert result is not None
    return result.shape


def _viewed(guards: Guards, base: Placement, view: View) -> Placement:
    if view.call is None:
        return base if view.geometry is None else Placement(*view.geometry)
    kind, arguments = view.call.op.overloadpacket, view.call.plain_arguments()[1:]
    if kind is aten.view_as_real:
        return Placement((*base.shape, 2), [*(2 * stride for stride in base.strides), 1], 2 * base.offset)
    if kind is aten.view_as_complex:
        return Placement(base.shape[:-1], [stride // 2 for stride in base.strides[:-1]], base.offset // 2)
    shape, strides, offset = shape_of(view), list(base.strides), base.offset
    if (part := part_taken(view)) is not None:
        offset += part.start * strides[part.axis]
        strides[part.axis] *= part.step
        if len(shape) < len(strides):
            del strides[part.axis]
    elif kind in (aten.t, aten.transpose) and strides:
        first, second = arguments or (0, -1)
        strides[first], strides[second] = strides[second], strides[first]
    elif kind is aten.permute:
        strides = [strides[axis] for axis in arguments[0]]
    elif kind is aten.expand:
        added = len(shape) - len(strides)
        kept = [
            stride if guards.facts.same(old, new) else 0 for stride, old, new in zip(strides, base.shape, shape[added:])
        ]
        strides = [*[0] * added, *kept]
    elif kind is aten.unfold and strides:
        axis, _, step = arguments
        strides.append(strides[axis])
        strides[axis % len(base.shape)] *= step
    elif kind is aten.diagonal:
        shift, first, second = arguments[0], *(axis % len(strides) for axis in arguments[1:])
        offset += shift * strides[second] if shift >= 0 else -shift * strides[first]
        others = [stride for axis, stride in enumerate(strides) if axis not in (first, second)]
        strides = [*others, strides[first] + strides[second]]
    else:
        strides = _reshaped_strides(guards, base, shape)
    return Placement(shape, strides, offset)


def _reshaped_strides(guards: Guards, base: Placement, shape: Shape) -> list[Size]:
    """An axis has the stride of the base's axis that starts where it does, or else goes on from the next axis."""
    starts = [
        (product(base.shape[axis + 1 :]), base.strides[axis]) for axis, size in enumerate(base.shape) if size != 1
    ]
    strides: list[Size] = []
    step: Size = 1
    for axis in reversed(range(len(shape))):
        step = next(
            (stride for inside, stride in starts if guards.facts.same(inside, product(shape[axis + 1 :]))), step
        )
        strides.insert(0, step)
        step = step * shape[axis]
    return strides


def is_contiguous(guards: Guards, placement: Placement, order: Sequence[int]) -> Question:
    """Whether the elements fill their memory, with the axes in this order."""
    shape, strides = (tuple(each[axis] for axis in order) for each in placement[:2])
    ends_in_unit_steps = Placement((*shape, 2), [*(2 * stride for stride in strides), 1], 0)
    return can_be_viewed_as(guards, ends_in_unit_steps, ())


def can_be_viewed_as(guards: Guards, placement: Placement, shape: Shape) -> Question:
    """Whether every gap in memory between two neighbouring axes falls between two axes of `shape`.

    Axes of size 1 do not count, so any two axes may be neighbours at some sizes.
    """
    sizes, strides, _ = placement
    harmless = []
    for outer, inner in itertools.combinations(range(len(sizes)), 2):
        reasons = [
            Comparison("eq", strides[outer], strides[inner] * product(sizes[outer + 1 : inner + 1])),
            *(Comparison("eq", sizes[axis], 1) for axis in (outer, inner)),
            *(Comparison("gt", size, 1) for size in sizes[outer + 1 : inner]),
            *(Comparison("eq", product(sizes[inner:]), product(shape[axis:])) for axis in range(1, len(shape))),
        ]
        answers = list(map(guards.decide, reasons))
        if True not in answers:
            harmless.append(Junction("any", tuple(each for each, known in zip(reasons, answers) if known is None)))
    harmless.sort(key=guards.holds_at_example)
    is_view = all(map(guards.holds_at_example, harmless))
    return Junction("all", tuple(harmless if is_view else harmless[:_MOST_GAPS]))
