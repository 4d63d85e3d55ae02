"""Matrix products with integer weights and floating results."""

from decomp import ops
from decomp.frontends.common.table import supported
from decomp.frontends.onnx.contrib.activations import biased
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables.quantization import matmul_integer, quantize
from primitives import Value, iota, where
from primitives.arrays import larger, smaller
from primitives.ir.types import F32, I32, U8
from shape_infer import ceil_divide


@contrib_op("com.microsoft.MatMulIntegerToFloat")
def integer_matmul(
    a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: Value | None, b_zero: Value | None, bias: Value | None
) -> Value:
    out = matmul_integer(a, b, a_zero, b_zero).astype(F32) * (a_scale.astype(F32) * b_scale.astype(F32))
    return biased(out.astype(a_scale.dtype), bias)


@contrib_op("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None) -> Value:
    """The range of A, with 0 in it, is spread over a byte."""
    low, high = smaller(ops.amin(a), 0), larger(ops.amax(a), 0)
    scale = where(high == low, 1, (high - low) / 255)
    zero = quantize(-low, scale, None)
    return integer_matmul(quantize(a, scale, zero), b, scale, b_scale, zero, b_zero, bias)


@contrib_op("com.microsoft.MatMulNBits")
def packed_matmul(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None,
    group_index: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """Each of the N columns has a scale and a zero point for each block of its K weights.

    `accuracy_level` is the least precision that a runtime may round A to, and so it is met by not rounding.
    """
    supported(group_index is None, "Its operand g_idx")
    supported(bits in (2, 4, 8), f"bits={bits}")
    blocks, dtype = ceil_divide(K, block_size), a.dtype.compute
    levels = _unpacked(b.reshape(N, -1), bits).reshape(N, blocks, block_size).astype(dtype)
    if zeros is None:
        centred = levels - 2 ** (bits - 1)
    else:
        zeros = _unpacked(zeros.reshape(N, -1), bits)[:, :blocks] if zeros.dtype is U8 else zeros
        centred = levels - zeros.reshape(N, blocks, 1).astype(dtype)
    weight = (centred * scales.reshape(N, blocks, 1).astype(dtype)).reshape(N, blocks * block_size)[:, :K]
    return biased((a.astype(dtype) @ weight.T).astype(a.dtype), bias)


def _unpacked(rows: Value, bits: int) -> Value:
    """The numbers in each row of bytes. A byte's lowest bits come first."""
    shifts = iota(8 // bits).astype(I32) * bits
    numbers: Value = ops.shift_right(rows.astype(I32)[:, :, None], shifts) % 2**bits
    return numbers.reshape(rows.shape[0], -1)
