"""`torch.cond`, and an `if` on sizes: captured on one side, and right on both."""

import copy
import importlib.util
from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import decomp
import primitives
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients
from tests.models.zoo import eager_step
from tests.sweeps import sweep

ROWS = [{0: "N"}]


def pad_if_odd(x):
    if x.shape[0] % 2 == 1:
        x = F.pad(x, (0, 0, 0, 1), value=3)
    return x[0::2] * x[1::2]


def pad_to_a_multiple(x):
    rows = x.shape[0]
    if rows % 4:
        amounts = (0, 0, 0, 4 - rows % 4)
        x = F.pad(x, amounts)
    return x.view(-1, 4, 2).sin().sum(1)


def flagged(x):
    is_special = x.shape[0] == 3 or x.shape[0] > 5
    y = x.exp()
    if not is_special:
        y = y[1:] * 2
    return y


def early_return(x):
    if len(x) <= 4:
        return x.cos()
    y = x.sin()
    if len(x) % 2:
        return y * y
    return y[:2]


def chain(x):
    if x.shape[0] < 3:
        scale, first = 0.5, 0
    elif x.shape[0] < 6:
        scale, first = 0.1, 1
    else:
        scale, first = -2.0, 2
    return x[first:] * scale


def in_a_loop(x):
    for limit in (6, 3):
        if x.shape[0] > limit:
            x = F.avg_pool1d(x.T, 2).T
    return x


def unequal_shapes(x):
    y = x[::2].repeat_interleave(2, 0)
    if y.shape != x.shape:
        y = y[:-1]
    return x * y


def root_of_a_difference(x):
    return x * (x.abs() * (x.shape[0] - 4)).sqrt() if x.shape[0] > 4 else x * 3


def looked_up(x):
    return x[torch.tensor([3, 0])].exp() if x.shape[0] > 3 else x


def recomputed(x):
    return checkpoint(pad_if_odd, x, use_reentrant=False)


ON_SIZES = [
    pad_if_odd, pad_to_a_multiple, flagged, early_return, chain, in_a_loop, unequal_shapes, root_of_a_difference,
    looked_up, recomputed,
]  # fmt: skip


@pytest.mark.parametrize("rows", [7, sweep(4)])
@pytest.mark.parametrize("fn", ON_SIZES)
def test_an_if_on_sizes_is_right_on_both_sides_and_needs_only_the_primitives(fn, rows):
    others = [[randn(count, 2)] for count in (1, 2, 3, 5, 6, 8, 13)]
    graph = assert_matches_eager(with_gradients(fn), [randn(rows, 2)], ROWS, others)
    assert decomp.decompose(graph).op_counts().keys() <= set(primitives.NAMES)


class Either(nn.Module):
    def __init__(self, choose):
        super().__init__()
        self.a, self.b, self.choose = nn.Linear(2, 2), nn.Linear(2, 2), choose

    def forward(self, x):
        return self.choose(self, self.a(x)).square().sum()


def by_an_if(m, h):
    return m.a(h).tanh() if h.shape[0] > 4 else m.b(h)


@pytest.mark.parametrize(
    "choose",
    [by_an_if, lambda m, h: torch.cond(h.shape[0] > 4, lambda h: m.a(h).tanh(), m.b, (h,))],
    ids=["if", "cond"],
)
def test_each_side_trains_its_own_parameters(choose):
    model = Either(choose).double()
    step = decomp.from_torch(model, [randn(3, 2)], ROWS, backward=True)
    for rows in (2, 6):
        expected = eager_step(copy.deepcopy(model), [randn(rows, 2)])
        assert_close(run(step, [randn(rows, 2)], "native"), [torch.as_tensor(expected[name]) for name in step.outputs])
    assert "cond" in decomp.compile(step, "numpy").graph.op_counts()  # no layer runs in vain


def noisy(x):
    return x + torch.randn(x.shape, dtype=x.dtype) if x.shape[0] > 4 else x + 1


