"""Running a training step again and again, on the state that it carries."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from decomp.language.steps import NEW, as_trainer_runs_it, carried_inputs
from decomp.language.tracing import expect_graph
from decomp.runtime.calling import as_input
from decomp.runtime.compiled import prepare_to_run
from decomp.runtime.machine import expect_memory
from decomp.support.paths import PathLike
from decomp.training.checkpoints import digests_of, load_checkpoint, save_checkpoint
from decomp.training.modules import copy_into_module
from primitives import Graph
from primitives.ir.graph import Provenance, name_arguments, read_only
from primitives.ir.results import Results
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError


class Trainer:
    """Called like a compiled graph. It feeds each `<name>.new` back as `<name>`, and returns the other outputs.

    A call that fails or is interrupted leaves the state as it was after some whole step.
    """

    def __init__(self, graph: Graph, backend: str = "auto", threads: int | None = None) -> None:
        expect_graph(graph)
        self._carried = _checked_carried_inputs(graph)
        self._positional = [name for name in graph.inputs if name not in graph.stored]
        self._options = backend, threads
        # The first values are not held on to, so that they can be freed.
        fixed = {name: array for name, array in graph.stored.items() if name not in self._carried}
        provenance = replace(graph.provenance, composite=None, lower=None, rules=(), side_effects=None, step=None)
        self._graph = _with_stored(graph, fixed, provenance)
        runnable, self._updated = as_trainer_runs_it(self._graph)
        returned_count = len(runnable.outputs) - len(self._updated)
        self._results: type[Results[Array]] = Results.named(runnable.output_names[:returned_count])
        self._run = prepare_to_run(runnable, backend, threads, self._updated)
        self.backend = self._run.backend
        self._state = _writable_copies({name: graph.stored[name] for name in self._carried if name in graph.stored})
        self._snapshot: Mapping[str, Array] | None = None
        self._lock = threading.RLock()  # re-entrant, so that a signal handler may save

    def __repr__(self) -> str:
        return f"<Trainer on {self.backend}: {len(self._carried)} carried values>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Trainer, (self.graph, *self._options), {"_positional": self._positional}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Results[Array]:
        """Take one step. A carried value that is given replaces the one from the last step."""
        batch = name_arguments(self._positional, args, kwargs)
        with self._lock:
            state = self._state
            if given := {name: self._as_input(name, batch.pop(name)) for name in self._carried if name in batch}:
                state = _writable_copies(state | given)  # so that nothing changes unless the step is taken
            try:
                outputs, count = tuple(self._run(**batch, **state)), len(self._results.positions)
                # The native backend has already written the new values, and gives none.
                self._state = state | dict(zip(self._updated, outputs[count:]))
            finally:
                self._snapshot = None
        return self._results(outputs[:count])

    def _as_input(self, name: str, given: Any) -> Array:
        return as_input(name, given, self._graph.inputs[name].type)

    @property
    def state(self) -> Mapping[str, Array]:
        """Each carried value, by name: a read-only copy, which later steps leave alone."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = MappingProxyType({name: read_only(array) for name, array in self._state.items()})
            return self._snapshot

    @property
    def graph(self) -> Graph:
        """The step, with the current state as its stored values."""
        values = {**self._graph.stored, **self.state}
        stored = {name: values[name] for name in self._graph.inputs if name in values}
        return _with_stored(self._graph, stored, self._graph.provenance)

    def save(self, path: PathLike) -> None:
        """Write the state as a safetensors file. If that fails or is interrupted, an earlier file stays as it was."""
        with self._lock:
            save_checkpoint(path, self._state, self._digests)

    def load(self, path: PathLike) -> None:
        """Resume from a checkpoint. One that does not fit this graph is refused, and changes nothing."""
        with self._lock:
            types = {name: self._graph.inputs[name].type for name in self._carried}
            try:
                self._state = load_checkpoint(path, types, lambda: self._digests)
            finally:
                self._snapshot = None

    def copy_to(self, module: Any) -> None:
        """Copy the trained parameters and the buffers into a PyTorch module or a Paddle layer."""
        with self._lock:
            # An optimizer's state is named after its parameter. It is frozen too, unless it has been through ONNX.
            own = {name for name in self._state if name.rpartition(".")[0] not in self._state}
            copy_into_module(module, self._state, trained=own - self._graph.frozen)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return digests_of(self._graph.stored)


def _checked_carried_inputs(graph: Graph) -> list[str]:
    carried = carried_inputs(graph)
    if not carried:
        raise DecompError(
            "A Trainer needs a graph with <input>.new outputs, and this one has none. Apply decomp.with_optimizer."
        )
    for name in carried:
        old, new = graph.inputs[name].type, graph.outputs[name + NEW].type
        if old != new:
            raise ShapeError(f"{name + NEW} is {new}, so it cannot be fed back as {name}, which is {old}.")
    return carried


def _writable_copies(arrays: Mapping[str, Array]) -> dict[str, Array]:
    expect_memory(sum(array.nbytes for array in arrays.values()))
    return {name: np.array(array) for name, array in arrays.items()}


def _with_stored(graph: Graph, stored: Mapping[str, Array], provenance: Provenance) -> Graph:
    return Graph(graph.inputs, graph.nodes, graph.outputs, graph.requirements, stored, graph.frozen, provenance)
