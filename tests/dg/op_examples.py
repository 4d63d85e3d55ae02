"""A graph for each example call in an op's spec."""

import decomp
import primitives as p
from decomp.language.composite import COMPOSITES
from primitives.ir.builder import Builder
from primitives.ir.results import as_results

OPS = sorted(name for name in decomp.ops.__all__ if COMPOSITES[name].spec)


def example_graphs(name):
    """Each holds the op, and its gradient if it has a floating result."""
    op = COMPOSITES[name]
    for example in map(dict, op.spec.examples):
        with Builder() as builder:
            types = [*(example.pop(each, None) for each in op.input_names), *example.pop(op.variadic, ())]
            inputs = [builder.input(f"x{at}", each) if isinstance(each, str) else each for at, each in enumerate(types)]
            results = [result for result in as_results(op(*inputs, **example)) if result is not None]
            losses = [p.reduce_sum(result) for result in results if result.dtype.is_float][:1]
            graph = builder.finish({f"out{at}": value for at, value in enumerate(losses + results)})
        yield decomp.grad(graph) if losses else graph
