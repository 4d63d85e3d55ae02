"""A StableHLO module, as MLIR text."""

from collections.abc import Mapping
from pathlib import Path

from decomp.exporters.sizes import size_label
from decomp.exporters.stablehlo.backend import DYNAMIC_BACKEND, STATIC_BACKEND
from decomp.exporters.stablehlo.ops import SPELLINGS
from decomp.exporters.stablehlo.writer import Tensor, Writer, quoted, type_text
from decomp.support.atomic import write_text
from primitives import Graph, Value
from shape_infer.size import is_static


def write_stablehlo(graph: Graph, path: Path) -> None:
    """Write a graph of the ops that the format's target accepts, as a module whose `@main` takes every input."""
    graph = (DYNAMIC_BACKEND if graph.size_names else STATIC_BACKEND).lower(graph)
    writer = Writer(graph)
    for condition, message in writer.checks():
        writer.check(condition, message)
    for node in graph.nodes:
        writer.tensors[node.output] = SPELLINGS.write(writer, node)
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
