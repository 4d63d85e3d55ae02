"""How long decomposition takes: beside PyTorch's on one training step, and as a graph grows.

Each measurement has a fresh process, so that no memo is warm, and counts that process's CPU time.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import decomp
from benchmarks.processes import in_fresh_process, peak_bytes
from decomp import Value, ops

MODEL = "mobilenetv2"
NODE_COUNTS = (10_000, 100_000)
#: Four forward, and four backward.
_NODES_PER_LAYER = 8


class Effort(NamedTuple):
    capture_seconds: float
    decompose_seconds: float


class Growth(NamedTuple):
    nodes: int
    seconds: dict[str, float]
    peak_bytes: int


def beside_pytorch() -> tuple[Effort, Effort]:
    """Ours, and PyTorch's."""
    return in_fresh_process(_ours), in_fresh_process(_pytorchs)


def as_graphs_grow() -> list[Growth]:
    return [in_fresh_process(_stages, nodes) for nodes in NODE_COUNTS]


def _seconds(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return run(), time.process_time() - start


def _ours() -> Effort:
    """Capture traces each op's body for its result types, so its time is given too."""
    from tests.models.zoo import ZOO

    model = ZOO[MODEL]
    module, inputs = model.build(), model.inputs(**model.traced)
    step, capture = _seconds(lambda: decomp.from_torch(module, inputs, model.dynamic, backward=True))
    return Effort(capture, _seconds(lambda: decomp.decompose(step))[1])


def _pytorchs() -> Effort:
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
        return Effort(capture, _seconds(lambda: decompose(*args))[1])


def _stages(nodes: int) -> Growth:
    """One chain of residual layers, whose training step has about this many nodes before decomposition."""

    def chain(x: Value, weight: Value) -> Value:
        for _ in range(nodes // _NODES_PER_LAYER):
            x = x + ops.relu(ops.softmax(x * weight, axis=1))
        return ops.amax(x)

    seconds: dict[str, float] = {}
    made: dict[str, Any] = {}

    def stage(name: str, run: Callable[[], Any]) -> Any:
        made[name], seconds[name] = _seconds(run)
        return made[name]

    def run_all() -> None:
        forward = stage("trace", lambda: decomp.trace(chain, x="f32[N, C]", weight="f32[N, C]"))
        step = stage("grad", lambda: decomp.grad(forward, wrt=["x"]))
        low = stage("decompose", lambda: decomp.decompose(step))
        stage("print", lambda: str(low))
        stage("run on NumPy", lambda: decomp.compile(low, backend="numpy")(*np.ones((2, 2, 3), np.float32)))

    peak = peak_bytes(run_all)
    return Growth(len(made["grad"].nodes), seconds, peak)
