"""Wide matrices that are computed a block of rows at a time, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import decomp
import primitives as p
from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.tiling import loops, regions
from decomp.runtime.native.arena import arena_bytes
from primitives.ir.mapping import all_nodes
from primitives.replay import fix_sizes
from tests.models.architectures import ARCHITECTURES
from tests.models.test_training import assert_steps_match, capture
from tests.models.zoo import ZOO
from tests.sweeps import some_as_sweeps

attend = F.scaled_dot_product_attention


@pytest.fixture
def small_blocks(monkeypatch):
    """Tiling starts at once, and a test's matrices have several blocks."""
    monkeypatch.setattr(loops, "_BLOCK_ROWS", 3)
    for name in ("_LEAST_ELEMENTS", "_LEAST_MATRIX_ELEMENTS", "_LEAST_WIDENING", "_LEAST_BLOCKS"):
        monkeypatch.setattr(regions, name, 1)


def tiled(graph, sizes):
    low = decomp.decompose(graph)
    return loops.with_tiles(low, regions.large_products(low, sizes))


def stores_a_matrix(graph, rows, columns):
    return any(rows in str(x.shape[:-1]) and columns in str(x.shape[-1:]) for node in graph.nodes for x in node.results
               if node.op is p.matmul)  # fmt: skip


def skips_columns(graph):
    return any(node.op.name == "read_size" and str(node.attrs["at_most"]) == "S" for node in all_nodes(graph))


def written_out(q, k, v, keep):
    future = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1)
    return (q @ k.mT / 2).masked_fill(future, -math.inf).softmax(-1) @ v


def entropy(q, k, v, keep):
    weights = (q @ k.mT).masked_fill(~keep[:, None, None], -math.inf).softmax(-1)
    return (weights * weights.log()).sum(-1, keepdim=True) + weights @ v


def zero_over_zero(q, k, v, keep):
    scores = q @ k.mT
    return (scores.masked_fill(~keep[:, None, None], -math.inf).softmax(-1) / (scores > 0)) @ v


#: Each with whether the masked columns may be left out.
ATTENTIONS = {
    "plain": (lambda q, k, v, keep: attend(q, k, v), False),
    "causal": (lambda q, k, v, keep: attend(q, k, v, is_causal=True), True),
    "padded": (lambda q, k, v, keep: attend(q, k, v, keep[:, None, None]), True),
    "added mask": (lambda q, k, v, keep: attend(q, k, v, keep[:, None, None].to(q.dtype).log()), True),
    "grouped": (lambda q, k, v, keep: attend(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True), True),
    "written out": (written_out, True),
    "zero times a logarithm": (entropy, False),
    "zero over zero": (zero_over_zero, False),
}


def heads(B, T, S):
    torch.manual_seed(B)
    tensors = [torch.randn(B, 2, length, 2, dtype=torch.float64, requires_grad=True) for length in (T, S, S)]
    return [*tensors, torch.arange(S) < torch.randint(1, S + 1, (B, 1))]


def attention_step(function):
    def loss(*inputs):
        return function(*inputs).sin().sum()

    dynamic = [{0: "B", 2: "T"}, {0: "B", 2: "S"}, {0: "B", 2: "S"}, {0: "B", 1: "S"}]
    return loss, decomp.from_torch(loss, heads(3, 5, 7), dynamic, backward=True)


def assert_is_pytorchs(run, loss, inputs):
    total = loss(*inputs)
    expected = [total, *torch.autograd.grad(total, [x for x in inputs if x.requires_grad])]
    for ours, theirs in zip(run(*(x.detach().numpy() for x in inputs)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-12)


@pytest.mark.parametrize("function, may_skip", ATTENTIONS.values(), ids=ATTENTIONS)
def test_attention_keeps_no_scores_and_is_pytorchs(small_blocks, function, may_skip):
    loss, step = attention_step(function)
    graph = tiled(step, dict(B=2, T=8, S=8))
    assert "scan" in graph.op_counts() and not stores_a_matrix(graph, "T", "S")
    assert skips_columns(graph) == may_skip
    for sizes in [(2, 8, 8), (1, 7, 4), (3, 2, 9)]:
        assert_is_pytorchs(decomp.compile(graph, "numpy"), loss, heads(*sizes))


def test_dropout_draws_the_same_bits_and_an_infinity_under_the_mask_still_gives_nan(small_blocks):
    def loss(q, k, v):
        return p.reduce_sum(p.sin(decomp.ops.attention(q, k, v, causal=True, dropout=0.3)))

    step = decomp.grad(decomp.trace(loss, q="f64[B, 2, T, 2]", k="f64[B, 2, S, 2]", v="f64[B, 2, S, 2]"))
    graph, arrays = tiled(step, dict(B=2, T=8, S=8)), [x.detach().numpy() for x in heads(2, 8, 8)[:3]]
    assert skips_columns(graph)
    for last_value in (1, np.inf):
        arrays[2][0, 0, -1] = last_value
        for ours, whole in zip(*(decomp.compile(each, "numpy")(*arrays) for each in (graph, step)), strict=True):
            np.testing.assert_allclose(ours, whole, atol=1e-12)


@pytest.mark.parametrize("name", ["causal", "padded"])
def test_pytorchs_dropout_leaves_out_the_masked_columns_too(small_blocks, name):
    def dropped(q, k, v, keep):
        mask = keep[:, None, None] if name == "padded" else None
        return attend(q, k, v, mask, dropout_p=0.3, is_causal=mask is None)

    step, arrays = attention_step(dropped)[1], [x.detach().numpy() for x in heads(2, 8, 8)]
    graph = tiled(step, dict(B=2, T=8, S=8))
    assert skips_columns(graph)
    for ours, whole in zip(*(decomp.compile(each, "numpy")(*arrays) for each in (graph, step)), strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-12)


def cross_entropy(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=0, **options)


def gathered(logits, labels):
    return (logits.logsumexp(-1, keepdim=True) - logits.gather(-1, labels[..., None])).mean()


def tempered(logits, labels):
    """A sum of all elements, and a term that only some rows share."""
    return (logits[:, 1:] + labels[:, :, None].sum(1, keepdim=True) * torch.arange(17) / 99).softmax(-1).square().sum()


LOSSES = {
    "plain": cross_entropy,
    "smoothed": lambda logits, labels: cross_entropy(logits, labels, label_smoothing=0.1),
    "shifted": lambda logits, labels: cross_entropy(logits[:, :-1], labels[:, 1:], label_smoothing=0.1),
    "transposed": lambda logits, labels: F.cross_entropy(logits.mT, labels, label_smoothing=0.1),
    "shifted and transposed": lambda logits, labels: F.cross_entropy(logits[:, :-1].mT, labels[:, 1:]),
    "gathered": gathered,
    "shifted and gathered": lambda logits, labels: gathered(logits[:, :-1], labels[:, 1:]),
    "without the first rows": tempered,
}


@pytest.mark.parametrize("function", LOSSES.values(), ids=LOSSES)
def test_a_loss_over_a_vocabulary_takes_one_loop_and_no_product_twice(small_blocks, function):
    def loss(hidden, weight, bias, labels):
        return function(F.linear(hidden, weight, bias), labels)

    def inputs(B, T):
        floats = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(B, T, 2), (17, 2), 17]]
        return [*floats, torch.arange(B * T).reshape(B, T) % 17]

    dynamic = [{0: "B", 1: "T"}, {}, {}, {0: "B", 1: "T"}]
    graph = tiled(decomp.from_torch(loss, inputs(2, 3), dynamic, backward=True), dict(B=4, T=9))
    assert (graph.op_counts()["scan"], graph.op_counts()["matmul"]) == (1, 3)
    assert "scatter_add" not in {node.op.name for node in graph.nodes}
    assert_is_pytorchs(decomp.compile(graph, "numpy"), loss, inputs(2, 5))


