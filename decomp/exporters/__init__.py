"""Graphs out to other programs: ONNX, StableHLO, C, pictures and PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from decomp.decomposition.decomposing import decompose
from decomp.exporters import onnx, stablehlo
from decomp.exporters.state import first_values, with_external_state
from decomp.language.tracing import expect_graph
from decomp.pictures import write_picture
from decomp.support.atomic import replacing
from decomp.support.extras import import_extra
from decomp.support.paths import PathLike, as_path
from decomp.support.safetensors_files import serialize
from primitives import Graph
from primitives.ir.replay import fix_sizes
from shape_infer import DecompError, FormatError

if TYPE_CHECKING:
    import torch


STATES, STYLES = ("stored", "external"), ("fast", "plain")


def export(
    graph: Graph, path: PathLike, sizes: Mapping[str, int] | None = None, *, state: str = "stored", style: str = "fast"
) -> None:
    """Write `graph` as `.onnx`, `.mlir` (StableHLO), `.c` (with its `.h`), `.svg` or `.dot`, by the suffix of `path`.

    `sizes={"B": 8}` fixes dims. Whatever the format lacks is decomposed. A failure leaves an earlier file as it was.
    With `state="external"`, a stored value that training changes is a plain input, whose first value is written to
    `<stem>.safetensors`, and the others are constants. `style="plain"` writes C as short C99 loops.
    """
    expect_graph(graph)
    file = as_path(path)
    if sizes is not None and not isinstance(sizes, Mapping):
        raise DecompError(f'sizes should map names to integers, as {{"B": 8}} does, but is {sizes!r}.')
    for name, given, choices in (("state", state, STATES), ("style", style, STYLES)):
        if not isinstance(given, str) or given not in choices:
            raise DecompError(f"{name} should be one of {', '.join(choices)}, but is {given!r}.")
    if state == "external":
        with replacing(file.with_suffix(".safetensors")) as (draft,):
            draft.write_bytes(serialize(first_values(graph)))
            export(with_external_state(graph), file, sizes, style=style)
        return

    def sized(graph: Graph) -> Graph:
        return fix_sizes(graph, sizes) if sizes else graph

    match file.suffix.lower():
        case ".onnx":
            import_extra("onnx", "Writing ONNX")
            from decomp.exporters.onnx.model import write_model

            write_model(sized(decompose(graph, target=onnx.TARGET)), file)
        case ".mlir":
            from decomp.exporters.stablehlo.module import write_stablehlo

            write_stablehlo(sized(decompose(graph, target=stablehlo.TARGET)), file)
        case ".c":
            from decomp.exporters.c import write_c

            write_c(sized(decompose(graph)), file)
        case ".svg" | ".dot":
            write_picture(sized(graph), file)
        case suffix:
            advice = " Use save for a .dg file." if suffix == ".dg" else ""
            raise FormatError(
                f"Cannot export to {file}: its name should end in .onnx, .mlir, .c, .svg or .dot.{advice}"
            )


def to_torch(graph: Graph) -> torch.fx.GraphModule:
    """A module of plain ATen ops, for any device. It takes the inputs with no stored value, and returns a tuple."""
    expect_graph(graph)
    import_extra("torch", "to_torch")
    from decomp.exporters.fx.module import build_module

    return build_module(decompose(graph))
