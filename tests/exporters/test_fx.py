import copy
import pickle

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import decomp
import primitives as p
from decomp.foreign.torch_arrays import to_tensor
from primitives.ir.builder import Builder
from tests.random_graphs import primitive_graph, random_arrays, random_sizes


def scaling(names, frozen=()):
    """x times each stored value in turn, which are 2, 3, ..., plus a constant."""
    with Builder() as builder:
        out = builder.input("x", "f32[N, 2]")
        for number, name in enumerate(names, 2):
            out = out * builder.input(name, "f32[]", np.float32(number), frozen=name in frozen)
        out = out + np.float32([0, 1])
    return builder.finish({"out": out})


def test_stored_values_are_parameters_and_buffers_under_their_own_names():
    graph = scaling(["layers.0.weight", "layers.0.mean"], frozen=["layers.0.mean"])
    module = decomp.to_torch(graph)
    assert isinstance(module, torch.fx.GraphModule)
    assert list(dict(module.named_parameters())) == ["layers.0.weight"]
    assert list(module.state_dict()) == ["layers.0.weight", "layers.0.mean"]
    assert module(torch.ones(1, 2))[0].tolist() == [[6, 7]]
    module.load_state_dict({"layers.0.weight": torch.tensor(5.0), "layers.0.mean": torch.tensor(2.0)})
    assert module(x=torch.ones(1, 2))[0].tolist() == [[10, 11]]
    assert graph.stored["layers.0.weight"] == 2


def test_stored_names_that_a_module_cannot_have_are_changed():
    names = ["a", "a.b", "c.d", "c", "forward", "graph.training", 'q")', "e..f", "class", "constant_0", "meta"]
    module = decomp.to_torch(scaling(names))
    assert len(module.state_dict()) == len(names)
    assert module(torch.ones(1, 2))[0][0, 0] == np.prod(range(2, 2 + len(names)))


def test_arguments_stay_apart_where_fx_would_give_them_one_name():
    graph = decomp.trace(lambda **x: list(x.values()), **dict.fromkeys(["X", "x", "input", "input_1"], "i64[]"))
    module = decomp.to_torch(graph)
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert [each.item() for each in twin(*torch.arange(4))] == [0, 1, 2, 3]


def test_the_module_follows_to_and_survives_copying():
    module = decomp.to_torch(scaling(["weight"]))
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert twin(torch.ones(3, 2))[0].tolist() == [[2, 3]] * 3
    (out,) = module.to("meta")(torch.ones(3, 2, device="meta"))
    assert (out.device.type, out.shape) == ("meta", (3, 2))


@pytest.mark.parametrize("name", sorted(p.NAMES))
def test_each_primitive_is_plain_aten_and_runs_on_the_device_of_its_inputs(name):
    graph = primitive_graph(name, uses=3)
    module = decomp.to_torch(graph)
    for node in module.graph.nodes:
        on_sizes = getattr(node.target, "__module__", "") in ("_operator", "math") or "sym_" in str(node.target)
        assert node.op in ("placeholder", "get_attr", "output") or on_sizes or node.target.namespace == "aten"
    tensors = list(map(to_tensor, random_arrays(graph, random_sizes(graph, 0, [2, 3]), 0).values()))
    results = module(*(tensor.to("meta") for tensor in tensors))
    assert [(x.device.type, x.shape, x.dtype) for x in results] == [
        ("meta", x.shape, x.dtype) for x in module(*tensors)
    ]


def test_pytorch_can_trace_the_module_with_symbolic_sizes():
    graph = decomp.trace(lambda x: p.reduce_max(p.window(x, [2], 2), 1).reshape(-1), x="f32[N, L]")
    traced = make_fx(decomp.to_torch(graph), tracing_mode="symbolic")(torch.ones(3, 8))
    x = torch.randn(5, 12)
    assert torch.equal(traced(x)[0], torch.max_pool1d(x, 2).flatten())


def test_pytorch_can_export_the_module_with_dynamic_sizes():
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(decomp.to_torch(scaling(["weight"])), (torch.ones(3, 2),), dynamic_shapes=[batch])
    assert program.module()(torch.ones(5, 2))[0].tolist() == [[2, 3]] * 5


def test_torch_compile_takes_the_module_whole():
    compiled = torch.compile(decomp.to_torch(scaling(["weight"])), backend="eager", fullgraph=True, dynamic=True)
    assert compiled(torch.ones(5, 2))[0].tolist() == [[2, 3]] * 5


def test_outputs_share_no_memory():
    def views(x):
        twice = x * 2
        return x, x.T, twice, twice, twice[:1], p.broadcast(x[0], x.shape), p.stop_gradient(x)

    x = torch.ones(2, 2)
    results = decomp.to_torch(decomp.trace(views, x="f32[N, N]"))(x)
    assert len({tensor.untyped_storage().data_ptr() for tensor in (x, *results)}) == 1 + len(results)


def test_autograd_sees_through_the_module_and_stops_where_the_graph_does():
    x = torch.tensor([3.0], requires_grad=True)
    decomp.to_torch(decomp.trace(lambda x: x * x * p.stop_gradient(x), x="f32[N]"))(x)[0].backward()
    assert x.grad.item() == 18


@pytest.mark.parametrize("wrong", [torch.ones(3, 1), torch.ones(3, 2).double(), torch.ones(1, 3, 2)])
def test_a_wrong_shape_or_dtype_raises(wrong):
    with pytest.raises(RuntimeError, match=r"x should be f32\[N, 2\]|dtype mismatch|number of dimensions"):
        decomp.to_torch(scaling([]))(wrong)
