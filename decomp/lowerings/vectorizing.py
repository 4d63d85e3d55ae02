"""A scan that `vmap` has left around an op, as nodes that work on all of its rows at once."""

from functools import partial
from typing import Any

from decomp.language.batching import Batcher
from decomp.language.composite import Composite
from decomp.language.templates import Signature, signature_of, trace_template
from decomp.lowerings.control import obstacle, written_out
from decomp.lowerings.convolution import convolve_by_matmul
from primitives import Graph, Node, Value, convolve
from primitives.control import cond, scan, scan_parts
from primitives.ir.builder import current_builder


def is_to_be_vectorized(node: Node) -> bool:
    return node.op is scan and node.attrs["vectorize"] and not node.attrs["body"].read_sizes


def vectorized(node: Node, signature: Signature) -> Graph:
    """A template for the scan. What cannot be vectorized stays in a loop."""

    def all_rows(*operands: Value) -> list[Value]:
        batcher = Batcher(node.attrs["length"], _spelled_out)
        batcher.mapped.update(scan_parts(node, operands).sliced)
        return list(map(batcher.each, batcher.record(node.attrs["body"], operands).values()))

    return trace_template("vmap", all_rows, signature).graph


def _spelled_out(node: Node) -> Graph | None:
    facts = current_builder().facts
    if isinstance(node.op, Composite):
        return node.op.template_of(node, facts).graph
    signature = signature_of(node.inputs, facts)
    if node.op is convolve:  # each sample has a weight of its own, and `groups` cannot be dynamic
        return trace_template("convolve", partial(_convolved_by_matmul, node), signature).graph
    if node.op is cond and not obstacle(node):
        return trace_template("cond", lambda *operands: written_out(node, operands), signature).graph
    return None


def _convolved_by_matmul(node: Node, x: Value, weight: Value) -> Any:
    return convolve_by_matmul.replacement({"x": x, "weight": weight, **node.attrs})
