"""What `with_optimizer` trains, and what it leaves alone."""

import numpy as np
import pytest
import torch
from torch import nn

import decomp
from decomp import DecompError, Trainer, ops, optim, with_optimizer
from tests.training.twins import Net, assert_follows, batches, captured, losses_of, train_in_torch


def assert_trains_alike(make, ours=None, theirs=None, **options):
    twin, data = make(), batches(6)
    optimizers = theirs(twin) if theirs else [torch.optim.AdamW(twin.parameters(), lr=0.1, weight_decay=0.5)]
    graph = with_optimizer(captured(make()), ours or optim.AdamW(lr=0.1, weight_decay=0.5), **options)
    trainer = Trainer(graph, "numpy")
    np.testing.assert_allclose(losses_of(trainer, data), train_in_torch(twin, optimizers, data, **options), rtol=1e-10)
    assert_follows(trainer, twin)
    return graph


def test_groups_take_the_first_pattern_that_matches_and_are_clipped_together():
    def theirs(net):
        first, norm, _, _, last = net.layers
        return [torch.optim.SGD([norm.bias, last.bias], lr=0.5), torch.optim.Adam([first.weight, last.weight], lr=0.1)]

    ours = {"*.bias": optim.SGD(lr=0.5), "layers.1.weight": None, "*": optim.Adam(lr=0.1)}
    assert_trains_alike(Net, ours, theirs, clip_norm=0.2)


def test_a_frozen_or_unmatched_weight_costs_no_gradient_and_no_state():
    def frozen():
        net = Net()
        net.layers[:2].requires_grad_(False)
        return net

    by_module = assert_trains_alike(frozen)
    by_pattern = with_optimizer(captured(Net()), {"layers.4.*": optim.AdamW()})
    for graph in (by_module, by_pattern):
        assert [name for name in (*graph.inputs, *graph.outputs) if "0.weight" in name] == ["layers.0.weight"]
        assert "batch_norm_grad" not in graph.op_counts()


class WithIdleWeights(Net):
    """PyTorch gives the first three no gradient, and so does not decay them. The last gets zeros."""

    def __init__(self):
        super().__init__()
        for name in ("unread", "detached", "compared", "rounded"):
            self.register_parameter(name, nn.Parameter(torch.ones(()).double()))

    def forward(self, x, labels):
        return super().forward(x * self.detached.detach() * (self.compared > 0) * self.rounded.round(), labels)


def test_a_weight_with_no_gradient_is_not_decayed():
    graph = assert_trains_alike(WithIdleWeights)
    assert "rounded.new" in graph.outputs and "unread.exp_avg" not in graph.inputs


class Clamped(Net):
    def forward(self, x, labels):
        with torch.no_grad():
            self.layers[4].weight.clamp_(-0.2, 0.2)
        return super().forward(x, labels)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_update_applies_on_top_of_what_the_forward_pass_writes(accumulate):
    assert_trains_alike(Clamped, accumulate=accumulate)


class Tied(Net):
    def __init__(self):
        super().__init__(width=3)
        self.again = nn.Linear(3, 3, bias=False)
        self.again.weight = self.layers[0].weight

    def forward(self, x, labels):
        return super().forward(self.again(x), labels)


def test_a_tied_weight_is_updated_once():
    twin, model, data = Tied(), Tied(), batches(4)
    train_in_torch(twin, [torch.optim.SGD(twin.parameters(), lr=0.5)], data)
    trainer = Trainer(with_optimizer(captured(model), optim.SGD(lr=0.5)), "numpy")
    losses_of(trainer, data)
    trainer.copy_to(model)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_a_step_from_grad_draws_new_masks_at_each_call():
    def objective(w):
        return {"loss": ops.sum(ops.dropout(w, p=0.5)[0])}

    trainer = Trainer(with_optimizer(decomp.grad(decomp.trace(objective, w="f32[200]")), optim.SGD(lr=0.5)), "numpy")
    trainer(np.zeros(200, np.float32))
    trainer()
    assert set(trainer.state["w"].tolist()) == {0, -1, -2}


def test_a_function_trains_its_static_arguments_and_takes_the_dynamic_ones_for_data():
    step = decomp.grad(decomp.trace(lambda x, w: {"loss": ops.sum(x * w)}, x="f32[N, 2]", w="f32[2]"))
    graph = with_optimizer(step, optim.SGD(lr=1))
    assert graph.output_names == ("loss", "w.new")
    assert decomp.compile(graph, "numpy")([[1, 2], [3, 4]], [0, 0])["w.new"].tolist() == [-4, -6]


def test_a_function_trains_all_that_wrt_names():
    graph = decomp.trace(lambda x, w, b: {"loss": ops.sum(x * w + b)}, x="f32[2, D]", w="f32[D]", b="f32[]")
    assert with_optimizer(decomp.grad(graph, wrt=["w", "b"]), optim.SGD()).output_names == ("loss", "w.new", "b.new")


@pytest.mark.parametrize("slope", [2, 3])
def test_verify_checks_the_gradients_that_the_optimizer_is_given(slope, forget_new_ops):
    @decomp.op
    def twice(x):
        return 2 * x

    @decomp.gradient_of(twice)
    def twice_grad(out_grad):
        return slope * out_grad

    step = decomp.grad(decomp.trace(lambda w: {"loss": ops.sum(twice(w))}, w="f32[3]"))
    assert decomp.verify(with_optimizer(step, optim.Adam()), backend="numpy").ok == (slope == 2)


def test_a_graph_with_an_optimizer_can_be_saved_and_verified(tmp_path):
    graph = with_optimizer(captured(Net(dropout=0.25)), optim.Adam(lambda step: 0.9**step), clip_norm=1, accumulate=2)
    decomp.save(graph, tmp_path / "train.dg")
    loaded = decomp.load(tmp_path / "train.dg")
    assert losses_of(Trainer(loaded, "numpy"), batches(5)) == losses_of(Trainer(graph, "numpy"), batches(5))
    assert decomp.verify(loaded, against=graph, backend="numpy").ok


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (
            {"layer.0.weight": optim.SGD()},
            "no trained parameter. Did you mean layers.0.weight",
        ),
        ({"*": optim.SGD(), "*.bias": optim.Adam()}, r"put '\*.bias' before '\*'"),
        ({"*.weight": optim.SGD(), "*.bias": optim.Adam(), "layers.4.*": None}, "put 'layers.4"),
        ({"*": None}, "Nothing would be trained"),
        ({}, "Nothing would be trained"),
        ({0: optim.SGD()}, "should be a pattern of names"),
    ],
)
def test_groups_that_cannot_be_meant_are_refused(groups, message):
    with pytest.raises(DecompError, match=message):
        with_optimizer(captured(Net()), groups)


def test_a_graph_with_no_gradients_or_with_the_name_of_some_state_is_refused():
    graph = decomp.trace(lambda **inputs: {"loss": inputs["w"] * inputs["w.sum"]}, **{"w": "f32[]", "w.sum": "f32[]"})
    with pytest.raises(DecompError, match="backward=True"):
        with_optimizer(graph, optim.SGD())
    with pytest.raises(DecompError, match=r"needs the name w\.sum"):
        with_optimizer(decomp.grad(graph), optim.Adagrad())
