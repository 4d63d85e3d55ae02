"""What `from_torch` promises of a graph's inputs and outputs."""

import copy
import dataclasses
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import decomp
from decomp.frontends.torch import foreign_names
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients
from tests.models.zoo import eager_step


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)
        self.last.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(2))
        self.dropout = dropout
        self.double()

    def forward(self, x, target):
        return F.mse_loss(self.last(F.dropout(self.norm(self.first(x)), self.dropout, self.training)), target)


def batch(size):
    return randn(size, 3), randn(size, 3, seed=1)


def training_step(module, example, dynamic=None):
    return decomp.from_torch(module, example, dynamic or [{0: "B"}] * len(example), backward=True)


def assert_step_matches_eager(module, example, other):
    graph = training_step(module, example)
    expected = eager_step(module, other)
    assert graph.output_names == tuple(expected)
    for (name, theirs), ours in zip(expected.items(), run(graph, other)):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12, err_msg=name, strict=True)


def test_inputs_are_arguments_then_parameters_then_buffers_with_tied_ones_once():
    graph = training_step(Net(), batch(4))
    parameters = ("unused", "first.weight", "first.bias", "norm.weight", "norm.bias", "last.bias")
    buffers = ("norm.running_mean", "norm.running_var", "norm.num_batches_tracked")
    assert graph.input_names == ("x", "target", *parameters, *buffers)
    assert tuple(graph.stored) == (*parameters, *buffers)
    assert graph.frozen == {"first.bias", *buffers}


def test_a_training_step_gives_the_loss_the_trained_gradients_and_the_new_buffers():
    assert_step_matches_eager(Net(), batch(4), batch(7))


def test_a_step_in_eval_mode_returns_its_buffers_unchanged():
    assert_step_matches_eager(Net().eval(), batch(4), batch(1))


def test_capturing_changes_neither_the_module_nor_the_arguments_nor_the_random_state():
    module, example = Net(dropout=0.5), batch(4)
    state, parameters, random_state = copy.deepcopy(module.state_dict()), [*module.parameters()], torch.get_rng_state()
    training_step(module, example)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close(example, batch(4), rtol=0, atol=0)
    assert all(now is before and now.grad is None for now, before in zip(module.parameters(), parameters))
    assert torch.equal(torch.get_rng_state(), random_state)


def test_stored_values_do_not_follow_later_changes_to_the_module():
    module = nn.Linear(2, 2)
    graph, before = decomp.from_torch(module, [torch.ones(2)]), module.bias.tolist()
    nn.init.zeros_(module.bias)
    assert graph.stored["bias"].tolist() == before


def test_what_a_forward_pass_caches_on_its_module_does_not_outlive_the_capture():
    class Caching(nn.Module):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = torch.arange(x.shape[0])
            return x + self.table

    module = Caching()
    graph = decomp.from_torch(module, [torch.zeros(3)], [{0: "N"}])
    assert module.table is None
    assert run(graph, [torch.ones(2)])[0].tolist() == [1, 2]


def test_a_buffer_that_is_assigned_is_returned_with_its_new_value():
    class Average(nn.Linear):
        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
            self.steps += 1
            return super().forward(x - self.mean).sum()

    module = Average(3, 2)
    module.register_buffer("mean", torch.ones(3))
    module.register_buffer("steps", torch.tensor(5), persistent=False)
    assert_step_matches_eager(module.double(), [randn(4, 3)], [randn(2, 3)])


def test_dropout_adds_a_stored_seed_that_a_step_advances():
    graph = training_step(Net(dropout=0.5), batch(16))
    assert (graph.input_names[-1], graph.output_names[-1], graph.stored["seed"].dtype) == ("seed", "seed.new", np.int64)
    step, arrays = decomp.compile(graph, "numpy"), [x.numpy() for x in batch(16)]
    first = step(*arrays)
    assert step(*arrays)["loss"] == first["loss"] != step(*arrays, seed=first["seed.new"])["loss"]


