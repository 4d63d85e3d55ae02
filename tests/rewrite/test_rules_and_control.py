"""Rules beside, inside and made of loops and branches."""

import pytest

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from decomp.testing import assert_verified
from primitives import control
from primitives.arrays import narrow


def run(graph, *arrays):
    return [each.tolist() for each in decomp.compile(graph, "numpy")(*arrays)]


@decomp.rule(lambda x: p.exp(p.log(x)))
def cancel(x):
    return x


def test_a_pattern_does_not_reach_into_a_loop_or_out_of_a_branch():
    def across(x):
        into = scan(lambda _, row: (None, p.exp(row)), None, p.log(x))[1]
        return into, p.exp(cond(ops.sum(x) > 0, p.log, p.sin, x))

    low = decomp.decompose(decomp.trace(across, x="f32[N]"), rules=[cancel])
    assert (low.op_counts()["exp"], low.op_counts()["log"]) == (2, 2)
    assert run(low, [1]) == [[1], [1]]


def test_a_pattern_spans_the_reading_of_a_size():
    def spanning(x, count):
        logs = p.log(x)
        size = read_size(count)
        return narrow(p.exp(logs), 0, 0, size)

    assert run(decomp.decompose(decomp.trace(spanning, x="f32[N]", count="i64[]"), rules=[cancel]), [-1, 2], 1) == [
        [-1]
    ]


@decomp.rule(p.cumprod, when=lambda x, axis: x.ndim == 1)
def product_by_loop(x):
    return scan(lambda product, row: (product * row, product * row), p.constant(1, x.dtype), x)[1]


@pytest.mark.parametrize("forms", [{"scan"}, set()])
def test_a_replacement_may_be_a_loop(forms):
    target = decomp.Target("loops", p.NAMES - {"cumprod"} | forms, rules=[product_by_loop])
    low = decomp.decompose(decomp.trace(lambda x: p.cumprod(x, 0), x="f32[3]"), target=target)
    assert low.op_counts().keys() & {"scan", "cumprod"} == forms
    assert run(low, [2, 3, 4]) == [[2, 6, 24]]
    assert_verified(low, backend="numpy")


@pytest.mark.parametrize(
    "pattern", [scan, cond, read_size, *control.CONTROL.values(), lambda x: control.read_size(x, name="_n0")[0] + 1]
)
def test_a_rule_cannot_match_a_form(pattern):
    with pytest.raises(DecompError, match=r"cannot match (scan|cond|read_size)\. Rules fire inside"):
        decomp.rule(pattern)(lambda: None)


@pytest.mark.parametrize(
    "pattern",
    [lambda x: scan(lambda c, row: (c, row), 0.0, x)[1], lambda x: cond(x, p.exp, p.log, x), lambda x: read_size(x)],
)
def test_a_pattern_cannot_call_a_form(pattern):
    with pytest.raises(DecompError, match="A pattern may use ops and operators only"):
        decomp.rule(pattern)(lambda x: x)
