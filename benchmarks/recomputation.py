"""What `fit_memory` saves, and what that costs."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import decomp
from benchmarks.report import megabytes, print_cells, print_heading
from benchmarks.timing import expect_close, median_seconds
from decomp.runtime.working_memory import working_memory

LAYERS, SHARE = 20, 0.4


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Stack(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).square().mean()


class Net(NamedTuple):
    layer: Callable[[], nn.Module]
    input_shape: tuple[int, ...]


NETS = {
    "Linear, ReLU": Net(lambda: nn.Sequential(nn.Linear(256, 256), nn.ReLU()), (8192, 256)),
    "Residual, layer norm, GELU, dropout": Net(
        lambda: Residual(nn.LayerNorm(256), nn.Linear(256, 256), nn.GELU(), nn.Dropout(0.1)), (4096, 256)
    ),
    "Convolution, batch norm, ReLU": Net(
        lambda: nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()), (64, 32, 32, 32)
    ),
    "Transformer with dropout": Net(lambda: nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), (8, 128, 128)),
}


class Trade(NamedTuple):
    """Each pair is before and after."""

    working_bytes: tuple[int, int]
    step_seconds: tuple[float, float]
    fitting_seconds: float


def measure(net: Net) -> Trade:
    torch.manual_seed(0)
    x = torch.randn(net.input_shape)
    module, sizes = Stack(*(net.layer() for _ in range(LAYERS))), {"B": len(x)}
    step = decomp.from_torch(module, (x[:2],), [{0: "B"}], backward=True)
    needed = working_memory(step, sizes)
    start = time.perf_counter()
    fitted = decomp.fit_memory(step, SHARE * needed, sizes=sizes)
    fitting_seconds = time.perf_counter() - start
    before, after = decomp.compile(step, "native"), decomp.compile(fitted, "native")
    expect_close("fit_memory", *(np.concatenate([*map(np.ravel, each(x.numpy()))]) for each in (after, before)))
    seconds = median_seconds({"before": lambda: before(x.numpy()), "after": lambda: after(x.numpy())})
    return Trade((needed, working_memory(fitted, sizes)), (seconds["before"], seconds["after"]), fitting_seconds)


def run() -> None:
    columns = ["Layer", "Input", "Working memory", "Fitted", "Ratio", "Step", "Fitted", "Ratio", "`fit_memory` took"]
    print_heading(f"Recomputation in {LAYERS} layers", columns)
    for name, net in NETS.items():
        memory, seconds, fitting_seconds = measure(net)
        memory_cells = [*map(megabytes, memory), f"{memory[1] / memory[0]:.2f}"]
        time_cells = [*(f"{1e3 * each:.0f} ms" for each in seconds), f"{seconds[1] / seconds[0]:.2f}"]
        print_cells([name, "x".join(map(str, net.input_shape)), *memory_cells, *time_cells, f"{fitting_seconds:.1f} s"])
