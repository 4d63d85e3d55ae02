"""Lowerings of `window` and `fold`, one axis at a time: by slices for a few fixed taps, else by indexing."""

import operator
from dataclasses import dataclass
from functools import reduce

import primitives as p
from decomp.exporters.lowering import lowers
from primitives import Value
from primitives.arrays import expand_dims, move_axis, narrow, pad_axis, spread, zeros
from primitives.movement import with_size
from primitives.windows import Steps
from shape_infer import Shape, Size, window_count

MAX_SLICES = 32


@dataclass(frozen=True)
class Sliding:
    """Along one axis, tap `t` of window `o` is element `t*dilation + o*stride`."""

    taps: Size
    dilation: int
    count: Size
    stride: int

    @property
    def few_taps(self) -> int | None:
        return self.taps if isinstance(self.taps, int) and 0 < self.taps <= MAX_SLICES else None

    def index(self, shape: Shape, axis: int) -> Value:
        """Each tap of each window, laid along `axis` of `shape`."""
        places = p.iota(self.taps)[:, None] * self.dilation + p.iota(self.count) * self.stride
        vector = places.reshape(with_size((1,) * len(shape), axis, places.size))
        return p.broadcast(vector, with_size(shape, axis, places.size))


def unfolded(x: Value, slidings: list[Sliding], tap_axis: int) -> Value:
    """The windows of x's last axes. The taps become new axes, from `tap_axis` on."""
    for done, sliding in enumerate(slidings):
        x = _unfold_axis(x, x.ndim - len(slidings) + done, sliding, tap_axis + done)
    return x


def _unfold_axis(x: Value, axis: int, sliding: Sliding, tap_axis: int) -> Value:
    if sliding.few_taps:
        x = expand_dims(x, tap_axis)
        starts = [tap * sliding.dilation for tap in range(sliding.few_taps)]
        return p.concat([narrow(x, axis + 1, start, sliding.count, sliding.stride) for start in starts], axis=tap_axis)
    picked = p.gather(x, sliding.index(x.shape, axis), axis)
    return move_axis(picked.reshape(with_size(x.shape, axis, sliding.taps, sliding.count)), axis, tap_axis)


@lowers(p.window)
def window_by_axes(x: Value, size: Shape, stride: Steps, dilation: Steps) -> Value:
    leading = x.ndim - len(size)
    counts = map(window_count, x.shape[leading:], size, stride, dilation)
    return unfolded(x, list(map(Sliding, size, dilation, counts, stride)), leading)


@lowers(p.fold)
def fold_by_axes(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    rank, leading = len(extent), x.ndim - 2 * len(extent)
    for spatial in reversed(range(rank)):
        tap_axis, axis = leading + spatial, x.ndim - rank + spatial
        sliding = Sliding(x.shape[tap_axis], dilation[spatial], x.shape[axis], stride[spatial])
        if taps := sliding.few_taps:
            x = _add_shifted_blocks(x, tap_axis, axis, taps, sliding)
            x = pad_axis(x, axis - 1, 0, extent[spatial] - x.shape[axis - 1])
        else:
            x = move_axis(x, tap_axis, axis - 1)
            x = x.reshape(*x.shape[: axis - 1], sliding.taps * sliding.count, *x.shape[axis + 1 :])
            empty = zeros(with_size(x.shape, axis - 1, extent[spatial]), x.dtype)
            x = p.scatter_add(empty, sliding.index(x.shape, axis - 1), x, axis - 1)
    return x


def _add_shifted_blocks(x: Value, tap_axis: int, axis: int, taps: int, sliding: Sliding) -> Value:
    """Cut each window into blocks one stride long. The same blocks of all windows then lie side by side."""
    stride, gap = sliding.stride, sliding.dilation
    blocks = sorted({tap * gap // stride for tap in range(taps)})
    x = pad_axis(spread(x, tap_axis, gap), tap_axis, 0, max((blocks[-1] + 1) * stride - taps * gap, 0))
    shape = with_size(with_size(x.shape, axis, sliding.count * stride), tap_axis)
    rows = (move_axis(narrow(x, tap_axis, block * stride, stride), tap_axis, axis).reshape(shape) for block in blocks)
    shifted = (pad_axis(row, axis - 1, at * stride, (blocks[-1] - at) * stride) for at, row in zip(blocks, rows))
    total: Value = reduce(operator.add, shifted)
    return total
