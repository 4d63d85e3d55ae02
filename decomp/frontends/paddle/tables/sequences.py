"""The fused recurrent layers, and the CTC loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from decomp import ops
from decomp.frontends.common.recurrence import BIASES, MODES, WEIGHTS, run_directions
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.pir import SCRATCH
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.ops.randomness import survivor_scale
from primitives import Value, concat, reduce_sum, where
from primitives.arrays import full, full_like, larger, narrow, pad_axis, positions
from primitives.checks import check, expect_shape, require
from shape_infer import eq


@dataclass
class _Reserve:
    """What the op keeps for its gradient: the dropout mask before each layer."""

    masks: dict[int, Value] = field(default_factory=dict)

    def dropped(self, x: Value, layer: int, p: float) -> Value:
        if layer not in self.masks:
            self.masks[layer] = ops.dropout(x, p=p)[1]
        return ops.dropout_grad(self.masks[layer], x, scale=survivor_scale(p))


def _layers(
    x: Value, states: Sequence[Value], weights: Sequence[Value], lengths: Value | None, reserve: _Reserve, *,
    dropout_prob: float, is_bidirec: bool, input_size: int, hidden_size: int, num_layers: int, mode: str, seed: int,
    is_test: bool,
) -> list[Value]:  # fmt: skip
    """The output and the last states. `weights` has a pair of matrices for each cell, and then all the biases."""
    settings, directions = choose(MODES, mode.lower(), "mode"), 2 if is_bidirec else 1
    cells = num_layers * directions
    check(len(weights) == 4 * cells > 0, f"It should have 4 weights for each of {cells} cells, but has {len(weights)}.")
    check(len(states) == 1 + (mode == "LSTM"), f"A {mode} cannot start from {len(states)} states.")
    for state in states:
        require(eq(state.shape[0], cells), f"The state {state.type} should have a row for each of {cells} cells.")
    names = *WEIGHTS, *BIASES
    matrices, biases = weights[: 2 * cells], weights[2 * cells :]
    by_cell = [dict(zip(names, each)) for each in zip(matrices[::2], matrices[1::2], biases[::2], biases[1::2])]
    lasts = []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            x = reserve.dropped(x, layer, dropout_prob)
        first = layer * directions
        own_states = [narrow(state, 0, first, directions) for state in states]
        outs, last = run_directions(x, own_states, by_cell[first : first + directions], lengths=lengths, **settings)
        x = concat(outs, axis=2)
        lasts.append(last)
    return [x, *(concat(parts, axis=0) for parts in zip(*lasts))]


@paddle_op("rnn", means=ops.recurrent)
def rnn(
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    dropout_state: Any = None,
    **settings: Any,
) -> tuple[Any, ...]:
    reserve = _Reserve()
    out, *lasts = _layers(x, states, weights, lengths, reserve, **settings)
    return out, None, lasts, reserve


@paddle_op("rnn_grad", means=ops.recurrent_grad)
def rnn_grad(
    x: Value, states: list[Value], weights: list[Value], lengths: Value | None, out: Any = None,
    dropout_state: Any = None, reserve: Any = None, g: Value | None = None, state_grads: Any = (), **settings: Any,
) -> tuple[Any, ...]:  # fmt: skip
    supported(isinstance(reserve, _Reserve), "A reserve that no rnn op gave")
    grads = [g, *state_grads]

    def weighted_sum(x: Value, states: list[Value], weights: list[Value]) -> Value:
        terms = []
        for result, grad in zip(_layers(x, states, weights, lengths, reserve, **settings), grads):
            if grad is not None:
                expect_shape(grad, result.shape, "out_grad", "the forward result")
                terms.append(reduce_sum(result * grad))
        return sum(terms, full((), 0, x.dtype))

    return pull_back(weighted_sum, [x, states, weights], full((), 1, x.dtype))


@paddle_op(SCRATCH)
def dropout_state() -> None:
    """Our masks come from the graph's seed."""


@paddle_op("coalesce_tensor")
def coalesce(parts: list[Value], *, set_constant: bool, **layout: Any) -> tuple[list[Value], None]:
    """It lays a recurrent layer's weights side by side in memory."""
    supported(not set_constant and layout.get("copy_data"), "A form that overwrites the tensors")
    return parts, None


@paddle_op("warpctc", means=ops.ctc_loss)
def warpctc(
    logits: Value, labels: Value, input_lengths: Value, label_lengths: Value, *, blank: int, norm_by_times: bool
) -> tuple[Value, Value]:
    """The losses and their gradient. Both are 0 for a sample with too few frames for its labels."""
    check(labels.ndim == 2, f"The labels should have a row for each sample, but are {labels.type}.")
    place = positions(labels.shape, 1)
    is_repeat = (labels == pad_axis(labels, 1, 1, -1)) & (place > 0) & (place < label_lengths[:, None])
    fits = label_lengths + reduce_sum(is_repeat.astype(label_lengths.dtype), 1) <= input_lengths
    log_probs = ops.log_softmax(logits, axis=-1)
    operands = log_probs, labels, input_lengths, where(fits, label_lengths, 0)
    losses = ops.ctc_loss(*operands, blank=blank, reduction="none")
    grad = ops.ctc_loss_grad(*operands, full_like(losses, 1), blank=blank, reduction="none", through_softmax=True)
    return where(fits, losses, 0)[:, None], where(fits[:, None], grad, 0)


@paddle_op("warpctc_grad")
def warpctc_grad(
    logits: Value, input_lengths: Value, unit_grad: Value, g: Value, *, blank: int, norm_by_times: bool
) -> Value:
    return unit_grad * (g / larger(input_lengths, 1).astype(g.dtype)[:, None] if norm_by_times else g)
