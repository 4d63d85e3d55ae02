"""Valid calls of every op, from the examples in the specs."""

import functools
import inspect

import numpy as np

import decomp
from decomp import ops
from primitives import TensorType, reduce_sum
from primitives.ir.builder import Builder
from primitives.ir.results import as_results
from shape_infer import evaluate

SIZES = dict(N=5, C=4, H=5, W=6, T=2, B=2, L=7, S=4, E=2, V=3, M=2, K=2, D=3, O=2, P=2, Q=3)

FORWARD = [op for op in map(vars(ops).get, ops.__all__) if op.forward is None]
_ARITHMETIC_FAMILIES = (
    "activations", "bessel", "bits", "classification", "comparisons", "distances", "dot_attention", "error_functions",
    "exponentials", "floats", "gamma", "losses", "matrix", "normalization", "reductions", "rounding",
    "smooth_activations", "softmaxes", "statistics", "trigonometry",
)  # fmt: skip
ARITHMETIC = [op for op in FORWARD if op.body.__module__.removeprefix("decomp.ops.") in _ARITHMETIC_FAMILIES]


def trace_call(op, arguments):
    """The graph of one call. `arguments` has a `TensorType` for each tensor, and the attributes."""
    arguments = dict(arguments)
    with Builder() as builder:
        types = [*(arguments.pop(name, None) for name in op.input_names), *arguments.pop(op.variadic, ())]
        inputs = [builder.input(f"x{at}", x) if isinstance(x, TensorType) else x for at, x in enumerate(types)]
        results = [result for result in as_results(op(*inputs, **arguments)) if result is not None]
        results += [reduce_sum(result) for result in results[:1] if result.dtype.is_float]
        return builder.finish({f"out{at}": value for at, value in enumerate(results)})


def at_sizes(type, sizes=SIZES):
    if isinstance(type, tuple) and not isinstance(type, TensorType):
        return tuple(at_sizes(each, sizes) for each in type)
    dtype, shape = TensorType.of(type)
    return TensorType(dtype, tuple(evaluate(size, sizes) for size in shape))


@functools.cache
def static_calls(name):
    """The arguments of some calls, with static sizes. A gradient op's are those that `grad` gives it."""
    op = getattr(ops, name)
    if op.forward is None:
        return [
            {key: value if key in op.attribute_names else at_sizes(value) for key, value in example.items()}
            for example in op.spec.examples
        ]
    graphs = [trace_call(op.forward, call) for call in static_calls(op.forward.name)]
    nodes = [node for graph in graphs for node in decomp.grad(graph, of=graph.output_names[-1]).nodes if node.op is op]
    return [{key: getattr(value, "type", value) for key, value in node.arguments.items()} for node in nodes]


def draw(op, arguments, seed=0):
    """An array for each tensor of a static call, within the domain that the op's spec gives it."""
    rng = np.random.default_rng(seed)
    known = op.defaults | arguments | dict(rng=rng)

    def ask(fact):
        return fact(*map(known.get, inspect.signature(fact).parameters)) if callable(fact) else fact

    def array(name, type):
        if type.size == 0:
            return np.zeros(type.shape)
        if name in op.spec.draw:
            return ask(op.spec.draw[name])
        usual = (-3, 3) if type.dtype.is_float else (0, 2) if name in ("target", "mask") else (-9, 9)
        if name == "target" and not type.dtype.is_float and arguments["x"].shape[1:] == (1,):
            usual = (0, 1)  # there is one class
        low, high = ask(op.spec.domain.get(name, usual))
        if not type.dtype.is_float:
            return rng.integers(low, high, type.shape)
        return rng.uniform(max(low, -4), min(high, 4), type.shape)

    types = [(name, name, arguments[name]) for name in op.input_names if arguments.get(name) is not None]
    types += [(f"{op.variadic}{at}", op.variadic, type) for at, type in enumerate(arguments.get(op.variadic, ()))]
    return {key: np.array(array(name, type)).astype(type.dtype.numpy) for key, name, type in types}
