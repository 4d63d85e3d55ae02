"""`decomp.translation`, against the ops that it translates."""

import warnings

import pytest
import torch
from torch import Tensor, nn
from torch.library import custom_op

import decomp
import primitives as p
from decomp import DecompError, UnsupportedOpError, ops
from decomp.frontends.torch import table
from tests.frontends.torch.compare import assert_close, assert_matches_eager, randn, run, with_gradients
from tests.sweeps import sweep

aten = torch.ops.aten
X, OTHERS, ROWS = randn(3, 4), [[randn(5, 4)], [randn(1, 4)]], [{0: "N"}]


@pytest.fixture(autouse=True)
def _forget_translations():
    before = dict(table.entries())
    yield
    table._ENTRIES.clear()
    table._ENTRIES.update(before)
    table.plain_form.cache_clear()
    table.expansion_of.cache_clear()


@custom_op("ours::leaky", mutates_args=())
def leaky(x: Tensor, slope: float = 0.25, *, shift: int = 0) -> Tensor:
    return torch.from_numpy(x.numpy(force=True).clip(0) + slope * x.numpy(force=True).clip(None, 0) + shift)


@custom_op("ours::leaky_backward", mutates_args=())
def leaky_backward(grad: Tensor, x: Tensor) -> Tensor:
    """Not the true gradient, so that the tests can tell which one they got."""
    return grad * x.sigmoid()


leaky.register_fake(lambda x, slope=0.25, *, shift=0: torch.empty_like(x))
leaky_backward.register_fake(lambda grad, x: torch.empty_like(x))
leaky.register_autograd(
    lambda ctx, grad: (leaky_backward(grad, *ctx.saved_tensors), None),
    setup_context=lambda ctx, inputs, keyword_only_inputs, output: ctx.save_for_backward(inputs[0]),
)


@custom_op("ours::moments", mutates_args=())
def moments(parts: list[Tensor], weight: Tensor | None, axes: list[int], count: int) -> tuple[Tensor, Tensor]:
    x = torch.cat(parts) * (1 if weight is None else weight)
    return x.sum(axes) / count, x.argmax(1)


@custom_op("ours::accumulate", mutates_args=["total"])
def accumulate(x: Tensor, total: Tensor) -> Tensor:
    total += x.sum(0)
    return x * total


accumulate.register_fake(lambda x, total: torch.empty_like(x))


def translate_leaky(given=leaky):
    decomp.translation(given)(lambda x, slope, *, shift: ops.leaky_relu(x, slope=slope) + shift)
    decomp.translation(leaky_backward)(lambda grad, x: grad * ops.sigmoid(x))


def translate_accumulate():
    @decomp.translation(accumulate)
    def _(x, total):
        total = total + ops.sum(x, axis=0)
        return x * total, total


def accumulating(x):
    totals = torch.ones(2, 4, dtype=x.dtype)
    return accumulate(x, totals[1]), totals


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3).double()

    def forward(self, x):
        return leaky(self.linear(x), shift=1).square().mean()


def step_in_eager(net, x, call=None):
    loss = (net if call is None else call)(x)
    return [loss, *torch.autograd.grad(loss, list(net.parameters()))]


@pytest.mark.parametrize("given", [leaky, torch.ops.ours.leaky, torch.ops.ours.leaky.default])
def test_an_op_is_captured_with_its_registered_gradient(given):
    translate_leaky(given)
    assert_matches_eager(with_gradients(lambda x: leaky(x) * leaky(x, 2.0, shift=3)), [X], ROWS, OTHERS)


def test_a_training_step_verifies_although_the_gradient_is_not_the_true_one():
    translate_leaky()
    net = Net()
    step = decomp.from_torch(net, [X], ROWS, backward=True)
    assert_close(run(step, OTHERS[0]), step_in_eager(net, *OTHERS[0]))
    assert decomp.verify(step).ok


def test_lists_optional_tensors_sizes_and_several_results_need_no_fake_kernel():
    @decomp.translation(moments)
    def _(parts, weight, axes, count):
        x = p.concat(parts) * (1 if weight is None else weight)
        return ops.sum(x, axis=axes) / count, ops.argmax(x, axis=1)

    def both(x):
        return moments([x, x * x], None, [0], x.shape[0]), moments([x], x[0], [0, 1], 2)

    assert_matches_eager(both, [X], ROWS, OTHERS)


def test_a_translation_may_leave_out_arguments_that_are_at_their_defaults():
    decomp.translation(leaky)(lambda x: ops.leaky_relu(x, slope=0.25))
    assert_matches_eager(lambda x: leaky(x, 0.25), [X])
    for call, name in [(lambda x: leaky(x, 0.5), "slope"), (lambda x: leaky(x, shift=1), "shift")]:
        with pytest.raises(UnsupportedOpError, match=f"should take the argument {name}"):
            decomp.from_torch(call, [X])


