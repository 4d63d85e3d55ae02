"""Whether a result is a view or a copy, and how it lies in memory, are facts about sizes."""

import itertools

import pytest
import torch

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients

BT = [{0: "B", 1: "T"}]
INPUTS = [randn(*sizes, 4) for sizes in itertools.product((1, 2, 3), (1, 3, 4, 6))]

MAY_COPY = {
    "contiguous": lambda y: y[:, :4].contiguous(),
    "contiguous transpose": lambda y: y.transpose(0, 1).contiguous(),
    "reshape": lambda y: y[:, :4].reshape(-1, 4),
    "reshape of a transpose": lambda y: y.transpose(0, 1).reshape(-1),
    "flatten": lambda y: y[:, ::2].flatten(0, 1),
    "ravel": lambda y: y[:, -4:].ravel(),
    "a part": lambda y: y.chunk(2, -1)[1].contiguous(),
    "twice": lambda y: y[:, :4].contiguous()[:, :3].reshape(-1),
    "channels last": lambda y: y[..., None].contiguous(memory_format=torch.channels_last),
}


def written_through(result):
    def fn(x):
        y = x + 1
        result(y).mul_(2)
        return y

    return fn


def written_behind(result):
    def fn(x):
        y = x + 1
        kept = result(y)
        y.mul_(2)
        return kept

    return fn


def assert_right_where_it_runs(fn, length):
    """Returns the inputs that the graph refuses."""
    example = randn(3, length, 4)
    compiled, refused = decomp.compile(assert_matches_eager(fn, [example], BT), "numpy"), []
    for x in INPUTS:
        try:
            assert_close(compiled(x.numpy()), eager(fn, [x]))
        except decomp.ShapeError as error:
            assert "test_aliasing.py:" in str(error)
            refused.append(x)
    return refused


@pytest.mark.parametrize("length", [3, 6])
@pytest.mark.parametrize("written", [written_through, written_behind])
@pytest.mark.parametrize("result", MAY_COPY.values(), ids=MAY_COPY)
def test_a_write_that_depends_on_a_view_or_a_copy_requires_the_examples_choice(result, written, length):
    assert 0 < len(assert_right_where_it_runs(written(result), length)) < len(INPUTS) - 1


def test_a_write_is_refused_where_an_example_of_size_1_hides_the_layout():
    def fn(x):
        y = x[:, ::4].transpose(0, 1).sin()
        y.contiguous().mul_(2)
        return y

    with pytest.raises(decomp.UnsupportedOpError, match=r"contiguous at test_aliasing.py:\d+ gave a view"):
        decomp.from_torch(fn, [randn(3, 4, 4)], BT)


def only_the_result_is_read(x):
    return x.sin().transpose(0, 1).contiguous().view(-1, 4).mul_(2)


def written_before(x):
    y = x.sin().mul_(2)
    return y[:, :4].contiguous(), y


def another_part_is_written(x):
    query, key = (part.contiguous() for part in (x + 1).chunk(2, -1))
    return query.mul_(2) * key


def a_view_at_every_size(x):
    y = x + 1
    y[1:].reshape(-1, 2).mul_(2)
    y[..., :2].flatten(0, 1).neg_()
    return y


def made_contiguous_if_it_is_not(x):
    y = x[:, :4]
    return (y if y.is_contiguous() else y.contiguous()).sin()


def strides_as_numbers(x):
    y = (x + 1)[:, 1::2].transpose(0, 1)
    return x * y.stride(0) + y.stride()[1] + x[:, 1:].storage_offset()


def a_shift_by_strides(x):
    y = (x + 1)[:, :4]
    return y.as_strided((*y.shape[:2], 2), y.stride(), 1) * 1


@pytest.mark.parametrize("length", [3, 6])
@pytest.mark.parametrize(
    "fn",
    [only_the_result_is_read, written_before, another_part_is_written, a_view_at_every_size,
     made_contiguous_if_it_is_not, strides_as_numbers, a_shift_by_strides],
)  # fmt: skip
def test_code_that_is_the_same_either_way_runs_at_every_size(fn, length):
    assert not assert_right_where_it_runs(fn, length)


def test_a_backward_pass_that_reads_the_operand_requires_nothing():
    assert not assert_right_where_it_runs(with_gradients(only_the_result_is_read), 3)


@pytest.mark.parametrize("length", [3, 6])
def test_a_branch_on_being_contiguous_is_required(length):
    assert assert_right_where_it_runs(lambda x: x * (1 if x[:, :4].is_contiguous() else 2), length)


INTO = {
    "sum": lambda x, out: torch.sum(x, 0, out=out),
    "nansum": lambda x, out: torch.nansum(x, 0, out=out),
    "prod": lambda x, out: torch.prod(x, 0, out=out),
    "mean": lambda x, out: torch.mean(x, 0, out=out),
    "nanmean": lambda x, out: torch.nanmean(x, 0, out=out),
    "cumsum": lambda x, out: torch.cumsum(x, 0, out=out),
    "cumprod": lambda x, out: torch.cumprod(x, 0, out=out),
    "norm": lambda x, out: torch.norm(x, 2, 0, out=out),
    "var": lambda x, out: torch.var(x, 0, out=out),
    "logsumexp": lambda x, out: torch.logsumexp(x, 0, out=out),
    "amax": lambda x, out: torch.amax(x, 0, out=out),
    "any": lambda x, out: torch.any(x, 0, out=out),
    "mul": lambda x, out: torch.mul(x, x, out=out),
    "div": lambda x, out: torch.div(x, 3, out=out),
    "exp": lambda x, out: torch.exp(x, out=out),
    "gt": lambda x, out: torch.gt(x, 2, out=out),
    "cat": lambda x, out: torch.cat([x, x], out=out),
    "mm": lambda x, out: torch.mm(x, x.T, out=out),
    "arange": lambda x, out: torch.arange(0, x.shape[0], out=out),
    "full": lambda x, out: torch.full((x.shape[0],), 2.5, out=out),
    "ones": lambda x, out: torch.ones((x.shape[0],), out=out),
    "linspace": lambda x, out: torch.linspace(0, 7, x.shape[0], out=out),
}


@pytest.mark.parametrize("op", INTO.values(), ids=INTO)
@pytest.mark.parametrize(
    ("given", "wanted"),
    [(torch.float64, torch.int64), (torch.float32, torch.float64), (torch.int32, torch.float32),
     (torch.int64, torch.uint8)],
    ids=str,
)  # fmt: skip
def test_out_of_another_dtype_computes_or_fails_as_in_eager(op, given, wanted):
    def fn(x):
        return op(x, torch.empty(0, dtype=wanted))

    example, other = ((randn(rows, 2).abs() * 2 + 1).to(given) for rows in (3, 5))
    try:
        (expected,) = eager(fn, [other])
    except (RuntimeError, TypeError):
        with pytest.raises(decomp.DecompError):
            decomp.from_torch(fn, [example], [{0: "N"}])
    else:
        (result,) = run(decomp.from_torch(fn, [example], [{0: "N"}]), [other])
        torch.testing.assert_close(torch.tensor(result), expected, rtol=1e-6, atol=0)
