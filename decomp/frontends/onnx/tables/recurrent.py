"""Recurrent layers. A static number of steps is unrolled, so that a target needs no loop for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from decomp import ops
from decomp.frontends.common.limits import MAX_REPEATS
from decomp.frontends.common.recurrence import BIASES, WEIGHTS, run_directions
from decomp.frontends.common.shapes import split, stack
from decomp.frontends.common.table import choose, supported
from decomp.frontends.onnx.table import onnx_op
from decomp.ops.recurrent_cells import CELLS
from primitives import Value, concat, where
from primitives.arrays import move_axis, zeros
from primitives.checks import check, require, simplified
from shape_infer import eq

#: For each of our gates, where ONNX has it.
_GATE_ORDERS = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 2, 3, 1]}
_PEEPHOLE_ORDER = [0, 2, 1]
_ACTIVATIONS = {"Sigmoid": "sigmoid", "Tanh": "tanh", "Relu": "relu"}


def _reordered(x: Value, order: Sequence[int]) -> Value:
    blocks = split(x, [x.shape[0] // len(order)] * len(order), 0)
    return concat([blocks[at] for at in order], axis=0)


def _layer(
    cell: str,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    own_arguments: Callable[[int], dict[str, Any]] = lambda direction: {},
    *,
    direction: str,
    layout: bool = False,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    clip: float | None = None,
    **others: Any,
) -> tuple[Value, ...]:
    """Every step's hidden state, then the last of each part of the state."""
    supported(not others, f"Its attribute {', '.join(others)}")
    x, weight, recurrent, bias, lengths = operands
    reversals = choose({"forward": [False], "reverse": [True], "bidirectional": [False, True]}, direction, "direction")
    check(x.ndim == weight.ndim == recurrent.ndim == 3, "X, W and R should have three axes.")
    require(eq(weight.shape[0], len(reversals)), f"W, {weight.type}, should have a matrix for each direction.")
    swap = partial(move_axis, source=0, destination=int(layout))
    x, count = swap(x), len(CELLS[cell].DEFAULT_ACTIVATIONS)
    kinds = [choose(_ACTIVATIONS, name, "activations") for name in activations]

    def arguments(at: int) -> dict[str, Any]:
        biases = [] if bias is None else split(bias[at], [weight.shape[1]] * 2, 0)
        tensors = zip((*WEIGHTS, *BIASES), (weight[at], recurrent[at], *biases))
        settings = dict(reverse=reversals[at], activations=kinds[at * count : (at + 1) * count] or None)
        return {name: _reordered(tensor, _GATE_ORDERS[cell]) for name, tensor in tensors} | settings | own_arguments(at)

    blank = zeros((len(reversals), x.shape[1], recurrent.shape[-1]), x.dtype)
    states = [blank if each is None else swap(each) for each in initial]
    steps = simplified(x.shape[0])
    unroll = isinstance(steps, int) and steps <= MAX_REPEATS
    directions = list(map(arguments, range(len(reversals))))
    outs, lasts = run_directions(x, states, directions, lengths=lengths, cell=cell, clip=clip, unroll=unroll)
    if lengths is not None:
        lasts = [where((lengths > 0)[:, None], each, 0) for each in lasts]
    every_step = stack(outs, 1)
    return move_axis(every_step, 2, 0) if layout else every_step, *map(swap, lasts)


@onnx_op("RNN", means=ops.recurrent)
def rnn(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value | None,
    lengths: Value | None,
    start: Value | None,
    **settings: Any,
) -> tuple[Value, ...]:
    return _layer("rnn", (x, weight, recurrent, bias, lengths), [start], **settings)


@onnx_op("GRU", means=ops.recurrent)
def gru(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value | None,
    lengths: Value | None,
    start: Value | None,
    *,
    linear_before_reset: bool = False,
    **settings: Any,
) -> tuple[Value, ...]:
    operands = x, weight, recurrent, bias, lengths
    return _layer("gru", operands, [start], lambda direction: {"reset_first": not linear_before_reset}, **settings)


@onnx_op("LSTM", means=ops.recurrent)
def lstm(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value | None,
    lengths: Value | None,
    start: Value | None,
    start_memory: Value | None,
    peepholes: Value | None,
    *,
    input_forget: bool,
    **settings: Any,
) -> tuple[Value, ...]:
    supported(not input_forget and "clip" not in settings, "input_forget or clip")

    def peeping(direction: int) -> dict[str, Any]:
        if peepholes is None:
            return {}
        return {"peepholes": _reordered(peepholes[direction], _PEEPHOLE_ORDER).reshape(3, recurrent.shape[-1])}

    return _layer("lstm", (x, weight, recurrent, bias, lengths), [start, start_memory], peeping, **settings)
