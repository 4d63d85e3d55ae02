"""Tensors made from sizes and scalars, and assertions, which make nothing. What PyTorch leaves unset is zero."""

import math
from fractions import Fraction
from typing import Any

import primitives as p
from decomp.frontends.torch.table import aten
from primitives import DType, Value
from primitives.arrays import full, positions
from primitives.ops.operands import lift
from shape_infer import Shape, Size, Sym, UnsupportedOpError, ceil_divide, maximum


@aten("zeros", "empty.memory_format", "empty_strided", "empty_permuted")
def zeros(shape: Shape, *layout: Shape, result_dtype: DType) -> Value:
    return full(shape, 0, result_dtype)


@aten("ones")
def ones(shape: Shape, *, result_dtype: DType) -> Value:
    return full(shape, 1, result_dtype)


@aten("full", promote=[1], widen=False)
def filled(shape: Shape, value: Value) -> Value:
    return p.broadcast(value, shape)


@aten("new_zeros", "new_empty", "new_empty_strided")
def new_zeros(like: Value, shape: Shape, *strides: Shape, result_dtype: DType) -> Value:
    return full(shape, 0, result_dtype)


@aten("new_ones")
def new_ones(like: Value, shape: Shape, *, result_dtype: DType) -> Value:
    return full(shape, 1, result_dtype)


@aten("new_full", promote=[2], widen=False)
def new_full(like: Value, shape: Shape, value: Value) -> Value:
    return p.broadcast(value, shape)


@aten("zeros_like", "empty_like", "zero")
def zeros_like(x: Value, *, result_dtype: DType) -> Value:
    return full(x.shape, 0, result_dtype)


@aten("ones_like")
def ones_like(x: Value, *, result_dtype: DType) -> Value:
    return full(x.shape, 1, result_dtype)


@aten("full_like", "fill.Scalar", "fill.Tensor", promote=[1], widen=False)
def full_like(x: Value, value: Value) -> Value:
    return p.broadcast(value, x.shape)


@aten("scalar_tensor", promote=1, widen=False)
def scalar_tensor(value: Value) -> Value:
    return value


@aten("eye", "eye.m")
def eye(rows: Size, columns: Size | None = None, *, result_dtype: DType) -> Value:
    shape = rows, rows if columns is None else columns
    return (positions(shape, 0) == positions(shape, 1)).astype(result_dtype)


@aten("arange", means=p.iota)
def arange_to(stop: Any, *, result_dtype: DType) -> Value:
    return arange(0, stop, result_dtype=result_dtype)


@aten("arange.start", "arange.start_step", means=p.iota)
def arange(start: Any, stop: Any, step: Any = 1, *, result_dtype: DType) -> Value:
    count = _steps_between(start, stop, step)
    is_whole = not any(isinstance(number, float) and not number.is_integer() for number in (start, step))
    dtype = DType.I64 if is_whole else DType.F64
    values = p.iota(count).astype(dtype)
    values = values if step == 1 else values * lift(step, dtype)
    return (values if start == 0 else values + lift(start, dtype)).astype(result_dtype)


def _steps_between(start: Any, stop: Any, step: Any) -> Size:
    numbers = start, stop, step
    if all(isinstance(number, int | float) for number in numbers) and float in map(type, numbers):
        return max(math.ceil((stop - start) / step), 0)
    scale = math.lcm(*(Fraction(number).denominator for number in numbers if isinstance(number, float)))
    if scale > 1 << 16 or any(isinstance(number, Value) for number in numbers):
        raise UnsupportedOpError("Its length depends on how a float computed from a dynamic size is rounded.")
    start, stop, step = (number * scale if isinstance(number, Sym) else int(number * scale) for number in numbers)
    if isinstance(step, int) and step < 0:
        start, stop, step = stop, start, -step
    return maximum(ceil_divide(stop - start, step), 0)


@aten("_assert_async", "_assert_async.msg", "_assert_tensor_metadata")
def assertion(*checked: Any, device: Any = None, layout: Any = None) -> None:
    """It has passed on the example. Like Python's `assert`, it is left out of the graph."""
