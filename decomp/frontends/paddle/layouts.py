"""Paddle's ways of laying out and padding an image."""

from collections.abc import Callable

from decomp.frontends.common.table import Ints, Sizes, supported
from decomp.ops.convolution import same_padding
from primitives import Value
from primitives.arrays import move_axis
from primitives.checks import check
from shape_infer import Size


def channel_axis(x: Value, data_format: str) -> int:
    if data_format.upper().startswith(("NC", "ANY")):
        return 1
    supported(data_format.upper().endswith("C"), f"data_format={data_format!r}")
    return x.ndim - 1


def channels_first(x: Value, data_format: str) -> tuple[Value, Callable[[Value], Value]]:
    """x as `[N, C, ...]`, and the function that puts a result back in x's layout."""
    if channel_axis(x, data_format) == 1:
        return x, lambda out: out
    return move_axis(x, -1, 1), lambda out: move_axis(out, 1, -1)


def window_padding(x: Value, taps: Sizes, strides: Ints, paddings: Ints, algorithm: str) -> list[tuple[Size, Size]]:
    """A (low, high) pair for each spatial axis of a channels-first x. "SAME" takes no notice of dilation."""
    rank = x.ndim - 2
    if algorithm == "SAME":
        return same_padding(x.shape[2:], taps, strides, [1] * rank)
    if algorithm == "VALID":
        return [(0, 0)] * rank
    supported(algorithm == "EXPLICIT", f"padding_algorithm={algorithm!r}")
    check(len(paddings) in (rank, 2 * rank), f"paddings should have {rank} or {2 * rank} entries, but is {paddings}.")
    return list(zip(paddings, paddings) if len(paddings) == rank else zip(paddings[::2], paddings[1::2]))
