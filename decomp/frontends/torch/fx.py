"""Graphs that PyTorch has already captured, replayed under the recorder."""

import functools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from decomp.frontends.torch.graphs import build_graph
from decomp.frontends.torch.layout import memory_order
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.symbolic import SYMBOLIC
from decomp.frontends.torch.tracing import Input, Program
from primitives import Graph
from shape_infer import (
    Binder,
    DecompError,
    Requirement,
    Shape,
    ShapeError,
    Size,
    UnsupportedOpError,
    ceil_divide,
    ge,
    le,
    maximum,
    minimum,
    symbol,
)

aten = torch.ops.aten

_SYMPY_OPERATIONS: dict[str, Callable[[Any, Any], Size]] = {
    "Add": operator.add, "Mul": operator.mul, "Pow": operator.pow, "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv, "CeilDiv": ceil_divide,
    "Mod": operator.mod, "PythonMod": operator.mod, "Max": maximum, "Min": minimum,
}  # fmt: skip


def _check_range(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    torch._check(min is None or size >= min)
    torch._check(max is None or size <= max)


#: Ops whose C++ would ask for a size's value, as the Python that leaves it symbolic.
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    aten._assert_scalar.default: lambda condition, message: torch._check(condition, lambda: message),
    aten.sym_constrain_range.default: _check_range,
    aten.sym_constrain_range_for_size.default: _check_range,
}


class Replay(fx.Interpreter):
    """Runs a graph, and tells the recorder where each node came from."""

    def __init__(self, module: fx.GraphModule, recorder: Recorder | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._recorder = recorder

    def run_node(self, node: fx.Node) -> Any:
        if self._recorder is not None:
            self._recorder.places.given = _place(node)
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": "cpu"}
        return _ON_SIZES.get(target, target)(*args, **kwargs)


def _place(node: fx.Node) -> str:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [path for path, _ in modules.values() if path]
    lines = re.findall(r'([^"/\\]+)", line (\d+)', node.meta.get("stack_trace") or "")
    return paths[-1] if paths else ":".join(lines[-1]) if lines else f"node {node.name}"


def from_fx(module: fx.GraphModule, examples: Sequence[Any] | None) -> Graph:
    placeholders = module.graph.find_nodes(op="placeholder")
    given = [None] * len(placeholders) if examples is None else examples
    described = [node.meta.get("val", example) for node, example in zip(placeholders, given, strict=True)]
    if missing := [node.name for node, each in zip(placeholders, described) if each is None]:
        raise DecompError(f"The placeholders {', '.join(missing)} have no meta['val'], so they need examples.")
    shapes = readable_shapes([each.shape if isinstance(each, Tensor) else (0, _as_size(each)) for each in described])
    inputs = [
        Input(node.name, stand_in(each) if isinstance(each, Tensor) else _carrier(each), shape)
        for node, each, shape in zip(placeholders, described, shapes)
    ]

    def run(tensors: list[Tensor], recorder: Recorder | None) -> dict[str, Any]:
        args = [tensor if isinstance(each, Tensor) else tensor.shape[1] for tensor, each in zip(tensors, described)]
        results = tree_leaves(Replay(module, recorder).run(*args, enable_io_processing=False))
        return {f"out{position}": result for position, result in enumerate(results) if result is not None}

    return build_graph(Program(inputs, run))


def _as_size(number: Any) -> Any:
    if not isinstance(number, int | torch.SymInt) or hint(number) < 0:
        raise UnsupportedOpError(f"A placeholder should be a tensor or a size, but is {number!r}.")
    return number


def _carrier(size: Any) -> Tensor:
    return torch.empty(0, hint(size), dtype=torch.uint8)


def hint(number: Any) -> int:
    """The value that a size had when PyTorch captured the graph, or else a small one in its range."""
    if not isinstance(number, SYMBOLIC):
        return int(number)
    node = number.node
    if node.hint is not None:
        return int(node.hint)
    ranges = node.shape_env.var_to_range
    typical = {each: min(max(8, ranges[each].lower), ranges[each].upper) for each in node.expr.free_symbols}
    return int(node.expr.xreplace(typical))


def stand_in(described: Tensor) -> Tensor:
    """A real tensor for a fake one, in the same layout, with elements that are valid as indices and probabilities."""
    empty = torch.empty_permuted(list(map(hint, described.shape)), layout_of(described), dtype=described.dtype)
    return empty.fill_(0.5 * described.is_floating_point())


def layout_of(described: Tensor) -> list[int]:
    """The `memory_order` of a tensor that may be fake."""
    shape, strides = (list(map(hint, each)) for each in (described.shape, described.stride()))
    return memory_order(torch.empty_strided(shape, strides, device="meta"))


def readable_shapes(shapes: Sequence[Sequence[Any]]) -> list[Shape]:
    """PyTorch's symbolic shapes as ours. Where they do not determine their symbols, each formula becomes a new name."""
    names: dict[Any, Size] = {}
    try:
        converted = [
            tuple(_our_size(size.node.expr) if _is_made_of_sizes(size) else _named(size, names) for size in shape)
            for shape in shapes
        ]
        Binder({str(number): shape for number, shape in enumerate(converted)})
    except (ShapeError, UnsupportedOpError):
        return [tuple(_named(size, names) for size in shape) for shape in shapes]
    return converted


def _is_sym(size: Any) -> bool:
    return isinstance(size, torch.SymInt)


def _is_made_of_sizes(size: Any) -> bool:
    """Under `torch.compile` a symbol may be any integer, and ours are never negative."""
    ranges = size.node.shape_env.var_to_range if _is_sym(size) else {}
    return _is_sym(size) and all(ranges[each].lower >= 0 for each in size.node.expr.free_symbols if each in ranges)


def _named(size: Any, names: dict[Any, Size]) -> Size:
    if not _is_sym(size) or size.node.expr.is_Integer:
        return hint(size)
    expr = size.node.expr
    return names.setdefault(expr, symbol(expr.name if expr.is_Symbol else f"n{len(names)}"))


def _our_size(expr: Any) -> Size:
    if expr.is_Integer:
        return int(expr)
    if expr.is_Symbol:
        return symbol(expr.name)
    if type(expr).__name__ not in _SYMPY_OPERATIONS:
        raise UnsupportedOpError(f"The size {expr} has no translation.")
    return functools.reduce(_SYMPY_OPERATIONS[type(expr).__name__], map(_our_size, expr.args))


def range_requirements(ranges: Iterable[tuple[Any, Any]], names: set[str]) -> list[Requirement]:
    """The limits that PyTorch recorded for the symbols in `names`. It reports 2 as the least of any dynamic size."""
    requirements = []
    for expr, limits in ranges:
        if expr.is_Symbol and expr.name in names:
            conditions = [ge(symbol(expr.name), int(limits.lower))] if limits.lower > 2 else []
            conditions += [le(symbol(expr.name), int(limits.upper))] if limits.upper < 2**62 else []
            requirements += [Requirement(each, "The program was exported with this limit.") for each in conditions]
    return requirements
