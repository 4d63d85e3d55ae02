"""Branches, loops and sequences."""

from typing import Any

from decomp.frontends.common import lists
from decomp.frontends.common.branches import either
from decomp.frontends.common.lists import Stacked, TensorList
from decomp.frontends.common.loops import over_rows, repeated
from decomp.frontends.common.shapes import split, static_count, unstack
from decomp.frontends.common.table import Integer, Ints, Sizes, read_as, supported
from decomp.frontends.onnx.table import Subgraph, onnx_op
from primitives import Value, constant
from primitives.arrays import expand_dims, flip, full, move_axis
from primitives.checks import check, expect_shape, simplified
from primitives.ir.types import I64
from primitives.ops.operands import lift
from shape_infer import ceil_divide, normalize_axis


@onnx_op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(either(condition, then_branch, else_branch, speculate=True))


@onnx_op("Loop")
def loop(limit: Integer | None, going: Value | None, *state: Any, body: Subgraph, outputs: int) -> tuple[Any, ...]:
    """Without `going`, the body's condition stops nothing, and is only handed to the next trip."""

    def trip(number: Value, carried: list[Any]) -> tuple[Value, list[Any], list[Value]]:
        if going is not None:
            proceed, *results = body(number, full(going.shape, True, going.dtype), *carried)
            return proceed, results[: len(state)], results[len(state) :]
        handed_on, *results = body(number, *carried)
        return constant(True), [handed_on.reshape(), *results[: len(state)]], results[len(state) :]

    first = [constant(True), *state] if going is None else list(state)
    last, rows = repeated(trip, first, limit, going, has_rows=outputs > len(state))
    return (*last[len(first) - len(state) :], *rows)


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
    check(0 < num_scan_inputs <= len(operands), f"It cannot scan {num_scan_inputs} of {len(operands)} inputs.")
    init = operands[:-num_scan_inputs]
    xs = [
        flip(move_axis(x, _nth(scan_input_axes, at), 0), [0] if _nth(scan_input_directions, at) else [])
        for at, x in enumerate(operands[-num_scan_inputs:])
    ]
    for x in xs:
        expect_shape(x, (xs[0].shape[0], *x.shape[1:]), "Each input that is scanned", "as long as the first")
    results = over_rows(body, init, xs)
    stacks = (
        move_axis(flip(rows, [0] if _nth(scan_output_directions, at) else []), 0, _nth(scan_output_axes, at))
        for at, rows in enumerate(results[len(init) :])
    )
    return (*results[: len(init)], *stacks)


def _nth(settings: Ints, position: int) -> int:
    return settings[position] if settings else 0


@onnx_op("SequenceConstruct", "SequenceEmpty")
def sequence_construct(*parts: Value, dtype: int = 0) -> list[Value]:
    return list(parts)


@onnx_op("SequenceAt")
def sequence_at(sequence: TensorList, position: Integer) -> Value:
    return lists.item_at(sequence, position)


@onnx_op("SequenceInsert")
def sequence_insert(sequence: TensorList, x: Value, position: int | None) -> TensorList:
    if position is None:
        return lists.appended(sequence, x)
    items = lists.tensors(sequence)
    check(abs(position) <= len(items), f"Position {position} is outside a sequence of {len(items)}.")
    return [*items[:position], x, *items[position:]]


@onnx_op("SequenceErase")
def sequence_erase(sequence: TensorList, position: int = -1) -> list[Value]:
    items = lists.tensors(sequence)
    at = normalize_axis(position, len(items))
    return items[:at] + items[at + 1 :]


@onnx_op("SequenceLength")
def sequence_length(sequence: TensorList) -> Value:
    return lift(lists.length_of(sequence), I64)


@onnx_op("SplitToSequence")
def split_to_sequence(x: Value, lengths: Value | None, *, axis: int, keepdims: bool) -> TensorList:
    if lengths is None and not isinstance(simplified(x.shape[normalize_axis(axis, x.ndim)]), int):
        rows = move_axis(x, axis, 0)
        return Stacked((expand_dims(rows, normalize_axis(axis, x.ndim) + 1) if keepdims else rows,))
    if lengths is None and not keepdims:
        return unstack(x, axis, "parts")
    if lengths is not None and lengths.ndim:
        return split(x, read_as(Sizes, lengths, "split"), axis)
    extent, length = x.shape[axis], 1 if lengths is None else read_as(int, lengths, "split")
    count = static_count(ceil_divide(extent, length), "parts")
    return split(x, [*[length] * (count - 1), extent - (count - 1) * length], axis) if count else []


@onnx_op("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: bool) -> Value:
    return lists.joined(sequence, axis, new_axis=new_axis)


@onnx_op("Identity", "OptionalGetElement")
def identity(x: Any) -> Any:
    return x


@onnx_op("Optional")
def optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@onnx_op("OptionalHasElement")
def optional_has_element(x: Any = None) -> Value:
    return constant(x is not None)
