"""The public call that makes a graph callable."""

from numbers import Integral
from typing import Any

from decomp.rewrite.decomposition import decompose
from decomp.runtime.calling import Results, gather_inputs
from decomp.runtime.interpreter import Interpreter
from decomp.tracing import expect_graph
from primitives import Graph
from shape_infer import DecompError

BACKENDS = ("auto", "native", "numpy")


class Compiled:
    """A graph as a function of NumPy arrays, for every size that the graph allows."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.backend = "numpy"
        self._results = Results.named(graph.output_names)
        self._interpreter = Interpreter(graph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Results:
        arrays = gather_inputs(self.graph, args, kwargs)
        sizes = self.graph.binder.bind({name: array.shape for name, array in zip(self.graph.inputs, arrays)})
        return self._results(self._interpreter.run(arrays, sizes))


def compile(graph: Graph, backend: str = "auto", threads: int | None = None) -> Compiled:
    """Decompose what is left of `graph`, and prepare it to run."""
    expect_graph(graph)
    if backend not in BACKENDS:
        raise DecompError(f"backend should be one of {', '.join(BACKENDS)}, but is {backend!r}.")
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise DecompError(f"threads should be a whole number, 1 or more, but is {threads!r}.")
    return Compiled(decompose(graph))
