"""Inference models, from PyTorch's exporters and from ours, become training steps."""

import copy

import numpy as np
import pytest
import torch

import decomp
from decomp import ops
from primitives.checks import require
from shape_infer import le
from tests.frontends.onnx.exported import export_module
from tests.frontends.onnx.models import run, saved
from tests.models.zoo import ZOO, eager_step
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes
from tests.sweeps import sweep


def weight_in(graph, parameter):
    """The stored inputs that hold a parameter, or its transpose. Exporters rename the matrices that they transpose."""
    array = parameter.detach().numpy()
    for name, stored in graph.stored.items():
        for turn in (np.asarray, np.transpose):
            if turn(stored).size == array.size and np.array_equal(turn(stored).ravel(), array.ravel()):
                yield name, turn
                break


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        *((name, "torchscript") for name in ZOO),
        ("llama", "dynamo"),
        *(sweep(name, "dynamo") for name in ("unet3d", "gpt2", "vit", "bert", "convnext")),
    ],
)
def test_a_model_from_pytorch_has_its_loss_and_gradients_at_other_sizes(name, exporter, tmp_path):
    model, module = ZOO[name], ZOO[name].build().eval()
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        for parameter in module.parameters():  # exporters merge weights that are equal, and drop those that are zero
            parameter += 0.02 * torch.randn_like(parameter)
    # The optimiser would fold ViT's table of positions into two slices, and `weight_in` could not find it.
    example, optimize = model.inputs(**model.traced), name != "vit"
    path = export_module(module, example, model.dynamic, tmp_path / "model.onnx", exporter, optimize=optimize)
    graph = decomp.grad(decomp.load(path))
    step = decomp.compile(graph, backend="numpy")
    for sizes in model.others[1:3]:
        results = step(*(x.numpy() for x in model.inputs(**sizes)))
        expected = eager_step(copy.deepcopy(module).double(), model.inputs(torch.float64, **sizes))
        np.testing.assert_allclose(results[0], expected["loss"], 1e-5)
        largest = max(abs(array).max() for key, array in expected.items() if key.endswith(".grad"))
        for key, parameter in module.named_parameters():
            if parameter.requires_grad:
                parts = [turn(results[f"{each}.grad"]).ravel() for each, turn in weight_in(graph, parameter)]
                wanted = expected[f"{key}.grad"].ravel()
                tolerance = 1e-3 * abs(wanted).max() + 1e-6 * largest
                np.testing.assert_allclose(sum(parts), wanted, 0, tolerance, err_msg=key)


def test_statistics_literals_and_masks_are_not_trained(tmp_path):
    text = """(float[N, 2] x) => (float y)
        <float[2] scale = {1, 2}, float[2] bias = {0, 0}, float[2] mean = {1, 1}, float[2] variance = {4, 4},
         float three = {3}, float[2] mask = {0, -inf}, int64[1] order = {0}>
        { normal = BatchNormalization<epsilon=0.0>(x, scale, bias, mean, variance) tripled = Mul(normal, three)
          masked = Max(tripled, mask) y = ReduceSum<keepdims=0>(masked) }"""
    graph = decomp.grad(decomp.load(saved(tmp_path, text)))
    assert graph.output_names == ("y", "x.grad", "scale.grad", "bias.grad")
    assert [each.tolist() for each in run(graph, [[3, 5]])] == [15, [[1.5, 3]], [3, 6], [3, 3]]


def test_statistics_that_come_from_data_have_a_gradient(tmp_path):
    text = """(float[N, 1] x, float[1] m) => (float y) <float[1] w = {2}, float[1] one = {1}, float[1] four = {4}>
        { mean = Mul(m, w) normal = BatchNormalization<epsilon=0.0>(x, one, one, mean, four)
          y = ReduceSum<keepdims=0>(normal) }"""
    results = run(decomp.grad(decomp.load(saved(tmp_path, text))), [[10]], [3])
    assert [results[name].item() for name in ("y", "m.grad", "w.grad")] == [3, -1, -1.5]


