"""A recurrent layer in one direction or two, as the frameworks lay it out."""

from collections.abc import Mapping, Sequence
from typing import Any

from decomp import ops
from decomp.frontends.common.shapes import stack
from primitives import Value
from primitives.checks import require
from shape_infer import eq

#: The settings of `ops.recurrent` for each of cuDNN's modes, whose names PyTorch and Paddle both use.
MODES: dict[str, dict[str, Any]] = {
    "lstm": dict(cell="lstm"),
    "gru": dict(cell="gru"),
    "rnn_tanh": dict(cell="rnn", activations=("tanh",)),
    "rnn_relu": dict(cell="rnn", activations=("relu",)),
}
#: A direction's tensors, in the order that the frameworks list them.
WEIGHTS, BIASES = ("input_weight", "hidden_weight"), ("input_bias", "hidden_bias")


def run_directions(
    x: Value, states: Sequence[Value], directions: Sequence[Mapping[str, Any]], **shared: Any
) -> tuple[list[Value], list[Value]]:
    """Each direction's output, and the last `states`: the hidden one, and an LSTM's memory, with a row for each.

    A direction is its own arguments of `ops.recurrent`. Unless it says otherwise, the second runs in reverse.
    """
    for state in states:
        require(eq(state.shape[0], len(directions)), f"The state {state.type} should have a row for each direction.")
    outs, lasts = [], []
    for at, own in enumerate(directions):
        first = dict(zip(("hidden", "memory"), (state[at] for state in states)))
        arguments: dict[str, Any] = {"reverse": at == 1, **first, **shared, **own}
        out, *last = ops.recurrent(x, **arguments)
        outs.append(out)
        lasts.append([state for state in last if state is not None])
    return outs, [stack(parts) for parts in zip(*lasts)]
