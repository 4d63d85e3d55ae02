"""Folding, focus, ancestors, one op beside its decomposition, and Model Explorer's JSON."""

import json
import random
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from collections import Counter

import networkx
import pytest
import torch
from torch import nn

import decomp
import primitives as p
from decomp import DecompError, ops
from decomp.demo import training_step
from decomp.pictures.modules import module_of
from primitives.ir.builder import current_builder
from primitives.ir.mapping import all_nodes, copy_node, rebuild
from primitives.ir.node import Origin
from tests.pictures.manual import drawn_by_the_page
from tests.pictures.reading import SVG, assert_no_boxes_overlap, parts, texts
from tests.random_control import control_graph, smooth_program


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mlp = nn.LayerNorm(4), nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU())

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(11)))

    def forward(self, x):
        return (self.blocks(x) * 0.5).sum()


@pytest.fixture(scope="module")
def step():
    return decomp.from_torch(Net(), (torch.randn(2, 4),), [{0: "B"}], backward=True)


@pytest.fixture
def draw(tmp_path):
    def drawn(graph, suffix=".svg", **options):
        decomp.export(graph, tmp_path / f"picture{suffix}", **options)
        text = (tmp_path / f"picture{suffix}").read_text(encoding="utf-8")
        return {".svg": ET.fromstring, ".json": json.loads, ".dot": str}[suffix](text)

    return drawn


def boxes(element):
    return list(map(texts, parts(element, "node")))


def titles(element):
    return [box[0] for box in boxes(element)]


def frame(element, title):
    (found,) = (each for each in parts(element, "group") if texts(each)[0] == title)
    return found


def network_of(document):
    """Model Explorer's nodes by their ids. Every edge must name a node that is there."""
    (graph,) = document["graphs"]
    network = networkx.DiGraph()
    network.add_nodes_from((node["id"], node) for node in graph["nodes"])
    network.add_edges_from((edge["sourceNodeId"], x["id"]) for x in graph["nodes"] for edge in x["incomingEdges"])
    assert len(network) == len(graph["nodes"])
    return network


def in_module(place):
    return current_builder().at(Origin(place=place))


@pytest.mark.parametrize("change", [lambda graph: graph, decomp.decompose])
def test_folding_gives_a_box_for_each_module_in_each_pass(step, draw, change):
    root = draw(change(step), fold=1)
    blocks = [f"blocks.{number}" for number in range(11)]
    for name in ("forward", "backward"):
        assert sorted(title for title in titles(frame(root, name)) if title.startswith("blocks")) == sorted(blocks)
    assert_no_boxes_overlap(root)


def test_a_folded_box_counts_its_ops_its_parameters_and_their_gradients(step, draw):
    root = draw(step, fold=1)
    forward, backward = (
        next(" ".join(box) for box in boxes(frame(root, name)) if box[0] == "blocks.1")
        for name in ("forward", "backward")
    )
    assert all(part in forward for part in ("1 layer_norm", "1 matmul", "1 relu", "1 add", "3 stored inputs"))
    assert all(part in backward for part in ("1 layer_norm_grad", "2 matmul", "1 relu_grad", "3 outputs"))


def test_a_focus_shows_one_module_with_stubs_for_what_enters_and_leaves(step, draw):
    root = draw(step, focus="blocks.1")  # which is not the start of blocks.10
    forward, backward = frame(root, "forward"), frame(root, "backward")
    assert Counter(titles(root))["layer_norm"] == Counter(titles(root))["layer_norm_grad"] == 1
    assert {"from blocks.0", "to blocks.2"} <= set(texts(forward))
    assert {"from blocks.2", "to blocks.0"} <= set(texts(backward))
    assert {"weight.grad", "bias.grad"} <= set(titles(frame(backward, "norm")))
    assert {"weight", "bias", "layer_norm"} == set(titles(frame(forward, "norm")))


def test_a_fold_counts_its_levels_from_the_focus(step, draw):
    forward = frame(draw(step, focus="blocks.1", fold=1), "forward")
    assert [title for title in titles(forward) if title[0] != "%"] == ["norm", "mlp.0", "mlp.1", "add"]
    assert [title for title in titles(draw(step, focus="blocks.1", fold=0)) if title[0] != "%"] == ["blocks.1"] * 2


