"""Reading a pickled dict of arrays without unpickling it: nothing that the file names is imported or called."""

import pickletools
from dataclasses import dataclass
from typing import Any

import numpy as np

from primitives.ir.types import Array

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
#: All that a pickle of arrays refers to, under the module names of NumPy 1 and 2.
_HARMLESS = {"numpy ndarray", "numpy dtype", "_codecs encode", "builtins tuple", "__builtin__ tuple"} | {
    f"numpy.{core}.{name}"
    for core in ("core", "_core")
    for name in ("multiarray _reconstruct", "multiarray scalar", "numeric _frombuffer")
}
_ORDERED_DICT = "collections OrderedDict"
#: In a layer's saved `state_dict`, this entry maps each key to the parameter's name in a program.
_NAME_TABLE = "StructuredToParameterName@@"
_DTYPES = {"b1", "i1", "u1", "i2", "u2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"}


@dataclass(eq=False, repr=False)
class _Construction:
    """What unpickling would have called."""

    function: str
    arguments: tuple[Any, ...]
    state: Any = None


def pickled_arrays(data: bytes) -> dict[str, Array]:
    """The arrays among the entries of a pickled dict. Anything else in the pickle is a ValueError."""
    entries = _Machine().run(data)
    if not isinstance(entries, dict):
        raise ValueError("it does not hold a dict")
    names = entries.get(_NAME_TABLE, {})
    arrays = ((names.get(name, name), _array(entry)) for name, entry in entries.items())
    return {name: array for name, array in arrays if array is not None}


class _Machine:
    """The part of pickle's stack machine that arrays need."""

    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def run(self, data: bytes) -> Any:
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name not in ("PROTO", "FRAME", "STOP"):
                self._execute(opcode.name, argument)
        return self._stack.pop()

    def _execute(self, name: str, argument: Any) -> None:
        stack = self._stack
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif name in _TUPLES or name == "TUPLE":
            stack.append(self._take(_TUPLES.get(name)))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in ("APPEND", "APPENDS"):
            items = self._take(1 if name == "APPEND" else None)
            list.extend(stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(2 if name == "SETITEM" else None)
            dict.update(stack[-1], zip(map(str.__str__, items[::2]), items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_harmless(argument or " ".join(self._take(2))))
        elif name == "REDUCE":
            function, arguments = self._take(2)
            stack.append(
                {} if function == _ORDERED_DICT else _Construction(_harmless(str.__str__(function)), arguments)
            )
        elif name == "BUILD":
            stack[-1].state = stack.pop()
        else:
            raise ValueError(f"it has the pickle instruction {name}, which arrays do not need")

    def _take(self, count: int | None) -> tuple[Any, ...]:
        """The top `count` items, or those above the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        taken = tuple(self._stack[start:])
        del self._stack[start:]
        return taken


def _harmless(name: str) -> str:
    if name not in _HARMLESS and name != _ORDERED_DICT:
        raise ValueError(f"it refers to {name.replace(' ', '.'):.80}, and only arrays are read from a pickle")
    return name


def _array(entry: Any) -> Array | None:
    if not isinstance(entry, _Construction):
        return None
    if entry.function.endswith("_reconstruct"):
        _, shape, dtype, is_fortran, data = entry.state
    elif entry.function.endswith("_frombuffer"):
        data, dtype, shape, order = entry.arguments
        is_fortran = order == "F"
    else:
        return None
    if isinstance(data, _Construction):  # protocol 2 writes bytes as text
        data = data.arguments[0].encode("latin1")
    code, byte_order = str.__str__(dtype.arguments[0]), dtype.state[1]
    if code not in _DTYPES:
        raise ValueError(f"it has an array of dtype {code:.20}")
    flat = np.frombuffer(data, np.dtype(code).newbyteorder(byte_order))
    return flat.reshape(shape, order="F" if is_fortran else "C")
