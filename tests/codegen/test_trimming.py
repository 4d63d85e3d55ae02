"""Masked rows that native code leaves out of a product in a loop or a branch."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.codegen.loops.preparing import prepare
from primitives.arrays import zeros
from primitives.ir.mapping import all_nodes
from shape_infer import symbols_in


def are_all_trimmed(graph):
    """Whether each product has a size that is read from data."""
    products = [node for node in all_nodes(prepare(decomp.decompose(graph))) if node.op is p.matmul]
    sizes = [{name for size in node.operands[0].shape for name in symbols_in(size)} for node in products]
    return bool(products) and all(names - set(graph.size_names) for names in sizes)


def masked_products(x, stack, index, start, length):
    def products():
        is_real = p.iota(4) < length
        rows = p.where(is_real[:, None], ops.index_select(x, p.where(is_real, start + p.iota(4), 0), axis=0), 0)
        matrix = p.gather(stack, p.broadcast(index, (1, 3, 5)), 0).reshape(3, 5)
        return p.where(is_real[:, None], rows @ matrix, 0), rows.T @ rows

    return decomp.cond(length > -9, products, lambda: (zeros((4, 5), x.dtype), zeros((3, 3), x.dtype)))


def test_a_users_masked_products_are_trimmed_at_any_length_and_a_bad_place_is_refused():
    graph = decomp.trace(
        masked_products, x="f32[N, 3]", stack="f32[E, 3, 5]", index="i64[]", start="i64[]", length="i64[]"
    )
    assert are_all_trimmed(graph)
    run, rng = decomp.compile(graph, "native"), np.random.default_rng(0)
    x, stack = rng.standard_normal((6, 3), "f4"), rng.standard_normal((2, 3, 5), "f4")
    for index, start, length, kept in [(1, 2, 3, 3), (0, 99, 0, 0), (0, -3, -1, 0), (1, 2, 9, 4)]:
        rows = x[start : start + kept]
        product, squares = run(x, stack, index, start, length)
        np.testing.assert_allclose(product, np.pad(rows @ stack[index], [(0, 4 - kept), (0, 0)]), atol=1e-5)
        np.testing.assert_allclose(squares, rows.T @ rows, atol=1e-5)
    for bad in [(1, 4, 3), (1, -1, 2), (2, 0, 1), (-1, 0, 1)]:
        with pytest.raises(decomp.ShapeError):
            run(x, stack, *bad)


@pytest.mark.parametrize("transposed", [False, True])
def test_grouped_matmul_and_its_gradients_keep_the_spelling_that_is_trimmed(transposed):
    def loss(x, weight, offsets):
        return p.reduce_sum(p.sin(ops.grouped_matmul(x, weight, offsets, transposed=transposed)))

    assert are_all_trimmed(decomp.grad(decomp.trace(loss, x="f32[N, 8]", weight="f32[4, 8, 8]", offsets="i64[4]")))
