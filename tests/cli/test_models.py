"""MODEL as `file.py:function`."""

import sys
from pathlib import Path

import pytest

SYMBOLIC = """\
from __future__ import annotations
import decomp
from beside import AXIS
print("chatter")

def annotated(x: "f32[N, C]", scale=2):
    return decomp.ops.amax(x * scale, axis=AXIS)

def bare(x, y):
    return x + y

def build():
    return decomp.trace(annotated, x="f64[B, 3]")

graph = build()

def broken():
    return 1 / 0

def number():
    return 3

def mismatched(x: "f32[2]", y: "f32[3]"):
    return x + y
"""
TORCH = """\
import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu().sum()

def build():
    return Model(3, 2), (torch.ones(4, 3),), [{0: "B"}]

def keywords():
    return dict(fn=Model(3, 2), args=(torch.ones(4, 3),), backward=True)

def exported():
    return torch.export.export(Model(3, 2), (torch.ones(4, 3),))
"""


@pytest.fixture(autouse=True)
def scripts(cli):
    Path("my models").mkdir()
    Path("my models/symbolic.py").write_text(SYMBOLIC)
    Path("my models/beside.py").write_text("AXIS = 1")
    Path("net.py").write_text(TORCH)


def inputs_of(described):
    return {each["name"]: each["type"] for each in described["inputs"]}


@pytest.mark.parametrize(
    ("rest", "inputs"),
    [
        ("annotated", {"x": "f32[N, C]"}),
        ("annotated --input 'x=i32[2, M]'", {"x": "i32[2, M]"}),
        ("bare --input y=f32[N] --input x=f32[]", {"x": "f32[]", "y": "f32[N]"}),
        ("build", {"x": "f64[B, 3]"}),
        ("graph", {"x": "f64[B, 3]"}),
    ],
)
def test_a_script_gives_a_graph_and_its_printing_stays_out_of_the_json(cli, rest, inputs):
    described = cli(f"show --json 'my models/symbolic.py':{rest}")
    assert list(inputs_of(described).items()) == list(inputs.items())


@pytest.mark.parametrize(("rest", "batch"), [("build --backward", "B"), ("keywords", 4), ("exported -b", 4)])
def test_a_script_gives_a_pytorch_training_step(cli, rest, batch):
    described = cli(f"show --json net.py:{rest}")
    assert inputs_of(described) == {"x": f"f32[{batch}, 3]", "weight": "f32[2, 3]", "bias": "f32[2]"}
    assert [each["name"] for each in described["outputs"]] == ["loss", "weight.grad", "bias.grad"]


def test_a_pytorch_training_step_goes_to_onnx_and_is_checked(cli):
    result = cli("lower net.py:build --backward -o step.onnx --verify --json")
    assert [check["ok"] for check in result["checks"]] == [True, True]


def test_an_installed_modules_function_is_a_model_too(cli):
    assert "conv_grad" in cli("show decomp.demo:training_step --json")["op_counts"]


def test_import_defines_the_ops_that_a_file_uses(cli):
    Path("own_ops.py").write_text("import decomp\n@decomp.op\ndef quintupled(x):\n    return x * 5\n")
    Path("own.dg").write_text("decomp 1\ninput x: i64[]\ny = quintupled(x)\noutput y\nend")
    assert "no op called quintupled" in cli("show own.dg", status=1)
    assert cli("run own.dg x=2 --import own_ops.py --backend numpy --json")["outputs"]["y"]["elements"] == 10


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "Say which function"),
        (":biuld", "Did you mean build?"),
        (":bare", '--input "x=f32[N, 3]" --input "y=f32[N, 3]"'),
        (":broken", "symbolic.py, line 18: ZeroDivisionError"),
        (":number", "but got int"),
        (":mismatched", "symbolic.py, line 24: add"),
    ],
)
def test_a_scripts_mistake_gets_its_line_and_no_traceback(cli, rest, message):
    assert message in cli(f"show 'my models/symbolic.py{rest}'", status=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndef build(:", "bad.py, line 2: SyntaxError"),
        ("raise SystemExit(0)", "bad.py, line 1: SystemExit"),
        ("import torch", 'pip install "torch>='),
    ],
)
def test_a_script_that_cannot_be_imported_is_reported(cli, monkeypatch, text, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("bad.py").write_text(text)
    assert message in cli("show bad.py:build", status=1)
