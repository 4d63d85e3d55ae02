"""The Python state that a function can reach: saving it, seeing what a run changed, and putting it back.

The walk follows attributes, containers, closures, and the classes and globals of the user's own code. It stays out of
libraries' classes and globals, and of objects that other threads may use. Every object keeps its identity.
"""

import functools
import logging
import random
import sys
import threading
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from decomp.foreign.torch_internals import MODULE_TABLES, gradient_hooks
from decomp.frontends.torch.origins import is_library_file
from decomp.frontends.torch.sizes.symbolic import SYMBOLIC
from decomp.frontends.torch.state import holders
from decomp.frontends.torch.state.holders import BorrowedIterator, Holder, Kind, Slot
from decomp.frontends.torch.tensor import TracedTensor

_MOST_OBJECTS = 200_000
#: A larger container is data. Its entries are saved, but not followed.
_MOST_FOLLOWED = 10_000
_MOST_SAVED = 1_000_000
#: How many of libraries' objects are followed in a row.
_DEEPEST_IN_LIBRARIES = 3

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size})
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Event)
#: Their attributes lead to the capture itself.
_TRACED = (TracedTensor, *SYMBOLIC)
_NO_ATTRIBUTES: dict[str, Any] = {}
_CACHE = type(functools.cache(len))
#: What each kind of wrapper keeps outside its `__dict__`.
_WRAPPED: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    type([].append): ("__self__",),
    type([].__len__): ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.partial: ("func", "args", "keywords"),
}


