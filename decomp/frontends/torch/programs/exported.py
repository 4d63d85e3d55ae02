"""`ExportedProgram`s, and the `.pt2` files that hold them."""

import logging
import os
import warnings
import zipfile
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument

from decomp.foreign.torch_internals import tree_leaves
from decomp.frontends.torch.arguments import declared_shape
from decomp.frontends.torch.finishing import LOSS, build_graph
from decomp.frontends.torch.programs.expressions import declared_requirements, readable_shapes
from decomp.frontends.torch.programs.fx import Replay, place_of, stand_in
from decomp.frontends.torch.programs.saved_guards import require_guards
from decomp.frontends.torch.programs.ties import STORED_KINDS, first_names, refuse_writes_to_shared_memory
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.state.call import loss_in
from decomp.frontends.torch.tracing import Input, Program
from decomp.frontends.torch.trees import name_results
from decomp.frontends.torch.warning import CaptureWarning
from primitives import Graph
from shape_infer import FormatError, ShapeError, UnsupportedOpError, substitute, symbol_name

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_CHECKS_ON_ELEMENTS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


def load_pt2(path: str | os.PathLike[str]) -> Graph:
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True  # it logs a traceback before it raises
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise FormatError("it is not a zip archive, or is cut short")
            file.seek(0)
            program = torch.export.load(file)
    except Exception as error:
        raise FormatError(f"{os.fspath(path)} cannot be read as a file from torch.export.save: {error}") from error
    finally:
        log.disabled = was_disabled
    return from_exported(program, (), None, backward=False)


def from_exported(exported: ExportedProgram, args: Any, dynamic: Any, backward: bool) -> Graph:
    """The program's own sizes stay dynamic; `dynamic` can give them names. `args` replace its examples."""
    specs = exported.graph_signature.input_specs
    described = {node.name: node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")}
    arguments, requirements = _arguments(exported, described, args, dynamic)
    state = {**exported.state_dict, **exported.constants}
    inputs = list(arguments)
    owners = first_names(exported)
    for kind in STORED_KINDS:
        for name in dict.fromkeys(owners[str(spec.target)] for spec in specs if spec.kind is kind):
            tensor: Any = state[name]
            is_trained = kind is InputKind.PARAMETER and tensor.requires_grad
            example, shape = tensor.detach().cpu(), tuple(tensor.shape)
            inputs.append(Input(name, example, shape, is_trained, stored=True, frozen=not is_trained))
    buffers = [owners[str(spec.target)] for spec in specs if spec.kind is InputKind.BUFFER]
    updated: dict[str, None] = {}

    def run(tensors: list[Tensor], recorder: Recorder | None) -> dict[str, Any]:
        named = {each.name: tensor for each, tensor in zip(inputs, tensors)}
        flat = [_placeholder_value(spec, named, owners, state) for spec in specs]
        require_guards(exported, [value for spec, value in zip(specs, flat) if spec.kind is InputKind.USER_INPUT])
        results = Replay(exported.graph_module, recorder).run(*flat, enable_io_processing=False)
        outputs = list(zip(exported.graph_signature.output_specs, results))
        returned = [result for spec, result in outputs if spec.kind in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)]
        final = {each.name: named[each.name] for each in inputs if each.stored}
        final |= {owners[str(spec.target)]: x for spec, x in outputs if spec.kind in _MUTATIONS}
        if recorder is not None:
            updated.update((name, None) for name, x in final.items() if x is not named[name] or _is_written(x))
        grads = {f"{spec.target}.grad": x for spec, x in outputs if spec.kind is OutputKind.GRADIENT_TO_PARAMETER}
        result = returned[0] if grads else exported.call_spec.out_spec.unflatten(returned)
        if not (backward or grads):
            return name_results(result)
        loss = loss_in(result)
        grads = grads or _gradients(loss, {each.name: named[each.name] for each in inputs if each.requires_grad})
        return {LOSS: loss.reshape(()), **grads, **{f"{name}.new": final[name] for name in (*buffers, *updated)}}

    is_joint = any(spec.kind is OutputKind.GRADIENT_TO_PARAMETER for spec in exported.graph_signature.output_specs)
    graph = build_graph(Program(inputs, run, requirements=requirements), is_training_step=backward or is_joint)
    refuse_writes_to_shared_memory({each.name: state[each.name] for each in inputs if each.stored}, updated)
    _warn_of_checks_on_elements(exported)
    if updated and not (backward or is_joint):
        warnings.warn(
            f"The exported program updates {', '.join(updated)}, and without backward=True the graph drops that. "
            "Export the module in eval mode, or pass backward=True and feed each `<name>.new` back.",
            CaptureWarning,
            stacklevel=3,
        )
    return graph


