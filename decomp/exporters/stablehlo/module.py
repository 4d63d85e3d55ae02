"""A StableHLO module, as MLIR text."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from decomp.exporters.confines import Confines
from decomp.exporters.preparing import prepared
from decomp.exporters.sizes import size_label
from decomp.exporters.stablehlo import TARGET
from decomp.exporters.stablehlo.backend import backend_for
from decomp.exporters.stablehlo.control import write_main
from decomp.exporters.stablehlo.iree import outputs_to_shield
from decomp.exporters.stablehlo.writer import Tensor, Writer, quoted, type_text
from decomp.exporters.state import with_constants
from decomp.support.atomic import replacing
from primitives import Graph, Value
from shape_infer.size import is_static

_OPENING = "module @primdecomp {"
_OPENING_WITH_EXTERNAL_STATE = 'module @primdecomp attributes {decomp.state = "external"} {'


def write_stablehlo(graph: Graph, path: Path, confines: Confines, *, stored_are_constants: bool = False) -> None:
    """Write a decomposed graph. `@main` takes every input that is no constant."""
    graph = prepared(graph, TARGET, partial(backend_for, is_static=not graph.size_names), confines)
    if stored_are_constants:  # after lowering, which would fold them into further copies
        graph = with_constants(graph)
    writer = Writer(graph)
    for condition, message in writer.checks():
        writer.check(writer.truth(condition), message)
    shielded = outputs_to_shield(graph)
    outputs = [
        writer.barrier(tensor) if value in shielded else tensor
        for value, tensor in zip(graph.outputs.values(), write_main(writer, graph))
    ]
    names, types = writer.signature(outputs)
    arguments = [f"{tensor.name}: {text}" for tensor, text in zip(writer.arguments.values(), _declared(graph.inputs))]
    results = _declared(dict(zip(graph.outputs, outputs)))
    lines = [
        _OPENING_WITH_EXTERNAL_STATE if stored_are_constants else _OPENING,
        f"  func.func public @main({_listed(arguments)}) -> ({_listed(results)}) {{",
        *writer.lines,
        f"    return {names} : {types}" if names else "    return",
        "  }",
        *(f"  {function}" for function in writer.functions.values()),
        "}",
    ]
    with replacing(path) as (draft,), draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(f"{line}\n" for line in lines)


def has_external_state(text: str) -> bool:
    return text.startswith(_OPENING_WITH_EXTERNAL_STATE)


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
