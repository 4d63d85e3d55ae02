"""Recurrent layers, unrolled over a static number of steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from decomp import ops
from decomp.frontends.common.shapes import split, stack, unstack
from decomp.frontends.common.table import choose, supported
from decomp.frontends.onnx.table import onnx_op
from primitives import Value, tanh, where
from primitives.arrays import larger, move_axis, smaller, zeros
from primitives.checks import require
from shape_infer import eq

Activation = Callable[[Value], Value]
State = tuple[Value, ...]


class _Cell(NamedTuple):
    """The weights of one direction."""

    direction: int
    recurrent: Value
    recurrent_bias: Value
    activations: Sequence[Activation]

    def recur(self, hidden: Value, rows: slice = slice(None)) -> Value:
        return hidden @ self.recurrent[rows].T + self.recurrent_bias[rows]


def _gates(x: Value, count: int) -> list[Value]:
    return split(x, [x.shape[-1] // count] * count, -1)


def _activation(name: str, clip: float | None) -> Activation:
    functions: dict[str, Activation] = {"Sigmoid": ops.sigmoid, "Tanh": tanh, "Relu": ops.relu}
    function = choose(functions, name, "activations")
    return function if clip is None else lambda x: function(smaller(larger(x, -clip), clip))


def _unroll(
    step: Callable[[_Cell, Value, State], State],
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    default_activations: Sequence[str],
    *,
    direction: str,
    layout: bool = False,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    clip: float | None = None,
    **others: Any,
) -> State:
    """Every step's hidden state, then the last of each part of the state."""
    supported(not others, f"Its attribute {', '.join(others)}")
    x, weight, recurrent, bias, lengths = operands
    orders = choose({"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}, direction, "direction")
    require(eq(weight.shape[0], len(orders)), f"W, {weight.type}, should have a matrix for each direction.")
    swap = partial(move_axis, source=0, destination=int(layout))
    x, count = swap(x), len(default_activations)
    functions = [_activation(name, clip) for name in activations or [*default_activations] * 2]
    blank = zeros((x.shape[1], recurrent.shape[-1]), x.dtype)
    histories, finals = [], []
    for at, order in enumerate(orders):
        input_bias, recurrent_bias = _gates(zeros((2 * weight.shape[1],), x.dtype) if bias is None else bias[at], 2)
        cell = _Cell(at, recurrent[at], recurrent_bias, functions[at * count : (at + 1) * count])
        state, history = tuple(blank if each is None else swap(each)[at] for each in initial), []
        for time, projected in list(enumerate(unstack(x @ weight[at].T + input_bias, 0, "steps")))[::order]:
            previous, state = state, step(cell, projected, state)
            history.append(state[0])
            if lengths is not None:
                is_live = (lengths > time)[:, None]
                state, history[-1] = tuple(map(partial(where, is_live), state, previous)), where(is_live, state[0], 0)
        histories.append(stack(history[::order]))
        finals.append(state if lengths is None else tuple(where((lengths > 0)[:, None], each, 0) for each in state))
    every_step = stack(histories, 1)
    return move_axis(every_step, 2, 0) if layout else every_step, *(swap(stack(parts)) for parts in zip(*finals))


@onnx_op("RNN")
def rnn(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value | None,
    lengths: Value | None,
    start: Value | None,
    **settings: Any,
) -> State:
    def step(cell: _Cell, projected: Value, state: State) -> State:
        return (cell.activations[0](projected + cell.recur(state[0])),)

    return _unroll(step, (x, weight, recurrent, bias, lengths), [start], ["Tanh"], **settings)


@onnx_op("GRU")
def gru(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value | None,
    lengths: Value | None,
    start: Value | None,
    *,
    linear_before_reset: bool,
    **settings: Any,
) -> State:
    def step(cell: _Cell, projected: Value, state: State) -> State:
        (hidden,), (gate, squash), cut = state, cell.activations, 2 * recurrent.shape[-1]
        update, reset = _gates(gate(projected[:, :cut] + cell.recur(hidden, slice(cut))), 2)
        last = slice(cut, None)
        carried = reset * cell.recur(hidden, last) if linear_before_reset else cell.recur(reset * hidden, last)
        return ((1 - update) * squash(projected[:, cut:] + carried) + update * hidden,)

    return _unroll(step, (x, weight, recurrent, bias, lengths), [start], ["Sigmoid", "Tanh"], **settings)


@onnx_op("LSTM")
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
) -> State:
    supported(not input_forget and "clip" not in settings, "input_forget or clip")

    def step(cell: _Cell, projected: Value, state: State) -> State:
        (hidden, memory), (gate, squash, squash_memory) = state, cell.activations

        def peeping(total: Value, at: int) -> Value:
            return gate(total if peepholes is None else total + _gates(peepholes[cell.direction], 3)[at] * memory)

        admit, emit, keep, candidate = _gates(projected + cell.recur(hidden), 4)
        memory = peeping(keep, 2) * memory + peeping(admit, 0) * squash(candidate)
        return peeping(emit, 1) * squash_memory(memory), memory

    operands = x, weight, recurrent, bias, lengths
    return _unroll(step, operands, [start, start_memory], ["Sigmoid", "Tanh", "Tanh"], **settings)
