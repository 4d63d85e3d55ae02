"""The names and types that `trace` gives a graph."""

import pytest

from decomp import DecompError, FormatError, ShapeError, trace


def test_inputs_are_in_keyword_order_and_any_name_will_do():
    graph = trace(lambda a, fn, self: a, self="f32[]", fn="i8[2]", a="bool[N]")
    assert graph.input_names == ("self", "fn", "a")
    assert trace(lambda **named: named["层.weight"], **{"层.weight": "f32[]"}).input_names == ("层.weight",)


def test_results_are_flattened_and_none_is_dropped():
    assert trace(lambda x: (x, None, [x, (None, -x)]), x="f32[]").output_names == ("out0", "out1", "out2")
    named = trace(lambda x: {"loss": x, "unused": None, "parts": [x, {"b": x}]}, x="f32[]")
    assert named.output_names == ("loss", "parts.0", "parts.1.b")


def test_sizes_and_numbers_can_be_results():
    graph = trace(lambda x: (x.shape[0], 2.5, True), x="f32[N]")
    assert [str(value.type) for value in graph.outputs.values()] == ["i64[]", "f32[]", "bool[]"]


def test_a_name_used_twice_is_one_size_and_each_question_mark_is_new():
    x, y = trace(lambda x, y: x, x="f32[N, ?]", y="f32[N, ?]").inputs.values()
    assert x.shape[0] == y.shape[0] and x.shape[1] != y.shape[1]


def test_names_that_sympy_reserves_are_plain_sizes():
    assert trace(lambda x: x, x="f32[N, S, E, I, O, pi]").size_names == ("N", "S", "E", "I", "O", "pi")


@pytest.mark.parametrize(
    ("function", "types", "error", "complaint"),
    [
        (lambda x, y: x, dict(x="f32[]"), DecompError, "missing a required argument: 'y'"),
        (lambda x: x, dict(x="f32[]", z="f32[]"), DecompError, "unexpected keyword argument 'z'"),
        (3, {}, DecompError, "cannot be called"),
        (lambda x: x, dict(x="f33[]"), ShapeError, "f33 is not one of"),
        (lambda x: x, dict(x="f32[N"), FormatError, "column 6"),
        (lambda x: x, dict(x="f32[-1]"), ShapeError, "cannot be negative"),
        (lambda x: x, dict(x="f32[H*W]"), ShapeError, "does not determine H, W"),
        (lambda x: "x", dict(x="f32[]"), ShapeError, "Expected a symbolic tensor"),
        (lambda x: {"a.0": x, "a": [x]}, dict(x="f32[]"), DecompError, "Two outputs have one name"),
    ],
)
def test_a_mistake_names_its_cause(function, types, error, complaint):
    with pytest.raises(error, match=complaint):
        trace(function, **types)
