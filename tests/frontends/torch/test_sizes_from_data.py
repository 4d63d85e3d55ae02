"""Masks, `item` and their kin: captured on one example, and right on other elements and at other sizes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients
from tests.sweeps import sweep

ROWS = [{0: "N"}]


def with_positive_rows(count, rows=4):
    """The first column is positive in `count` rows."""
    x = randn(rows, 3)
    x[:, 0] = x[:, 0].abs() * torch.where(torch.arange(rows).flip(0) < count, 1, -1)
    return [x]


def assigned(x):
    y, mask = x.sin(), x[:, 0] > 0
    y[mask] = x[mask] * 2
    y[mask, 1] += x[:, 2][mask]
    return y


BY_A_MASK = {
    "rows": lambda x: x[x[:, 0] > 0].exp(),
    "two uses": lambda x: x[x[:, 0] > 0] * x[:, :1][x[:, 0] > 0],
    "two axes": lambda x: x[:, :1][x[:, :1] > 0].cumsum(0),
    "beside an index": lambda x: x[x[:, 0] > 0, 1:] @ x[:2],
    "assigned": assigned,
    "where": lambda x: x[torch.where(x[:, :1] > 0)],
    "masked_select": lambda x: x.masked_select(x[:, :1] > 0),
    "repeated": lambda x: x.repeat_interleave((x[:, 0] > 0).long(), 0),
    "counted": lambda x: x[: (x[:, 0] > 0).sum()].sum(0) / max(len(x[x[:, 0] > 0]), 1),
    "layer": lambda x: F.layer_norm(F.linear(x[x[:, 0] > 0], x[:2], x[0, :2]), [2]).flatten(),
}


@pytest.mark.parametrize("count", [0, 1, sweep(3)])
@pytest.mark.parametrize("name", BY_A_MASK)
def test_a_mask_may_select_any_number_whatever_the_examples_did(name, count):
    others = [with_positive_rows(*each) for each in ((0, 3), (1, 5), (2, 2), (5, 7))]
    assert_matches_eager(with_gradients(BY_A_MASK[name]), with_positive_rows(count), ROWS, others)


def test_two_uses_of_one_mask_share_one_size():
    graph = decomp.from_torch(lambda x: (x[x > 0], x.exp()[x > 0], torch.ones((x > 0).sum())), [randn(4)], ROWS)
    assert len({value.shape for value in graph.outputs.values()}) == len(graph.read_sizes) == 1


def test_a_graph_that_reads_an_element_keeps_its_seed():
    graph = decomp.from_torch(lambda x: F.dropout(x, 0.5) * (x > 0).sum().item(), [torch.ones(4)], ROWS)
    assert set(run(graph, [torch.ones(64)])[0]) == {0, 128}


def test_a_constant_mask_reads_no_size():
    graph = assert_matches_eager(lambda x: x[:, torch.arange(3) != 1], [randn(2, 3)], ROWS, [[randn(1, 3)]])
    assert not graph.read_sizes


@pytest.mark.parametrize(
    "fn",
    [
        lambda i: i.unique(return_inverse=True, return_counts=True),
        lambda i: torch.stack([i, i % 2]).unique(dim=1, return_inverse=True),
        lambda i: i.unique_consecutive(return_counts=True),
        lambda i: (i.bincount(), i.bincount(i / 2, minlength=3)),
        lambda i: (i.nonzero(), torch.argwhere(i[:, None] > 1), torch.nonzero_static(i, size=2)),
        lambda i: F.one_hot(i),
        lambda i: torch.zeros(int(i.max()) + 1).index_add(0, i, i.float()),
        lambda i: torch.arange(i.max()) < i[:, None],
        lambda i: torch.arange(20).split([*i[:2].tolist(), 20 - i[:2].sum().item()]),
    ],
)
def test_sizes_follow_integer_elements(fn):
    example, *others = ([torch.tensor(each)] for each in ([2, 0, 2], [0, 0], [5, 1, 1, 3, 5]))
    assert_matches_eager(fn, example, ROWS, others)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: x[: n.item()],
        lambda x, n: x[n:],
        lambda x, n: x[n] * x[int(n) - 1],
        lambda x, n: x.narrow(0, n, 1),
        lambda x, n: x.roll(n.item(), 0),
        lambda x, n: F.pad(x, (0, n.item())),
        lambda x, n: x * max(n.item(), 0) + n.item() // 2,
        lambda x, n: x.new_ones(abs(int(n * 0.7))) * x.sum(),
    ],
)
def test_an_integer_may_be_negative(fn):
    example, *others = ([randn(size), torch.tensor(n)] for size, n in ((4, 2), (5, -3), (3, 0), (6, 3)))
    assert_matches_eager(with_gradients(fn), example, [{0: "N"}, None], others)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * x.max().item(),
        lambda x: x / math.sqrt(float(x.square().sum())),
        lambda x: x.clamp(max=x.mean().item()) + x.tolist()[1],
        lambda x: x / ((x > 0).sum().item() + 1) * round(x[0].item()),
        lambda x: x * (x.sum() > 0).item(),
    ],
)
def test_arithmetic_on_an_element_reads_no_size_and_has_no_gradient(fn):
    graph = assert_matches_eager(with_gradients(fn), [randn(3)], None, [[randn(3, seed=1)], [-3 * randn(3)]])
    assert not graph.read_sizes


def test_what_is_only_logged_leaves_nothing_in_the_graph(capsys):
    log = []

    def logging(x):
        loss = x.square().sum()
        log.append((loss.item(), float(loss), (x > 0).any().item(), math.exp(loss.item()), len(x[x > 0])))
        print(f"{loss.item():.2f} {x.argmax().item()}", "%d" % x.long().sum().item(), round(loss.item(), 1))  # noqa: UP031
        return loss

    graph = decomp.from_torch(logging, [torch.tensor([1.0, 2.0])], ROWS, backward=True)
    plain = decomp.from_torch(lambda x: x.square().sum(), [torch.ones(2)], ROWS, backward=True)
    assert graph.op_counts() == plain.op_counts()
    assert capsys.readouterr().out.startswith("5.00 1 3 5.0\n")


def test_a_cumulative_average_follows_its_count():
    norm = nn.BatchNorm1d(3, momentum=None).double()
    norm(randn(5, 3))
    model = nn.Sequential(norm, nn.Flatten(0), nn.Linear(12, 1).double())
    step = decomp.compile(decomp.from_torch(model, [randn(4, 3)], backward=True), "numpy")
    model(randn(4, 3))
    buffers = dict(model.named_buffers())
    results = step(randn(4, 3, seed=1).numpy(), **{name: x.numpy() for name, x in buffers.items()})
    model(randn(4, 3, seed=1))
    assert_close([results[f"{name}.new"] for name in buffers], list(buffers.values()))


def test_an_exported_program_keeps_its_sizes_from_data():
    class Model(nn.Module):
        def forward(self, x):
            count = (x[:, 0] > 0).sum().item()
            torch._check(count <= 5)
            return x[x[:, 0] > 0].sin() * x.max().item(), x.new_ones(count), (x > 0).nonzero()

    program = torch.export.export(Model(), (randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim("N")}])
    graph = decomp.from_torch(program)
    for args in (with_positive_rows(0), with_positive_rows(5, 6)):
        assert_close(run(graph, args), eager(Model(), args))
    with pytest.raises(decomp.ShapeError, match="<= 5"):
        run(graph, with_positive_rows(6, 6))


def over_the_rows_hit(x):
    return sum(x[row] for row in (x > 0).nonzero())


BRANCHES = [
    lambda x: x.sin() if x.sum() > 0 else -x,
    lambda x: x.sin() if x.sum().item() > 0.5 else -x,
    lambda x: x.sin() if x.relu().sum() else -x,
    lambda x: x[x > 0] if x[x > 0].numel() else -x,
    lambda x: x if torch.equal(x, x.abs()) else -x,
    lambda x: x * [1, 2, 3][(x > 0).sum()],
    over_the_rows_hit,
]


@pytest.mark.parametrize("fn", BRANCHES)
def test_a_branch_on_data_is_refused_with_its_line_and_the_remedy(fn):
    with pytest.raises(decomp.UnsupportedOpError, match=r'test_sizes_from_data.py:\d+.* on data.*branches="check"'):
        decomp.from_torch(fn, [torch.ones(2)])


@pytest.mark.parametrize("fn", BRANCHES)
def test_a_checked_branch_raises_where_it_would_go_the_other_way(fn):
    graph = decomp.from_torch(fn, [torch.ones(2)], branches="check")
    assert_close(run(graph, [torch.tensor([2.0, 3.0])]), eager(fn, [torch.tensor([2.0, 3.0])]))
    with pytest.raises(decomp.DecompError, match=r"test_sizes_from_data.py:\d+"):
        run(graph, [-torch.ones(2)])


def test_a_checked_branch_follows_the_example_at_its_own_size():
    def clipped(x):
        return x / 2 if x.sum() > 1.5 else x.exp()

    graph = decomp.from_torch(clipped, [torch.ones(1)], ROWS, branches="check")
    assert not graph.read_sizes
    assert_close(run(graph, [torch.zeros(3)]), [torch.ones(3)])


def test_an_assertion_on_a_count_is_checked_in_each_run():
    def largest(x):
        positive = x[x > 0]
        assert len(positive) < 3
        return positive

    with pytest.raises(decomp.ShapeError, match=r"test_sizes_from_data.py:\d+"):
        run(decomp.from_torch(largest, [torch.ones(2)], ROWS), [torch.ones(3)])


@pytest.mark.parametrize("example", [3, 9])
@pytest.mark.parametrize("fn", [lambda x: x[len(x) - 8 :].exp(), lambda x: x[: 5 - len(x)] * x[len(x) - 4]])
def test_a_position_may_turn_negative(fn, example):
    assert_matches_eager(with_gradients(fn), [randn(example)], ROWS, [[randn(size)] for size in (2, 4, 5, 6, 8, 14)])
