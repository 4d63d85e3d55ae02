"""`python -m benchmarks.onnx_runtime`: exported training steps in ONNX Runtime, beside eager PyTorch, on one thread."""

import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import decomp
from benchmarks.models import STEPS, build
from benchmarks.report import print_cells, print_heading
from benchmarks.timing import expect_close

#: The batch, the channels, the image's side, the filter's side and the stride.
DEPTHWISE = (
    (8, 32, 112, 3, 1),
    (16, 144, 28, 3, 1),
    (16, 576, 7, 3, 1),
    (8, 96, 56, 3, 2),
    (16, 384, 14, 3, 2),
    (8, 96, 28, 7, 1),
)


def cpu_seconds(run: Callable[[], Any]) -> float:
    return min(timeit.repeat(run, timer=time.thread_time, number=1, repeat=5))


def session_of(graph: decomp.Graph, path: Path, sizes: Mapping[str, int] | None = None) -> Any:
    decomp.export(graph, path, sizes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def measure(name: str, path: Path) -> tuple[float, float]:
    module, inputs, dynamic = build(name)
    graph = decomp.from_torch(module, inputs, dynamic, backward=True)
    session = session_of(graph, path)
    feed = dict(zip(graph.input_names, map(torch.Tensor.numpy, inputs)))
    expect_close("ONNX Runtime", session.run(["loss"], feed)[0], module(*inputs).detach())
    exported = cpu_seconds(lambda: session.run(None, feed))
    return exported, cpu_seconds(lambda: torch.autograd.grad(module(*inputs), list(module.parameters())))


def measure_depthwise(path: Path, batch: int, channels: int, side: int, taps: int, stride: int) -> list[float]:
    """The time of the weight's gradient over eager's, with dynamic sizes and with static ones."""
    x, weight = torch.randn(batch, channels, side, side), torch.randn(channels, 1, taps, taps)
    settings: dict[str, Any] = dict(stride=stride, padding=taps // 2, groups=channels)
    g = torch.randn_like(torch.conv2d(x, weight, **settings))
    graph = decomp.trace(
        lambda x, weight, g: decomp.ops.conv_grad(x, weight, g, **settings)[1],
        x=f"f32[N, {channels}, H, W]",
        weight=f"f32{list(weight.shape)}",
        g=f"f32[N, {channels}, (H - 1)//{stride} + 1, (W - 1)//{stride} + 1]",
    )
    feed = dict(x=x.numpy(), weight=weight.numpy(), g=g.numpy())
    eager = partial(torch.nn.grad.conv2d_weight, x, weight.shape, g, **settings)
    ratios = []
    for sizes in (None, dict(N=batch, H=side, W=side)):
        exported = partial(session_of(graph, path, sizes).run, None, feed)
        expect_close("ONNX Runtime", exported()[0], eager())
        ratios.append(cpu_seconds(exported) / cpu_seconds(eager))
    return ratios


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "step.onnx")
        print_heading("In ONNX Runtime", ["Step", "ONNX Runtime", "eager", "Ratio"])
        for name in STEPS:
            exported, eager = measure(name, path)
            print_cells([name, f"{1e3 * exported:.0f} ms", f"{1e3 * eager:.0f} ms", f"{exported / eager:.1f}"])
        print_heading("Depthwise weight gradients, over eager", ["Image", "Filter", "Stride", "Dynamic", "Static"])
        for case in DEPTHWISE:
            batch, channels, side, taps, stride = case
            ratios = (f"{ratio:.1f}" for ratio in measure_depthwise(path, *case))
            print_cells([f"{batch}x{channels}x{side}x{side}", f"{taps}x{taps}", stride, *ratios])


if __name__ == "__main__":
    main()
