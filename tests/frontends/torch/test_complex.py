"""Complex tensors and Fourier transforms, captured once and compared with eager at other sizes."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import decomp
import primitives
from decomp.foreign.torch_arrays import packed, to_array
from tests.frontends.torch.compare import assert_close, randn

COMPLEX = torch.complex128


def complex_noise(*shape, seed=0):
    return torch.complex(randn(*shape, seed=seed), randn(*shape, seed=seed + 100))


def with_gradients(fn):
    def both(*args):
        inputs = [x.detach().requires_grad_() for x in args]
        result = fn(*inputs)
        parts = packed(result)
        weights = (torch.arange(parts.numel()) * 5 % 7 + 4).to(parts.dtype).reshape(parts.shape)
        return result, *torch.autograd.grad((parts * weights).sum(), inputs)

    return both


def assert_matches_eager(fn, dynamic, *calls):
    run = decomp.compile(decomp.from_torch(fn, calls[0], dynamic), "numpy")
    for args in calls:
        assert_close(run(*map(to_array, args)), [packed(y.detach()) for y in fn(*args)])


def write_through_views(z, x):
    out = torch.zeros(z.shape[0], 6, dtype=COMPLEX)
    out[:, :3] = z * x
    out[:, 3:].imag.add_(x)
    out.conj()[:, 1] = out[:, 0] + 2j * z[:, 0]
    out.conj().imag[:, 4] = x[:, 1]
    torch.view_as_real(out)[:, 5, 0] = 7
    out.mT[2].mul_(z[:, 2])
    return out


def write_to_the_real_base(z, x):
    base = torch.stack([x, 2 * x], -1)
    torch.view_as_complex(base).mul_(z)
    return base


def write_to_a_resolved_conjugate(z, x):
    w = z * x
    w.conj().resolve_conj().zero_()
    return w


PROGRAMS = {
    "arithmetic": lambda z, x: (z * z.conj() + x) / (z - 2j) - 3 / z + (1 - z) * x / (x * x + 1),
    "functions": lambda z, x: z.exp() + z.log() + z.sqrt() + z.sin() * z.cos() + z.sgn() * x,
    "powers": lambda z, x: z**2 + z**-3 + z**0.5 + z**x + 2**z + z ** (1 + 1j),
    "polar": lambda z, x: torch.polar(z.abs() + x * x, z.angle() * x) + torch.complex(x, z.imag[0]),
    "products": lambda z, x: torch.einsum("ni,nj->ij", z, z.conj()) @ z.mH @ x.to(COMPLEX) + torch.vdot(z[0], z[0]),
    "linear": lambda z, x: nn.functional.linear(z, z[:1].expand(3, 3) * x[0], z[0]),
    "sums": lambda z, x: z.sum(0) + z.mean() + z.cumsum(1) + torch.linalg.vector_norm(z * x),
    "covariance": lambda z, x: torch.cov((z * x).T),
    "moves": lambda z, x: torch.cat([z.flip(0), x, nn.functional.pad(z[:, 1:], (1, 0), value=2)]).roll(1, 1).t(),
    "choices": lambda z, x: torch.where(x > 0, z, z * x)[:, [2, 0, 2]].masked_fill((z == 0) | (x < -1), 1j),
    "casts": lambda z, x: x.to(COMPLEX) * z.bool() + torch.ones_like(z) * z.real.cdouble(),
    "writes": write_through_views,
    "a real base": write_to_the_real_base,
    "a resolved conjugate": write_to_a_resolved_conjugate,
}


@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
def test_complex_ops_and_their_gradients_match_eager(fn):
    calls = [(complex_noise(rows, 3), randn(rows, 3, seed=1)) for rows in (4, 2, 7)]
    assert_matches_eager(with_gradients(fn), [{0: "N"}, {0: "N"}], *calls)


def test_our_own_gradient_of_a_magnitude_is_zero_at_zero():
    graph = decomp.from_torch(lambda z: z.abs().sum(), [complex_noise(2)])
    _, gradient = decomp.compile(decomp.grad(graph), "numpy")(np.array([[0.0, 0], [3, -4]]))
    np.testing.assert_allclose(gradient, [[0, 0], [0.6, -0.8]])


def test_a_quotient_survives_squares_that_overflow_and_a_divisor_of_zero():
    a, b = torch.tensor([2e30 + 0j, 1e-30j, 1 - 1j]), torch.tensor([1e30 + 1e30j, 1e-30 + 0j, 0])
    (result,) = decomp.compile(decomp.from_torch(torch.div, [a, b]), "numpy")(to_array(a), to_array(b))
    np.testing.assert_allclose(result, [[1, -1], [0, 1], [np.inf, -np.inf]], 1e-6)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (torch.tanh, r"aten.tanh \(.*test_complex.py:\d+\): It has no translation for complex tensors"),
        (torch.prod, "aten.prod .*no translation for complex tensors"),
        (lambda z: torch.add(z, z, alpha=1j), "aten.add .*complex factor"),
        (lambda z: z.real.as_strided((2,), (1,)), "aten.as_strided .*how a tensor lies in memory"),
    ],
)
def test_other_complex_ops_are_refused_by_name(fn, message):
    with pytest.raises(decomp.UnsupportedOpError, match=message):
        decomp.from_torch(lambda z: fn(z), [complex_noise(3)])


def test_a_complex_array_is_not_taken_for_its_real_part():
    run = decomp.compile(decomp.from_torch(torch.conj, [complex_noise(3, 2)]), "numpy")
    with pytest.raises(decomp.DecompError, match="complex128"):
        run(np.ones((3, 2, 2), complex))


TRANSFORMS = {
    "there and back": lambda x: torch.fft.irfft(torch.fft.rfft(x, norm="ortho") ** 2, n=x.shape[1]),
    "padded or cut": lambda x: torch.fft.hfft(torch.fft.ihfft(x, n=8), n=x.shape[1] + 1),
    "frequencies": lambda x: torch.fft.fft(x) * torch.fft.fftfreq(x.shape[1], 0.5, dtype=x.dtype),
}


@pytest.mark.parametrize("fn", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_is_right_at_every_length(fn):
    calls = [(randn(rows, length),) for rows, length in [(3, 6), (1, 1), (2, 2), (2, 8), (2, 263)]]
    assert_matches_eager(with_gradients(fn), [{0: "B", 1: "T"}], *calls)


def test_a_list_of_frequencies_may_require_a_gradient():
    def slope(x):
        frequencies = torch.fft.fftfreq(x.shape[0], dtype=x.dtype, requires_grad=True)
        return torch.autograd.grad((frequencies * frequencies * x).sum(), frequencies)

    assert_matches_eager(slope, [{0: "N"}], (randn(4),), (randn(7),))


def test_a_second_derivative_passes_through_the_real_transforms():
    def slope(x):
        energy = torch.fft.irfft2(torch.fft.rfft2(x) ** 2, s=(3, 5)).sin().sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0]

    assert_matches_eager(with_gradients(slope), None, (randn(3, 5),))


@pytest.mark.parametrize("settings", [{}, dict(win_length=13, normalized=True, onesided=False)], ids=str)
def test_a_signal_of_any_length_comes_back_from_its_filtered_spectrogram(settings):
    def filtered(x, window):
        spectra = torch.stft(x, 16, 4, window=window, return_complex=True, **settings)
        return torch.istft(spectra * spectra.abs(), 16, 4, window=window, length=x.shape[1], **settings)

    window = torch.hann_window(settings.get("win_length", 16), dtype=torch.float64)
    calls = [(randn(rows, length), window) for rows, length in [(2, 40), (1, 9), (3, 67)]]
    assert_matches_eager(with_gradients(filtered), [{0: "B", 1: "T"}, None], *calls)


def test_windows_that_leave_a_gap_are_an_error_when_the_graph_runs():
    z = complex_noise(5, 3)
    graph = decomp.from_torch(lambda z, window: torch.istft(z, 8, 8, window=window), [z, torch.ones(8).double()])
    with pytest.raises(decomp.DecompError, match="no weight"):
        decomp.compile(graph, "numpy")(to_array(z), np.arange(8.0))


class FourierLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(complex_noise(2, 3, 4).to(torch.cfloat))
        self.register_buffer("phase", torch.polar(torch.ones(4), torch.arange(4.0)))

    def forward(self, x):
        spectrum = torch.fft.rfft(x)
        out = torch.zeros(x.shape[0], 3, x.shape[-1] // 2 + 1, dtype=torch.cfloat)
        out[:, :, :4] = torch.einsum("bix,iox->box", spectrum[:, :, :4] * self.phase, self.weight)
        return torch.fft.irfft(out, n=x.shape[-1]).tanh().square().mean()


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.turns = torch.polar(torch.ones(32, 2), torch.outer(torch.arange(32.0), torch.tensor([1, 0.1])))

    def forward(self, x):
        pairs = torch.view_as_complex(self.project(x).reshape(*x.shape[:-1], -1, 2))
        return (torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2) * x).mean()


class SpectrogramLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = nn.Conv1d(1, 1, 3, padding=1)

    def forward(self, x):
        window = torch.hann_window(48)
        signals = self.filter(x[:, None])[:, 0], x
        made, wanted = (torch.stft(each, 64, 16, 48, window, return_complex=True).abs() for each in signals)
        return (made - wanted).square().mean()


def assert_step_matches_eager(step, model, **inputs):
    model.zero_grad()
    loss = model(**inputs)
    loss = getattr(loss, "loss", loss)
    loss.backward()
    results = dict(zip(step.output_names, decomp.compile(step, "numpy")(**{k: x.numpy() for k, x in inputs.items()})))
    expected = {f"{name}.grad": packed(x.grad) for name, x in model.named_parameters() if x.grad is not None}
    assert_close([results[name] for name in ("loss", *expected)], [loss.detach(), *expected.values()])


@pytest.mark.parametrize(
    ("kind", "axis", "shapes"),
    [
        (FourierLayer, 2, [(2, 2, 16), (1, 2, 7), (3, 2, 61)]),
        (Rotary, 1, [(2, 5, 4), (1, 1, 4), (3, 32, 4)]),
        (SpectrogramLoss, 1, [(2, 100), (1, 33), (3, 257)]),
    ],
)
def test_a_training_step_is_right_at_other_sizes(kind, axis, shapes):
    model, examples = kind(), [randn(*shape, dtype=torch.float32) for shape in shapes]
    step = decomp.from_torch(model, examples[:1], [{0: "B", axis: "T"}], backward=True)
    for x in examples:
        assert_step_matches_eager(step, model, x=x)
    if kind is not FourierLayer:
        assert set(decomp.decompose(step).op_counts()) <= primitives.NAMES


@pytest.mark.sweep
def test_fnet_is_right_at_other_sizes():
    from transformers import FNetConfig, FNetForMaskedLM

    config = FNetConfig(vocab_size=20, hidden_size=12, num_hidden_layers=2, intermediate_size=8, hidden_dropout_prob=0)
    model = FNetForMaskedLM(config).double()
    ids = [torch.randint(20, shape) for shape in [(2, 8), (1, 1), (3, 37)]]
    dynamic = dict.fromkeys(["input_ids", "labels"], {0: "B", 1: "T"})  # noqa: RUF024
    step = decomp.from_torch(model, kwargs=dict(input_ids=ids[0], labels=ids[0]), dynamic=dynamic, backward=True)
    for each in ids:
        assert_step_matches_eager(step, model, input_ids=each, labels=each)


@pytest.mark.sweep
def test_complex_weights_are_verified_trained_and_copied_back():
    model, x = FourierLayer(), randn(2, 2, 10, dtype=torch.float32)
    step = decomp.from_torch(model, [x], backward=True)
    assert step.inputs["weight"].shape == (2, 3, 4, 2)
    report = decomp.verify(step, backend="numpy")
    assert report.ok, report

    twin = copy.deepcopy(model)
    trainer = decomp.Trainer(decomp.with_optimizer(step, decomp.optim.Adam(lr=0.1)), backend="numpy")
    optimizer = torch.optim.Adam(twin.parameters(), lr=0.1)
    for _ in range(2):
        trainer(x=x.numpy())
        optimizer.zero_grad()
        twin(x).backward()
        optimizer.step()
    trainer.copy_to(model)
    torch.testing.assert_close(model.weight[..., 1:], twin.weight[..., 1:], rtol=0, atol=1e-4)
