"""Recurrent layers. PyTorch's own C++ unrolls them, which is kept where the number of steps is static."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import composite_kernel
from decomp.frontends.common.recurrence import BIASES, MODES, WEIGHTS, run_directions
from decomp.frontends.torch.formulas import Formula
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import overload_named
from decomp.frontends.torch.tables.packing import Packing
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.tensor import TracedTensor
from primitives import Value, concat


def _layer(name: str, has_biases: bool, directions: int, *, is_packed: bool) -> Formula:
    """From the input, its batch sizes if it is packed, the states and the parameters, to the output and the states."""
    first_state, first_parameter = 1 + is_packed, 2 + is_packed + (name == "lstm")
    names = [*WEIGHTS, *(BIASES if has_biases else ()), "projection"]

    def of_values(*values: Value) -> Sequence[Value]:
        x, states, parameters = values[0], values[first_state:first_parameter], values[first_parameter:]
        count = len(parameters) // directions
        weights = [dict(zip(names, parameters[at * count : (at + 1) * count])) for at in range(directions)]
        if not is_packed:
            outs, lasts = run_directions(x, states, weights, **MODES[name])
            return concat(outs, axis=2), *lasts
        packing = Packing(values[1], rows=x.shape[0], batch=states[0].shape[1])
        outs, lasts = run_directions(packing.unpack(x), states, weights, lengths=packing.lengths, **MODES[name])
        return packing.pack(concat(outs, axis=2)), *lasts

    def in_eager(*tensors: Tensor) -> Any:
        states, parameters = tensors[first_state:first_parameter], tensors[first_parameter:]
        settings = has_biases, 1, 0.0, False, directions == 2, *([] if is_packed else [False])
        return getattr(torch, name)(
            *tensors[:first_state], states if name == "lstm" else states[0], parameters, *settings
        )

    return Formula(f"aten.{name}", of_values, in_eager)


def _stack_of_layers(
    name: str, x: Tensor, batch_sizes: Tensor | None, states: Any, parameters: Sequence[Tensor], has_biases: bool,
    layers: int, dropout: float, train: bool, bidirectional: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    directions, count = 1 + bidirectional, len(parameters) // layers
    layer = _layer(name, has_biases, directions, is_packed=batch_sizes is not None)
    lasts = []
    for at in range(layers):
        own_states = [each.narrow(0, at * directions, directions) for each in (states if name == "lstm" else [states])]
        x = torch.dropout(x, dropout, train) if at and dropout else x
        leading = [x] if batch_sizes is None else [x, batch_sizes]
        x, *last = layer(*leading, *own_states, *parameters[at * count : (at + 1) * count])
        lasts.append(last)
    return x, *map(torch.cat, zip(*lasts))


def _can_loop() -> bool:
    """Under a transform or autocast, only PyTorch's own steps do what eager would."""
    return not is_transformed() and not torch.is_autocast_enabled("cpu")


def _unrolled(name: str, overload: str, *args: Any) -> Any:
    """PyTorch's own. Unlike a substitute's `original`, it reaches our other substitutes."""
    pytorchs: Any = composite_kernel(overload_named(f"{name}.{overload}"))
    return pytorchs(*args)


def _padded(name: str, recorder: Recorder, original: Any, x: Tensor, *rest: Any) -> Any:
    *settings, batch_first = rest
    if x.dim() != 3 or type(x.shape[int(batch_first)]) is int or not _can_loop():
        return _unrolled(name, "input", x, *rest)
    out, *lasts = _stack_of_layers(name, x.transpose(0, 1) if batch_first else x, None, *settings)
    return out.transpose(0, 1) if batch_first else out, *lasts


def _packed(name: str, recorder: Recorder, original: Any, x: Tensor, sizes: Tensor, *rest: Any) -> Any:
    if isinstance(sizes, TracedTensor) and _can_loop():
        return _stack_of_layers(name, x, sizes, *rest)
    return _unrolled(name, "data", x, sizes, *rest)


for _name in MODES:
    substitute_for(f"{_name}.input")(partial(_padded, _name))
    substitute_for(f"{_name}.data")(partial(_packed, _name))
