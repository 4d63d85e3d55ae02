"""Which of equal elements `topk`, `kthvalue` and `median` take.

Paddle's CPU kernels call `std::nth_element`, and then sort what lies before the element that it found. In libstdc++
that is a quickselect, which partitions a range until three elements are left, and an insertion sort, which is stable.
So we partition alike, all rows at once, and then sort stably.

Long rows are only sorted: they would take many rounds, and libstdc++ sorts more than 16 elements in no stable way.
"""

from collections.abc import Callable

from decomp import ops
from primitives import Value, argsort, broadcast, cumsum, gather, stop_gradient, where
from primitives.arrays import flip, full, isnan, move_axis, narrow, pad_axis, positions
from primitives.checks import known
from primitives.ir.types import I64
from primitives.ops.operands import lift
from shape_infer import Size, le, lt, normalize_axis

_LONGEST_ROW = 32
#: A range of this many elements is partitioned no further.
_SHORTEST_RANGE = 3

Comparison = Callable[[Value, Value], Value]


def selected(
    find: Callable[[Value], tuple[Value, Value]],
    x: Value,
    axis: int,
    rank: Size | Value,
    *,
    largest: bool = False,
    is_sorted: bool = True,
) -> tuple[Value, Value]:
    """What a stable `find` gives along `axis`, with equal elements as Paddle's search for that `rank` leaves them.

    Unless `is_sorted`, the elements that precede the one of that rank stay where the search has put them.
    """
    axis = normalize_axis(axis, x.ndim)
    if known(le(x.shape[axis], _SHORTEST_RANGE)) or known(lt(_LONGEST_ROW, x.shape[axis])):
        return find(x)
    rows = move_axis(stop_gradient(x), axis, -1)
    searched = _quickselect(rows, lift(rank, I64), _is_above if largest else _is_below)
    order, is_unsettled = (move_axis(each, -1, axis) for each in searched)
    _, places = find(gather(x, order, axis))
    if not is_sorted:
        places = where(narrow(is_unsettled, axis, 0, places.shape[axis]), places, positions(places.shape, axis))
    indices = gather(order, places, axis)
    return gather(x, indices, axis), indices


def _is_below(a: Value, b: Value) -> Value:
    return (a < b) | (isnan(b) & ~isnan(a))


def _is_above(a: Value, b: Value) -> Value:
    return _is_below(b, a)


def _at(rows: Value, places: Value) -> Value:
    return gather(rows, places, rows.ndim - 1)


def _quickselect(rows: Value, rank: Value, precedes: Comparison) -> tuple[Value, Value]:
    """The order of each row after the partitions, and whether each place is in the range that is left to sort."""
    length = rows.shape[-1]
    width = length if isinstance(length, int) else _LONGEST_ROW
    keys = pad_axis(rows, -1, 0, width - length)
    is_short = lift(length, I64) <= _LONGEST_ROW
    order = place = broadcast(positions(keys.shape, -1), keys.shape)
    start, stop = (full((*rows.shape[:-1], 1), bound, I64) for bound in (0, length))
    # After about this many rounds libstdc++ turns to a heap, which we do not follow.
    for _ in range(min(width - _SHORTEST_RANGE, 2 * (width.bit_length() - 1))):
        is_open = is_short & (stop - start > _SHORTEST_RANGE)
        # A range that is done stands in as one of a single element, in which nothing moves.
        order, cut = _partition(keys, order, start, where(is_open, stop, start + 1), precedes)
        start, stop = where(is_open & (cut <= rank), cut, start), where(is_open & (cut > rank), cut, stop)
    moves = pad_axis(order - place, -1, 0, length - width)
    place = positions(rows.shape, -1)
    return place + moves, (place >= start) & (place < stop)


def _partition(keys: Value, order: Value, start: Value, stop: Value, precedes: Comparison) -> tuple[Value, Value]:
    """Hoare's partition of a range of each row: the new order, and where the upper part starts.

    The pivot moves to the start. Two pointers then walk towards each other, halt at elements that may lie on the other
    side, and swap those. So the n-th halts from the left and from the right are swapped, unless they have crossed.
    """
    place, last_axis = positions(order.shape, -1), order.ndim - 1
    chosen = _pivot_place(_at(keys, order), start, stop, precedes)
    order = _at(order, where(place == start, chosen, where(place == chosen, start, place)))
    keys = _at(keys, order)
    pivot, is_inside = _at(keys, start), (place > start) & (place < stop)
    halts_left, halts_right = is_inside & ~precedes(keys, pivot), is_inside & ~precedes(pivot, keys)
    lefts_before, rights_after = _count_before(halts_left), flip(_count_before(flip(halts_right, -1)), -1)
    goes_up, goes_down = halts_left & (lefts_before < rights_after), halts_right & (rights_after < lefts_before)
    nth_left = argsort((~halts_left).astype(I64), last_axis)
    nth_right = argsort(where(halts_right, -place, 1), last_axis)
    partner = where(goes_up, _at(nth_right, lefts_before), where(goes_down, _at(nth_left, rights_after), place))
    cut = ops.amin(where((halts_left & ~goes_up) | goes_down, place, stop), axis=-1, keepdim=True)
    return _at(order, partner), cut


def _pivot_place(keys: Value, start: Value, stop: Value, precedes: Comparison) -> Value:
    """Where the median of a range's second, middle and last elements is."""
    second, middle, last = where(stop > start + 1, start + 1, start), (start + stop) // 2, stop - 1
    a, b, c = (_at(keys, each) for each in (second, middle, last))
    if_rising = where(precedes(b, c), middle, where(precedes(a, c), last, second))
    otherwise = where(precedes(a, c), second, where(precedes(b, c), last, middle))
    return where(precedes(a, b), if_rising, otherwise)


def _count_before(flags: Value) -> Value:
    ones = flags.astype(I64)
    return cumsum(ones, flags.ndim - 1) - ones
