"""Replace a formula that overflows by an op that does not, wherever a graph has it."""

import numpy as np

import decomp
from decomp import Value, ops
from primitives import exp, log


@decomp.rule(lambda x: log(1 + exp(x)))
def stable_softplus(x: Value) -> Value:
    return ops.softplus(x)


graph = decomp.trace(lambda scores: 2 * log(exp(-scores) + 1), scores="f32[N]")
rewritten = decomp.decompose(graph, rules=[stable_softplus])

scores = np.array([-100, 0, 100], np.float32)
(before,), (after,) = (decomp.compile(each, backend="numpy")(scores) for each in (graph, rewritten))
print(f"{before} becomes {after}")
assert np.isinf(before[0]) and after[0] == 200
