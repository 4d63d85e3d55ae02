"""A graph as a loaded library, and calls into it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from operator import call
from typing import Any, NamedTuple

import numpy as np

from decomp.runtime.interpreter import index_error
from decomp.runtime.machine import expect_memory
from decomp.runtime.native.c_program import Program
from decomp.runtime.native.outputs import aligned_block, allocator
from decomp.runtime.native.toolchain import CompilerError, Toolchain
from primitives import Graph
from primitives.op import Array
from shape_infer import DecompError, Size, evaluate

_DONE, _OTHER_INPUTS, _BAD_INDEX = range(3)
_REMEMBERED_PLANS = 64
#: Kernels are compiled side by side, in units of about this many lines.
_LINES_PER_UNIT = 1200
_HEADERS = '#include "maths.h"\n#include "program.h"\n\n'

Shapes = tuple[tuple[int, ...], ...]


class _SessionFields(ctypes.Structure):
    """As `pd_session`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("program", "plan", "arena", "externals", "numbers", "expected")),
        ("array_type", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("tuple_header_bytes", "threads", "input_count")),
        *((name, ctypes.c_int64) for name in ("faulted", "site", "index", "limit")),
    )


class _Plan(NamedTuple):
    """What follows from the inputs' shapes."""

    words: Array
    arena_bytes: int
    expected: Array
    output_shapes: Shapes
    output_bytes: int


class _Session:
    """The memory that one call at a time works in. It is kept from call to call, with the last plan."""

    def __init__(self, fields: _SessionFields, external_count: int) -> None:
        self.fields, self.address = fields, ctypes.byref(fields)
        self.plan: _Plan | None = None
        self.allocators: Sequence[Callable[[], Array]] = ()
        self._externals = np.zeros(external_count, np.intp)
        self._arena: Array | None = None
        self._arena_bytes = -1
        fields.externals = self._externals.ctypes.data

    def adopt(self, plan: _Plan, dtypes: Sequence[np.dtype[Any]]) -> None:
        self.plan, self.allocators = None, ()
        expect_memory(plan.output_bytes + max(plan.arena_bytes - self._arena_bytes, 0))
        if not plan.arena_bytes <= self._arena_bytes <= 4 * plan.arena_bytes + 2**28:
            self._arena, self._arena_bytes = None, -1
            self._arena, self.fields.arena = aligned_block(plan.arena_bytes)
            self._arena_bytes = plan.arena_bytes
        self.fields.plan, self.fields.expected = plan.words.ctypes.data, plan.expected.ctypes.data
        self.plan, self.allocators = plan, list(map(allocator, plan.output_shapes, dtypes))


