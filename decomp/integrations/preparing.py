"""Putting a graph from AOTAutograd into the form that `from_fx` takes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import SymInt, Tensor, fx

from decomp.foreign.torch_internals import is_known_true

aten = torch.ops.aten

#: The mode of an embedding bag that takes the maximum.
_BAG_MAX = 2


def zero_by_products(graph: fx.Graph) -> None:
    """Some ops save scratch results for PyTorch's backward kernels. Our rules neither make nor read them."""
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        call: Any = node.args[0]
        if node.args[1] in _by_products(call):
            with graph.inserting_before(node):
                first = graph.call_function(operator.getitem, (call, 0))
                first.meta["val"] = call.meta["val"][0]
                shape = [_size_among(size, [first, *call.all_input_nodes]) for size in node.meta["val"].shape]
            node.target, node.args, node.kwargs = aten.zeros.default, (shape,), {"dtype": node.meta["val"].dtype}


def _by_products(call: fx.Node) -> tuple[int, ...]:
    if call.target is aten._embedding_bag.default:
        return (1, 2) if call.args[4:5] == (_BAG_MAX,) else (1, 2, 3)
    return (1,) if call.target is aten.log_sigmoid_forward.default else ()


def _size_among(size: Any, nodes: Sequence[fx.Node]) -> Any:
    """A size as an integer, or as a new node that reads it off one of `nodes`."""
    if not isinstance(size, SymInt):
        return int(size)
    for node in nodes:
        for axis, extent in enumerate(getattr(node.meta["val"], "shape", ())):
            if is_known_true(extent == size):
                return node.graph.call_function(aten.sym_size.int, (node, axis))
    return int(size)


def adopt_dtypes(graph: fx.Graph, inputs: Sequence[Any]) -> None:
    """PyTorch predicts the wrong dtype for some tensors that it saves, such as a mixed-precision norm's statistics."""
    for node, given in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        if isinstance(given, Tensor) and given.dtype != node.meta["val"].dtype:
            node.meta["val"] = node.meta["val"].to(given.dtype)
