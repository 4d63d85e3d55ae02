"""Asking about sizes, and checking arguments, while a graph is traced."""

from collections.abc import Iterable, Sequence
from typing import Any

from primitives.ir.builder import current_builder
from primitives.ir.node import Value
from primitives.ir.types import DType
from shape_infer import Condition, Shape, ShapeError, Size, Sym, eq, format_shape, ge
from shape_infer.size import is_size


def require(condition: Condition, reason: str = "") -> None:
    """Raise now if `condition` is false. If it is unknown, the graph checks it whenever it runs."""
    current_builder().require(condition, reason)


def known(condition: Condition) -> bool:
    """Whether `condition` holds at every size that the graph allows so far."""
    return current_builder().facts.decide(condition) is True


def same_size(a: Size, b: Size) -> bool:
    return a == b or current_builder().facts.same(a, b)


def same_shape(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) == len(b) and all(map(same_size, a, b)))


def simplified(size: Size) -> Size:
    """`size`, in the light of the requirements so far: `min(T, 64)` is `T` once `T <= 64` is required."""
    return current_builder().facts.simplify(size)


def check(satisfied: bool, complaint: str) -> None:
    """Raise a ShapeError unless a fact that is known while tracing, such as a rank, is as it should be."""
    if not satisfied:
        raise ShapeError(complaint)


def expect_shape(value: Value, shape: Sequence[Size], name: str, meaning: str = "") -> None:
    """Require the input called `name` to have `shape`. `meaning` says what that shape is, for the error."""
    if value.shape != tuple(shape):
        aside = f", {meaning}," if meaning else ","
        reason = f"{name} should be {value.dtype}{format_shape(shape)}{aside} but is {value.type}."
        check(value.ndim == len(shape), reason)
        for wanted, given in zip(shape, value.shape):
            require(eq(wanted, given), reason)


def expect_dtype(value: Value, dtype: DType, name: str) -> None:
    if value.dtype is not dtype:
        raise ShapeError(f"{name} should have dtype {dtype}, but is {value.type}.")


def expect_float(value: Value, name: str = "x") -> None:
    if not value.dtype.is_float:
        raise ShapeError(f"{name} should have a floating dtype, but is {value.type}.")


def expect_value_of(dtype: DType, number: Any) -> None:
    """Raise unless `dtype` holds `number`, with nothing lost but a float's precision."""
    fits = dtype.is_float or (dtype.lowest <= number <= dtype.highest and number % 1 == 0)
    check(bool(fits), f"{number} is not a value of {dtype}. Cast the tensor first.")


def as_size(size: Any, name: str) -> Size:
    if type(size) is int or type(size) is Sym:
        return size
    check(is_size(size), f"{name} should hold integers or sizes, but has {size!r}.")
    return int(size)


def as_shape(sizes: Iterable[Size] | Size, name: str = "shape") -> Shape:
    """A tuple of sizes, none of them negative."""
    shape = tuple([as_size(size, name) for size in (sizes if isinstance(sizes, Iterable) else [sizes])])
    for size in shape:
        if type(size) is not int or size < 0:
            require(ge(size, 0), f"{name} {format_shape(shape)} cannot hold a negative size.")
    return shape


def per_axis(setting: Any, count: int, name: str) -> tuple[Any, ...]:
    """One entry for each of `count` axes, from that many entries or one for all."""
    entries = tuple(setting) if isinstance(setting, tuple | list | range) else (setting,)
    check(len(entries) in (1, count), f"{name} should have one entry or {count}, but is {setting}.")
    return entries if len(entries) == count else entries * count


def positive_per_axis(setting: Any, count: int, name: str) -> tuple[int, ...]:
    entries = per_axis(setting, count, name)
    valid = all(is_size(entry) and not isinstance(entry, Sym) and entry >= 1 for entry in entries)
    check(valid, f"{name} should hold static positive integers, but is {setting}.")
    return tuple(map(int, entries))


def padding_pairs(padding: Any, count: int) -> tuple[tuple[Size, Size], ...]:
    """A (low, high) pair for each axis, from one amount for all, or an amount or a pair for each."""
    pairs = (per_axis(entry, 2, "An axis's padding") for entry in per_axis(padding, count, "padding"))
    return tuple((as_size(low, "padding"), as_size(high, "padding")) for low, high in pairs)
