"""Putting the optimizer's update inside a step."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from numbers import Integral, Real
from operator import add
from typing import Any

import numpy as np

from decomp.language.steps import GRAD, NEW, differentiated_inputs
from decomp.language.tracing import expect_graph
from decomp.training.groups import Optimizers, assign_optimizers
from decomp.training.optimizers import Clock, Optimizer
from primitives import DType, Graph, TensorType, Value, reduce_sum, sqrt, where
from primitives.arrays import smaller
from primitives.ir.builder import SEED, Builder
from primitives.ir.graph import Provenance
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Origin
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError
from shape_infer.size import is_static

#: The updates so far, and the calls whose gradients wait for the next one.
_UPDATES, _PENDING = "optimizer.step", "optimizer.pending"
#: As in `torch.nn.utils.clip_grad_norm_`.
_CLIPPING_EPSILON = 1e-6


def with_optimizer(step: Graph, optimizer: Optimizers, *, clip_norm: float | None = None, accumulate: int = 1) -> Graph:
    """`step` with the update inside: it returns `<name>.new` for all that changes, and no gradients.

    `optimizer` may be a dict from name patterns to optimizers. `clip_norm` limits the norm of all gradients together.
    `accumulate=k` averages the gradients of k calls for one update.
    """
    expect_graph(step)
    if clip_norm is not None and not (isinstance(clip_norm, Real) and clip_norm > 0):
        raise DecompError(f"clip_norm should be a number above 0, or None, but is {clip_norm!r}.")
    if not isinstance(accumulate, Integral) or accumulate < 1:
        raise DecompError(f"accumulate should be a whole number, 1 or more, but is {accumulate!r}.")
    optimizers = assign_optimizers(step, optimizer)
    with Builder() as builder, builder.at(Origin(place="optimizer")):
        update = _Update(step, builder)
        gradients = {name: update.gradient(name) for name in optimizers}
        if accumulate > 1:
            gradients = update.accumulate(gradients, int(accumulate))
        if clip_norm not in (None, math.inf):
            gradients = _clipped(gradients, float(clip_norm))
        for name, gradient in gradients.items():
            with builder.at(Origin(place=f"the update of {name}")):
                update.apply(optimizers[name], name, gradient)
        update.advance_seed()
    return builder.finish(update.outputs, Provenance(examples=step.provenance.examples, step=step))


class _Update:
    """Records a step, and then what follows it. An f16 or bf16 weight is updated in f32, and its state is f32."""

    def __init__(self, step: Graph, builder: Builder) -> None:
        self._step, self._builder = step, builder
        self._results = map_nodes(step.nodes, builder.adopt_inputs(step)).named(step.outputs)
        if (effects := step.provenance.side_effects) is not None:
            written = effects(**{name: builder.inputs[name] for name in effects.inputs})
            self._results = self._results | dict(zip(effects.outputs, written))
        gradients = {name + GRAD for name in differentiated_inputs(step)}
        self.outputs = {name: value for name, value in self._results.items() if name not in gradients}
        #: With accumulation, whether this call updates.
        self._is_due: Value | None = None
        self._clocks: dict[tuple[int, DType], Clock] = {}

    def gradient(self, name: str) -> Value:
        gradient, weight = self._results[name + GRAD], self._builder.inputs[name]
        if gradient.ndim != weight.ndim or gradient.shape != weight.shape or not weight.dtype.is_float:
            raise ShapeError(f"{name + GRAD} is {gradient.type}, so it is no gradient of {name}, a {weight.type}.")
        return gradient.astype(weight.dtype.compute)

    def accumulate(self, gradients: Mapping[str, Value], calls: int) -> dict[str, Value]:
        """The mean of each gradient over the calls since the last update, which is whole when one is due."""
        pending = self._counter(_PENDING) + 1
        self._is_due = pending >= calls
        self.outputs[_PENDING + NEW] = where(self._is_due, 0, pending)
        means = {name: self._state(name, "accumulated", 0) + gradient / calls for name, gradient in gradients.items()}
        self.outputs |= {f"{name}.accumulated{NEW}": where(self._is_due, 0, mean) for name, mean in means.items()}
        return means

    def apply(self, optimizer: Optimizer, name: str, gradient: Value) -> None:
        weight = self._results.get(name + NEW, self._builder.inputs[name])  # the forward pass may have written it
        before = {key: self._state(name, key, first) for key, first in optimizer.initial_state().items()}
        state = dict(before)
        dtype = gradient.dtype
        clock = self._clocks.setdefault((id(optimizer), dtype), Clock(lambda: self._updates, optimizer.lr, dtype))
        updated = optimizer.update(weight.astype(dtype), gradient, state, clock)
        self._carry(name, weight, updated.astype(weight.dtype))
        for key in state:
            self._carry(f"{name}.{key}", before[key], state[key])

    def advance_seed(self) -> None:
        """A step from `grad` draws the same masks at each call, unless its seed moves on."""
        seed = self._builder.inputs.get(SEED)
        if seed is not None and SEED in self._step.stored and seed.type == (DType.I64, ()):
            self.outputs.setdefault(SEED + NEW, seed + 1)

    @cached_property
    def _updates(self) -> Value:
        updates = self._counter(_UPDATES)
        self._carry(_UPDATES, updates, updates + 1)
        return updates

    def _carry(self, name: str, before: Value, after: Value) -> None:
        self.outputs[name + NEW] = after if self._is_due is None else where(self._is_due, after, before)

    def _counter(self, name: str) -> Value:
        return self._new_input(name, TensorType(DType.I64, ()), np.zeros((), np.int64))

    def _state(self, parameter: str, key: str, first: float) -> Value:
        weight = self._builder.inputs[parameter]
        shape: Any = self._step.stored[parameter].shape if parameter in self._step.stored else weight.shape
        if not is_static(*shape):
            raise ShapeError(f"{parameter} is {weight.type}, but an optimizer's state needs a static shape.")
        dtype = weight.dtype.compute
        # Untouched zeros take no memory.
        array = np.full(shape, first, dtype.numpy) if first else np.zeros(shape, dtype.numpy)
        return self._new_input(f"{parameter}.{key}", TensorType(dtype, weight.shape), array)

    def _new_input(self, name: str, type: TensorType, first: Array) -> Value:
        if name in self._builder.inputs or name + NEW in self.outputs:
            raise DecompError(f"The optimizer's state needs the name {name}, which the step already uses. Rename that.")
        first.flags.writeable = False
        return self._builder.input(name, type, first, frozen=True)


def _clipped(gradients: Mapping[str, Value], limit: float) -> dict[str, Value]:
    squares = [reduce_sum(gradient * gradient, range(gradient.ndim)) for gradient in gradients.values()]
    dtype = DType.F64 if any(square.dtype is DType.F64 for square in squares) else DType.F32
    norm = sqrt(reduce(add, (square.astype(dtype) for square in squares)))
    scale = smaller(limit / (norm + _CLIPPING_EPSILON), 1)
    return {name: gradient * scale.astype(gradient.dtype) for name, gradient in gradients.items()}
