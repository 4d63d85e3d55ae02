"""Writing StableHLO, as MLIR text."""

from collections.abc import Mapping
from pathlib import Path

from decomp.exporters.lowering import lower
from decomp.exporters.sizes import is_static, size_label
from decomp.exporters.stablehlo.composites import KEPT
from decomp.exporters.stablehlo.ops import LOWERINGS, SPELLINGS, STATIC_LOWERINGS
from decomp.exporters.stablehlo.writer import Tensor, Writer, quoted, type_text
from decomp.files.atomic import write_text
from decomp.targets import Target
from primitives import NAMES, Graph, Value

TARGET = Target("stablehlo", [*NAMES, *map(str, KEPT)], when={op.name: test for op, test in KEPT.items()})


def write_stablehlo(graph: Graph, path: Path) -> None:
    """Write a graph of the ops that `TARGET` accepts, as a module whose `@main` takes every input."""
    graph = lower(graph, LOWERINGS if graph.size_names else LOWERINGS + STATIC_LOWERINGS)
    writer = Writer(graph)
    for condition, message in writer.checks():
        writer.check(condition, message)
    for node in graph.nodes:
        writer.tensors[node.output] = SPELLINGS[node.op.name](writer, node.output, *node.inputs, **node.attrs)
    names, types = writer.signature(graph.outputs.values())
    arguments = [f"{tensor.name}: {text}" for tensor, text in zip(writer.arguments.values(), _declared(graph.inputs))]
    results = _declared({name: writer.tensor(value) for name, value in graph.outputs.items()})
    lines = [
        "module @primdecomp {",
        f"  func.func public @main({_listed(arguments)}) -> ({_listed(results)}) {{",
        *(f"    {line}" for line in writer.lines),
        f"    return {names} : {types}" if names else "    return",
        "  }",
        *(f"  {function}" for function in writer.functions.values()),
        "}\n",
    ]
    write_text(path, "\n".join(lines))


def _declared(values: Mapping[str, Value | Tensor]) -> list[str]:
    """MLIR's arguments, results and dynamic sizes have no names, so attributes carry ours."""
    declarations = []
    for name, value in values.items():
        sizes = ", ".join(quoted(size_label(size)) for size in value.type.shape)
        shape = "" if is_static(*value.type.shape) else f", decomp.shape = [{sizes}]"
        declarations.append(f"{type_text(value.type)} {{decomp.name = {quoted(name)}{shape}}}")
    return declarations


def _listed(declarations: list[str]) -> str:
    return ",".join(f"\n      {each}" for each in declarations)
