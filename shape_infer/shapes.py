"""Axes and shape functions that several ops share."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TypeAlias

from shape_infer.errors import ShapeError
from shape_infer.size import Size, exact_quotient, floor_divide, product

#: One axis, several, or None for all. Negative axes count from the end.
Axes: TypeAlias = int | Sequence[int] | None


def normalize_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise ShapeError(f"An axis should be an integer, but is {axis!r}.")
    if not -rank <= axis < rank:
        raise ShapeError(f"Axis {axis} is out of range for rank {rank}.")
    return int(axis) % rank


def normalize_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Distinct axes in rising order. An empty sequence names no axis."""
    if axes is None:
        return tuple(range(rank))
    found = sorted(normalize_axis(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes]))
    if len(set(found)) != len(found):
        raise ShapeError(f"The axes {axes} name one axis twice.")
    return tuple(found)


def window_count(extent: Size, window: Size, stride: int = 1, dilation: int = 1) -> Size:
    """How many whole windows fit along an axis."""
    return (extent - dilation * (window - 1) - 1) // stride + 1


def window_span(count: Size, window: Size, stride: int = 1, dilation: int = 1) -> Size:
    """The shortest axis that holds `count` windows."""
    return (count - 1) * stride + dilation * (window - 1) + 1


def missing_extent(shape: Sequence[Size], others: Sequence[Size]) -> Size:
    """The size that, with `others`, holds as many elements as `shape`. Common factors cancel, even if 0."""
    remaining, divisors = list(shape), []
    for size in others:
        if size in remaining:
            remaining.remove(size)
        else:
            divisors.append(size)
    total, divisor = product(remaining), product(divisors)
    quotient = exact_quotient(total, divisor)
    return floor_divide(total, divisor) if quotient is None else quotient


def inverse_order(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes a transpose by `order`."""
    return [order.index(axis) for axis in range(len(order))]
