"""Comparing an op's results, gradient and second derivative with PyTorch's autograd in float64."""

import inspect

import numpy as np
import torch

import decomp
from primitives import TensorType, reduce_sum
from primitives.ir.results import as_results
from primitives.replay import replay
from tests.ops.comparing import assert_equal_arrays


def reference_of(op, **attrs):
    """The op's PyTorch reference, as a function of tensors by name."""

    def reference(**tensors):
        known = op.defaults | attrs | tensors | dict(torch=torch)
        return op.spec.reference(*map(known.get, inspect.signature(op.spec.reference).parameters))

    return reference


class Derivatives:
    """A function traced once, with the gradients of its first result: taken before decomposing, and again after."""

    def __init__(self, function, types, order=2, backend="numpy"):
        types = {name: TensorType.of(type) for name, type in types.items()}
        self._wrt = [name for name, type in types.items() if type.dtype.is_float]
        graph = decomp.trace(function, **types)
        self.run, self._levels = decomp.compile(graph, backend), []
        graphs, chosen = [graph, decomp.decompose(graph)], slice(1)
        for level in range(order if next(iter(graph.outputs.values())).dtype.is_float else 0):
            graphs = [_weighted_gradient(each, chosen, f"weight{level}_", self._wrt) for each in graphs]
            self._levels.append([decomp.compile(each, backend) for each in graphs])
            chosen = slice(1, None)

    def assert_match(self, theirs, tolerance=1e-9, order=2, **arrays):
        leaves = {name: torch.tensor(x, requires_grad=name in self._wrt) for name, x in arrays.items()}
        expected = [result for result in as_results(theirs(**leaves)) if result is not None]
        _assert_all_equal(self.run(**arrays)[: len(expected)], expected, tolerance)
        expected, inputs, rng = expected[:1], [leaves[name] for name in self._wrt], np.random.default_rng(1)
        for level, programs in enumerate(self._levels[:order]):
            weights = [rng.standard_normal(y.shape) for y in expected]
            arrays = arrays | {f"weight{level}_{at}": weight for at, weight in enumerate(weights)}
            total = sum((y * torch.tensor(weight)).sum() for y, weight in zip(expected, weights))
            total = total + sum(x.sum() * 0 for x in inputs)  # the rest may not depend on every input
            expected = torch.autograd.grad(total, inputs, create_graph=True)
            for program in programs:
                _assert_all_equal(program(**arrays)[1:], expected, tolerance)


def _assert_all_equal(arrays, tensors, tolerance):
    for array, tensor in zip(arrays, tensors, strict=True):
        assert_equal_arrays(array, tensor.numpy(force=True), tolerance)


def _weighted_gradient(graph, chosen, prefix, wrt):
    """The sum of the graph's `chosen` outputs, each times a new input, and the gradient of that."""
    weights = {f"{prefix}{at}": y.type for at, y in enumerate(list(graph.outputs.values())[chosen])}

    def total(**values):
        results = replay(graph, [values[name] for name in graph.inputs], {})[chosen]
        return sum(reduce_sum(y * values[name]) for y, name in zip(results, weights))

    return decomp.grad(decomp.trace(total, **{name: x.type for name, x in graph.inputs.items()}, **weights), wrt=wrt)
