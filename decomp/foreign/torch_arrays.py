"""Tensors as NumPy arrays and back, and their dtypes as ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from primitives import DType, TensorType
from shape_infer import Size, UnsupportedOpError

DTYPES = {getattr(torch, dtype.numpy.name): dtype for dtype in DType}


def our_dtype(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise UnsupportedOpError(f"The dtype {dtype} is not one of {', '.join(map(str, DType))}.")
    return DTYPES[dtype]


def part_dtype(dtype: torch.dtype) -> DType:
    """Our dtype for a real one, or for each part of a complex one."""
    return our_dtype(dtype.to_real())


def packed_type(dtype: torch.dtype, shape: Sequence[Size]) -> TensorType:
    """The type of a tensor in a graph, where a complex one has a last axis for its two parts."""
    return TensorType(part_dtype(dtype), (*shape, 2) if dtype.is_complex else tuple(shape))


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor as a real one with a last axis for its two parts. A real one stays as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The `packed` tensor's elements, which the array may share with it."""
    if tensor.dtype is torch.bfloat16:  # NumPy has no bfloat16 of its own, so it crosses as bits
        return tensor.detach().view(torch.int16).numpy(force=True).view(DType.BF16.numpy)
    return packed(tensor).numpy(force=True)


def to_tensor(array: Any) -> torch.Tensor:
    """A new contiguous tensor with the array's elements."""
    given = np.asarray(array)
    return share_as_tensor(np.array(given, given.dtype.newbyteorder("="), order="C"))


def share_as_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == DType.BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
