"""Questions about the graph that autograd builds while the user's code runs."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

#: One of autograd's nodes, and the position of a tensor among the results that it takes gradients for.
Edge = tuple[Any, int]


def edge_of(x: Tensor) -> Edge:
    edge = get_gradient_edge(x)
    return edge.node, edge.output_nr


def nodes_behind(edges: Iterable[Edge], without: Container[Edge] = ()) -> Iterator[Any]:
    """Each node that a gradient reaches from these edges, if it may not pass those in `without`."""
    waiting, seen = list(edges), set()
    while waiting:
        node, _ = edge = waiting.pop()
        if node is not None and node not in seen and edge not in without:
            seen.add(node)
            waiting += node.next_functions
            yield node


def nodes_that_made(tensors: Iterable[Any]) -> Iterator[Any]:
    """The nodes behind those of `tensors` that autograd saw computed."""
    return nodes_behind((getattr(x, "grad_fn", None), 0) for x in tensors)