def test_there_is_no_seed_where_dropout_is_off():
    assert "seed" not in training_step(Net(dropout=0.5).eval(), batch(4)).input_names


def test_the_gradient_of_dropout_uses_the_mask_of_the_forward_pass():
    graph = decomp.from_torch(with_gradients(lambda x: F.dropout(x, 0.5)), [torch.ones(200)])
    out, grad = run(graph, [torch.ones(200)])
    assert set(out.tolist()) == {0, 2}
    assert ((out == 0) == (grad == 0)).all()


def test_outputs_take_the_keys_of_a_dict():
    graph = decomp.from_torch(lambda x: {"a": x + 1, "none": None, "b": {"c": x, "d": [x, x]}}, [torch.ones(2)])
    assert graph.output_names == ("a", "b.c", "b.d.0", "b.d.1")


def test_other_results_are_flattened_and_numbered_without_their_nones():
    @dataclasses.dataclass
    class Pair:
        first: object
        second: object

    graph = decomp.from_torch(lambda x: (x, None, [x * 2, Pair(x * 3, len(x))]), [torch.ones(1)])
    assert graph.output_names == ("out0", "out1", "out2", "out3")
    assert [y.tolist() for y in run(graph, [torch.ones(1)])] == [[1], [2], [3], 1]


def test_arguments_that_are_not_tensors_are_baked_in():
    graph = decomp.from_torch(
        lambda x, power, y: x**power + y, [torch.ones(2), 3, torch.ones(2)], [{0: "N"}, None, {0: "N"}]
    )
    assert graph.input_names == ("x", "y")
    assert run(graph, [torch.tensor([2.0]), torch.tensor([1.0])])[0].tolist() == [9]


def test_tensors_inside_an_argument_are_named_by_their_path():
    def fn(pair, named, *rest):
        return pair[0] + pair[1] + named["k"] + rest[0]

    x = torch.ones(2)
    assert decomp.from_torch(fn, [(x, x), {"k": x}, x]).input_names == ("pair.0", "pair.1", "named.k", "rest0")


def test_one_tensor_passed_twice_is_two_inputs():
    x = randn(3)
    assert_matches_eager(lambda a, b: a - 2 * b, [x, x], others=[[x, randn(3, seed=1)]])


def test_a_tensor_from_a_closure_is_a_constant():
    table = randn(3)
    assert assert_matches_eager(lambda x: x * table + torch.tensor([1, 2, 3]), [randn(2, 3)]).input_names == ("x",)


def test_an_aten_op_can_be_captured_on_its_own():
    graph = decomp.from_torch(torch.ops.aten.tanh_backward, [randn(3), randn(3, seed=1)])
    assert graph.input_names == ("grad_output", "output")


def test_backward_of_a_function_differentiates_for_its_floating_arguments():
    graph = decomp.from_torch(lambda x, n: (x * x * n).sum(), [torch.ones(2), torch.tensor(3)], backward=True)
    assert graph.output_names == ("loss", "x.grad")
    assert run(graph, [torch.tensor([1.0, 2.0]), torch.tensor(5)])["x.grad"].tolist() == [10, 20]


def test_a_function_may_call_backward_and_read_grad():
    def fn(x):
        x = x.detach().requires_grad_()
        x.sin().sum().backward()
        (x * x).sum().backward()
        return x.grad

    assert_matches_eager(fn, [randn(3)], [{0: "N"}], [[randn(5)]])


def test_composite_grad_ops_stay_whole():
    def fn(x, weight, slope):
        return F.interpolate(F.prelu(F.conv3d(x, weight), slope), scale_factor=2, mode="trilinear").amax(1).amin(1)

    args = [randn(2, 2, 3, 3, 3), randn(3, 2, 2, 2, 2), randn(3)]
    graph = assert_matches_eager(with_gradients(fn), args)
    assert {"conv_grad", "prelu_grad", "interpolate_grad", "amax_grad", "amin_grad"} <= graph.op_counts().keys()


