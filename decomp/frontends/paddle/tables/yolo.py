"""The loss of a YOLOv3 head. A box is its centre and its size, as shares of the image, along a last axis of four."""

from typing import NamedTuple

import numpy as np

from decomp import ops
from decomp.frontends.common.shapes import size_vector, stack
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.scattering import last_writers, written_by
from primitives import (
    DType,
    Value,
    broadcast,
    constant,
    exp,
    gather,
    iota,
    log,
    reduce_sum,
    stop_gradient,
    where,
)
from primitives.arrays import full, larger, move_axis, pad_axis, positions, smaller
from primitives.checks import expect_shape
from primitives.ops.operands import lift
from shape_infer import product


def _overlap(centre: Value, size: Value, other_centre: Value, other_size: Value) -> Value:
    """Intersection over union."""
    low = larger(centre - size / 2, other_centre - other_size / 2)
    high = smaller(centre + size / 2, other_centre + other_size / 2)
    shared, area, other_area = (each[..., 0] * each[..., 1] for each in (larger(high - low, 0), size, other_size))
    return shared / (area + other_area - shared)


def _cross_entropy(logits: Value, target: Value) -> Value:
    return ops.binary_cross_entropy_with_logits(logits, broadcast(target, logits.shape), reduction="none")


class _Truth(NamedTuple):
    """The true boxes, `[batch, boxes, ...]`. Those without a size only fill their row."""

    centres: Value
    sizes: Value
    is_real: Value


def _best_overlaps(predictions: Value, priors: Value, truth: _Truth, scale_x_y: float) -> Value:
    """For `[batch, anchors, rows, columns, fields]`, how well each overlaps some true box, in a row for each image."""
    batch, *grid, _ = predictions.shape
    corners = stack([broadcast(positions(grid, axis), grid) for axis in (2, 1)], -1).astype(predictions.dtype)
    offsets = ops.sigmoid(predictions[..., :2]) * scale_x_y - 0.5 * (scale_x_y - 1)
    centres = (corners + offsets) / lift(grid[1], predictions.dtype)
    sizes = exp(predictions[..., 2:4]) * priors[:, None, None]
    centres, sizes = (each.reshape(batch, product(grid), 1, 2) for each in (centres, sizes))
    overlaps = _overlap(centres, sizes, truth.centres[:, None], truth.sizes[:, None])
    return ops.amax(pad_axis(where(truth.is_real[:, None], overlaps, 0), 2, 0, 1), axis=2)


def _placing_losses(chosen: Value, truth: _Truth, offsets: Value, priors: Value) -> Value:
    """For the centre within its cell, and the size against its anchor. Small boxes count for more."""
    errors = chosen[..., 2:4] - log(where(truth.is_real[..., None], truth.sizes, 1) / priors)
    losses = _cross_entropy(chosen[..., :2], offsets) + where(errors > 0, errors, -errors)
    return reduce_sum(losses, 2) * (2 - truth.sizes[..., 0] * truth.sizes[..., 1])


def _class_losses(logits: Value, labels: Value, classes: int, is_smoothed: bool) -> Value:
    doubt = min(1 / classes, 1 / 40) if is_smoothed else 0
    is_right = labels.astype(DType.I64)[..., None] == iota(classes)
    return reduce_sum(_cross_entropy(logits, where(is_right, full((), 1 - doubt, logits.dtype), doubt)), 2)


def _object_losses(logits: Value, scores: Value) -> Value:
    """A score is 0 where there is no object, and -1 where a claim of one is excused."""
    return where(scores > 1e-5, -scores * ops.log_sigmoid(logits), where(scores > -0.5, -ops.log_sigmoid(-logits), 0))


@paddle_op("yolo_loss", grad="x boxes labels scores _ _ g")
def yolo_loss(
    x: Value,
    boxes: Value,
    labels: Value,
    scores: Value | None,
    *,
    anchors: Ints,
    anchor_mask: Ints,
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
) -> Value:
    """Each true box is the task of one prediction: that of its cell, with the anchor nearest to it in size.

    A prediction that has no task, but overlaps some true box well, is not blamed for claiming an object.
    """
    batch, _, height, width = x.shape
    fields, count, side = 5 + class_num, len(anchor_mask) * height * width, lift(height, x.dtype)
    expect_shape(x, (batch, len(anchor_mask) * fields, height, width), "x", "a prediction for each anchor")
    expect_shape(boxes, (batch, boxes.shape[1], 4), "gt_box")
    boxes = stop_gradient(boxes)
    truth = _Truth(boxes[..., :2], boxes[..., 2:], ops.all(boxes[..., 2:] >= 1e-6, axis=-1))
    scores = full(boxes.shape[:2], 1, x.dtype) if scores is None else stop_gradient(scores)
    priors = constant(np.reshape(anchors, (-1, 2)), x.dtype) / (downsample_ratio * side)
    predictions = move_axis(x.reshape(batch, len(anchor_mask), fields, height, width), 2, -1)
    own_priors = ops.index_select(priors, constant(np.array(anchor_mask, np.int64)), axis=0)
    is_excused = _best_overlaps(predictions, own_priors, truth, scale_x_y) > ignore_thresh
    predictions = predictions.reshape(batch, count, fields)

    # A box whose anchor belongs to another head points at one more prediction, after the last.
    origin = full((), 0, x.dtype)
    nearest = ops.argmax(_overlap(origin, truth.sizes[:, :, None], origin, priors), axis=2)
    slots = [anchor_mask.index(each) if each in anchor_mask else -1 for each in range(len(anchors) // 2)]
    slot = ops.index_select(constant(np.array(slots, np.int64)), nearest, axis=0)
    cell = (truth.centres * size_vector([width, height]).astype(x.dtype)).astype(DType.I64)
    is_matched = truth.is_real & (slot >= 0)
    task = where(is_matched, (slot * height + cell[..., 1]) * width + cell[..., 0], count)

    # Of the boxes that share a prediction, only the last gives it a gradient and its score.
    writers = last_writers(task, 1, count + 1)
    is_last = gather(writers, task, 1) == iota(boxes.shape[1]) + 1
    chosen = ops.index(pad_axis(predictions, 1, 0, 1), iota(batch)[:, None], task)
    chosen = where(is_last[..., None], chosen, stop_gradient(chosen))
    writers = writers[:, :count]
    claims = where(writers > 0, written_by(writers, scores, 1), -is_excused.astype(x.dtype))

    offsets = truth.centres * side - cell.astype(x.dtype)
    of_boxes = _placing_losses(chosen, truth, offsets, ops.index_select(priors, nearest, axis=0))
    of_boxes = scores * (of_boxes + _class_losses(chosen[..., 5:], labels, class_num, use_label_smooth))
    return reduce_sum(where(is_matched, of_boxes, 0), 1) + reduce_sum(_object_losses(predictions[..., 4], claims), 1)
