"""Whole training steps within a chip's limits, against eager PyTorch."""

import functools
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from tests.decomposition.limits.chips import INDEXING, npu, rules_in, runner, tensors_in
from tests.models.architectures import ARCHITECTURES
from tests.models.test_training import assert_steps_match
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import some_as_sweeps

TARGETS = Path(__file__).parents[3] / "examples/targets"
#: The volumes of `unet3d` have five axes.
MODELS = {name: model for name, model in (ZOO | ARCHITECTURES).items() if name != "unet3d"}


@functools.cache
def captured(name, is_dynamic=True):
    model, module = MODELS[name], MODELS[name].build()
    dynamic = model.dynamic if is_dynamic else None
    return module, decomp.from_torch(module, model.inputs(**model.traced), dynamic, backward=True)


def gradient_error(ours, eager):
    a, b = (np.concatenate([np.ravel(each[key]) for key in eager if key.endswith(".grad")]) for each in (ours, eager))
    return np.linalg.norm(a - b) / np.linalg.norm(b)


@pytest.mark.parametrize("name", some_as_sweeps(MODELS, ("resnet", "gpt2")))
def test_a_step_has_four_axes_i32_and_no_indexing_and_is_eagers(name):
    module, step = captured(name)
    low = decomp.decompose(step, target=npu(layout="channels_last"))
    assert low.op_counts().keys() <= p.NAMES - INDEXING
    assert all(x.ndim <= 4 and x.dtype != "i64" for x in [*tensors_in(low), *low.inputs.values()])
    run = runner(low)

    def widened(*arrays):
        return [x.astype("i8") if x.dtype == "i4" else x for x in run(*arrays)]

    assert_steps_match(MODELS[name], module, widened, torch.float32, 1e-4)


def test_a_channels_last_resnet_transposes_no_image_but_its_input():
    _, step = captured("resnet")
    for ops in (p.NAMES - INDEXING, p.NAMES, p.NAMES | {"conv", "conv_grad", "max_pool", "batch_norm", "relu"}):
        low = decomp.decompose(step, target=decomp.Target("nhwc", ops, layout="channels_last"))
        transposed = [node.inputs[0] for node in low.nodes if node.op is p.transpose]
        assert [x for x in transposed if x.ndim > 2 and "B" in str(x.shape)] == [low.inputs[low.input_names[0]]]
        assert all(node.attrs["channels_last"] for node in low.nodes if node.op.name.startswith("conv"))


def test_max_pooling_compares_each_winner_only_with_its_own_window():
    low = decomp.decompose(captured("resnet")[1], target=npu())
    assert "max_pool_grad_by_windows" in rules_in(low) and "scatter_by_comparing" not in rules_in(low)


@pytest.mark.parametrize("dtype", ["f16", pytest.param("bf16", marks=pytest.mark.sweep)])
def test_a_resnet_in_half_precision_is_as_exact_as_pytorchs_autocast(dtype):
    module, step = captured("resnet")
    low = decomp.decompose(step, target=npu(layout="channels_last", compute_dtype=dtype))
    assert {node.output.dtype for node in low.nodes if node.op.name in ("convolve", "matmul")} == {p.DType.of(dtype)}
    assert all(node.output.dtype != dtype for node in low.nodes if node.op is p.reduce_sum)
    ours, theirs = [], []
    for sizes in ZOO["resnet"].others:
        inputs = ZOO["resnet"].inputs(**sizes)
        expected = eager_step(module, inputs)
        with torch.autocast("cpu", {"f16": torch.float16, "bf16": torch.bfloat16}[dtype]):
            loss = module(*inputs)
        gradients = torch.autograd.grad(loss, list(module.parameters()))
        autocast = {f"{name}.grad": x.numpy() for (name, _), x in zip(module.named_parameters(), gradients)}
        ours.append(gradient_error(runner(low)(*inputs), expected))
        theirs.append(gradient_error(autocast, expected))
    assert np.mean(ours) < 1.5 * np.mean(theirs)


def test_dropout_and_adam_follow_the_graph_without_limits():
    model = ZOO["gpt2"]
    inputs = model.inputs(**model.traced)
    step = decomp.from_torch(model.build(dropout=0.1), inputs, backward=True)
    train = decomp.with_optimizer(step, decomp.optim.Adam(lr=0.01))
    narrow, plain = decomp.Trainer(decomp.decompose(train, target=npu()), "numpy"), decomp.Trainer(train, "numpy")
    for _ in range(3):
        loss = narrow(*(x.numpy().astype("i4") for x in inputs))["loss"]
        assert loss == pytest.approx(plain(*(x.numpy() for x in inputs))["loss"], rel=1e-4)


def test_a_lowered_step_is_saved_pickled_lowered_again_and_verified(tmp_path):
    def loss(x, weight, labels):
        hidden = decomp.ops.max_pool(decomp.ops.conv(x, weight, stride=2), kernel_size=2)
        return decomp.ops.cross_entropy(decomp.ops.mean(hidden, axis=(2, 3)), labels)

    step = decomp.grad(decomp.trace(loss, x="f32[N, 2, H, 8]", weight="f32[3, 2, 3, 3]", labels="i64[N]"))
    target = npu(layout="channels_last", compute_dtype="f16")
    low = decomp.decompose(step, target=target)
    decomp.save(low, tmp_path / "low.dg")
    assert "channels_last=true" in str(low).lower() and "index_dtype=i32" in str(low)
    for again in (decomp.load(tmp_path / "low.dg"), pickle.loads(pickle.dumps(low))):
        assert [(node.op, node.attrs.key) for node in again.nodes] == [(node.op, node.attrs.key) for node in low.nodes]
    assert decomp.decompose(low, target=target).op_counts() == low.op_counts()
    assert not any("channels_last" in node.attrs for node in decomp.decompose(low).nodes)
    assert decomp.verify(low, backend="numpy").ok
    assert decomp.verify(low, against=tmp_path / "low.dg", backend="numpy").ok


@pytest.mark.parametrize("name", some_as_sweeps(("resnet", "mobilenetv2", "gpt2", "llama"), ("resnet",)))
@pytest.mark.parametrize("file", ["tosa.py", "webnn.toml"])
def test_a_training_step_meets_each_example_target(file, name):
    target = runpy.run_path(TARGETS / file)["TOSA"] if file == "tosa.py" else decomp.Target.of(TARGETS / file)
    _, step = captured(name, is_dynamic=False)
    low = decomp.decompose(step, target=target)
    assert all(map(target.accepts, low.nodes))
    assert low.op_counts().keys().isdisjoint({"iota", "dim", "convolve", "scatter_add", "window", "fold"})
    inputs = MODELS[name].inputs(**MODELS[name].traced)
    expected = eager_step(MODELS[name].build().double(), MODELS[name].inputs(torch.float64, **MODELS[name].traced))
    assert gradient_error(runner(low)(*inputs), expected) < 1e-4
