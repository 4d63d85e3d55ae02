"""An FX graph of ATen ops as a function of tensors that runs on our executor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from decomp.foreign.torch_arrays import share_as_tensor, to_array
from decomp.foreign.torch_internals import OpOverload, modes_disabled
from decomp.frontends.torch import from_fx
from decomp.frontends.torch.complex_calls import is_any_complex
from decomp.frontends.torch.programs.fx import layout_of
from decomp.frontends.torch.table import custom_entry
from decomp.integrations.preparing import zero_by_products
from decomp.integrations.random_states import save_keys_for_states
from decomp.integrations.scalars import take_only_sizes
from decomp.runtime.compiled import Compiled, compile
from primitives import Graph, TensorType, transpose
from primitives.ir.builder import SEED, Builder
from primitives.ir.mapping import map_nodes
from primitives.ir.types import Array
from shape_infer import UnsupportedOpError
from shape_infer.shapes import inverse_order

#: A tensor's axes from the outermost in memory to the innermost; None for a number.
Order = Sequence[int] | None


class Kernel:
    """Tensors cross in both directions in the layout that PyTorch traced, so none is copied."""

    def __init__(self, module: fx.GraphModule, **options: Any) -> None:
        save_keys_for_states(module.graph)
        zero_by_products(module.graph)
        self._conversions = take_only_sizes(module.graph)
        self._input_orders = [_order(node) for node in module.graph.find_nodes(op="placeholder")]
        self._output_orders = [_order(node) for node in module.graph.output_node().all_input_nodes]
        self._are_complex = [is_any_complex([node.meta["val"]]) for node in module.graph.output_node().all_input_nodes]
        self._module, self._options = module, options
        # A user's translation is compared with its op, which takes real elements, and so waits for the first call.
        self._compiled = None if _has_custom_translations(module) else self._compile(None)

    def _compile(self, examples: Sequence[Any] | None) -> Compiled:
        with modes_disabled(), torch.autocast("cpu", enabled=False):  # a capture runs on real tensors
            graph = from_fx(self._module, examples)
        return compile(_in_memory_order(graph, self._input_orders, self._output_orders), **self._options)

    def __call__(self, *inputs: Any) -> list[Any]:
        parts = [part for convert, given in zip(self._conversions, inputs) for part in convert(given)]
        if self._compiled is None:
            self._compiled = self._compile([part.detach() if isinstance(part, Tensor) else part for part in parts])
        is_random = SEED in self._compiled.graph.stored
        seed = {SEED: torch.randint(2**62, (), device="cpu").numpy()} if is_random else {}
        results = self._compiled(*map(_to_array, parts, self._input_orders), **seed)
        return [_from_array(*each) for each in zip(results, self._output_orders, self._are_complex, strict=True)]


def _has_custom_translations(module: fx.GraphModule) -> bool:
    """An op that writes is the first argument of a wrapper."""
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    called = (each for graph in graphs for node in graph.nodes for each in (node.target, *node.args[:1]))
    return any(isinstance(each, OpOverload) and custom_entry(each) for each in called)


def _order(node: fx.Node) -> Order:
    described = node.meta["val"]
    if not isinstance(described, Tensor):
        return None
    if described.device.type != "cpu":
        raise UnsupportedOpError(f"The decomp backend runs on the CPU, but {node.name} is on {described.device}.")
    return [*layout_of(described), described.dim()] if described.is_complex() else layout_of(described)


def _to_array(given: Any, order: Order) -> Array:
    return np.empty((0, given), np.uint8) if order is None else to_array(given).transpose(order)


def _from_array(result: Array, order: Order, is_complex: bool) -> Any:
    if order is None:
        return result.item()
    tensor = share_as_tensor(result.transpose(inverse_order(order)))
    return torch.complex(*tensor.unbind(-1)) if is_complex else tensor


def _in_memory_order(graph: Graph, input_orders: Sequence[Order], output_orders: Sequence[Order]) -> Graph:
    """The graph with its inputs and outputs transposed to these orders."""
    orders = dict(zip(graph.inputs, input_orders))
    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for name, value in graph.inputs.items():
            if order := orders.get(name):
                del builder.inputs[name]
                in_memory = builder.input(name, TensorType(value.dtype, tuple(value.shape[axis] for axis in order)))
                values[value] = transpose(in_memory, inverse_order(order))
        builder.inputs = {name: builder.inputs[name] for name in graph.inputs}
        map_nodes(graph.nodes, values)
        outputs = {
            name: transpose(values[value], order or ())
            for (name, value), order in zip(graph.outputs.items(), output_orders, strict=True)
        }
    return builder.finish(outputs)
