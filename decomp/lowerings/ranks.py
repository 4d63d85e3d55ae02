"""Ops on tensors of many axes, as the same ops on few."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import primitives as p
from decomp.rewrite.rules import Lowering, lowering
from primitives import Node, Value
from primitives.checks import same_size
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import primitives_with
from shape_infer import Shape, Size, product

#: Applies an op to merged axes, given the result's sizes, and the first axis of each run that changes, or else None.
_Step: TypeAlias = Callable[[Value, Sequence[Size], Sequence[int | None]], Value]


def elementwise_on_vectors(ops: Iterable[Op]) -> list[Lowering]:
    return [lowering(op)(_on_vectors) for op in ops]


def _on_vectors(node: Node) -> Value:
    """Flatten the operands."""
    out = node.output
    vectors = (p.broadcast(x, out.shape).reshape(out.size) for x in node.operands)
    return p.reshape(node.op.build(*vectors, **node.attrs), out.shape)


@lowering(p.broadcast)
def broadcast_axis_by_axis(x: Value, shape: Shape) -> Value:
    """Repeat along one axis at a time, with those before it merged into one, and those after it into another."""
    sizes = [*(1,) * (len(shape) - x.ndim), *x.shape]
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            before, after = product(shape[:axis]), product(sizes[axis + 1 :])
            x = p.broadcast(x.reshape(before, sizes[axis], after), [before, size, after])
    return p.reshape(x, shape)


def as_rows(x: Value, axes: Sequence[int]) -> Value:
    """A matrix in which each row holds what one element of a reduction over `axes` comes from."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return p.transpose(x, [*kept, *axes]).reshape(_merged(x.shape, [kept, axes]))


@lowering(p.reduce_max)
def maximum_of_rows(node: Node, x: Value, axes: tuple[int, ...]) -> Value:
    """Merge the axes that stay, and those that go."""
    return p.reshape(p.reduce_max(as_rows(x, axes), 1), node.output.shape)


def within_rank(limit: int) -> list[Lowering]:
    """For each primitive but `window`, `fold` and `convolve`, a lowering to itself on at most `limit` axes, or 3.

    Each reshapes its operands and its result. Between two lowered nodes those reshapes merge into one.
    """

    def has_too_many_axes(node: Node) -> bool:
        return any(x.ndim > limit for x in (node.output, *node.operands))

    def with_merged_axes(node: Node) -> Value:
        """Merge the axes that the op treats alike."""
        return _MERGING[node.op](node, limit)

    return [lowering(op, when=has_too_many_axes)(with_merged_axes) for op in _MERGING]


def can_merge_axes(op: Op) -> bool:
    return op in _MERGING


def _runs(keys: Sequence[Hashable]) -> list[list[int]]:
    """The axes, in runs that have one key."""
    return [list(run) for _, run in groupby(range(len(keys)), keys.__getitem__)]


def _merged(shape: Sequence[Size], runs: Iterable[Sequence[int]]) -> list[Size]:
    return [product(shape[axis] for axis in run) for run in runs]


def _in_steps(x: Value, shape: Shape, changes: Sequence[Hashable], limit: int, step: _Step) -> Value:
    """Bring x to `shape`. `changes` is None for an axis that stays, and equal for those that may change as one.

    Neighbours with an equal entry are merged. If more than `limit` axes are left, one run changes at a time, with
    all before it merged into one axis and all after it into another.
    """
    sizes = list(x.shape)
    runs = _runs(changes)
    changing = [run for run in runs if changes[run[0]] is not None]
    for now in [changing] if len(runs) <= limit else [[run] for run in changing]:
        axes = {axis for run in now for axis in run}
        runs = _runs([change if axis in axes else None for axis, change in enumerate(changes)])
        before, sizes = sizes, [shape[axis] if axis in axes else size for axis, size in enumerate(sizes)]
        firsts = [run[0] if run in now else None for run in runs]
        x = step(x.reshape(_merged(before, runs)), _merged(sizes, runs), firsts)
    return x


def _entries(per_axis: Sequence[Any], firsts: Sequence[int | None], neutral: int) -> list[Any]:
    return [neutral if axis is None else per_axis[axis] for axis in firsts]


def _broadcast(node: Node, limit: int) -> Value:
    x, shape = node.operands[0], node.output.shape
    if x.size == 1:
        return p.broadcast(x.reshape(), [node.output.size]).reshape(shape)
    sizes = (*[1] * (len(shape) - x.ndim), *x.shape)
    # A dynamic size may be 1 in one run and full in the next, so its axis stays apart.
    changes = [
        "repeats" if size == 1 else None if same_size(size, wanted) else axis
        for axis, (size, wanted) in enumerate(zip(sizes, shape))
    ]
    return _in_steps(x.reshape(sizes), shape, changes, limit, lambda x, to, _: p.broadcast(x, to)).reshape(shape)


