"""Programs that PyTorch has captured already: `ExportedProgram`s, `.pt2` files and FX graphs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx

import decomp
from decomp.frontends.torch import from_fx
from tests.frontends.torch.compare import assert_close, eager, randn, run, with_gradients
from tests.models.zoo import eager_step


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 2, 3, padding=1).double(), nn.BatchNorm1d(2).double()
        self.again = self.conv
        self.scale = torch.tensor([[1.5], [0.5]])

    def forward(self, x):
        with torch.no_grad():
            centre = x.mean()
        hidden = F.interpolate(self.norm(self.conv(x - centre)).relu_(), scale_factor=2, mode="linear")
        return (self.again(hidden) * self.scale).flatten(1).square().mean()


@pytest.fixture(scope="module")
def module():
    return Net()


@pytest.fixture(scope="module")
def program(module):
    return export(module, (randn(3, 2, 5),), dynamic_shapes=[{0: Dim("batch", max=16), 2: Dim.DYNAMIC}])


@pytest.mark.parametrize("prepare", [lambda program: program, lambda program: program.run_decompositions({})])
def test_an_exported_program_gives_a_training_step(module, program, prepare):
    graph = decomp.from_torch(prepare(program), backward=True)
    for x in (randn(4, 2, 7), randn(1, 2, 3)):
        expected = eager_step(module, [x])
        assert graph.output_names == tuple(expected)
        for ours, theirs in zip(run(graph, [x]), expected.values()):
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12, strict=True)


def test_a_saved_program_loads_with_its_names_and_limits(module, program, tmp_path):
    torch.export.save(program, tmp_path / "net.pt2")
    with pytest.warns(decomp.CaptureWarning, match="norm.running_mean"):
        graph, x = decomp.load(tmp_path / "net.pt2"), randn(16, 2, 4)
    assert graph.input_names == ("x", *dict(module.named_parameters()), *dict(module.named_buffers()))
    np.testing.assert_allclose(run(graph, [x])[0], eager_step(module, [x])["loss"])
    with pytest.raises(decomp.ShapeError, match="<= 16"):
        run(graph, [randn(17, 2, 4)])


def test_dynamic_names_the_sizes_of_an_exported_program(program):
    assert decomp.from_torch(program, dynamic=[{0: "B", 2: "L"}], backward=True).size_names == ("B", "L")
    with pytest.raises(decomp.ShapeError, match="exported with 2 there"):
        decomp.from_torch(program, dynamic=[{1: "C"}])


def test_keyword_nested_and_constant_arguments_are_exported_too():
    class Sum(nn.Module):
        def forward(self, pair, power, *, offset):
            return {"total": pair[0] ** power + pair[1][::2] + offset}

    size, x = Dim("size"), randn(3)
    shapes = {"pair": ({0: size}, {0: 2 * size}), "power": None, "offset": None}
    graph = decomp.from_torch(export(Sum(), ((x, randn(6)), 2), {"offset": randn(1)}, dynamic_shapes=shapes))
    a, b, c = randn(5), randn(10), randn(1, seed=1)
    assert graph.output_names == ("total",)
    assert_close(run(graph, [a, b, c]), [a**2 + b[::2] + c])


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_cut_file_is_a_format_error(program, tmp_path, keep):
    path = tmp_path / "net.pt2"
    torch.export.save(program, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    with pytest.raises(decomp.FormatError, match=r"net\.pt2"):
        decomp.load(path)


def test_an_fx_graph_keeps_its_symbolic_sizes():
    fn = with_gradients(lambda x, weight: (x.flatten(0, 1) @ weight).tanh())
    graph = from_fx(make_fx(fn, tracing_mode="symbolic")(randn(2, 3, 4), randn(4, 5)))
    args = [randn(6, 2, 3), randn(3, 7)]
    assert_close(run(graph, args), eager(fn, args))


def test_an_fx_graph_takes_a_size_as_an_empty_array():
    graph = from_fx(torch.fx.symbolic_trace(lambda x, n: (None, x * n)), [randn(2), 3])
    assert graph.output_names == ("out1",)
    assert_close(run(graph, [randn(2), torch.empty(0, 3, dtype=torch.uint8)]), [randn(2) * 3])
