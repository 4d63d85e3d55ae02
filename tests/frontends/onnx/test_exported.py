"""Loops, branches, masks and transforms as exporters write them: PyTorch's two, and ours."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import decomp
from tests.frontends.onnx.exported import export_module
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run
from tests.frontends.onnx.test_training import reloaded
from tests.random_control import control_graph, smooth_program
from tests.random_graphs import assert_same, random_arrays, random_sizes
from tests.sweeps import sweep


class Recurrent(nn.Module):
    def __init__(self, kind, **settings):
        super().__init__()
        self.layers = kind(4, 3, num_layers=2, **settings)

    def forward(self, x):
        return self.layers(x)[0]


class Packed(Recurrent):
    def forward(self, x):
        lengths = (x[:, :, 0] > 0).sum(0).clamp(min=1)
        return pad_packed_sequence(self.layers(pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0].sum(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def counted_loop(x):
    state, rows = torch.zeros_like(x[0]), []
    for step in range(x.size(0)):
        state = torch.tanh(state + x[step])
        rows.append(state)
    return torch.stack(rows)


def loop_that_writes(x):
    out = torch.zeros_like(x)
    for step in range(1, x.size(0)):
        out[step] = torch.sin(out[step - 1] + x[step])
    return out


def loop_on_data(x):
    while bool(x.abs().sum() < 200):
        x = x * 1.5 if bool(x.sum() > 0) else x * 2 + 0.1
    return x


def masks(x):
    chosen = x[x > 0]
    rows = x[x[:, 0, 0] > x[:, 0, 0].min()]
    return torch.cat([chosen * chosen, rows.sum(0).flatten(), x[x < -0.5]])


def masked_write(x):
    out = x.clone()
    out[x > 0] = x[x > 0].sin()
    return out


def spectrogram(x):
    window = torch.hann_window(8, dtype=x.dtype)
    return torch.stft(x.transpose(0, 1).flatten(1), 8, 3, window=window, return_complex=False)


def filtered(x):
    return torch.fft.irfft(torch.fft.rfft(x, dim=0) * 2, n=x.shape[0], dim=0) + torch.fft.fft2(x).abs()


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x, (x,))


MODULES = {
    "lstm": lambda: Recurrent(nn.LSTM, bidirectional=True),
    "gru": lambda: Recurrent(nn.GRU, batch_first=True),
    "rnn": lambda: Recurrent(nn.RNN, nonlinearity="relu"),
    "packed": lambda: Packed(nn.LSTM, bidirectional=True),
    **{
        function.__name__: lambda function=function: Function(function)
        for function in (
            counted_loop,
            loop_that_writes,
            loop_on_data,
            masks,
            masked_write,
            spectrogram,
            filtered,
            branch,
        )
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        *((name, "torchscript") for name in ("gru", "masks", "spectrogram")),
        *(sweep(name, "torchscript") for name in ("lstm", "rnn", "packed", "masked_write")),
        ("counted_loop", "script"),
        *(sweep(name, "script") for name in ("loop_that_writes", "loop_on_data")),
        *(sweep(name, "dynamo") for name in ("gru", "masks", "spectrogram", "filtered", "branch")),
    ],
)
def test_a_file_from_pytorch_has_its_results_and_gradient_at_other_sizes(name, exporter, tmp_path):
    torch.manual_seed(0)
    module = MODULES[name]().eval()
    written = Function(torch.jit.script(module.function)) if exporter == "script" else module
    path = export_module(written, (torch.randn(5, 2, 4),), [{0: "T", 1: "B"}], tmp_path / "model.onnx", exporter)
    inputs = [torch.randn(*shape, 4) for shape in [(2, 3), (11, 1), (7, 4)]]
    assert_matches_onnx_runtime(path, [{"input0": x.numpy()} for x in inputs], 1e-4)
    step = decomp.compile(decomp.vjp(decomp.load(path), wrt=["input0"]), backend="numpy")
    for x in inputs:
        exact = x.double().requires_grad_()
        y = copy.deepcopy(module).double()(exact)
        cotangent = torch.randn_like(y)
        results = step(x.numpy(), cotangent.float().numpy())
        for result, expected in zip(results, (y.detach(), *torch.autograd.grad(y, exact, cotangent)), strict=True):
            np.testing.assert_allclose(result, expected.numpy(), 1e-4, 1e-4)


@pytest.mark.parametrize("seed", list(map(sweep, range(12))))
def test_our_own_loops_branches_and_sizes_from_data_load_again(seed, tmp_path):
    graph = control_graph(seed)
    again = reloaded(graph, tmp_path)
    for trial in range(3):
        arrays = random_arrays(graph, random_sizes(graph, f"{seed} {trial}"), trial)
        assert_same(graph, run(again, **arrays), run(graph, **arrays))


@pytest.mark.parametrize("seed", [0, *map(sweep, range(1, 8))])
def test_our_own_loops_and_branches_have_their_gradients_when_loaded_again(seed, tmp_path):
    graph, in_torch = smooth_program(seed, depth=2)
    step = decomp.compile(decomp.grad(reloaded(graph, tmp_path)), backend="numpy")
    torch.manual_seed(seed)
    for steps, width in [(0, 2), (1, 1), (4, 3)]:
        shapes = (width,), (width,), (steps, width)
        tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
        loss = in_torch(*tensors)
        expected = loss.detach(), *torch.autograd.grad(loss, tensors, materialize_grads=True)
        for result, wanted in zip(step(*(x.detach().numpy() for x in tensors)), expected, strict=True):
            np.testing.assert_allclose(result, wanted.numpy(), atol=1e-10)
