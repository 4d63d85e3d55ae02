"""RNN, GRU and LSTM layers, as a loop over time. The inputs of all steps are projected before the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from decomp.language.backpropagation import pull_back_body
from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index, expect_like, expect_option, masked
from decomp.ops.recurrent_cells import CELLS, Cell, State
from primitives import Value, flow, reduce_sum, where
from primitives.arrays import positions
from primitives.checks import check, expect_dtype, expect_float, expect_shape


class _Tensors(NamedTuple):
    x: Value
    hidden: Value
    input_weight: Value
    hidden_weight: Value
    input_bias: Value | None
    hidden_bias: Value | None
    memory: Value | None
    projection: Value | None
    peepholes: Value | None
    lengths: Value | None


class _Run(NamedTuple):
    last: State
    out: Value
    #: For each time step, its gates and the state that it started from.
    gates: Value
    states: State


@dataclass
class _Layer:
    given: _Tensors
    cell: str
    reverse: bool
    activations: Sequence[str] | None
    clip: float | None
    reset_first: bool
    unroll: bool

    def __post_init__(self) -> None:
        expect_option(self.cell, CELLS, "cell")
        _check_tensors(self.given, self.cell)
        kind, given = CELLS[self.cell], self.given
        activations, count = self.activations or kind.DEFAULT_ACTIVATIONS, len(kind.DEFAULT_ACTIVATIONS)
        check(len(activations) == count, f"activations should have {count} for this cell, but is {activations}.")
        check(self.clip is None or self.clip >= 0, f"clip should not be negative, but is {self.clip}.")
        check(self.cell == "gru" or not self.reset_first, "reset_first is only for a gru.")
        check(not self.unroll or isinstance(given.x.shape[0], int), f"unroll needs static steps, not {given.x.type}.")
        self.unit: Cell = kind(
            given.hidden_weight, given.hidden_weight.T, given.input_bias, given.hidden_bias, given.projection,
            given.peepholes, activations, self.clip, self.reset_first,
        )  # fmt: skip
        self.first: State = [given.hidden] if given.memory is None else [given.hidden, given.memory]

    @cached_property
    def is_live(self) -> Value | None:
        """`[T, B, 1]`: whether a row has not ended yet."""
        x, lengths = self.given.x, self.given.lengths
        return None if lengths is None else positions(x.shape, 0).astype(lengths.dtype) < lengths[:, None]

    @cached_property
    def inputs(self) -> Value:
        """`[T * B, features]`. Padding may hold anything, so it is cleared."""
        x, lengths = self.given.x, self.given.lengths
        if lengths is not None:
            failure = "A sequence's length should lie between 0 and the number of time steps."
            x = flow.checked(_if_live(self.is_live, x, 0), (lengths >= 0) & (lengths <= x.shape[0]), failure)
        return _as_rows(x)

    def forward(self) -> _Run:
        weight, count = self.given.input_weight, len(self.first)
        drives = (self.inputs @ weight.T).reshape(*self.given.x.shape[:2], weight.shape[0])

        def step(is_live: Value | None, state: State, drive: Value) -> list[Value]:
            following, gates = self.unit.step(drive, state)
            kept = [_if_live(is_live, new, old) for new, old in zip(following, state)]
            return [*kept, _if_live(is_live, following[0], 0), gates, *state]

        results = self._over_time(step, self.first, [drives], reverse=self.reverse)
        return _Run(results[:count], results[count], results[count + 1], results[count + 2 :])

    def backward(self, out_grad: Value, last_grads: State) -> list[Value | None]:
        """The gradients of the floating tensors, in order, from the gates that the forward loop keeps."""
        given, run, count = self.given, self.forward(), len(self.first)

        def step(is_live: Value | None, carried: State, from_out: Value, gates: Value, *state: Value) -> list[Value]:
            next_grads = [_if_live(is_live, grad, 0) for grad in (carried[0] + from_out, *carried[1:])]
            grads = self.unit.step_back(gates, state, next_grads)
            kept = [_if_live(is_live, new, old) for new, old in zip(grads.state, carried)]
            return [*kept, *grads.products, *grads.projected]

        results = self._over_time(step, last_grads, [out_grad, run.gates, *run.states], reverse=not self.reverse)
        first_grads, stacks = results[:count], list(map(_as_rows, results[count:]))
        projection_grad = None
        if given.projection is not None:
            *stacks, unprojected, projected_grad = stacks
            projection_grad = projected_grad.T @ unprojected
        drive_grad, recurred_grad = stacks[0], stacks[-1]
        return [
            _if_live(self.is_live, (drive_grad @ given.input_weight).reshape(given.x.shape), 0),
            first_grads[0],
            drive_grad.T @ self.inputs,
            recurred_grad.T @ _as_rows(run.states[0]),
            None if given.input_bias is None else reduce_sum(drive_grad, 0),
            None if given.hidden_bias is None else reduce_sum(recurred_grad, 0),
            None if given.memory is None else first_grads[1],
            projection_grad,
            None,
        ]

    def _over_time(
        self, step: Callable[..., list[Value]], first: State, xs: Sequence[Value], *, reverse: bool
    ) -> Sequence[Value]:
        """A loop of `step(is_live, state, *rows)`."""
        steps, count, is_live = self.given.x.shape[0], len(first), self.is_live

        def trip(*values: Value) -> list[Value]:
            return step(None if is_live is None else values[-1], values[:count], *values[count : count + len(xs)])

        sliced = xs if is_live is None else [*xs, is_live]
        if self.unroll and steps != 0:
            return flow.unrolled(trip, int(steps), first, sliced, reverse=reverse)
        return flow.loop(trip, steps, first, sliced, reverse=reverse)


def _if_live(is_live: Value | None, x: Value, otherwise: Value | float) -> Value:
    return x if is_live is None else where(is_live, x, otherwise)


def _as_rows(x: Value) -> Value:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


def _check_tensors(given: _Tensors, cell: str) -> None:
    x, hidden, memory = given.x, given.hidden, given.memory
    expect_float(x)
    check(x.ndim == 3, f"x should be [time, batch, features], but is {x.type}.")
    check((memory is not None) == (cell == "lstm"), "memory should be given for an lstm, and for no other cell.")
    has_lstm_options = given.projection is not None or given.peepholes is not None
    check(cell == "lstm" or not has_lstm_options, "projection and peepholes need an lstm.")
    for name, state in (("hidden", hidden), ("memory", hidden if memory is None else memory)):
        check(state.ndim == 2, f"{name} should be [batch, width], but is {state.type}.")
    width = (hidden if memory is None else memory).shape[1]
    emitted = width if given.projection is None else hidden.shape[1]
    totals = CELLS[cell].GATES * width
    shapes = dict(
        hidden=(x.shape[1], emitted), input_weight=(totals, x.shape[2]), hidden_weight=(totals, emitted),
        input_bias=(totals,), hidden_bias=(totals,), memory=(x.shape[1], width), projection=(emitted, width),
        peepholes=(3, width),
    )  # fmt: skip
    for name, shape in shapes.items():
        if (tensor := getattr(given, name)) is not None:
            expect_dtype(tensor, x.dtype, name)
            expect_shape(tensor, shape, name)
    if given.lengths is not None:
        expect_index(given.lengths, "lengths")
        expect_shape(given.lengths, x.shape[1:2], "lengths", "one for each row")


def _in_torch(
    torch: Any, x: Any, hidden: Any, input_weight: Any, hidden_weight: Any, input_bias: Any, hidden_bias: Any,
    memory: Any, projection: Any, peepholes: Any, lengths: Any, cell: str, reverse: bool, activations: Any, clip: Any,
    reset_first: bool,
) -> Any:  # fmt: skip
    """On PyTorch's own cells. Its layers refuse an empty sequence."""
    if peepholes is not None or activations or clip is not None or reset_first or len(x) > 300:
        raise NotImplementedError("PyTorch has no such cell, or this loop is too slow for so many steps.")
    weights, outs = (input_weight, hidden_weight, input_bias, hidden_bias), {}
    for time in reversed(range(len(x))) if reverse else range(len(x)):
        is_live = (torch.tensor([True]) if lengths is None else time < lengths)[:, None]
        row = x[time].where(is_live, 0)
        if cell == "lstm":
            drive = torch.nn.functional.linear(row, input_weight, input_bias)
            admit, keep, candidate, emit = torch.tensor_split(
                drive + torch.nn.functional.linear(hidden, hidden_weight, hidden_bias), 4, 1
            )
            following = keep.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
            new, memory = emit.sigmoid() * following.tanh(), following.where(is_live, memory)
            new = new if projection is None else new @ projection.T
        else:
            new = (torch.gru_cell if cell == "gru" else torch.rnn_tanh_cell)(row, hidden, *weights)
        hidden, outs[time] = new.where(is_live, hidden), new.where(is_live, 0)
    return torch.cat([hidden[None][:0], *(outs[time][None] for time in range(len(x)))]), hidden, memory