def without_gradients(x):
    with torch.no_grad():
        return x * 1


@pytest.mark.parametrize("cut", [torch.detach, lambda x: x.data, lambda x: x.clone().detach_(), without_gradients])
def test_a_gradient_that_the_user_cuts_stays_cut(cut):
    graph = decomp.grad(decomp.from_torch(lambda x: (x * cut(x)).sum(), [torch.ones(2)]))
    assert run(graph, [torch.tensor([2.0, 3.0])])["x.grad"].tolist() == [2, 3]


def test_what_autograd_saves_is_not_cut_from_a_second_derivative():
    def slope(x):
        return torch.autograd.grad(x.requires_grad_().tanh().sum(), x, create_graph=True)[0].sum()

    x = randn(4)
    expected = -2 * x.tanh() * (1 - x.tanh() ** 2)
    assert_close(run(decomp.grad(decomp.from_torch(slope, [x])), [x])[1:], [expected])


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() < 1)


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad.clamp(max=1))
    return y


@pytest.mark.parametrize(
    "fn", [StraightThrough.apply, hooked, lambda x: checkpoint(lambda y: y.sin().exp(), x, use_reentrant=False)]
)
def test_the_users_own_backward_is_followed(fn):
    assert_matches_eager(with_gradients(fn), [randn(6)], [{0: "N"}], [[randn(9)]])


def test_checkpointed_dropout_draws_the_same_mask_again():
    fn = with_gradients(lambda x: checkpoint(lambda y: F.dropout(y, 0.5), x, use_reentrant=False))
    out, grad = run(decomp.from_torch(fn, [torch.ones(200)]), [torch.ones(200)])
    assert ((out == 0) == (grad == 0)).all()


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev, lambda f: torch.vmap(torch.func.grad(f))])
def test_function_transforms_are_captured(transform):
    assert_matches_eager(transform(lambda x: (x.sin() * x).sum()), [randn(2, 3)], others=[[randn(2, 3, seed=1)]])


def test_autocast_becomes_casts():
    def fn(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, weight).relu()

    assert_matches_eager(with_gradients(fn), [randn(2, 3, dtype=torch.float32), torch.eye(3)])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_does_not_matter(mode):
    module = Net()
    with mode():
        graph = training_step(module, batch(4))
    assert_close(run(graph, batch(3)), eager(lambda *_: [*eager_step(module, batch(3)).values()], []))


def test_threads_can_capture_at_once():
    graphs = {}
    threads = [
        threading.Thread(target=lambda n=n: graphs.update({n: decomp.from_torch(lambda x: x * n, [torch.ones(1)])}))
        for n in range(2, 6)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [run(graphs[n], [torch.ones(1)])[0].item() for n in range(2, 6)] == [2, 3, 4, 5]


def test_the_source_program_is_kept_as_an_oracle_in_float64_too():
    table = torch.full((3, 3), 0.5)
    graph = decomp.from_torch(lambda x: (x.float() + torch.ones(3)) @ table, [torch.ones(2, 3)], [{0: "B"}])
    x = randn(4, 3)
    assert_close(graph.provenance.framework({"x": x.numpy()}), [(x + 1) @ table.double()])
    assert_close(graph.provenance.framework({"x": x.float().numpy()}), [(x.float() + 1) @ table])


def test_nodes_remember_their_aten_op_and_their_module():
    graph = training_step(Net(), batch(4))
    origins = {(node.origin.op, node.origin.place) for node in graph.nodes}
    assert {("aten.addmm", "first"), ("aten.native_batch_norm_backward", "norm")} <= origins


def test_foreign_names_lists_the_aten_ops_behind_each_of_ours():
    names = foreign_names()
    assert names["conv_grad"] == ["aten.convolution_backward"]
    assert "aten.diagonal" in names["diagonal"]
