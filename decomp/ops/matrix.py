"""Sums of products, spelled as matrix products."""

from decomp.language.composite import op
from decomp.language.spec import checked
from primitives import Value, broadcast, reduce_sum, transpose
from primitives.arrays import expand_dims
from primitives.checks import check
from primitives.ops.operands import broadcast_shapes
from shape_infer import Axes, normalize_axes, product


@checked(
    dict(a="f32[N, K, 1]", b="f32[1, K, M]", axes=1),
    dict(a="f32[B, 1, K, N]", b="f32[B, M, K, 1]", axes=(2, -1)),
    reference=lambda torch, a, b, axes: (a * b).sum(axes, keepdim=True),
    departs=["NaN results", "NaN gradients"],
    conventions="An empty axis gives 0. Where one side has size 1, the other is summed before the product.",
)
@op
def contract(a: Value, b: Value, *, axes: Axes = None) -> Value:
    """The sum of the broadcast `a * b` over `axes`, which stay at size 1, without that product being stored."""
    check(a.ndim == b.ndim, f"a and b should have one rank, but are {a.type} and {b.type}.")
    summed = normalize_axes(axes, a.ndim)
    a, b = (_sum_keeping(x, [axis for axis in summed if other.shape[axis] == 1]) for x, other in ((a, b), (b, a)))
    shape = broadcast_shapes(a.shape, b.shape)
    kept = [axis for axis in range(a.ndim) if axis not in summed]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = [axis for axis in kept if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in (*rows, *columns)]

    def as_matrices(x: Value, lacking: list[int], *groups: list[int]) -> Value:
        whole = broadcast(x, [1 if axis in lacking else size for axis, size in enumerate(shape)])
        ordered = transpose(whole, [axis for group in (*groups, lacking) for axis in group])
        return ordered.reshape([product(shape[axis] for axis in group) for group in groups])

    out = as_matrices(a, columns, batch, rows, list(summed)) @ as_matrices(b, rows, batch, list(summed), columns)
    order = [*batch, *rows, *columns]
    return expand_dims(transpose(out.reshape([shape[axis] for axis in order]), [*map(order.index, kept)]), summed)


def _sum_keeping(x: Value, axes: list[int]) -> Value:
    return expand_dims(reduce_sum(x, axes), axes)
