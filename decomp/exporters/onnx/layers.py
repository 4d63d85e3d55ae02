"""A recurrent layer as one `LSTM` or `GRU`, which ONNX Runtime runs many times faster than a `Loop`."""

import numpy as np

from decomp.exporters.onnx.ops import never_empty
from decomp.exporters.onnx.writer import Writer
from decomp.ops.recurrent_cells import CELLS
from primitives import Node, Value
from primitives.ir.types import F32

#: For each of ONNX's gates, which of ours it is.
_GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}


def is_plain_layer(node: Node) -> bool:
    """Not with `lengths`, since ONNX Runtime clears the state of a row that has no steps."""
    given = node.arguments
    return (
        given["cell"] in _GATE_ORDERS
        and node.output.dtype is F32
        and all(given[name] is None for name in ("projection", "peepholes", "lengths", "clip"))
        and given["activations"] in (None, CELLS[given["cell"]].DEFAULT_ACTIVATIONS)
        and all(isinstance(size, int) and size > 0 for size in given["input_weight"].shape)
        and not given["unroll"]
    )


def write_layer(w: Writer, node: Node) -> list[str]:
    """The node's results. ONNX has an axis for the direction, and its kernels need a step and a row."""
    given = node.arguments
    x, cell, width = given["x"], given["cell"], given["hidden"].shape[1]
    states = [given[name] for name in ("hidden", "memory") if given[name] is not None]
    rows = w.constant(np.concatenate([np.arange(width) + gate * width for gate in _GATE_ORDERS[cell]])[None])

    def reordered(name: str) -> str:
        if given[name] is None:
            return w.constant(np.zeros((1, len(_GATE_ORDERS[cell]) * width)), np.float32)
        return w.op("Gather", given[name], rows)

    weights = [reordered("input_weight"), reordered("hidden_weight")]
    biases = w.op("Concat", reordered("input_bias"), reordered("hidden_bias"), axis=1)
    firsts = [w.op("Unsqueeze", never_empty(w, state, [0]), w(0)) for state in states]
    settings = {"hidden_size": width, "direction": "reverse" if given["reverse"] else "forward"}
    if cell == "gru":
        settings["linear_before_reset"] = int(not given["reset_first"])
    inputs = [never_empty(w, x, [0, 1]), *weights, biases, "", *firsts]
    out, *lasts = w.add(cell.upper(), inputs, 1 + len(states), **settings).outputs

    def cut_to(result: str, like: Value, axes: int) -> str:
        if all(w.facts.bounds(size)[0] > 0 for size in like.shape[:axes]):
            return result
        return w.op("Slice", result, w.vector([0] * axes), w.vector(like.shape[:axes]))

    lasts = [cut_to(w.op("Squeeze", last, w(0)), state, 1) for last, state in zip(lasts, states)]
    if w.facts.bounds(x.shape[0])[0] < 1:
        has_no_step = w.op("Equal", w(x.shape[0]), w(0))
        lasts = [w.op("Where", has_no_step, state, last) for last, state in zip(lasts, states)]
    results = [cut_to(w.op("Squeeze", out, w(1)), x, 2), *lasts]
    return [result for result, value in zip(results, node.outputs) if value is not None]