@pytest.mark.filterwarnings("error::decomp.CaptureWarning")
@pytest.mark.parametrize("rows", [3, 6])
def test_a_side_draws_anew_in_each_call_and_the_same_when_it_is_recomputed(rows):
    def step(x):
        x = x.detach().requires_grad_()
        square = checkpoint(lambda x: noisy(x) ** 2, x, use_reentrant=False)
        return square, *torch.autograd.grad(square.sum(), x), noisy(x) - noisy(x)

    square, slope, difference = run(decomp.from_torch(step, [randn(rows)], ROWS), [randn(9)])
    assert slope**2 == pytest.approx(4 * square)
    assert difference.all()


def pops(x):
    scales = [2, 3]
    if x.shape[0] > 4:
        x = x * scales.pop()
    return x * scales[-1]


def writes_through(x):
    whole = y = x * 2
    if x.shape[0] > 4:
        y = y.sin()
    y += 1
    return whole


def writes_inside(x):
    y = x * 2
    if x.shape[0] > 4:
        y += 1
    return y


def leaves_a_flag(x):
    extra = None
    if x.shape[0] > 4:
        extra = x
    return x if extra is None else x * 2


def reads_a_size(x):
    count = int((x > 0).sum()) if x.shape[0] > 4 else 1
    return torch.ones(count)


def prints(x):
    if x.shape[0] > 4:
        print("long")
    return x * 2


def pops_in_its_test(x):
    limits = [2, 7, 4]
    if x.shape[0] > limits.pop():
        x = x.sin()
    return x * limits[-1]


def catches_a_failure(x):
    with suppress(Exception):
        x = x * x[4] if x.shape[0] > 4 else x * 2
    return x


def catches_a_read(x):
    extra = None
    if x.shape[0] > 4:
        extra = x
    with suppress(Exception):
        x = x * 2 if extra is None else x * extra
    return x


def asks_which(x):
    y = x.sin() if x.shape[0] > 4 else x
    return x if y is x else x + y


@with_gradients
def hooks_a_shared_result(x):
    y = x.sin()
    z = y * 2 if x.shape[0] > 4 else y
    z.register_hook(lambda grad: grad * 3)
    return z + y.cos()


@with_gradients
def hooks_an_outer_tensor(x):
    y = x.sin()
    scale = 2 if x.shape[0] > 4 else bool(y.register_hook(lambda grad: grad * 3)) + 2
    return y * scale


def assigns_data(x):
    y = x.sin()
    scale = 2 if x.shape[0] > 4 else setattr(y, "data", x) or 3
    return y * scale


def differentiates_inside(x):
    x = x.detach().requires_grad_()
    y = x.sin()
    return torch.autograd.grad((y * x).sum(), x)[0] if x.shape[0] <= 4 else y


def ends_gradients(x):
    mode = torch.set_grad_enabled(False).mode if x.shape[0] > 4 else False
    scale = 2 + torch.is_grad_enabled() + mode
    torch.set_grad_enabled(True)
    return x * scale


def asks_for_a_gradient(x):
    x = x.detach().requires_grad_()
    y = x.detach() if x.shape[0] > 4 else x * 2
    z = y.sin()
    return z * 3 if z.requires_grad else z


def asks_for_a_gradient_in_a_side(x):
    x = x.detach().requires_grad_()
    y = x.detach() if x.shape[0] > 4 else x * 2
    return y * (1 + y.requires_grad) if x.shape[0] % 2 else y


ONE_SIDED = [
    pops, writes_through, writes_inside, leaves_a_flag, reads_a_size, prints, pops_in_its_test, catches_a_failure,
    catches_a_read, asks_which, hooks_a_shared_result, hooks_an_outer_tensor, assigns_data, differentiates_inside,
    ends_gradients, asks_for_a_gradient,
]  # fmt: skip


