"""Views and in-place writes become pure values."""

import pytest
import torch

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, randn, run, with_gradients

VIEWS = {
    "slice": lambda x: x[1:, ::2],
    "select": lambda x: x[-1],
    "view": lambda x: x.view(-1),
    "reshape": lambda x: x.reshape(-1, 2),
    "reshape that copies": lambda x: x.t().reshape(-1),
    "contiguous": lambda x: x.contiguous(),
    "contiguous that copies": lambda x: x.t().contiguous(),
    "transpose": lambda x: x.t()[1],
    "permute": lambda x: x.view(-1, 2, 2).permute(2, 0, 1)[0],
    "diagonal": lambda x: x.diagonal(1),
    "unfold": lambda x: x.unfold(1, 2, 2)[..., 0],
    "unsqueeze": lambda x: x[None, :, None],
    "as_strided": lambda x: x.as_strided((2, 2), (4, 2), 1),
    "a chain": lambda x: x.t()[1:].t()[:, None][..., 1:],
}


def check(fn):
    assert_matches_eager(with_gradients(fn), [randn(3, 4)], [{0: "N"}], [[randn(5, 4)], [randn(2, 4)]])


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_write_to_a_view_reaches_its_base(view):
    def fn(x):
        base = x * 2
        view(base).sin_().mul_(3)
        return base

    check(fn)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_sees_a_later_write_to_its_base(view):
    def fn(x):
        base = x * 2
        seen = view(base)
        base[0] += x[1] ** 2
        return seen * 1

    check(fn)


def assign(index, value):
    def fn(x):
        y = x.clone()
        y[index(x)] = value(x)
        return y

    return fn


WRITES = {
    "a scalar to a slice": assign(lambda x: (slice(None), 0), lambda x: 7),
    "a row to all rows": assign(lambda x: slice(1, None), lambda x: x[0]),
    "a scalar under a mask": assign(lambda x: x > 0, lambda x: 0.5),
    "rows by index": assign(lambda x: torch.tensor([1, 0]), lambda x: x[:2] * 2),
    "a shift": assign(lambda x: slice(1, None), lambda x: x[:-1]),
    "another dtype": lambda x: x.new_zeros(x.shape, dtype=torch.float32).copy_(x),
    "fill": lambda x: x * x.clone().fill_(2),
    "fill_diagonal_": lambda x: x[:2].clone().fill_diagonal_(3),
    "out": lambda x: x * torch.add(x.detach(), 1, out=x.new_empty(0)),
    "a new rank": lambda x: (x * 2).unsqueeze_(1).transpose_(0, 2),
    "an element": assign(lambda x: (1, 2), lambda x: x.sum()),
}


@pytest.mark.parametrize("fn", WRITES.values(), ids=WRITES)
def test_a_write_matches_eager(fn):
    check(fn)


def test_a_write_to_one_of_several_parts_reaches_their_base():
    def fn(x):
        x.chunk(2, 1)[1].unbind(1)[0].neg_()
        return x

    assert_matches_eager(fn, [randn(3, 4)], [{0: "N"}], [[randn(5, 4)]])


def test_a_write_to_an_argument_shows_in_the_result_and_leaves_the_example_alone():
    example = torch.ones(2)
    graph = decomp.from_torch(lambda x: x.add_(1) * x, [example])
    assert run(graph, [torch.tensor([1.0, 2.0])])[0].tolist() == [4, 9]
    assert example.tolist() == [1, 1]


def test_a_step_of_an_optimizer_is_captured():
    def step(weight, x):
        weight = weight.clone().requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9, weight_decay=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            (x @ weight).square().mean().backward()
            torch.nn.utils.clip_grad_norm_([weight], 0.5)
            optimizer.step()
        return weight

    assert_matches_eager(step, [randn(3), randn(4, 3)], [None, {0: "B"}], [[randn(3, seed=1), randn(6, 3)]])


@pytest.mark.parametrize("layout", [lambda x: x.mT, lambda x: x[:, ::2], lambda x: x[:1].expand(4, 4)])
def test_the_layout_of_the_example_does_not_matter(layout):
    fn = with_gradients(lambda x: x.reshape(-1).cumsum(0))
    assert_matches_eager(fn, [layout(randn(4, 4))], [{0: "N", 1: "M"}], [[randn(3, 5)]])


def test_a_write_to_overlapping_elements_is_refused():
    with pytest.raises(decomp.UnsupportedOpError, match="overlap"):
        decomp.from_torch(lambda x: x.clone().unfold(0, 3, 1).mul_(2), [torch.ones(5)])


def test_the_layout_of_an_inputs_gradient_requires_nothing_of_the_sizes():
    def loss(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x).square().sum()

    step = decomp.from_torch(loss, [randn(2, 2, 5, 4)], [{0: "B", 2: "T"}], backward=True)
    x = randn(3, 2, 1, 4)  # one token attends to itself alone
    assert_close(run(step, [x]), [x.square().sum(), 2 * x])
