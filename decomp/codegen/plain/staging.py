"""Stages for plain C: each sum, product and convolution is one nest, whose outer loops are the result's."""

from collections.abc import Sequence

import primitives as p
from decomp.codegen.loops.contractions import contractions_of
from decomp.codegen.loops.expressions import Access, Apply, Bound, Buffer, Expression, Guard
from decomp.codegen.loops.indices import Index, Quotient
from decomp.codegen.loops.reading import Indices, Reader
from decomp.codegen.loops.stages import LibraryCall, Stage
from decomp.codegen.loops.staging import Staging
from decomp.codegen.loops.storing import Policy
from primitives import Node
from primitives.ir.op import Trait
from shape_infer import Size


def _may_repeat(nodes: frozenset[Node]) -> bool:
    """A compiler may fuse `a*b + c` in one place and not in another, and then `x == amax(x)` would find no element."""
    ops = {node.op for node in nodes if node.output.dtype.is_float}
    return not any(op.has(Trait.COSTLY) for op in ops) and not (p.mul in ops and ops & {p.add, p.sub})


class PlainStaging(Staging):
    policy = nested_policy = Policy(most_unrolled_terms=0, may_repeat=_may_repeat)

    def _arrange(self, reduction: Stage) -> Stage:
        reduction.loops = sorted(reduction.loops, key=lambda loop: loop in reduction.reduced)
        return reduction

    def _sort_call(self, node: Node, keys: Buffer, order: Buffer, sizes: Sequence[Size]) -> LibraryCall:
        return LibraryCall(node, f"argsort_{keys.dtype}", [keys], [order], sizes)

    def _multiply_into(self, buffer: Buffer, node: Node, order: Sequence[int]) -> None:
        left, right = node.operands
        # A convolution's first axis of filters is two loops: the group, and the filter within it.
        kept = [[size] for size in node.output.shape]
        if node.op is p.matmul:
            summed, factors = left.shape[-1:], _matrix_factors
        else:
            summed, factors = right.shape[1:], _convolution_factors
            kept[1] = [node.attrs["groups"], right.shape[0] // node.attrs["groups"]]
        shape = [*(size for sizes in kept for size in sizes), *summed]

        def build(reader: Reader, indices: Indices) -> Stage:
            place, terms, guard = factors(reader, node, indices)
            axes = iter(reader.space.axes)
            outer = [[loop for _ in sizes for loop in next(axes)] for sizes in kept]
            inner = [loop for loops in axes for loop in loops]
            loops = [*(loop for axis in order for loop in outer[axis]), *inner]
            target = Access(buffer, tuple(place[axis] for axis in order))
            value = reader.note(Apply("mul", terms, buffer.dtype))
            return Stage(node, reader, loops, target, value, combine="add", reduced=frozenset(inner), guard=guard)

        self._stage(shape, build)


#: The place in the result, the two elements to multiply, and where they exist.
_Factors = tuple[Sequence[Index], list[Expression], Guard]


def _matrix_factors(reader: Reader, node: Node, indices: Indices) -> _Factors:
    (contraction,) = contractions_of(node)
    *places, out = contraction.places(indices)
    return out, [reader.read(operand, place) for operand, place in zip(node.operands, places)], ()


def _convolution_factors(reader: Reader, node: Node, indices: Indices) -> _Factors:
    """A tap that meets padding, or a gap of the input dilation, is skipped."""
    (x, weight), attrs, rank = node.operands, node.attrs, node.output.ndim - 2
    image, group, filter_in_group, *rest = indices
    positions, channel, taps = rest[:rank], rest[rank], rest[rank + 1 :]
    filter = group * (weight.shape[0] // attrs["groups"]) + filter_in_group
    source, bounds = [image, group * weight.shape[1] + channel], []
    for axis, (position, tap, spacing) in enumerate(zip(positions, taps, attrs["input_dilation"])):
        low, _ = attrs["padding"][axis]
        spaced = position * attrs["stride"][axis] + tap * attrs["dilation"][axis] + -low
        source.append(spaced if spacing == 1 else Index.of(Quotient(spaced, spacing)))
        bounds.append(Bound(spaced, x.shape[2 + axis] * spacing))
        if spacing > 1:
            bounds.append(Bound(spaced + source[-1] * -spacing, 1))
    guard = reader.guard_of(bounds)
    terms = [reader.read(x, source, guard), reader.read(weight, [filter, channel, *taps], guard)]
    return [image, filter, *positions], terms, guard
