"""Each kind of mutable Python object, as a dict of entries that can be read and written back."""

import copy
import itertools
import operator
import pickle
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from types import CellType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from decomp.foreign.torch_internals import gradient_hooks
from decomp.frontends.torch.origins import calling_line
from shape_infer import UnsupportedOpError

Entries = dict[Any, Any]
#: The key of the only entry of something that is saved as a whole.
WHOLE = ""
ABSENT = object()
#: The iterators whose copy shares nothing with them that `next` changes.
_COPYABLE: tuple[type, ...] = (itertools.count, itertools.repeat, type(iter([])), type(iter(())), type(iter(range(0))))


class Kind(Enum):
    ATTRIBUTES = auto()
    MAPPING = auto()
    SEQUENCE = auto()
    SET = auto()
    GENERATOR = auto()
    OTHER = auto()


@dataclass(eq=False)
class Holder:
    name: str
    kind: Kind
    owner: Any
    read: Callable[[], Entries]
    write: Callable[[Entries], object]
    saved: Entries = field(init=False)

    def __post_init__(self) -> None:
        self.saved = self.read()

    def name_of(self, key: Any) -> str:
        if self.kind is Kind.ATTRIBUTES:
            return f"{self.name}.{key}" if self.name else str(key)
        is_subscript = self.kind in (Kind.MAPPING, Kind.SEQUENCE) and isinstance(key, str | int)
        return f"{self.name}[{key!r}]" if is_subscript else self.name

    def is_as_saved(self) -> bool:
        now = self.read()
        has_same_keys = self.kind is Kind.SEQUENCE or all(map(operator.is_, now, self.saved))
        return (
            len(now) == len(self.saved) and has_same_keys and all(map(operator.is_, now.values(), self.saved.values()))
        )

    def changed_keys(self) -> list[Any]:
        now, saved = self.read(), self.saved
        return [key for key in saved | now if not _is_same(saved.get(key, ABSENT), now.get(key, ABSENT))]

    def restore(self) -> None:
        if not self.is_as_saved() and (self.kind is not Kind.OTHER or self.changed_keys()):
            self.write(self.saved)


class Slot(NamedTuple):
    """One entry of a holder."""

    holder: Holder
    key: Any

    @property
    def name(self) -> str:
        is_one_of_many = self.holder.kind is Kind.SEQUENCE and len(self.holder.saved) != 1
        return self.holder.name if is_one_of_many or self._is_new_item else self.holder.name_of(self.key)

    @property
    def _is_new_item(self) -> bool:
        """Another run may add it under another key, as it does a hook."""
        return self.holder.kind is not Kind.ATTRIBUTES and self.key not in self.holder.saved

    def get(self) -> Any:
        return self.holder.read().get(self.key, ABSENT)

    def set(self, value: Any) -> None:
        entries = self.holder.read() | {self.key: value}
        self.holder.write({key: entry for key, entry in entries.items() if entry is not ABSENT})

    def has_changed(self) -> bool:
        if self._is_new_item:
            return not self.holder.is_as_saved()
        return not _is_same(self.holder.saved.get(self.key, ABSENT), self.get())

    def undo(self) -> None:
        if self._is_new_item:
            self.holder.restore()
            return
        saved = self.holder.saved.get(self.key, ABSENT)
        self.set(BorrowedIterator(saved, self.name) if isinstance(self.get(), BorrowedIterator) else saved)


def _is_same(before: Any, now: Any) -> bool:
    if isinstance(now, BorrowedIterator):
        return now.original is before and now.advanced is None
    return before is now or (type(before) is type(now) and type(now) in (int, float, str, bytes) and before == now)


class BorrowedIterator:
    """Takes the place of one of Python's own iterators, since those cannot be rewound."""

    def __init__(self, original: Iterator[Any], name: str) -> None:
        self.original, self._name = original, name
        self.advanced: Iterator[Any] | None = None
        self.last: Any = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.advanced is None and isinstance(self.original, _COPYABLE):
            with suppress(TypeError):  # newer Pythons copy fewer of them
                self.advanced = copy.copy(self.original)
        if self.advanced is None:
            error = UnsupportedOpError(
                f"The code advances the iterator {self._name}, which a graph cannot do and capture cannot undo. "
                "Advance it outside, and pass what it gives as an argument."
            )
            error.where = calling_line()
            raise error
        self.last = next(self.advanced)
        return self.last

    def send(self, value: Any) -> Any:
        return next(self)


def of_dict(name: str, entries: Entries, kind: Kind = Kind.MAPPING) -> Holder:
    """A subclass's own methods are passed by: `Counter.update` adds, and some refuse any change."""
    base: Any = OrderedDict if isinstance(entries, OrderedDict) else dict

    def write(new: Entries) -> None:
        base.clear(entries)
        for key, value in new.items():
            base.__setitem__(entries, key, value)

    return Holder(name, kind, entries, lambda: dict(base.items(entries)), write)


