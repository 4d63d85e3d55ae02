"""Recurrent layers, CTC and mixtures of experts, captured once, against eager at other sizes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import decomp
import primitives
from primitives.ir.mapping import all_nodes
from tests.frontends.torch.compare import assert_close, assert_matches_eager, randn, run, with_gradients
from tests.models.architectures import Loss
from tests.sweeps import sweep

TIME_FIRST, BATCH_FIRST = {0: "T", 1: "B"}, {0: "B", 1: "T"}


def eager_step(module, args):
    loss = module(*args)
    return [loss, *torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)]


def assert_steps_match(module, example, dynamic, *others, backend="numpy"):
    graph = decomp.from_torch(module, example, dynamic, backward=True)
    for args in others:
        expected = eager_step(module, args)
        assert_close(run(graph, args, backend)[: len(expected)], expected)
    return graph


def sines(results):
    out, states = results
    return sum((at + 1) * x.sin().sum() for at, x in enumerate([out, *(states if type(states) is tuple else [states])]))


def layer_loss(kind, **settings):
    torch.manual_seed(0)
    return Loss(lambda net, *args: sines(net.body(*args)), body=kind(3, 4, **settings)).double()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, dict(num_layers=2, bidirectional=True, batch_first=True)),
        (nn.LSTM, dict(proj_size=2, bias=False)),
        (nn.GRU, dict(num_layers=2, bidirectional=True)),
        (nn.RNN, dict(nonlinearity="relu")),
    ],
    ids=str,
)
def test_a_recurrent_layer_has_a_dynamic_time_axis(kind, settings):
    axes = BATCH_FIRST if settings.get("batch_first") else TIME_FIRST
    assert_steps_match(layer_loss(kind, **settings), [randn(2, 3, 3)], [axes], [randn(5, 4, 3)], [randn(1, 1, 3)])


def test_a_recurrent_step_does_not_grow_with_the_time_axis():
    def node_count(length):
        step = decomp.from_torch(layer_loss(nn.LSTM), [randn(length, 2, 3)], [TIME_FIRST], backward=True)
        return len(list(all_nodes(decomp.decompose(step))))

    assert node_count(3) == node_count(200)


def test_unbatched_input_and_a_given_state_get_their_gradients():
    layer = nn.RNN(3, 4, num_layers=2).double()
    function = with_gradients(lambda x, state: layer(x, state)[0])
    assert_matches_eager(function, [randn(2, 3), randn(2, 4)], [{0: "T"}, None], [[randn(6, 3), randn(2, 4)]])


def test_a_penalty_on_a_recurrent_layers_gradient_trains():
    def penalty(net, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(sines(net.body(x)), x, create_graph=True)[0].square().sum()

    module = Loss(penalty, body=nn.LSTM(3, 2)).double()
    assert_steps_match(module, [randn(2, 3, 3)], [TIME_FIRST], [randn(4, 2, 3)])


def test_dropout_comes_between_layers_and_only_in_training():
    layer, x = nn.GRU(3, 4, num_layers=3, dropout=0.5).double(), randn(3, 2, 3)
    graph = decomp.from_torch(layer, [x], [TIME_FIRST])
    assert graph.op_counts()["dropout"] == 2
    out, states = run(graph, [x])
    assert out.all()
    assert_close([states[0]], [layer(x)[1][0]])
    assert_matches_eager(layer.eval(), [x], [TIME_FIRST], [[randn(5, 1, 3)]])


def test_the_graph_does_not_grow_with_a_dynamic_time_axis_and_a_static_one_needs_no_loop():
    def lowered(steps, axes):
        return decomp.decompose(decomp.from_torch(layer_loss(nn.LSTM), [randn(steps, 2, 3)], [axes], backward=True))

    short, long = (len(list(all_nodes(lowered(steps, TIME_FIRST)))) for steps in (3, 60))
    assert short == long
    assert lowered(3, {1: "B"}).op_counts().keys() <= primitives.NAMES


def ctc_batch(frames, targets, input_lengths, target_lengths):
    return [randn(frames, len(input_lengths), 4), *map(torch.tensor, (targets, input_lengths, target_lengths))]


PADDED = (
    ctc_batch(4, [[1, 2], [3, 0]], [4, 3], [2, 1]),
    ctc_batch(6, [[2, 2, 2], [1, 3, 1], [0, 0, 0], [1, 1, 0], [0, 0, 0]], [5, 6, 2, 2, 0], [3, 3, 0, 2, 0]),
    ctc_batch(1, [[2]], [1], [1]),
)
CONCATENATED = (
    ctc_batch(4, [1, 2, 3], [4, 3], [2, 1]),
    ctc_batch(3, [2, 2, 1, 3, 1, 2, 3], [3, 3, 2, 3], [2, 4, 0, 1]),
)


@pytest.mark.parametrize(
    ("batches", "reduction", "zero_infinity"),
    [(PADDED, "mean", True), (PADDED, "none", False), (CONCATENATED, "sum", True), (CONCATENATED, "none", False)],
)
def test_ctc_has_pytorchs_loss_and_gradient_where_some_targets_cannot_be_aligned(batches, reduction, zero_infinity):
    function = with_gradients(lambda *args: F.ctc_loss(*args, reduction=reduction, zero_infinity=zero_infinity))
    dynamic = [TIME_FIRST, {0: "B", 1: "S"} if batches is PADDED else {0: "S"}, {0: "B"}, {0: "B"}]
    graph = assert_matches_eager(function, batches[0], dynamic, batches[1:])
    assert not decomp.decompose(graph).read_sizes


def test_ctc_takes_lengths_as_tuples_of_sizes_and_an_unbatched_sample():
    def losses(x, targets):
        frames, length = x.shape[0], targets.shape[1]
        alone = F.ctc_loss(x[:, 0], targets[0], torch.tensor(4), torch.tensor(length), blank=3)
        given = F.ctc_loss(x, targets, (2, 3), (1, 1), blank=3)
        return alone + given + nn.CTCLoss(blank=3)(x, targets, (frames, frames - 1), [length, 1])

    example, other = [randn(4, 2, 4), torch.tensor([[1, 2], [0, 1]])], [randn(7, 2, 4), torch.tensor([[1, 1, 0]] * 2)]
    assert_matches_eager(with_gradients(losses), example, [{0: "T"}, {1: "S"}], [other])


def test_a_histogram_has_pytorchs_bins_with_given_limits_or_the_datas():
    def histograms(x, finite):
        return torch.histc(x, 4, 0, 3), torch.histc(finite, 3)

    edges = torch.tensor([0, 0.75, 1, 1.5, 3, 3.5, -1, math.nan, math.inf, 2.25])
    others = [[edges, randn(9).float()], [edges[:0], torch.ones(2)], [edges[:1], edges[:0]]]
    assert_matches_eager(histograms, [randn(3).float(), randn(4).float()], [{0: "N"}, {0: "M"}], others)


def test_symbolic_limits_of_a_histogram_may_turn_out_equal_or_reversed():
    def histogram(x):
        return torch.histc(x, 4, 1, x.shape[0] - 1)

    graph = assert_matches_eager(histogram, [randn(5) + 2], [{0: "N"}], [[randn(2)]])
    with pytest.raises(decomp.DecompError, match="min no greater than max"):
        run(graph, [randn(1)])


def test_a_grouped_product_has_pytorchs_gradients():
    def batch(offsets):
        return [randn(offsets[-1], 4).float(), randn(3, 8, 4).float(), torch.tensor(offsets, dtype=torch.int32)]

    function = with_gradients(lambda x, weight, offsets: F.grouped_mm(x, weight.mT, offs=offsets))
    assert_matches_eager(function, batch([1, 2, 4]), [{0: "N"}, None, None], [batch([7, 7, 9])])


@pytest.mark.parametrize("family", ["Mixtral", *(sweep(f"Qwen{n}Moe") for n in (2, 3))])
def test_a_mixture_of_experts_trains_also_where_an_expert_gets_no_token(family):
    import transformers

    torch.manual_seed(0)
    sizes = dict(vocab_size=11, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_experts_per_tok=2)
    sizes |= dict(num_attention_heads=2, num_key_value_heads=1, initializer_range=0.5, use_cache=False)
    if family == "Mixtral":
        sizes |= dict(num_local_experts=5)
    else:
        sizes |= dict(num_experts=5, moe_intermediate_size=4, shared_expert_intermediate_size=8)
    net = getattr(transformers, f"{family}ForCausalLM")(getattr(transformers, f"{family}Config")(**sizes))
    module = Loss(lambda parts, ids: parts.net(ids).logits.sin().mean(), net=net)
    batches = [[torch.randint(11, shape)] for shape in ((2, 3), (3, 5), (1, 2))]
    graph = decomp.from_torch(module, batches[0], [BATCH_FIRST], backward=True)
    assert graph.op_counts()["grouped_matmul"] == 2
    for args in batches[1:]:
        for ours, theirs in zip(run(graph, args), eager_step(module, args)):
            torch.testing.assert_close(torch.tensor(ours), theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_packed_sequences_take_their_lengths_from_each_run(is_sorted):
    lstm = nn.LSTM(2, 3, batch_first=True, bidirectional=True).double().requires_grad_(False)

    def encoded(x, lengths):
        packed, (last, _) = lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=is_sorted))
        padded, again = nn.utils.rnn.pad_packed_sequence(packed, True, 0.5, None if is_sorted else x.shape[1])
        return padded * again[:, None, None] + last.sum()

    def call(steps, *lengths):
        return [randn(len(lengths), steps, 2), torch.tensor(sorted(lengths, reverse=True) if is_sorted else lengths)]

    axes = [{0: "B", 1: "T"}, {0: "B"}]
    graph = assert_matches_eager(with_gradients(encoded), call(3, 3, 2), axes, [call(6, 1, 4, 2), call(1, 1)])
    for wrong in (call(3, 4, 2), call(3, 2, 0)):
        with pytest.raises(decomp.DecompError, match=r"(?s)test_sequences.py:\d+.*between 1 and the number of steps"):
            run(graph, wrong)
