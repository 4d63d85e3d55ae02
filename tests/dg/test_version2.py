"""Version 2: nested graphs, sizes from data and checks. Never rewrite the files in version2/."""

import copy
import pickle
import time
from pathlib import Path

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from primitives.arrays import narrow
from primitives.control import CONTROL, MAX_DEPTH
from primitives.flow import checked
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.mapping import map_nodes
from shape_infer import FormatError, gt
from tests.dg.test_round_trip import assert_round_trips, facts  # noqa: F401  (a fixture)

FOLDER = Path(__file__).with_name("version2")


def run(graph, *arrays):
    return [each.tolist() for each in decomp.compile(graph, "numpy")(*arrays)]


def test_a_typed_file_gives_the_results_worked_out_on_paper():
    graph = decomp.load(FOLDER / "typed.dg")
    assert run(graph, [1, -3, 2, 4], 2) == [16, [15, 6, 4, 0], [1, -3], [20]]
    for count, complaint in [(1, "One is too few"), (4, r"typed.dg\)\n  The count is above 3"), (5, "too large")]:
        with pytest.raises(DecompError, match=complaint):
            run(graph, [1, -3, 2, 4], count)


def prefix_sums(x, counts):
    """With the weights 0, 1, 2 and so on: the sum, for each count, of that many weighted squares if it is above 1."""

    def weighted(count):
        part = narrow(checked(x, x >= 0, "x is negative."), 0, 0, read_size(count, at_most=x.shape[0]))
        return ops.sum(part * part * narrow(p.constant(np.arange(70), "f32"), 0, 0, part.shape[0]))

    return scan(lambda total, count: (total + cond(count > 1, weighted, lambda _: 0.0, count), None), 0.0, counts)[0]


@pytest.mark.parametrize(
    "load", [lambda: decomp.load(FOLDER / "saved.dg"), lambda: pickle.loads((FOLDER / "graph.pickle").read_bytes())]
)
def test_a_saved_gradient_of_prefix_sums_gives_the_results_worked_out_on_paper(load):
    graph = load()
    assert run(graph, [5, 2, 3], [3, 1, 2]) == [26, [0, 8, 12]]
    with pytest.raises(DecompError, match="x is negative"):
        run(graph, [5, -2, 3], [3])


def test_the_forms_keep_their_parameters_and_defaults():
    released = {
        "scan": "*operands, body, length, carries, sliced, reverse=False, vectorize=False",
        "cond": "condition, *operands, if_true, if_false, speculate=False",
        "read_size": "value, *, name, at_most=None",
    }
    assert all(CONTROL[name].parameter_list().startswith(parameters) for name, parameters in released.items())


def test_gradients_and_decomposed_graphs_round_trip(assert_round_trips):  # noqa: F811
    graph = decomp.trace(prefix_sums, x="f32[N]", counts="i64[T]")
    step = decomp.grad(graph)
    second = decomp.grad(decomp.trace(lambda x, counts: ops.sum(step(x, counts)[1]), x="f32[N]", counts="i64[T]"))
    for each in (graph, step, second):
        assert_round_trips(each)
        assert_round_trips(decomp.decompose(each))
    for again in (pickle.loads(pickle.dumps(step)), copy.copy(step), copy.deepcopy(step)):
        assert facts(again) == facts(step)


def test_a_body_may_read_a_lower_number_than_the_graph_around_it(assert_round_trips):  # noqa: F811
    def loss(x, counts):
        return prefix_sums(x, counts) * ops.sum(narrow(x, 0, 0, read_size(counts[0])))

    assert_round_trips(decomp.grad(decomp.trace(loss, x="f32[N]", counts="i64[T]")))


def test_a_type_that_only_a_branchs_requirement_explains_adds_no_requirement(assert_round_trips):  # noqa: F811
    def last_three(x):
        return cond(gt(x.shape[0], 3), lambda: narrow(narrow(x, 0, 0, 4), 0, 1, 3), lambda: x * 2)

    assert_round_trips(decomp.decompose(decomp.trace(last_three, x="f32[N]")))


def test_one_body_in_two_nodes_is_written_twice(assert_round_trips):  # noqa: F811
    graph = decomp.trace(
        lambda x: scan(lambda _, row: (None, row + p.constant(np.ones(70), "f32")), None, x), x="f32[N, 70]"
    )
    with Builder() as builder:
        (value,) = builder.adopt_inputs(graph).values()
        for _ in range(2):
            value = map_nodes(graph.nodes, ValueMap({graph.inputs["x"]: value}), enters=False)[graph.outputs["out0"]]
    twice = builder.finish({"out": value})
    assert_round_trips(twice)
    assert str(pickle.loads(pickle.dumps(twice))) == str(twice)


def test_a_check_alone_needs_version_2(assert_round_trips):  # noqa: F811
    graph = decomp.trace(lambda x: checked(x, x > 0, 'Not "positive".\n'), x="f32[N]")
    assert str(graph).startswith("decomp 2\n")
    assert_round_trips(graph)


@pytest.mark.parametrize("name", CONTROL)
def test_a_users_op_with_a_forms_name_stays_the_users(name, forget_new_ops, load_text):
    def tripled(x):
        return x * 3

    tripled.__name__ = name
    own = decomp.op(tripled)
    alone = decomp.grad(decomp.trace(own, x="f32[]"))
    assert str(alone).startswith("decomp 1\n") and f"= {name}(x)" in str(alone)
    assert run(load_text(str(alone)), 2) == [6, 3]
    both = decomp.grad(decomp.trace(lambda x: scan(lambda c, row: (c + own(row), None), 0.0, x)[0], x="f32[N]"))
    assert "= scan(" in str(both) and f"= user.{name}(" in str(both) and f"= user.{name}_grad(" in str(both)
    assert run(load_text(str(both)), [1, 2]) == [9, [3, 3]]
    decomp.op(tripled)
    with pytest.raises(DecompError, match="has since been replaced"):
        pickle.dumps(both)


