"""Running a captured program in eager PyTorch, for `verify` to compare with."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from decomp.foreign.errors import SecondStepDiffers
from decomp.foreign.torch_arrays import to_array, to_tensor
from decomp.foreign.torch_internals import DispatchMode
from decomp.frontends.torch.digests import digest, first_difference
from decomp.frontends.torch.layout import memory_order
from decomp.frontends.torch.recorder import map_arguments
from decomp.frontends.torch.table import written_arguments
from decomp.frontends.torch.tracing import Input, Program, one_run_at_a_time
from decomp.frontends.torch.vector_signs import InOurConvention
from shape_infer.shapes import inverse_order

#: Both steps run the same kernels, so little more than the order of a parallel sum can differ.
_TOLERANCE = 1e-5
_WIDE = (torch.float64, torch.complex128)


@contextmanager
def fused_transformers_disabled() -> Iterator[None]:
    """A trace never takes PyTorch's fast path for inference, which leaves other numbers at padded positions."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def run_in_eager(program: Program, outputs: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Code that may have state is run for two steps on the same arrays, and they have to agree."""
    with one_run_at_a_time, torch.inference_mode(False), torch.enable_grad(), (program.isolated or nullcontext)():
        with fused_transformers_disabled():
            first = _step(program, arrays)
            if program.isolated is not None:
                _expect_again(first, program, arrays)
        return [_as_array(first[name]) for name in outputs]


def run_with_our_signs(*arguments: Any) -> list[NDArray[Any]]:
    """The same for a program with eigenvectors or singular vectors. Capture has warned if their signs matter."""
    with InOurConvention():
        return run_in_eager(*arguments)


def _step(program: Program, arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """Given float64 in place of narrower inputs, the program computes all of its floats in float64."""
    tensors = [_like_the_example(each, arrays[each.name]) for each in program.inputs]
    once_narrow = [x for x, each in zip(tensors, program.inputs) if each.example.dtype not in _WIDE]
    is_widened = any(x.dtype in _WIDE for x in once_narrow)
    with _InFloat64() if is_widened else nullcontext():
        results = program.run(tensors, None)
    return {name: x.detach().clone() if isinstance(x, torch.Tensor) else x for name, x in results.items()}


def _expect_again(first: Mapping[str, Any], program: Program, arrays: Mapping[str, NDArray[Any]]) -> None:
    cause = "The module keeps state in Python, or draws random numbers outside PyTorch, and a graph does neither."
    try:
        second = _step(program, arrays)
    except Exception as error:
        raise SecondStepDiffers(f"In PyTorch a second step on the same inputs raises {error!r}. {cause}") from error
    expected, actual = ({name: digest(result) for name, result in each.items()} for each in (first, second))
    if name := first_difference(expected, actual, _TOLERANCE):
        raise SecondStepDiffers(f"In PyTorch a second step on the same inputs gives another {name}. {cause}")


def _as_array(result: Any) -> NDArray[Any]:
    return to_array(result) if isinstance(result, torch.Tensor) else np.asarray(result)


def _like_the_example(source: Input, array: NDArray[Any]) -> torch.Tensor:
    order = memory_order(source.example)  # a view or as_strided may count on the example's layout
    if source.example.is_complex():
        in_memory = torch.view_as_complex(to_tensor(np.transpose(array, [*order, len(order)])))
    else:
        in_memory = to_tensor(np.transpose(array, order))
    return in_memory.permute(inverse_order(order)).requires_grad_(source.requires_grad)


class _InFloat64(DispatchMode):
    """Widens what the code itself casts, creates or holds in a narrower float."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.is_view or written_arguments(op):
            return op(*args, **(kwargs or {}))
        args, kwargs = map_arguments(_widened, (args, kwargs or {}))
        result = op(*args, **kwargs)
        return _widened(result) if isinstance(result, torch.Tensor) else result


def _widened(argument: Any) -> Any:
    dtype = argument.dtype if isinstance(argument, torch.Tensor) else argument
    if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype.is_complex):
        return argument
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return wide if dtype is argument else argument.to(wide)
