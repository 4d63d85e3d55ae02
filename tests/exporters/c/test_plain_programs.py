"""Plain C in the hands of an embedded engineer: its length, its memory, its symbols, and a Cortex-M4 that trains."""

import importlib.util
import math
import re
import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

import decomp
import primitives as p
from decomp import ops
from decomp.foreign.runtimes import load_exported
from tests.exporters.c.support import COMPILERS, CORTEX_M4, STRICT, piped
from tests.random_graphs import assert_same, every_primitive_graph, random_arrays, random_graph, random_sizes
from tests.runtime.native.support import ROOT, contracting_graph, fused_graph, run
from tests.sweeps import seeds, sweep

needs_arm = pytest.mark.skipif(CORTEX_M4 not in COMPILERS, reason="arm-none-eabi-gcc is not installed")
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")


def written(graph, folder, sizes=None):
    decomp.export(graph, folder / "step.c", sizes, style="plain")
    return (folder / "step.c").read_text() + (folder / "step.h").read_text()


def fixed_workspace(graph, folder):
    return int(re.search(r"#define STEP_WORKSPACE_BYTES (\d+)", written(graph, folder))[1])


@pytest.mark.parametrize("type", ["f32[N]", "f32[N, C, H, W]", "f32[8, 16]"])
def test_a_relu6_gradient_is_150_lines_with_its_header(type, tmp_path):
    graph = decomp.trace(lambda x, g: {"dx": ops.hardtanh_grad(x, g, low=0, high=6)}, x=type, g=type)
    text = written(graph, tmp_path)
    assert len(text.splitlines()) <= 150 and max(map(len, text.splitlines())) <= 120
    assert not re.search("pragma|__attribute__|alloc\\(|double", text)
    assert decomp.verify(graph, against=tmp_path / "step.c").ok


def test_a_convolution_and_its_gradients_need_no_workspace(tmp_path):
    def both(x, weight, g):
        geometry = dict(stride=2, padding=1, dilation=(1, 2), groups=2)
        return ops.conv(x, weight, **geometry), *ops.conv_grad(x, weight, g, **geometry)

    graph = decomp.trace(both, x="f32[N, 4, H, W]", weight="f32[6, 2, 3, 2]", g="f32[N, 6, (H + 1)//2, (W + 1)//2]")
    assert fixed_workspace(graph, tmp_path) == 1


def test_temporaries_share_memory(tmp_path):
    """A product needs only the layer before it, and its tanh overwrites it. 3 bytes are for alignment."""

    def layers(x, weight):
        for _ in range(10):
            x = p.tanh(x @ weight)
        return x

    assert fixed_workspace(decomp.trace(layers, x="f32[10, 25]", weight="f32[25, 25]"), tmp_path) == 2 * 1000 + 3


def test_a_fused_multiply_add_cannot_hide_a_maximum(tmp_path):
    """Were `x*x + x` computed twice, a compiler would be free to round it in two ways."""

    def peaks(x):
        y = x * x + x
        return y == p.reduce_max(y, 1)[:, None]

    text = written(decomp.trace(peaks, x="f32[N, C]"), tmp_path)
    assert len(re.findall(r"in_x\[\w+\] \* in_x", text)) == 1


