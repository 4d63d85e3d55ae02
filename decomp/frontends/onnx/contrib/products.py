"""Convolutions and matrix products, with what comes before and after them fused in."""

from typing import Any

from decomp.frontends.common.matrices import transposed_if
from decomp.frontends.common.table import Floats
from decomp.frontends.onnx.contrib.activations import activated, fast_gelu
from decomp.frontends.onnx.table import contrib_op, onnx_op
from decomp.frontends.onnx.tables import matrices
from primitives import Value
from primitives.arrays import move_axis
from primitives.checks import expect_shape


def _conv(x: Value, weight: Value, bias: Value | None, geometry: dict[str, Any]) -> Value:
    results: list[Value] = onnx_op.entries["Conv"]([x, weight, bias], {"auto_pad": "NOTSET", "group": 1} | geometry)
    return results[0]


@contrib_op("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **geometry: Any,
) -> Value:
    out = _conv(x, weight, bias, geometry)
    if residual is not None:
        expect_shape(residual, out.shape, "Z", "the convolution's result")
        out = out + residual
    return activated(out, activation, activation_params)


@contrib_op("com.microsoft.NhwcConv")
def channels_last_conv(x: Value, weight: Value, bias: Value | None, **geometry: Any) -> Value:
    return move_axis(_conv(move_axis(x, -1, 1), move_axis(weight, -1, 1), bias, geometry), 1, -1)


@contrib_op("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    settings = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    out = matrices.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activated(out, activation, {name: each for name, each in settings.items() if each is not None})


@contrib_op("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    return matrices.scaled(_transposed(a, transA, transBatchA) @ _transposed(b, transB, transBatchB), alpha)


def _transposed(x: Value, swaps_last: bool, has_rows_first: bool) -> Value:
    return transposed_if(move_axis(x, 0, -2) if has_rows_first else x, swaps_last)


@contrib_op("com.microsoft.GemmFastGelu")
def gemm_fast_gelu(x: Value, weight: Value, bias: Value | None) -> Value:
    return fast_gelu(x @ weight, bias)
