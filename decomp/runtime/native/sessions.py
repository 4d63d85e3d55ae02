"""What one call at a time works in: an arena, the last plan, and the sizes that were read."""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from decomp.runtime.machine import available_bytes, expect_memory
from decomp.runtime.native.outputs import Block
from primitives.ir.types import Array

#: An arena that is too large is kept for later calls, unless it wastes both this much and three quarters of itself.
_TOLERATED_WASTE_BYTES = 256 * 2**20


class Fault(IntEnum):
    """As `pd_fault_kind`."""

    NONE = 0
    INDEX = 1
    SIZE = 2
    REQUIREMENT = 3
    MEMORY = 4


class SessionFields(ctypes.Structure):
    """As `pd_session`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("program", "plan", "arena", "externals", "named")),
        *((name, ctypes.c_void_p) for name in ("numbers", "expected", "array_type")),
        *((name, ctypes.c_int64) for name in ("tuple_header_bytes", "threads", "input_count")),
        *((name, ctypes.c_int64) for name in ("arena_bytes", "used_bytes", "fault", "site", "index", "limit")),
        ("error", ctypes.c_void_p * 3),
    )


class Plan(NamedTuple):
    """What follows from the inputs' shapes."""

    words: ctypes.Array[ctypes.c_int64]
    named: Sequence[int]
    expected: ctypes.Array[ctypes.c_ssize_t]
    #: What a run starts with. A branch, or a size that is read, may ask for more.
    arena_bytes: int
    output_bytes: int
    allocators: Sequence[Callable[[], Array]]


def tolerated_bytes(needed: int) -> int:
    return max(4 * needed, needed + _TOLERATED_WASTE_BYTES)


class Session:
    """It is kept from call to call. One in which a method fails is of no more use."""

    def __init__(self, fields: SessionFields, external_count: int, size_count: int) -> None:
        self.fields, self.address = fields, ctypes.byref(fields)
        self.plan: Plan | None = None
        self.allocators: Sequence[Callable[[], Array]] = ()
        self.externals = (ctypes.c_void_p * external_count)()
        self.named = (ctypes.c_int64 * size_count)()
        self._arena: Block | None = None
        fields.externals, fields.named = ctypes.addressof(self.externals), ctypes.addressof(self.named)

    def raise_interruption(self) -> None:
        """Raise what a signal handler did while C was running: ctypes raises the error that such a call leaves set."""
        ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, self.fields.error))

    def adopt(self, plan: Plan) -> None:
        self.plan, self.allocators = plan, plan.allocators
        if self._arena is None or self._arena.size < plan.arena_bytes or self._is_wasteful():
            self._replace_arena(plan.arena_bytes)
        else:
            expect_memory(plan.output_bytes)
        self.fields.plan, self.fields.expected = ctypes.addressof(plan.words), ctypes.addressof(plan.expected)
        self.named[: len(plan.named)] = list(plan.named)

    def grow(self, needed: int) -> None:
        """The run then starts again. With room to spare each time, it does so only a few times."""
        assert self.plan is not None
        self._arena = None
        self._replace_arena(max(needed, int(min(2 * needed, (available_bytes() - self.plan.output_bytes) / 2))))

    def trim(self) -> None:
        """Give back what an earlier run asked for, if the last one used little of it."""
        assert self.plan is not None
        if self._is_wasteful():
            self._replace_arena(max(self.plan.arena_bytes, self.fields.used_bytes))

    def view(self, external: int, size: int) -> Array:
        """The bytes of an output that a run has left in the arena."""
        address = self.externals[external]
        assert self._arena is not None and address is not None
        start = address - self._arena.owner.ctypes.data
        return self._arena.owner[start : start + size]

    def _is_wasteful(self) -> bool:
        assert self.plan is not None
        return bool(self.fields.arena_bytes > tolerated_bytes(max(self.plan.arena_bytes, self.fields.used_bytes)))

    def _replace_arena(self, size: int) -> None:
        assert self.plan is not None
        self._arena = None
        expect_memory(self.plan.output_bytes + size)
        self._arena = Block.of(size)
        self.fields.arena, self.fields.arena_bytes = self._arena.address, size
