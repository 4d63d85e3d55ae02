"""The rarer losses."""

import math

from decomp import ops
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.language.control import scan
from decomp.ops.losses import reduce_losses
from primitives import DType, Value, broadcast, cumsum, gather, iota, reduce_sum, reshape, stop_gradient, where
from primitives.arrays import full, move_axis, pad_axis, positions, zeros
from primitives.checks import check, expect_shape
from primitives.flow import checked

#: Paddle holds the scores of a hierarchical sigmoid within this, but takes no notice of that in the gradient.
_LARGEST_SCORE = 40


@paddle_op("identity_loss", grad="x g")
def identity_loss(x: Value, *, reduction: int) -> Value:
    return reduce_losses(x, choose({0: "sum", 1: "mean", 2: "none"}, reduction, "reduction"))


@paddle_op("hinge_loss", grad="x labels g")
def hinge_loss(x: Value, labels: Value) -> Value:
    return ops.relu(1 - x * (2 * labels - 1))


def _tree_paths(label: Value, num_classes: int) -> tuple[Value, Value]:
    """In a complete binary tree: the nodes above each label's leaf, then -1s, and which way the path turns at each."""
    leaf = label.reshape(label.size, 1).astype(DType.I64) + num_classes
    height = iota((num_classes - 1).bit_length())
    return ops.shift_right(leaf, height + 1) - 1, ops.shift_right(leaf, height) % 2


@paddle_op("hsigmoid_loss")
def hierarchical_sigmoid(
    x: Value,
    label: Value,
    weight: Value,
    bias: Value | None,
    path: Value | None,
    code: Value | None,
    *,
    num_classes: int,
    is_sparse: bool,
) -> Value:
    """Each place past the end of a short path adds log 2, as in Paddle."""
    nodes, turns = _tree_paths(label, num_classes) if path is None or code is None else (path, code)
    is_on_path = cumsum((nodes < 0).astype(DType.I64), 1) == 0
    nodes = where(is_on_path, nodes, 0)
    scores = reduce_sum(ops.embedding(weight, nodes) * x[:, None], 2)
    if bias is not None:
        scores = scores + ops.index_select(bias.reshape(bias.size), nodes, axis=0)
    held = stop_gradient(ops.hardtanh(scores, low=-_LARGEST_SCORE, high=_LARGEST_SCORE))
    scores = where(is_on_path, held + (scores - stop_gradient(scores)), 0)
    return ops.sum(-ops.log_sigmoid(where(turns != 0, scores, -scores)), axis=1, keepdim=True)


@paddle_op("hsigmoid_loss_grad")
def hierarchical_sigmoid_grad(
    x: Value,
    weight: Value,
    label: Value,
    path: Value | None,
    code: Value | None,
    bias: Value | None,
    scores: Value | None,
    g: Value,
    *,
    num_classes: int,
    is_sparse: bool,
) -> tuple[Value, ...]:
    supported(not is_sparse, "A sparse gradient")

    def loss(x: Value, weight: Value, bias: Value | None = None) -> Value:
        return hierarchical_sigmoid(x, label, weight, bias, path, code, num_classes=num_classes, is_sparse=False)

    return pull_back(loss, [x, weight] if bias is None else [x, weight, bias], g)


def _alignments(blanks: Value, emits: Value, frames: Value, lengths: Value) -> Value:
    """The log of the chance of all paths through a `[batch, frames, labels + 1]` lattice.

    A blank moves on by a frame, and a label by a label. Within a frame, the paths add up as a running sum.
    """
    batch, _, places = blanks.shape
    emitted = cumsum(pad_axis(emits, 2, 1, 0), 2)

    def frame(arrived: Value, steps: tuple[Value, Value]) -> tuple[Value, Value]:
        blank, so_far = steps
        left = so_far + ops.logcumsumexp(arrived - so_far, axis=1) + blank
        return left, left

    start = broadcast(where(iota(places) == 0, zeros((), blanks.dtype), -math.inf), (batch, places))
    _, totals = scan(frame, start, (move_axis(blanks, 1, 0), move_axis(emitted, 1, 0)))
    return ops.index(totals, frames - 1, iota(batch), lengths)


@paddle_op("warprnnt")
def transducer_loss(
    log_probs: Value, labels: Value, frames: Value, lengths: Value, *, blank: int, fastemit_lambda: float
) -> tuple[Value, ...]:
    """The losses and their gradient. As in Paddle's CPU kernel, the input has been through log_softmax."""
    check(log_probs.ndim == 4, f"The input should be [batch, frames, labels + 1, classes], but is {log_probs.type}.")
    batch, count, places, _ = log_probs.shape
    expect_shape(labels, (batch, places - 1), "label")
    frames, lengths = frames.astype(DType.I64), lengths.astype(DType.I64)
    frames = checked(frames, (frames > 0) & (lengths >= 0), "Each sample should have a frame, and no negative length.")
    labels = where(positions(labels.shape, 1) < lengths[:, None], labels.astype(DType.I64), 0)
    index = broadcast(labels[:, None, :, None], (batch, count, places - 1, 1))

    def losses(log_probs: Value) -> Value:
        emits = gather(log_probs[:, :, :-1], index, 3)[..., 0]
        hastened = emits + fastemit_lambda * (emits - stop_gradient(emits))  # FastEmit changes only the gradient
        return -_alignments(log_probs[..., blank], hastened, frames, lengths)

    return losses(log_probs), *pull_back(losses, [log_probs], full((batch,), 1, log_probs.dtype))


@paddle_op("warprnnt_grad")
def transducer_loss_grad(
    log_probs: Value, frames: Value, unit_grad: Value, g: Value, *, blank: int, fastemit_lambda: float
) -> Value:
    return unit_grad * reshape(g, (g.size, 1, 1, 1))