def test_ancestors_leave_out_what_the_output_does_not_need(step, draw):
    root = draw(step, ancestors_of="blocks.9.norm.bias.grad", fold=1)
    assert {title for title in titles(frame(root, "backward")) if "blocks" in title} == {
        "blocks.10",
        "blocks.9",
        "blocks.9.norm.bias.grad",
    }
    assert "loss" not in titles(root)
    assert "backward" not in texts(draw(step, ancestors_of="loss"))


def test_a_fold_leaves_out_the_buffers_that_a_step_returns_unchanged(draw):
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(4).eval()

        def forward(self, x):
            return self.norm(x).sum()

    step = decomp.from_torch(Frozen(), (torch.randn(3, 4),), backward=True)
    assert not [title for title in titles(draw(step, fold=1)) if "running" in title]
    assert "norm.running_mean.new" in titles(draw(step))
    assert "norm.running_mean.new" in titles(draw(step, fold=1, ancestors_of="norm.running_mean.new"))


def test_a_scalar_constant_is_written_where_it_is_used(draw):
    graph = decomp.trace(lambda x: {"y": 3 / x}, x="f32[N]")
    assert [box[:2] for box in boxes(draw(graph, ancestors_of="y"))][1] == ["div", "(3.0, ·)"]
    assert "constant" in titles(draw(graph))


def test_an_optimizer_is_a_pass_of_its_own(step, draw):
    root = draw(decomp.with_optimizer(step, decomp.optim.Adam(), clip_norm=1.0), fold=1)
    assert titles(frame(root, "update")) == ["optimizer"]
    assert "blocks.0" in titles(frame(root, "backward"))
    assert int(root.get("width")) < 1400


def test_grad_keeps_each_module_and_a_saved_graph_too(draw, tmp_path):
    decomp.save(training_step(), tmp_path / "step.dg")
    root = draw(decomp.load(tmp_path / "step.dg"), focus="encoder")
    assert {"conv", "prelu"} <= set(titles(frame(root, "forward")))
    assert {"conv_grad", "prelu_grad"} <= set(titles(frame(root, "backward")))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_one_block_of_gpt2s_training_step_fits_a_window(draw, attention):
    import transformers

    sizes = dict(n_layer=2, n_head=2, n_embd=16, vocab_size=50, n_positions=16)
    config = transformers.GPT2Config(**sizes, attn_implementation=attention, use_cache=False)
    tokens = dict.fromkeys(("input_ids", "labels"), torch.randint(50, (2, 5)))
    dynamic = {name: {0: "B", 1: "T"} for name in tokens}
    step = decomp.from_torch(
        transformers.GPT2LMHeadModel(config).train(), kwargs=tokens, dynamic=dynamic, backward=True
    )
    for graph in (step, decomp.decompose(step)):
        root = draw(graph, focus="transformer.h.1")
        assert int(root.get("width")) < 1400 and sum(title.endswith(".grad") for title in titles(root)) == 12
        assert_no_boxes_overlap(root)
    assert any('focus="transformer.h.' in text and "fold=2" in text for text in texts(draw(step)))


def test_only_a_large_picture_says_how_to_see_less(draw):
    def chain(length):
        return decomp.trace(lambda x: {"y": [x := p.exp(x) for _ in range(length)][-1]}, x="f32[]")

    assert "Model Explorer" in texts(draw(chain(500)))[0] and "502 boxes" in draw(chain(500), ".dot")
    assert texts(draw(chain(50)))[0] == "x"


@pytest.mark.parametrize(
    ("op", "place", "module"),
    [
        ("aten.mm", "transformer.h.1.attn", "transformer.h.1.attn"),
        ("aten.mm", "model.py:12", ""),
        ("aten.mm", "node mm_1", ""),
        ("onnx.Conv", "/encoder/layer/layer.0/conv/Conv", "encoder.layer.0.conv"),
        ("onnx.Add", "/rnn/Loop > /rnn/cell/Add_1", "rnn.cell"),
        ("onnx.Exp", "/encoder/fc/Function > Exp_0", "encoder.fc"),
        ("onnx.Gemm", "node_linear in blocks.0.fc", "blocks.0.fc"),
        ("onnx.Conv", "Conv_3", ""),
        ("pd_op.relu", "op 2 > op 7 in Sequential/ReLU", "Sequential.ReLU"),
        ("pd_op.mean", "op 11", ""),
    ],
)
def test_each_frontends_place_gives_a_module(op, place, module):
    assert ".".join(module_of(Origin(op, place))) == module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_onnx_file_from_pytorch_keeps_its_modules(draw, tmp_path, dynamo):
    model = Net().eval()
    model.blocks = model.blocks[:2]
    torch.onnx.export(model, (torch.randn(2, 4),), tmp_path / "net.onnx", dynamo=dynamo, verbose=False)
    root = draw(decomp.grad(decomp.load(tmp_path / "net.onnx")), focus="blocks.1", fold=1)
    for name in ("forward", "backward"):
        assert {"norm", "mlp.0", "mlp.1"} <= set(titles(frame(root, name)))


