"""The commands on a model with a loop, a branch and a size from data."""

import shutil
from pathlib import Path

import pytest

TYPED = Path(__file__).parents[1] / "dg/version2/typed.dg"
LOOP = """\
decomp 2
input x: f32[N]
zero = constant(0.0)
total = scan(zero, x, length=N, carries=1, sliced=1)
  graph body(sum: f32[], row: f32[])
    term = relu(row)
    next = add(sum, term)
  return next
output total
end
"""


@pytest.fixture(autouse=True)
def _models(cli):
    shutil.copy(TYPED, "all.dg")
    Path("loop.dg").write_text(LOOP)


def test_show_and_run(cli):
    shown = cli("show all.dg --json")
    assert (shown["sizes"], shown["sizes_from_data"], shown["op_counts"]["cond"]) == (["N"], ["_n0"], 1)
    assert shown["nodes"] == 12
    assert cli('run all.dg "x=[1, -3, 2]" count=2 --backend numpy --json')["outputs"]["head"]["elements"] == [1, -3]
    assert "The size that was read is too large" in cli('run all.dg "x=[1]" count=2 --backend numpy', status=1)


def test_the_forms_are_listed_apart_from_the_primitives(cli):
    assert [each["name"] for each in cli("ops --json") if each["kind"] == "control"] == ["scan", "cond", "read_size"]
    assert len(cli("ops --primitives --json")) == 40
    assert {each["name"] for each in cli("ops loop.dg --json")} == {"constant", "scan", "relu", "add"}


def test_needs_gives_the_remedy(cli):
    needs = {each["op"]: each["remedies"] for each in cli("needs all.dg --target primitives --json")["needs"]}
    assert needs.keys() == {"scan", "read_size"} and "mask what is beyond the count" in needs["read_size"][0]
    assert "scan stays, as its length, N, is dynamic. Fix that size" in cli("needs loop.dg --target primitives")


def test_explain_looks_into_bodies_and_knows_the_forms(cli):
    assert cli("explain relu loop.dg --json")["winner"] == "relu"
    assert "No rule replaces add, so it stays" in cli("explain add loop.dg")
    assert "No rule replaces scan, so it stays" in cli("explain scan")
    assert "is dynamic. Fix that size" in cli("explain scan loop.dg --target primitives")
    assert "both branches are computed" in cli("explain cond all.dg --target primitives")


def test_lower_counts_the_nodes_of_a_body_and_unrolls_for_a_target(cli):
    rows = [line.split() for line in cli("lower loop.dg").splitlines()]
    assert ["relu", "composite", "1", "-"] in rows and ["scan", "control", "1", "1"] in rows
    unrolled = cli("lower loop.dg --target primitives --size N=3 -o unrolled.dg --json")
    assert "scan" not in unrolled["after"] and Path("unrolled.dg").read_text().startswith("decomp 1\n")
    assert cli("lower all.dg --size N=3 --json")["working_memory"] is None


def test_verify_takes_a_form_and_an_exported_model(cli):
    assert cli("verify scan --backend numpy --json")["ok"]
    cli("lower all.dg -o all.onnx")
    assert cli("verify all.dg --against all.onnx --backend numpy --json")["ok"]