@pytest.mark.parametrize("fn", ONE_SIDED)
def test_a_branch_whose_sides_cannot_both_run_is_required(fn, capsys):
    code = fn.__code__
    graph = assert_matches_eager(fn, [randn(3)], ROWS, [[randn(4)]])
    with pytest.raises(decomp.ShapeError, match=r"test_branches.py:\d+ took a branch on a size.*N <= 4"):
        run(graph, [randn(5)])
    assert (fn.__code__, capsys.readouterr().out) == (code, "")


def test_a_side_that_asks_for_the_gradient_of_a_merged_tensor_is_right_or_refuses():
    graph = decomp.from_torch(asks_for_a_gradient_in_a_side, [randn(3)], ROWS)
    right = []
    for rows in range(1, 8):
        with suppress(decomp.ShapeError):
            assert_close(run(graph, [randn(rows)]), eager(asks_for_a_gradient_in_a_side, [randn(rows)]))
            right.append(rows)
    assert {1, 3} <= set(right)  # these take the example's sides


def asks_for_a_sure_gradient(x):
    x = x.detach().requires_grad_()
    y = x.detach() if x.shape[0] > 4 else x * 2
    z = y + x
    return z * 3 if z.requires_grad else z


def counts_down(x):
    left = 2 if x.shape[0] > 4 else 1
    left -= 1
    return x.sin() if left else x


def has_its_own_cond(x, cond=lambda steps: steps * 2):
    return x * cond(3 if x.shape[0] > 4 else 5)


def limits_odd_sizes(x):
    return x + torch.arange(100)[: x.shape[0]] if x.shape[0] % 2 else x


def squeezes_in_a_side(x):
    return x.sin() if x.shape[0] > 4 else x.squeeze().exp().reshape(-1)


def is_alike_at_one(x):
    return x.mean(0) if x.shape[0] < 2 or x.shape[0] % 2 else x.sum(0)


@pytest.mark.parametrize(
    "fn",
    [counts_down, has_its_own_cond, limits_odd_sizes, squeezes_in_a_side, is_alike_at_one, asks_for_a_sure_gradient],
)
def test_keeping_both_sides_loses_no_size_and_no_number(fn):
    assert_matches_eager(fn, [randn(4)], ROWS, [[randn(count)] for count in (1, 2, 3, 5, 200)])


def test_an_except_does_not_hide_that_a_cond_was_refused():
    def tolerant(x):
        with suppress(Exception):
            return torch.cond(x.sum() > 0, lambda: x[x > 0], x.sin)
        return x

    with pytest.raises(decomp.UnsupportedOpError, match="a size that it took from data"):
        decomp.from_torch(tolerant, [randn(3)])


def test_a_file_that_was_edited_since_its_import_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def scaled(x):\n    return x * 2 if x.shape[0] > 4 else x * 3\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text("def scaled(x):\n    return x * 5 if x.shape[0] > 4 else x * 3\n")
    with pytest.raises(decomp.ShapeError, match="N <= 4"):
        run(decomp.from_torch(module.scaled, [randn(3)], ROWS), [randn(5)])


def plain_cond(pred, if_true, if_false, operands=()):
    return (if_true if pred else if_false)(*operands)


def nested(x, cond):
    def inner(y):
        return cond(y.max() > 3, torch.sqrt, lambda z: z * x, (y,))

    return cond(x.min() > 0, inner, torch.sin, (x * 2,))


def second_order(x, cond):
    y = cond(x.min() > 0, lambda: x.log() * x, lambda: x**3)
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


ON_DATA = {
    "no NaN": lambda x, cond: cond(x.min() > 0, torch.log, torch.exp, (x,)),
    "no index error": lambda x, cond: cond(x.min() > 0, lambda: x[(x.min() < 0).long()[None] * 99], lambda: x[:1] * 2),
    "unequal sizes": lambda x, cond: cond(x.min() > 0, lambda: x[1:] * 2, lambda: x.repeat(2)),
    "a mask inside": lambda x, cond: cond(x.min() > 0, lambda: x[x > 1].sum(), x.mean),
    "several results": lambda x, cond: torch.mul(*cond(x.min() > 0, lambda: (x + 1, x > 1), lambda: (x * 2, x < 0))),
    "nested": nested,
    "second order": second_order,
}


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("name", ON_DATA)
def test_torch_cond_follows_each_runs_data(name, first, monkeypatch):
    calls = [[torch.tensor(each, dtype=torch.float64)] for each in ([-1, 2, 0], [1, 0.5, 1.25], [4, 1], [-3])]
    # Eager's own cond would compile each call.
    monkeypatch.setattr("torch._higher_order_ops.utils._hop_compile_and_call", lambda _, args, *rest: plain_cond(*args))
    step = with_gradients(lambda x: ON_DATA[name](x, torch.cond))
    graph = decomp.from_torch(step, calls[first], ROWS)
    for call in calls:
        assert_close(run(graph, call), eager(step, call))


