"""Calls into a graph's libraries: a plan for each set of shapes, and memory for each call in progress."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter, call
from typing import Any, NoReturn

import numpy as np

from decomp.codegen.tiling.regions import large_products
from decomp.language.steps import NEW
from decomp.runtime.interpreter import index_error
from decomp.runtime.native.libraries import Libraries
from decomp.runtime.native.outputs import OutputMemory
from decomp.runtime.native.sessions import Fault, Plan, Session, SessionFields, tolerated_bytes
from decomp.runtime.stepping import define_size, expect_requirements
from primitives import Graph, Node
from primitives.ir.graph import has_read_size, size_readers
from primitives.ir.op import Trait
from primitives.ir.types import Array
from shape_infer import DecompError, Shape, Size, evaluate, symbols_in

#: What `pd_run_arrays` returns.
_DONE, _OTHER_INPUTS, _FAULTED, _INTERRUPTED = range(4)
_REMEMBERED_PLANS = 256
#: No session is idle, or there is no memory. The slow path makes a session, or says what is wrong.
_NEEDS_SLOW_PATH = (IndexError, MemoryError, ValueError, DecompError)
#: What a graph that reads sizes starts with, beyond what it is known to need.
_HEADROOM_BYTES = 8 * 2**20

Shapes = tuple[tuple[int, ...], ...]
_shape_of = attrgetter("shape")


class Executable:
    """Runs a graph of primitives natively. Calls from several threads each get a session of their own.

    C gets one tuple of arrays: the positional inputs, the stored ones and the constants. So a plain call only has to
    append to its arguments.
    """

    def __init__(
        self, graph: Graph, threads: int, in_place: Collection[str] = (), tiled: frozenset[Node] | None = None
    ) -> None:
        """A run overwrites each input in `in_place` with `<input>.new`, and leaves that output out.

        Sizes at which other products than the `tiled` ones are large get code of their own, when they first come.
        """
        self._graph, self._threads, self._in_place = graph, threads, in_place
        self._tiled = large_products(graph, {}) if tiled is None else tiled
        self._by_tiling: dict[frozenset[Node], Executable] = {}
        self._by_shapes: dict[Shapes, Executable] = {}
        self._libraries = libraries = Libraries(graph, in_place, self._tiled)
        self._run_if_alike = libraries.runtime.pd_run_arrays_if_alike
        names, self._constants = graph.input_names, tuple(libraries.code.constants)
        #: For each place in the tuple, the number of the graph's input that stands there.
        self._order = sorted(range(len(names)), key=lambda at: names[at] in graph.stored)
        self._positions = {names[number]: at for at, number in enumerate(self._order)}
        self._numbers = np.array([*self._order, *range(len(names), len(names) + len(self._constants))], np.int32)
        self._positional_count = len(names) - len(graph.stored)
        self._defaults = (*(graph.stored[name] for name in names if name in graph.stored), *self._constants)
        self._unfilled = (None,) * self._positional_count + self._defaults
        self._dtypes = [graph.inputs[name].dtype.numpy for name in self._positions]
        self._dtypes += [array.dtype for array in self._constants]
        updates = {name + NEW for name in in_place}
        prepared = libraries.code.prepared
        returned = [value for name, value in prepared.outputs.items() if name not in updates]
        #: The outputs that are allocated before a run; and by position, those that it leaves in the arena.
        self._returned = [value for value in returned if not has_read_size(value, prepared)]
        self._outputs = [OutputMemory(value.dtype.numpy) for value in self._returned]
        self._handed_over = {
            at: (value.shape, OutputMemory(value.dtype.numpy))
            for at, value in enumerate(returned)
            if has_read_size(value, prepared)
        }
        self._has_control = libraries.code.has_control
        self._plans: dict[Shapes, Plan] = {}
        self._idle: list[Session] = []

    def run_again(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Array, ...] | None:
        """The fast path, for a valid call with dense arrays of shapes that were seen before. None for any other."""
        plain = not kwargs and len(args) == self._positional_count
        inputs = args + self._defaults if plain else self._arranged(args, kwargs)
        if inputs is None:
            return None
        try:
            session = self._idle.pop()
            outputs = tuple(map(call, session.allocators))
        except _NEEDS_SLOW_PATH:
            return None
        # Not in a `try`: what a signal handler raises as C returns must not start the step again.
        status = self._run_if_alike(session.address, inputs, outputs)
        if status == _OTHER_INPUTS and (plan := self._remembered_plan(inputs)) is not None:
            del outputs
            try:
                session.adopt(plan)
                outputs = tuple(map(call, session.allocators))
            except _NEEDS_SLOW_PATH:
                return None
            status = self._run_if_alike(session.address, inputs, outputs)
        if status == _INTERRUPTED or (self._has_control and status != _OTHER_INPUTS):
            return self._conclude(session, status, inputs, outputs)
        self._idle.append(session)
        return None if status else outputs

    def run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs, from dense inputs of the right dtypes, in the graph's order."""
        inputs = (*[arrays[at] for at in self._order], *self._constants)
        if (plan := self._remembered_plan(inputs)) is None:
            shapes = tuple(map(_shape_of, inputs))
            if other := self._by_shapes.get(shapes) or self._tiled_otherwise(shapes):
                return other.run(arrays)
            plan = self._new_plan(shapes)
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            if session.plan is not plan:
                session.adopt(plan)
            outputs = tuple(map(call, session.allocators))
        except (MemoryError, ValueError) as error:
            raise DecompError(f"There is not enough memory for this run: {error}") from None
        status = self._libraries.runtime.pd_run_arrays(session.address, inputs, outputs)
        return self._conclude(session, status, inputs, outputs)

    def _tiled_otherwise(self, shapes: Shapes) -> Executable | None:
        tiled = large_products(self._graph, self._graph.binder.bind(dict(zip(self._positions, shapes))))
        if tiled == self._tiled:
            return None
        if tiled not in self._by_tiling:
            self._by_tiling[tiled] = Executable(self._graph, self._threads, self._in_place, tiled)
        if len(self._by_shapes) >= _REMEMBERED_PLANS:
            self._by_shapes = {}
        self._by_shapes[shapes] = self._by_tiling[tiled]
        return self._by_tiling[tiled]

    def _conclude(
        self, session: Session, status: int, inputs: tuple[Any, ...], outputs: tuple[Array, ...]
    ) -> tuple[Array, ...]:
        """A run that outgrew its arena has changed no input, so it can start again in a larger one."""
        while status == _FAULTED and session.fields.fault == Fault.MEMORY:
            try:
                session.grow(session.fields.limit)
            except (MemoryError, ValueError, OverflowError, DecompError):
                self._raise_fault(session)
            status = self._libraries.runtime.pd_run_arrays(session.address, inputs, outputs)
        if status == _INTERRUPTED:
            session.raise_interruption()
        if status == _FAULTED:
            self._raise_fault(session)
        if self._has_control:
            outputs = self._with_handed_over(session, outputs) if self._handed_over else outputs
            session.trim()
        self._idle.append(session)
        return outputs

    def _with_handed_over(self, session: Session, allocated: Sequence[Array]) -> tuple[Array, ...]:
        outputs, sizes = list(allocated), dict(zip(self._libraries.code.size_names, session.named))
        first_external = len(self._numbers) + len(allocated)
        for external, (at, (shape, memory)) in enumerate(self._handed_over.items(), first_external):
            extents = tuple(evaluate(size, sizes) for size in shape)
            try:
                output = memory.allocator(extents)()
            except (MemoryError, ValueError, DecompError):
                error = DecompError(f"There is not enough memory for an output of shape {list(extents)}.")
                error.where = _last_reader(self._libraries.code.prepared, shape).describe()
                raise error from None
            output.reshape(-1).view(np.uint8)[:] = session.view(external, output.nbytes)
            outputs.insert(at, output)
        return tuple(outputs)

    def _raise_fault(self, session: Session) -> NoReturn:
        """C says only where a size is wrong. The NumPy executor's own checks then say how."""
        code, fault = self._libraries.code, session.fields
        if fault.fault == Fault.INDEX:
            raise index_error(code.prepared, list(code.sites)[fault.site], fault.index, fault.limit)
        phase, sizes = code.phases[fault.site], dict(zip(code.size_names, session.named))
        is_out_of_memory = fault.fault == Fault.MEMORY
        cause = f"{fault.limit / 2**30:.1f} GiB is needed" if is_out_of_memory else "a tensor would be too large"
        if phase.node and phase.node.op.has(Trait.DEFINING):
            size = sizes[phase.node.attrs["name"]]
            define_size(phase.graph, phase.node, size, sizes)
            cause = f"the size that was read is {size}, and {cause}"
        else:
            expect_requirements(phase.requirements, sizes)
        error = DecompError(f"There is not enough memory for this run: {cause}.")
        error.where = phase.node.describe() if phase.node else ""
        raise error from None

    def _arranged(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...] | None:
        """An input that is not given stays None, which C refuses."""
        given = len(args)
        if given > self._positional_count:
            return None
        inputs = [*args, *self._unfilled[given:]]
        for name, array in kwargs.items():
            if (position := self._positions.get(name, -1)) < given:
                return None
            inputs[position] = array
        return tuple(inputs)

    def _new_session(self) -> Session:
        fields = SessionFields(program=self._libraries.tables, numbers=self._numbers.ctypes.data)
        fields.array_type, fields.tuple_header_bytes = id(np.ndarray), tuple.__basicsize__
        fields.threads, fields.input_count = self._threads, len(self._numbers)
        external_count = len(self._numbers) + len(self._outputs) + len(self._handed_over)
        return Session(fields, external_count, len(self._libraries.code.size_names))

    def _remembered_plan(self, inputs: tuple[Any, ...]) -> Plan | None:
        try:
            return self._plans.get(tuple(map(_shape_of, inputs)))
        except (AttributeError, TypeError):
            return None

    def _new_plan(self, shapes: Shapes) -> Plan:
        graph, runtime, tables = self._graph, self._libraries.runtime, self._libraries.tables
        sizes = graph.binder.bind(dict(zip(self._positions, shapes)))
        values = [sizes[name] for name in graph.size_names]
        named = (ctypes.c_int64 * len(self._libraries.code.size_names))(*values)
        words = (ctypes.c_int64 * runtime.pd_plan_length(tables))()
        arena_bytes = runtime.pd_plan(tables, named, self._threads, words)
        if arena_bytes < 0:
            raise DecompError(f"There is not enough memory for this run: at {sizes}, a size overflows 64 bits.")
        if self._has_control:
            certain_bytes = runtime.pd_plan_outermost(tables, named, self._threads, words)
            if arena_bytes > tolerated_bytes(certain_bytes):  # perhaps for a branch that is never taken
                arena_bytes = certain_bytes
            arena_bytes += 0 if self._libraries.code.is_bounded else _HEADROOM_BYTES
        memo: dict[Size, Size] = {}
        results = [tuple(evaluate(size, sizes, memo) for size in out.shape) for out in self._returned]
        expected = []
        for dtype, shape in zip(self._dtypes, shapes):
            expected += [id(dtype.type), len(shape), *shape]
        plan = Plan(
            words,
            values,
            (ctypes.c_ssize_t * len(expected))(*expected),
            arena_bytes,
            output_bytes=sum(map(OutputMemory.bytes_for, self._outputs, results)),
            allocators=list(map(OutputMemory.allocator, self._outputs, results)),
        )
        if len(self._plans) >= _REMEMBERED_PLANS:
            self._plans = {}
        self._plans[shapes] = plan
        return plan


def _last_reader(graph: Graph, shape: Shape) -> Node:
    """Of the nodes that read a size which `shape` mentions."""
    names = {name for size in shape for name in symbols_in(size)}
    return [node for node in size_readers(graph) if node.attrs["name"] in names][-1]
