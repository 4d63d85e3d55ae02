"""Every `_foreach_*` overload, and PyTorch's own primitives, against eager."""

import pytest
import torch
from torch._inductor import inductor_prims
from torch.export import export

import decomp
from decomp.foreign.torch_internals import schema
from tests.frontends.torch.compare import assert_close, randn, run

aten, prims = torch.ops.aten, torch.ops.prims

NAMES = sorted(name for name in dir(torch) if name.startswith("_foreach_"))


def arguments_for(op, tensors):
    """Each list has two tensors, and no two lists are alike."""
    lists = iter([tensors[0:2], tensors[2:4], tensors[4:6]])
    for parameter in schema(op).arguments:
        kind = str(parameter.type)
        if kind == "List[Tensor]":
            yield parameter.name, next(lists)
        elif kind == "Tensor":
            yield parameter.name, tensors[6] if parameter.name == "scalars" else tensors[6][0]
        elif kind in ("number", "List[number]"):
            yield parameter.name, 0.6 if kind == "number" else [0.3, 0.7]


@pytest.mark.parametrize("name", NAMES)
def test_a_foreach_op_gives_eagers_results_and_writes(name):
    packet = getattr(aten, name)
    overloads = [getattr(packet, each) for each in packet.overloads() if not each.endswith("out")]

    def inputs(rows):
        shapes = [(rows, rows), (2, 2)] * 3 + [(2,)]
        return [randn(*shape, seed=seed).sigmoid() for seed, shape in enumerate(shapes)]

    def every_overload(*tensors):
        results = []
        for op in overloads:
            copies = [x.clone() for x in tensors]
            results += [*(op(**dict(arguments_for(op, copies))) or ()), *copies[:2]]
        return results

    graph = decomp.from_torch(every_overload, inputs(3), [{0: "N", 1: "N"}, None] * 3 + [None])
    assert_close(run(graph, inputs(5)), every_overload(*inputs(5)))


def test_foreach_ops_have_gradients():
    def loss(x, y):
        return sum(torch._foreach_norm(torch._foreach_mul([x, y], [y, y.sin()]), 3))

    graph = decomp.from_torch(loss, (randn(3), randn(3, seed=1)), [{0: "N"}] * 2, backward=True)
    inputs = randn(5).requires_grad_(), randn(5, seed=1).requires_grad_()
    assert_close(run(graph, inputs), [loss(*inputs), *torch.autograd.grad(loss(*inputs), inputs)])


def test_foreach_lists_of_different_lengths_are_refused():
    with pytest.raises(decomp.DecompError):
        decomp.from_torch(lambda x: torch._foreach_add([x, x], [x]), (randn(3),))


def test_pytorchs_primitives_give_eagers_results():
    def function(x):
        whole = prims.convert_element_type(x * 9, torch.int32)
        return (
            inductor_prims.fma(x, x.sin(), x[0]),
            prims.div(whole, torch.full_like(whole, -2)),
            prims.div(x, x.exp()),
            prims.broadcast_in_dim(x, [2, 3, 5, 4], [1, 3]),
            prims.iota(4, start=7, step=-2, dtype=torch.int32, device="cpu", requires_grad=False),
            prims.collapse(prims.split_dim(x, 1, 2), 0, 1),
            prims.transpose(prims.rev(x, [1]), [1, 0]),
            prims.where(prims.lt(x, x.sin()), prims.erf(x), prims.maximum(x, -x)),
            *(reduce(x, [1]) for reduce in (prims.sum, prims.prod, prims.amax, prims.amin)),
            prims.var(x, [0], 0),
        )

    x = randn(3, 4, seed=1)
    assert_close(run(decomp.from_torch(function, (randn(3, 4),)), [x]), function(x))


def test_a_primitive_in_an_exported_program_has_a_gradient():
    class Squares(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([1.0, -3.0]))

        def forward(self, x):
            return (prims.convert_element_type(self.weight, torch.float64).square() * x).sum()

    x = torch.tensor([2.0, 5.0], dtype=torch.float64)
    loss, grad = run(decomp.from_torch(export(Squares(), (x,)), backward=True), [x])
    assert (loss, grad.tolist()) == (47, [4, -30])
