"""Tracing and running primitives with nothing in between: no rule, no simplification, no backend."""

import numpy as np

from primitives import Value
from primitives.ir.builder import Builder
from shape_infer import evaluate


def build(function, *types):
    with Builder() as builder:
        result = function(*(builder.input(f"x{number}", type) for number, type in enumerate(types)))
    results = [result] if isinstance(result, Value) else result
    return builder.finish({f"out{number}": value for number, value in enumerate(results)})


def result_type(function, *types):
    return str(build(function, *types).outputs["out0"].type)


def run_all(graph, *arrays):
    """Every output, having checked each node's result against its declared type."""
    sizes = graph.binder.bind({name: np.shape(array) for name, array in zip(graph.inputs, arrays)})
    values = {value: np.asarray(array, value.dtype.numpy) for value, array in zip(graph.inputs.values(), arrays)}
    for node in graph.nodes:
        attrs = node.attrs.map_sizes(lambda size: evaluate(size, sizes))
        result = node.op.evaluate([values[value] for value in node.inputs], attrs, node.output.dtype)
        assert result.shape == tuple(evaluate(size, sizes) for size in node.output.shape), node
        assert result.dtype == node.output.dtype.numpy, node
        values[node.output] = result
    return [values[value] for value in graph.outputs.values()]


def run(graph, *arrays):
    (result,) = run_all(graph, *arrays)
    return result


def dynamic_type(array, number):
    """The array's type with a name of its own for every size."""
    return f"{array.dtype.name}[{', '.join(f'n{number}_{axis}' for axis in range(array.ndim))}]"


def apply(function, *arrays):
    """The function's result, which has to be the same whether the sizes are static or dynamic."""
    static = run(build(function, *arrays), *arrays)
    dynamic = run(build(function, *(dynamic_type(array, number) for number, array in enumerate(arrays))), *arrays)
    np.testing.assert_array_equal(static.astype(np.float64), dynamic.astype(np.float64), strict=True)
    return static


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape))


def f64(values):
    return np.array(values, np.float64)


def i64(values):
    return np.array(values, np.int64)