class Everything(torch.nn.Module):
    """What is likely to bring in doubles."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(2, 3, 3, padding=1), torch.nn.LayerNorm(3)

    def forward(self, x):
        x = functional.dropout(functional.gelu(self.conv(x)), 0.25, self.training)
        x = functional.interpolate(functional.max_pool2d(x, 2), scale_factor=1.37, mode="bilinear")
        x = self.norm(x.flatten(2).mT) / math.sqrt(3) * x.shape[2] ** -0.5
        ramp = torch.linspace(0, 1, x.shape[1])[:, None] + torch.arange(0, 0.3, 0.1)
        return ((x.abs() + 1) ** 1.7 * ramp + (x * 3).long()).mean()


@needs_arm
@pytest.mark.parametrize("sizes", [None, sweep({"B": 2, "H": 5, "W": 6})], ids=["dynamic", "fixed"])
def test_an_f32_training_step_links_no_doubles_on_a_cortex_m4(sizes, tmp_path):
    x = torch.randn(2, 2, 5, 6, generator=torch.Generator().manual_seed(0))
    step = decomp.from_torch(Everything(), (x,), [{0: "B", 2: "H", 3: "W"}], backward=True)
    train = decomp.with_optimizer(step, decomp.optim.Adam(lr=lambda step: 1e-3 * 0.99**step), clip_norm=1.0)
    written(train, tmp_path, sizes)
    linking = ["--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections,--entry=step_run", "-lm"]
    run(*CORTEX_M4, *STRICT, "-Os", "step.c", *linking, "-o", "step.elf", cwd=tmp_path)
    symbols = run("arm-none-eabi-nm", tmp_path / "step.elf")
    assert "powf" in symbols and re.findall(r"__aeabi_(?:d\w+|\w+2d)|\w*alloc\w*", symbols) == []
    (loss, *_), (wanted, *_) = load_exported(tmp_path / "step.c")({"x": x.numpy()}), decomp.compile(train, "numpy")(x)
    np.testing.assert_allclose(loss, wanted, rtol=1e-5)


def test_doubles_that_a_program_asks_for_stay(tmp_path):
    """In f32, adding and taking away 2**30 would leave nothing of these."""

    def through_doubles(x):
        steps = p.floor((p.iota(x.shape[0]).astype("f64") + 2**30) - 2**30)
        return ((x.astype("f64") + 2**30) - 2**30).astype("f32"), steps.astype("f32")

    written(decomp.trace(through_doubles, x="f32[N]"), tmp_path)
    assert [each.tolist() for each in load_exported(tmp_path / "step.c")({"x": np.float32([1, 2])})] == [[1, 2], [0, 1]]


def test_doubles_that_follow_from_sizes_stay_where_f32_would_spoil_them(tmp_path):
    def tables(x):
        t = torch.arange(x.shape[0], dtype=torch.float64)
        found = torch.where(t < x.shape[0] * 0.3, t, -t), t.exp() / (1 + t.exp()), (t * 1234.56789).sin()
        return [each.float() for each in (*found, 1 / (1 - 0.99999999 ** (t + 1)), (1 + t * 1e-9) - 1)]

    written(decomp.from_torch(tables, (torch.ones(5),), [{0: "N"}]), tmp_path)
    results = load_exported(tmp_path / "step.c")({"x": np.ones(200, np.float32)})
    np.testing.assert_allclose(results, tables(torch.ones(200)), rtol=1e-6)


@pytest.mark.parametrize("seed", seeds(1, 20))
@pytest.mark.parametrize("make_graph", [every_primitive_graph, sweep(fused_graph), sweep(contracting_graph)])
def test_optimising_draws_no_warnings(make_graph, seed, tmp_path):
    graph = make_graph(seed)
    written(graph, tmp_path, random_sizes(graph, seed) if seed % 2 else None)
    for compiler in COMPILERS[: None if seed else 1]:
        run(*compiler, *STRICT, ("-O2", "-O3", "-Os")[seed % 3], "-c", "step.c", cwd=tmp_path)


def check_piped(graph, seed, folder, compiler, start):
    step, reference = piped(graph, folder, "plain", compiler, start), decomp.compile(graph, "numpy")
    for trial in range(6):
        arrays = random_arrays(graph, random_sizes(graph, f"{seed} {trial}"), trial)
        assert_same(graph, step(**arrays), reference(**arrays))


@pytest.mark.parametrize("seed", seeds(1, 15))
@pytest.mark.parametrize("make_graph", [sweep(every_primitive_graph), sweep(random_graph), fused_graph])
def test_the_sanitizers_find_nothing(make_graph, seed, tmp_path):
    compiler = ["gcc", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    check_piped(make_graph(seed), seed, tmp_path, compiler, lambda dims: ["./piped", *dims])


@pytest.mark.sweep
@needs_arm
@needs_qemu
@pytest.mark.parametrize("seed", range(6))
def test_every_primitive_is_right_on_a_32_bit_arm(seed, tmp_path):
    def emulated(dims):
        board = ["-machine", "integratorcp", "-display", "none", "-monitor", "none", "-serial", "none"]
        semihosting = ",arg=".join(["enable=on", "piped", *dims])
        return ["qemu-system-arm", *board, "-kernel", "piped", "-semihosting-config", semihosting]

    check_piped(every_primitive_graph(seed), seed, tmp_path, [CORTEX_M4[0], "-O1", "--specs=rdimon.specs"], emulated)


@pytest.mark.sweep
@needs_arm
@needs_qemu
def test_the_example_trains_on_a_cortex_m4_as_pytorch_does(tmp_path):
    """`make microcontroller` does the same with dropout, against Trainer."""
    folder = shutil.copytree(ROOT / "examples/microcontroller", tmp_path / "example")
    specification = importlib.util.spec_from_file_location("model", folder / "model.py")
    specification.loader.exec_module(model := importlib.util.module_from_spec(specification))
    model.export(model.training_step(dropout=0), folder)
    run("make", "run", cwd=folder)
    log = (folder / "train.log").read_text()

    torch.manual_seed(0)
    net, expected = model.Net(dropout=0).double(), []
    optimizer = torch.optim.AdamW(net.parameters(), lr=model.LEARNING_RATE)
    for images, labels in map(model.batch, range(model.STEPS)):
        optimizer.zero_grad()
        (loss := net(images.double(), labels)).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        expected.append(loss.item())
    np.testing.assert_allclose(model.losses_in(log), expected, rtol=0, atol=1e-4)
    assert np.mean(expected[-10:]) < expected[0] / 4 and sum(map(torch.numel, net.parameters())) > 3000
    assert sum(map(int, re.search(r"data (\d+), bss (\d+), stack (\d+)", log).groups())) <= 256_000
