"""What a report says, and that it can be acted on."""

import json

import numpy as np
import pytest

import decomp
from decomp import ops
from tests.verification.kernels import WRONG


def report_on(name, dtype="f32", seed=0):
    return decomp.verify(WRONG[name].graph(dtype), WRONG[name].function, seed, backend="numpy")


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("amax_gives_all_to_each_tie", [(1, 2), (1,)]),
        ("amax_is_transposed_when_square", [(2, 2), (2,)]),
        ("relu6_passes_at_six", [(1,), (1,)]),
        ("relu6_loses_the_tail_of_16", [(17,), (17,)]),
        ("embedding_loses_repeated_ids", [(2, 1), (2,), (2, 1)]),
    ],
)
def test_a_failure_is_shrunk_to_the_smallest_input(name, shapes):
    assert [array.shape for array in report_on(name).failures[0].inputs.values()] == shapes


def test_shrinking_keeps_the_kink_and_makes_the_rest_plain():
    inputs = report_on("relu6_passes_at_six").failures[0].inputs
    assert {name: array.tolist() for name, array in inputs.items()} == {"out": [6], "g": [1]}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("amax_gives_all_to_each_tie", "bf16"), ("amax_returns_float64", "f32"), ("relu6_loses_the_tail_of_1024", "f64")],
)
def test_the_reproducer_runs_and_fails_on_its_assertion(name, dtype):
    *setup, assertion = (
        report_on(name, dtype).failures[0].reproducer.replace("(path))", "(path), 'numpy')").splitlines()
    )
    scope = {}
    exec("\n".join(setup), scope)
    with pytest.raises(AssertionError):
        exec(assertion, scope)


def test_a_seed_gives_the_same_report_and_another_seed_other_inputs():
    def inputs_seen(seed):
        seen = []
        decomp.verify(graph, lambda x: seen.append(x.tobytes()) or x, seed, backend="numpy")
        return seen

    graph = decomp.trace(lambda x: x, x="f32[N, C]")
    assert inputs_seen(3) == inputs_seen(3) != inputs_seen(4)
    assert str(report_on("sum_rounds_to_half", seed=3)) == str(report_on("sum_rounds_to_half", seed=3))


def test_the_json_holds_what_the_table_does():
    report = report_on("amax_gives_all_to_each_tie")
    found = json.loads(report.to_json())
    (check,) = found["checks"]
    assert (found["ok"], check["status"]) == (False, "failed")
    assert check["name"] in str(report) and check["message"] in str(report)
    assert check["reproducer"] == report.failures[0].reproducer


def test_with_no_independent_check_a_graph_is_not_ok(backend):
    report = decomp.verify(decomp.decompose(decomp.trace(lambda x: ops.relu(x), x="f32[N]")), backend=backend)
    assert not report.ok and not report.failures
    assert "NOT VERIFIED" in str(report) and "skipped" in str(report)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (dict(against=3), "against should be a function, a graph or a file's path"),
        (dict(against="absent.onnx"), "absent.onnx"),
        (dict(against=lambda: 0), "cannot be called with the inputs"),
        (dict(seed=-1), "seed should be an integer"),
        (dict(backend="gpu"), "backend should be one of"),
        (dict(graph=np.exp), "Expected a graph, an op or a rule"),
        (dict(graph=ops.relu, against=np.exp), "Trace a call of relu"),
    ],
)
def test_a_bad_argument_is_refused(arguments, complaint):
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.verify(**{"graph": decomp.trace(lambda x: x, x="f32[N]"), **arguments})
