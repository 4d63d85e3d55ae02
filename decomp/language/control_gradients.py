"""The gradient of a scan is a scan the other way, and that of a cond is a cond. Each computes its graph again."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice

from decomp.language.backpropagation import Gradients, pull_back_graph
from decomp.language.histories import histories
from primitives import Graph, Node, Value, reduce_sum
from primitives.arrays import zeros_like
from primitives.control import cond, scan, scan_parts
from primitives.flow import branch, loop
from primitives.ir.builder import current_builder


def _scan_pullback(node: Node, out_grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The carries' gradients are carried, and so are running sums of the whole operands' gradients."""
    if node.attrs["vectorize"]:
        return _vectorized_pullback(node, out_grads, wanted)
    body, count = node.attrs["body"], node.attrs["carries"]
    operands, is_wanted = scan_parts(node, node.operands), scan_parts(node, wanted)
    is_carried = _carries_with_gradients(body, count, out_grads)
    last_grads = [zeros_like(x) if grad is None else grad for x, grad in zip(operands.carries, out_grads)]
    init = [*compress(last_grads, is_carried), *map(zeros_like, compress(operands.whole, is_wanted.whole))]
    has_row_grad = [grad is not None for grad in out_grads[count:]]
    row_grads = [grad for grad in out_grads[count:] if grad is not None]

    def step(*values: Value) -> list[Value]:
        supply = iter(values)
        carry_grads = _placed(supply, is_carried)
        sums = list(islice(supply, sum(is_wanted.whole)))
        seeds = [*carry_grads, *_placed(supply, has_row_grad)]
        asked = [*is_carried, *is_wanted.sliced, *is_wanted.whole]
        grads = scan_parts(node, _pull_back_nested(body, [*supply, *operands.whole], seeds, asked))
        totals = [total + term for total, term in zip(sums, _present(grads.whole))]
        return [*_present(grads.carries), *totals, *_present(grads.sliced)]

    xs = [*row_grads, *histories(node), *operands.sliced]
    results = iter(loop(step, node.attrs["length"], init, xs, reverse=not node.attrs["reverse"]))
    first_grads, whole_grads = _placed(results, is_carried), _placed(results, is_wanted.whole)
    return [*first_grads, *_placed(results, is_wanted.sliced), *whole_grads]


def _vectorized_pullback(node: Node, out_grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """With no running sum the trips stay independent. The whole operands' gradients are summed afterwards."""
    _, sliced, whole = scan_parts(node, node.operands)

    def step(*values: Value) -> list[Value]:
        supply = iter(values)
        seeds = _placed(supply, [grad is not None for grad in out_grads])
        return _present(_pull_back_nested(node.attrs["body"], [*supply, *whole], seeds, wanted))

    stacks = loop(step, node.attrs["length"], [], [*_present(out_grads), *sliced], vectorize=True)
    grads = scan_parts(node, _placed(iter(stacks), wanted))
    return [*grads.sliced, *(None if stack is None else reduce_sum(stack, 0) for stack in grads.whole)]


def _carries_with_gradients(body: Graph, count: int, out_grads: Gradients) -> list[bool]:
    """Those that lead to a result with a gradient. Another would carry zeros, which an infinite slope makes NaN."""
    inputs, outputs = list(body.inputs.values())[:count], list(body.outputs.values())
    is_seeded = [grad is not None for grad in out_grads]
    while True:
        reached = body.dataflow.ancestors(compress(outputs, is_seeded))
        is_carried = [seeded or (x in reached and x.dtype.is_float) for x, seeded in zip(inputs, is_seeded)]
        if is_carried == is_seeded[:count]:
            return is_carried
        is_seeded[:count] = is_carried


def _cond_pullback(node: Node, out_grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    condition, *operands = node.operands

    def gradients(name: str) -> list[Value]:
        return _present(_pull_back_nested(node.attrs[name], operands, out_grads, wanted[1:]))

    speculate = node.attrs["speculate"]
    results = branch(condition, lambda: gradients("if_true"), lambda: gradients("if_false"), speculate=speculate)
    return _placed(iter(results), wanted)


def _pull_back_nested(graph: Graph, inputs: Sequence[Value], out_grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    current_builder().adopt_requirements(graph)
    return pull_back_graph(graph, inputs, out_grads, wanted)


def _placed(supply: Iterator[Value], flags: Sequence[bool]) -> list[Value | None]:
    """The next of `supply` for each flag that is set, and None for the others."""
    return [next(supply) if flag else None for flag in flags]


def _present(gradients: Gradients) -> list[Value]:
    return [gradient for gradient in gradients if gradient is not None]


scan.pullback, cond.pullback = _scan_pullback, _cond_pullback
