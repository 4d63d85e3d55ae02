"""A file says which op it means, whatever has been defined or built in since it was saved."""

import pickle
from pathlib import Path

import pytest

import decomp
import primitives as p
from decomp import DecompError, FormatError, ops
from decomp.language import composite
from primitives.ir.names import BUILT_IN, VERSION_1_NAMES
from tests.language.namesakes import multiplier, run

pytestmark = pytest.mark.usefixtures("forget_new_ops")

#: As the first release saved it, for a user's op called `novel`.
RELEASED = """\
decomp 1

input x: f32[]

%0: f32[] = novel(x)
%1: f32[] = constant(1.0)
%2: f32[] = novel_grad(x, %1, wanted=[true])

output out0 = %0
output x.grad = %2, of=out0, wrt=x
end"""


def step_of(function):
    return decomp.grad(decomp.trace(lambda x: function(x), x="f32[]"))


@pytest.fixture
def build_in(monkeypatch):
    """Adds a built-in op, as a later release would."""
    added = []

    def add(name, factor):
        with monkeypatch.context() as patch:
            patch.setattr(composite, "_namespace_of_new_ops", BUILT_IN)
            added.append(multiplier(name, factor))
        return added[-1]

    yield add
    for op in added:
        del composite.COMPOSITES[op.name]


def test_the_bare_names_of_built_in_ops_are_those_of_version_1():
    lines = Path(__file__).with_name("version1").joinpath("ops.txt").read_text().splitlines()
    assert {line.partition("(")[0] for line in lines} == VERSION_1_NAMES


def test_a_later_built_in_op_changes_no_file_of_a_users_op(build_in, load_text):
    own = multiplier("novel", 3)
    build_in("novel", 5)
    build_in("novel_grad", 7)
    assert str(step_of(own)) == RELEASED
    assert run(load_text(RELEASED), 2) == [6, 3]


def test_a_later_built_in_op_is_written_qualified(build_in, load_text):
    text = str(step_of(build_in("novel", 5)))
    assert text == RELEASED.replace("novel", "builtin.novel")
    with pytest.raises(FormatError, match=r"must be defined before.*written builtin\.novel"):
        load_text(RELEASED)
    multiplier("novel", 3)
    assert run(load_text(text), 2) == [10, 5]


def test_a_users_namesakes_change_no_file_of_built_in_ops(load_text):
    text = str(step_of(lambda x: ops.sum(ops.relu(p.exp(x)))))
    for name in ("exp", "relu", "relu_grad", "sum", "sum_grad", "constant"):
        multiplier(name, 3)
    assert run(load_text(text), 0) == [1, 1]


@pytest.mark.parametrize("name", ["relu", "exp", "constant", "sum", "tanh", "relu_grad"])
def test_a_namesake_is_written_qualified_and_never_read_as_the_built_in_op(name, tmp_path):
    own = multiplier(name, 3)
    graph = step_of(lambda x: own(x) + ops.relu(x))
    assert f"user.{name}(x)" in str(graph) and f"user.{name}_grad(x, " in str(graph)
    decomp.save(graph, tmp_path / "a.dg")
    for again in (decomp.load(tmp_path / "a.dg"), pickle.loads(pickle.dumps(graph))):
        assert str(again) == str(graph) and run(again, 2) == [8, 4]
    del composite.USER_OPS[name]
    with pytest.raises(FormatError, match=rf"no op called user\.{name}\. An op of your own must be defined"):
        decomp.load(tmp_path / "a.dg")


@pytest.mark.parametrize("name", ["user.x", "builtin.exp", "<lambda>"])
def test_an_op_of_any_other_name_is_written_bare(name, load_text):
    graph = step_of(multiplier(name, 3))
    assert [node.op.spelling for node in graph.nodes] == [name, "constant", f"{name}_grad"]
    assert run(load_text(str(graph)), 2) == [6, 3]


def test_a_graph_of_a_replaced_definition_is_saved_only_once_decomposed(tmp_path):
    graph = step_of(multiplier("novel", 3))
    multiplier("novel", 5)
    for write in (pickle.dumps, lambda graph: decomp.save(graph, tmp_path / "a.dg")):
        with pytest.raises(DecompError, match="novel that has since been replaced"):
            write(graph)
    decomp.save(decomp.decompose(graph), tmp_path / "a.dg")
    assert run(decomp.load(tmp_path / "a.dg"), 2) == [6, 3]
