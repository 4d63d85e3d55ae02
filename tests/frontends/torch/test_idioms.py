"""Ordinary PyTorch code keeps its sizes dynamic, although Python or PyTorch's C++ would read them as plain numbers."""

import math
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import distributions, nn

import decomp
from tests.frontends.torch.compare import assert_matches_eager, randn, run, with_gradients

W = randn(4, 4)
with torch.random.fork_rng():
    torch.manual_seed(0)
    LSTM_CELL, GRU_CELL = nn.LSTMCell(4, 4).double(), nn.GRUCell(4, 4).double()
    ENCODER = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), 1).double()


def checked(x):
    assert not x.isnan().any(), "NaN in the input"
    if x.abs().max().item() > 100:
        raise ValueError("The input is too large.")
    return x * 2


def mixed_with_plain_uses(x):
    step = int("1") if isinstance(x.shape[2], int) else 0
    return x[:, : int(x.shape[1] / 2) + step] * max([1.5, 2.5]) * min(3, 4, key=abs) * len("ab")


def zero_the_middle(x):
    y = x.clone()
    y[x.shape[0] // 2, x.shape[1] // 2] = 0
    return y


IDIOMS = {
    "len": lambda x: x.view(len(x), -1) / len(x),
    "int and float": lambda x: x[:, : int(x.shape[1] * 0.5) + 1] / float(x.shape[0]),
    "math": lambda x: x / math.sqrt(x.shape[1]) * math.log(x.shape[0] + 1, 2) + sqrt(x.numel()),
    "min and max": lambda x: x[:, : min(x.shape[1], 3)] / max(x.shape),
    "range as a subscript": lambda x: x[range(len(x)), x[..., 0].argmax(1)],
    "a size as an index": lambda x: x[None, :, x.shape[1] - 1] + x[..., x.shape[0] // 2, x.shape[1] // 2, :],
    "a write at such an index": zero_the_middle,
    "builtins on other things": mixed_with_plain_uses,
    "assertions": checked,
    "PyTorch's own assertions": lambda x: F.gaussian_nll_loss(x, x * 2, x.exp()),
    "a squeezed prediction": lambda x: F.mse_loss(x.sum((1, 2))[:, None].squeeze().tanh(), x[:, 0, 0]),
    "recurrent cells": lambda x: GRU_CELL(x[:, -1], LSTM_CELL(x[:, 0])[0]),
    "an undeclared causal mask": lambda x: ENCODER(x, x.new_full((x.shape[1], x.shape[1]), -math.inf).triu(1)),
    "pooling over time": lambda x: (
        F.max_pool2d(x[:, None].round(), (x.shape[1], 1)) + F.avg_pool1d(x.mT, x.shape[1]).mT
    ),
    "einsum of three": lambda x: torch.einsum("btc,cd,bsd->bts", x, W, x),
    "tensor_split": lambda x: torch.cat(x.tensor_split(3, 1)[::-1], 1),
    "cdist": lambda x: torch.cdist(x, x + 1),
    "kron": lambda x: torch.kron(x[0], x[:, 0, :2]),
    "block_diag": lambda x: torch.block_diag(x[0], x[:, 0, 0], W),
    "multi_dot": lambda x: torch.linalg.multi_dot([x[:, 0], W, x[0].T]),
    "fill_diagonal_": lambda x: (x[0] @ x[0].T).fill_diagonal_(0),
    "pad_sequence": lambda x: nn.utils.rnn.pad_sequence([x[0], x[:, 0]], padding_value=2),
    "sgn": lambda x: x.sgn() * x,
    "forward-mode autograd": lambda x: torch.func.jvp(torch.sin, (x,), (x,))[1],
    "distributions": lambda x: distributions.Normal(x, x.exp()).log_prob(x * 2),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fn", IDIOMS.values(), ids=IDIOMS)
def test_one_capture_serves_every_size(fn):
    others = [[randn(*sizes, 4)] for sizes in [(2, 7), (1, 6), (5, 1), (4, 30)]]
    assert_matches_eager(with_gradients(fn), [randn(3, 5, 4)], [{0: "B", 1: "T"}], others)


def test_the_users_globals_are_put_back():
    before = dict(globals())
    decomp.from_torch(IDIOMS["math"], [randn(3, 5)], [{0: "B", 1: "T"}])
    decomp.from_torch(IDIOMS["len"], [randn(3, 5)], [{0: "B"}])
    assert globals().keys() == before.keys()
    assert all(globals()[name] is before[name] for name in before)


def test_a_squeeze_that_matters_rules_out_size_one():
    graph = decomp.from_torch(lambda x: x.squeeze().sum(0), [randn(3, 2)], [{0: "B"}])
    with pytest.raises(decomp.ShapeError, match="B = 1"):
        run(graph, [randn(1, 2)])


def returns_before_it_raises(x):
    if x.sum() < 0:
        if x.dim() == 1:
            return -x
        raise ValueError
    return x


def checks_and_branches_on_one_line(x):
    assert x.dim() == 1; return x if x.sum() > 0 else -x  # noqa: E702  # fmt: skip


@pytest.mark.parametrize("fn", [returns_before_it_raises, checks_and_branches_on_one_line])
def test_a_branch_does_not_pass_for_an_assertion(fn):
    with pytest.raises(decomp.UnsupportedOpError, match="on data"):
        decomp.from_torch(fn, [torch.ones(3)])


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, True)])
def test_multinomial_draws_in_proportion(count, replacement):
    weights = torch.tensor([0.0, 1.0, 0.0, 3.0, 0.0]).repeat(4000, 1)
    (draws,) = run(decomp.from_torch(lambda w: w.multinomial(count, replacement), [weights]), [weights])
    shares = np.bincount(draws.ravel(), minlength=5) / draws.size
    np.testing.assert_allclose(shares, [0, 0.25, 0, 0.75, 0], rtol=0.12)  # 4 standard errors
