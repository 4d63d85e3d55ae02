"""Comparing an op's result, gradient and second derivative with PyTorch's autograd in float64."""

import inspect

import numpy as np
import torch

import decomp
from decomp import ops
from primitives import TensorType, reduce_sum
from primitives.replay import replay
from shape_infer import evaluate as size_at

from tests.ops.comparing import assert_equal_arrays

EXAMPLE_SIZES = dict(N=3, C=4, H=2, W=3, T=2, B=2, L=3, S=4, E=2, V=3, M=2)


def _first(result):
    return result[0] if isinstance(result, tuple) else result


def assert_derivatives_match(ours, theirs, arrays, *, types=None, order=2, backend="numpy", tolerance=1e-9):
    """Both functions take `arrays` by name. Our gradients are taken before decomposing, and again after."""
    types = types or {name: TensorType.of(x) for name, x in arrays.items()}
    floats = [name for name, x in arrays.items() if x.dtype == np.float64]
    leaves = {name: torch.tensor(x, requires_grad=name in floats) for name, x in arrays.items()}
    graph = decomp.trace(lambda **values: _first(ours(**values)), **types)
    expected, rng = [_first(theirs(**leaves))], np.random.default_rng(1)
    assert_equal_arrays(decomp.compile(graph, backend)(**arrays)[0], expected[0].numpy(force=True), tolerance)
    graphs = [graph, decomp.decompose(graph)]
    for level in range(order if expected[0].requires_grad else 0):
        weights = {f"weight{level}_{at}": rng.standard_normal(y.shape) for at, y in enumerate(expected)}
        arrays = arrays | weights
        total = sum((y * torch.tensor(weight)).sum() for y, weight in zip(expected, weights.values()))
        total = total + sum(leaves[name].sum() * 0 for name in floats)  # the last gradient may be a constant
        expected = torch.autograd.grad(total, [leaves[name] for name in floats], create_graph=True)
        graphs = [_weighted_gradient(each, list(weights), floats) for each in graphs]
        for each in graphs:
            for actual, wanted in zip(decomp.compile(each, backend)(**arrays)[1:], expected, strict=True):
                assert_equal_arrays(actual, wanted.numpy(force=True), tolerance)


def _weighted_gradient(graph, weights, wrt):
    """The sum of the graph's last outputs, each times a new input, and the gradient of that."""
    outputs = list(graph.outputs.values())[-len(weights) :]

    def total(**values):
        results = replay(graph, [values[name] for name in graph.inputs])[-len(weights) :]
        return sum(reduce_sum(y * values[name]) for y, name in zip(results, weights))

    types = {name: x.type for name, x in (*graph.inputs.items(), *zip(weights, outputs))}
    return decomp.grad(decomp.trace(total, **types), wrt=wrt)


def examples_of(*modules):
    """(op, example) for every example of the modules' ops that have a reference."""
    found = [getattr(ops, name) for name in ops.__all__]
    return [
        (op, example)
        for op in found
        if op.body.__module__ in [f"decomp.ops.{module}" for module in modules] and op.spec and op.spec.reference
        for example in op.spec.examples
    ]


def assert_example_matches(op, example, sizes=EXAMPLE_SIZES, **options):
    """Trace the example in float64 with its sizes dynamic, and compare it with the op's reference."""
    rng = np.random.default_rng(0)
    types = {name: TensorType.of(example[name].replace("f32", "f64")) for name in op.input_names if name in example}
    attrs = {name: example[name] for name in op.attribute_names if name in example}
    arrays = {}
    for name, type in types.items():
        low, high = op.spec.domain.get(name, (-3, 3) if type.dtype.is_float else (0, 2 + (name != "target")))
        numbers = rng.uniform(max(low, -4), min(high, 4), [size_at(size, sizes) for size in type.shape])
        arrays[name] = np.array(numbers, "i8" if not type.dtype.is_float else None).astype(type.dtype.numpy)

    def reference(**tensors):
        known = op.defaults | attrs | tensors | dict(torch=torch)
        return op.spec.reference(*map(known.get, inspect.signature(op.spec.reference).parameters))

    assert_derivatives_match(lambda **values: op(**values, **attrs), reference, arrays, types=types, **options)
