"""The loss of a YOLOv3 head. A box is its centre and its size, as shares of the image, along a last axis of four."""

import numpy as np

from decomp import ops
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.scattering import last_writers, written_by
from primitives import (
    DType,
    Value,
    broadcast,
    concat,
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


def _overlap(centre: Value, size: Value, other_centre: Value, other_size: Value) -> Value:
    """Intersection over union."""
    low = larger(centre - size / 2, other_centre - other_size / 2)
    high = smaller(centre + size / 2, other_centre + other_size / 2)
    shared, area, other_area = (each[..., 0] * each[..., 1] for each in (larger(high - low, 0), size, other_size))
    return shared / (area + other_area - shared)


def _cross_entropy(logits: Value, target: Value) -> Value:
    return ops.binary_cross_entropy_with_logits(logits, broadcast(target, logits.shape), reduction="none")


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
    """Each true box is the task of one prediction: that of its cell, with the anchor nearest to it in size."""
    batch, _, height, width = x.shape
    expect_shape(x, (batch, len(anchor_mask) * (5 + class_num), height, width), "x", "a prediction for each anchor")
    expect_shape(boxes, (batch, boxes.shape[1], 4), "gt_box")
    grid = (len(anchor_mask), height, width)
    count, side = len(anchor_mask) * height * width, lift(height, x.dtype)
    predictions = move_axis(x.reshape(batch, grid[0], 5 + class_num, height, width), 2, -1)
    centres, sizes = stop_gradient(boxes)[..., :2], stop_gradient(boxes)[..., 2:]
    scores = full(boxes.shape[:2], 1, x.dtype) if scores is None else stop_gradient(scores)
    is_real = ops.all(sizes >= 1e-6, axis=-1)
    priors = constant(np.reshape(anchors, (-1, 2)), x.dtype) / (downsample_ratio * side)

    # A prediction that overlaps some true box well is not blamed for claiming an object.
    corners = concat([broadcast(positions(grid, axis), grid)[..., None] for axis in (2, 1)], axis=-1).astype(x.dtype)
    own_priors = ops.index_select(priors, constant(np.array(anchor_mask, np.int64)), axis=0)
    guessed_centres = (corners + ops.sigmoid(predictions[..., :2]) * scale_x_y - 0.5 * (scale_x_y - 1)) / side
    guessed_sizes = exp(predictions[..., 2:4]) * own_priors[:, None, None]
    guesses = (each.reshape(batch, count, 1, 2) for each in (guessed_centres, guessed_sizes))
    overlaps = where(is_real[:, None], _overlap(*guesses, centres[:, None], sizes[:, None]), 0)
    is_excused = ops.amax(pad_axis(overlaps, 2, 0, 1), axis=2) > ignore_thresh

    # A box that has no prediction in this head points at one more, after the last.
    origin = full((), 0, x.dtype)
    nearest = ops.argmax(_overlap(origin, sizes[:, :, None], origin, priors), axis=2)
    slots = [anchor_mask.index(each) if each in anchor_mask else -1 for each in range(len(anchors) // 2)]
    slot = ops.index_select(constant(np.array(slots, np.int64)), nearest, axis=0)
    column, row = ((centres[..., axis] * extent).astype(DType.I64) for axis, extent in enumerate((width, height)))
    is_matched = is_real & (slot >= 0)
    task = where(is_matched, (slot * height + row) * width + column, count)
    writers = last_writers(task, 1, count + 1)

    # Of the boxes that share a prediction, only the last gives it a gradient.
    predictions = predictions.reshape(batch, count, 5 + class_num)
    chosen = ops.index(pad_axis(predictions, 1, 0, 1), iota(batch)[:, None], task)
    is_last = gather(writers, task, 1) == iota(boxes.shape[1]) + 1
    chosen = where(is_last[..., None], chosen, stop_gradient(chosen))
    cell = concat([column[..., None], row[..., None]], axis=-1).astype(x.dtype)
    size_errors = chosen[..., 2:4] - log(
        where(is_real[..., None], sizes, 1) / ops.index_select(priors, nearest, axis=0)
    )
    placing = _cross_entropy(chosen[..., :2], centres * side - cell) + where(size_errors > 0, size_errors, -size_errors)
    doubt = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    targets = where(labels.astype(DType.I64)[..., None] == iota(class_num), full((), 1 - doubt, x.dtype), doubt)
    of_boxes = reduce_sum(placing, 2) * (2 - sizes[..., 0] * sizes[..., 1])
    of_boxes = scores * (of_boxes + reduce_sum(_cross_entropy(chosen[..., 5:], targets), 2))

    claims, writers = predictions[..., 4], writers[:, :count]
    truth = where(writers > 0, written_by(writers, scores, 1), -is_excused.astype(x.dtype))
    of_claims = where(truth > 1e-5, -truth * ops.log_sigmoid(claims), where(truth > -0.5, -ops.log_sigmoid(-claims), 0))
    return reduce_sum(where(is_matched, of_boxes, 0), 1) + reduce_sum(of_claims, 1)
