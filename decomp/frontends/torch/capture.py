"""`from_torch`: a function or a module, and its example arguments, as a program to trace."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from decomp.foreign.torch_internals import OpOverload, OpOverloadPacket, TreeSpec, schema, uncompiled
from decomp.frontends.torch.finishing import LOSS, build_graph
from decomp.frontends.torch.modules import current_buffer, substituted
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.tracing import Input, Program
from decomp.frontends.torch.trees import flatten_argument, name_results
from primitives import Graph
from shape_infer import DecompError, Shape, ShapeError, Size, UnsupportedOpError, normalize_axis, parse_size, symbol


def capture(fn: Callable[..., Any], args: Any, dynamic: Any = None, backward: bool = False) -> Graph:
    if not callable(fn):
        raise DecompError(f"from_torch takes a function, a module or an ExportedProgram, but got {type(fn).__name__}.")
    args = [args] if isinstance(args, Tensor) else args
    dynamic = [dynamic] if isinstance(dynamic, Mapping) and len(args) == 1 else dynamic
    if not isinstance(args, list | tuple):
        raise DecompError(f"args should be a tuple of example arguments, but is {type(args).__name__}.")
    if dynamic is not None and (not isinstance(dynamic, list | tuple) or len(dynamic) != len(args)):
        raise ShapeError(f"dynamic should have one {{axis: name}} or None for each of the {len(args)} arguments.")
    fn = uncompiled(fn)
    owner = getattr(fn, "__self__", fn)
    module = owner if isinstance(owner, nn.Module) else nn.Module()
    parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())

    inputs: list[Input] = []
    templates = []
    for name, argument, axes in zip(_argument_names(fn, len(args)), args, dynamic or [None] * len(args)):
        is_taken = name in parameters or name in buffers
        leaves, structure = flatten_argument(f"{name}_" if is_taken else name, argument)
        tensors = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, Tensor)}
        if axes and not tensors:
            raise ShapeError(f"dynamic names axes of {name}, which is not a tensor.")
        for (path, tensor), own_axes in zip(tensors.items(), _axes_of_each(axes, len(tensors), name)):
            inputs.append(
                Input(path, _example(path, tensor), declared_shape(path, tensor, own_axes), tensor.requires_grad)
            )
        templates.append(([_INPUT if path in tensors else leaf for path, leaf in leaves.items()], structure))
    if backward and module is not owner and not any(each.requires_grad for each in inputs):
        inputs = [each._replace(requires_grad=each.example.is_floating_point()) for each in inputs]
    trained = [name for name, tensor in parameters.items() if tensor.requires_grad]
    if module is not owner:
        trained = [each.name for each in inputs if each.requires_grad]
    for name, tensor in (parameters | buffers).items():
        example = _example(name, tensor, needs_elements=True)
        shape = tuple(example.shape)
        inputs.append(Input(name, example, shape, tensor.requires_grad, stored=True, frozen=name not in trained))

    modes = [(submodule, submodule.training) for submodule in module.modules()]
    names = [each.name for each in inputs]
    call = _Call(
        fn, module, modes, templates, names, parameters | buffers, list(buffers), trained if backward else None
    )
    return build_graph(Program(inputs, call.run, module), is_training_step=backward)


_INPUT = object()


@dataclass(frozen=True)
class _Call:
    fn: Callable[..., Any]
    module: nn.Module
    #: Which submodules were in training mode, since the user may switch them before the graph is verified.
    modes: list[tuple[nn.Module, bool]]
    #: Each argument's leaves, with `_INPUT` for a tensor, and its structure.
    templates: list[tuple[list[Any], TreeSpec]]
    input_names: list[str]
    state: dict[str, Tensor]
    buffer_names: list[str]
    #: The inputs to differentiate for, in a training step.
    trained: list[str] | None

    def run(self, tensors: list[Tensor], recorder: Recorder | None) -> dict[str, Any]:
        inputs, unused = dict(zip(self.input_names, tensors)), iter(tensors)
        args = [
            structure.unflatten([next(unused) if leaf is _INPUT else leaf for leaf in leaves])
            for leaves, structure in self.templates
        ]
        if recorder is not None:
            recorder.adopted |= {id(original): (original, inputs[name]) for name, original in self.state.items()}  # type: ignore[misc]
        with substituted(self.module, {id(original): inputs[name] for name, original in self.state.items()}):
            for submodule, training in self.modes:
                submodule.training = training
            result = self.fn(*args)
            if self.trained is None:
                return name_results(result)
            loss = loss_in(result)
            # A module may reach a parameter through a reference of its own, such as a list, and not its substitute.
            originals = [(name, self.state[name]) for name in self.trained if name in self.state and recorder]
            grads = gradients(loss, [*((name, inputs[name]) for name in self.trained), *originals])
            buffers = {f"{name}.new": current_buffer(self.module, name) for name in self.buffer_names}
        return name_results({LOSS: loss.reshape(()), **grads, **buffers})


def gradients(loss: Tensor, sources: Sequence[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """`<name>.grad` for each name: the sum of the gradients for the tensors of that name, or zeros."""
    tracked = [(name, tensor) for name, tensor in sources if tensor.requires_grad and loss.requires_grad]
    found = torch.autograd.grad(loss, [tensor for _, tensor in tracked], allow_unused=True) if tracked else ()
    totals: dict[str, Tensor] = {}
    for (name, _), grad in zip(tracked, found):
        if grad is not None:
            totals[name] = totals[name] + grad if name in totals else grad
    for name, tensor in sources:
        if name not in totals:
            totals[name] = torch.zeros_like(tensor)
    return {f"{name}.grad": totals[name] for name, _ in sources}


def loss_in(result: Any) -> Tensor:
    loss = result.get(LOSS) if isinstance(result, Mapping) else result
    shape = loss.sizes if isinstance(loss, TracedTensor) else getattr(loss, "shape", ())
    if isinstance(loss, Tensor) and loss.is_floating_point() and all(size == 1 for size in shape):
        return loss
    found = f"{loss.dtype}{list(loss.shape)}" if isinstance(loss, Tensor) else type(result).__name__
    raise ShapeError(f"With backward=True the result should be a floating scalar loss, but is {found}.")


def _argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    if isinstance(fn, OpOverloadPacket):
        fn = getattr(fn, fn.overloads()[0])
    if isinstance(fn, OpOverload):
        names = [argument.name for argument in schema(fn).arguments]
        return [*names, *(f"arg{number}" for number in range(len(names), count))][:count]
    try:
        signature = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn)
    except (TypeError, ValueError):  # most of PyTorch's own functions have none
        return [f"arg{number}" for number in range(count)]
    try:
        given = signature.bind(*range(count)).arguments
    except TypeError as error:
        raise DecompError(f"The {count} example arguments do not fit the function: {error}.") from None
    names = []
    for name, positions in given.items():
        names += [f"{name}{number}" for number in range(len(positions))] if isinstance(positions, tuple) else [name]
    return names


def _example(name: str, tensor: Tensor, *, needs_elements: bool = False) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        raise DecompError(f"{name} is not initialised yet. Call the module once before capturing it.")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedOpError(f"{name} is not a dense tensor.")
    if tensor.is_meta and needs_elements:
        raise DecompError(f"{name} is on the meta device, so it has no elements to store.")
    if isinstance(tensor, TracedTensor):
        return tensor.example
    return torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().cpu()


def _axes_of_each(axes: Any, count: int, name: str) -> Sequence[Any]:
    """An argument that holds several tensors takes one `{axis: name}` for all, or a list with one for each."""
    each = axes if isinstance(axes, list | tuple) else [axes] * count
    if len(each) != count or not all(entry is None or isinstance(entry, Mapping) for entry in each):
        raise ShapeError(f"The dynamic axes of {name} should be None or like {{0: 'B'}}, but are {axes!r}.")
    return each


def declared_shape(name: str, tensor: Tensor, axes: Mapping[int, str] | None) -> Shape:
    shape: list[Size] = list(tensor.shape)
    for axis, size in (axes or {}).items():
        try:
            if not isinstance(size, str):
                raise ShapeError(f"A size's name should be text, but is {size!r}.")
            shape[normalize_axis(axis, tensor.dim())] = symbol(size) if size.isidentifier() else parse_size(size)
        except DecompError as error:
            error.where = f"The dynamic axes of {name}"
            raise
    return tuple(shape)
