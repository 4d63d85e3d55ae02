"""Random loops, branches and sizes from data give one answer on every route, and PyTorch's gradients."""

import pickle

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp.foreign.runtimes import load_exported
from primitives.replay import fix_sizes
from tests.random_control import control_graph, smooth_program
from tests.random_graphs import assert_same, random_arrays, random_sizes
from tests.sweeps import seeds


def natively(graph, folder):
    return decomp.compile(graph, "native", threads=2)


def saved_and_loaded(graph, folder):
    decomp.save(graph, folder / "graph.dg")
    loaded = decomp.load(folder / "graph.dg")
    assert str(loaded) == str(graph)
    return decomp.compile(loaded, "numpy")


def decomposed_and_pickled(graph, folder):
    lowered = decomp.decompose(graph)
    loaded = pickle.loads(pickle.dumps(lowered))
    assert str(loaded) == str(lowered)
    return decomp.compile(loaded, "numpy")


def in_onnx_runtime(graph, folder):
    decomp.export(graph, folder / "graph.onnx")
    run = load_exported(folder / "graph.onnx")
    return lambda **arrays: run(arrays)


ROUTES = [natively, saved_and_loaded, decomposed_and_pickled, in_onnx_runtime]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", seeds(2, 60))
def test_every_route_agrees_with_the_numpy_executor(route, seed, tmp_path):
    graph = control_graph(seed)
    run, reference = route(graph, tmp_path), decomp.compile(graph, "numpy")
    for trial in range(4):
        arrays = random_arrays(graph, random_sizes(graph, f"{seed} {trial}", (0, 1, 2, 3, 4)), trial)
        assert_same(graph, run(**arrays), reference(**arrays))


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_at_fixed_sizes_the_forty_primitives_give_the_same(seed):
    graph = control_graph(seed, forms=("scan", "cond"), depth=2)
    for trial in range(2):
        sizes = random_sizes(graph, f"{seed} {trial}", (0, 1, 2, 3))
        unrolled = decomp.decompose(fix_sizes(graph, sizes), target=p.NAMES)
        arrays = random_arrays(graph, sizes, trial)
        assert_same(graph, decomp.compile(unrolled, "numpy")(**arrays), decomp.compile(graph, "numpy")(**arrays))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", seeds(1, 40))
def test_every_route_has_pytorchs_gradients(route, seed, tmp_path):
    graph, in_torch = smooth_program(seed)
    run, rng = route(decomp.grad(graph), tmp_path), np.random.default_rng(seed)
    for length, width in [(0, 2), (1, 1), (1, 3), (3, 4), (2, 0)]:
        arrays = dict(x=rng.normal(size=width), w=rng.normal(size=width), rows=rng.normal(size=(length, width)))
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays.values()]
        loss = in_torch(*tensors)
        expected = [loss, *torch.autograd.grad(loss, tensors, materialize_grads=True)]
        for ours, theirs in zip(run(**arrays), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-9, atol=1e-11)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_the_verifier_raises_no_false_alarm(seed):
    report = decomp.verify(decomp.grad(smooth_program(seed)[0]), seed=seed)
    assert report.ok, str(report)
