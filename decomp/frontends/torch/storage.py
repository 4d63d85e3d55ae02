"""Views and in-place writes, turned into pure values.

A storage holds the current value of the tensor that allocated it. Every other tensor on it is a chain of views, which
reads from that value, and writes by making a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch

import primitives
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.torch.complex_calls import ComplexCall
from decomp.frontends.torch.table import entries
from decomp.frontends.torch.translation import Call
from primitives import DType, Value
from primitives.arrays import zeros
from primitives.checks import require
from shape_infer import Shape, Size, UnsupportedOpError, eq, lt, product
from shape_infer.shapes import inverse_order

if TYPE_CHECKING:
    from decomp.frontends.torch.aliasing import Doubt, Relatives

aten = torch.ops.aten

RESHAPES = {aten.view, aten._reshape_alias, aten.alias, aten.detach, aten.lift_fresh, aten.squeeze, aten.unsqueeze}
#: Each leaves a packed value as it is.
REINTERPRETATIONS = {aten.view_as_real, aten.view_as_complex}
_SCATTERS = {aten.slice: aten.slice_scatter, aten.select: aten.select_scatter, aten.diagonal: aten.diagonal_scatter}


@dataclass
class Storage:
    #: None for a result that has no translation.
    value: Value | None
    #: The axes of `value`, slowest first, if it fills the memory that eager would give it.
    order: list[int] | None
    #: Whether another run can see other elements than the example's.
    varies: bool
    #: Whether a gradient can flow from the elements to an input.
    differentiable: bool
    #: Whether `value` is a packed complex tensor.
    is_complex: bool = False
    version: int = 0
    #: Set where other sizes may share this memory in another way. See `aliasing.py`.
    relatives: Relatives | None = None
    #: For a copy that other sizes make a view: the views that lead to it from the first of its relatives.
    lineage: tuple[View, ...] = ()
    #: The user's line that first wrote to it.
    written_at: str = ""
    #: While its memory is still a parameter's own, the examples that lie in it.
    sharers: list[torch.Tensor] | None = None
    #: Why nothing may write to it, if nothing may.
    seal: str = ""

    def unshare(self) -> None:
        """Move the examples to a copy of their memory, before one of them is written to."""
        if self.sharers:
            shared = self.sharers[0].untyped_storage()
            own = shared.clone()
            for example in self.sharers:
                if example.untyped_storage().data_ptr() == shared.data_ptr():
                    example.set_(own, example.storage_offset(), example.shape, example.stride())
        self.sharers = None


class View(NamedTuple):
    read: Callable[[Value], Value]
    #: From the base and the view's new value, to the base's new value.
    write: Callable[[Value, Value], Value]
    #: The call that made it, and which of the results it is.
    call: Call | None = None
    position: int = 0
    #: Or the shape, strides and offset that `as_strided` was given.
    geometry: tuple[Shape, Shape, Size] | None = None
    #: Or nothing, but that other sizes may choose otherwise between a view and a copy here.
    doubt: Doubt | None = None


STOP_GRADIENT = View(primitives.stop_gradient, lambda base, new: new)


def read(storage: Storage, views: Sequence[View]) -> Value | None:
    value = storage.value
    for view in views:
        value = None if value is None else view.read(value)
    return value


def write(storage: Storage, views: Sequence[View], new: Value | None) -> None:
    if storage.seal:
        raise UnsupportedOpError(storage.seal)
    storage.version += 1
    if storage.relatives is not None:
        storage.relatives.note_write([*storage.lineage, *views])
    if new is None or (views and storage.value is None):
        storage.value = None
        return
    bases = [storage.value]
    for view in views[:-1]:
        bases.append(view.read(bases[-1]))  # type: ignore[arg-type]
    for view, base in zip(reversed(views), reversed(bases)):
        new = view.write(base, new)  # type: ignore[arg-type]
    storage.value = new


def view_of(call: Call, position: int) -> View:
    """The view that is result number `position` of `call`."""
    if isinstance(call, ComplexCall):
        return _complex_view(call, position)

    def read(base: Value) -> Value:
        result = call.on(base).translate()[position]
        assert result is not None
        return result

    def write(base: Value, new: Value) -> Value:
        kind, arguments = call.op.overloadpacket, call.plain_arguments()[1:]
        if kind in RESHAPES:
            return new.reshape(base.shape)
        if kind in (aten.t, aten.transpose, aten._neg_view):
            return call.unchecked(new)  # type: ignore[no-any-return]
        if kind is aten.permute:
            order = [axis % base.ndim for axis in arguments[0]]
            return primitives.transpose(new, inverse_order(order))
        if kind in _SCATTERS:
            return entries()[_SCATTERS[kind].default].function(base, new, *arguments)  # type: ignore[no-any-return]
        if kind in (aten.expand, aten.unfold) and _overlaps(call.expected[position]):
            raise UnsupportedOpError("It writes to a view whose elements overlap.")
        return write_elements(base, call.unchecked(positions_in(base)), new, position)

    return View(read, write, call, position)


def _complex_view(call: ComplexCall, position: int) -> View:
    def conjugated(value: Value) -> Value:
        return Complex.unpacked(value).conjugate().packed()

    if call.op.overloadpacket in REINTERPRETATIONS:
        return View(lambda base: base, lambda base, new: new, call)
    if call.op.overloadpacket is aten._conj:
        return View(conjugated, lambda base, new: conjugated(new))
    return of_each_part(view_of(call.on_part("real"), position))


def of_each_part(view: View) -> View:
    """A view of real tensors, as the same view of packed complex ones."""

    def write(base: Value, new: Value) -> Value:
        old, given = Complex.unpacked(base), Complex.unpacked(new)
        return Complex(view.write(old.real, given.real), view.write(old.imag, given.imag)).packed()

    return view._replace(read=lambda base: Complex.unpacked(base).each(view.read).packed(), write=write)


def _overlaps(example: torch.Tensor | None) -> bool:
    assert example is not None
    reach = 0
    for stride, extent in sorted(zip(example.stride(), example.shape)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * max(extent - 1, 0)
    return False


def positions_in(x: Value) -> Value:
    return primitives.iota(x.size).reshape(x.shape)


def write_elements(base: Value, positions: Value | Sequence[Value], new: Value, which: int = 0) -> Value:
    """`base` with `new` at distinct row-major `positions`."""
    places = (positions if isinstance(positions, Value) else positions[which]).reshape(new.size)
    source = primitives.scatter_add(zeros([base.size], DType.I64), places, primitives.iota(new.size) + 1, 0)
    candidates = primitives.concat(zeros([1], new.dtype), new.reshape(new.size))
    written = primitives.gather(candidates, source, 0).reshape(base.shape)
    return primitives.where(source.reshape(base.shape) == 0, base, written)


def strided_view(order: Sequence[int], shape: Shape, strides: Shape, offset: Size, example: torch.Tensor) -> View:
    """`as_strided`, on a storage whose value has its axes in `order` in memory."""
    by_stride = sorted(range(len(shape)), key=lambda axis: -example.stride()[axis])
    dense = [product(shape[axis] for axis in by_stride[rank + 1 :]) for rank in range(len(shape))]
    is_dense = all(shape[axis] == 1 or strides[axis] == step for axis, step in zip(by_stride, dense))

    def read(base: Value) -> Value:
        memory = primitives.transpose(base, order).reshape(base.size)
        if is_dense:
            run = primitives.slice(memory, [offset], [product(shape)]).reshape([shape[axis] for axis in by_stride])
            return primitives.transpose(run, inverse_order(by_stride))
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides))
        require(lt(last, base.size) | eq(product(shape), 0), "as_strided should stay within its storage.")
        places = primitives.arrays.full(shape, offset, DType.I64)
        for axis, stride in enumerate(strides):
            places = places + primitives.arrays.positions(shape, axis) * stride
        return primitives.gather(memory, places.reshape(places.size), 0).reshape(shape)

    def write(base: Value, new: Value) -> Value:
        if _overlaps(example):
            raise UnsupportedOpError("It writes to a view whose elements overlap.")
        return write_elements(base, read(positions_in(base)), new)

    return View(read, write, geometry=(shape, strides, offset))
