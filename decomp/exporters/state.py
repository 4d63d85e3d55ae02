"""`state="external"`: what training changes is fed to the exported graph, and the rest is built in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from decomp.language.steps import carried_inputs, differentiated_inputs
from decomp.support.atomic import accompanied_by, draft_folder, refusal_to_overwrite, reporting_failure
from decomp.support.safetensors_files import read_metadata, save_arrays
from primitives import Graph, constant
from primitives.ir.builder import Builder, record
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Origin
from primitives.ir.types import Array
from primitives.replay import fix_sizes
from shape_infer import Binder, FormatError

#: One entry only, since safetensors writes several in no fixed order.
_MARK = {"primdecomp": "first values"}


def first_values(graph: Graph) -> dict[str, Array]:
    """The stored values that have a `.new` or a `.grad` output."""
    changing = {*carried_inputs(graph), *differentiated_inputs(graph)}
    return {name: array for name, array in graph.stored.items() if name in changing}


def companion_of(path: Path) -> Path:
    return path.with_suffix(".safetensors")


def holds_first_values(companion: Path) -> bool:
    """Whether an export wrote the file. One of that name may well be a model's weights, or a checkpoint."""
    try:
        return companion.is_file() and _MARK.items() <= read_metadata(companion).items()
    except FormatError:
        return False


@contextmanager
def writing_first_values(graph: Graph, path: Path) -> Iterator[None]:
    """The companion of `path` is replaced together with the files that the block writes.

    No move replaces two files. So an empty companion stands in while the others move: a process that is killed then
    leaves a model that cannot be fed, and never one beside the values of another.
    """
    companion = companion_of(path)
    if not first_values(graph) and companion.exists():  # it may hold the values that this graph has lost
        yield
        return
    with reporting_failure(path), draft_folder(companion.resolve()) as folder:
        if companion.exists() and not holds_first_values(companion):
            raise refusal_to_overwrite(companion, path)
        save_arrays(folder / "empty", {}, _MARK)
        save_arrays(folder / "full", first_values(graph), _MARK)
        with accompanied_by(companion, meanwhile=folder / "empty", afterwards=folder / "full"):
            yield


def _unchanging(graph: Graph) -> dict[str, Array]:
    changing = first_values(graph)
    return {name: array for name, array in graph.stored.items() if name not in changing}


def with_static_constants(graph: Graph) -> Graph:
    """The graph in which the stored values that never change have static sizes."""
    constants = _unchanging(graph)
    binder = Binder({name: graph.inputs[name].shape for name in constants})
    sizes = binder.bind({name: array.shape for name, array in constants.items()})
    return fix_sizes(graph, sizes) if sizes else graph


def with_plain_state(graph: Graph) -> Graph:
    """The graph in which only what never changes is still stored. The sizes of that are static."""
    graph, constants = with_static_constants(graph), _unchanging(graph)
    provenance = replace(graph.provenance, composite=None)
    return Graph(graph.inputs, graph.nodes, graph.outputs, graph.requirements, constants, graph.frozen, provenance)


def with_constants(graph: Graph) -> Graph:
    """The graph with a constant node in the place of each stored input. The arrays are not copied."""
    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for name, array in graph.stored.items():
            del builder.stored[name]
            builder.frozen.discard(name)
            type = builder.inputs.pop(name).type
            with builder.at(Origin(place=name)):
                values[graph.inputs[name]] = record(constant, [], *type, value=array)
        outputs = map_nodes(graph.nodes, values).named(graph.outputs)
    return builder.finish(outputs, graph.provenance)
