"""`map_nodes` rebuilds a graph, and the graphs inside its nodes."""

import inspect
from functools import partial

import pytest

import decomp
import primitives as p
from decomp import ops
from primitives.ir.builder import record
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.op import Op, Trait
from shape_infer import substitute

#: An op that holds a graph, as a loop holds its body.
nest = Op("nest", inspect.signature(lambda x, *, body: x), [inspect.Parameter.KEYWORD_ONLY], None)
nest.traits = frozenset([Trait.NESTING])


def nested(function, depth):
    """`function`, inside that many bodies."""
    graph = decomp.trace(function, x="f32[N]")
    for _ in range(depth):
        graph = decomp.trace(lambda x, body=graph: record(nest, [x], x.dtype, x.shape, body=body), x="f32[N]")
    return graph


def innermost(graph):
    (node, *_) = graph.nodes
    return innermost(node.attrs["body"]) if node.op is nest else graph


def sin_for_cos(node, values):
    return [p.sin(values[node.inputs[0]])] if node.op is p.cos else copy_node(node, values)


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_a_change_reaches_every_depth_and_leaves_the_original(depth):
    graph = nested(lambda x: p.exp(p.cos(x)), depth)
    assert innermost(rebuild(graph, sin_for_cos)).op_counts() == {"sin": 1, "exp": 1}
    assert innermost(graph).op_counts() == {"cos": 1, "exp": 1}


def test_decomposing_and_lowering_enter_a_nested_graph():
    target = decomp.Target("nesting", [*(p.NAMES - {"sub"}), nest])
    graph = nested(lambda x: ops.relu(x) - x, 2)
    body = innermost(decomp.decompose(graph, target=target))
    assert body.op_counts().keys() <= p.NAMES - {"sub"}
    assert decomp.compile(body, "numpy")([-2.0, 3.0])[0].tolist() == [2, 0]


def test_a_rebuilt_graph_keeps_its_interface_and_drops_dead_nodes():
    graph = decomp.trace(lambda x, y: {"z": p.exp(p.cos(x)) + y}, x="f32[N]", y="f32[M]")
    skipping = rebuild(
        graph,
        lambda node, values: values.of(graph.inputs.values())[:1] if node.op is p.exp else copy_node(node, values),
    )
    assert (skipping.input_names, skipping.output_names) == (("x", "y"), ("z",))
    assert skipping.requirements == graph.requirements != ()
    assert skipping.op_counts().keys() == {"broadcast", "add"}


def test_other_sizes_reach_a_nested_graphs_inputs_and_nodes():
    resize = partial(substitute, values={"N": 3})
    body = innermost(rebuild(nested(lambda x: x + 1, 2), partial(copy_node, resize=resize), resize=resize))
    assert body.inputs["x"].shape == body.outputs["out0"].shape == body.nodes[1].attrs["shape"] == (3,)
