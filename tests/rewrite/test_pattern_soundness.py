"""Random patterns, on graphs that have random reshapes, transposes, broadcasts and casts between the pattern's ops.

Each rule replaces its pattern by an op whose body is that pattern, so any difference in the results is a wrong match.
Sizes repeat, so that a wrong match would have the right types.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import ops
from primitives.ir.builder import Builder
from shape_infer import symbol
from tests.sweeps import seeds

pytestmark = pytest.mark.usefixtures("forget_new_ops")

N = symbol("N")


@decomp.op
def scaled_by_width(x):
    """Elementwise at any one shape, but no reshape commutes with it."""
    return x * x.shape[-1]


@decomp.op
def centered_columns(x):
    """Works along an axis that no attribute names."""
    return x - ops.mean(x, axis=0, keepdim=True)


UNARY = [
    ops.gelu,
    ops.relu,
    p.tanh,
    ops.softmax,
    lambda x: ops.softmax(x, axis=0),
    lambda x: ops.log_softmax(x, axis=-2),
    lambda x: ops.sum(x, axis=0),
    lambda x: ops.mean(x, axis=-1, keepdim=True),
    lambda x: p.reduce_sum(x, -1),
    lambda x: p.cumsum(x, -1),
    lambda x: x * 0.5,
    lambda x: x**2,
    lambda x: p.tanh(x.T),
    lambda x: p.tanh(x).mT,
    scaled_by_width,
    centered_columns,
]
BROADCASTING = [lambda x, y: x + y, lambda x, y: y - x, lambda x, y: x * y]
SCALING = [lambda x, y: x * y, lambda x, y: x / y]
ALIKE = [ops.gelu_grad, ops.softmax_grad]


class Case:
    """A graph, and the steps that it has between its movements. Each step takes the last result and one input."""

    def __init__(self, seed, dtype):
        self.random, self.dtype, self.steps = random.Random(seed), dtype, []
        with Builder() as self.builder:
            sizes = self.random.choices([1, 2, 2, 2, 3, 4, N, N], k=self.random.randint(2, 4))
            values = [self.input(sizes)]
            for _ in range(self.random.randint(2, 4)):
                values.append(self.step(self.moved(values[-1])))
            self.second = self.random.choice([None, None, *range(len(self.steps))])
            outputs = {"last": values[-1]}
            if self.second is not None:
                outputs["second"] = p.sin(self.moved(values[self.second + 1]))
        self.graph = self.builder.finish(outputs)

    def input(self, shape):
        return self.builder.input(f"x{len(self.builder.inputs)}", p.TensorType(p.DType.of(self.dtype), tuple(shape)))

    def regrouped(self, shape):
        factors = [part for size in shape for part in ([2, size // 2] if size in (4, 6, 2 * N) else [size])]
        if self.random.random() < 0.3:
            self.random.shuffle(factors)
        kept = self.random.choice([0, 1, 1, 2, 2]) if len(factors) > 2 else 0
        result = [1] * (self.random.random() < 0.15)
        for at, factor in enumerate(factors):
            joins = result and at < len(factors) - kept and self.random.random() < 0.5
            result.append(result.pop() * factor if joins else factor)
        return result

    def moved(self, x):
        for kind in self.random.choices("rrrrtmbcc", k=self.random.choice([0, 1, 1, 2, 3])):
            if kind == "r":
                x = x.reshape(self.regrouped(x.shape))
            elif kind == "t":
                x = p.transpose(x, self.random.sample(range(x.ndim), x.ndim))
            elif kind == "m" and x.ndim > 1:
                x = x.mT
            elif kind == "b":
                x = p.broadcast(x, [2 if size == 1 else size for size in (1,) * (x.ndim < 3) + x.shape])
            elif kind == "c" and self.dtype == "f64":
                x = x.astype(self.random.choice(["f32", "f16", "i32"])).astype("f64") if self.chance(0.3) else x
            elif kind == "c":
                x = x.astype(self.random.choice([self.dtype, "f32"]))
        return x.reshape(*x.shape, *[1] * (2 - x.ndim))

    def chance(self, probability):
        return self.random.random() < probability

    def operand(self, shape, dtype):
        """One of this shape, which may itself be a rearranged input."""
        if self.chance(0.2):
            return self.input(self.regrouped(shape)).reshape(shape).astype(dtype)
        if self.chance(0.3):
            return self.input(shape[::-1]).T.astype(dtype)
        return self.input(shape).astype(dtype)

    def step(self, x):
        kind = self.random.choice("uuubbmmas")
        if kind == "s":
            self.steps.append(self.random.choice(SCALING))
            return self.random.choice(SCALING)(x, 1.5)
        if kind == "u":
            function = self.random.choice(UNARY)
            self.steps.append(lambda x, _: function(x))
            return function(x)
        if kind == "m":
            batch = self.random.choice([(), x.shape[:-2], [1] * (x.ndim - 2)])
            other = self.operand([*batch, x.shape[-1], self.random.choice([2, x.shape[-1]])], x.dtype)
            self.steps.append(self.random.choice([lambda x, y: x @ y, lambda x, y: x @ y.mT]))
            return x @ other
        shape = [1 if self.chance(0.4) else size for size in x.shape[self.random.randint(0, x.ndim) :]]
        self.steps.append(self.random.choice(ALIKE if kind == "a" else BROADCASTING))
        return self.steps[-1](x, self.operand(x.shape if kind == "a" else shape, x.dtype))

    def pattern(self, x, a=None, b=None, c=None, d=None):
        values = [x]
        for step, other in zip(self.steps, (a, b, c, d)):
            values.append(step(values[-1], other))
        return values[-1] if self.second is None else (values[-1], p.sin(values[self.second + 1]))

    def decomposed(self):
        @decomp.op
        def fused_at_random(x, a, b, c, d):
            return self.pattern(x, a, b, c, d)

        @decomp.rule(self.pattern)
        def fuse(x, a=None, b=None, c=None, d=None):
            return fused_at_random(x, a, b, c, d)

        return decomp.decompose(self.graph, keep={"fused_at_random"}, rules=[fuse])


def run(graph, size):
    generator = np.random.default_rng(size)
    shapes = {name: [eval(str(each), {"N": size}) for each in x.shape] for name, x in graph.inputs.items()}
    arrays = {name: generator.uniform(-1, 1, shapes[name]).astype(x.dtype.numpy) for name, x in graph.inputs.items()}
    return [np.float64(result) for result in decomp.compile(graph, backend="numpy")(**arrays)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f64", 1e-11), ("f16", 2e-2)])
@pytest.mark.parametrize("batch", seeds(1, 20))
def test_a_pattern_that_fires_computes_what_it_replaces(batch, dtype, tolerance):
    fired = 0
    for seed in range(100 * batch, 100 * (batch + 1)):
        case = Case(seed, dtype)
        low = case.decomposed()
        if "fused_at_random" not in low.op_counts():
            continue
        fired += 1
        for size in (0, 1, 2, 3):
            for got, wanted in zip(run(low, size), run(case.graph, size), strict=True):
                scale = max(1, np.abs(np.nan_to_num(wanted)).max(initial=0))
                assert got.shape == wanted.shape
                assert_allclose(
                    got, wanted, rtol=0, atol=tolerance * scale, err_msg=f"seed {seed}:\n{case.graph}\n{low}"
                )
    assert 25 < fired < 90