def test_an_infinity_in_a_dropped_row_reaches_no_sum(small_blocks):
    graph = tiled(decomp.trace(lambda a, b: p.reduce_sum((a @ b)[:-1]), a="f32[20, 2]", b="f32[2, 20]"), {})
    a, b = np.ones((20, 2), "f4"), np.ones((2, 20), "f4")
    a[-1] = np.inf
    assert "scan" in graph.op_counts() and decomp.compile(graph, "numpy")(a, b)[0] == 19 * 20 * 2


def test_a_maximum_is_compared_with_the_very_blocks_that_it_came_from(small_blocks):
    """The backward pass joins the transposed scores with a product of its own."""

    def loss(q, k, v):
        scores = (q @ k.T).T * 2
        return scores.amax(0).sin().sum() + (v @ scores).sin().sum()

    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(9, 2), (9, 2), (2, 9)]]
    graph = tiled(decomp.from_torch(loss, inputs, backward=True), {})
    assert "scan" in graph.op_counts()
    assert not any(node.op is p.matmul and graph.inputs["q"] is node.operands[0] for node in graph.nodes)
    assert_is_pytorchs(decomp.compile(graph, "numpy"), loss, inputs)


def test_a_matrix_that_is_needed_whole_is_left_alone(small_blocks):
    readers = [
        lambda x: x,
        lambda x: p.reduce_max(x, 0),
        lambda x: p.cumsum(x, 1)[:, -1],
        lambda x: p.reduce_max(x + x.T, 1),
        lambda x: p.reduce_max(x.T, 1),
        lambda x: p.reduce_max(x[:-1] + x[1:], 1),
    ]
    for reader in readers:
        graph = decomp.trace(lambda a, b: reader(a @ b), a="f32[20, 2]", b="f32[2, 20]")  # noqa: B023
        assert not regions.large_products(graph, {})


def test_native_code_is_tiled_at_the_sizes_that_need_it(small_blocks, monkeypatch):
    monkeypatch.setattr(regions, "_LEAST_ELEMENTS", 100)
    loss, step = attention_step(ATTENTIONS["causal"][0])
    run = decomp.compile(step, "native")
    for sizes in [(2, 2, 2), (2, 8, 9), (2, 2, 2), (1, 11, 5), (2, 8, 9)]:
        assert_is_pytorchs(run, loss, heads(*sizes))
    assert len(run._native._by_tiling) == 1


def test_causal_attention_at_4096_tokens_works_in_under_100_mb():
    def step(q, k, v, g):
        return decomp.ops.attention(q, k, v, causal=True), *decomp.ops.attention_grad(q, k, v, None, g, causal=True)[:3]

    graph = decomp.decompose(decomp.trace(step, **dict.fromkeys("qkvg", "f32[1, 8, T, 64]")))
    assert arena_bytes(GraphCode(fix_sizes(graph, {"T": 4096})), {}, threads=2) < 100e6


MODELS = {name: (ZOO | ARCHITECTURES)[name] for name in ("gpt2", "llama", "bert", "t5", "vit", "Gemma2ForCausalLM")}


@pytest.mark.parametrize("name", some_as_sweeps(MODELS, ["gpt2"]))
def test_a_tiled_training_step_is_eagers(small_blocks, name):
    model, module = MODELS[name], MODELS[name].build()
    step = capture(model, module)
    graph = tiled(step, dict.fromkeys(step.size_names, 64))
    assert "scan" in graph.op_counts()
    assert_steps_match(model, module, decomp.compile(graph, "numpy"), torch.float32, 1e-4)
