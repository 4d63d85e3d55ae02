"""Tensors as NumPy arrays and back, and their dtypes as ours."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from primitives import DType
from shape_infer import UnsupportedOpError

DTYPES = {getattr(torch, dtype.numpy.name): dtype for dtype in DType}


def our_dtype(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise UnsupportedOpError(f"The dtype {dtype} is not one of {', '.join(map(str, DType))}.")
    return DTYPES[dtype]


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The tensor's elements, which the array may share with it."""
    if tensor.dtype is torch.bfloat16:  # NumPy has no bfloat16 of its own, so it crosses as bits
        return tensor.detach().view(torch.int16).numpy(force=True).view(DType.BF16.numpy)
    return tensor.numpy(force=True)


def to_tensor(array: Any) -> torch.Tensor:
    """A new contiguous tensor with the array's elements."""
    given = np.asarray(array)
    return share_as_tensor(np.array(given, given.dtype.newbyteorder("="), order="C"))


def share_as_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == DType.BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