def _slice(node: Node, limit: int) -> Value:
    x, start, shape, step = node.operands[0], node.attrs["start"], node.attrs["shape"], node.attrs["step"]
    changes = [None if each == (0, x.shape[axis], 1) else axis for axis, each in enumerate(zip(start, shape, step))]

    def part(x: Value, sizes: Sequence[Size], firsts: Sequence[int | None]) -> Value:
        return p.slice(x, _entries(start, firsts, 0), sizes, _entries(step, firsts, 1))

    return _in_steps(x, shape, changes, limit, part).reshape(shape)


def _pad(node: Node, limit: int) -> Value:
    low, high, shape = node.attrs["low"], node.attrs["high"], node.output.shape
    changes = [None if amounts == (0, 0) else axis for axis, amounts in enumerate(zip(low, high))]

    def padded(x: Value, sizes: Sequence[Size], firsts: Sequence[int | None]) -> Value:
        return p.pad(x, _entries(low, firsts, 0), _entries(high, firsts, 0), node.attrs["value"])

    return _in_steps(node.operands[0], shape, changes, limit, padded).reshape(shape)


def _reduction(node: Node, limit: int) -> Value:
    x, axes = node.operands[0], node.attrs["axes"]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    changes = ["goes" if axis in axes else None for axis in range(x.ndim)]

    def reduced(x: Value, sizes: Sequence[Size], firsts: Sequence[int | None]) -> Value:
        result: Value = node.op.build(x, [at for at, axis in enumerate(firsts) if axis is not None])
        return result

    rounds_in_between = node.op is p.reduce_sum and len(_runs(changes)) > limit
    total = _in_steps(x.astype(x.dtype.compute if rounds_in_between else x.dtype), shape, changes, limit, reduced)
    return total.astype(x.dtype).reshape(node.output.shape)


def _transpose(node: Node, limit: int) -> Value:
    x, shape = node.operands[0], node.output.shape
    present = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    wanted = [axis for axis in node.attrs["axes"] if axis in present]
    offsets = [present.index(axis) - place for place, axis in enumerate(wanted)]
    blocks = [[wanted[place] for place in run] for run in _runs(offsets)]  # each moves as one
    held = sorted(blocks)
    if len(blocks) <= limit:
        return p.transpose(x.reshape(_merged(x.shape, held)), list(map(held.index, blocks))).reshape(shape)
    sizes = x.shape
    for place, block in enumerate(blocks):
        # Swap the blocks in its way with it and all that follow it.
        if (found := held.index(block)) != place:
            parts = held[:place], held[place:found], held[found:]
            x = p.transpose(x.reshape([product(_merged(sizes, part)) for part in parts]), (0, 2, 1))
            held = [*parts[0], *parts[2], *parts[1]]
    return x.reshape(shape)


def _along_an_axis(node: Node, limit: int) -> Value:
    axis = node.attrs["axis"]
    before, after = product(node.output.shape[:axis]), product(node.output.shape[axis + 1 :])
    operands = (x.reshape(before, x.shape[axis], after) for x in node.operands)
    return p.reshape(node.op.build(*operands, axis=1), node.output.shape)


def _matmul(node: Node, limit: int) -> Value:
    a, b = (x.reshape(product(node.output.shape[:-2]), *x.shape[-2:]) for x in node.operands)
    return p.reshape(a @ b, node.output.shape)


def _constant(node: Node, limit: int) -> Value:
    return p.constant(node.attrs["value"].reshape(-1)).reshape(node.output.shape)


def _uniform(node: Node, limit: int) -> Value:
    return p.uniform(node.operands[0], [node.output.size], node.attrs["stream"]).reshape(node.output.shape)


_MERGING: dict[Op, Callable[[Node, int], Value]] = {
    **dict.fromkeys(primitives_with(Trait.ELEMENTWISE), lambda node, limit: _on_vectors(node)),
    **dict.fromkeys(primitives_with(Trait.REDUCTION), _reduction),
    **dict.fromkeys([*primitives_with(Trait.CUMULATIVE, Trait.INDEXING), p.argsort, p.concat], _along_an_axis),
    p.broadcast: _broadcast,
    p.slice: _slice,
    p.pad: _pad,
    p.transpose: _transpose,
    p.matmul: _matmul,
    p.constant: _constant,
    p.uniform: _uniform,
}