@pytest.fixture(scope="module")
def recurrent():
    def cell(state, row):
        with in_module("rnn.gate"):
            gate = ops.sigmoid(row)
        with in_module("rnn.mix"):
            return p.tanh(state * gate + row), state

    def run(x):
        with in_module("rnn"):
            last, _ = decomp.scan(cell, 0.0, x)
        with in_module("head"):
            return {"y": p.exp(last)}

    return decomp.trace(run, x="f32[N]")


def test_a_loop_folds_with_its_module_and_opens_where_its_body_has_several(recurrent, draw):
    assert titles(draw(recurrent, fold=1)) == ["x", "rnn", "head", "y"]
    body = frame(draw(recurrent, fold=2), "body")
    assert {"gate", "mix"} <= set(titles(body)) and "tanh" not in titles(body)


def test_a_focus_reaches_into_a_loop(recurrent, draw):
    root = draw(recurrent, focus="rnn.mix")
    assert "scan" in titles(root) and "exp" not in titles(root)
    body = frame(root, "body")
    assert "tanh" in titles(body) and "sigmoid" not in titles(body) and "from gate" in texts(body)


def with_random_modules(graph, seed):
    chooser, place = random.Random(seed), "a"

    def move(node, values):
        nonlocal place
        if chooser.random() < 0.3:
            place = chooser.choice(["", "a", "a.0", "a.0.x", "a.1.x", "a.y", "b", "b.z"])
        return copy_node(node, values, node.origin._replace(op="", place=place))

    return rebuild(graph, move)


@pytest.mark.parametrize("seed", range(8))
def test_any_view_of_any_graph_has_no_cycle_and_no_overlap(draw, seed):
    graph = control_graph(seed, depth=2) if seed % 2 else decomp.grad(smooth_program(seed, 2)[0])
    graph = with_random_modules(graph, seed)
    modules = sorted({node.origin.place for node in all_nodes(graph) if node.op is not p.constant} - {""})
    views = [dict(fold=depth) for depth in range(4)] + [dict(ancestors_of=graph.output_names[-1], fold=1)]
    views += [dict(focus=module, fold=depth) for module in modules[:3] for depth in (None, 0, 1)]
    for view in views:
        assert networkx.is_directed_acyclic_graph(network_of(draw(graph, ".json", **view)))
        assert_no_boxes_overlap(draw(graph, **view))


def test_the_json_has_model_explorers_layers_edges_and_shapes(step, draw):
    network = network_of(draw(step, ".json"))
    found = {(node["namespace"], node["label"]): key for key, node in network.nodes.items()}
    norm, norm_grad = found["forward/blocks.3/norm", "layer_norm"], found["backward/blocks.3/norm", "layer_norm_grad"]
    assert network.nodes[norm]["outputsMetadata"][1] == {"id": "1", "attrs": [{"key": "shape", "value": "f32[B, 1]"}]}
    saved = [edge for edge in network.nodes[norm_grad]["incomingEdges"] if edge["sourceNodeId"] == norm]
    assert [edge["sourceNodeOutputId"] for edge in saved] == ["1", "2"]  # the mean and the deviation
    assert networkx.has_path(network, found["forward", "x"], found["backward/blocks.0/norm", "bias.grad"])


