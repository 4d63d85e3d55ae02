"""Exported C on a 64-bit ARM in QEMU, where vectors are NEON's, `char` is unsigned and compilers fuse `a*b + c`.

Most of the checks are the native backend's own. Here they get an emulated export in that backend's place.
"""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import decomp
from decomp.foreign.torch_arrays import to_array
from tests.codegen.test_tiling import (
    ATTENTIONS,
    assert_is_pytorchs,
    attention_step,
    heads,
    small_blocks,  # noqa: F401  (a fixture)
    tiled,
)
from tests.exporters.c.support import piped
from tests.exporters.c.test_models import check_training_step
from tests.exporters.test_training import batches, classifier_step
from tests.random_graphs import every_primitive_graph
from tests.runtime.native import control_graphs
from tests.runtime.native.support import check_against_reference, fused_graph, run
from tests.runtime.native.test_contract import HERE, STRICT, build_contract_check
from tests.runtime.native.test_corners import check_sorts, check_transposes
from tests.runtime.native.test_maths import check_accuracy, check_narrow_floats, check_powers

pytestmark = pytest.mark.aarch64

COMPILERS = {"gcc": ("aarch64-linux-gnu-gcc", "-static"), "clang": ("clang", "--target=aarch64-linux-gnu", "-static")}
#: With no `-std`, as a user builds: gcc then fuses wherever the file lets it.
FLAGS = ("-O2", "-Wall", "-Wextra", "-pedantic", "-Werror")
EMULATOR = "qemu-aarch64"


@pytest.fixture(params=COMPILERS)
def compiler(request):
    return COMPILERS[request.param]


@pytest.fixture(params=["fast", "plain"])
def style(request):
    return request.param


@pytest.fixture
def on_arm(compiler, style, tmp_path, monkeypatch):
    """Compiles a graph for the emulator. During the test, so does `decomp.compile(graph, "native")`."""
    compile_here = decomp.compile

    def emulated(graph):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        return piped(graph, folder, style, [*compiler, *FLAGS], lambda dims: [EMULATOR, "./piped", *dims])

    def compile(graph, backend, threads=None):
        return emulated(graph) if backend == "native" else compile_here(graph, backend)

    monkeypatch.setattr(decomp, "compile", compile)
    return emulated


def test_every_primitive_matches_the_reference(on_arm):
    check_against_reference(every_primitive_graph(0), 0)
    check_against_reference(fused_graph(1000), 0)


def test_the_maths_is_accurate_and_follows_c_at_special_values(on_arm):
    check_accuracy(step=40009)
    check_narrow_floats()


@pytest.mark.parametrize("style", ["fast"])
def test_powers_are_accurate(on_arm):
    """The plain style calls `powf`, whose accuracy is the C library's affair."""
    check_powers()


def test_sorts_and_selections_are_stable_with_nan_last(on_arm):
    check_sorts("f32")


@pytest.mark.parametrize("style", ["fast"])
def test_transposes_in_tiles_are_exact(on_arm):
    check_transposes()


@pytest.mark.parametrize("style", ["fast"])
def test_a_product_is_not_fused_into_a_sum(on_arm):
    """(1 + 2^-12)^2 rounds to 1 + 2^-11, so only a fused multiply-add leaves a remainder."""
    rest = on_arm(decomp.trace(lambda x, y: x * x - y, x="f32[N]", y="f32[N]"))
    assert not rest(np.full(9, 1 + 2**-12), np.full(9, 1 + 2**-11))[0].any()


def test_products_and_convolutions_match_pytorch_in_each_float(on_arm):
    """A product in f16 or bf16 is within one rounding of the exact one, since its sum is in f32."""

    def contractions(a, b, x, weight):
        wide = [F.conv2d(x, weight, padding=1), F.conv2d(x, weight, stride=2), a.double() @ b.double()]
        return a @ b, *wide, a.half() @ b.half(), a.bfloat16() @ b.bfloat16()

    def operands(rows, side):
        """Every dtype holds these exactly."""
        shapes = (rows, 70), (70, 45), (2, 32, side, side + 1), (32, 32, 3, 3)
        return [torch.randint(-100, 100, shape) / 64 for shape in shapes]

    torch.manual_seed(0)
    step = on_arm(decomp.from_torch(contractions, operands(5, 6), [{0: "N"}, {}, {2: "H", 3: "W"}, {}]))
    for sizes in (1, 3), (3, 8), (67, 24):
        a, b, x, weight = tensors = operands(*sizes)
        exact = contractions(a.double(), b.double(), x.double(), weight.double())
        for got, wanted in zip(step(*map(to_array, tensors)), exact, strict=True):
            rounding = torch.finfo(wanted.dtype).eps
            np.testing.assert_allclose(got.astype(np.float64), wanted.double(), rtol=rounding, atol=1e-4)


def test_loops_and_branches_match_the_reference(on_arm):
    for make_graph in control_graphs.recurrence, control_graphs.nests:
        control_graphs.check_against_numpy(make_graph, on_arm)


@pytest.mark.parametrize("style", ["fast"])
@pytest.mark.usefixtures("small_blocks")
def test_causal_attention_in_tiles_matches_pytorch(on_arm):
    loss, step = attention_step(ATTENTIONS["causal"][0])
    graph = tiled(step, dict(B=2, T=8, S=8))
    assert "scan" in graph.op_counts()
    emulated = on_arm(graph)
    for sizes in (2, 8, 8), (1, 7, 4), (3, 2, 9):
        assert_is_pytorchs(emulated, loss, heads(*sizes))


def test_a_training_step_of_gpt2_matches_pytorch(on_arm):
    def prepare(graph):
        step = on_arm(graph)
        return lambda arrays: step(**arrays)

    check_training_step("gpt2", prepare)


def test_a_net_with_batch_norm_and_dropout_trains_as_in_numpy(on_arm):
    train = decomp.with_optimizer(classifier_step(), decomp.optim.AdamW(lr=0.05), clip_norm=1.0)
    step, reference, state = on_arm(train), decomp.Trainer(train, "numpy"), {}
    for batch in batches(*[32, 19] * 5):
        results = dict(zip(train.outputs, step(**batch, **state)))
        state = {name: results[f"{name}.new"] for name in reference.state}
        assert results["loss"] == pytest.approx(reference(**batch)["loss"], rel=1e-4)


def test_each_strategy_of_the_contraction_matches_plain_loops_at_any_thread_count(compiler, tmp_path):
    """An export starts no threads, but the native backend runs this code on several. "filter" is for Winograd."""
    program = build_contract_check(tmp_path, *compiler)
    for check, cases in {"values": "300", "threads": "100", "filter": "10"}.items():
        assert run(EMULATOR, program, check, cases) == "ok\n"


def test_the_thread_pool_runs_each_piece_once(compiler, tmp_path):
    run(*compiler, *STRICT, HERE / "pool_check.c", "-pthread", "-o", tmp_path / "pool_check")
    for check in "coverage", "callers", "nesting":
        assert run(EMULATOR, tmp_path / "pool_check", check) == "ok\n"
