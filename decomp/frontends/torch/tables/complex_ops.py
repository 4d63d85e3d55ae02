"""The ops that take complex tensors. Any other is refused by name when it is given one."""

from typing import Any

import torch

import primitives as p
from decomp import ops
from decomp.frontends.common.complex_numbers import Complex, product, quotient, whole_power
from decomp.frontends.torch.complex_calls import by_parts, complex_only, formula, promote_complex
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tables import creation, matrices, reductions
from decomp.ops.formulas import isinf
from primitives import Value, where
from primitives.arrays import full_like, isnan
from primitives.ops.operands import broadcast_together

Number = Complex | Value
#: A higher whole power goes through the logarithm.
_MOST_MULTIPLIED = 64

by_parts(
    "alias", "detach", "lift_fresh", "lift_fresh_copy", "clone", "_lazy_clone", "view", "_unsafe_view",
    "_reshape_alias", "_reshape_copy", "expand", "permute", "transpose.int", "t", "unsqueeze", "squeeze", "squeeze.dim",
    "squeeze.dims", "slice.Tensor", "slice_backward", "narrow_copy", "select.int", "select_backward",
    "split_with_sizes", "unsafe_split_with_sizes", "split.Tensor", "unsafe_split.Tensor", "unbind.int", "diagonal",
    "diagonal_backward", "diag_embed", "unfold", "unfold_backward", "repeat", "flip", "roll", "rot90", "tril", "triu",
    "pixel_shuffle", "pixel_unshuffle", "gather", "index_select", "take", "put", "index.Tensor", "_unsafe_index.Tensor",
    "embedding", "masked_scatter", "masked_scatter_backward", "trace", "neg",
    "zeros", "empty.memory_format", "empty_strided", "empty_permuted", "new_zeros", "new_empty", "new_empty_strided",
    "zeros_like", "empty_like", "zero", "_assert_tensor_metadata",
)  # fmt: skip
by_parts(
    "_to_copy", "cat", "stack", "scalar_tensor", "sum", "sum.dim_IntList", "mean", "mean.dim", "cumsum", operands=[0]
)
by_parts("copy", "full", "full_like", "fill.Scalar", "fill.Tensor", operands=[1])
by_parts("new_full", "constant_pad_nd", operands=[2])
by_parts(*(f"{name}.{kind}" for name in ("add", "sub", "rsub") for kind in ("Tensor", "Scalar")), operands=[0, 1])
by_parts("slice_scatter", "select_scatter", "diagonal_scatter", operands=[0, 1])
by_parts("where.self", operands=[1, 2])
by_parts(
    "masked_fill.Scalar", "masked_fill.Tensor", "index_put", "_unsafe_index_put", "_index_put_impl", operands=[0, 2]
)
by_parts(
    "scatter.src", "scatter.value", "scatter_add", "index_add", "index_copy", "index_fill.int_Scalar",
    "index_fill.int_Tensor", operands=[0, 3],
)  # fmt: skip

for _mode in ("reflection", "replication"):
    by_parts(*(f"{_mode}_pad{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_backward")))

aten("_neg_view", means=[])(lambda x: -x)
by_parts("_neg_view")

complex_only("view_as_real")(Complex.packed)
complex_only("view_as_complex")(Complex.unpacked)
complex_only("complex", promote=2)(lambda real, imag: Complex(*broadcast_together(real, imag)))
complex_only("polar", promote=2)(Complex.polar)
complex_only("_conj", "_conj_physical")(Complex.conjugate)
aten("conj_physical")(lambda x: x)
formula("conj_physical")(Complex.conjugate)


formula("ones")(creation.ones)
formula("new_ones")(creation.new_ones)
formula("ones_like")(creation.ones_like)
formula("eye", "eye.m")(creation.eye)
formula("mul.Tensor", "mul.Scalar", promote=2)(lambda a, b: product(a, b))
formula("div.Tensor", "div.Scalar", promote=2)(quotient)
formula("reciprocal", promote=1)(lambda z: quotient(full_like(z.real, 1), z))
formula("abs", promote=1)(Complex.__abs__)
formula("angle", promote=1)(Complex.angle)
formula("sgn", promote=1)(Complex.sign)
formula("exp", promote=1)(Complex.exp)
formula("log", promote=1)(Complex.log)
formula("sqrt", promote=1)(Complex.sqrt)
formula("sin", promote=1)(lambda z: Complex(p.sin(z.real) * ops.cosh(z.imag), p.cos(z.real) * ops.sinh(z.imag)))
formula("cos", promote=1)(lambda z: Complex(p.cos(z.real) * ops.cosh(z.imag), -p.sin(z.real) * ops.sinh(z.imag)))
formula("isnan")(lambda z: isnan(z.real) | isnan(z.imag))
formula("isinf")(lambda z: isinf(z.real) | isinf(z.imag))


@formula("eq.Tensor", "eq.Scalar", promote=2)
def equal(a: Number, b: Number) -> Value:
    a, b = Complex.of(a), Complex.of(b)
    return (a.real == b.real) & (a.imag == b.imag)


formula("ne.Tensor", "ne.Scalar", promote=2)(lambda a, b: ~equal(a, b))


@formula("pow.Tensor_Tensor", "pow.Scalar", promote=2)
def power(base: Number, exponent: Number) -> Complex:
    """0 has no logarithm, so its powers are those of the real 0."""
    base, real_exponent = Complex.of(base), Complex.of(exponent).real
    is_zero = base.is_zero()
    result = product(Complex(where(is_zero, 1, base.real), base.imag).log(), exponent).exp()
    of_zero = p.stop_gradient(0**real_exponent)
    return Complex(where(is_zero, of_zero, result.real), where(is_zero, 0, result.imag))


@formula("pow.Tensor_Scalar", promote=1)
def power_of_number(base: Number, exponent: Any) -> Complex:
    if isinstance(exponent, int | float) and abs(exponent) <= _MOST_MULTIPLIED and exponent % 1 == 0:
        return whole_power(Complex.of(base), int(exponent))
    return power(base, promote_complex(exponent, base.dtype))


formula("mm", "mv", "dot", promote=2)(lambda a, b: product(a, b, matrices.product))
formula("bmm", promote=2)(lambda a, b: product(a, b, matrices.batched_product))
formula("vdot", promote=2)(lambda a, b: product(a.conjugate(), b, matrices.product))


@formula("addmm", "addmv", "baddbmm", promote=3)
def addmm(bias: Complex, a: Complex, b: Complex, *, beta: Any, alpha: Any) -> Complex:
    """With a beta of 0 the bias is not read, so a NaN in it does not spread."""
    term = product(product(a, b, matrices.product), promote_complex(alpha, a.dtype))
    if isinstance(beta, int | float | complex) and beta == 0:
        return term
    return term + product(bias, promote_complex(beta, a.dtype)).each(lambda part: p.broadcast(part, term.shape))


@formula("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim", promote=1)
def vector_norm(z: Number, *settings: Any) -> Value:
    return reductions.norm(abs(z), *settings)


@substitute_for("_conj")
def conjugate_view(recorder: Recorder, original: Any, z: Any) -> Any:
    """The gradient of `x * 2j` asks for a view of that number."""
    return torch.full((), z.conjugate(), dtype=torch.complex128) if isinstance(z, complex) else original(z)
