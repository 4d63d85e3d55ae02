"""Files of version 1 open in every release. Never rewrite those in version1/: fix the code that refuses them."""

import ast
import pickle
from math import inf, nan
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import decomp
import primitives
from decomp.decomposition.registry import find_op
from primitives.ir.node import Origin

FOLDER = Path(__file__).with_name("version1")


def test_a_saved_training_step_gives_pytorchs_loss_and_gradients():
    x = torch.cos(torch.arange(28.0, dtype=torch.float64)).reshape(2, 2, 7).requires_grad_()
    weight = torch.sin(torch.arange(18.0, dtype=torch.float64)).reshape(3, 2, 3).requires_grad_()
    slope = torch.tensor([0.25, -0.5, 2], dtype=torch.float64, requires_grad=True)
    features = F.interpolate(F.prelu(F.conv1d(x, weight, stride=2, padding=1), slope), 14, mode="linear")
    loss = features.tanh().asinh().amax(1).sum() * 1.5
    expected = [loss, torch.arange(70), *torch.autograd.grad(loss, [x, weight, slope])]

    results = decomp.compile(decomp.load(FOLDER / "saved.dg"), "numpy")(x.detach().numpy())

    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted.detach(), rtol=1e-12, atol=1e-14)


def test_a_saved_training_step_keeps_what_it_says_of_itself():
    graph = decomp.load(FOLDER / "saved.dg")
    assert graph.input_names == ("x", "conv.weight", "傾き", "scale")
    assert graph.frozen == {"scale"}
    assert graph.provenance.gradients[-1] == ("傾き.grad", "loss", "傾き")
    assert graph.nodes[0].origin == Origin("aten.convolution", "encoder.conv", (), 0)
    assert "(L + 1)//2 >= 1" in [str(requirement.condition) for requirement in graph.requirements]


def test_a_typed_file_of_every_primitive_gives_the_results_worked_out_on_paper():
    graph = decomp.load(FOLDER / "typed.dg")
    assert graph.op_counts().keys() >= primitives.NAMES
    results = decomp.compile(graph, "numpy")([[1, 2], [3, 5]])
    expected = {
        "chosen": [[-inf, 1], [3, 11]],
        "wide": [[1, -0.0], [1, -0.0]],
        "joined": [nan, 5, 2, 1, -0.0],
        "sums": [4, 7],
        "largest": 5,
        "running": [1, 3, 6, 11],
        "products": [1, 2, 6, 30],
        "scattered": [10, 4],
        "folded": [1, 4, 6, 5],
        "gram": [[10, 17], [17, 29]],
        "steps": [[[-1, -1]]],
        "positions": [0, 1],
        "as u8": 1,
        "below_one": [True, True],
        "normalized": [[0, 1], [0, 1]],
    }
    np.testing.assert_equal({name: result.tolist() for name, result in zip(graph.outputs, results)}, expected)


def parameters_of(declaration):
    """The positional and the keyword-only parameters, each with its default's text, or None."""
    found = ast.parse(f"def {declaration}: ...").body[0].args
    names = [each.arg for each in found.posonlyargs + found.args]
    defaults = [None] * (len(names) - len(found.defaults)) + list(map(ast.unparse, found.defaults))
    positional = [*zip(names, defaults), *([("*", None)] if found.vararg else [])]
    return positional, {each.arg: text and ast.unparse(text) for each, text in zip(found.kwonlyargs, found.kw_defaults)}


def test_every_op_that_a_file_may_hold_keeps_its_parameters_and_defaults():
    """A file leaves out an attribute that is at its default, so changing one would change the file's meaning."""
    for line in (FOLDER / "ops.txt").read_text().splitlines():
        op = find_op(line.partition("(")[0])
        (positional, keywords), (now_positional, now_keywords) = map(parameters_of, [line, f"f({op.parameter_list()})"])
        assert now_positional[: len(positional)] == positional and now_keywords.items() >= keywords.items(), line
        added = now_positional[len(positional) :] + list(now_keywords.items() - keywords.items())
        assert all(default is not None for _, default in added), line


def test_a_pickled_graph_opens():
    graph = pickle.loads((FOLDER / "graph.pickle").read_bytes())
    assert decomp.compile(graph, "numpy")([-1.0, 3.0])[0].tolist() == [0, 6]
