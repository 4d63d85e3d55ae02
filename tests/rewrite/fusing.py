"""Formulas to fuse, and checking that a graph gives what it gave after a rule has fused one."""

import numpy as np
from numpy.testing import assert_allclose

import decomp
from decomp import decompose, ops, rule, trace
from decomp.decomposition.decomposing import rulebook
from decomp.decomposition.explaining import explain

LINEAR = dict(x="f32[B, T, 4]", w="f32[4, 4]", b="f32[4]")
HALF_LINEAR = dict(x="f16[B, T, 4]", w="f16[4, 4]", b="f16[4]")
HEADS = dict(q="f32[B, 2, 4, 4]", k="f32[B, 2, 4, 4]", v="f32[B, 2, 4, 4]")


def linear_gelu(x, w, b):
    return ops.gelu(x @ w + b)


def attend(q, k, v, scale):
    return ops.softmax(q @ k * scale) @ v


def fusing(formula, **options):
    """A rule that replaces a formula by an op of the same name."""
    return rule(formula, **options)(decomp.op(formula))


def run(graph):
    generator, sizes = np.random.default_rng(0), {"B": 2, "T": 3, "N": 5}
    arrays = {
        name: generator.normal(size=[sizes.get(str(size), size) for size in x.shape]).astype(x.dtype.numpy)
        for name, x in graph.inputs.items()
    }
    return [np.float64(result) for result in decomp.compile(graph, backend="numpy")(**arrays)]


def fused(formula, function, types, tolerance=1e-5, **options):
    """The types of the operands of each fused node. The graph has to give what it gave."""
    graph = trace(function, **types)
    rules = [fusing(formula, **options)]
    low = decompose(graph, keep={formula.__name__}, rules=rules)
    for got, wanted in zip(run(low), run(graph), strict=True):
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    return [" ".join(str(x.type) for x in node.operands) for node in low.nodes if node.op.name == formula.__name__]


def obstacle(formula, function, types, op):
    return explain(trace(function, **types), op, rulebook(rules=[fusing(formula)])).verdicts[0].obstacle


def as_captured(x, w, b):
    return (x.reshape(-1, 4) @ w + b).reshape(x.shape)
