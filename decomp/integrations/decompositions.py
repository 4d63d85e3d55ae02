"""Our rules as the functions of a PyTorch decomposition table."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import SymFloat, SymInt, Tensor, fx

from decomp.decomposition.decomposing import decompose
from decomp.exporters import to_torch
from decomp.foreign.torch_internals import (
    OpOverload,
    OpOverloadPacket,
    TreeSpec,
    check_sizes,
    modes_disabled,
    schema,
    tree_flatten,
    tree_map_only,
)
from decomp.frontends.torch import from_fx
from decomp.frontends.torch.complex_calls import is_any_complex
from decomp.frontends.torch.programs.expressions import hint
from decomp.frontends.torch.programs.fx import layout_of, stand_in
from decomp.frontends.torch.table import entries
from shape_infer import DecompError, UnsupportedOpError
from shape_infer.shapes import inverse_order

aten = torch.ops.aten

#: The ops that a decomposition gives are final, even those that are in the table.
_is_decomposing = ContextVar("is_decomposing", default=False)


def build_table(ops: Iterable[Any] | None) -> dict[Any, Callable[..., Any]]:
    if ops is None:
        chosen = [op for op in entries() if "backward" in op.name() and _is_functional(op)]
    else:
        given = ops if isinstance(ops, list | tuple | set | dict) else [ops]
        chosen = [overload for op in given for overload in _overloads(op)]
    return {op: partial(_decompose, op) for op in chosen}


def _is_functional(op: OpOverload) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return not (schema(op).is_mutable or op.is_view or entries()[op].updates or is_random)


def _overloads(op: Any) -> list[OpOverload]:
    every = [getattr(op, name) for name in op.overloads()] if isinstance(op, OpOverloadPacket) else [op]
    found = [each for each in every if isinstance(each, OpOverload) and each in entries() and _is_functional(each)]
    if not found:
        raise UnsupportedOpError(f"{op!r} is not an ATen op that we translate and that only computes new tensors.")
    return found


class _Carrier(NamedTuple):
    """Stands for the empty array that carries a symbolic integer into a graph."""

    shape: tuple[int, Any]


class _Inliner(fx.Interpreter):
    """Runs a module from `to_torch` under the caller's tracer."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is aten._assert_tensor_metadata.default:
            return None  # the module was made for these very tensors
        if target is aten.sym_size.int:
            return args[0].shape[args[1]]
        if target is aten._assert_scalar.default:
            return check_sizes(args[0], lambda: args[1])
        return target(*args, **kwargs)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        constant = super().get_attr(target, args, kwargs)
        with modes_disabled():
            elements = constant.tolist()
        return torch.tensor(elements, dtype=constant.dtype)  # a tracer can make this one fake


def _decompose(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    leaves, structure = tree_flatten(tree_map_only(SymFloat, float, (args, kwargs)))
    operands = [*(each for each in leaves if isinstance(each, Tensor)), *(n for n in leaves if isinstance(n, SymInt))]
    if _is_decomposing.get() or not any(isinstance(each, Tensor) for each in operands):
        return NotImplemented
    try:
        with modes_disabled():
            call = _single_call(op, leaves, structure, operands)
            graph = from_fx(call)
            module = to_torch(decompose(graph, target="primitives"))  # a tracer can hold no loop and no branch
            module.graph.eliminate_dead_code()  # the tests of its arguments' ranks
            expected, results_structure = tree_flatten(call(*map(_example, operands)))
    except DecompError:
        return NotImplemented
    if is_any_complex([*operands, *expected]):  # the graph has real tensors in their places
        return NotImplemented
    entered = _is_decomposing.set(True)
    try:
        returned = _Inliner(module).run(
            *(each if isinstance(each, Tensor) else _Carrier((0, each)) for each in operands)
        )
        named = dict(zip(graph.output_names, returned))
        results = [_laid_out_as(named.get(f"out{at}"), like) for at, like in enumerate(expected)]
    finally:
        _is_decomposing.reset(entered)
    return results_structure.unflatten(results)


def _single_call(op: OpOverload, leaves: list[Any], structure: TreeSpec, operands: list[Any]) -> fx.GraphModule:
    """A module that calls `op` once, with a placeholder for each of `operands`."""
    graph = fx.Graph()
    placeholders = {}
    for position, operand in enumerate(operands):
        placeholders[id(operand)] = node = graph.placeholder(f"x{position}")
        node.meta["val"] = operand
    args, kwargs = structure.unflatten([placeholders.get(id(leaf), leaf) for leaf in leaves])
    graph.output(graph.call_function(op, args, kwargs))
    return fx.GraphModule(torch.nn.Module(), graph)


def _example(operand: Any) -> Any:
    return stand_in(operand) if isinstance(operand, Tensor) else hint(operand)


def _laid_out_as(result: Tensor | None, like: Tensor | None) -> Tensor | None:
    """A later `view` counts on the layout that the op itself would give."""
    if result is None or like is None:
        return None
    order = layout_of(like)
    if order == sorted(order):
        return result.contiguous()
    return result.permute(order).contiguous().permute(inverse_order(order))