def test_an_exported_program_keeps_its_cond():
    model = Either(lambda m, h: torch.cond(h.sum() > 0, lambda h: m.a(h).tanh(), lambda h: m.b(h), (h,))).double()
    program = torch.export.export(model, (randn(3, 2),), dynamic_shapes=[{0: torch.export.Dim("N")}])
    step = decomp.from_torch(program, backward=True)
    model.choose = lambda m, h: m.a(h).tanh() if h.sum() > 0 else m.b(h)
    for x in (randn(5, 2) * 9, randn(5, 2) * -9):
        expected = eager_step(copy.deepcopy(model), [x])
        assert_close(run(step, [x]), [torch.as_tensor(expected[name]) for name in step.outputs])


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, grad: grad * 2)


def test_a_custom_gradient_counts_inside_a_branch():
    step = with_gradients(lambda x: Doubled.apply(x.sin()) if x.shape[0] > 4 else x.cos())
    assert_matches_eager(step, [randn(3)], ROWS, [[randn(6)]])


@pytest.mark.parametrize(
    ("if_true", "message"),
    [
        (lambda x: x.sum(), "like dtypes and ranks"),
        (lambda x: (x, x), "like results"),
        (lambda x: x.detach().add_(1), "writes to a tensor from outside"),
        (lambda x: x[x > 0], "a size that it took from data"),
        (lambda x: Doubled.apply(x), "Pass that tensor as an operand"),
    ],
)
def test_a_cond_that_cannot_be_captured_names_the_cause_and_the_line(if_true, message):
    with pytest.raises(decomp.UnsupportedOpError, match=rf"(?s)test_branches.py:\d+.*{message}"):
        decomp.from_torch(lambda x: torch.cond(x.sum() > 0, lambda: if_true(x), x.sin).sum(), [randn(3)], backward=True)


def test_an_inner_branch_cannot_hide_the_gradient_that_it_gives_an_outer_tensor():
    def step(x):
        def inner():
            return torch.cond(x.sum() > 10, lambda: Doubled.apply(x), x.sin)

        return torch.cond(x.sum() > 0, inner, x.cos).sum()

    with pytest.raises(decomp.UnsupportedOpError, match="Pass that tensor as an operand"):
        decomp.from_torch(step, [torch.ones(2)], backward=True)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_cond_whose_side_changes_python_state_is_refused_by_what_it_changes(sign):
    scales = [2]

    def scaled(x):
        scales[:] = [2]
        y = torch.cond(x.sum() > 0, lambda: scales.append(3) or x.sin(), x.cos)
        return y * scales[-1]

    with pytest.raises(decomp.UnsupportedOpError, match=r"(?s)test_branches.py:\d+.*changes scales"):
        decomp.from_torch(scaled, [sign * torch.ones(3)])
    assert scales == [2]


def test_asking_whether_the_result_of_a_cond_needs_a_gradient_is_refused_where_the_sides_differ():
    def step(x):
        y = torch.cond(x.sum() > 0, lambda: x * 2, lambda: x.detach() * 2)
        return (y * 3 if y.requires_grad else y).sum()

    with pytest.raises(decomp.UnsupportedOpError, match=r"requires_grad \(test_branches.py:\d+\).*one side"):
        decomp.from_torch(step, [torch.ones(3)], backward=True)
