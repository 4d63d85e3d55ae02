"""Memory for results. Fresh pages are slow, so a large result's memory is used again once its last view has died."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from primitives.op import Array

_ALIGNMENT = 64
_RECYCLED_FROM_BYTES = 64 * 1024
#: A loop that keeps one result while it computes the next needs two blocks for each output.
_SPARE_BLOCKS = 2


def aligned_block(size: int) -> tuple[Array, int]:
    """Memory, and an address in it from which `size` bytes are free to use."""
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block, -(-block.ctypes.data // _ALIGNMENT) * _ALIGNMENT


class _Lease:
    """The base of a result and of all its views. When they are gone, it hands the memory back."""

    __slots__ = ("__array_interface__", "_block", "_spares")

    def __init__(self, spares: list[tuple[Array, int]], size: int) -> None:
        try:
            block = spares.pop()
        except IndexError:
            block = aligned_block(size)
        self._block, self._spares = block, spares
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (block[1], False)}

    def __del__(self) -> None:
        if hasattr(self, "_spares") and len(self._spares) < _SPARE_BLOCKS:
            self._spares.append(self._block)


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
    """A function that gives an uninitialised array, which nothing else refers to, at each call."""
    size = math.prod(shape) * dtype.itemsize
    if size < _RECYCLED_FROM_BYTES:
        return partial(np.empty, shape, dtype)
    spares: list[tuple[Array, int]] = []
    return lambda: np.asarray(_Lease(spares, size)).view(dtype).reshape(shape)
