"""`decomp verify`."""

import json
import sys

import pytest
from click.testing import CliRunner

from decomp.cli import main

OWN = """
import decomp
import numpy as np
from decomp import ops
from decomp.ops import relu

@decomp.op
def halved(x):
    return x / 2

@decomp.rule(relu)
def relu_by_abs(x):
    return abs(x)

def forward(x: "f32[N]"):
    return relu(x)

def right(x):
    return np.maximum(x, 0)
"""


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_ops.py").write_text(OWN)
    yield lambda line: CliRunner().invoke(main, ["verify", "--backend", "numpy", *line.split()])
    sys.modules.pop("own_ops", None)


def test_an_op_gets_its_table(verify):
    result = verify("relu_grad --seed 5")
    assert result.exit_code == 0
    assert result.stdout.startswith("relu, relu_grad: OK") and "(seed 5)" in result.stdout


def test_a_python_file_stands_for_what_it_defines_and_a_failure_sets_the_status(verify):
    result = verify("own_ops.py --json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["ok"]) == (1, False)
    assert {each["subject"]: each["ok"] for each in found["reports"]} == {
        "halved": True,
        "rule relu_by_abs, for relu": False,
    }


def test_several_subjects_get_a_line_each_and_totals(verify):
    lines = verify("relu relu_grad cross_entropy_shortcut").stdout.splitlines()
    assert [line.split()[0] for line in lines if line] == ["relu,", "rule", "2"]
    assert lines[-1] == "2 passed, 0 failed, 0 not verified."


@pytest.mark.parametrize(("line", "status"), [("--against own_ops.py:right", 0), ("--against numpy:abs", 1), ("", 1)])
def test_a_model_is_compared_with_a_kernel(verify, line, status):
    result = verify(f"own_ops.py:forward {line}")
    assert (result.exit_code, result.stdout.split(": ")[0]) == (status, "own_ops.py:forward")


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("", 2, "or give --all"),
        ("relu --against a.onnx", 2, "need a MODEL"),
        ("sofmax", 1, "Did you mean softmax?"),
        ("absent.dg", 1, "absent.dg"),
        ("own_ops.py:forward --against own_ops.py:rihgt", 1, "Did you mean right?"),
        ("--kit own_ops.py", 1, "A backend is a function"),
    ],
)
def test_a_mistake_gets_a_message(verify, line, status, complaint):
    result = verify(line)
    assert result.exit_code == status and complaint in result.stderr


@pytest.mark.sweep
def test_everything_passes_on_both_executors(in_python):
    """In a process of its own, which lacks the ops that other tests define."""
    assert " passed, 0 failed" in in_python("-m", "decomp", "verify", "--all", "--backend", "native").stdout
