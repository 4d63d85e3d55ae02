"""Outputs are matched by name, and by position only where no name is shared."""

import numpy as np
import pytest

import decomp
import primitives as p


def graph(**outputs):
    return decomp.trace(lambda x: {name: getattr(p, op)(x) for name, op in outputs.items()}, x="f32[N]")


OURS = graph(a="sin", b="cos")


@pytest.fixture(params=["graph", "dict", "results", ".onnx", ".mlir", ".c"])
def verify_against(request, tmp_path):
    def verify(**outputs):
        other = graph(**outputs)
        if request.param == "dict":
            other = lambda x: {name: getattr(np, op)(x) for name, op in outputs.items()}  # noqa: E731
        elif request.param == "results":
            other = decomp.compile(other, "numpy")
        elif request.param != "graph":
            decomp.export(other, other := tmp_path / f"other{request.param}")
        return decomp.verify(OURS, other, backend="numpy")

    return verify


def test_the_order_of_named_outputs_does_not_matter(verify_against):
    assert verify_against(b="cos", a="sin").ok


def test_swapped_names_fail_and_are_named(verify_against):
    assert "swapped: the graph's a is the other side's b" in verify_against(b="sin", a="cos").failures[0].message


def test_missing_and_extra_names_fail_and_are_named(verify_against):
    message = verify_against(a="sin", c="cos", d="cos").failures[0].message
    assert "gives b, missing from" in message and "lacks c, d, extra in" in message


def test_outputs_with_other_names_go_by_position_beside_those_that_share_one(verify_against):
    assert verify_against(c="cos", a="sin").ok
    assert not verify_against(c="sin", a="sin").ok


def test_outputs_with_no_name_in_common_go_by_position(verify_against):
    assert verify_against(y="sin", z="cos").ok


def test_a_dict_may_hold_more_which_is_noted():
    report = decomp.verify(OURS, lambda x: dict(c=x, b=np.cos(x), a=np.sin(x)), backend="numpy")
    assert report.ok and "lacks c, extra in" in str(report)


def test_stablehlo_arguments_are_matched_by_name(tmp_path):
    decomp.export(decomp.trace(lambda y, x: x - y, y="f32[3]", x="f32[3]"), tmp_path / "other.mlir")
    ours = decomp.trace(lambda x, y: x - y, x="f32[3]", y="f32[3]")
    assert decomp.verify(ours, tmp_path / "other.mlir", backend="numpy").ok
