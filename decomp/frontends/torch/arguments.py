"""The example arguments of a capture: which of them are inputs, under what names, and with what dynamic sizes."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind

from decomp.foreign.torch_internals import OpOverload, OpOverloadPacket, schema
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.tracing import Input
from decomp.frontends.torch.trees import flatten_argument, with_tensors
from shape_infer import DecompError, Shape, ShapeError, Size, UnsupportedOpError, normalize_axis, parse_size, symbol
from shape_infer.errors import did_you_mean


class Arguments:
    """`taken` are the names of the module's parameters and buffers, which an argument's inputs have to avoid."""

    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None, dynamic: Any, taken: Collection[str]
    ) -> None:
        self._args, self._kwargs = _checked(args, kwargs)
        names = _positional_names(fn, len(self._args), self._kwargs)
        self._by_name = dict(zip(names, self._args)) | self._kwargs
        tensors = {name: _tensors_in(name, argument) for name, argument in self._by_name.items()}
        axes = _axes_by_path(_dynamic_by_name(dynamic, names, list(self._kwargs)), tensors)
        self.inputs: list[Input] = []
        for name, by_path in tensors.items():
            for path, tensor in by_path.items():
                own_name = f"{name}_{path.removeprefix(name)}" if name in taken else path
                example = example_of(path, tensor)
                shape = declared_shape(path, example, axes.get(path))
                self.inputs.append(Input(own_name, example, shape, tensor.requires_grad))

    def others(self) -> dict[str, Any]:
        """The leaves that are not inputs, by name."""
        leaves = (each for name, argument in self._by_name.items() for each in flatten_argument(name, argument).items())
        return {path: leaf for path, leaf in leaves if not isinstance(leaf, Tensor)}

    def holding(self, tensors: Iterator[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments, with the next of `tensors` for each input."""
        args = [with_tensors(argument, tensors) for argument in self._args]
        return args, {name: with_tensors(argument, tensors) for name, argument in self._kwargs.items()}


def by_position(program: Any, args: Any, kwargs: Any, dynamic: Any) -> tuple[Any, Any]:
    """The examples and the dynamic axes for an `ExportedProgram`, in the order of its inputs."""
    names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    if kwargs:
        args, kwargs = _checked(args, kwargs)
        for name in kwargs:
            _refuse_unknown(name, names, f"kwargs has {name}, which is no input of the program.")
        args = [*args, *(kwargs[name] for name in names if name in kwargs)]
    if _is_by_name(dynamic):
        for name in dynamic:
            _refuse_unknown(name, names, f"dynamic names {name}, which is no input of the program.")
        dynamic = [dynamic.get(name) for name in names]
    return args, dynamic


def _checked(args: Any, kwargs: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    args = [args] if isinstance(args, Tensor) else args
    if not isinstance(args, list | tuple):
        raise DecompError(f"args should be a tuple of example arguments, but is {type(args).__name__}.")
    if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
        raise DecompError(f"kwargs should map argument names to examples, but is {type(kwargs).__name__}.")
    return args, dict(kwargs or {})


def _tensors_in(name: str, argument: Any) -> dict[str, Tensor]:
    return {path: leaf for path, leaf in flatten_argument(name, argument).items() if isinstance(leaf, Tensor)}


def _positional_names(fn: Callable[..., Any], count: int, keywords: Collection[str]) -> list[str]:
    if isinstance(fn, OpOverloadPacket):
        fn = getattr(fn, fn.overloads()[0])
    if isinstance(fn, OpOverload):
        names = [argument.name for argument in schema(fn).arguments]
        return [*names, *(f"arg{number}" for number in range(len(names), count))][:count]
    try:
        signature = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn)
    except (TypeError, ValueError):  # most of PyTorch's own functions have none
        return [f"arg{number}" for number in range(count)]
    if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
        for keyword in keywords:
            _refuse_unknown(keyword, signature.parameters, f"kwargs has {keyword}, which the function does not take.")
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise DecompError(f"The {count + len(keywords)} example arguments do not fit the function: {error}.") from None
    names = []
    for name, positions in signature.bind_partial(*range(count)).arguments.items():
        names += [f"{name}{number}" for number in range(len(positions))] if isinstance(positions, tuple) else [name]
    return names


def _refuse_unknown(name: str, known: Collection[str], problem: str) -> None:
    if name not in known:
        raise DecompError(problem + did_you_mean(name, known, or_list=True))


def _is_by_name(axes: Any) -> bool:
    return isinstance(axes, Mapping) and bool(axes) and all(isinstance(key, str) for key in axes)


def _dynamic_by_name(dynamic: Any, positional: list[str], keywords: list[str]) -> Mapping[str, Any]:
    if dynamic is None or _is_by_name(dynamic) or dynamic == {}:
        return dynamic or {}
    names = positional + keywords
    dynamic = [dynamic] if isinstance(dynamic, Mapping) and len(names) == 1 else dynamic
    if not isinstance(dynamic, list | tuple) or len(dynamic) not in (len(positional), len(names)):
        raise ShapeError(
            f"dynamic should have one {{axis: name}} or None for each of the {len(names)} arguments, "
            "or map their names to those."
        )
    return dict(zip(names, dynamic))


def _axes_by_path(dynamic: Mapping[str, Any], tensors: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Any]:
    """A name that holds several tensors takes one `{axis: name}` for all, a list with one each, or a dict by key."""
    paths = [path for by_path in tensors.values() for path in by_path]
    found: dict[str, Any] = {}
    for name, axes in dynamic.items():
        inside = [path for path in paths if path == name or path.startswith(f"{name}.")]
        if not inside:
            _refuse_unknown(name, [*dict.fromkeys([*tensors, *paths])], f"dynamic names {name}, which is no argument.")
            if axes:
                raise ShapeError(f"dynamic names axes of {name}, which is not a tensor.")
        if _is_by_name(axes) and inside != [name]:
            found |= _axes_by_path({f"{name}.{key}": each for key, each in axes.items()}, tensors)
            continue
        each = axes if isinstance(axes, list | tuple) else [axes] * len(inside)
        if len(each) != len(inside) or not all(entry is None or isinstance(entry, Mapping) for entry in each):
            raise ShapeError(f"The dynamic axes of {name} should be None or like {{0: 'B'}}, but are {axes!r}.")
        found |= zip(inside, each)
    return found


def declared_shape(name: str, tensor: Tensor, axes: Mapping[int, str] | None) -> Shape:
    shape: list[Size] = list(tensor.shape)
    for axis, size in (axes or {}).items():
        try:
            if not isinstance(size, str):
                raise ShapeError(f"A size's name should be text, but is {size!r}.")
            shape[normalize_axis(axis, len(shape))] = symbol(size) if size.isidentifier() else parse_size(size)
        except DecompError as error:
            error.where = f"The dynamic axes of {name}"
            raise
    return tuple(shape)


def example_of(name: str, tensor: Tensor, *, needs_elements: bool = False) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        raise DecompError(f"{name} is not initialised yet. Call the module once before capturing it.")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedOpError(f"{name} is not a dense tensor.")
    if tensor.is_meta and needs_elements:
        raise DecompError(f"{name} is on the meta device, so it has no elements to store.")
    if isinstance(tensor, TracedTensor):
        return tensor.example
    return torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().cpu()
