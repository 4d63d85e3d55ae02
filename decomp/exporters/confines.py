"""What a printer may not bring back into a graph that was lowered for a target."""

import math
from typing import NamedTuple

import primitives as p
from decomp.decomposition.target import BUILT_IN_TARGETS, Target
from decomp.lowerings import instructions
from primitives import DType, Graph, Node, Value
from primitives.control import read_size
from primitives.ir.builder import Builder
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op
from primitives.ir.primitive import PRIMITIVES
from primitives.ir.types import F16, F32, I32, I64

#: The instructions that are forms of a primitive which a target may well lack.
_FORMS: dict[Op, Op] = {
    instructions.take: p.gather,
    instructions.add_at: p.scatter_add,
    instructions.plain_convolve: p.convolve,
    instructions.convolve_transposed: p.convolve,
    instructions.reverse: p.slice,
}


class Confines(NamedTuple):
    #: The primitives that the target lacks.
    lacking: frozenset[Op] = frozenset()
    max_rank: float = math.inf
    index_dtype: DType = I64
    #: Whether f16 is computed as it is, and not between casts to f32.
    computes_in_f16: bool = False
    #: Whether there is a target at all, other than a format's own.
    has_target: bool = False

    @staticmethod
    def of(target: Target | None, graph: Graph) -> "Confines":
        """`graph` has been lowered for the target."""
        if target is None or target in (Target.of(None), *BUILT_IN_TARGETS.values()):
            return Confines()
        lacking = frozenset(op for op in PRIMITIVES.values() if not target.has(op))
        in_f16 = target.compute_dtype is F16 or (_adds(target, F16) and not _adds(target, F32))
        return Confines(lacking, target.max_rank or math.inf, target.index_dtype, in_f16, True).around(graph)

    def around(self, graph: Graph) -> "Confines":
        """Wide enough for what the graph holds already, such as a node that was kept on purpose."""
        nodes = list(all_nodes(graph))
        results = [value for node in nodes if node.op is not read_size for value in node.results]
        return self._replace(
            lacking=self.lacking - {node.op for node in nodes},
            max_rank=max([self.max_rank, *(value.ndim for value in results)]),
            index_dtype=I64 if any(value.dtype is I64 for value in results) else self.index_dtype,
        )

    def has(self, op: Op) -> bool:
        return _FORMS.get(op, op) not in self.lacking

    def allows(self, node: Node) -> bool:
        return self.has(node.op) and all(map(self._allows_value, node.results))

    def _allows_value(self, value: Value) -> bool:
        return value.ndim <= self.max_rank and not (value.dtype is I64 and self.index_dtype is I32)


def _adds(target: Target, dtype: DType) -> bool:
    with Builder() as builder:
        x = builder.input("x", f"{dtype}[2]")
        p.add(x, x)
    return target.accepts(builder.nodes[-1])
