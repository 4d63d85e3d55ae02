"""Ops that select: the size of their results comes from data."""

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.indexing import coordinates
from decomp.frontends.common.table import Integer
from decomp.frontends.onnx.table import onnx_op
from primitives import Value, argsort, broadcast, cast, concat, flow, gather, reduce_sum, reshape, where
from primitives.arrays import full, larger, move_axis, pad_axis, smaller
from primitives.checks import check, expect_shape
from primitives.ir.types import BOOL, I64
from primitives.ops.operands import lift
from shape_infer import normalize_axis


@onnx_op("NonZero", means=ops.nonzero_static)
def nonzero(x: Value) -> Value:
    """Exporters write `arange(n)` as the NonZero of n ones, whose size need not be read."""
    source = x
    while source.node is not None and source.node.op in (broadcast, cast, reshape):
        source = source.node.operands[0]
    element = importer().peek_constant(source) if source.size == 1 else None
    is_full = element is not None and element.item() == 1
    return (ops.nonzero_static(x, size=x.size) if is_full else ops.nonzero(x)).T


@onnx_op("Compress", means=ops.masked_select_static)
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The condition may be shorter than the axis, or longer."""
    check(condition.ndim == 1, f"condition should be a vector, but is {condition.type}.")
    if axis is None:
        x, axis = x.reshape(x.size), 0
    missing = x.shape[normalize_axis(axis, x.ndim)] - condition.size
    return ops.masked_select(x, pad_axis(condition, 0, 0, missing, False), axis=axis)


@onnx_op("Unique", means=ops.unique_static)
def unique(x: Value, *, sorted: bool, axis: int | None = None) -> tuple[Value, ...]:
    values, inverse, counts, first = ops.unique(x, axis=axis)
    inverse = inverse.reshape(inverse.size)
    if sorted:
        return values, first, inverse, counts
    order = argsort(first, 0)
    values = ops.index_select(values, order, axis=axis or 0)
    return values, gather(first, order, 0), gather(argsort(order, 0), inverse, 0), gather(counts, order, 0)


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Integer | None,
    overlap: Value | None,
    least_score: Value | None,
    *,
    center_point_box: bool,
) -> Value:
    """Each trip takes the best box that is left, for every image and class, and drops those that it overlaps."""
    check(scores.ndim == 3, f"scores should have three axes, but is {scores.type}.")
    batch, classes, count = scores.shape
    expect_shape(boxes, (batch, count, 4), "boxes")
    is_candidate = full(scores.shape, True, BOOL) if least_score is None else scores > least_score.reshape()
    # One more box comes last, and is taken when no other is left.
    order = pad_axis(ops.sort(scores, axis=2, descending=True)[1] - count, 2, 0, 1) + count
    low, high = _corners(pad_axis(boxes, 1, 0, 1), center_point_box)
    area = _area(high - low)
    most_overlap = 0.0 if overlap is None else overlap.reshape()
    rank = argsort(order, 2)

    def take_best(is_left: Value) -> list[Value]:
        best_rank = ops.amin(where(is_left, rank, count), axis=2, keepdim=True)
        best = gather(order, best_rank, 2)
        best_low, best_high = (gather(x, broadcast(best, (batch, classes, 2)), 1)[:, :, None] for x in (low, high))
        shared = _area(larger(smaller(high[:, None], best_high) - larger(low[:, None], best_low), 0))
        union = area[:, None] + gather(area, best[:, :, 0], 1)[:, :, None] - shared
        is_dropped = (shared / union > most_overlap) | (rank == best_rank)
        return [is_left & ~is_dropped, where(best_rank < count, best, -1)[:, :, 0]]

    most = ops.amax(pad_axis(reduce_sum(is_candidate.astype(I64), 2).reshape(batch * classes), 0, 0, 1))
    trips = flow.size_from(larger(smaller(most, lift(0 if limit is None else limit, I64)), 0), count)
    _, taken = flow.loop(take_best, trips, [pad_axis(is_candidate, 2, 0, 1, False)])
    taken = move_axis(taken, 0, 2)
    places = ops.nonzero(taken >= 0)
    return concat([places[:, :2], ops.index(taken, *coordinates(places))[:, None]], axis=1)


def _corners(boxes: Value, are_centred: bool) -> tuple[Value, Value]:
    first, second = boxes[:, :, :2], boxes[:, :, 2:]
    return (first - second / 2, first + second / 2) if are_centred else (smaller(first, second), larger(first, second))


def _area(sides: Value) -> Value:
    return sides[..., 0] * sides[..., 1]
