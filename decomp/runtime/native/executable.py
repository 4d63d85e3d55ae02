"""Calls into a graph's libraries: a plan for each set of shapes, and memory for each call in progress."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter, call
from typing import Any, NamedTuple

import numpy as np

from decomp.language.steps import NEW
from decomp.runtime.interpreter import index_error
from decomp.runtime.machine import expect_memory
from decomp.runtime.native.libraries import Libraries
from decomp.runtime.native.outputs import Block, OutputMemory
from primitives import Graph
from primitives.ir.types import Array
from shape_infer import DecompError, Size, evaluate

_DONE, _OTHER_INPUTS, _BAD_INDEX, _INTERRUPTED = range(4)
_REMEMBERED_PLANS = 256
#: No session is idle, or there is no memory. The slow way makes a session, or says what is wrong.
_NO_QUICK_WAY = (IndexError, MemoryError, ValueError, DecompError)
#: An arena that is too large is kept for later calls, unless it wastes both this much and three quarters of itself.
_TOLERATED_WASTE_BYTES = 256 * 2**20

Shapes = tuple[tuple[int, ...], ...]
_shape_of = attrgetter("shape")


class _SessionFields(ctypes.Structure):
    """As `pd_session`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("program", "plan", "arena", "externals", "numbers", "expected")),
        ("array_type", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("tuple_header_bytes", "threads", "input_count")),
        *((name, ctypes.c_int64) for name in ("faulted", "site", "index", "limit")),
        ("error", ctypes.c_void_p * 3),
    )


class _Plan(NamedTuple):
    """What follows from the inputs' shapes."""

    words: ctypes.Array[ctypes.c_int64]
    expected: ctypes.Array[ctypes.c_ssize_t]
    arena_bytes: int
    output_bytes: int
    allocators: Sequence[Callable[[], Array]]


class _Session:
    """The memory that one call at a time works in. It is kept from call to call, with the last plan."""

    def __init__(self, fields: _SessionFields, external_count: int) -> None:
        self.fields, self.address = fields, ctypes.byref(fields)
        self.plan: _Plan | None = None
        self.allocators: Sequence[Callable[[], Array]] = ()
        self._externals = (ctypes.c_void_p * external_count)()
        self._arena: Block | None = None
        fields.externals = ctypes.addressof(self._externals)

    def raise_interruption(self) -> None:
        """Raise what a signal handler did while C was running: ctypes raises the error that such a call leaves set."""
        ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, self.fields.error))

    def adopt(self, plan: _Plan) -> None:
        """A session in which this fails is of no more use."""
        needed = plan.arena_bytes
        tolerated = max(4 * needed, needed + _TOLERATED_WASTE_BYTES)
        if self._arena is None or not needed <= self._arena.size <= tolerated:
            self._arena = None
            expect_memory(plan.output_bytes + needed)
            self._arena = Block.of(needed)
            self.fields.arena = self._arena.address
        else:
            expect_memory(plan.output_bytes)
        self.fields.plan, self.fields.expected = ctypes.addressof(plan.words), ctypes.addressof(plan.expected)
        self.plan, self.allocators = plan, plan.allocators


class Executable:
    """Runs a graph of primitives natively. Calls from several threads each get a session of their own.

    C gets one tuple of arrays: the positional inputs, the stored ones and the constants. So a plain call only has to
    append to its arguments.
    """

    def __init__(self, graph: Graph, threads: int, in_place: Collection[str] = ()) -> None:
        """A run overwrites each input in `in_place` with `<input>.new`, and leaves that output out."""
        self._graph, self._threads = graph, threads
        self._libraries = libraries = Libraries(graph, in_place)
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
        self._returned = [value for name, value in graph.outputs.items() if name not in updates]
        self._outputs = [OutputMemory(value.dtype.numpy) for value in self._returned]
        self._plans: dict[Shapes, _Plan] = {}
        self._idle: list[_Session] = []

    def run_again(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Array, ...] | None:
        """The quick way, for a right call with dense arrays of shapes that were seen before. None for any other."""
        plain = not kwargs and len(args) == self._positional_count
        inputs = args + self._defaults if plain else self._arranged(args, kwargs)
        if inputs is None:
            return None
        try:
            session = self._idle.pop()
            outputs = tuple(map(call, session.allocators))
        except _NO_QUICK_WAY:
            return None
        # Not in a `try`: what a signal handler raises as C returns must not start the step again.
        status = self._run_if_alike(session.address, inputs, outputs)
        if status == _OTHER_INPUTS and (plan := self._remembered_plan(inputs)) is not None:
            del outputs
            try:
                session.adopt(plan)
                outputs = tuple(map(call, session.allocators))
            except _NO_QUICK_WAY:
                return None
            status = self._run_if_alike(session.address, inputs, outputs)
        if status == _INTERRUPTED:
            session.raise_interruption()
        self._idle.append(session)
        return None if status else outputs

    def run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs, from dense inputs of the right dtypes, in the graph's order."""
        inputs = (*[arrays[at] for at in self._order], *self._constants)
        plan = self._remembered_plan(inputs) or self._new_plan(tuple(map(_shape_of, inputs)))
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
        if status == _INTERRUPTED:
            session.raise_interruption()
        if status == _BAD_INDEX:
            code, fault = self._libraries.code, session.fields
            raise index_error(code.prepared, list(code.sites)[fault.site], fault.index, fault.limit)
        self._idle.append(session)
        return outputs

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

    def _new_session(self) -> _Session:
        fields = _SessionFields(program=self._libraries.tables, numbers=self._numbers.ctypes.data)
        fields.array_type, fields.tuple_header_bytes = id(np.ndarray), tuple.__basicsize__
        fields.threads, fields.input_count = self._threads, len(self._numbers)
        return _Session(fields, len(self._numbers) + len(self._outputs))

    def _remembered_plan(self, inputs: tuple[Any, ...]) -> _Plan | None:
        try:
            return self._plans.get(tuple(map(_shape_of, inputs)))
        except (AttributeError, TypeError):
            return None

    def _new_plan(self, shapes: Shapes) -> _Plan:
        graph, runtime, tables = self._graph, self._libraries.runtime, self._libraries.tables
        sizes = graph.binder.bind(dict(zip(self._positions, shapes)))
        named = (ctypes.c_int64 * len(sizes))(*map(sizes.__getitem__, graph.size_names))
        words = (ctypes.c_int64 * runtime.pd_plan_length(tables))()
        arena_bytes = runtime.pd_plan(tables, named, self._threads, words)
        if arena_bytes < 0:
            raise DecompError(f"There is not enough memory for this run: at {sizes}, a size overflows 64 bits.")
        memo: dict[Size, Size] = {}
        results = [tuple(evaluate(size, sizes, memo) for size in out.shape) for out in self._returned]
        expected = []
        for dtype, shape in zip(self._dtypes, shapes):
            expected += [id(dtype.type), len(shape), *shape]
        plan = _Plan(
            words,
            (ctypes.c_ssize_t * len(expected))(*expected),
            arena_bytes,
            output_bytes=sum(map(OutputMemory.bytes_for, self._outputs, results)),
            allocators=list(map(OutputMemory.allocator, self._outputs, results)),
        )
        if len(self._plans) >= _REMEMBERED_PLANS:
            self._plans = {}
        self._plans[shapes] = plan
        return plan