def test_a_picture_replaces_its_own_json_and_no_other(step, tmp_path):
    for _ in range(2):
        decomp.export(step, tmp_path / "picture.json")
    (tmp_path / "model.json").write_text('{"base_code": {}}')
    with pytest.raises(DecompError, match="may be a Paddle program"):
        decomp.export(step, tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == '{"base_code": {}}'


@pytest.mark.parametrize("name", ['"><script>alert(1)</script>', 'x"]; evil -> n0; //', "a/b\\", "\0\ud800"])
@pytest.mark.parametrize("fold", [None, 0, 1])
def test_a_modules_name_stays_text(draw, name, fold):
    def chain(x):
        for place in (name, f"in{name}.{name}", f"out{name}"):
            with in_module(place):
                x = p.exp(p.sin(x))
        return x

    graph, view = decomp.trace(chain, x="f32[]"), dict(focus=f"in{name}", fold=fold)
    drawn = {"svg", "defs", "marker", "path", "rect", "g", "title", "text"}
    assert {element.tag.removeprefix(SVG) for element in draw(graph, **view).iter()} == drawn
    assert all("/" not in node["namespace"] for node in network_of(draw(graph, ".json", **view)).nodes.values())
    dot = draw(graph, ".dot", **view)
    assert "evil" not in re.sub(r'"(?:[^"\\]|\\.)*"', "", dot)
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True)


def test_an_op_is_drawn_beside_its_decomposition(step, draw):
    root = draw(step, explain="relu_grad", focus="blocks.4")
    assert texts(root)[0] == "relu_grad (from aten.threshold_backward, blocks.4.mlp.1)"
    before, after = frame(root, "before"), frame(root, "after")
    assert "relu_grad" in titles(before) and "where" in titles(after) and "relu_grad" not in titles(after)
    left, right = (each.find(f"{SVG}rect") for each in (before, after))
    assert float(left.get("x")) < float(right.get("x")) and left.get("y") == right.get("y")


def test_the_decomposition_beside_an_op_is_that_for_the_target(step, draw):
    assert "layer_norm" in titles(frame(draw(step, explain="layer_norm", target="aten"), "after"))


@pytest.mark.parametrize("op", ["recurrent", "builtin.recurrent", ops.recurrent])
def test_an_op_to_explain_is_named_as_one_to_keep_is(draw, op):
    graph = decomp.from_torch(nn.GRU(2, 2), (torch.randn(3, 2),), [{0: "T"}])
    assert "scan" in titles(frame(draw(graph, explain=op), "after"))


@pytest.mark.parametrize("seed", range(4))
def test_any_node_can_be_explained(draw, seed):
    graph = control_graph(seed, depth=2)
    for op in graph.op_counts():
        assert op in titles(frame(draw(graph, explain=op), "before"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (dict(focus="block.1"), "no module called block.1. Did you mean blocks.1?"),
        (dict(focus="3.mlp"), "Did you mean blocks.3.mlp?"),
        (dict(focus="zzz"), "It has: blocks."),
        (dict(focus=["blocks.1"]), "should be one name"),
        (dict(ancestors_of="los"), "no output called los. Did you mean loss?"),
        (dict(fold=-1), "0 or more"),
        (dict(fold=True), "0 or more"),
        (dict(explain="relu_grd"), "no op called relu_grd. Did you mean relu_grad?"),
        (dict(explain="relu", focus="blocks.1.norm"), "That part of the graph has no relu node"),
        (dict(explain=True), "An op's name should be text"),
        (dict(explain="relu", fold=1), "nothing to fold"),
    ],
)
def test_a_wrong_view_is_refused_with_advice(step, tmp_path, options, complaint):
    with pytest.raises(DecompError, match=re.escape(complaint)):
        decomp.export(step, tmp_path / "picture.svg", **options)
    assert not list(tmp_path.iterdir())


def test_views_need_a_picture_and_modules_that_lead_to_the_output(step, tmp_path):
    with pytest.raises(DecompError, match="are for pictures"):
        decomp.export(step, tmp_path / "step.mlir", fold=0)
    with pytest.raises(DecompError, match="name no modules"):
        decomp.export(decomp.trace(lambda x: p.exp(x), x="f32[]"), tmp_path / "exp.svg", fold=1)
    with pytest.raises(DecompError, match="No node of loss leads to the output first"):
        graph = training_step()
        graph = decomp.Graph(graph.inputs, graph.nodes, {**graph.outputs, "first": graph.nodes[0].output})
        decomp.export(graph, tmp_path / "step.svg", focus="loss", ancestors_of="first")


def test_the_pictures_of_the_manual_are_current():
    for path, text in drawn_by_the_page().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make docs`."
