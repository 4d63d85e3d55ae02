"""Branches, loops and sequences. Loops are unrolled, and a sequence is a Python list."""

from typing import Any

from decomp.frontends.common.importer import Refused, importer
from decomp.frontends.common.limits import MAX_OPS, within
from decomp.frontends.common.shapes import split, stack, static_count, unstack
from decomp.frontends.common.table import Ints, Sizes, read_as, supported
from decomp.frontends.onnx.table import Subgraph, onnx_op
from primitives import Value, concat, constant, where
from primitives.checks import check, same_shape
from primitives.ir.types import I64
from shape_infer import normalize_axis


@onnx_op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    """A condition that only the run can tell computes both branches, and selects."""
    settled = importer().peek(condition)
    if settled is not None and settled.dtype != object:
        return tuple((then_branch if settled.item() else else_branch)())
    try:
        if_true = then_branch()
    except Refused:
        else_branch()  # for what else is refused in there
        raise
    pairs = list(zip(if_true, else_branch(), strict=True))
    alike = (isinstance(a, Value) and isinstance(b, Value) and same_shape(a.shape, b.shape) for a, b in pairs)
    supported(all(alike), "A run-time choice between branches of different shapes")
    return tuple(where(condition.reshape(), a, b) for a, b in pairs)


@onnx_op("Loop")
def loop(limit: int | None, going: Value | None, *state: Any, body: Subgraph) -> tuple[Any, ...]:
    if going is None:
        supported(limit is not None, "A loop without end")
        static_count(limit or 0, "steps")
    rows: list[list[Any]] = []
    carried, proceed = list(state), constant(True) if going is None else going
    start = importer().steps
    while (limit is None or len(rows) < limit) and (going is None or read_as(bool, proceed, "cond")):
        static_count(len(rows) + 1, "steps")
        proceed, *results = body(constant(len(rows), I64), proceed, *carried)
        carried, row = results[: len(state)], results[len(state) :]
        rows.append(row)
        if going is None and len(rows) == 1:  # the first step tells how many ops the rest will be
            within(MAX_OPS, (importer().steps - start) * (limit or 0), "ops")
    return (*carried, *map(stack, zip(*rows)))


@onnx_op("Scan")
def scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    version: int,
) -> tuple[Value, ...]:
    supported(version >= 9, "Its form in opset 8")
    state, rows = list(operands[:-num_scan_inputs]), []
    columns = [
        unstack(x, _nth(scan_input_axes, at), "steps")[:: -1 if _nth(scan_input_directions, at) else 1]
        for at, x in enumerate(operands[-num_scan_inputs:])
    ]
    for elements in zip(*columns, strict=True):
        results = body(*state, *elements)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    scanned = (
        stack(column[:: -1 if _nth(scan_output_directions, at) else 1], _nth(scan_output_axes, at))
        for at, column in enumerate(zip(*rows))
    )
    return (*state, *scanned)


def _nth(settings: Ints, position: int) -> int:
    return settings[position] if settings else 0


@onnx_op("SequenceConstruct", "SequenceEmpty")
def sequence_construct(*parts: Value, dtype: int = 0) -> list[Value]:
    return list(parts)


@onnx_op("SequenceAt")
def sequence_at(sequence: list[Value], position: int) -> Value:
    return sequence[normalize_axis(position, len(sequence))]


@onnx_op("SequenceInsert")
def sequence_insert(sequence: list[Value], x: Value, position: int | None) -> list[Value]:
    at = len(sequence) if position is None else position
    check(abs(at) <= len(sequence), f"Position {at} is outside a sequence of {len(sequence)}.")
    return [*sequence[:at], x, *sequence[at:]]


@onnx_op("SequenceErase")
def sequence_erase(sequence: list[Value], position: int = -1) -> list[Value]:
    at = normalize_axis(position, len(sequence))
    return sequence[:at] + sequence[at + 1 :]


@onnx_op("SequenceLength")
def sequence_length(sequence: list[Value]) -> Value:
    return constant(len(sequence), I64)


@onnx_op("SplitToSequence")
def split_to_sequence(x: Value, lengths: Value | None, *, axis: int, keepdims: bool) -> list[Value]:
    if lengths is None and not keepdims:
        return unstack(x, axis, "parts")
    if lengths is not None and lengths.ndim:
        return split(x, read_as(Sizes, lengths, "split"), axis)
    extent, length = x.shape[axis], 1 if lengths is None else read_as(int, lengths, "split")
    whole = static_count((extent - 1) // length, "parts")
    return split(x, [*[length] * whole, extent - whole * length], axis)


@onnx_op("ConcatFromSequence")
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: bool) -> Value:
    return stack(sequence, axis) if new_axis else concat(sequence, axis=axis)


@onnx_op("Identity", "OptionalGetElement")
def identity(x: Any) -> Any:
    return x


@onnx_op("OptionalHasElement")
def optional_has_element(x: Any = None) -> Value:
    return constant(x is not None)
