"""Functions of vectors that PyTorch and Paddle have in common."""

from decomp import ops
from primitives import Value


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
