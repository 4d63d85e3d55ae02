"""`python -m benchmarks.onnx_runtime`: exported training steps in ONNX Runtime, beside eager PyTorch, on one thread."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import decomp
from benchmarks.models import STEPS, build
from benchmarks.report import print_cells, print_heading
from benchmarks.timing import expect_close


def cpu_seconds(run: Callable[[], Any]) -> float:
    return min(timeit.repeat(run, timer=time.thread_time, number=1, repeat=5))


def measure(name: str, path: Path) -> tuple[float, float]:
    module, inputs, dynamic = build(name)
    graph = decomp.from_torch(module, inputs, dynamic, backward=True)
    decomp.export(graph, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    feed = dict(zip(graph.input_names, map(torch.Tensor.numpy, inputs)))
    expect_close("ONNX Runtime", session.run(["loss"], feed)[0], module(*inputs).detach())
    exported = cpu_seconds(lambda: session.run(None, feed))
    return exported, cpu_seconds(lambda: torch.autograd.grad(module(*inputs), list(module.parameters())))


def main() -> None:
    torch.set_num_threads(1)
    print_heading("In ONNX Runtime", ["Step", "ONNX Runtime", "eager", "Ratio"])
    with tempfile.TemporaryDirectory() as folder:
        for name in STEPS:
            exported, eager = measure(name, Path(folder, "step.onnx"))
            print_cells([name, f"{1e3 * exported:.0f} ms", f"{1e3 * eager:.0f} ms", f"{exported / eager:.1f}"])


if __name__ == "__main__":
    main()
