"""Letting a run use the user's own tensors, and leaving no mark on them.

A lent tensor is still the same Python object, so its type, attributes, hooks and place in a set are as they were. But
what lies under it is swapped: writes, gradients and version counts go to a temporary tensor, which is thrown away.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, redispatch_function

from decomp.foreign.torch_internals import (
    DispatchMode,
    buffer_table,
    contents_replaced,
    modes_disabled,
    parameter_table,
)
from decomp.frontends.torch.autograd_graph import nodes_that_made
from decomp.frontends.torch.recorder import Recorder, written_tensors

#: PyTorch implements these without an op that the recorder would see.
_UNRECORDED_METHODS = {
    getattr(Tensor, name): name
    for name in (
        "tolist", "numpy", "item", "__array__", "__dlpack__", "__bool__", "__float__", "__int__", "__index__",
        "__deepcopy__", "__repr__", "__format__",
    )
}  # fmt: skip
_DIFFERENTIATING = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_DATA: Any = Tensor.data


def can_be_lent(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and not (tensor.is_meta or tensor.retains_grad)


@contextmanager
def lent(
    tensors: Iterable[Tensor], is_copied: Callable[[Tensor], bool], modules: Iterable[nn.Module]
) -> Iterator[None]:
    """A tensor that is not copied still shares its memory with the user's, so it must not be written to."""
    scripted = [module for module in modules if isinstance(module, torch.jit.ScriptModule)]
    tables = [table_of(module) for module in scripted for table_of in (parameter_table, buffer_table)]
    entries = [(table, name, tensor) for table in tables for name, tensor in table.items()]

    def assign_again() -> None:
        """TorchScript holds what lies under a tensor, and not the Python object."""
        for table, name, tensor in entries:
            table[name] = tensor

    with ExitStack() as undo:
        undo.callback(assign_again)
        torch.clear_autocast_cache()  # it refers to parameters in a way that forbids a swap
        for tensor in filter(can_be_lent, tensors):
            contents = tensor.data.cpu()
            if is_copied(tensor) or contents.is_inference():
                contents = contents.clone()
            undo.enter_context(contents_replaced(tensor, contents.requires_grad_(tensor.requires_grad)))
        undo.callback(torch.clear_autocast_cache)
        assign_again()
        yield


def _has_custom_backward(outputs: Tensor | Iterable[Any]) -> bool:
    nodes = nodes_that_made([outputs] if isinstance(outputs, Tensor) else outputs)
    custom = (node for node in nodes if isinstance(node, torch.autograd.function.BackwardCFunction))
    return any(not type(node).__module__.startswith("decomp.") for node in custom)


@contextmanager
def writes_undone(tensors: Iterable[Tensor]) -> Iterator[None]:
    """For tensors that are not expected to be written, and are too large to copy just in case."""
    with ExitStack() as undo, _BackUpBeforeWrites(tensors, undo):
        yield


class _BackUpBeforeWrites(DispatchMode):
    def __init__(self, tensors: Iterable[Tensor], undo: ExitStack) -> None:
        super().__init__()
        self._intact = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in tensors}
        self._undo = undo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for target in written_tensors(op, args, kwargs or {}):
            address = target.untyped_storage().data_ptr() if can_be_lent(target) else None
            if address in self._intact:
                memory = self._intact.pop(address)
                self._undo.callback(memory.copy_, memory.clone())
        return op(*args, **(kwargs or {}))


class RecordLentTensors(TorchFunctionMode):
    """Hands to a lent tensor's traced stand-in the calls that would read or replace its memory unseen."""

    def __init__(self, recorder: Recorder, lent_ids: Container[int]) -> None:
        super().__init__()
        self._recorder, self._lent_ids = recorder, lent_ids
        #: Whether the code hooked a gradient, or differentiated through a function with a backward of its own.
        self.saw_a_custom_gradient = False

    @contextmanager
    def active(self) -> Iterator[Self]:
        """No mode sees `nn.Parameter(x)`, which cannot wrap an ordinary tensor while ops give traced ones."""
        make: Any = nn.Parameter.__new__

        def make_traced(kind: Any, data: Any = None, requires_grad: bool = True) -> Any:
            return make(kind, self._traced(data), requires_grad)

        nn.Parameter.__new__ = staticmethod(make_traced)  # type: ignore[assignment]
        try:
            with self:
                yield self
        finally:
            nn.Parameter.__new__ = staticmethod(make)  # type: ignore[method-assign]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.saw_a_custom_gradient |= function is Tensor.register_hook
        if function in _DIFFERENTIATING:
            self.saw_a_custom_gradient |= _has_custom_backward(args[0])
            with self:  # hooks and recomputed layers are the user's code too
                return redispatch_function(function, types, args, kwargs)
        if args and id(args[0]) in self._lent_ids:
            if function in _UNRECORDED_METHODS:
                return getattr(self._traced(args[0]), _UNRECORDED_METHODS[function])(*args[1:], **kwargs)
            if function == _DATA.__get__:
                return self._traced(args[0]).data
            if function == _DATA.__set__:
                self._traced(args[0]).data = args[1]
                return self._follow_shape(args[0])
            result = function(*args, **kwargs)
            if getattr(function, "__name__", "").endswith("_") and id(args[0]) in self._recorder.adopted:
                self._follow_shape(args[0])
            return result
        return function(*args, **kwargs)

    def _follow_shape(self, tensor: Tensor) -> None:
        """After `resize_`, say, give a lent tensor the shape of its stand-in. It can only have a static one."""
        stand_in = self._recorder.adopted[id(tensor)][1]
        if not stand_in.written_at:
            return
        if not all(type(size) is int for size in stand_in.sizes):
            problem = "It gives a dynamic size to a tensor that outlives the call. Make a new tensor."
            self._recorder.refuse("Tensor.data", problem)
            raise self._recorder.failures.error()
        if stand_in.sizes != tuple(tensor.shape):
            with modes_disabled():
                tensor.data = torch.zeros_like(stand_in.example)

    def _traced(self, tensor: Tensor) -> Any:
        return self._recorder.adopt(tensor) if id(tensor) in self._lent_ids else tensor
