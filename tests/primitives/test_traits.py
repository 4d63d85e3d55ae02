"""What a primitive says that it is holds for its NumPy meaning."""

import numpy as np
import pytest

from decomp.runtime.stepping import Stepper
from primitives.ir.op import Trait
from primitives.ir.primitive import primitives_with
from tests.random_graphs import primitive_graph, random_arrays


def calls(op):
    """The op's calls in a random graph: a function of the operands, the operands, the attributes and the result."""
    graph, found = primitive_graph(op.name), []
    sizes = dict.fromkeys(graph.size_names, 3)

    def step(node, operands, attrs):
        def apply(*arrays):
            return node.op.evaluate(arrays, attrs, node.output.dtype)

        if node.op is op:
            found.append((apply, operands, attrs, apply(*operands)))
        return [apply(*operands)]

    Stepper(graph).run(list(random_arrays(graph, sizes, 0).values()), sizes, step)
    assert found
    return found


def assert_equal(a, b):
    np.testing.assert_allclose(a.astype(np.float64), b.astype(np.float64), rtol=1e-6)


@pytest.mark.parametrize("op", primitives_with(Trait.ELEMENTWISE), ids=str)
def test_an_elementwise_op_does_not_care_where_an_element_lies(op):
    for apply, operands, _, result in calls(op):
        assert_equal(apply(*(x.ravel()[::-1].copy() for x in operands)), result.ravel()[::-1])


@pytest.mark.parametrize("op", primitives_with(Trait.COMMUTATIVE), ids=str)
def test_a_commutative_op_takes_its_operands_in_either_order(op):
    for apply, (x, y), _, result in calls(op):
        assert_equal(apply(y, x), result)


@pytest.mark.parametrize("op", primitives_with(Trait.MOVEMENT), ids=str)
def test_a_movement_makes_no_new_number(op):
    for _, operands, attrs, result in calls(op):
        given = np.concatenate([x.astype(np.float64).ravel() for x in operands] + [[attrs.get("value", np.nan)]])
        moved = result.astype(np.float64)
        assert (np.isin(moved, given) | np.isnan(moved)).all()


@pytest.mark.parametrize("op", primitives_with(Trait.VIEW), ids=str)
def test_a_view_of_a_dense_array_takes_no_memory(op):
    for apply, (x,), _, result in calls(op):
        dense = np.array(x, order="C")
        if result.size and x.dtype.itemsize != 2:  # f16 and bf16 are widened first
            assert np.shares_memory(apply(dense), dense)
