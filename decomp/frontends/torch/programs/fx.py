"""Graphs that PyTorch has already captured, replayed under the recorder."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from decomp.foreign.torch_internals import cond_op, tree_leaves, writing_to_copies
from decomp.frontends.torch.branches.cond import cond
from decomp.frontends.torch.finishing import build_graph
from decomp.frontends.torch.layout import memory_order
from decomp.frontends.torch.prims import prims_expansion
from decomp.frontends.torch.programs.expressions import hint, readable_shapes
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import FloatComparison
from decomp.frontends.torch.tracing import Input, Program
from primitives import Graph
from shape_infer import DecompError, ShapeError, UnsupportedOpError

aten = torch.ops.aten


def require_of_sizes(condition: Any, reason: str) -> None:
    """Have every run of the graph being traced check a condition."""
    if isinstance(condition, torch.SymBool):
        if isinstance(condition.node, FloatComparison):
            raise UnsupportedOpError(f"{reason} A graph cannot check rounded floats. Make those sizes static.")
        condition = condition.node.guards.expect(condition.node.question, reason)
    if not condition:
        raise ShapeError(f"{reason} The example does not meet it.")


def _check_range(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    require_of_sizes(min is None or size >= min, f"The program asserts that a size is at least {min}.")
    require_of_sizes(max is None or size <= max, f"The program asserts that a size is at most {max}.")


#: Ops whose C++ would ask for a size's value, as the Python that leaves it symbolic.
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    aten._assert_scalar.default: lambda condition, message: require_of_sizes(condition, f"{message}."),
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
            self._recorder.places.given = place_of(node)
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": "cpu"}
        if target is cond_op:
            pred, if_true, if_false, operands = args
            run_true, run_false = (Replay(side, self._recorder).run for side in (if_true, if_false))
            return cond(pred, run_true, run_false, operands, is_replayed=True)
        if (on_copies := writing_to_copies(target)) is not None:
            return on_copies(*args, **kwargs)
        function = prims_expansion(target) or _ON_SIZES.get(target, target)  # above autograd: prims have no gradients
        return function(*args, **kwargs)


def place_of(node: fx.Node) -> str:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [path for path, _ in modules.values() if path]
    if paths:
        return str(paths[-1])
    lines = re.findall(r'([^"/\\]+)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(lines[-1]) if lines else f"node {node.name}"


def from_fx(module: fx.GraphModule, examples: Sequence[Any] | None) -> Graph:
    placeholders = module.graph.find_nodes(op="placeholder")
    given = [None] * len(placeholders) if examples is None else examples
    described = [node.meta.get("val", example) for node, example in zip(placeholders, given, strict=True)]
    if missing := [node.name for node, each in zip(placeholders, described) if each is None]:
        raise DecompError(f"The placeholders {', '.join(missing)} have no meta['val'], so they need examples.")
    shapes = readable_shapes([each.shape if isinstance(each, Tensor) else (0, _as_size(each)) for each in described])
    inputs = [
        Input(node.name, _example(each, example), shape)
        for node, each, example, shape in zip(placeholders, described, given, shapes)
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


def _example(described: Any, given: Any) -> Tensor:
    """A size is carried by an empty tensor."""
    if type(given) is Tensor and not given.is_meta:
        return given.detach().cpu()
    like = described if given is None else given
    return stand_in(like) if isinstance(like, Tensor) else torch.empty(0, hint(like), dtype=torch.uint8)


def stand_in(described: Tensor) -> Tensor:
    """A real tensor for a fake one, in the same layout, with elements that are valid as indices and probabilities."""
    empty = torch.empty_permuted(list(map(hint, described.shape)), layout_of(described), dtype=described.dtype)
    return empty.fill_(0.5 if described.is_floating_point() else 0)


def layout_of(described: Tensor) -> list[int]:
    """The `memory_order` of a tensor that may be fake."""
    shape, strides = (list(map(hint, each)) for each in (described.shape, described.stride()))
    return memory_order(torch.empty_strided(shape, strides, device="meta"))
