"""`from_torch`: a function or a module, and its example arguments, as a program to trace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from decomp.foreign.torch_internals import uncompiled
from decomp.frontends.torch.arguments import Arguments, example_of
from decomp.frontends.torch.finishing import LOSS, build_graph
from decomp.frontends.torch.modules import current_buffer, substituted
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.tracing import Input, Program
from decomp.frontends.torch.trees import kept_results, name_results
from primitives import Graph
from shape_infer import DecompError, ShapeError


def capture(fn: Callable[..., Any], args: Any, dynamic: Any, backward: bool, kwargs: Any, outputs: Any) -> Graph:
    if not callable(fn):
        raise DecompError(f"from_torch takes a function, a module or an ExportedProgram, but got {type(fn).__name__}.")
    fn = uncompiled(fn)
    owner = getattr(fn, "__self__", fn)
    module = owner if isinstance(owner, nn.Module) else nn.Module()
    parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())
    arguments = Arguments(fn, args, kwargs, dynamic, parameters | buffers)
    inputs = list(arguments.inputs)
    if backward and module is not owner and not any(each.requires_grad for each in inputs):
        inputs = [each._replace(requires_grad=each.example.is_floating_point()) for each in inputs]
    trained = [name for name, tensor in parameters.items() if tensor.requires_grad]
    if module is not owner:
        trained = [each.name for each in inputs if each.requires_grad]
    for name, tensor in (parameters | buffers).items():
        example = example_of(name, tensor, needs_elements=True)
        shape = tuple(example.shape)
        inputs.append(Input(name, example, shape, tensor.requires_grad, stored=True, frozen=name not in trained))

    modes = [(submodule, submodule.training) for submodule in module.modules()]
    names = [each.name for each in inputs]
    call = _Call(
        fn, module, modes, arguments, outputs, names, parameters | buffers, list(buffers), trained if backward else None
    )
    return build_graph(Program(inputs, call.run, module), is_training_step=backward)


@dataclass(frozen=True)
class _Call:
    fn: Callable[..., Any]
    module: nn.Module
    #: Which submodules were in training mode, since the user may switch them before the graph is verified.
    modes: list[tuple[nn.Module, bool]]
    arguments: Arguments
    kept: Sequence[str]
    input_names: list[str]
    state: dict[str, Tensor]
    buffer_names: list[str]
    #: The inputs to differentiate for, in a training step.
    trained: list[str] | None

    def run(self, tensors: list[Tensor], recorder: Recorder | None) -> dict[str, Any]:
        inputs = dict(zip(self.input_names, tensors))
        args, kwargs = self.arguments.holding(iter(tensors))
        if recorder is not None:
            recorder.adopted |= {id(original): (original, inputs[name]) for name, original in self.state.items()}  # type: ignore[misc]
        with substituted(self.module, {id(original): inputs[name] for name, original in self.state.items()}):
            for submodule, training in self.modes:
                submodule.training = training
            result = self.fn(*args, **kwargs)
            kept = kept_results(result, self.kept)
            if self.trained is None:
                return name_results(result)
            loss = loss_in(result)
            # A module may reach a parameter through a reference of its own, such as a list, and not its substitute.
            originals = [(name, self.state[name]) for name in self.trained if name in self.state and recorder]
            grads = gradients(loss, [*((name, inputs[name]) for name in self.trained), *originals])
            buffers = {f"{name}.new": current_buffer(self.module, name) for name in self.buffer_names}
        return name_results({LOSS: loss.reshape(()), **grads, **buffers}) | kept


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
