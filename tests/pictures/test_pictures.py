import html
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET

import networkx
import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.demo import training_step
from decomp.pictures import MAX_INLINE_NODES
from primitives import DType, TensorType
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from shape_infer import symbol
from tests.pictures.reading import SVG, assert_no_boxes_overlap, parts, texts, to_dot, to_svg
from tests.random_graphs import random_graph

NAMES = ['"><script>alert(1)</script>', "a & b &lt; ]]> -->", 'x"]; evil -> n0; //', "back\\", "\\N{|}", "权重 🙂"]
DOT_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')


@pytest.fixture(scope="module")
def low():
    def backward(x, g):
        return {"dx": ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1)}

    return decomp.decompose(decomp.trace(backward, x="f32[N, 2*C]", g="f32[N]"))


def graph_named(name):
    with Builder() as builder, builder.at(Origin(name, name, (name,), 0)):
        return builder.finish({name: p.exp(builder.input(name, TensorType(DType.F32, (symbol(name),))))})


def test_the_svg_groups_primitives_under_their_op_with_symbolic_shapes(low):
    root = ET.fromstring(to_svg(low))
    forward, backward = parts(root, "group")
    assert texts(forward) == ["amax", "reduce_max", "axes=[1]", "%0: f32[N]"]
    assert texts(backward)[0] == "amax_grad"
    assert len(parts(backward, "node")) == len(low.nodes) - 1
    assert ["dx", "f32[N, 2*C]"] in map(texts, parts(root, "node"))


@pytest.mark.parametrize("make", [training_step, lambda: decomp.decompose(training_step()), lambda: random_graph(3)])
def test_every_node_is_drawn_on_the_page_and_none_overlap(make):
    graph = make()
    root = ET.fromstring(to_svg(graph))
    assert len(parts(root, "node")) == len(graph.inputs) + len(graph.nodes) + len(graph.outputs)
    assert_no_boxes_overlap(root)


def test_each_operand_gets_an_arrow():
    graph = training_step()
    arrows = [path for path in ET.fromstring(to_svg(graph)).iter(f"{SVG}path") if path.get("marker-end")]
    assert len(arrows) == len(graph.outputs) + sum(len(set(node.inputs) - {None}) for node in graph.nodes)


def test_a_distant_value_is_named_by_a_tag_in_the_group_that_uses_it():
    low = decomp.decompose(training_step())
    last = parts(ET.fromstring(to_svg(low)), "group")[-1]
    assert texts(last)[:2] == ["conv_grad", "encoder"]
    assert ["volume"] in map(texts, parts(last, "tag"))


def test_graphviz_draws_the_dot_file():
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed.")
    for name in NAMES:
        drawn = subprocess.run(["dot", "-Tsvg"], input=to_dot(graph_named(name)), capture_output=True, text=True)
        assert drawn.returncode == 0 and name in texts(ET.fromstring(drawn.stdout))


def test_a_deep_training_step_gives_a_picture_of_linear_size():
    def picture(depth):
        def chain(x):
            for _ in range(depth):
                x = p.sin(x * x)
            return x

        return to_svg(decomp.grad(decomp.trace(chain, x="f32[]")))

    assert len(picture(300)) < 3.2 * len(picture(100))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_svg(name):
    root = ET.fromstring(to_svg(graph_named(name)))
    assert texts(root).count(name) == 4  # the input, the output, the group and its place
    drawn = {"svg", "defs", "marker", "path", "rect", "g", "title", "text"}
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == drawn


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_dot(name):
    dot = to_dot(graph_named(name))
    assert DOT_STRING.sub("", dot) == DOT_STRING.sub("", to_dot(graph_named("plain")))
    label = DOT_STRING.search(dot, dot.index("n0 [label="))[1]
    assert html.unescape(re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), label)).startswith(f"{name}\n")


@pytest.mark.parametrize("suffix", [".svg", ".dot", ".json"])
def test_characters_that_cannot_be_shown_are_written_as_escapes(tmp_path, suffix):
    decomp.export(graph_named("\0\x1b\ud800\uffff"), tmp_path / f"picture{suffix}")
    text = (tmp_path / f"picture{suffix}").read_text(encoding="utf-8")
    assert text.replace("\n", "").isprintable() and "x1b" in text


def test_the_dot_file_has_a_cluster_for_each_op_and_an_edge_for_each_operand(low):
    dot = to_dot(low)
    assert re.findall(r'subgraph cluster_\d+ \{\s*graph \[label="(\w+)"', dot) == ["amax", "amax_grad"]
    assert dot.count(" -> ") == 1 + sum(len(set(node.inputs)) for node in low.nodes)


def test_an_empty_graph_can_be_drawn():
    assert parts(ET.fromstring(to_svg(decomp.trace(lambda: None))), "node") == []


def test_a_notebook_shows_the_picture_unless_the_graph_is_huge(low):
    assert low._repr_svg_() == to_svg(low)
    assert decomp.trace(lambda x: [p.exp(x) for _ in range(MAX_INLINE_NODES + 1)], x="f32[]")._repr_svg_() is None


def test_the_networkx_graph_has_an_edge_for_each_use():
    network = decomp.to_networkx(decomp.trace(lambda x: {"x": ops.amax(x * x, axis=1)}, x="f32[N, C]"))
    assert list(network.edges(data="operand")) == [
        ("input:x", "node:0", 0),
        ("input:x", "node:0", 1),
        ("node:0", "node:1", 0),
        ("node:1", "output:x", 0),
    ]
    assert {"op": "amax", "type": "f32[N]", "attributes": "axis=1"}.items() <= network.nodes["node:1"].items()
    assert networkx.is_directed_acyclic_graph(network)
    assert "f32[N, C]" in "".join(networkx.generate_graphml(network))


@pytest.fixture(scope="module")
def nested():
    def step(total, row):
        return total + decomp.cond(row < 0, ops.relu, p.exp, row), total

    return decomp.decompose(decomp.trace(lambda x: decomp.scan(step, 0.0, x), x="f32[N]"))


def test_the_svg_draws_each_nested_graph_inside_its_node(nested):
    root = ET.fromstring(to_svg(nested))
    body, if_true, relu, if_false = parts(root, "group")
    assert [texts(each)[0] for each in (body, if_true, relu, if_false)] == ["body", "if_true", "relu", "if_false"]
    assert "exp" in texts(if_false) and "exp" not in texts(if_true)
    assert {"is carried, first %0", "is a row of x", "as the next %3", "as a row of %2"} <= set(texts(body))
    assert_no_boxes_overlap(root)


def test_dot_and_networkx_lead_through_nested_graphs(nested):
    text = to_dot(nested)
    numbers = {label: number for number, label in re.findall(r'(n\d+) \[label="(\w+)', text)}
    assert networkx.has_path(
        drawn := networkx.DiGraph(re.findall(r"(n\d+) -> (n\d+)", text)), numbers["x"], numbers["exp"]
    )
    assert networkx.has_path(drawn, numbers["exp"], numbers["out0"])
    network = decomp.to_networkx(nested)
    assert networkx.is_directed_acyclic_graph(network)
    (exp,) = (name for name, op in network.nodes(data="op") if op == "exp")
    assert re.fullmatch(r"node:1/body/node:\d/if_false/node:0", exp)
    assert networkx.has_path(network, "input:x", exp) and networkx.has_path(network, exp, "output:out0")
