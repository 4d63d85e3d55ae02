"""One capture is right at every size that it accepts, and accepts every size that it can."""

import math

import pytest
import torch
import torch.nn.functional as F

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients

BT = [{0: "B", 1: "T"}]
TABLE = randn(8, 4)

PROGRAMS = {
    "linear": lambda x: F.linear(x, TABLE, TABLE[:, 0]),
    "linear on a transpose": lambda x: F.linear(x.transpose(0, 1), TABLE),
    "reshape of a transpose": lambda x: x.transpose(0, 1).reshape(-1, 4).cumsum(0),
    "flatten": lambda x: x.flatten(1).softmax(1),
    "unflatten": lambda x: x.unflatten(2, (2, 2)).transpose(1, 2).contiguous().view(x.shape[0], -1),
    "batched product": lambda x: x @ x.mT,
    "broadcast product": lambda x: x[:, None] @ x[:1].mT,
    "einsum": lambda x: torch.einsum("btc,bsc->bts", x, x),
    "tensordot": lambda x: torch.tensordot(x, x, ([0, 2], [0, 2])),
    "outer sum": lambda x: x[:, None] + x[:, :, None],
    "mean": lambda x: x - x.mean((0, 1), keepdim=True),
    "a size as a scalar": lambda x: x / x.shape[1] ** 0.5 + x.shape[0] * 0.25,
    "positions": lambda x: x + TABLE[: x.shape[1]],
    "the end of a table": lambda x: x + TABLE[8 - x.shape[1] :] + TABLE[-x.shape[1] :] + TABLE[x.shape[1] - 8],
    "arange": lambda x: x * torch.arange(x.shape[1])[:, None],
    "linspace": lambda x: x * torch.linspace(-1, 1, x.shape[1], dtype=x.dtype)[:, None],
    "shift": lambda x: torch.cat([x[:, 1:], x[:, -1:]], 1),
    "every other": lambda x: x[:, ::2],
    "half": lambda x: x[:, x.shape[1] // 2 :],
    "roll": lambda x: x.roll((1, -2), (0, 1)),
    "triangle": lambda x: (x @ x.mT).tril(),
    "repeat": lambda x: x.repeat(2, x.shape[0], 1),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "pad to a multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 3)).unflatten(1, (-1, 3)).sum(2),
    "ceil": lambda x: x[:, : math.ceil(x.shape[1] / 2)],
    "attention": lambda x: F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], is_causal=True),
    "a branch at 1 that changes nothing": lambda x: x * (2 if x.shape[0] > 1 or x.ndim == 3 else 3),
    "torch.tensor of a size": lambda x: x * torch.tensor(x.shape[1]),
    "torch.tensor of a shape": lambda x: x.sum() * torch.tensor(x.shape),
    "contiguous": lambda x: x.unflatten(2, (2, 2)).transpose(1, 2).contiguous().transpose(1, 2).contiguous(),
    "a comparison as an argument": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 1),
    "a mask that is left out at 1": lambda x: (x @ x.mT).tril() if x.shape[1] > 1 else x @ x.mT,
}


@pytest.mark.parametrize("example", [(3, 5), (1, 1), (4, 4)], ids=str)
@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
def test_the_examples_sizes_leave_no_trace(fn, example):
    others = [[randn(*sizes, 4)] for sizes in [(2, 7), (1, 6), (5, 1), (1, 1), (2, 2)]]
    assert_matches_eager(with_gradients(fn), [randn(*example, 4)], BT, others)


@pytest.mark.parametrize("name", ["linear", "batched product", "einsum", "outer sum", "roll", "every other", "shift"])
def test_an_empty_batch_is_accepted_and_can_be_the_example(name):
    fn, empty, full = with_gradients(PROGRAMS[name]), [randn(0, 3, 4)], [randn(2, 5, 4)]
    assert_matches_eager(fn, full, BT, [empty])
    assert_matches_eager(fn, empty, BT, [full])


@pytest.mark.parametrize("example", [(3, 3), (1, 3), (3, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("op", [torch.mul, torch.maximum, torch.fmod, torch.xlogy, lambda a, b: a.exp() / b + a])
def test_two_named_sizes_broadcast_when_the_graph_runs(op, example):
    pairs = [
        [randn(a, 2).abs(), randn(b, 2, seed=1).abs()] for a, b in [example, (4, 4), (1, 5), (5, 1), (1, 1), (0, 1)]
    ]
    graph = assert_matches_eager(with_gradients(op), pairs[0], [{0: "A"}, {0: "B"}], pairs[1:])
    with pytest.raises(decomp.ShapeError, match="A = 2, B = 3"):
        run(graph, [randn(2, 2), randn(3, 2)])


BRANCHES = {
    "above a bound": lambda x: x * 2 if x.shape[0] > 4 else x,
    "at 1": lambda x: x * 2 if x.shape[0] == 1 else x,
    "parity": lambda x: x * 2 if x.shape[0] % 2 else x,
}


@pytest.mark.parametrize("example", [3, 6])
@pytest.mark.parametrize("fn", BRANCHES.values(), ids=BRANCHES)
def test_a_branch_on_a_size_sets_no_limit(fn, example):
    assert_matches_eager(fn, [randn(example)], [{0: "N"}], [[randn(size)] for size in (1, 4, 5)])


LIMITS = {
    "a table's length": (lambda x: x + TABLE[: x.shape[0], 0], 5, 8, 9),
    "a comparison as a number": (lambda x: x * [1, 2][bool(x.shape[0] > 4)], 6, 5, 4),
    "a whole number of rows": (lambda x: x.view(-1, 3).sum(1), 6, 9, 7),
    "a fixed number of parts": (lambda x: x.split(3)[-1], 5, 6, 7),
    "the rank after squeeze": (lambda x: x.squeeze(), 3, 2, 1),
    "an index": (lambda x: x[3], 5, 4, 3),
}


@pytest.mark.parametrize(("fn", "example", "inside", "outside"), LIMITS.values(), ids=LIMITS)
def test_a_real_limit_is_enforced(fn, example, inside, outside):
    graph = assert_matches_eager(fn, [randn(example)], [{0: "N"}], [[randn(inside)]])
    with pytest.raises(decomp.ShapeError, match=f"N = {outside}"):
        run(graph, [randn(outside)])


@pytest.mark.parametrize(
    "fn", [lambda x: x * len([0] * x.shape[0]), lambda x: sum(x), lambda x: x + torch.ones(5), lambda x: x.view(5, 1)]
)
def test_a_size_that_the_code_fixes_cannot_be_dynamic(fn):
    with pytest.raises(decomp.ShapeError, match="N was declared dynamic, but can only be 5"):
        decomp.from_torch(fn, [torch.ones(5)], [{0: "N"}])


def test_a_size_can_be_declared_as_a_formula():
    def fn(x, y):
        return x.view(-1, 2).sum(1) + y

    graph = decomp.from_torch(fn, [randn(6), randn(3)], [{0: "2*N"}, {0: "N"}])
    assert_close(run(graph, [randn(10), randn(5)]), eager(fn, [randn(10), randn(5)]))


def test_sizes_can_be_returned():
    assert_matches_eager(lambda x: (x.shape[0] * 2, x.numel() / 4), [randn(3, 2)], [{0: "N"}], [[randn(5, 2)]])
