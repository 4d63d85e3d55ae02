"""The CTC loss. PyTorch itself adds the batch axis, zeroes infinite losses and reduces them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomp import ops
from decomp.frontends.common.shapes import size_vector
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from primitives import Value
from primitives.ir.types import I64
from shape_infer import Size

Lengths = Value | Sequence[Size]


def _vector(lengths: Lengths) -> Value:
    if isinstance(lengths, Value):
        return lengths.reshape(lengths.size).astype(I64)
    return size_vector(lengths)


@substitute_for("ctc_loss.IntList")
def with_listed_lengths(recorder: Recorder, original: Any, log_probs: Tensor, targets: Tensor, *rest: Any) -> Any:
    """PyTorch's own fills a tensor with them, without an op that the recorder sees."""
    lengths = [torch.tensor(each, dtype=torch.int64) for each in rest[:2]]
    return torch.ops.aten.ctc_loss.Tensor(log_probs, targets, *lengths, *rest[2:])


@aten("_ctc_loss", "_ctc_loss.Tensor")
def ctc_loss(
    log_probs: Value, targets: Value, input_lengths: Lengths, target_lengths: Lengths, blank: int, zero_infinity: bool
) -> tuple[Value, None]:
    operands = log_probs, targets.astype(I64), _vector(input_lengths), _vector(target_lengths)
    return ops.ctc_loss(*operands, blank=blank, reduction="none", through_softmax=True), None


@aten("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_loss_backward(
    grad: Value, log_probs: Value, targets: Value, input_lengths: Lengths, target_lengths: Lengths, losses: Value,
    arrivals: Value | None, blank: int, zero_infinity: bool,
) -> Value:  # fmt: skip
    operands = log_probs, targets.astype(I64), _vector(input_lengths), _vector(target_lengths), grad
    return ops.ctc_loss_grad(
        *operands, blank=blank, reduction="none", zero_infinity=zero_infinity, through_softmax=True
    )
