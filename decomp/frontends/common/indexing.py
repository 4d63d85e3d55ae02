"""Indexing and padding, in the ways that the frameworks have in common."""

from collections.abc import Callable, Sequence

from decomp import ops
from decomp.frontends.common.shapes import unstack
from decomp.frontends.common.table import choose
from primitives import DType, Value, pad, slice, where
from primitives.arrays import flip, full, pad_axis
from primitives.checks import same_shape
from shape_infer import Size


def coordinates(tuples: Value) -> list[Value]:
    """A tensor of positions for each indexed axis, from index tuples that lie along the last axis."""
    return unstack(tuples, -1, "indexed axes")


def leading_part(x: Value, shape: Sequence[Size]) -> Value:
    """x's first elements along every axis. An index may be smaller than the tensors beside it, and then means these."""
    return x if same_shape(x.shape, tuple(shape)) else slice(x, [0] * x.ndim, shape)


def with_leading_part(x: Value, part: Value) -> Value:
    """x, with `part` in place of its first elements along every axis."""
    if same_shape(x.shape, part.shape):
        return part
    return padded_from(part, [(0, whole - size) for whole, size in zip(x.shape, part.shape)], x)


def padded_from(x: Value, pairs: Sequence[tuple[Size, Size]], background: Value) -> Value:
    """As `padded`, where the padding shows a tensor that broadcasts to the result."""
    is_inside = padded(full(x.shape, True, DType.BOOL), pairs, "constant")
    return where(is_inside, padded(x, pairs, "constant"), background)


def padded(x: Value, pairs: Sequence[tuple[Size, Size]], mode: str, value: float = 0) -> Value:
    """x with a (low, high) pair of padding on each axis."""
    if mode == "constant":
        return pad(x, [low for low, _ in pairs], [high for _, high in pairs], value)
    modes = {
        "reflect": ops.reflection_pad,
        **dict.fromkeys(("edge", "replicate"), ops.replication_pad),
        **dict.fromkeys(("wrap", "circular"), ops.circular_pad),
    }
    first = next((axis for axis, pair in enumerate(pairs) if pair != (0, 0)), None)
    return x if first is None else choose(modes, mode, "mode")(x, padding=pairs[first:])


def scanned(
    scan: Callable[[Value, int], Value], x: Value, axis: int, identity: float, *, exclusive: bool, reverse: bool
) -> Value:
    """A running sum or product, which may leave each element out of its own, and may run from the end."""
    turned = [axis] if reverse else []
    out = scan(flip(x, turned), axis)
    return flip(pad_axis(out, axis, 1, -1, identity) if exclusive else out, turned)
