"""Graphs out to other programs: ONNX, StableHLO, C, pictures and PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from decomp.decomposition.decomposing import decompose, rulebook
from decomp.decomposition.target import RUNNABLE, Target, TargetLike
from decomp.exporters import onnx, stablehlo
from decomp.exporters.confines import Confines
from decomp.exporters.fx.kept import KEPT as KEPT_IN_ATEN
from decomp.exporters.onnx.composites import KEPT
from decomp.exporters.onnx.openvino import WORKAROUNDS
from decomp.exporters.spellings import CONTROL_FORMS, format_target
from decomp.exporters.state import with_constants, with_plain_state, with_static_constants, writing_first_values
from decomp.language.tracing import expect_graph
from decomp.pictures import PICTURES, write_diagram, write_picture
from decomp.pictures.comparison import comparison_of, first_node
from decomp.pictures.view import View
from decomp.support.extras import import_extra
from decomp.support.paths import PathLike, as_path
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op
from primitives.replay import fix_sizes, size_values
from shape_infer import DecompError, FormatError

if TYPE_CHECKING:
    import torch


# Making a format's target also registers its name.
format_target("openvino", KEPT | CONTROL_FORMS, WORKAROUNDS)
_ATEN = format_target("aten", KEPT_IN_ATEN | CONTROL_FORMS)

STATES, STYLES = ("stored", "external"), ("fast", "plain")
#: The ops that each format has. A picture shows any.
_FORMATS = {".onnx": onnx.TARGET, ".mlir": stablehlo.TARGET, ".c": RUNNABLE, **dict.fromkeys(PICTURES)}


def export(
    graph: Graph,
    path: PathLike,
    sizes: Mapping[str, int] | None = None,
    *,
    target: TargetLike = None,
    state: str = "stored",
    style: str = "fast",
    focus: str | None = None,
    fold: int | None = None,
    ancestors_of: str | None = None,
    explain: str | Op | None = None,
) -> None:
    """Write `graph` as `.onnx`, `.mlir` (StableHLO), `.c` (with its `.h`) or a picture, by the suffix of `path`.

    `sizes={"B": 8}` fixes dims. Whatever the format lacks is decomposed, or else whatever `target` lacks. An op
    of the target's that the format lacks is then an ONNX function of its own name, or a `stablehlo.composite`.
    With `state="external"`, a stored value that training changes is a plain input, whose first value is written to
    `<stem>.safetensors`, and the others are constants. `style="plain"` writes C as short C99 loops.
    A failure leaves earlier files as they were.

    A picture is `.svg`, `.dot`, or `.json` for Model Explorer. It shows only the module `focus`, and only what leads
    to the output `ancestors_of`. Each module that is `fold` levels down becomes one box. `explain` names an op, and
    draws its first node beside that node's decomposition for `target`.
    """
    expect_graph(graph)
    file = as_path(path)
    _check_options(file, state, style)
    sizes = None if sizes is None else size_values(graph, sizes)
    view = View(focus, fold, ancestors_of)
    if file.suffix.lower() in PICTURES:
        _draw(fix_sizes(graph, sizes) if sizes else graph, file, target, view, explain)
        return
    if not view.is_whole or explain is not None:
        raise DecompError(f"focus, fold, ancestors_of and explain are for pictures, but {file} is not one.")
    if file.suffix.lower() == ".onnx":
        import_extra("onnx", "Writing ONNX")
    is_external = state == "external"
    if target is not None:  # whether it accepts a node may depend on the node's static sizes
        wanted, graph = Target.of(target), fix_sizes(graph, sizes) if sizes else graph
        lowered = decompose(with_static_constants(graph) if is_external else graph, target=wanted)
        export_as_it_is(lowered, file, wanted, state, style)
        return
    format = onnx.target_for(graph) if file.suffix.lower() == ".onnx" else _FORMATS[file.suffix.lower()]
    graph = decompose(graph, target=format)
    export_as_it_is(fix_sizes(graph, sizes) if sizes else graph, file, None, state, style)


def _draw(graph: Graph, file: Path, target: TargetLike, view: View, explain: str | Op | None) -> None:
    if explain is None:
        write_picture(graph if target is None else decompose(graph, target=target), file, view)
    else:
        write_diagram(comparison_of(first_node(graph, view, explain), graph, rulebook(target=target)), file)


def export_as_it_is(graph: Graph, file: Path, target: Target | None, state: str, style: str) -> None:
    """Write a graph that has been decomposed, perhaps for a target, and keep its ops."""
    is_external = state == "external"
    with writing_first_values(graph, file) if is_external else nullcontext():
        _write(with_plain_state(graph) if is_external else graph, file, target, is_external, style)


def _check_options(file: Path, state: object, style: object) -> None:
    suffix = file.suffix.lower()
    if suffix not in _FORMATS:
        advice = " Use save for a .dg file." if suffix == ".dg" else ""
        endings = ".onnx, .mlir, .c, .svg, .dot or .json"
        raise FormatError(f"Cannot export to {file}: its name should end in {endings}.{advice}")
    for name, given, choices in (("state", state, STATES), ("style", style, STYLES)):
        if not isinstance(given, str) or given not in choices:
            raise DecompError(f"{name} should be one of {', '.join(choices)}, but is {given!r}.")
    if style == "plain" and suffix != ".c":
        raise DecompError(f'style="plain" is a way to write C, but the name of {file} does not end in .c.')
    if state == "external" and _FORMATS[suffix] is None:
        raise DecompError(f'state="external" is for .onnx, .mlir and .c files, but {file} is a picture.')


def _write(graph: Graph, file: Path, target: Target | None, is_external: bool, style: str) -> None:
    """Where the state is external, what is still stored is constant."""
    match file.suffix.lower():
        case ".onnx":
            from decomp.exporters.onnx.model import write_model

            write_model(graph, file, Confines.of(target, graph), stored_are_constants=is_external)
        case ".mlir":
            from decomp.exporters.stablehlo.module import write_stablehlo

            write_stablehlo(graph, file, Confines.of(target, graph), stored_are_constants=is_external)
        case ".c":
            from decomp.exporters.c import write_c

            if not all(map(RUNNABLE.accepts, all_nodes(graph))):  # C has no op but those that it computes
                graph = decompose(graph, target=RUNNABLE)
            write_c(with_constants(graph) if is_external else graph, file, style)


def to_torch(graph: Graph, *, target: TargetLike = None) -> torch.fx.GraphModule:
    """A module of plain ATen ops, for any device. It takes the inputs with no stored value, and returns a tuple.

    An op that `target` keeps is ATen's own op where ATen has it, and is decomposed where not. The target `"aten"`
    keeps all that ATen has: convolutions, attention, norms and their gradients.
    """
    expect_graph(graph)
    import_extra("torch", "to_torch")
    from decomp.exporters.fx.module import build_module

    graph = decompose(graph, target=RUNNABLE if target is None else target)
    if not all(map(_ATEN.accepts, all_nodes(graph))):
        graph = decompose(graph, target=_ATEN)
    return build_module(graph)
