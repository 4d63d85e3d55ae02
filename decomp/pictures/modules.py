"""Which module of the model a node belongs to, and which pass of a training step."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeAlias, TypeVar

from decomp.language.steps import GRAD, NEW
from primitives import Graph, Node
from primitives.ir.node import Origin

T = TypeVar("T")
#: A module's path, split at its dots. The model itself has the empty path.
Module: TypeAlias = tuple[str, ...]

PASSES = _FORWARD, _BACKWARD, _UPDATE = "forward", "backward", "update"
_OPTIMIZER = ("optimizer",)
#: The foreign ops whose place is a node of a file, as in `op 3 in Net/Linear` or `/encoder/conv/Conv`.
_FROM_A_FILE = re.compile(r"(onnx|ai\.onnx|com\.microsoft|pd_op|builtin|cf)\.|(input|output)$")
#: Code outside any submodule is placed by its line, or else by its FX node.
_NO_MODULE = re.compile(r".*:\d+|node \w+|")


def module_of(origin: Origin) -> Module:
    if _FROM_A_FILE.match(origin.op):
        # A node in a function or a subgraph that names no module is in that of the node around it.
        return next(filter(None, map(_module_in_file, reversed(origin.place.split(" > ")))), ())
    if origin.place.startswith("the update of "):
        return _OPTIMIZER
    return () if _NO_MODULE.fullmatch(origin.place) else tuple(origin.place.split("."))


def _module_in_file(place: str) -> Module:
    node, _, recorded = place.rpartition(" in ")
    scopes = recorded.split("/") if node else place.split("/")[:-1]
    # PyTorch's older ONNX exporter spells the first module of a Sequential as `layer/layer.0`.
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""]) if not inner.startswith(f"{scope}.")]
    return tuple(name for scope in kept for name in scope.split(".") if name)


def levels_of(module: Module) -> tuple[str, ...]:
    """A position in a list is one level with the list's name: `transformer`, `h.1`, `attn`."""
    levels: list[str] = []
    for name in module:
        if name.isdigit() and levels and not levels[-1].rpartition(".")[2].isdigit():
            levels[-1] += f".{name}"
        else:
            levels.append(name)
    return tuple(levels)


def is_within(module: Module, outer: Module) -> bool:
    return module[: len(outer)] == outer


def common_start(sequences: Sequence[Sequence[T]]) -> tuple[T, ...]:
    return tuple(items[0] for items in takewhile(lambda items: len(set(items)) == 1, zip(*sequences)))


def is_gradient_or_update(output: str) -> bool:
    return output.endswith((GRAD, NEW))


def passes_of(graph: Graph) -> dict[Node, str]:
    """The pass of each node of a training step. Any other graph gives no entries.

    A node does not record its pass. The backward pass is what follows the loss, leads to a gradient, and leads to no
    other result. No node is in an earlier pass than its operands.
    """
    updating = {node for node in graph.nodes if module_of(node.origin) == _OPTIMIZER and not node.origin.op}
    gradients = [value for name, value in graph.outputs.items() if name.endswith(GRAD)]
    gradients += [value for node in updating for value in node.operands]
    results = [value for name, value in graph.outputs.items() if not is_gradient_or_update(name)]
    if not (gradients and results):
        return {}
    for_results, for_gradients = ({x.node for x in graph.dataflow.ancestors(ends)} for ends in (results, gradients))
    passes: dict[Node, str] = {}
    is_after_loss = results[0].node is None
    for node in graph.nodes:
        is_backward = is_after_loss and node in for_gradients and node not in for_results
        own = _UPDATE if node in updating else _BACKWARD if is_backward else _FORWARD
        passes[node] = max([own, *(passes[value.node] for value in node.operands if value.node)], key=PASSES.index)
        is_after_loss = is_after_loss or node is results[0].node
    return passes
