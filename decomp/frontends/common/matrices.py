"""Functions of vectors and matrices, in the ways that the frameworks have in common."""

from typing import Any

from decomp import ops
from decomp.ops.matrix_parts import corner
from decomp.ops.reflections import completed
from primitives import Value, broadcast


def cross_product(a: Value, b: Value, axis: int) -> Value:
    """It means something only where `axis` has size 3."""
    (a_next, a_last), (b_next, b_last) = ([ops.roll(x, shift=shift, axis=axis) for shift in (-1, 1)] for x in (a, b))
    return a_next * b_last - a_last * b_next


def as_diagonals(x: Value, offset: int, plane: tuple[int, int]) -> Value:
    """Square matrices of zeros, with x's last axis on a diagonal. `plane` has their two axes, counted from 0."""
    shape = list(x.shape[:-1])
    for axis in sorted(plane):
        shape.insert(axis, x.shape[-1] + abs(offset))
    return ops.diagonal_grad(x, input_shape=shape, offset=offset, axes=plane)


def transposed_if(x: Value, is_transposed: bool) -> Value:
    """An operand of a matrix product. A vector is its own transpose."""
    return x.mT if is_transposed and x.ndim > 1 else x


def scaled_sum(bias: Value, term: Value, beta: Any, alpha: Any) -> Value:
    """`beta*bias + alpha*term`. With a beta of 0 the bias is not read, so a NaN in it does not spread."""
    static_alpha, static_beta = (factor if isinstance(factor, int | float) else None for factor in (alpha, beta))
    scaled = term if static_alpha == 1 else term * alpha
    if static_beta == 0:
        return scaled
    return scaled + broadcast(bias if static_beta == 1 else bias * beta, term.shape)


def triangular_solve(a: Value, b: Value, *, upper: bool, transpose: bool, unitriangular: bool) -> Value:
    """`upper` is said of a as it is given, before it is transposed."""
    return ops.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unit_diagonal=unitriangular)


def qr(x: Value, *, complete: bool) -> tuple[Value, Value]:
    q, r = ops.qr(x)
    return (completed(q, x), corner(r, *x.shape[-2:])) if complete else (q, r)


def svd(x: Value, *, full_matrices: bool) -> tuple[Value, Value, Value]:
    u, values, vt = ops.svd(x)
    return (completed(u), values, completed(vt.mT).mT) if full_matrices else (u, values, vt)
