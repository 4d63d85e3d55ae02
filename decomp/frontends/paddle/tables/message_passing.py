"""Passing messages along the edges of a graph, and pooling segments: the ops of `paddle.geometric`."""

import operator
from collections.abc import Callable

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Integer, choose
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.ops.resampling import count_at, spread_index, sum_into_rows, take_rows
from primitives import DType, Value, where
from primitives.arrays import along, expand_dims, full, larger, pad_axis, zeros
from primitives.flow import checked
from shape_infer import Size, maximum

_REDUCTIONS = {"SUM": "sum", "MEAN": "mean", "MAX": "max", "MIN": "min"}
_MESSAGES: dict[str, Callable[[Value, Value], Value]] = {"ADD": operator.add, "MUL": operator.mul}


def _flat(index: Value) -> Value:
    return index.reshape(index.size).astype(DType.I64)


def _at(x: Value, index: Value) -> Value:
    return take_rows(x, _flat(index), 0)


def _received(messages: Value, targets: Value, count: Size, reduce_op: str) -> Value:
    """What each of `count` nodes makes of its messages. One that has none gets 0."""
    reduce, targets = choose(_REDUCTIONS, reduce_op, "reduce_op"), _flat(targets)
    if reduce == "sum":
        return sum_into_rows(messages, targets, 0, count)
    blank = zeros((count, *messages.shape[1:]), messages.dtype)
    index = spread_index(targets, blank, 0)
    if reduce == "mean" and not messages.dtype.is_float:  # Paddle rounds toward zero
        return ops.trunc_divide(sum_into_rows(messages, targets, 0, count), _divisors(targets, blank))
    return ops.scatter_reduce(blank, index, messages, axis=0, reduce=reduce, include_self=False)


def _divisors(targets: Value, out: Value) -> Value:
    counts = count_at(_flat(targets), full((), True, DType.BOOL), 0, out.shape[0])
    return along(larger(counts, 1), 0, out.ndim).astype(out.dtype)


def _messages_grad(messages: Value, targets: Value, g: Value, reduce_op: str) -> Value:
    """Every message that ties for a maximum or a minimum gets the whole gradient."""
    if reduce_op == "MEAN":
        return _at(g / _divisors(targets, g), targets)
    if reduce_op == "SUM":
        return _at(g, targets)
    out = _received(messages, targets, g.shape[0], reduce_op)
    return where(messages == _at(out, targets), _at(g, targets), 0)


def _combined(a: Value, b: Value, message_op: str) -> Value:
    """The axes after the first broadcast."""
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(each, range(1, 1 + rank - each.ndim)) for each in (a, b))
    return choose(_MESSAGES, message_op, "message_op")(a, b)


def _node_count(x: Value, out_size: Integer) -> Size:
    """A size that is not positive stands for x's."""
    if isinstance(out_size, int):
        return out_size if out_size > 0 else x.shape[0]
    if isinstance(out_size, Value):
        return importer().size_of(where(out_size > 0, out_size, x.shape[0]))
    return out_size + maximum(1 - out_size, 0) * x.shape[0]


@paddle_op("send_u_recv")
def send_nodes(x: Value, sources: Value, targets: Value, out_size: Integer, *, reduce_op: str) -> Value:
    return _received(_at(x, sources), targets, _node_count(x, out_size), reduce_op)


@paddle_op("send_u_recv_grad")
def send_nodes_grad(
    x: Value, sources: Value, targets: Value, out: Value | None, counts: Value | None, g: Value, *, reduce_op: str
) -> Value:
    return sum_into_rows(_messages_grad(_at(x, sources), targets, g, reduce_op), _flat(sources), 0, x.shape[0])


@paddle_op("send_ue_recv")
def send_nodes_and_edges(
    x: Value, edges: Value, sources: Value, targets: Value, out_size: Integer, *, message_op: str, reduce_op: str
) -> Value:
    return _received(_combined(_at(x, sources), edges, message_op), targets, _node_count(x, out_size), reduce_op)


@paddle_op("send_ue_recv_grad")
def send_nodes_and_edges_grad(
    x: Value,
    edges: Value,
    sources: Value,
    targets: Value,
    out: Value | None,
    counts: Value | None,
    g: Value,
    *,
    message_op: str,
    reduce_op: str,
) -> tuple[Value, ...]:
    def messages(x: Value, edges: Value) -> Value:
        return _combined(_at(x, sources), edges, message_op)

    return pull_back(messages, [x, edges], _messages_grad(messages(x, edges), targets, g, reduce_op))


@paddle_op("send_uv", grad="x y sources targets g")
def edge_features(x: Value, y: Value, sources: Value, targets: Value, *, message_op: str) -> Value:
    return _combined(_at(x, sources), _at(y, targets), message_op)


@paddle_op("segment_pool")
def segment_pool(x: Value, segments: Value, *, pooltype: str) -> Value:
    segments = _flat(segments)
    count = ops.amax(pad_axis(segments + 1, 0, 1, 0))
    is_sorted = segments >= pad_axis(segments, 0, 1, -1)
    count = checked(count, is_sorted, "The segment ids should be in rising order, and not negative.")
    return _received(x, segments, importer().size_of(count), pooltype)


@paddle_op("segment_pool_grad")
def segment_pool_grad(x: Value, segments: Value, out: Value, counts: Value | None, g: Value, *, pooltype: str) -> Value:
    return _messages_grad(x, segments, g, pooltype)
