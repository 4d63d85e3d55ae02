"""The shared libraries behind one graph: its own kernels, and the fixed code that all graphs share."""

import ctypes
import math
import threading
import weakref
from collections.abc import Collection
from functools import cache

import numpy as np

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.loops.pairs import may_gain_from_pairs
from decomp.runtime.native.toolchain import CompilerError, Toolchain, Workers, wants_direct_sums
from primitives import DType, Graph, Node
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait

_HEADERS = '#include "maths.h"\n#include "program.h"\n\n'
#: Below this many lines, starting a second compiler costs more than it saves.
_LEAST_SHARED_LINES = 200
_MOST_LINES_PER_UNIT = 800
_TABLE_LINES_PER_KERNEL_LINE = 4
_RUNTIME = '#include "runtime.c"\n'
#: The slowest part to build, so each is built only for graphs that use it.
_CONTRACTIONS = {
    f"PD_CONTRACT_{type.upper()}": f'#define PD_CONTRACTION pd_contract_{type}\n#include "contraction.c"\n'
    for type in ("f32", "f64")
}
_CONTRACTIONS["PD_CONTRACT_PAIRS"] = (
    '#define PD_BF16_PAIRS\n#define PD_CONTRACTION pd_contract_pairs\n#include "contraction.c"\n'
)

#: Loaded once and kept, since the pool's threads run until the process ends.
_shared: dict[tuple[Toolchain, str], ctypes.CDLL] = {}


class Libraries:
    """Builds them all side by side, the shared ones while the graph's C is still being written."""

    def __init__(self, graph: Graph, in_place: Collection[str] = (), tiled: Collection[Node] = ()) -> None:
        toolchain = Toolchain.find()
        _check_object_layouts()
        with Workers() as pool:
            sources = [*(_CONTRACTIONS[kind] for kind in _likely_contractions(graph)), _RUNTIME]
            started = [pool.submit(_load_shared, toolchain, source) for source in sources]
            has_bf16_dots = may_gain_from_pairs(graph) and "__AVX512BF16__" in toolchain.macros()
            self.code = GraphCode(graph, in_place, tiled=tiled, has_bf16_dots=has_bf16_dots)
            kernels = toolchain.load(translation_units(self.code))
        *_, self.runtime = (future.result() for future in started)
        _declare_functions(self.runtime)
        for kind in self.code.library_kinds & _CONTRACTIONS.keys():
            type = kind.removeprefix("PD_CONTRACT_").lower()
            slot = ctypes.c_void_p.in_dll(self.runtime, f"pd_linked_{type}")
            _load_shared(toolchain, _CONTRACTIONS[kind]).pd_link(self.runtime.pd_parallel, ctypes.byref(slot))
        #: The address of the `pd_program`.
        self.tables = ctypes.addressof(ctypes.c_char.in_dll(kernels, "pd_graph"))
        # A process can map only so many libraries.
        unload = weakref.finalize(self, ctypes.CDLL(None).dlclose, ctypes.c_void_p(kernels._handle))
        unload.atexit = False


def translation_units(code: GraphCode) -> list[str]:
    """An even number that take about equally long to compile; or one, for a small graph."""
    functions, tables = code.functions.values(), code.tables(linkage="", direct_sums=wants_direct_sums())
    lines = sum(len(function.lines) for function in functions)
    if lines < _LEAST_SHARED_LINES:
        return [_HEADERS + "\n".join([*map(str, functions), tables])]
    parts = [(len(function.lines), str(function)) for function in functions]
    declarations = "".join(f"{function.signature};\n" for function in functions)
    parts.append((tables.count("\n") // _TABLE_LINES_PER_KERNEL_LINE, declarations + tables))
    units = [_HEADERS] * (2 * math.ceil(lines / (2 * _MOST_LINES_PER_UNIT)))
    costs = [0] * len(units)
    for cost, text in sorted(parts, reverse=True):
        cheapest = costs.index(min(costs))
        units[cheapest] += text + "\n"
        costs[cheapest] += cost
    return units


def _likely_contractions(graph: Graph) -> set[str]:
    dtypes = {node.output.dtype.compute for node in all_nodes(graph) if node.op.has(Trait.CONTRACTION)}
    return {f"PD_CONTRACT_{dtype.name}" for dtype in dtypes & {DType.F32, DType.F64}}


def _load_shared(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    """Of threads that load one at the same time, all use the first."""
    key = toolchain, source
    if key not in _shared:
        _shared.setdefault(key, toolchain.load([source]))
    return _shared[key]


@cache
def _declare_functions(runtime: ctypes.CDLL) -> None:
    address = ctypes.c_void_p
    runtime.pd_plan_length.argtypes = [address]
    runtime.pd_plan_length.restype = ctypes.c_int64
    for function in (runtime.pd_plan, runtime.pd_plan_outermost):
        function.argtypes, function.restype = [address, address, ctypes.c_int, address], ctypes.c_int64
    for function in (runtime.pd_run_arrays, runtime.pd_run_arrays_if_alike):
        function.argtypes = [address, ctypes.py_object, ctypes.py_object]
    names = "PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch"
    functions = [ctypes.cast(ctypes.pythonapi[name], address).value for name in names]
    (address * 5).in_dll(runtime, "pd_python")[:] = [*functions, threading.main_thread().ident]


@cache
def _check_object_layouts() -> None:
    """numpy_call.h reads tuples and arrays as the standard CPython lays them out."""
    word, array = ctypes.sizeof(ctypes.c_void_p), np.zeros(3)
    pair = (array, None)
    fields = (ctypes.c_void_p * 8).from_address(id(array)) if object.__basicsize__ == 2 * word else None
    if (
        fields is None
        or (fields[1], fields[2], fields[7]) != (id(np.ndarray), array.ctypes.data, id(array.dtype))
        or ctypes.c_void_p.from_address(id(array.dtype) + 2 * word).value != id(np.float64)
        or ctypes.string_at(id(array.dtype) + 3 * word, 3) != b"fd="
        or ctypes.c_void_p.from_address(id(pair) + tuple.__basicsize__).value != id(array)
    ):
        raise CompilerError("The native backend does not know how this build of Python lays out its objects.")
