"""Padding with an image's own elements. To pad with a constant, use the primitive `pad`.

`padding` has an amount, or a (low, high) pair, for each of the last axes; one number stands for every axis after
`[N, C]`. A negative amount crops.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.resampling import Taps, clamp_index, resample
from primitives import Value, iota
from primitives.checks import check, padding_pairs, require
from primitives.ops.operands import lift
from shape_infer import Size, eq, ge, maximum


def reflect_index(index: Value, extent: Size) -> Value:
    """Fold positions into an axis, between mirrors on its first and last elements."""
    last = lift(extent - 1, index.dtype)
    return last - abs(index % lift(maximum(2 * extent - 2, 1), index.dtype) - last)


def _padded(x: Value, padding: Any, fold_back: Callable[[Value, Size], Value]) -> Value:
    rank = len(padding) if isinstance(padding, Sequence) else x.ndim - 2
    check(0 <= rank <= x.ndim, f"padding={padding} does not fit the last axes of x, {x.type}.")
    maps: list[Taps | None] = []
    for extent, (low, high) in zip(x.shape[x.ndim - rank :], padding_pairs(padding, rank)):
        count = extent + low + high
        require(ge(count, 0), f"padding={padding} crops more than x, {x.type}, has.")
        require(ge(extent, 1) | eq(count, 0), f"An empty axis of x, {x.type}, has no elements to pad with.")
        maps.append(None if low == high == 0 else Taps(fold_back(iota(count) - low, extent)))
    return resample(x, maps)


def _in_torch(mode: str, torch: Any, x: Any, padding: Any) -> Any:
    pairs = [(padding, padding)] * (x.ndim - 2) if isinstance(padding, int) else padding
    return torch.nn.functional.pad(x, [amount for pair in pairs[::-1] for amount in pair], mode)


_EXAMPLES = (
    dict(x="f32[N, C, L + 3]", padding=((2, 1),)),
    dict(x="f32[N, C, H + 3, W + 3]", padding=((0, 2), (-1, 1))),
    dict(x="f32[N, 2, D + 2, H + 1, W + 2]", padding=((1, 1), (0, 0), (1, 0))),
    dict(x="f32[N, 2, H + 1, W + 1]", padding=1),
)


@checked(
    *_EXAMPLES, reference=partial(_in_torch, "reflect"), conventions="Padding wider than the axis is mirrored again."
)
@op(widen=False)
def reflection_pad(x: Value, *, padding: Any) -> Value:
    """Pad with the mirror image, in which the edge does not repeat: `c b | a b c | b a`."""
    return _padded(x, padding, reflect_index)


@gradient_of(reflection_pad)
def reflection_pad_grad(x: Value, out_grad: Value, *, padding: Any) -> Value:
    """Sum the gradients of each element's copies. Only x's shape matters."""


@checked(
    *_EXAMPLES, reference=partial(_in_torch, "replicate"), conventions="The edge gets the gradients of all its copies."
)
@op(widen=False)
def replication_pad(x: Value, *, padding: Any) -> Value:
    """Pad with the edge: `a a | a b c | c c`."""
    return _padded(x, padding, clamp_index)


@gradient_of(replication_pad)
def replication_pad_grad(x: Value, out_grad: Value, *, padding: Any) -> Value:
    """Sum the gradients of each element's copies. Only x's shape matters."""


@checked(*_EXAMPLES[::2], reference=partial(_in_torch, "circular"), conventions="Cropping does not shorten the period.")
@op(widen=False)
def circular_pad(x: Value, *, padding: Any) -> Value:
    """Pad as if the axis were a ring: `b c | a b c | a b`."""
    return _padded(x, padding, lambda index, extent: index % extent)


@gradient_of(circular_pad)
def circular_pad_grad(x: Value, out_grad: Value, *, padding: Any) -> Value:
    """Sum the gradients of each element's copies. Only x's shape matters."""
