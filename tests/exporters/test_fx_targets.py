"""`to_torch(target=...)`: a kept op is ATen's own, and gives our results."""

import pickle

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from decomp.exporters.fx.kept import KEPT
from decomp.verification.examples import examples_of, in_dtype
from decomp.verification.executors import Trial, check_executor
from decomp.verification.inputs.sampler import Effort
from decomp.verification.inputs.values import NONFINITE
from decomp.verification.round_trips import round_trip_of_example
from primitives import DType
from shape_infer import evaluate
from tests.exporters.routes import exported
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import some_as_sweeps, sweep

IMAGES = dict(x="f32[N, 2, H, W]", weight="f32[4, 2, 2, 3]", bias="f32[4]")
HEADS = dict(query="f32[B, 4, L, 3]", key="f32[B, 2, S, 3]", value="f32[B, 2, S, 3]")
FURTHER_EXAMPLES = {
    "conv": [dict(IMAGES, padding="same", stride=2), dict(IMAGES, padding=((0, 2), (1, 1)), dilation=(2, 1))],
    "attention": [dict(HEADS, mask="f32[S]"), dict(HEADS, mask="bool[L, S]"), dict(HEADS, causal=True)],
    "max_pool": [dict(x="f32[N, 2, H, W]", kernel_size=(3, 2), stride=(2, 3), padding=1, ceil_mode=True)],
    "avg_pool": [dict(x="f32[N, 2, H, W]", kernel_size=3, padding=1, ceil_mode=True, count_include_pad=False)],
}
#: The manual lists how ATen's kernels for these treat NaN and infinity.
DEPARTING = "attention", "gelu"


def calls_in(module):
    return {node.target.__name__.split(".")[0] for node in module.graph.nodes if node.op == "call_function"}


@pytest.mark.parametrize("dtype", [DType.F32, sweep(DType.F64)], ids=str)
@pytest.mark.parametrize("name", some_as_sweeps([op.name for op in KEPT if not op.forward], ["conv", "attention"]))
def test_each_op_and_its_gradient_give_our_results_in_aten(name, dtype):
    op, kept = getattr(ops, name), set()
    for example in [*examples_of(op), *FURTHER_EXAMPLES.get(name, ())]:
        graph = round_trip_of_example(op, in_dtype(example, dtype)).graph
        kept |= decomp.decompose(graph, target="aten").op_counts().keys()
        trial = Trial.of(graph, 0, Effort(cost=1_000_000, at_most=20))
        cases = [
            case
            for case in trial.cases
            if all(size or size_name in ("N", "B") for size_name, size in case.sizes.items())
            and not (name in DEPARTING and case.style in NONFINITE)
        ]
        found = check_executor(trial._replace(cases=cases), "aten", "ATen", exported(graph, "aten", None))
        assert found.status == "passed", found.failure
    assert {name, f"{name}_grad"} & {each.name for each in KEPT} <= kept


def block(x, weight, bias):
    hidden = ops.max_pool(ops.relu(ops.conv(x, weight, bias, padding="same")), kernel_size=2)
    tokens = ops.layer_norm(ops.batch_norm(hidden)[0])[0]
    return ops.sum(ops.gelu(ops.attention(tokens, tokens * 2, tokens + 1, causal=True)) ** 2)


BLOCK = decomp.grad(decomp.trace(block, **IMAGES))


def expect_block(module, *shapes):
    for shape in shapes:
        tensors = torch.randn(shape), torch.randn(4, 2, 2, 3), torch.randn(4)
        expected = decomp.compile(BLOCK, "numpy")(*(each.numpy() for each in tensors))
        for result, wanted in zip(module(*tensors), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=2e-5 * expected[0])


def test_only_the_ops_that_a_target_keeps_are_whole():
    whole = {"convolution_backward", "scaled_dot_product_attention", "scaled_dot_product_attention_backward"}
    module = decomp.to_torch(BLOCK, target="aten")
    assert whole <= calls_in(module) and not whole & calls_in(decomp.to_torch(BLOCK))
    assert whole & calls_in(decomp.to_torch(BLOCK, target=p.NAMES | {"conv_grad"})) == {"convolution_backward"}
    expect_block(pickle.loads(pickle.dumps(module)), (2, 2, 7, 10))
    with torch.inference_mode():
        expect_block(module, (3, 2, 9, 6))


