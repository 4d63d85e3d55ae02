"""Products other than the plain one of matrices, and diagonals."""

from functools import reduce
from operator import or_

import primitives
from decomp import ops
from decomp.frontends.common.einsum import einsum
from decomp.frontends.common.matrices import as_diagonals, cross_product
from decomp.frontends.paddle.table import paddle_op, pull_back
from primitives import Value, broadcast, dim, iota, reshape, where
from primitives.arrays import expand_dims, positions, zeros
from primitives.checks import check, expect_shape, known, require
from shape_infer import eq, ne, normalize_axis, product

#: What Paddle writes for the axis of a cross product when none is given.
_FIRST_OF_THREE = 9


@paddle_op("matmul_with_flatten", means=primitives.matmul, grad="x y g")
def flattened_matmul(x: Value, y: Value, *, x_num_col_dims: int, y_num_col_dims: int) -> Value:
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    left = x.reshape(product(rows), product(x.shape[x_num_col_dims:]))
    right = y.reshape(product(y.shape[:y_num_col_dims]), product(columns))
    return reshape(left @ right, (*rows, *columns))


@paddle_op("kron", grad="x y g")
def kron(x: Value, y: Value) -> Value:
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(each, range(rank - each.ndim)) for each in (x, y))
    blocks = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return reshape(blocks, [outer * inner for outer, inner in zip(x.shape, y.shape)])


@paddle_op("bilinear")
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    out = einsum("ni,oij,nj->no", [x, weight, y])
    return out if bias is None else out + bias


@paddle_op("bilinear_grad")
def bilinear_grad(x: Value, y: Value, weight: Value, g: Value) -> tuple[Value, ...]:
    return pull_back(bilinear, [x, y, weight, zeros((1, weight.shape[0]), g.dtype)], g)


@paddle_op("cross", grad="x y g")
def cross(x: Value, y: Value, *, axis: int) -> Value:
    """With no axis given, a run's sizes say which is the first of size 3."""
    expect_shape(y, x.shape, "y")
    given = range(x.ndim) if axis == _FIRST_OF_THREE else [normalize_axis(axis, x.ndim)]
    axes = [each for each in given if not known(ne(x.shape[each], 3))]
    complaint = f"A cross product needs an axis of size 3, but x is {x.type}."
    check(bool(axes), complaint)
    require(reduce(or_, (eq(x.shape[each], 3) for each in axes)), complaint)
    out = cross_product(x, y, axes[-1])
    for each in reversed(axes[:-1]):
        out = where(dim(x.shape[each]) == 3, cross_product(x, y, each), out)
    return out


@paddle_op("diag", grad="x g")
def diag(x: Value, *, offset: int, padding_value: float = 0) -> Value:
    """The diagonal of a matrix, or the matrix of a diagonal."""
    check(x.ndim <= 2, f"x should be a vector or a matrix, but is {x.type}.")
    if x.ndim == 2:
        return ops.diagonal(x, offset=offset)
    out = as_diagonals(x.reshape(x.size), offset, (0, 1))
    if padding_value == 0:
        return out
    return where(positions(out.shape, 1) - positions(out.shape, 0) == offset, out, padding_value)


@paddle_op("diag_embed")
def diag_embed(x: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    return as_diagonals(x, offset, (normalize_axis(dim1, x.ndim + 1), normalize_axis(dim2, x.ndim + 1)))


@paddle_op("fill_diagonal")
def fill_diagonal(x: Value, *, value: float, offset: int, wrap: bool) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's gap. `offset` moves it within each row."""
    check(x.ndim >= 2, f"x should have two axes or more, but is {x.type}.")
    width = x.shape[1]
    step = sum(product(x.shape[axis + 1 :]) for axis in range(x.ndim))
    place = iota(x.size)
    source = place - offset
    is_filled = (source % step == 0) & (source // width == place // width)
    if not wrap:
        is_filled = is_filled & (source < width * width)
    return where(reshape(is_filled, x.shape), value, x)


@paddle_op("fill_diagonal_grad")
def fill_diagonal_grad(g: Value, *, value: float, offset: int, wrap: bool) -> Value:
    return fill_diagonal(g, value=0, offset=offset, wrap=wrap)


@paddle_op("fill_diagonal_tensor", means=ops.diagonal_update)
def fill_diagonal_tensor(x: Value, y: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    shape = ops.diagonal(x, offset=offset, axes=(dim1, dim2)).shape
    part = reshape(y, shape) if y.ndim else broadcast(y, shape)
    return ops.diagonal_update(x, part, offset=offset, axes=(dim1, dim2))


@paddle_op("fill_diagonal_tensor_grad")
def fill_diagonal_tensor_grad(g: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    return fill_diagonal_tensor(g, zeros((), g.dtype), offset=offset, dim1=dim1, dim2=dim2)
