"""Matrix products and convolutions, as the strided loops that `include/contract.h` runs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import primitives as p
from decomp.codegen.loops.indices import Index
from decomp.codegen.loops.pairs import matmul_of_pairs
from primitives import Node
from shape_infer import Size, ceil_divide, maximum

Indices = Sequence[Index]


class Role(IntEnum):
    """As `pd_role`."""

    BATCH = 0
    ROW = 1
    COLUMN = 2
    SUM = 3


class Contraction(NamedTuple):
    axes: Sequence[tuple[Role, Size]]
    #: From an index for each axis, to the indices of the node's two inputs and of its result.
    places: Callable[[Indices], tuple[Indices, Indices, Indices]]


def contractions_of(node: Node) -> Iterator[Contraction]:
    if node.op in (p.matmul, matmul_of_pairs):
        yield _matrix_product(node)
    else:
        for phase in itertools.product(*map(range, node.attrs["input_dilation"])):
            yield _convolution(node, phase)


def _matrix_product(node: Node) -> Contraction:
    *batch, rows, columns = node.output.shape

    def places(indices: Indices) -> tuple[Indices, Indices, Indices]:
        *leading, row, column, term = indices
        return [*leading, row, term], [*leading, term, column], [*leading, row, column]

    matrix = [(Role.ROW, rows), (Role.COLUMN, columns), (Role.SUM, node.operands[0].shape[-1])]
    return Contraction([*((Role.BATCH, size) for size in batch), *matrix], places)


class _AxisPhase(NamedTuple):
    """Along one axis, the outputs `phase + spacing*i`. Only the taps `first_tap + spacing*j` meet a real input."""

    outputs: Size
    taps: Size
    first_tap: Size
    first_input: Size


def _axis_phase(node: Node, axis: int, phase: int) -> _AxisPhase:
    stride, dilation, spacing = (node.attrs[name][axis] for name in ("stride", "dilation", "input_dilation"))
    start = phase * stride - node.attrs["low"][axis]
    first_tap = -start * pow(dilation, -1, spacing) % spacing
    outputs, taps = node.output.shape[2 + axis], node.operands[1].shape[2 + axis]
    if spacing > 1:
        outputs, taps = (maximum(ceil_divide(left, spacing), 0) for left in (outputs - phase, taps - first_tap))
    return _AxisPhase(outputs, taps, first_tap, (start + first_tap * dilation) // spacing)


def _convolution(node: Node, phases: Sequence[int]) -> Contraction:
    """One phase of an input dilation, so that none of the zeros between the inputs is multiplied."""
    attrs, groups = node.attrs, node.attrs["groups"]
    filters, channels = node.operands[1].shape[0] // groups, node.operands[1].shape[1]
    spatial = [_axis_phase(node, axis, phase) for axis, phase in enumerate(phases)]

    def places(indices: Indices) -> tuple[Indices, Indices, Indices]:
        image, group, filter, channel, *rest = indices
        x, weight = [image, group * channels + channel], [group * filters + filter, channel]
        out = [image, weight[0]]
        for axis, (each, position, tap) in enumerate(zip(spatial, rest, rest[len(spatial) :])):
            spacing = attrs["input_dilation"][axis]
            x.append(position * attrs["stride"][axis] + tap * attrs["dilation"][axis] + each.first_input)
            weight.append(tap * spacing + each.first_tap)
            out.append(position * spacing + phases[axis])
        return x, weight, out

    axes = [(Role.ROW, node.output.shape[0]), (Role.BATCH, groups), (Role.COLUMN, filters), (Role.SUM, channels)]
    axes += [(Role.ROW, each.outputs) for each in spatial] + [(Role.SUM, each.taps) for each in spatial]
    return Contraction(axes, places)