@pytest.mark.parametrize("backend", [sweep("aot_eager"), sweep("inductor")])
def test_pytorch_compiles_the_kept_ops_as_one_graph_at_dynamic_sizes(backend):
    module = torch.compile(decomp.to_torch(BLOCK, target="aten"), backend=backend, dynamic=True, fullgraph=True)
    expect_block(module, (5, 2, 7, 10), (3, 2, 9, 12))


@pytest.mark.sweep
def test_pytorch_exports_the_kept_ops():
    example = torch.randn(3, 2, 8, 10), torch.randn(4, 2, 2, 3), torch.randn(4)
    program = torch.export.export(decomp.to_torch(BLOCK, target="aten"), example)
    expect_block(program.module(), (3, 2, 8, 10))


def test_a_kept_op_that_aten_lacks_is_decomposed():
    @decomp.op
    def doubled_softmax(x):
        return 2 * ops.softmax(x)

    def function(x):
        return doubled_softmax(x), ops.conv(x, x, padding=((-1, 2),))

    target = decomp.Target("npu", [*p.NAMES, doubled_softmax, "conv"], layout="channels_last", index_dtype="i32")
    doubled, convolved = decomp.to_torch(decomp.trace(function, x="f32[1, 1, 2]"), target=target)(torch.ones(1, 1, 2))
    assert doubled.tolist() == [[[1, 1]]] and convolved.tolist() == [[[1, 0]]]


def test_attention_with_dropout_keeps_our_masks():
    graph = decomp.trace(lambda x, seed: ops.attention(x, x, x, seed=seed, dropout=0.5), x="f32[L, 3]", seed="i64[]")
    x, seed = torch.randn(6, 3), torch.tensor(7)
    (result,) = decomp.to_torch(graph, target="aten")(x, seed)
    np.testing.assert_allclose(result, decomp.compile(graph, "numpy")(x.numpy(), seed.numpy())[0], atol=1e-5)


def test_no_channels_are_refused_since_aten_would_drop_the_filters():
    graph = decomp.trace(lambda x, weight: ops.conv(x, weight), x="f32[N, C, L]", weight="f32[2, C, 1]")
    with pytest.raises(RuntimeError, match="ATen's conv needs C >= 1"):
        decomp.to_torch(graph, target="aten")(torch.ones(1, 0, 3), torch.ones(2, 0, 1))


@pytest.mark.parametrize("name", list(map(sweep, ZOO)))
def test_a_training_step_in_atens_ops_matches_eager(name):
    model = ZOO[name]
    module = model.build()
    step = decomp.from_torch(module, model.inputs(**model.traced), model.dynamic, backward=True)
    results = decomp.to_torch(step, target="aten")(*model.inputs(**model.others[0]))
    expected = eager_step(module.double(), model.inputs(torch.float64, **model.others[0]))
    largest = max(np.abs(expected[key]).max() for key in step.outputs if key.endswith(".grad"))
    for key, result in zip(step.outputs, results, strict=True):
        np.testing.assert_allclose(result, expected[key], rtol=1e-3, atol=1e-3 * largest, err_msg=key)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [op.name for op in KEPT if not op.forward])
def test_the_strides_of_the_inputs_do_not_matter(name):
    op = getattr(ops, name)
    for example in [examples_of(op)[0], *FURTHER_EXAMPLES.get(name, ())]:
        graph = round_trip_of_example(op, example).graph
        module, sizes = decomp.to_torch(graph, target="aten"), dict.fromkeys(graph.size_names, 7) | {"K": 2}
        shapes = [[evaluate(size, sizes) for size in x.shape] for x in graph.inputs.values()]
        tensors = [torch.rand(*reversed(shape), 2)[..., 0].permute(*reversed(range(len(shape)))) for shape in shapes]
        tensors = [x > 0.3 if value.dtype == "bool" else x for x, value in zip(tensors, graph.inputs.values())]
        expected = decomp.compile(graph, "numpy")(*(x.numpy() for x in tensors))
        for result, wanted in zip(module(*tensors), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
