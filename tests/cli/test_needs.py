"""`decomp needs`, and the ways to name a target on the command line."""

from pathlib import Path

import pytest

CONV = """\
decomp 1
input x: f32[N, 2, L]
input w: f32[4, 2, 3]
y = conv(x, w)
z = softmax(y)
output z
end
"""
TARGETS = """\
import decomp
import primitives

SMALL = decomp.Target("small", primitives.NAMES - {"exp"})
"""


@pytest.fixture
def needs(cli):
    Path("conv.dg").write_text(CONV)

    def run(settings, options="--json"):
        Path("npu.toml").write_text(f'extends = "primitives"\n{settings}')
        return cli(f"needs conv.dg --target npu.toml {options}")

    return run


def test_each_lacking_op_comes_with_its_path_and_what_would_do_instead(needs):
    convolve, exp = needs('without = ["convolve", "matmul", "reduce_sum", "exp"]', "--keep reduce_max --json")["needs"][
        :2
    ]
    assert (convolve["op"], convolve["nodes"], convolve["dtypes"]) == ("convolve", 1, ["f32"])
    assert convolve["paths"] == [{"path": ["conv", "convolve"], "nodes": 1}]
    assert convolve["alternatives"] == {"convolve_by_matmul": ["matmul"]}
    assert (exp["paths"][0]["path"], exp["alternatives"]) == (["softmax", "exp"], {})


def test_an_op_that_can_be_lowered_or_is_kept_is_not_lacking(needs):
    assert needs('without = ["convolve"]') == {"target": "npu", "needs": []}
    assert needs('without = ["exp"]', "--keep softmax") == "npu lacks nothing for this graph.\n"


def test_the_table_tells_an_op_that_is_there_in_another_form(needs):
    shown = needs("[when.exp]\nstatic = true", "")
    assert "npu lacks 1 op " in shown and "exp (in this form)" in shown and "softmax > exp (1)" in shown


def test_a_mistake_in_the_file_is_shown_in_its_place(cli):
    Path("npu.toml").write_text('ops = ["ad"]')
    assert "npu.toml, line 1, column 9: There is no op called ad." in cli("needs loss.dg -t npu.toml", status=1)


def test_a_target_may_be_written_in_python(cli):
    Path("conv.dg").write_text(CONV)
    Path("one_chip.py").write_text(TARGETS)
    Path("two_chips.py").write_text(TARGETS + 'LARGE = decomp.Target("large", primitives.NAMES)')
    Path("no_chip.py").write_text("")
    assert [need["op"] for need in cli("needs conv.dg -t one_chip.py --json")["needs"]] == ["exp"]
    assert cli("needs conv.dg -t two_chips.py:LARGE --json") == {"target": "large", "needs": []}
    assert "two_chips.py:SMALL, two_chips.py:LARGE" in cli("needs conv.dg -t two_chips.py", status=1)
    assert "one_chip.py:SMALL" in cli("needs conv.dg -t one_chip.py:LARGE", status=1)
    assert "defines no decomp.Target" in cli("needs conv.dg -t no_chip.py", status=1)