def _example(gates: int, **more: Any) -> dict[str, Any]:
    rows = 2 * gates
    weights = dict(input_weight=f"f32[{rows}, 3]", hidden_weight=f"f32[{rows}, 2]", input_bias=f"f32[{rows}]")
    return dict(x="f32[T, B, 3]", hidden="f32[B, 2]", **weights) | more


@checked(
    _example(4, cell="lstm", memory="f32[B, 2]", hidden_bias="f32[8]"),
    _example(3, cell="gru", hidden_bias="f32[6]", lengths="i64[B]", reverse=True),
    _example(1, cell="rnn"),
    _example(
        4, cell="lstm", hidden="f32[B, 1]", hidden_weight="f32[8, 1]", memory="f32[B, 2]", projection="f32[1, 2]",
        lengths="i32[B]",
    ),
    reference=_in_torch,
    domain=dict(lengths=lambda x: (0, x.shape[0] + 1), hidden_weight=(-1, 1), projection=(-1, 1)),
    departs=["NaN results", "NaN gradients", "extremes", "extreme gradients"],
    conventions="Past its length, a row gives zeros and keeps its state, and its padding is never read.",
)  # fmt: skip
@op(outputs=("out", "last_hidden", "last_memory"))
def recurrent(
    x: Value,
    hidden: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
    memory: Value | None = None,
    projection: Value | None = None,
    peepholes: Value | None = None,
    lengths: Value | None = None,
    *,
    cell: str,
    reverse: bool = False,
    activations: tuple[str, ...] | None = None,
    clip: float | None = None,
    reset_first: bool = False,
    unroll: bool = False,
) -> tuple[Value, Value, Value | None]:
    """One layer of an `rnn`, `gru` or `lstm` cell, in one direction, on `[time, batch, features]`.

    It returns each step's hidden state, the last hidden state, and an LSTM's last `memory`, which is its cell state.
    `lengths` has the number of steps of each sequence in the batch.

    A weight has a block of rows for each gate. A GRU's are reset, update and candidate. An LSTM's are input, forget,
    candidate and output, and its `peepholes` have a row for each of those but the candidate.

    `activations` names those of the gates, the candidate and the memory, as far as the cell has them. `clip` bounds
    the inputs of the first two. With `reset_first`, a GRU resets its state before multiplying it by the weight.
    `unroll` writes out a static number of steps in place of the loop.
    """
    given = _Tensors(
        x, hidden, input_weight, hidden_weight, input_bias, hidden_bias, memory, projection, peepholes, lengths
    )
    run = _Layer(given, cell, reverse, activations, clip, reset_first, unroll).forward()
    return run.out, run.last[0], None if memory is None else run.last[1]


