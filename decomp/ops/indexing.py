"""Reading and writing whole slices by integer tensors, and elements by a mask. An index out of range is an error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index
from decomp.ops.planes import plane_position
from decomp.ops.resampling import spread_index, sum_into_rows, take_rows
from decomp.ops.scattering import last_writers
from primitives import Value, broadcast, cumsum, gather, iota, reshape, scatter_add, transpose, where
from primitives.arrays import along, pad_axis
from primitives.checks import as_shape, check, expect_dtype, expect_shape
from primitives.ir.types import BOOL, I64
from primitives.ops.movement import with_size
from primitives.ops.operands import broadcast_shapes
from shape_infer import Shape, Size, normalize_axes, normalize_axis, product
from shape_infer.shapes import inverse_order


def wrap_negative(index: Value, extent: Size) -> Value:
    """Count negative positions from the end. One that is out of range stays as it is, for the error."""
    return where((index < 0) & (index >= -extent), index + extent, index)


def _as_rows(x: Value, index: Value, updates: Value, axis: int) -> Value:
    """`updates`, which has the shape of `index_select`'s result, with one axis in place of those of `index`."""
    expect_index(index)
    expect_dtype(updates, x.dtype, "updates")
    expect_shape(updates, with_size(x.shape, axis, *index.shape), "updates", "a slice of x for each index")
    return reshape(updates, with_size(x.shape, axis, index.size))


_IN_RANGE = dict(index=lambda x, axis: (0, x.shape[axis]))


@checked(
    dict(x="f32[N, C]", index="i64[K]", axis=0),
    dict(x="f32[N, C, 2]", index="i32[K, 2]", axis=1),
    dict(x="f32[N, C]", index="i64[]", axis=-1),
    reference=lambda torch, x, index, axis: x.index_select(axis, index.flatten()).reshape(
        with_size(x.shape, axis, *index.shape)
    ),
    domain=_IN_RANGE,
    conventions="A negative index is an error. The gradients of a repeated index add up.",
)
@op(widen=False)
def index_select(x: Value, index: Value, *, axis: int) -> Value:
    """The slices of x at the positions `index`, whose axes take the place of `axis`."""
    expect_index(index)
    return reshape(take_rows(x, index, axis), with_size(x.shape, axis, *index.shape))


@gradient_of(index_select, wrt="x")
def index_select_grad(x: Value, index: Value, out_grad: Value, *, axis: int) -> Value:
    """Sum the gradients of each slice's copies. Only x's shape matters."""
    return sum_into_rows(_as_rows(x, index, out_grad, axis), index, axis, x.shape[axis])


_UPDATES = (
    dict(x="f32[N, C]", index="i64[K]", updates="f32[K, C]", axis=0),
    dict(x="f32[N, C, 2]", index="i64[K]", updates="f32[N, K, 2]", axis=1),
)


@checked(
    *_UPDATES,
    reference=lambda torch, x, index, updates, axis: x.index_add(axis, index, updates),
    domain=_IN_RANGE,
    conventions="A negative index is an error. The updates for a repeated index add up.",
)
@op
def index_add(x: Value, index: Value, updates: Value, *, axis: int) -> Value:
    """x, with `updates` added to the slices that `index_select` takes."""
    return scatter_add(x, spread_index(index, x, axis), _as_rows(x, index, updates, axis), axis)


def _copy_in_torch(torch: Any, x: Any, index: Any, updates: Any, axis: int) -> Any:
    """One slice at a time, since PyTorch would give a gradient to the updates that are overwritten too."""
    for position, update in zip(index, updates.unbind(axis)):
        x = x.select_scatter(update, axis, int(position))
    return x


_LAST_WINS = "Where indices repeat, the last update wins, and it alone gets a gradient."


@checked(*_UPDATES, reference=_copy_in_torch, domain=_IN_RANGE, conventions=_LAST_WINS)
@op(widen=False)
def index_copy(x: Value, index: Value, updates: Value, *, axis: int) -> Value:
    """x, with `updates` in place of the slices that `index_select` takes."""
    rows = pad_axis(_as_rows(x, index, updates, axis), axis, 1, 0)
    writers = last_writers(reshape(index, [index.size]), 0, x.shape[axis])
    return where(along(writers > 0, axis, x.ndim), take_rows(rows, writers, axis), x)


class _Indexed(NamedTuple):
    """A tensor whose indexed axes are merged into one, and the positions along that."""

    merged: Value
    position: Value
    axis: int
    #: How the axes were reordered before the merge.
    order: list[int]