class Snapshot:
    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.holders = [
            holders.of_generator("Python's random", random, random.getstate, random.setstate),
            holders.of_generator("NumPy's random", np.random, np.random.get_state, np.random.set_state),
        ]
        #: Each tensor and its name, by its id.
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        #: The names of autograd's nodes for leaves. Code holds on to one so that its hooks stay alive.
        self.accumulators: list[str] = []
        self.modules: list[nn.Module] = []
        #: These are no changes to speak of: the graph draws from its own seed in their place.
        self.torch_generators: list[tuple[torch.Generator, Tensor]] = []
        self._iterators: list[tuple[str, Iterator[Any]]] = []
        self._seen: dict[int, Any] = {}
        self._queue = deque((name, root, 0) for name, root in roots)
        while self._queue and len(self._seen) < _MOST_OBJECTS:
            name, item, depth = self._queue.popleft()
            if id(item) not in self._seen:
                self._seen[id(item)] = item
                self._visit(name, item, depth)

    def changes(self) -> list[Slot]:
        touched = (holder for holder in self.holders if not holder.is_as_saved())
        return [Slot(holder, key) for holder in touched for key in holder.changed_keys()]

    @contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        try:
            for name, iterator in self._iterators:
                self.replace(iterator, BorrowedIterator(iterator, name))
            yield
        finally:
            for holder in self.holders:
                holder.restore()
            self.rewind_torch_generators()

    def rewind_torch_generators(self) -> None:
        for generator, state in self.torch_generators:
            generator.set_state(state)

    def replace(self, old: Any, new: Any) -> None:
        """Put `new` wherever `old` was held."""
        for holder in self.holders:
            for key in [key for key, value in holder.saved.items() if value is old]:
                Slot(holder, key).set(new)

    def _follow(self, name: str, item: Any, depth: int) -> None:
        if type(item) not in _PLAIN:
            self._queue.append((name, item, depth))

    def _keep(self, holder: Holder, depth: int = 0) -> None:
        self.holders.append(holder)
        for key, value in holder.saved.items() if len(holder.saved) <= _MOST_FOLLOWED else ():
            self._follow(holder.name, key, depth)
            if type(value) not in _PLAIN:
                self._follow(holder.name_of(key), value, depth)

    def _visit(self, name: str, item: Any, depth: int) -> None:
        kind = type(item)  # `isinstance` would believe a proxy's `__class__`, and run its code
        if issubclass(kind, type):
            self._visit_class(item)
        elif issubclass(kind, ModuleType):
            if not _is_library(item):
                self._keep(holders.of_dict(name, vars(item), Kind.ATTRIBUTES))
        elif kind is FunctionType:
            self._visit_function(item, depth)
        else:
            self._visit_contents(name, item, depth)
            self._visit_attributes(name, item, depth)

    def _visit_class(self, kind: type) -> None:
        if not _is_library_class(kind):
            self._keep(holders.of_class(kind))
            for base in kind.__bases__:
                self._follow("", base, 0)

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        code = function.__code__
        for variable, cell in zip(code.co_freevars, function.__closure__ or ()):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                self._keep(holders.of_cell(variable, cell), depth)
        if not is_library_file(code.co_filename):
            self._keep(holders.of_globals("", function.__globals__, _names_in(code)))
            self._keep(holders.of_dict(function.__name__, vars(function), Kind.ATTRIBUTES))
            self._follow(f"the defaults of {function.__name__}", (function.__defaults__, function.__kwdefaults__), 0)

    def _visit_contents(self, name: str, item: Any, depth: int) -> None:
        kind = type(item)
        if issubclass(kind, dict | list | deque | array | bytearray | set | tuple | frozenset):
            self._visit_container(name, item, depth)
        elif issubclass(kind, Tensor):
            self.tensors[id(item)] = name, item
            for hooks in gradient_hooks(item):
                self._follow(f"the hooks of {name}", hooks, depth)
            if isinstance(item, nn.Parameter):
                self.holders += holders.of_requires_grad(name, item), holders.of_hooks(f"the hooks of {name}", item)
        elif issubclass(kind, np.ndarray):
            if item.flags.writeable and not item.dtype.hasobject and 0 < item.size <= _MOST_SAVED:
                self.holders.append(holders.of_array(name, item))
        elif (generator := _generator_holder(name, item)) is not None:
            self.holders.append(generator)
        elif issubclass(kind, threading.local):
            self._keep(holders.of_dict(name, vars(item), Kind.ATTRIBUTES), depth)
        elif kind.__name__ == "AccumulateGrad":
            self.accumulators.append(name)
        elif kind is torch.Generator:
            self.torch_generators.append((item, item.get_state()))
        elif kind is _CACHE and not _is_library(sys.modules.get(item.__module__)):
            self.holders.append(holders.of_cache(name, item))
        elif kind.__module__ in ("builtins", "itertools") and issubclass(kind, Iterator):
            self._iterators.append((name, item))
        for attribute in _WRAPPED.get(kind, ()):
            self._follow(name, getattr(item, attribute), depth)

    def _visit_container(self, name: str, item: Any, depth: int) -> None:
        if isinstance(item, tuple | frozenset):
            for position, part in enumerate(item) if len(item) <= _MOST_FOLLOWED else ():
                self._follow(f"{name}[{position}]", part, depth)
        elif len(item) <= _MOST_SAVED:
            make: Any = holders.of_set if isinstance(item, set) else holders.of_sequence
            self._keep(holders.of_dict(name, item) if isinstance(item, dict) else make(name, item), depth)

    def _visit_attributes(self, name: str, item: Any, depth: int) -> None:
        kind = type(item)
        attributes = _attributes_of(item)
        if issubclass(kind, nn.Module):
            depth = 0
            self.modules.append(item)
            for table in filter(attributes.__contains__, MODULE_TABLES):
                self._seen[id(attributes[table])] = attributes[table]
                if isinstance(attributes[table], dict):
                    self._keep(holders.of_dict(name, attributes[table], Kind.ATTRIBUTES))
                else:  # TorchScript's
                    for key, entry in attributes[table].items():
                        self._follow(f"{name}.{key}", entry, 0)
        elif _is_library_class(kind):
            depth += 1
            if depth > _DEEPEST_IN_LIBRARIES or issubclass(kind, _TRACED) or _is_off_limits(item, attributes):
                return
        if attributes is not _NO_ATTRIBUTES:
            self._keep(holders.of_dict(name, attributes, Kind.ATTRIBUTES), depth)
        if not _is_library_class(kind):
            self._follow("", kind, 0)
            members = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).items())
            if slots := {key: slot for key, slot in members if isinstance(slot, MemberDescriptorType)}:
                self._keep(holders.of_slots(name, item, slots))


def _attributes_of(item: Any) -> dict[str, Any]:
    """A proxy's `__dict__` may be a property that runs code or raises, so that is left alone."""
    kind = type(item)
    if not kind.__dictoffset__ or any(isinstance(vars(base).get("__dict__"), property) for base in kind.__mro__):
        return _NO_ATTRIBUTES
    attributes = object.__getattribute__(item, "__dict__")
    return attributes if isinstance(attributes, dict) else _NO_ATTRIBUTES


def _generator_holder(name: str, item: Any) -> Holder | None:
    kind = type(item)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return holders.of_generator(name, item, item.getstate, item.setstate)
    if issubclass(kind, np.random.RandomState):
        return holders.of_generator(name, item, functools.partial(item.get_state, legacy=False), item.set_state)
    if issubclass(kind, np.random.Generator):
        bits = item.bit_generator
        return holders.of_generator(name, item, lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None


def _is_off_limits(item: Any, attributes: Mapping[str, Any]) -> bool:
    """A library's object with a lock is shared with other threads, and a log's records are not ours to take back."""
    return issubclass(type(item), logging.Logger) or any(issubclass(type(each), _LOCKS) for each in attributes.values())


def _is_library(module: ModuleType | None) -> bool:
    if module is None:
        return False
    file = vars(module).get("__file__")
    return is_library_file(file) if file else module.__name__ != "__main__"


def _is_library_class(kind: type) -> bool:
    return _is_library(sys.modules.get(kind.__module__))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
