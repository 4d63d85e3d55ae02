"""The arena that C itself plans for a graph."""

import ctypes

import decomp
from decomp.language.steps import carried_inputs
from decomp.runtime.machine import usable_cores
from decomp.runtime.native.toolchain import Toolchain


def planned_bytes(libraries, sizes, threads):
    named = (ctypes.c_int64 * len(sizes))(*(sizes[name] for name in libraries.code.prepared.size_names))
    plan = (ctypes.c_int64 * libraries.runtime.pd_plan_length(libraries.tables))()
    return libraries.runtime.pd_plan(libraries.tables, named, threads, plan)


def bytes_of_each_runner(graph, sizes):
    """What `compile` takes, and `Trainer` too if the graph carries state."""
    runners = [decomp.compile(graph, "native")]
    if carried_inputs(graph):
        runners.append(decomp.Trainer(graph, "native")._run)
    return [planned_bytes(each._native._libraries, sizes, usable_cores()) for each in runners]


def workspace_bytes(graph, folder, sizes, *, is_static=False):
    decomp.export(graph, folder / "step.c", sizes if is_static else None)
    source = (folder / "step.c").read_text().replace('#include "step.h"', (folder / "step.h").read_text(), 1)
    dims, answer = [ctypes.c_int64(sizes[name]) for name in graph.size_names if not is_static], ctypes.c_size_t()
    assert Toolchain.find().load([source]).step_workspace_bytes(*dims, ctypes.byref(answer)) == 0
    return answer.value