def test_attention_has_pytorchs_gradients_even_where_a_query_sees_nothing(tmp_path):
    text = """(double[B, 2, T, 4] q, double[B, 1, S, 4] k, bool[T, S] mask) => (double y)
        { out = Attention(q, k, k, mask) y = ReduceSumSquare<keepdims=0>(out) }"""
    q, k = (torch.randn(2, *shape, 4, dtype=torch.float64, requires_grad=True) for shape in ((2, 3), (1, 5)))
    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    loss = torch.nn.functional.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True).square().sum()
    graph = decomp.grad(decomp.load(saved(tmp_path, text, opset=23)))
    results = run(graph, *(each.detach().numpy() for each in (q, k, mask)))
    for result, expected in zip(results, (loss.detach(), *torch.autograd.grad(loss, (q, k))), strict=True):
        np.testing.assert_allclose(result, expected.numpy(), atol=1e-12, equal_nan=False)


def test_verify_compares_a_model_with_onnx_runtime(tmp_path):
    text = (
        "(float[N, 2] x) => (float y) <float[2] w = {1, 2}> { p = Mul(x, w) t = Tanh(p) y = ReduceSum<keepdims=0>(t) }"
    )
    report = decomp.verify(decomp.decompose(decomp.grad(decomp.load(saved(tmp_path, text)))))
    assert report.ok, report
    assert "ONNX Runtime" in str(report)


def test_dropout_in_training_mode_draws_from_the_seed(tmp_path):
    text = "(float[N] x) => (float[N] y) <float ratio = {0.25}, bool on = {1}> { y = Dropout(x, ratio, on) }"
    graph, ones = decomp.load(saved(tmp_path, text)), np.ones(4000, np.float32)
    (out,) = run(graph, ones)
    assert np.unique(out).tolist() == pytest.approx([0, 4 / 3])
    assert (out == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert not np.array_equal(out, run(graph, ones, seed=1)[0])


def test_whether_dropout_is_training_may_depend_on_a_size(tmp_path):
    text = """(float[N] x) => (float[N] y) <float ratio = {0.5}, int64 few = {100}>
        { n = Size(x) on = Greater(n, few) y = Dropout(x, ratio, on) }"""
    graph = decomp.load(saved(tmp_path, text))
    assert [np.unique(run(graph, np.ones(n, np.float32))[0]).tolist() for n in (100, 101)] == [[1], [0, 2]]


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [("RandomUniformLike<low=1.0, high=7.0>", 4, 3**0.5), ("RandomNormalLike<mean=1.0, scale=2.0>", 1, 2)],
)
def test_random_numbers_have_their_distribution(op, mean, deviation, tmp_path):
    (out,) = run(decomp.load(saved(tmp_path, f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}")), [0] * 20_000)
    assert (out.mean(), out.std()) == pytest.approx((mean, deviation), abs=0.05)


def reloaded(graph, folder):
    decomp.export(graph, folder / "ours.onnx")
    return decomp.load(folder / "ours.onnx")


@pytest.mark.parametrize("name", ["unet3d", "gpt2", *map(sweep, sorted(ZOO.keys() - {"unet3d", "gpt2"}))])
def test_our_own_training_step_loads_again_with_its_dropout(name, tmp_path):
    model = ZOO[name]
    graph = decomp.from_torch(model.build(0.1), model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
    again = reloaded(graph, tmp_path)
    assert (again.input_names, again.output_names) == (graph.input_names, graph.output_names)
    arrays = [x.numpy() for x in model.inputs(**model.others[2])]
    for result, expected in zip(run(again, *arrays), run(graph, *arrays), strict=True):
        np.testing.assert_allclose(result, expected, 1e-3, 1e-3 * abs(expected).max() + 1e-6)


@pytest.mark.parametrize("seed", [*range(20), *map(sweep, range(20, 200))])
def test_our_own_random_graphs_load_again(seed, tmp_path):
    graph = random_graph(seed)
    again = reloaded(graph, tmp_path)
    for trial in range(3):
        arrays = random_arrays(graph, random_sizes(graph, f"{seed} {trial}"), trial)
        assert_same(graph, run(again, **arrays), run(graph, **arrays))


def test_our_own_sizes_and_requirements_load_again(tmp_path):
    def pairs(x):
        require(le(x.shape[0], 6))
        return ops.amax(x.reshape(-1, 2), axis=1)

    again = reloaded(decomp.trace(pairs, x="f32[2*H]"), tmp_path)
    assert str(again.inputs["x"].type) == "f32[2*H]"
    assert run(again, [1, 2, 4, 3])[0].tolist() == [2, 4]
    with pytest.raises(decomp.ShapeError, match="The graph needs"):
        run(again, [0] * 8)