class Executable:
    """Runs a graph of primitives natively. Calls from several threads each get a session of their own."""

    def __init__(self, graph: Graph, threads: int) -> None:
        toolchain = Toolchain.find()
        _check_object_layouts()
        with ThreadPoolExecutor(1) as pool:
            runtime = pool.submit(_runtime, toolchain)
            program = Program(graph)
            self._library = toolchain.load(translation_units(program))
        self._runtime = runtime.result()
        self._run_if_alike = self._runtime.pd_run_arrays_if_alike
        self._graph, self._threads = graph, threads
        self._prepared, self._sites = program.prepared, list(program.sites)
        self._program = ctypes.addressof(ctypes.c_char.in_dll(self._library, "pd_graph"))
        self._constants = tuple(program.constants)
        names = graph.input_names
        #: Inputs go to C with the positional ones first, so that a plain call only has to append the rest.
        self._order = sorted(range(len(names)), key=lambda at: names[at] in graph.stored)
        self._numbers = np.array([*self._order, *range(len(names), len(names) + len(self._constants))], np.int32)
        self._defaults = (*(graph.stored[name] for name in names if name in graph.stored), *self._constants)
        self._positional_count = len(names) - len(graph.stored)
        self._output_dtypes = [value.dtype.numpy for value in graph.outputs.values()]
        self._plan_for = lru_cache(_REMEMBERED_PLANS)(self._make_plan)
        self._idle: list[_Session] = []

    def run_again(self, args: tuple[Any, ...]) -> tuple[Array, ...] | None:
        """The quick way, for positional arrays that are just like the last call's. None for any others."""
        if len(args) != self._positional_count:
            return None
        try:
            session = self._idle.pop()
            outputs = tuple(map(call, session.allocators))
        except (IndexError, MemoryError):
            return None
        status = self._run_if_alike(session.address, args + self._defaults, outputs)
        self._idle.append(session)
        return None if status else outputs

    def run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs, from dense inputs of the right dtypes, in the graph's order."""
        plan = self._plan_for(tuple([array.shape for array in arrays]))
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            if session.plan is not plan:
                session.adopt(plan, self._output_dtypes)
            outputs = tuple(map(call, session.allocators))
        except (MemoryError, ValueError) as error:
            raise DecompError(f"There is not enough memory for this run: {error}") from None
        inputs = (*[arrays[at] for at in self._order], *self._constants)
        if self._runtime.pd_run_arrays(session.address, inputs, outputs) == _BAD_INDEX:
            fault = session.fields
            raise index_error(self._prepared, self._sites[fault.site], fault.index, fault.limit)
        self._idle.append(session)
        return outputs

    def _new_session(self) -> _Session:
        fields = _SessionFields(program=self._program, numbers=self._numbers.ctypes.data, array_type=id(np.ndarray))
        fields.tuple_header_bytes, fields.threads = tuple.__basicsize__, self._threads
        fields.input_count = len(self._numbers)
        return _Session(fields, len(self._numbers) + len(self._output_dtypes))

    def _make_plan(self, shapes: Shapes) -> _Plan:
        graph = self._graph
        sizes = graph.binder.bind(dict(zip(graph.inputs, shapes)))
        named = np.array([sizes[name] for name in graph.size_names], np.int64)
        words = np.empty(self._runtime.pd_plan_length(self._program), np.int64)
        arena_bytes = self._runtime.pd_plan(self._program, named.ctypes.data, self._threads, words.ctypes.data)
        if arena_bytes < 0:
            raise DecompError(f"There is not enough memory for this run: at the sizes {sizes}, it overflows 64 bits.")
        memo: dict[Size, Size] = {}
        output_shapes = tuple(
            tuple(evaluate(size, sizes, memo) for size in out.shape) for out in graph.outputs.values()
        )
        dtypes = [
            graph.stored[name].dtype if name in graph.stored else x.dtype.numpy for name, x in graph.inputs.items()
        ]
        described = [(dtypes[at], shapes[at]) for at in self._order]
        described += [(array.dtype, array.shape) for array in self._constants]
        expected = np.array([word for dtype, shape in described for word in (id(dtype), len(shape), *shape)], np.intp)
        output_bytes = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(output_shapes, self._output_dtypes)
        )
        return _Plan(words, arena_bytes, expected, output_shapes, output_bytes)


def translation_units(program: Program) -> list[str]:
    units: list[list[str]] = [[]]
    lines = 0
    for function in program.functions.values():
        if lines > _LINES_PER_UNIT:
            units, lines = [*units, []], 0
        units[-1].append(str(function))
        lines += len(function.lines)
    units[-1] += [f"{function.signature};" for function in program.functions.values() if len(units) > 1]
    units[-1].append(program.tables(linkage=""))
    return [_HEADERS + "\n".join(unit) for unit in units]


@cache
def _runtime(toolchain: Toolchain) -> ctypes.CDLL:
    library = toolchain.load(['#include "runtime.c"\n'])
    address = ctypes.c_void_p
    library.pd_plan_length.argtypes = [address]
    library.pd_plan.argtypes = [address, address, ctypes.c_int, address]
    library.pd_plan_length.restype = library.pd_plan.restype = ctypes.c_int64
    for function in (library.pd_run_arrays, library.pd_run_arrays_if_alike):
        function.argtypes = [address, ctypes.py_object, ctypes.py_object]
    return library


@cache
def _check_object_layouts() -> None:
    """numpy_call.h reads tuples and arrays as the standard CPython lays them out."""
    word, array = ctypes.sizeof(ctypes.c_void_p), np.zeros(3)
    pair = (array, None)
    fields = (ctypes.c_void_p * 8).from_address(id(array)) if object.__basicsize__ == 2 * word else None
    if (
        fields is None
        or (fields[1], fields[2], fields[7]) != (id(np.ndarray), array.ctypes.data, id(array.dtype))
        or ctypes.c_void_p.from_address(id(pair) + tuple.__basicsize__).value != id(array)
    ):
        raise CompilerError("The native backend does not know how this build of Python lays out its objects.")
