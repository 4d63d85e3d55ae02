"""Which variables of branches and loops matter. Paddle hands on every one that a block assigns, temporaries too."""

from collections.abc import Iterable, Sequence

import networkx as nx

from decomp.frontends.paddle.pir import WHILE, YIELD, Operation, all_operations

_ROOT = "needed"


def needed_values(operations: Sequence[Operation], outputs: Iterable[int]) -> set[int]:
    """The ids of the values that an op computes with, or that are handed on to become such a one."""
    needs = nx.DiGraph([(_ROOT, id) for id in outputs])
    needs.add_node(_ROOT)
    for operation in all_operations(operations):
        if operation.name != YIELD:
            needs.add_edges_from((_ROOT, id) for id in operation.operands[: 1 if operation.blocks else None])
        results = [result.id for result in operation.results]
        for block in operation.blocks:
            yielded = block.yielded
            if operation.name == WHILE:
                needs.add_edges_from((_ROOT, id) for id in yielded[:1])
                yielded = yielded[1:]
                needs.add_edges_from([*zip(results, block.arguments), *zip(block.arguments, operation.operands[1:])])
            needs.add_edges_from([*zip(results, yielded), *zip(block.arguments, yielded)])
    return set(nx.descendants(needs, _ROOT))
