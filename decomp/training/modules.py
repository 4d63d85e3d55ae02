"""Copying trained values back into the user's own model."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from decomp.support.extras import is_instance
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError
from shape_infer.errors import listed


class _Slot(NamedTuple):
    """A parameter or a buffer."""

    shape: tuple[int, ...]
    assign: Callable[[Array], None]


def copy_into_module(module: Any, state: Mapping[str, Array], trained: Collection[str]) -> None:
    """Each of `trained` has to be in the module. The rest of the state is copied where the module has its name."""
    if is_instance(module, "torch.nn", "Module"):
        slots = _torch_slots(module)
    elif is_instance(module, "paddle.nn", "Layer"):
        slots = _paddle_slots(module)
    else:
        raise DecompError(f"copy_to needs a torch.nn.Module or a paddle.nn.Layer, but got {type(module).__name__}.")
    if missing := [name for name in state if name in trained and name not in slots]:
        raise DecompError(
            f"The module has no {listed(missing)}. Pass the module that was captured, and not one inside or around it. "
            "Nothing was copied."
        )
    copied = {name: array for name, array in state.items() if name in slots}
    for name, array in copied.items():
        if slots[name].shape != array.shape:
            shapes = f"{list(slots[name].shape)} in the module, but {list(array.shape)} in the trainer"
            raise ShapeError(f"{name} has the shape {shapes}. Nothing was copied.")
    for name, array in copied.items():
        slots[name].assign(array)


def _torch_slots(module: Any) -> dict[str, _Slot]:
    import torch

    from decomp.foreign.torch_arrays import packed, share_as_tensor

    def slot(tensor: Any) -> _Slot:
        def assign(array: Array) -> None:
            given = share_as_tensor(array)
            tensor.detach().copy_(torch.view_as_complex(given.contiguous()) if tensor.is_complex() else given)

        return _Slot(tuple(packed(tensor.detach()).shape), assign)

    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    return {name: slot(tensor) for name, tensor in named}


def _paddle_slots(layer: Any) -> dict[str, _Slot]:
    """A program knows each tensor by a name of its own, such as `linear_0.w_0`."""
    return {each.name: _Slot(tuple(each.shape), each.set_value) for each in [*layer.parameters(), *layer.buffers()]}