def test_a_dtype_arrives_as_ours_even_at_its_default():
    @custom_op("ours::count", mutates_args=())
    def count(length: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.arange(length, dtype=dtype)

    decomp.translation(count)(lambda length, dtype: p.iota(length).astype(dtype))
    assert_matches_eager(lambda x: (count(x.shape[0]), count(2, torch.int32)), [X], ROWS, OTHERS)


def test_a_written_argument_gets_the_last_value_returned():
    translate_accumulate()
    assert_matches_eager(accumulating, [X], ROWS, OTHERS)
    decomp.translation(accumulate)(lambda x, total: x * total)
    with pytest.raises(UnsupportedOpError, match="then the new value of each argument that it writes to"):
        decomp.from_torch(accumulating, [X])


def test_an_op_of_a_library_may_return_a_list_and_sizes_from_data():
    with torch.library._scoped_library("others", "DEF") as library:
        library.define("by_sign(Tensor x) -> Tensor[]")
        library.impl("by_sign", lambda x: [x[x > 0], x[x <= 0]], "CPU")
        by_sign = torch.ops.others.by_sign
        decomp.translation(by_sign)(lambda x: [ops.masked_select(x, x > 0), ops.masked_select(x, x <= 0)])
        assert_matches_eager(lambda x: by_sign(x), [X], ROWS, OTHERS)


def test_an_aten_translation_replaces_ours_and_serves_the_in_place_form():
    decomp.translation(aten.relu)(lambda x: (x + abs(x)) / 2)
    graph = assert_matches_eager(lambda x: x.relu() + (-x).relu_(), [X], ROWS, OTHERS)
    assert "relu" not in graph.op_counts()


def test_the_refusal_of_an_op_names_the_remedy():
    with pytest.raises(UnsupportedOpError, match=r"ours\.leaky \(.*Give it one with decomp\.translation"):
        decomp.from_torch(lambda x: leaky(x), [X])


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (lambda x: ops.leaky_relu(x, slope=0.2501), X.float(), r"On the example, element \[\d, \d\] of result 0"),
        (lambda x: x, torch.ones(3, 4), "With random elements"),
        (lambda x: x * float("nan"), X, "is nan, but"),
        (lambda x: x.T, X, r"gives f64\[4, 3\] here"),
        (lambda x: x > 0, X, r"gives bool\[3, 4\] here"),
        (lambda x: (x, x), X, "returns 2 values, but should return 1"),
        (lambda x: None, X, "should be a symbolic value"),
        (torch.relu_, X, "Its translation raised"),
    ],
)
def test_a_wrong_translation_is_refused(function, example, message):
    decomp.translation(leaky)(lambda x: function(x))
    with pytest.raises(UnsupportedOpError, match=message):
        decomp.from_torch(lambda x: leaky(x), [example])


def test_a_wrong_gradient_is_refused_although_the_example_hides_it():
    translate_leaky()
    decomp.translation(leaky_backward)(lambda grad, x: ops.sigmoid(x))
    with pytest.raises(UnsupportedOpError, match=r"ours\.leaky_backward .*disagrees"):
        decomp.from_torch(lambda x: leaky(x).sum(), [X], backward=True)


def test_a_tolerance_admits_an_inexact_op():
    decomp.translation(leaky, tolerance=1e-2)(lambda x: ops.leaky_relu(x, slope=0.251))
    assert "leaky_relu" in decomp.from_torch(lambda x: leaky(x), [X]).op_counts()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_where_terms_cancel_is_no_disagreement(dtype):
    decomp.translation(aten._softmax_backward_data)(
        lambda grad, y, axis, dtype: y * grad - y * ops.sum(y * grad, axis=axis, keepdim=True)
    )
    step = decomp.from_torch(lambda x: (3 * x.softmax(1)).sum(), [randn(20, 300, dtype=dtype)], backward=True)
    assert "softmax_grad" not in step.op_counts()


@pytest.mark.parametrize(
    ("given", "message"),
    [(torch.relu, "takes an op"), (aten.view, "share no memory"), (aten.relu_, "plain form"), (aten.equal, "tensors")],
)
def test_what_cannot_have_a_translation_is_refused(given, message):
    with pytest.raises(DecompError, match=message):
        decomp.translation(given)


def test_translating_an_op_that_capture_never_sees_warns():
    with pytest.warns(decomp.CaptureWarning, match="spells aten.linear in other ops"):
        decomp.translation(aten.linear)(lambda x, weight, bias: x @ weight.T + bias)


@pytest.mark.sweep
def test_exported_programs_use_translations(tmp_path):
    translate_leaky()
    net = Net()
    program = torch.export.export(net, (X,), dynamic_shapes=[{0: torch.export.Dim("N")}])
    torch.export.save(program, tmp_path / "net.pt2")
    expected = step_in_eager(net, *OTHERS[0])
    assert_close(run(decomp.load(tmp_path / "net.pt2"), OTHERS[0]), expected[:1])
    assert_close(run(decomp.from_torch(program, backward=True), OTHERS[0]), expected)


@pytest.mark.sweep
def test_an_op_that_writes_is_read_from_a_functional_program():
    class Accumulating(nn.Module):
        def forward(self, x):
            return accumulating(x)

    translate_accumulate()
    program = torch.export.export(Accumulating(), (X,), dynamic_shapes=[{0: torch.export.Dim("N")}])
    with warnings.catch_warnings(action="ignore"):
        functional = program.run_decompositions()
    for each in (program, functional):
        assert_close(run(decomp.from_torch(each), OTHERS[0]), accumulating(*OTHERS[0]))


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="decomp", dynamic=True, fullgraph=True, options={"backend": "numpy"})


@pytest.mark.parametrize("writes", [False, sweep(True)])
def test_torch_compile_uses_translations(writes):
    translate_leaky()
    translate_accumulate()
    net = Net()
    fast = compiled(accumulating if writes else net)
    for x in (X, *OTHERS[0]):
        if writes:
            torch.testing.assert_close(fast(x), accumulating(x))
        else:
            torch.testing.assert_close(step_in_eager(net, x, fast), step_in_eager(net, x))


def test_torch_compile_checks_a_translation_on_the_real_arguments():
    decomp.translation(leaky)(lambda x: x)
    with pytest.raises(UnsupportedOpError, match="disagrees"):
        compiled(lambda x: leaky(x.cumsum(0)))(X)