def nested_text(depth):
    opening = "y = cond(c, c, x)\ngraph if_false(c: bool[], x: f32[])\nreturn x\ngraph if_true(c: bool[], x: f32[])\n"
    lines = f"{opening * depth}y = add(x, 1)\n" + "return y\n" * depth
    return f"decomp 2\ninput c: bool[]\ninput x: f32[]\n{lines}output y\nend"


def test_graphs_nest_up_to_the_limit_and_deeper_ones_are_refused_at_once(load_text):
    assert run(load_text(nested_text(MAX_DEPTH)), True, 1) == [2]
    for depth in (MAX_DEPTH + 1, 20_000):
        start = time.process_time()
        with pytest.raises(FormatError, match=f"line {4 * MAX_DEPTH + 5}, .*deeper than the limit of 16"):
            load_text(nested_text(depth))
        assert time.process_time() - start < 2


LOOP = "y = scan(x, length=N, carries=0, sliced=1)\n"
BODY = "graph body(row: i64[])\n"


def read(name, value="n"):
    return f'_ = read_size({value}, name="{name}")\n'


@pytest.mark.parametrize(
    ("lines", "line", "complaint"),
    [
        (LOOP, 5, r"lacks a graph. Expected a line that starts `graph body\("),
        (LOOP + BODY, 6, "`output` cannot stand in a nested graph"),
        (LOOP + BODY + "input z: f32[]\n", 6, "`input` cannot stand in a nested graph"),
        (LOOP + "graph bdoy(row: i64[])\n", 5, "Did you mean body"),
        (LOOP + BODY + "return row\n" + BODY, 7, "straight under the scan or the cond"),
        (LOOP + BODY + "return\n", 6, "Expected a value's name"),
        (LOOP + BODY + "return n\n", 6, "n is outside this graph"),
        (LOOP + BODY + "return row\nz = add(row, 1)\n", 7, "no value called row"),
        (LOOP + BODY + "return row, row\n", 4, "scan has 2 results here, not 1"),
        (LOOP + "graph body(row: f32[])\nreturn row\n", 4, r"Operand 0 should be f32\[N\]"),
        (LOOP + "graph body(a: i64[], a: i64[])\nreturn a\n", 5, "a is defined twice"),
        (LOOP + "graph body(row: i64[M])\nreturn row\n", 5, "No input above has a size called M"),
        ("y = scan(x, body=3)\n", 4, "Write body under the call"),
        ("return x\n", 4, "`return` ends a nested graph"),
        ("y = iota(_n0)\n" + read("_n0"), 4, "_n0 has not been read here"),
        ("require _n0 <= 3\n", 4, "_n0 has not been read here"),
        ('_ = read_size(n, name="_n0", at_most=_n0)\n', 4, "_n0 has not been read here"),
        (read("K"), 4, 'name="_n0" for the first'),
        (read("_n01"), 4, 'name="_n0" for the first'),
        (read("_n0") + read("_n0"), 5, "already a size called _n0"),
        (read("_n1") + read("_n0"), 5, "_n0 is read after _n1"),
        (read("_n0") + "input z: f32[_n0]\n", 4, "_n0 is read after _n0 is known"),
        (read("_n0") + LOOP + BODY + read("_n0", "row"), 7, "already a size called _n0"),
        (
            LOOP + BODY + read("_n0", "row") + "return row\n" + read("_n0") + "output y\n",
            8,
            "read in a graph inside this one too",
        ),
        (LOOP + BODY + "require _n0 <= 3\nreturn row\n" + read("_n0"), 6, "_n0 has not been read here"),
        (LOOP + BODY + read("_n0", "row") + "i = iota(_n0)\nreturn i\n", 4, "a size that it read itself"),
        (
            LOOP + BODY + read("_n0", "row") + "i: i64[_n0] = iota(_n0)\nreturn row\nz: i64[_n0] = iota(3)\n",
            9,
            "_n0 has not been read here",
        ),
        (
            read("_n1") + LOOP + BODY + "require _n0 == _n1\n" + read("_n0", "row") + "return row\n",
            8,
            "ties _n0 to _n1",
        ),
    ],
)
def test_a_mistake_names_its_line(load_text, lines, line, complaint):
    with pytest.raises(FormatError, match=f"line {line}, .*{complaint}"):
        load_text(f"decomp 2\ninput x: i64[N]\ninput n: i64[]\n{lines}output x\nend")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (LOOP, "Version 1 has no scan. Start the file with `decomp 2`"),
        ('_ = builtin.read_size(x, name="_n0")', "Version 1 has no builtin.read_size"),
        ('origin failure="No."', "no option failure"),
        ("return x", "no statement return"),
    ],
)
def test_version_1_gains_nothing(load_text, line, complaint):
    with pytest.raises(FormatError, match=complaint):
        load_text(f"decomp 1\ninput x: i64[N]\n{line}\nend")


def test_values_may_be_called_graph_and_return(load_text):
    body = "graph body(graph: i64[])\nreturn = add(graph, 1)\nreturn return\n"
    assert run(load_text(f"decomp 2\ninput x: i64[N]\n{LOOP}{body}output y\nend"), [1, 2]) == [[2, 3]]