def _merge_indexed(x: Value, indices: Sequence[Value], axes: Sequence[int] | None) -> _Indexed:
    axes = range(len(indices)) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes]
    check(
        len(indices) == len(normalize_axes(axes, x.ndim)) >= 1, f"There should be an index for each of the axes {axes}."
    )
    others = [axis for axis in range(x.ndim) if axis not in axes]
    are_consecutive = list(axes) == list(range(axes[0], axes[0] + len(axes)))
    at = axes[0] if are_consecutive else 0
    order = [*others[:at], *axes, *others[at:]]
    extents = tuple(x.shape[axis] for axis in axes)
    shape = broadcast_shapes(*(each.shape for each in indices))
    coordinates = []
    for each, extent in zip(indices, extents):
        expect_index(each)
        coordinate = wrap_negative(each.astype(I64), extent)
        # Once merged, a position past the end of one axis would look like one in the next row.
        if len(indices) > 1:
            coordinate = index_select(iota(extent), broadcast(coordinate, shape), axis=0)
        coordinates.append(coordinate)
    other_extents = [x.shape[axis] for axis in others]
    merged = reshape(transpose(x, order), [*other_extents[:at], product(extents), *other_extents[at:]])
    return _Indexed(merged, plane_position(coordinates, extents), at, order)


def _subscript(x: Any, indices: Sequence[Any], axes: Sequence[int] | None) -> tuple[Any, ...]:
    by_axis = dict(zip(axes or range(x.ndim), indices))
    return tuple(by_axis.get(axis, slice(None)) for axis in range(x.ndim))


_EITHER_END = dict(indices=(-2, 2))


@checked(
    dict(x="f32[N + 2, C]", indices=("i64[K]",)),
    dict(x="f32[N, H + 2, W + 2, 2]", indices=("i64[K, 1]", "i32[M]"), axes=(1, 2)),
    dict(x="f32[N, H + 2, C, W + 2]", indices=("i64[K]", "i64[K]"), axes=(1, 3)),
    reference=lambda torch, x, indices, axes: x[_subscript(x, indices, axes)],
    domain=_EITHER_END,
    conventions="A negative index counts from the end.",
)
@op(widen=False)
def index(x: Value, *indices: Value, axes: Sequence[int] | None = None) -> Value:
    """NumPy's `x[i, j]`, with an integer tensor for each of `axes`: by default the first ones.

    The indices broadcast together. Their axes take the place of `axes` if those are consecutive and rising, as in
    (1, 2). Otherwise they come first.
    """
    indexed = _merge_indexed(x, indices, axes)
    return index_select(indexed.merged, indexed.position, axis=indexed.axis)


@checked(
    dict(x="f32[N + 2, C]", updates="f32[K, C]", indices=("i64[K]",), accumulate=True),
    dict(x="f32[H + 2, W + 2, C]", updates="f32[C]", indices=("i64[K, 1]", "i64[M]"), accumulate=True),
    dict(x="f32[H + 2, C, W + 2]", updates="f32[1, C]", indices=("i64[1]", "i64[1]"), axes=(0, 2)),
    reference=lambda torch, x, updates, indices, axes, accumulate: torch.ops.aten.index_put(
        x, [each if torch.is_tensor(each) else None for each in _subscript(x, indices, axes)], updates, accumulate
    ),
    domain=_EITHER_END,
    conventions=f"A negative index counts from the end. {_LAST_WINS}",
)
@op
def index_put(
    x: Value, updates: Value, *indices: Value, axes: Sequence[int] | None = None, accumulate: bool = False
) -> Value:
    """x, with `updates` broadcast to the elements that `index` takes, and written there or added to them."""
    merged, position, axis, order = _merge_indexed(x, indices, axes)
    updates = broadcast(updates, with_size(merged.shape, axis, *position.shape))
    written = (index_add if accumulate else index_copy)(merged, position, updates, axis=axis)
    return transpose(reshape(written, [x.shape[each] for each in order]), inverse_order(order))


def _turns(mask: Value, shape: Shape) -> Value:
    """For each element in reading order, 1 for the first that `mask` picks, 2 for the second; 0 if it is not picked."""
    expect_dtype(mask, BOOL, "mask")
    picked = reshape(broadcast(mask, shape), [product(shape)])
    return where(picked, cumsum(picked.astype(I64), 0), 0)


@checked(
    dict(x="f32[N, C]", mask="bool[N, C]", source="f32[N*C]"),
    dict(x="f32[N, 3]", mask="bool[3]", source="f32[N + 1, 3]"),
    reference=lambda torch, x, mask, source: x.masked_scatter(mask, source),
    conventions="A source with too few elements is an error.",
)
@op(widen=False)
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """x, with the elements of `source`, in reading order, at the places where `mask` holds."""
    expect_dtype(source, x.dtype, "source")
    shape = broadcast_shapes(x.shape, mask.shape)
    supply = pad_axis(reshape(source, [source.size]), 0, 1, 0)
    return where(mask, reshape(gather(supply, _turns(mask, shape), 0), shape), x)


@gradient_of(masked_scatter, wrt="source", source_shape=lambda source: source.shape, widen=False)
def masked_scatter_grad(mask: Value, out_grad: Value, *, source_shape: Shape) -> Value:
    """The gradient of source: those of the masked places in reading order, and then zeros."""
    shape = as_shape(source_shape, "source_shape")
    packed = sum_into_rows(reshape(out_grad, [out_grad.size]), _turns(mask, out_grad.shape), 0, product(shape) + 1)
    return reshape(packed[1:], shape)