@gradient_of(recurrent, wrt=_Tensors._fields[:-1])
def recurrent_grad(
    x: Value,
    hidden: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value | None,
    hidden_bias: Value | None,
    memory: Value | None,
    projection: Value | None,
    peepholes: Value | None,
    lengths: Value | None,
    out_grad: Value,
    last_hidden_grad: Value,
    last_memory_grad: Value | None = None,
    *,
    cell: str,
    reverse: bool = False,
    activations: tuple[str, ...] | None = None,
    clip: float | None = None,
    reset_first: bool = False,
    unroll: bool = False,
    output_mask: tuple[bool, ...] = (True,) * 9,
) -> tuple[Value | None, ...]:
    """The gradients of all but `lengths`. In one graph with the forward op, it reuses that op's loop and gates."""
    given = _Tensors(
        x, hidden, input_weight, hidden_weight, input_bias, hidden_bias, memory, projection, peepholes, lengths
    )
    layer = _Layer(given, cell, reverse, activations, clip, reset_first, unroll)
    expect_dtype(out_grad, x.dtype, "out_grad")
    expect_shape(out_grad, (x.shape[0], *hidden.shape), "out_grad", "the forward result")
    check((last_memory_grad is None) == (memory is None), "last_memory_grad should be given if memory is.")
    last_grads = [last_hidden_grad] if last_memory_grad is None else [last_hidden_grad, last_memory_grad]
    for grad, state, name in zip(last_grads, layer.first, ("last_hidden_grad", "last_memory_grad")):
        expect_like(grad, state, name)
    if layer.unit.can_step_back:
        return masked(output_mask, *layer.backward(out_grad, last_grads))
    attrs = recurrent.attributes(vars(layer))
    *grads, _ = pull_back_body(recurrent, given, attrs, [out_grad, *last_grads], [True] * len(given))
    return masked(output_mask, *grads)
