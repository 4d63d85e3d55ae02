"""One time step of each kind of recurrent layer, forward and back. A step records no node of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from decomp.ops.activations import activation, activation_grad
from primitives import Value, concat
from primitives.arrays import larger, narrow, smaller

#: The hidden state, and then an LSTM's memory.
State = Sequence[Value]


class StepGradients(NamedTuple):
    state: State
    #: Of the input's product with its weight, and then of the hidden state's, if that is another.
    products: Sequence[Value]
    #: What went into the projection, and the gradient of what came out.
    projected: Sequence[Value] = ()


@dataclass(frozen=True)
class Cell(ABC):
    GATES: ClassVar[int]
    DEFAULT_ACTIVATIONS: ClassVar[tuple[str, ...]]

    weight: Value
    #: Made outside the loop, so that a backend may lay it out once.
    transposed_weight: Value
    input_bias: Value | None
    hidden_bias: Value | None
    projection: Value | None
    peepholes: Value | None
    activations: Sequence[str]
    clip: float | None
    reset_first: bool

    @abstractmethod
    def step(self, drive: Value, state: State) -> tuple[State, Value]:
        """The next state, and the gates that `step_back` needs. `drive` is the input's product with its weight."""

    @abstractmethod
    def step_back(self, gates: Value, state: State, next_grads: State) -> StepGradients:
        """Only for a cell that `can_step_back`. `state` is what the step started from."""

    @property
    def can_step_back(self) -> bool:
        return self.clip is None and self.peepholes is None and not self.reset_first

    def _activate(self, role: int, x: Value) -> Value:
        clipped = x if self.clip is None else smaller(larger(x, -self.clip), self.clip)
        return activation(clipped, kind=self.activations[role])

    def _before_activation(self, role: int, out: Value, out_grad: Value) -> Value:
        return activation_grad(out, out_grad, kind=self.activations[role])

    def _total(self, drive: Value, hidden: Value) -> Value:
        return _plus(drive, self.input_bias) + _plus(hidden @ self.transposed_weight, self.hidden_bias)


def _plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def _parts(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [narrow(x, -1, at * width, width) for at in range(count)]


class Plain(Cell):
    GATES, DEFAULT_ACTIVATIONS = 1, ("tanh",)

    def step(self, drive: Value, state: State) -> tuple[State, Value]:
        hidden = self._activate(0, self._total(drive, state[0]))
        return [hidden], hidden

    def step_back(self, gates: Value, state: State, next_grads: State) -> StepGradients:
        total_grad = self._before_activation(0, gates, next_grads[0])
        return StepGradients([total_grad @ self.weight], [total_grad])


class Gru(Cell):
    GATES, DEFAULT_ACTIVATIONS = 3, ("sigmoid", "tanh")

    def step(self, drive: Value, state: State) -> tuple[State, Value]:
        (hidden,) = state
        driven = _parts(_plus(drive, self.input_bias), 3)
        recurred = _parts(self._recur(hidden, 0, 2), 2) if self.reset_first else _parts(self._recur(hidden, 0, 3), 3)
        reset, update = (self._activate(0, driven[at] + recurred[at]) for at in range(2))
        carried = self._recur(reset * hidden, 2, 1) if self.reset_first else recurred[2]
        candidate = self._activate(1, driven[2] + (carried if self.reset_first else reset * carried))
        return [(1 - update) * candidate + update * hidden], concat(reset, update, candidate, carried, axis=-1)

    def _recur(self, hidden: Value, first_gate: int, count: int) -> Value:
        width = hidden.shape[-1]
        columns = -1, first_gate * width, count * width
        bias = None if self.hidden_bias is None else narrow(self.hidden_bias, *columns)
        return _plus(hidden @ narrow(self.transposed_weight, *columns), bias)

    def step_back(self, gates: Value, state: State, next_grads: State) -> StepGradients:
        (hidden,), (grad,) = state, next_grads
        reset, update, candidate, carried = _parts(gates, 4)
        candidate_grad = self._before_activation(1, candidate, grad * (1 - update))
        reset_grad = self._before_activation(0, reset, candidate_grad * carried)
        update_grad = self._before_activation(0, update, grad * (hidden - candidate))
        drive_grad = concat(reset_grad, update_grad, candidate_grad, axis=-1)
        recurred_grad = concat(reset_grad, update_grad, candidate_grad * reset, axis=-1)
        return StepGradients([recurred_grad @ self.weight + grad * update], [drive_grad, recurred_grad])


class Lstm(Cell):
    GATES, DEFAULT_ACTIVATIONS = 4, ("sigmoid", "tanh", "tanh")

    def step(self, drive: Value, state: State) -> tuple[State, Value]:
        hidden, memory = state
        totals = _parts(self._total(drive, hidden), 4)
        admit, keep = self._gate(totals[0], memory, 0), self._gate(totals[1], memory, 1)
        candidate = self._activate(1, totals[2])
        memory = keep * memory + admit * candidate
        emit = self._gate(totals[3], memory, 2)
        hidden = emit * activation(memory, kind=self.activations[2])
        hidden = hidden if self.projection is None else hidden @ self.projection.T
        return [hidden, memory], concat(admit, keep, candidate, emit, axis=-1)

    def _gate(self, total: Value, memory: Value, peephole: int) -> Value:
        return self._activate(0, total if self.peepholes is None else total + self.peepholes[peephole] * memory)

    def step_back(self, gates: Value, state: State, next_grads: State) -> StepGradients:
        (_, memory), (hidden_grad, memory_grad) = state, next_grads
        admit, keep, candidate, emit = _parts(gates, 4)
        squashed = activation(keep * memory + admit * candidate, kind=self.activations[2])
        projected = []
        if self.projection is not None:
            projected, hidden_grad = [emit * squashed, hidden_grad], hidden_grad @ self.projection
        memory_grad = memory_grad + self._before_activation(2, squashed, hidden_grad * emit)
        totals_grad = concat(
            self._before_activation(0, admit, memory_grad * candidate),
            self._before_activation(0, keep, memory_grad * memory),
            self._before_activation(1, candidate, memory_grad * admit),
            self._before_activation(0, emit, hidden_grad * squashed),
            axis=-1,
        )
        return StepGradients([totals_grad @ self.weight, memory_grad * keep], [totals_grad], projected)


CELLS: dict[str, type[Cell]] = {"rnn": Plain, "gru": Gru, "lstm": Lstm}
