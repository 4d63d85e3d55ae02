"""Eight-bit quantization. Rounding has no gradient, so these ops are for inference."""

from typing import Any

from decomp import ops
from decomp.frontends.common.table import Ints
from decomp.frontends.onnx.table import dtype_of, onnx_op
from decomp.frontends.onnx.tables.matrices import conv
from decomp.ops.resampling import take_rows
from primitives import DType, Value, iota
from primitives.arrays import along, larger, smaller
from primitives.ir.types import F32, F64, I32, U8
from shape_infer import normalize_axis


def _laid_out(setting: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point for the whole of x, for each place along `axis`, or for each block along it."""
    if block_size:
        axis = normalize_axis(axis, x.ndim)
        return take_rows(setting, iota(x.shape[axis]) // block_size, axis)
    return setting.reshape() if setting.size == 1 else along(setting, axis, x.ndim)


def _saturated(x: Value, zero: Value | None, dtype: DType) -> Value:
    whole = ops.round(x).astype(x.dtype.compute)
    shifted = whole if zero is None else whole + zero.astype(whole.dtype)
    return smaller(larger(shifted, dtype.lowest), dtype.highest).astype(dtype)


def _centred(x: Value, zero: Value | None) -> Value:
    return x.astype(I32) if zero is None else x.astype(I32) - zero.astype(I32)


@onnx_op("QuantizeLinear")
def quantize(
    x: Value, scale: Value, zero: Value | None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    if zero is None:
        dtype = dtype_of(output_dtype) if output_dtype else U8
    else:
        dtype, zero = zero.dtype, _laid_out(zero, x, axis, block_size)
    return _saturated(x.astype(scale.dtype) / _laid_out(scale, x, axis, block_size), zero, dtype)


@onnx_op("DequantizeLinear")
def dequantize(
    x: Value, scale: Value, zero: Value | None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    centred = _centred(x, None if zero is None else _laid_out(zero, x, axis, block_size))
    out = centred.astype(F32) * _laid_out(scale, x, axis, block_size).astype(F32)
    return out.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


def _per_row(setting: Value) -> Value:
    return setting[:, None] if setting.ndim == 1 and setting.size != 1 else setting


@onnx_op("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    return _centred(a, None if a_zero is None else _per_row(a_zero)) @ _centred(b, b_zero)


@onnx_op("QLinearMatMul")
def quantized_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    factor = _per_row(a_scale).astype(F32) * b_scale.astype(F32) / _per_row(scale).astype(F32)
    return _saturated(matmul_integer(a, b, a_zero, b_zero).astype(F32) * factor, _per_row(zero), zero.dtype)


@onnx_op("ConvInteger")
def conv_integer(
    x: Value,
    weight: Value,
    x_zero: Value | None,
    weight_zero: Value | None,
    *,
    auto_pad: str,
    group: int,
    **geometry: Ints,
) -> Value:
    """In f64, where sums of products of bytes are exact."""
    filters = _centred(weight, None if weight_zero is None else _laid_out(weight_zero, weight, 0, 0))
    out = conv(_centred(x, x_zero).astype(F64), filters.astype(F64), None, auto_pad=auto_pad, group=group, **geometry)
    return out.astype(I32)


@onnx_op("QLinearConv")
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    *,
    auto_pad: str,
    group: int,
    **geometry: Any,
) -> Value:
    total = conv_integer(x, weight, x_zero, weight_zero, auto_pad=auto_pad, group=group, **geometry)
    if bias is not None:
        total = total + along(bias, 1, x.ndim)
    factor = x_scale * _laid_out(weight_scale, total, 1, 0) / scale
    return _saturated(total.astype(F32) * factor, zero, zero.dtype)
