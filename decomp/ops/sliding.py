"""The geometry of sliding windows: how many there are, where they start, and what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul, or_
from typing import Any, TypeAlias

from decomp.ops.planes import crossed
from primitives import DType, Value, fold, iota, pad, reduce_sum, where, window
from primitives.arrays import smaller
from primitives.checks import as_shape, check, known, padding_pairs, positive_per_axis, require, simplified
from primitives.ir.types import I32
from primitives.ops.operands import lift
from primitives.ops.windows import PerAxis
from shape_infer import Shape, Size, ceil_divide, format_shape, ge, lt, minimum, product, window_count, window_span

Sizes: TypeAlias = Size | Sequence[Size]


def spatial_sizes(sizes: Sizes, ndim: int, name: str) -> Shape:
    """A size for each of the last axes. One number stands for every axis after the first two."""
    found = as_shape(sizes if isinstance(sizes, Sequence) else [sizes] * (ndim - 2), name)
    check(1 <= len(found) <= ndim, f"{name}={sizes} does not fit the spatial axes of a tensor of rank {ndim}.")
    return found


@dataclass(frozen=True)
class Slide:
    """The windows along one axis."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    low: Size
    high: Size
    ceil_mode: bool

    @property
    def count(self) -> Size:
        overhang = self.stride - 1 if self.ceil_mode else 0
        count = window_count(self.extent + self.low + self.high + overhang, self.taps, self.stride, self.dilation)
        # No window may start in the high padding.
        return simplified(minimum(count, ceil_divide(self.extent + self.low, self.stride))) if self.ceil_mode else count

    @property
    def reach(self) -> Size:
        """The high padding that holds exactly `count` windows."""
        span = window_span(self.count, self.taps, self.stride, self.dilation)
        return span - self.extent - self.low if self.ceil_mode else self.high

    @property
    def starts(self) -> Value:
        return iota(self.count).astype(I32) * self.stride - lift(self.low, I32)

    @property
    def first_inside(self) -> Value:
        """Each window's first tap that is past the low padding."""
        return where(self.starts < 0, self.starts % self.dilation, self.starts)

    @property
    def is_empty(self) -> Value:
        """Whether each window holds nothing but padding."""
        ends = self.starts + lift((self.taps - 1) * self.dilation + 1, I32)
        return self.first_inside >= smaller(ends, lift(self.extent, I32))

    @property
    def is_never_empty(self) -> bool:
        return self.dilation == 1 and known(lt(self.low, self.taps)) and known(lt(self.high, self.taps))

    def population(self, count_include_pad: bool) -> Value:
        """How many elements each window holds. Its overhang beyond the padding never counts."""
        first, end = (-self.low, self.extent + self.high) if count_include_pad else (0, self.extent)
        taps = self.starts[:, None] + iota(self.taps).astype(I32) * self.dilation
        return reduce_sum(((taps >= lift(first, I32)) & (taps < lift(end, I32))).astype(I32), 1)


class Windows:
    """The windows over the last axes of a tensor of `shape`."""

    def __init__(
        self,
        shape: Shape,
        kernel_size: Sizes,
        stride: PerAxis | None,
        padding: Any,
        dilation: PerAxis,
        ceil_mode: bool = False,
    ) -> None:
        self.taps = spatial_sizes(kernel_size, len(shape), "kernel_size")
        self.rank = rank = len(self.taps)
        self.leading, self.extents = shape[:-rank], shape[-rank:]
        self.stride = positive_per_axis(self.taps if stride is None else stride, rank, "stride")
        self.dilation = positive_per_axis(dilation, rank, "dilation")
        settings = zip(self.extents, self.taps, self.stride, self.dilation, padding_pairs(padding, rank))
        self.slides = [Slide(n, taps, step, gap, *pair, ceil_mode) for n, taps, step, gap, pair in settings]
        fit = f"kernel_size={kernel_size}, padding={padding} and dilation={dilation} should fit {format_shape(shape)}."
        for slide in self.slides:
            require(ge(minimum(slide.low, slide.high), 0), f"padding should not be negative, but is {padding}.")
            for size in (slide.extent, slide.taps, slide.count):
                require(ge(size, 1), fit)
        self.counts = tuple(slide.count for slide in self.slides)
        self.shape = (*self.leading, *self.taps, *self.counts)
        self.out_shape = (*self.leading, *self.counts)
        self.tap_axes = tuple(range(len(self.leading), len(shape)))

    def _amounts(self, sign: int) -> tuple[list[Size], list[Size]]:
        none: list[Size] = [0] * len(self.leading)
        return none + [sign * each.low for each in self.slides], none + [sign * each.reach for each in self.slides]

    def of(self, x: Value, fill: float) -> Value:
        """`[..., *taps, *counts]`."""
        return window(pad(x, *self._amounts(1), fill), self.taps, self.stride, self.dilation)

    def folded(self, windows: Value) -> Value:
        """The adjoint of `of`: each element is the sum of its copies."""
        padded = [each.extent + each.low + each.reach for each in self.slides]
        return pad(fold(windows, padded, self.stride, self.dilation), *self._amounts(-1))

    def unless_empty(self, x: Value, fill: float) -> Value:
        """`x`, with `fill` for each window that holds nothing but padding."""
        if all(slide.is_never_empty for slide in self.slides):
            return x
        return where(reduce(or_, crossed([slide.is_empty for slide in self.slides])), fill, x)

    def divisor(self, dtype: DType, count_include_pad: bool, override: int | None) -> Value:
        if override is not None:
            check(override != 0, "divisor_override should not be 0.")
            return lift(override, dtype)
        stays_inside = all(each.low == 0 and each.high == 0 for each in self.slides)
        if (count_include_pad or stays_inside) and not self.slides[0].ceil_mode:
            return lift(product(self.taps), dtype)
        return reduce(mul, crossed([slide.population(count_include_pad).astype(dtype) for slide in self.slides]))
