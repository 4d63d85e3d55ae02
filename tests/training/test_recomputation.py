"""`fit_memory` meets its limit as C measures it, and changes no result."""

import re
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import decomp
import primitives as p
from decomp import DecompError, ops
from decomp.foreign.runtimes import load_exported
from decomp.runtime.working_memory import working_memory
from tests.models.zoo import ZOO, eager_step
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes
from tests.runtime.native.arenas import bytes_of_each_runner, workspace_bytes
from tests.sweeps import seeds, sweep

#: So large that the threads' scratch is a small part of the memory, on any machine. Nothing is run at this size.
HUGE = {"B": 2**24}
WIDTH = 16


class Stack(nn.Sequential):
    def forward(self, x):
        return super().forward(x).square().mean()


def stack(layers, *after_each, width=WIDTH):
    torch.manual_seed(0)
    return Stack(*(part for _ in range(layers) for part in (nn.Linear(width, width), *after_each)))


def step_of(module, shape=(WIDTH,)):
    return decomp.from_torch(module, (torch.randn(3, *shape),), [{0: "B"}], backward=True)


@cache
def with_dropout():
    """A step, and the same in half of its memory."""
    step = step_of(stack(8, nn.Tanh(), nn.Dropout(0.25)))
    return step, decomp.fit_memory(step, working_memory(step, HUGE) // 2, sizes=HUGE)


def batch(rows):
    return np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)


def least_memory(graph, sizes):
    if working_memory(graph, sizes) == 0:
        return 0
    with pytest.raises(DecompError, match="least working memory") as caught:
        decomp.fit_memory(graph, 0, sizes=sizes)
    return int(re.search(r"(\d+) bytes", str(caught.value))[1])


def smallest(graph, sizes):
    return decomp.fit_memory(graph, least_memory(graph, sizes), sizes=sizes)


def count(op, graph):
    return decomp.decompose(graph).op_counts()[op.name]


