"""How long decomposition takes: beside PyTorch's on one training step, and as a graph grows.

Each measurement has a fresh process, so that no memo is warm, and counts that process's CPU time.
"""

import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import decomp
from decomp import Value, ops

MODEL = "mobilenetv2"
NODE_COUNTS = (10_000, 100_000)
#: Four forward, and four backward.
_NODES_PER_LAYER = 8


def measure() -> dict[str, float]:
    """Seconds for `ours` and `pytorch`, and `<stage> seconds at <nodes>` and `peak bytes at <nodes>`."""
    figures = _in_fresh_process(_ours) | _in_fresh_process(_pytorchs)
    for nodes in NODE_COUNTS:
        figures |= _in_fresh_process(_stages, nodes)
    return figures


def _in_fresh_process(function: Callable[..., dict[str, float]], *args: Any) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def _seconds(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return run(), time.process_time() - start


def _peak_bytes() -> int:
    """The most resident memory that this process has had. Linux only."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _ours() -> dict[str, float]:
    """Capture traces each op's body for its result types, so its time is given too."""
    from tests.models.zoo import ZOO

    model = ZOO[MODEL]
    module, inputs = model.build(), model.inputs(**model.traced)
    step, capture = _seconds(lambda: decomp.from_torch(module, inputs, model.dynamic, backward=True))
    return {"our capture": capture, "ours": _seconds(lambda: decomp.decompose(step))[1]}


def _pytorchs() -> dict[str, float]:
    """The same step with the same dynamic sizes, as an ATen graph, traced again under the Core ATen table."""
    import torch
    from torch._decomp import core_aten_decompositions
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    from tests.models.zoo import ZOO

    model = ZOO[MODEL]
    module, mode = model.build(), FakeTensorMode(shape_env=ShapeEnv())

    def fake(x: torch.Tensor, dynamic_axes: Any = ()) -> torch.Tensor:
        kinds = [DimDynamic.DUCK if axis in dynamic_axes else DimDynamic.STATIC for axis in range(x.ndim)]
        return mode.from_tensor(x, symbolic_context=StatelessSymbolicContext(kinds))

    def step(parameters: Any, buffers: Any, inputs: Any) -> Any:
        loss = torch.func.functional_call(module, (parameters, buffers), inputs)
        return loss, torch.autograd.grad(loss, list(parameters.values()))

    state = [{name: fake(x) for name, x in each} for each in (module.named_parameters(), module.named_buffers())]
    args = *state, tuple(map(fake, model.inputs(**model.traced), model.dynamic))
    captured, capture = _seconds(lambda: make_fx(step, tracing_mode="symbolic")(*args))
    decompose = make_fx(captured, core_aten_decompositions(), tracing_mode="symbolic")
    with torch.no_grad():
        return {"pytorch capture": capture, "pytorch": _seconds(lambda: decompose(*args))[1]}


def _stages(nodes: int) -> dict[str, float]:
    """One chain of residual layers, whose training step has about this many nodes before decomposition."""

    def chain(x: Value, weight: Value) -> Value:
        for _ in range(nodes // _NODES_PER_LAYER):
            x = x + ops.relu(ops.softmax(x * weight, axis=1))
        return ops.amax(x)

    figures: dict[str, float] = {}
    bytes_before = _peak_bytes()

    def stage(name: str, run: Callable[[], Any]) -> Any:
        result, figures[f"{name} seconds at {nodes}"] = _seconds(run)
        return result

    forward = stage("trace", lambda: decomp.trace(chain, x="f32[N, C]", weight="f32[N, C]"))
    step = stage("grad", lambda: decomp.grad(forward, wrt=["x"]))
    low = stage("decompose", lambda: decomp.decompose(step))
    stage("print", lambda: str(low))
    stage("numpy", lambda: decomp.compile(low, backend="numpy")(*np.ones((2, 2, 3), np.float32)))
    return figures | {
        f"exact nodes at {nodes}": len(step.nodes),
        f"peak bytes at {nodes}": _peak_bytes() - bytes_before,
    }


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{name:32}{figure:16,.3f}")
