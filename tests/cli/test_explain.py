"""`decomp explain`: the rule that wins, its result, and why the others do not fire."""

from pathlib import Path

import pytest

import decomp
import primitives

RULES = """\
import decomp
import primitives as p
from decomp import ops
from shape_infer import ge

def is_a_cube(x):
    return x.ndim == 3

@decomp.rule(ops.amax, when=is_a_cube)
def for_cubes(x, axis):
    return p.reduce_max(x, axis)

@decomp.rule(ops.amax, when=lambda x: ge(x.shape[0], 8))
def for_large(x, axis):
    return p.reduce_max(x, axis)

@decomp.rule(ops.amax)
def for_all_axes(x):
    return p.reduce_max(x)

@decomp.rule(lambda x: ops.amax(p.exp(x), axis=1))
def after_exp(x):
    return p.exp(p.reduce_max(x, 1))

@decomp.rule(ops.amax)
def by_sum(x, axis):
    return p.reduce_sum(x, axis)
"""


def obstacles(explained):
    return {verdict["rule"]: verdict["obstacle"] for verdict in explained["verdicts"]}


def test_the_winner_is_shown_with_its_result(cli):
    shown = cli("explain amax_grad")
    assert "amax_grad(x, out, out_grad" in shown and "written body   wins" in shown
    assert "input out_grad: f32[" in shown and "= equal(x, " in shown and "That decomposes into" in shown


def test_each_other_rule_says_why_it_does_not_fire(cli):
    Path("amax_rules.py").write_text(RULES)
    explained = cli("explain amax backward.dg --rules amax_rules.py --json")
    assert (explained["winner"], explained["leads_to"]) == ("by_sum", {"reduce_sum": 1})
    assert list(obstacles(explained).items()) == [
        ("for_cubes", "its condition, is_a_cube, does not hold"),
        ("for_large", "its condition, N >= 8, is not known to hold"),
        ("for_all_axes", "it does not take axis, which is not at its default"),
        ("after_exp", "the pattern has exp where the graph has an input"),
        ("by_sum", ""),
        ("amax", "by_sum comes first"),
    ]


def test_a_derived_gradient_is_told_from_a_written_one(cli):
    Path("wobble.py").write_text("import decomp\n@decomp.op\ndef wobble(x):\n    return x * x")
    assert cli("explain wobble_grad --import wobble.py --json")["verdicts"][0]["source"] == "derived body"


@pytest.mark.parametrize(("option", "reason"), [("-k softmax", "softmax is kept"), ("-t onnx", "accepts softmax")])
def test_an_op_that_stays_has_no_winner(cli, option, reason):
    shown = cli(f"explain softmax {option}")
    assert reason in shown and "so it stays" in shown


def test_a_lowering_is_explained_even_inside_another(cli):
    Path("npu.toml").write_text('extends = "primitives"\nwithout = ["convolve", "window", "slice"]')
    Path("conv.dg").write_text("decomp 1\ninput x: f32[N, 1, L]\ninput w: f32[1, 1, 3]\ny = conv(x, w)\noutput y\nend")
    explained = cli("explain convolve conv.dg -t npu.toml --json")
    assert explained["winner"] == "convolve_by_matmul" and {"gather", "matmul"} <= explained["leads_to"].keys()
    assert cli("explain window conv.dg -t npu.toml --json")["winner"] == "window_by_slices"


def test_a_dead_end_names_what_the_target_lacks(cli):
    Path("npu.toml").write_text('extends = "primitives"\nwithout = ["cos", "sin"]')
    shown = cli("explain cos -t npu.toml")
    assert "the target lacks sin" in shown and "No rule leads from 1 node of cos to ops that npu accepts." in shown


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("amax_gard", 1, "Did you mean amax_grad?"),
        ("conv loss.dg", 1, "The graph has no conv"),
        ("amax --backward", 2, "go with a MODEL"),
    ],
)
def test_a_mistake_is_named(cli, line, status, complaint):
    assert complaint in cli(f"explain {line}", status)


def test_every_op_can_be_explained_from_its_own_examples(cli):
    for name in [*decomp.ops.__all__, *primitives.NAMES]:
        assert (cli(f"explain {name} --json")["winner"] is None) == (name in primitives.NAMES), name