def assert_same_bits(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_fitted_step_gives_pytorchs_gradients():
    module = stack(10, nn.GELU())
    fitted = smallest(step_of(module), HUGE)
    expected = eager_step(module.double(), (torch.from_numpy(batch(5)).double(),))
    for name, got in zip(fitted.output_names, decomp.compile(fitted, "numpy")(batch(5))):
        np.testing.assert_allclose(got, expected[name], rtol=1e-3, atol=1e-8, err_msg=name)


def test_the_interface_stays_and_only_primitives_are_used():
    step, fitted = with_dropout()
    for side in ("inputs", "outputs"):
        before, after = ([(name, x.type) for name, x in getattr(graph, side).items()] for graph in (step, fitted))
        assert after == before
    assert (fitted.stored.keys(), fitted.frozen) == (step.stored.keys(), step.frozen)
    assert fitted.op_counts().keys() <= set(p.NAMES)


def test_the_bits_and_the_masks_stay_at_every_size(backend):
    before, after = (decomp.compile(graph, backend) for graph in with_dropout())
    for rows in (0, 1, 300):
        assert_same_bits(after(batch(rows), seed=rows), before(batch(rows), seed=rows))


def test_the_limit_holds_for_compile_trainer_and_the_c_export(tmp_path):
    train = decomp.with_optimizer(with_dropout()[0], decomp.optim.SGD(lr=0.1, momentum=0.9), clip_norm=1.0)
    limit = min(bytes_of_each_runner(train, HUGE)) // 2
    fitted = decomp.fit_memory(train, limit, sizes=HUGE)
    assert max(*bytes_of_each_runner(fitted, HUGE), workspace_bytes(fitted, tmp_path, HUGE)) <= limit
    before, after = decomp.Trainer(train), decomp.Trainer(fitted)
    for rows in (4, 9, 2):
        assert_same_bits(after(batch(rows)), before(batch(rows)))
    assert_same_bits(after.state.values(), before.state.values())


def test_the_saving_survives_a_file_and_an_optimizer(tmp_path):
    step, fitted = with_dropout()
    decomp.save(fitted, tmp_path / "fitted.dg")
    assert working_memory(decomp.load(tmp_path / "fitted.dg"), HUGE) == working_memory(fitted, HUGE)
    assert working_memory(decomp.with_optimizer(fitted, decomp.optim.Adam()), HUGE) < 0.6 * working_memory(step, HUGE)


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", sweep(".c")])
def test_a_fitted_step_exports(suffix, tmp_path):
    step, fitted = with_dropout()
    decomp.export(fitted, tmp_path / f"step{suffix}")
    results = load_exported(tmp_path / f"step{suffix}")({step.input_names[0]: batch(7), **step.stored})
    for got, wanted in zip(results, decomp.compile(step, "numpy")(batch(7)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-7)


def test_second_derivatives_stay():
    step, _ = with_dropout()
    penalty = decomp.trace(lambda x: p.reduce_sum(step(x)["0.weight.grad"] ** 2), x=f"f32[B, {WIDTH}]")
    fitted = smallest(penalty, HUGE)
    assert count(p.matmul, fitted) > count(p.matmul, penalty)
    before, after = (decomp.compile(decomp.grad(graph), "numpy")(batch(6)) for graph in (penalty, fitted))
    for got, wanted in zip(after, before, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def test_a_graph_that_fits_is_returned_as_it_is():
    step, _ = with_dropout()
    assert decomp.fit_memory(step, working_memory(step, HUGE), sizes=HUGE) is step


def test_the_least_in_the_error_is_the_least_that_succeeds():
    step, _ = with_dropout()
    least = least_memory(step, HUGE)
    assert working_memory(decomp.fit_memory(step, least, sizes=HUGE), HUGE) == least
    with pytest.raises(DecompError, match=f" {least} bytes"):
        decomp.fit_memory(step, least - 1, sizes=HUGE)


@pytest.mark.parametrize(
    ("layer", "shape", "op"),
    [
        (lambda: (nn.Linear(256, 256), nn.ReLU()), (256,), p.matmul),
        (lambda: (nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()), (32, 32, 32), p.convolve),
    ],
    ids=["linear", "convolutional"],
)
def test_twenty_layers_fit_in_two_fifths_with_less_than_one_more_forward_pass(layer, shape, op):
    step = step_of(Stack(*(part for _ in range(20) for part in layer())), shape)
    fitted = decomp.fit_memory(step, 0.4 * working_memory(step, HUGE), sizes=HUGE)
    assert count(op, step) < count(op, fitted) < count(op, step) + 20


def test_cheap_values_are_recomputed_before_products():
    step = step_of(stack(8, nn.GELU(), width=512), shape=(512,))
    fitted = decomp.fit_memory(step, 0.6 * working_memory(step, HUGE), sizes=HUGE)
    assert count(p.erf, fitted) > count(p.erf, step)
    assert count(p.matmul, fitted) == count(p.matmul, step)


def test_a_better_order_needs_no_recomputation():
    def sums_at_the_end(x, w):
        products = [(x + shift) @ w for shift in range(8)]
        return [p.reduce_max(each) for each in products]

    graph = decomp.trace(sums_at_the_end, x="f32[B, 4]", w="f32[4, 64]")
    one_product = HUGE["B"] * 64 * 4
    assert count(p.matmul, decomp.fit_memory(graph, 1.5 * one_product, sizes=HUGE)) == 8


def test_a_maximum_is_compared_only_with_the_values_that_it_came_from():
    def loss(x, w):
        total = 0
        for _ in range(6):
            x = p.tanh(x @ w)
            total += p.reduce_sum(ops.amax(x, axis=1) ** 2)
        return total

    def behind_views(value):
        while value.node.op in (p.reshape, p.broadcast, p.slice):
            value = value.node.operands[0]
        return value

    step = decomp.grad(decomp.trace(loss, x="f32[B, 64]", w="f32[64, 64]"))
    fitted = decomp.fit_memory(step, 0.75 * working_memory(step, HUGE), sizes=HUGE)
    assert count(p.tanh, fitted) > 6
    compared = [[*map(behind_views, node.operands)] for node in fitted.nodes if node.op is p.equal]
    maxima = [(x, peak.node) for x, peak in compared if x.node.op is p.tanh and peak.node.op is p.reduce_max]
    assert len(maxima) >= 6
    assert all(behind_views(peak.operands[0]) is x for x, peak in maxima)


@pytest.mark.parametrize("limit", [-1, float("nan"), "1 GB", None, True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(DecompError, match="limit should be a number of bytes"):
        decomp.fit_memory(with_dropout()[0], limit, sizes=HUGE)


def test_a_missing_size_is_refused():
    with pytest.raises(DecompError, match="none is given for B"):
        decomp.fit_memory(with_dropout()[0], 10**9, sizes={})


@pytest.mark.parametrize("seed", seeds(8, 200))
def test_a_random_graph_stays_equal_in_its_least_memory(seed):
    graph = random_graph(seed, steps=25)
    fitted = smallest(graph, {"A": 40, "B": 50, "C": 30, "U": 1})
    arrays = random_arrays(graph, random_sizes(graph, seed), seed)
    assert_same(graph, decomp.compile(fitted, "numpy")(**arrays), decomp.compile(graph, "numpy")(**arrays))


@pytest.mark.parametrize("name", [name if name == "llama" else sweep(name) for name in ZOO])
def test_a_real_model_keeps_its_bits_in_its_least_memory(name):
    model = ZOO[name]
    step = decomp.from_torch(model.build(0.1), model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
    sizes = model.others[0] | {"B": 2**14}
    fitted = smallest(step, sizes)
    assert working_memory(fitted, sizes) < working_memory(step, sizes)
    arrays = [tensor.numpy() for tensor in model.inputs(**model.others[2])]
    assert_same_bits(decomp.compile(fitted, "numpy")(*arrays), decomp.compile(step, "numpy")(*arrays))