def of_sequence(name: str, items: Any) -> Holder:
    def write(new: Entries) -> None:
        while items:  # an `array` has no `clear`
            items.pop()
        items.extend(new.values())

    return Holder(name, Kind.SEQUENCE, items, lambda: dict(enumerate(items)), write)


def of_set(name: str, items: set[Any]) -> Holder:
    def write(new: Entries) -> None:
        items.clear()
        items.update(new)

    return Holder(name, Kind.SET, items, lambda: dict.fromkeys(items), write)


def of_names(name: str, owner: Any, read: Callable[[], Entries], put: Any, remove: Any) -> Holder:
    """Only the entries that differ are written, as others may be read-only or in use by another thread."""

    def write(new: Entries) -> None:
        now = read()
        for key in now.keys() - new.keys():
            remove(key)
        for key, value in new.items():
            if now.get(key, ABSENT) is not value:
                put(key, value)

    return Holder(name, Kind.ATTRIBUTES, owner, read, write)


def of_globals(name: str, namespace: Entries, names: Collection[str]) -> Holder:
    def read() -> Entries:
        return {key: namespace[key] for key in names if key in namespace}

    return of_names(name, namespace, read, namespace.__setitem__, namespace.pop)


def of_class(kind: type) -> Holder:
    put, remove = partial(type.__setattr__, kind), partial(type.__delattr__, kind)
    return of_names(kind.__name__, kind, lambda: dict(vars(kind)), put, remove)


def of_slots(name: str, owner: Any, slots: Entries) -> Holder:
    """`slots` are the descriptors that `__slots__` made, by name."""

    def read() -> Entries:
        entries = {}
        for key, slot in slots.items():
            with suppress(AttributeError):
                entries[key] = slot.__get__(owner)
        return entries

    return of_names(name, owner, read, partial(object.__setattr__, owner), partial(object.__delattr__, owner))


def of_cell(variable: str, cell: CellType) -> Holder:
    def read() -> Entries:
        try:
            return {variable: cell.cell_contents}
        except ValueError:  # it is not assigned yet
            return {}

    def put(_: str, value: Any) -> None:
        cell.cell_contents = value

    return of_names("", cell, read, put, lambda _: delattr(cell, "cell_contents"))


def _whole(name: str, kind: Kind, owner: Any, get: Callable[[], Any], put: Callable[[Any], object]) -> Holder:
    return Holder(name, kind, owner, lambda: {WHOLE: get()}, lambda entries: put(entries[WHOLE]))


def of_generator(name: str, owner: Any, get_state: Callable[[], Any], set_state: Callable[[Any], object]) -> Holder:
    def put(state: bytes) -> None:
        set_state(pickle.loads(state))

    return _whole(name, Kind.GENERATOR, owner, lambda: pickle.dumps(get_state()), put)


def of_array(name: str, array: NDArray[Any]) -> Holder:
    """An array with one element is read as a number, since it may be a counter."""
    if array.size == 1 and array.dtype.kind in "iuf":
        return _whole(name, Kind.OTHER, array, array.item, array.fill)

    def put(elements: bytes) -> None:
        array[...] = np.frombuffer(elements, array.dtype).reshape(array.shape)

    return _whole(name, Kind.OTHER, array, array.tobytes, put)


def of_elements(name: str, tensor: Tensor) -> Holder:
    """As `of_array`, for a tensor."""
    if tensor.numel() == 1:
        return _whole(name, Kind.OTHER, tensor, tensor.item, lambda number: tensor.data.fill_(number))

    def get() -> bytes:
        return tensor.detach().cpu().contiguous().view(torch.uint8).numpy().tobytes()

    def put(elements: bytes) -> None:
        tensor.data.copy_(torch.frombuffer(bytearray(elements), dtype=tensor.dtype).view(tensor.shape))

    return _whole(name, Kind.OTHER, tensor, get, put)


def of_requires_grad(name: str, tensor: Tensor) -> Holder:
    return _whole(f"{name}.requires_grad", Kind.OTHER, tensor, lambda: tensor.requires_grad, tensor.requires_grad_)


def of_hooks(name: str, tensor: Tensor) -> Holder:
    """Which kinds of hook it has. A tensor that is lent gets those back when it is returned."""
    return _whole(name, Kind.OTHER, tensor, lambda: gradient_hooks(tensor).count(None), lambda _: None)


def of_cache(name: str, function: Any) -> Holder:
    """One of `functools`, which can only be emptied."""
    size = function.cache_info
    return _whole(
        f"the cache of {name}", Kind.OTHER, function, lambda: size().currsize, lambda _: function.cache_clear()
    )
