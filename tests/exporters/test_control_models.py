"""Steps with loops, branches and sizes from data, captured once, give eager PyTorch's results at other sizes."""

import copy
from functools import cache

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import decomp
from tests.exporters.routes import exported
from tests.exporters.test_models import assert_close
from tests.models.zoo import eager_step


class Model(nn.Module):
    """It takes x, of B by T by 4 unless `inputs` says otherwise, and gives a loss."""

    dynamic = ({0: "B", 1: "T"},)
    traced, others = (3, 6), ((2, 9), (1, 1), (4, 2))

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def inputs(self, batch, length):
        return (torch.randn(batch, length, 4),)


class TwoLayerGru(Model):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 5, num_layers=2, batch_first=True)

    def forward(self, x):
        out, last = self.gru(self.linear(x))
        return out.square().mean() + last.sum()


class Ctc(Model):
    dynamic = ({0: "B", 1: "T"}, {0: "B", 1: "S"}, {0: "B"}, {0: "B"})
    traced, others = (3, 8), ((2, 15), (1, 2), (4, 5))

    def inputs(self, batch, length):
        labels, shorter = torch.randint(1, 4, (batch, length // 2)), torch.arange(batch) % 2
        return torch.randn(batch, length, 4), labels, length - shorter, length // 2 - shorter

    def forward(self, x, labels, lengths, label_lengths):
        return F.ctc_loss(self.linear(x).log_softmax(-1).transpose(0, 1), labels, lengths, label_lengths)


class GaussianProcess(Model):
    def forward(self, x):
        points, y = self.linear(x), x[..., :1]
        distances = (points[:, :, None] - points[:, None]).square().sum(-1)
        covariance = torch.exp(-distances / 2) + 0.3 * torch.eye(x.shape[1], dtype=x.dtype)
        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), y, upper=False)
        fit = whitened.square().sum() + torch.linalg.solve(covariance, y).sum()
        return fit + torch.logdet(covariance).sum()


class FourierLayer(Model):
    traced, others = (3, 8), ((2, 13), (1, 4), (4, 12))

    def __init__(self):
        super().__init__()
        self.modes = nn.Parameter(torch.randn(3, 4, 4, 2))

    def forward(self, x):
        low = torch.fft.rfft(x, dim=1)[:, :3]
        mixed = torch.einsum("bmi,mio->bmo", low, torch.view_as_complex(self.modes))
        return F.gelu(torch.fft.irfft(mixed, n=x.shape[1], dim=1) + self.linear(x)).square().mean()


class SpectrogramLoss(Model):
    traced, others = (3, 16), ((2, 27), (1, 5))

    def forward(self, x):
        def magnitudes(sound):
            window = torch.hann_window(16, dtype=x.dtype)
            return torch.stft(sound.flatten(1), 16, hop_length=4, window=window, return_complex=True).abs()

        return F.mse_loss(magnitudes(self.linear(x)).log1p(), magnitudes(x).log1p())


class CondOnData(Model):
    def inputs(self, batch, length):
        return (torch.rand(batch, length, 4) + (0.5 if batch % 2 else -0.9),)

    def forward(self, x):
        out = torch.cond(x.min() > 0, lambda x, h: x.log() * h, lambda x, h: x + h.sin(), (x, self.linear(x)))
        return out.square().mean()


class Masks(Model):
    def forward(self, x):
        hidden = self.linear(x)
        chosen = hidden[x[..., 0] > 0]
        rows, columns = torch.nonzero(x[..., 1] > 0.5, as_tuple=True)
        return chosen.square().sum() + (hidden[rows, columns].sum(-1) * columns).sum() + hidden.mean()


MODELS = [TwoLayerGru, Ctc, GaussianProcess, FourierLayer, SpectrogramLoss, CondOnData, Masks]
CASES = [(kind, route) for kind in MODELS for route in ("native", "onnxruntime", "xla", "fx", "openvino")]
CASES.remove((Masks, "xla"))
#: Always run. The others are in the sweep.
SAMPLE = [(TwoLayerGru, "onnxruntime"), (TwoLayerGru, "xla"), (Masks, "onnxruntime")]


def natively(graph):
    compiled = decomp.compile(graph, "native")
    return lambda arrays: compiled(**arrays)


@cache
def captured(kind):
    torch.manual_seed(0)
    model = kind()
    return model, decomp.from_torch(model, model.inputs(*model.traced), dynamic=list(model.dynamic), backward=True)


@pytest.mark.parametrize(
    ("kind", "route"), [pytest.param(*case, marks=() if case in SAMPLE else pytest.mark.sweep) for case in CASES]
)
def test_a_step_matches_eager_pytorch_at_other_sizes(kind, route, tmp_path):
    model, graph = captured(kind)
    step = natively(graph) if route == "native" else exported(graph, route, tmp_path)
    torch.manual_seed(1)
    for sizes in model.others:
        inputs = model.inputs(*sizes)
        results = step(dict(zip(graph.inputs, map(torch.Tensor.numpy, inputs))))
        expected = eager_step(
            copy.deepcopy(model).double(), [x.double() if x.is_floating_point() else x for x in inputs]
        )
        assert_close(dict(zip(graph.outputs, results)), expected)


def test_stablehlo_refuses_a_mask_with_the_remedy(tmp_path):
    with pytest.raises(decomp.UnsupportedOpError, match=r"a size comes from data.*mask what is beyond the count"):
        decomp.export(captured(Masks)[1], tmp_path / "step.mlir")
