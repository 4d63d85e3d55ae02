"""Our own printers' targets, and the search that they share with any other."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp.decomposition.backends import Backend
from decomp.lowerings.movement import pad_then_crop
from decomp.rewrite.rules import lowering
from primitives.checks import require
from primitives.ir.primitive import PRIMITIVES
from shape_infer import ge, le


def padding(*conditions):
    def pad(x, y):
        for condition in conditions:
            require(condition(y.shape[0]))
        return p.pad(x, [y.shape[0] - 2], [3])

    return decomp.trace(pad, x="f32[N + 2]", y="f32[M]")


def test_a_lowering_guards_only_against_the_sizes_that_the_graph_allows():
    backend = Backend("growing", PRIMITIVES.values(), [pad_then_crop])
    assert backend.lower(padding(lambda m: ge(m, 2))).op_counts() == {"pad": 1}
    guarded = backend.lower(padding())
    assert guarded.op_counts() == {"pad": 1, "slice": 1}
    assert guarded.requirements == ()
    assert decomp.compile(guarded, "numpy")([5.0, 6, 7], np.zeros(1, np.float32))[0].tolist() == [6, 7, 0, 0, 0]


def test_an_error_in_a_lowered_node_still_names_the_users_op():
    graph = decomp.trace(lambda x, i: p.scatter_add(x, i, x, 0), x="f16[N]", i="i64[N]")
    with pytest.raises(decomp.ShapeError, match=r"^scatter_add\n.*Index 7"):
        decomp.compile(graph, "native")(np.zeros(1, np.float16), [7])


def test_a_node_that_a_backend_cannot_print_is_refused():
    by_cos = lowering(p.sin)(lambda x: p.cos(x - np.pi / 2))
    backend = Backend("the sketch", [p.constant, p.broadcast, p.sub], [by_cos])
    with pytest.raises(decomp.UnsupportedOpError, match="the sketch accepts:\n  sin of f32"):
        backend.lower(decomp.trace(lambda x: p.sin(x), x="f32[N]"))


def test_what_a_rule_required_on_the_way_to_a_dead_end_is_forgotten():
    @decomp.rule(p.tanh)
    def short_only(x):
        require(le(x.shape[0], 2))
        return x

    @decomp.rule(p.sqrt)
    def dead_end(x):
        return p.sin(p.tanh(x))

    target = decomp.Target("npu", p.NAMES - {"sqrt", "tanh", "sin"}, rules=[dead_end, short_only])
    low = decomp.decompose(decomp.trace(lambda x: p.sqrt(x), x="f32[N]"), target=target)
    assert decomp.compile(low, "numpy")([1.0, 4, 9])[0].tolist() == [1, 2, 3]


def test_a_users_requirement_inside_one_of_our_lowerings_is_kept():
    @decomp.rule(p.reduce_sum)
    def two_terms(x, axes):
        require(le(x.shape[axes[0]], 2))
        return p.reduce_max(x, axes) * 2

    graph = decomp.trace(lambda a, b: a @ b, a="f32[1, K]", b="f32[K, 1]")
    run = decomp.compile(decomp.decompose(graph, target=p.NAMES - {"matmul"}, rules=[two_terms]), "numpy")
    with pytest.raises(decomp.ShapeError, match="K <= 2"):
        run(np.ones((1, 5), np.float32), np.ones((5, 1), np.float32))


def test_a_rule_that_changes_a_type_while_lowering_is_reported_at_its_node():
    scalar = decomp.rule(p.erf)(lambda x: p.reduce_sum(x))
    target = decomp.Target("npu", p.NAMES - {"erf"}, rules=[scalar])
    with pytest.raises(decomp.ShapeError, match=r"^erf\n.*should keep the type"):
        decomp.decompose(decomp.trace(lambda x: p.erf(x), x="f32[N]"), target=target)


def test_a_targets_ops_are_plain_text_and_can_be_assigned():
    target = decomp.Target("npu", p.NAMES)
    target.ops |= {"relu"}
    assert {type(name) for name in target.ops} == {str}
    graph = decomp.trace(lambda x: decomp.ops.relu(x), x="f32[N]")
    assert decomp.decompose(graph, target=target).op_counts() == {"relu": 1}
