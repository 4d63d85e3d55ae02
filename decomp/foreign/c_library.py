"""Building an exported C file and calling it, knowing only what the two files say."""

import ctypes
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from decomp.runtime.machine import expect_memory
from decomp.runtime.native.toolchain import Toolchain
from primitives import TensorType
from primitives.ir.types import Array
from shape_infer import Binder, DecompError, FormatError, ShapeError

_HEADER = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_LIBRARY_NAME = re.compile(r"^} (\w+)_status;$", re.MULTILINE)


class _Description(ctypes.Structure):
    """As the header's `_array`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("rank", ctypes.c_int),
        ("element_bytes", ctypes.c_int),
        ("stored", ctypes.c_void_p),
        ("stored_shape", ctypes.POINTER(ctypes.c_int64)),
    )


class ExportedLibrary:
    def __init__(self, file: Path) -> None:
        source = file.read_text("utf-8", "surrogateescape")
        included = _HEADER.search(source)
        header = file.with_name(included[1]).read_text("utf-8") if included else ""
        named = _LIBRARY_NAME.search(header)
        if included is None or named is None:
            raise FormatError(f"Cannot run {file}: it was not written by decomp.export.")
        self._name = named[1]
        self._library = Toolchain.find().load([source.replace(included[0], header, 1)])
        self._function("status_text").restype = ctypes.c_char_p
        self._dim_names = [_text(name) for name in takewhile(bool, self._list("dim_names", ctypes.c_char_p))]
        inputs, outputs = (self._descriptions(side) for side in ("inputs", "outputs"))
        self._input_types = {_text(each.name): TensorType.of(_text(each.type)) for each in inputs}
        self._stored = {_text(each.name): each for each in inputs if each.stored}
        self._stored_shapes = {name: each.stored_shape[: each.rank] for name, each in self._stored.items()}
        self.output_names = [_text(each.name) for each in outputs]
        self._output_types = [TensorType.of(_text(each.type)) for each in outputs]

    @cached_property
    def _binder(self) -> Binder:
        return Binder({name: type.shape for name, type in self._input_types.items()})

    @property
    def static_sizes(self) -> dict[str, list[int | None]]:
        """Of each input that has no stored value; None for a dynamic size."""
        shapes = {name: type.shape for name, type in self._input_types.items() if name not in self._stored_shapes}
        return {name: [size if isinstance(size, int) else None for size in shapes[name]] for name in shapes}

    @property
    def stored(self) -> dict[str, Array]:
        """Copies of the values that the file holds for its inputs."""
        arrays = {}
        for name, shape in self._stored_shapes.items():
            data = ctypes.string_at(self._stored[name].stored, math.prod(shape) * self._stored[name].element_bytes)
            arrays[name] = np.frombuffer(data, self._input_types[name].dtype.numpy).reshape(shape)
        return arrays

    def run(self, arrays: Mapping[str, Array], sizes: Mapping[str, int] | None = None) -> list[Array]:
        """From dense arrays by name. Inputs with stored values may be left out. Any `sizes` have to fit them."""
        self._check(arrays)
        if sizes is None:
            sizes = self._binder.bind(self._stored_shapes | {name: array.shape for name, array in arrays.items()})
        dims = [ctypes.c_int64(sizes[name]) for name in self._dim_names]
        workspace_bytes = ctypes.c_size_t()
        self._call("workspace_bytes", *dims, ctypes.byref(workspace_bytes))
        outputs = []
        for position, type in enumerate(self._output_types):
            shape = (ctypes.c_int64 * type.ndim)()
            self._call("output_shape", *dims, position, shape, None)
            outputs.append(np.empty(tuple(shape), type.dtype.numpy))
        expect_memory(workspace_bytes.value + sum(output.nbytes for output in outputs))
        workspace = np.empty(workspace_bytes.value, np.uint8)
        inputs = _addresses([arrays.get(name) for name in self._input_types])
        self._call("run_arrays", *dims, inputs, _addresses(outputs), workspace.ctypes, workspace_bytes)
        return outputs

    def _check(self, arrays: Mapping[str, Array]) -> None:
        if not self._input_types.keys() - self._stored_shapes <= arrays.keys() <= self._input_types.keys():
            raise DecompError(f"The C file takes {', '.join(self._input_types)}, but got {', '.join(arrays)}.")
        for name, array in arrays.items():
            if array.dtype != (type := self._input_types[name]).dtype.numpy:
                raise ShapeError(f"Input {name} of the C file should be {type}, but has dtype {array.dtype}.")

    def _function(self, suffix: str) -> Any:
        return getattr(self._library, f"{self._name}_{suffix}")

    def _call(self, suffix: str, *arguments: object) -> None:
        if status := self._function(suffix)(*arguments):
            raise ShapeError(f"{self._name}_{suffix} failed: {_text(self._function('status_text')(status))}.")

    def _list(self, suffix: str, element: Any) -> Iterator[Any]:
        """The elements of a C array, with no end."""
        return map(ctypes.pointer(element.in_dll(self._library, f"{self._name}_{suffix}")).__getitem__, count())

    def _descriptions(self, suffix: str) -> list[_Description]:
        return list(takewhile(lambda each: each.name is not None, self._list(suffix, _Description)))


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="surrogatepass")


def _addresses(arrays: Sequence[Array | None]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(None if array is None else array.ctypes.data for array in arrays))
