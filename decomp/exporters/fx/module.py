"""A graph as a module that PyTorch runs."""

import operator

import torch
from torch import fx

from decomp.exporters.broadcasts import with_implicit_broadcasts
from decomp.exporters.fx.backend import BACKEND
from decomp.exporters.fx.composites import write_composite
from decomp.exporters.fx.kept import KEPT
from decomp.exporters.fx.ops import SPELLINGS
from decomp.exporters.fx.writer import Writer, aten
from decomp.exporters.sizes import checks_after, checks_of
from primitives import Graph, Node, Value
from primitives.control import Control, cond, read_size, scan, scan_parts
from primitives.flow import indicator_behind
from primitives.ir.op import Trait
from shape_infer.size import is_static


def build_module(graph: Graph) -> fx.GraphModule:
    """The module of a graph that the target "aten" accepts."""
    graph = with_implicit_broadcasts(BACKEND.lower(graph))
    writer = Writer(graph)
    for name, value in graph.inputs.items():
        if name not in graph.stored or not is_static(*value.shape):
            writer.check_type(name, value)
    for condition, message in writer.checks():
        writer.check(condition, message)
    _write_nodes(writer, graph)
    writer.graph.output(_unshared(writer, list(graph.outputs.values())))
    return _module_of(writer)


def _nested_module(outer: Writer, graph: Graph) -> fx.GraphModule:
    writer = Writer(graph, outer)
    for condition, message in checks_of(graph.entry_requirements):
        writer.check(condition, message)
    _write_nodes(writer, graph)
    writer.graph.output(tuple(writer.nodes[value] for value in graph.outputs.values()))
    return _module_of(writer)


def _write_nodes(w: Writer, graph: Graph) -> None:
    for node in graph.nodes:
        if node.op is scan or node.op is cond:
            results = _call_scan(w, node) if node.op is scan else _call_cond(w, node)
            w.nodes.update((value, w.op(operator.getitem, results, at)) for at, value in enumerate(node.results))
        elif node.op is read_size:
            w.define_size(node.attrs["name"], w.op(aten.item.default, *node.operands))
            for condition, message in checks_after(graph, node):
                w.check(condition, message)
            w.nodes[node.output] = w.nodes[node.operands[0]]
        elif node.op in KEPT:
            write_composite(w, node)
        else:
            if node.is_check:
                _check_index(w, node)
            w.nodes[node.output] = SPELLINGS.write(w, node)


def _call_scan(w: Writer, node: Node) -> fx.Node:
    from decomp.exporters.fx.control import Scan  # that imports PyTorch's compiler, which takes seconds

    first, sliced, whole = scan_parts(node, [w.nodes[value] for value in node.operands])
    no_rows = [w.full((0, *stack.shape[1:]), 0, stack.dtype) for stack in node.results[len(first) :]]
    module = Scan(_nested_module(w, node.attrs["body"]), node.attrs["reverse"])
    return w.call(module, w(node.attrs["length"]), first, sliced, [*whole, *w.surroundings()], no_rows)


def _call_cond(w: Writer, node: Node) -> fx.Node:
    from decomp.exporters.fx.control import Cond

    condition, *operands = (w.nodes[value] for value in node.operands)
    indicator = indicator_behind(node.operands[0])  # with which the choice need not wait for a device
    module = Cond(_nested_module(w, node.attrs["if_true"]), _nested_module(w, node.attrs["if_false"]))
    return w.call(module, condition if indicator is None else w(indicator), [*operands, *w.surroundings()])


def _check_index(w: Writer, node: Node) -> None:
    """PyTorch's own error would say only that an index is out of range."""
    x, index, *_ = node.operands
    from_start, before_end = w.op(aten.ge.Scalar, index, 0), w.op(aten.lt.Scalar, index, w(x.shape[node.attrs["axis"]]))
    passes = w.op(aten.all.default, w.op(aten.logical_and.default, from_start, before_end))
    w.op(aten._assert_async.msg, passes, f"{node.describe()}: {node.origin.failure}")


def _module_of(writer: Writer) -> fx.GraphModule:
    module = fx.GraphModule(writer.root, writer.graph)
    for name in writer.constants:  # so that the state is the stored values alone
        module.register_buffer(name, module.get_buffer(name), persistent=False)
    return module


def _unshared(writer: Writer, outputs: list[Value]) -> tuple[fx.Node, ...]:
    """The outputs, each in memory of its own."""
    results = []
    for value in outputs:
        result = writer.nodes[value]
        op = None if value.node is None else value.node.op
        if op is None or op.has(Trait.VIEW) or isinstance(op, Control) or result in results:
            result = writer.op(aten.clone.default, result, memory_format=torch.contiguous_format)
        results.append(result)
    return tuple(results)
