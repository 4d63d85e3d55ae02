"""Memory for results. Fresh pages are slow, so a large result's memory is used again once its last view has died."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from decomp.codegen.headers import ALIGNMENT
from decomp.runtime.machine import expect_memory
from primitives.ir.types import Array

_RECYCLED_FROM_BYTES = 64 * 1024
#: A loop that keeps one result while it computes the next needs two blocks for each output.
_SPARE_BLOCKS = 2


class Block(NamedTuple):
    """`size` bytes at an aligned `address`, which last as long as `owner`."""

    owner: Array
    address: int
    size: int

    @staticmethod
    def of(size: int) -> "Block":
        expect_memory(size)
        owner = np.empty(size + ALIGNMENT, np.uint8)
        start = owner.ctypes.data
        padding = -start % ALIGNMENT
        return Block(owner, start + padding, size)


class _Lease:
    """The base of a result and of all its views. When they are gone, it hands the memory back."""

    __slots__ = ("__array_interface__", "_block", "_spares")

    def __init__(self, block: Block, size: int, spares: list[Block]) -> None:
        self._block, self._spares = block, spares
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (block.address, False)}

    def __del__(self) -> None:
        if len(self._spares) < _SPARE_BLOCKS:
            self._spares.append(self._block)


class OutputMemory:
    """For one output of a graph, at all its sizes."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._spares: list[Block] = []

    def allocator(self, shape: tuple[int, ...]) -> Callable[[], Array]:
        """A function that gives an uninitialised array, which nothing else refers to, at each call."""
        size = self.bytes_for(shape)
        if size < _RECYCLED_FROM_BYTES:
            return partial(np.empty, shape, self._dtype)
        return partial(self._lend, shape, size)

    def bytes_for(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * self._dtype.itemsize

    def _lend(self, shape: tuple[int, ...], size: int) -> Array:
        lease = _Lease(self._spare(size) or Block.of(size), size, self._spares)
        return np.asarray(lease).view(self._dtype).reshape(shape)

    def _spare(self, size: int) -> Block | None:
        """One that does not fit is freed. Another thread may take the last one at any moment."""
        try:
            block = self._spares.pop()
        except IndexError:
            return None
        return block if size <= block.size <= 2 * size else None