def _is_written(tensor: Any) -> bool:
    return bool(tensor.written_at)


def _warn_of_checks_on_elements(exported: ExportedProgram) -> None:
    for node in exported.graph.nodes:
        if node.target in _CHECKS_ON_ELEMENTS:
            warnings.warn(
                f"The exported program asserts something of a tensor's elements, at {place_of(node)}. A graph cannot, "
                "so only the example was checked. Check the inputs before each call.",
                CaptureWarning,
                stacklevel=4,
            )


def _gradients(loss: Tensor, sources: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = list(sources.values())
    is_tracked = loss.requires_grad and bool(tensors)
    found = torch.autograd.grad(loss, tensors, materialize_grads=True) if is_tracked else map(torch.zeros_like, tensors)
    return {f"{name}.grad": grad for name, grad in zip(sources, found)}


def _arguments(exported: ExportedProgram, described: dict[str, Any], args: Any, dynamic: Any) -> tuple[Any, Any]:
    """The user's tensor inputs, and the limits on their sizes."""
    specs = [spec for spec in exported.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    given = tree_leaves(args) or tree_leaves(exported.example_inputs or ())
    axes = dynamic or [None] * len(specs)
    if len(axes) != len(specs) or (tree_leaves(args) and len(given) != len(specs)):
        raise ShapeError(f"The exported program takes {len(specs)} arguments, and so should args and dynamic.")
    given = given if len(given) == len(specs) else [None] * len(specs)
    tensors = [each for each in zip(specs, given, axes) if isinstance(each[0].arg, TensorArgument)]
    traced_shapes = [described[spec.arg.name].shape for spec, _, _ in tensors]
    shapes = readable_shapes(traced_shapes)
    inputs, renamed = [], {}
    for (spec, example, own_axes), shape in zip(tensors, shapes):
        name = spec.arg.name
        example = stand_in(described[name]) if example is None or example.is_meta else example.detach().cpu()
        if example.dtype != described[name].dtype:
            raise ShapeError(f"{name} was exported as {described[name].dtype}, but the example is {example.dtype}.")
        for ours, theirs in zip(declared_shape(name, example, own_axes), shape):
            if not isinstance(ours, int):
                if symbol_name(theirs) is None:
                    raise ShapeError(f"Size {ours} was declared dynamic, but {name} was exported with {theirs} there.")
                renamed[str(symbol_name(theirs))] = ours
        inputs.append(Input(name, example, shape))
    limits = declared_requirements(traced_shapes, shapes, exported.range_constraints)
    return (
        [each._replace(shape=tuple(substitute(size, renamed) for size in each.shape)) for each in inputs],
        [each._replace(condition=each.condition.map_sizes(lambda size: substitute(size, renamed))) for each in limits],
    )


def _placeholder_value(spec: Any, named: dict[str, Tensor], owners: dict[Any, Any], state: dict[str, Any]) -> Any:
    if spec.kind in STORED_KINDS:
        return named[owners[spec.target]]
    if spec.kind is InputKind.CONSTANT_TENSOR:
        return state[spec.target]
    if spec.kind is InputKind.USER_INPUT and isinstance(spec.arg, TensorArgument):
        return named[spec.arg.name]
    if spec.kind is InputKind.USER_INPUT and hasattr(spec.arg, "value"):
        return spec.arg.value
    raise UnsupportedOpError(f"The exported program's input {spec.arg.name} is neither a tensor nor a constant.")
