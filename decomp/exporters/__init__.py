"""Graphs out to other programs: ONNX, StableHLO, C, pictures and PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import RUNNABLE, Target, TargetLike
from decomp.exporters import onnx, stablehlo
from decomp.exporters.onnx.composites import KEPT
from decomp.exporters.onnx.openvino import WORKAROUNDS
from decomp.exporters.spellings import CONTROL_FORMS, format_target
from decomp.exporters.state import with_constants, with_plain_state, writing_first_values
from decomp.language.tracing import expect_graph
from decomp.pictures import write_picture
from decomp.support.extras import import_extra
from decomp.support.paths import PathLike, as_path
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.replay import fix_sizes, size_values
from shape_infer import DecompError, FormatError, UnsupportedOpError

if TYPE_CHECKING:
    import torch


format_target("openvino", KEPT | CONTROL_FORMS, WORKAROUNDS)

STATES, STYLES = ("stored", "external"), ("fast", "plain")
#: The ops that each format has. A picture shows any.
_FORMATS = {".onnx": onnx.TARGET, ".mlir": stablehlo.TARGET, ".c": RUNNABLE, ".svg": None, ".dot": None}


def export(
    graph: Graph,
    path: PathLike,
    sizes: Mapping[str, int] | None = None,
    *,
    target: TargetLike = None,
    state: str = "stored",
    style: str = "fast",
) -> None:
    """Write `graph` as `.onnx`, `.mlir` (StableHLO), `.c` (with its `.h`), `.svg` or `.dot`, by the suffix of `path`.

    `sizes={"B": 8}` fixes dims. Whatever the format lacks is decomposed, or else whatever `target` lacks.
    With `state="external"`, a stored value that training changes is a plain input, whose first value is written to
    `<stem>.safetensors`, and the others are constants. `style="plain"` writes C as short C99 loops.
    A failure leaves earlier files as they were.
    """
    expect_graph(graph)
    file = as_path(path)
    _check_options(file, state, style)
    sizes = None if sizes is None else size_values(graph, sizes)
    if file.suffix.lower() == ".onnx":
        import_extra("onnx", "Writing ONNX")
    is_external = state == "external"
    with writing_first_values(graph, file) if is_external else nullcontext():
        if target is None:
            graph = _specialized(_decomposed_for(file, graph, None), sizes, is_external)
        else:  # whether a target accepts a node may depend on its static sizes
            graph = _decomposed_for(file, _specialized(graph, sizes, is_external), target)
        _write(graph, file, is_external, style)


def _specialized(graph: Graph, sizes: Mapping[str, int] | None, is_external: bool) -> Graph:
    graph = fix_sizes(graph, sizes) if sizes else graph
    return with_plain_state(graph) if is_external else graph


def _check_options(file: Path, state: object, style: object) -> None:
    suffix = file.suffix.lower()
    if suffix not in _FORMATS:
        advice = " Use save for a .dg file." if suffix == ".dg" else ""
        raise FormatError(f"Cannot export to {file}: its name should end in .onnx, .mlir, .c, .svg or .dot.{advice}")
    for name, given, choices in (("state", state, STATES), ("style", style, STYLES)):
        if not isinstance(given, str) or given not in choices:
            raise DecompError(f"{name} should be one of {', '.join(choices)}, but is {given!r}.")
    if style == "plain" and suffix != ".c":
        raise DecompError(f'style="plain" is a way to write C, but the name of {file} does not end in .c.')
    if state == "external" and _FORMATS[suffix] is None:
        raise DecompError(f'state="external" is for .onnx, .mlir and .c files, but {file} is a picture.')


def _decomposed_for(file: Path, graph: Graph, target: TargetLike) -> Graph:
    format = _FORMATS[file.suffix.lower()]
    if target is None:
        format = onnx.target_for(graph) if format is onnx.TARGET else format
        return graph if format is None else decompose(graph, target=format)
    wanted = Target.of(target)
    graph = decompose(graph, target=wanted)
    if lacking := sorted({node.op.spelling for node in all_nodes(graph) if format and not format.accepts(node)}):
        raise UnsupportedOpError(
            f"Cannot export to {file}: {wanted.name} keeps {', '.join(lacking)} whole, but this format would have to "
            "decompose that. Take it out of the target, or save a .dg file, which holds any op."
        )
    return graph


def _write(graph: Graph, file: Path, is_external: bool, style: str) -> None:
    """Where the state is external, what is still stored is constant."""
    match file.suffix.lower():
        case ".onnx":
            from decomp.exporters.onnx.model import write_model

            write_model(graph, file, stored_are_constants=is_external)
        case ".mlir":
            from decomp.exporters.stablehlo.module import write_stablehlo

            write_stablehlo(graph, file, stored_are_constants=is_external)
        case ".c":
            from decomp.exporters.c import write_c

            write_c(with_constants(graph) if is_external else graph, file, style)
        case _:
            write_picture(graph, file)


def to_torch(graph: Graph) -> torch.fx.GraphModule:
    """A module of plain ATen ops, for any device. It takes the inputs with no stored value, and returns a tuple."""
    expect_graph(graph)
    import_extra("torch", "to_torch")
    from decomp.exporters.fx.module import build_module

    return build_module(decompose(graph, target=RUNNABLE))
