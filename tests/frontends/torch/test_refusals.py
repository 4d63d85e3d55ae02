"""What cannot be captured raises an error that names the cause."""

import pytest
import torch
from torch import nn

import decomp


class Spectral(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvals(x).real


def test_every_unsupported_op_is_reported_at_once_with_its_place():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.ReLU(), Spectral())

        def forward(self, x):
            return torch.special.airy_ai(x + self.inner(x)).nonzero()

    with pytest.raises(decomp.UnsupportedOpError) as caught:
        decomp.from_torch(Model(), [torch.eye(3)], [{0: "N", 1: "N"}])
    assert caught.match(r"aten.linalg_eig \(inner.1\)")
    assert caught.match(r"aten.special_airy_ai \(test_refusals.py:\d+\)")


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: x if torch.equal(x, x * x) else -x,
        lambda x: x if torch.rand(()) < 0.5 else -x,
        lambda x: x * float(f"{x.sum().item():.1f}"),
    ],
)
def test_control_flow_cannot_depend_on_data(fn):
    with pytest.raises(decomp.UnsupportedOpError, match="on data"):
        decomp.from_torch(fn, [torch.ones(3)])


def catches_an_assertion(x):
    try:
        assert x.sum() > 0
        return x * 2
    except AssertionError:
        return x * 3


def catches_everything(x):
    try:
        if x.sum() < 0:
            raise ValueError("negative")
    except Exception:
        x = -x
    return x


def catches_something_else(x):
    try:
        assert x.sum() > 0
    except MemoryError:
        return x
    except AssertionError as error:
        raise ValueError("negative") from error
    return x * 2


@pytest.mark.parametrize("fn", [catches_an_assertion, catches_everything])
def test_a_check_whose_failure_is_caught_is_control_flow(fn):
    with pytest.raises(decomp.UnsupportedOpError, match="on data"):
        decomp.from_torch(fn, [torch.ones(3)])


def test_a_check_whose_failure_still_raises_is_left_out():
    graph = decomp.from_torch(catches_something_else, [torch.ones(1)])
    assert decomp.compile(graph, "numpy")([4.0])[0].tolist() == [8]


def test_python_may_read_a_tensor_that_never_changes():
    graph = decomp.from_torch(lambda x: x * torch.linspace(0, 3, 4)[2].item(), [torch.ones(1)])
    assert decomp.compile(graph, "numpy")(torch.ones(1).numpy())[0].tolist() == [2]


X = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("model.pt", [X]), "takes a function"),
        ((torch.sin, 3), "args should be a tuple"),
        ((lambda x: x, [X, X]), "do not fit the function"),
        ((torch.sin, [X], [None, None]), "each of the 1 arguments"),
        ((torch.sin, [X], [{2: "N"}]), "Axis 2 is out of range"),
        ((torch.sin, [X], [{0: 5}]), "name should be text"),
        ((torch.sin, [X], ["N"]), "should be None or like"),
        ((torch.sin, [X], [{0: "N", 1: "N"}]), "N = 2"),
        ((torch.add, [X, 1], [None, {0: "N"}]), "not a tensor"),
        ((torch.sin, [X], None, True), "scalar loss"),
        ((torch.mm, [X, X]), "cannot be multiplied"),
        ((lambda x: "text", [X]), "should be a tensor"),
        ((torch.atan, [X.to(torch.complex64)]), "no translation for complex tensors"),
        ((lambda x: x.to(torch.int16), [X]), "int16"),
        ((torch.sin, [X.to_sparse()]), "not a dense tensor"),
        ((nn.LazyLinear(2), [X]), "not initialised"),
        ((nn.Linear(3, 2, device="meta"), [X]), "meta device"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, message):
    with pytest.raises(decomp.DecompError, match=message):
        decomp.from_torch(*call)


def test_a_failed_capture_leaves_pytorch_and_the_module_as_they_were():
    module = nn.Sequential(nn.Linear(3, 3), Spectral())
    with pytest.raises(decomp.UnsupportedOpError):
        decomp.from_torch(module, [torch.eye(3)])
    assert type(module[0].weight) is nn.Parameter
    assert type(module(torch.eye(3))) is torch.Tensor
    assert not torch.compiler.is_compiling()


@pytest.mark.parametrize("version", ["2.4.1+cpu", "3.0.0"])
def test_an_unsupported_version_of_pytorch_is_named(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(decomp.DecompError, match=r"is not supported.*torch>=2\.13"):
        decomp.from_torch(torch.sin, [X])


def test_a_higher_order_op_is_refused_by_its_name_and_line():
    def doubled(x):
        return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,))

    with pytest.raises(
        decomp.UnsupportedOpError, match=r"test_refusals.py:\d+\s+The higher-order op while_loop has no"
    ):
        decomp.from_torch(doubled, [torch.ones(2)])
