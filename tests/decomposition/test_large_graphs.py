"""No step from tracing to running recurses along a graph. benchmarks/decomposition.py times them."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops

#: Python's stack is 1,000 calls deep by default.
DEPTH = 1200


@decomp.rule(lambda x: p.log(p.exp(x)))
def cancel_exp(x):
    return x


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (lambda x: ops.relu(x) * 0.5 + x * 0.5, {}),
        (lambda x: p.reshape(x[None].T.astype("f64"), x.shape).astype("f32"), {}),
        (lambda x: p.log(p.exp(x)), dict(rules=[cancel_exp])),
        (lambda x: x + x - x, dict(target=p.NAMES - {"sub"})),
    ],
    ids=["composite ops", "movement", "a pattern", "a lowering"],
)
def test_a_chain_deeper_than_pythons_stack_is_traced_differentiated_printed_and_run(layer, options):
    def chain(x):
        for _ in range(DEPTH):
            x = layer(x)
        return p.reduce_sum(x)

    low = decomp.decompose(decomp.grad(decomp.trace(chain, x="f32[N]")), **options)
    assert str(low).count("\n") > len(low.nodes)
    total, gradient = decomp.compile(low, backend="numpy")(np.float32([1, 2]))
    assert total == 3 and gradient == pytest.approx([1, 1], rel=1e-3)


def test_a_size_stays_simple_along_a_chain_of_slices():
    def chain(x):
        for _ in range(DEPTH // 4):
            x = x[1:-1]
        return x

    graph = decomp.trace(chain, x="f32[T]")
    assert str(graph.outputs["out0"].type) == f"f32[max(0, T - {DEPTH // 2})]"
    run = decomp.compile(graph, backend="numpy")
    for length in (0, 3, DEPTH // 2 + 2):
        x = np.arange(length, dtype=np.float32)
        assert run(x)[0].tolist() == x[DEPTH // 4 : -DEPTH // 4].tolist()
