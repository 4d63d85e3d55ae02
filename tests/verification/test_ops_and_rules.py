"""Ops and rules are checked with no test written for them."""

from unittest import mock

import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.language.spec import checked
from decomp.runtime.native.executable import Executable
from decomp.testing import assert_verified
from decomp.verification.examples import examples_of
from decomp.verification.executors import Trial
from decomp.verification.inputs.sampler import Effort
from decomp.verification.op_checks import check_call, checkable_ops, verify_ops
from decomp.verification.report import Report, merged
from decomp.verification.round_trips import round_trip_of_example
from decomp.verification.rule_checks import checkable_rules
from tests.sweeps import sweep

#: These iterate, which is slow. `tests/ops/test_linear_algebra.py` compares them with PyTorch on every run.
ITERATIVE = ops.svd, ops.eigh, ops.pinv


@pytest.mark.parametrize("op", [sweep(op) if op in ITERATIVE else op for op in checkable_ops()], ids=str)
def test_every_op_passes_its_first_few_cases(op):
    """`decomp verify --all`, which is a sweep, runs all the cases, in more dtypes and natively too."""
    trips = [round_trip_of_example(op, example) for example in examples_of(op)]
    checks = [check for trip in trips for check in check_call(op, trip, Trial.of(trip.graph, 0, Effort(at_most=5)))]
    report = Report(merged(checks))
    assert report.ok, str(report)


@pytest.mark.parametrize("op", [ops.prelu, ops.conv, ops.activation, ops.softmax], ids=str)
def test_an_op_passes_in_full(op):
    assert_verified(op, backend="numpy")


@pytest.mark.parametrize("rule", checkable_rules(), ids=lambda rule: f"{rule.name}-{rule.root}")
def test_every_rule_passes_its_first_few_cases(rule, monkeypatch):
    for effort in ("THOROUGH", "BRIEF"):
        monkeypatch.setattr(f"decomp.verification.rule_checks.{effort}", Effort(at_most=3))
    assert_verified(rule)


def test_ops_that_share_a_native_build_each_pass():
    reports = list(verify_ops([ops.amax_grad, ops.relu, p.cumsum], backend="native"))
    assert [report.subject for report in reports] == ["amax, amax_grad", "relu, relu_grad", "cumsum"]
    assert all(report.ok and report.checks[-1].name == "native against NumPy" for report in reports)
    assert all(report.checks[-1].cases > 20 for report in reports)


def test_a_fault_in_the_native_executor_is_found():
    def run_badly(self, arrays):
        return [array + (array.size > 30) for array in run(self, arrays)]

    run = Executable.run
    with mock.patch.object(Executable, "run", run_badly):
        report = decomp.verify(ops.relu, backend="native")
    assert [check.name for check in report.checks if check.failure] == ["native against NumPy"]


def define_cube(slope):
    @decomp.op
    def third_power(x):
        return x * x * x

    @decomp.gradient_of(third_power)
    def third_power_grad(x, out_grad):
        return slope(x) * out_grad

    return third_power_grad


def test_an_op_with_no_spec_is_checked_on_guessed_calls():
    assert_verified(define_cube(lambda x: 3 * x * x), backend="numpy")


@pytest.mark.parametrize("slope", [lambda x: 2 * x * x, lambda x: 3 * x * abs(x), lambda x: 3.01 * x * x])
def test_a_wrong_gradient_fails_in_one_line(slope):
    with pytest.raises(AssertionError, match=r"(?s)finite differences +failed.*but the slope of out along x"):
        assert_verified(define_cube(slope), backend="numpy")


def test_a_linear_op_gets_the_adjoint_identity():
    @decomp.op
    def running_sum(x):
        return p.cumsum(x, 0)

    @decomp.gradient_of(running_sum)
    def running_sum_grad(out_grad):
        return running_sum(out_grad)

    report = decomp.verify(running_sum, backend="numpy")
    assert [check.name for check in report.checks if check.failure] == ["adjoint identity"]


def test_a_reference_finds_a_wrong_forward_op_that_agrees_with_its_gradient():
    @checked(dict(x="f32[N]"), reference=lambda torch, x: torch.nn.functional.softsign(x))
    @decomp.op
    def softsign(x):
        return x / (2 + abs(x))

    report = decomp.verify(softsign, backend="numpy")
    assert {check.name: check.status for check in report.checks} == {
        "PyTorch": "failed",
        "finite differences": "passed",
    }


def test_a_wrong_axis_that_only_adds_a_requirement_is_found():
    @checked(dict(x="f32[N, C]"), reference=lambda torch, x: x - x.sum(1, keepdim=True))
    @decomp.op
    def less_its_sum(x):
        return x - p.broadcast(ops.sum(x, axis=1, keepdim=True), x.shape[::-1])

    assert "less_its_sum requires" in decomp.verify(less_its_sum, backend="numpy").failures[0].message


def test_an_op_that_no_guess_fits_is_not_verified():
    @decomp.op
    def scaled(x, *, factor):
        return x * factor

    report = decomp.verify(scaled, backend="numpy")
    assert not report.ok and "Give it some with @checked" in str(report)


def test_an_example_that_does_not_trace_is_a_failure():
    @checked(dict(x="f32[3]", y="f32[4]"))
    @decomp.op
    def both(x, y):
        return x + y

    assert "An example cannot be traced" in decomp.verify(both, backend="numpy").failures[0].message


def test_a_spec_that_names_no_parameter_is_refused():
    with pytest.raises(decomp.DecompError, match="has no parameter y"):
        checked(dict(y="f32[N]"))(decomp.op(define_cube))


RIGHT_RULES = {
    "one op": decomp.rule(ops.relu_grad)(lambda out, out_grad: out_grad * (out > 0).astype(out.dtype)),
    "primitives": decomp.rule(lambda x, y: p.exp(x) * p.exp(y))(lambda x, y: p.exp(x) / p.exp(-y)),
    "composites": decomp.rule(lambda x: p.log(ops.softmax(x)))(lambda x, axis: ops.log_softmax(x, axis=axis)),
    "a constant": decomp.rule(lambda x: x * 2)(lambda x: x + x),
}
WRONG_RULES = {
    "a kink": decomp.rule(ops.relu_grad)(lambda out, out_grad: p.where(out >= 0, out_grad, 0)),
    "an ignored axis": decomp.rule(lambda x: p.log(ops.softmax(x)))(lambda x, axis: ops.log_softmax(x)),
    "a sign": decomp.rule(lambda x: p.sqrt(x * x))(lambda x: x),
    "an overflow": decomp.rule(ops.sigmoid)(lambda x: p.exp(x) / (1 + p.exp(x))),
    "a type": decomp.rule(ops.relu)(lambda x: x > 0),
}


@pytest.mark.parametrize("name", RIGHT_RULES)
def test_a_right_rule_passes(name):
    assert_verified(RIGHT_RULES[name])


@pytest.mark.parametrize("name", WRONG_RULES)
def test_a_wrong_rule_fails(name):
    assert decomp.verify(WRONG_RULES[name]).failures


def test_a_rule_that_never_fires_is_not_verified():
    report = decomp.verify(decomp.rule(ops.relu, when=lambda x: x.ndim == 9)(lambda x: x))
    assert not report.ok and "It fires on no example" in str(report)
