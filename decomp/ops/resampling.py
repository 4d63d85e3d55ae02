"""Reading an axis at a vector of positions, and the adjoint: what interpolation, padding and indexing are made of."""

from collections.abc import Sequence
from dataclasses import dataclass

from primitives import DType, Value, broadcast, gather, reduce_sum, reshape, scatter_add, where
from primitives.arrays import along, expand_dims, larger, smaller, zeros
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size


def spread_index(index: Value, x: Value, axis: int) -> Value:
    """A vector of positions along `axis`, repeated over x's other axes."""
    return broadcast(along(index, axis, x.ndim), with_size(x.shape, axis, index.size))


def take_rows(x: Value, index: Value, axis: int) -> Value:
    """`out[:, i] = x[:, index[i]]`, for axis 1."""
    return gather(x, spread_index(index, x, axis), axis)


def sum_into_rows(updates: Value, index: Value, axis: int, extent: Size) -> Value:
    """The adjoint of `take_rows`: `out[:, index[i]] += updates[:, i]`, into `extent` rows of zeros."""
    blank = zeros(with_size(updates.shape, axis, extent), updates.dtype)
    return scatter_add(blank, spread_index(index, blank, axis), updates, axis)


def clamp_index(index: Value, extent: Size) -> Value:
    """The nearest position that an axis of size `extent` has."""
    return larger(smaller(index, lift(extent - 1, index.dtype)), 0)


def occurrences(index: Value, axis: int, extent: Size) -> Value:
    """How many elements of `index` point at each of `extent` places along `axis`, as i64."""
    return count_at(index, lift(True), axis, extent)


def count_at(index: Value, counted: Value, axis: int, extent: Size) -> Value:
    """Like `occurrences`, but only of the elements at which `counted` holds."""
    blank = zeros(with_size(index.shape, axis, extent), DType.I64)
    return scatter_add(blank, index, broadcast(counted.astype(DType.I64), index.shape), axis)


@dataclass(frozen=True, eq=False)
class Taps:
    """A sparse linear map along one axis: `out[o] = sum(weight[o, t] * x[index[o, t]] for t)`."""

    #: `[outputs, taps]`; or `[outputs]`, with no weights, for a map that only copies.
    index: Value
    weight: Value | None = None
    #: Which taps count, where outputs differ in how many they have.
    used: Value | None = None

    def apply(self, x: Value, axis: int) -> Value:
        if self.weight is None:
            return take_rows(x, self.index, axis)
        # Taps go outermost here, so that the sum runs over whole rows.
        flipped = Taps(self.index.T, *(None if part is None else part.T for part in (self.weight, self.used)))
        read = reshape(take_rows(x, flipped.index, axis), with_size(x.shape, axis, *flipped.index.shape))
        return reduce_sum(flipped._weigh(read, axis), axis)

    def apply_adjoint(self, g: Value, axis: int, extent: Size) -> Value:
        if self.weight is not None:
            g = reshape(self._weigh(expand_dims(g, axis + 1), axis), with_size(g.shape, axis, self.index.size))
        return sum_into_rows(g, self.index, axis, extent)

    def _weigh(self, x: Value, axis: int) -> Value:
        assert self.weight is not None
        shape = (*self.index.shape, *[1] * (x.ndim - axis - 2))
        terms = x * reshape(self.weight, shape)
        return terms if self.used is None else where(reshape(self.used, shape), terms, 0)


def resample(x: Value, maps: Sequence[Taps | None], *, shrinks: bool = False) -> Value:
    """Apply a map to each of the last axes; None leaves one alone. The innermost has its turn while x is smallest."""
    turns = list(enumerate(maps, x.ndim - len(maps)))
    for axis, taps in turns if shrinks else reversed(turns):
        x = x if taps is None else taps.apply(x, axis)
    return x


def resample_adjoint(g: Value, maps: Sequence[Taps | None], extents: Sequence[Size]) -> Value:
    """The gradient of `resample`, for an input whose last axes have sizes `extents`."""
    for axis, (taps, extent) in enumerate(zip(maps, extents), g.ndim - len(maps)):
        g = g if taps is None else taps.apply_adjoint(g, axis, extent)
    return g
