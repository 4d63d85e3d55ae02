"""An exported file as an oracle, run in the program that it is meant for."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from decomp.exporters.stablehlo.module import has_external_state
from decomp.exporters.state import companion_of, holds_first_values
from decomp.foreign.c_library import ExportedLibrary
from decomp.foreign.runtimes import Runner, load_exported
from decomp.support.extras import import_extra
from decomp.support.safetensors_files import deserialize
from decomp.verification.inputs.values import Style
from decomp.verification.oracles import Oracle
from decomp.verification.pairing import Holdings, changed, pair_inputs, pair_outputs, pair_weights
from primitives import Graph, TensorType
from primitives.ir.types import Array
from shape_infer import DecompError, eq
from shape_infer.errors import listed

#: XLA compiles a module again for each size.
_MOST_CASES_IN_XLA = 16
_OVERRIDABLE_FROM_IR_VERSION = 4
#: A file does not say which target it was written for.
_FOR_A_TARGET = "If it was exported with an index_dtype or a compute_dtype, verify decompose(graph, target=...)."


class _Interface(NamedTuple):
    runtime: str
    #: The static sizes of each input that the file has no value for; None for a dynamic size.
    inputs: Mapping[str, Sequence[int | None]]
    outputs: Sequence[str]
    held: Holdings = Holdings()
    #: Whether the stored values that it takes, if any, should be in its companion.
    has_companion: bool = True


def file_oracle(path: Path, graph: Graph) -> Oracle:
    as_it_is = load_exported(path)
    runtime, inputs, outputs, held, has_companion = _INTERFACES[path.suffix.lower()](path, graph)
    sources = pair_inputs(list(inputs), graph, path.name)
    weights = pair_weights(graph, sources.values(), held, path.name)
    constants = [name for name in weights.overridden if name in held.constants]
    opened = cache(lambda: _with_overridable(constants, path) if constants else as_it_is)
    state = [name for name in inputs if name in graph.stored and has_companion]
    first, remarks = _first_values(path, graph, state)

    def run(arrays: Mapping[str, Array]) -> list[Array]:
        overrides = changed(weights.overridden, arrays, graph)
        given = {theirs: arrays[ours] for theirs, ours in sources.items()}
        given |= {name: array for name, array in first.items() if arrays[name] is graph.stored[name]}
        results = opened()(given | overrides) if overrides else as_it_is(given)
        return pair_outputs(list(zip(outputs, results)), graph, path.name)

    # A file written with `sizes=` takes only those.
    pairs = (pair for theirs, ours in sources.items() for pair in zip(graph.inputs[ours].shape, inputs[theirs]))
    return Oracle(
        f"{path.name} in {runtime}",
        run,
        conditions=[eq(size, fixed) for size, fixed in pairs if fixed is not None and not isinstance(size, int)],
        suits=lambda case: case.style is not Style.OFFSET,  # that would judge the runtime's kernels, not the file
        enough=_MOST_CASES_IN_XLA if runtime == "XLA" else math.inf,
        perturbed=weights.perturbed,
        notes=[*weights.notes, *remarks],
        advice=_FOR_A_TARGET if graph.provenance.composite is None else "",
    )


def _first_values(path: Path, graph: Graph, names: Sequence[str]) -> tuple[dict[str, Array], list[str]]:
    """What the file's companion has for these stored inputs, which is put to the test with it; and any notes."""
    companion = companion_of(path)
    if not names:
        return {}, []
    if not holds_first_values(companion):
        return {}, [f"No export wrote {companion.name} beside {path.name}, so it was fed the graph's stored values."]
    arrays = deserialize(companion.read_bytes(), str(companion))
    types = {name: TensorType.of(array) for name, array in arrays.items()}
    if lacking := [name for name in names if types.get(name) != TensorType.of(graph.stored[name])]:
        raise DecompError(
            f"{companion} has no first value that fits {listed(lacking)}. It is from another export, or from one that "
            f"was killed. Export {path.name} again."
        )
    return {name: arrays[name] for name in names}, []


def _onnx_interface(path: Path, graph: Graph) -> _Interface:
    onnx = import_extra("onnx", "Reading ONNX")
    model = onnx.load(path)
    declared = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    initializers = {each.name: each for each in model.graph.initializer}
    inputs = {
        name: [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]
        for name, dims in declared.items()
        if name not in initializers
    }
    outputs = [each.name for each in model.graph.output]
    nodes = list(_all_nodes(model.graph))
    literals = {f"#{at}": each.t for at, node in enumerate(nodes) for each in node.attribute if each.HasField("t")}
    arrays = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in (initializers | literals).items()}
    floats = {name: array for name, array in arrays.items() if array.dtype.kind not in "biuO"}
    overridable = declared.keys() if model.ir_version >= _OVERRIDABLE_FROM_IR_VERSION else set()
    constants = {name: array for name, array in floats.items() if name not in overridable}
    read = {*outputs, *(name for node in nodes for name in node.input)}
    held = Holdings({name: floats[name] for name in floats.keys() & overridable}, constants, constants.keys() - read)
    return _Interface("ONNX Runtime", inputs, outputs, held)


def _all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        yield from (inner for attribute in node.attribute for inner in _all_nodes(attribute.g))


def _with_overridable(names: Sequence[str], path: Path) -> Runner:
    """Runs a copy of an ONNX file in which these initializers are inputs too."""
    onnx = import_extra("onnx", "Reading ONNX")
    model = onnx.load(path)
    model.ir_version = max(model.ir_version, _OVERRIDABLE_FROM_IR_VERSION)
    undeclared = set(names) - {each.name for each in model.graph.input}
    for tensor in model.graph.initializer:
        if tensor.name in undeclared:
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        onnx.save(model, copy, save_as_external_data=True)  # the weights may not fit in one file
        return load_exported(copy)


def _c_interface(path: Path, graph: Graph) -> _Interface:
    library = ExportedLibrary(path)
    floats = {name: array for name, array in library.stored.items() if array.dtype.kind not in "biu"}
    return _Interface("C", library.static_sizes, library.output_names, Holdings(floats))


def _stablehlo_interface(path: Path, graph: Graph) -> _Interface:
    """Unless the arguments of `@main` bear our names, it takes every input, in the graph's order."""
    from decomp.foreign.xla import signature_of

    text = path.read_text("utf-8")
    names, shapes, outputs = signature_of(text)
    if len(set(names) & graph.inputs.keys()) != len(names):
        if len(names) != len(graph.inputs):
            raise DecompError(
                f"@main of {path.name} takes {len(names)} tensors, but the graph has {len(graph.inputs)}."
            )
        names = list(graph.inputs)
    return _Interface("XLA", dict(zip(names, shapes)), outputs, has_companion=has_external_state(text))


_INTERFACES = {".onnx": _onnx_interface, ".c": _c_interface, ".mlir": _stablehlo_interface}
