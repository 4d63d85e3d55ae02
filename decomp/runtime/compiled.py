"""The public call that makes a graph callable."""

import warnings
from collections.abc import Collection
from functools import cache
from numbers import Integral
from typing import Any

from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import RUNNABLE
from decomp.language.tracing import expect_graph
from decomp.runtime.calling import gather_inputs
from decomp.runtime.interpreter import Interpreter
from decomp.runtime.machine import usable_cores
from decomp.runtime.native.executable import Executable
from decomp.runtime.native.toolchain import CompilerError
from primitives import Graph
from primitives.ir.results import Results
from primitives.ir.types import Array
from shape_infer import DecompError

BACKENDS = ("auto", "native", "numpy")
_MAX_THREADS = 256


class Compiled:
    """A graph as a function of NumPy arrays, for every size that the graph allows."""

    def __init__(self, graph: Graph, native: Executable | None, options: tuple[str, int | None]) -> None:
        self.graph = graph
        self._options = options
        self.backend = "numpy" if native is None else "native"
        self._results: type[Results[Array]] = Results.named(graph.output_names)
        self._native = native
        self._run = Interpreter(graph).bind_and_run if native is None else native.run

    def __repr__(self) -> str:
        return f"<Compiled on {self.backend}: {self.graph!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Compile again where it is unpickled, which may be another machine, with the same options."""
        return compile, (self.graph, *self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Results[Array]:
        outputs = None if self._native is None else self._native.run_again(args, kwargs)
        return self._results(self._run(gather_inputs(self.graph, args, kwargs)) if outputs is None else outputs)


def compile(graph: Graph, backend: str = "auto", threads: int | None = None) -> Compiled:
    """Decompose what is left of `graph`, and prepare it to run."""
    expect_graph(graph)
    return prepare_to_run(graph, backend, threads)


def prepare_to_run(graph: Graph, backend: str, threads: int | None, in_place: Collection[str] = ()) -> Compiled:
    """Native code overwrites each input in `in_place`, and leaves out its `.new` output. Those have to come last."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise DecompError(f"backend should be one of {', '.join(BACKENDS)}, but is {backend!r}.")
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise DecompError(f"threads should be a whole number, 1 or more, but is {threads!r}.")
    graph = decompose(graph, target=RUNNABLE)
    try:
        native = None if backend == "numpy" else Executable(graph, thread_count(threads), in_place)
    except CompilerError as error:
        if backend == "native":
            raise
        _warn_once(str(error).splitlines()[0])
        native = None
    return Compiled(graph, native, (backend, threads))


def thread_count(threads: int | None) -> int:
    return min(usable_cores() if threads is None else int(threads), _MAX_THREADS)


@cache
def _warn_once(cause: str) -> None:
    advice = 'Ask for backend="native" to see the whole error, or for "numpy" to see no warning.'
    message = f"Running on NumPy, which is much slower than native code. {cause} {advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
