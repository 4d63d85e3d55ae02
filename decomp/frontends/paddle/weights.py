"""The files beside a Paddle program that hold its parameters."""

import io
import math
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from decomp.frontends.common.importer import well_formed
from decomp.frontends.paddle.pickles import pickled_arrays
from decomp.frontends.paddle.pir import PirFile
from decomp.support.paths import companion_file, read_bytes
from primitives.ir.types import Array
from shape_infer import FormatError

#: `VarType` codes. bf16, code 22, is held as its bits, as in a pickle.
_DTYPES = {0: "?", 1: "<i2", 2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8", 20: "u1", 21: "i1", 22: "<u2"}
_DTYPES |= {23: "<c8", 24: "<c16"}
#: The protobuf tags of a `TensorDesc`'s fields.
_DTYPE_TAG, _DIM_TAG = 0x08, 0x10


def read_weights(program: PirFile) -> dict[str, Array]:
    """An array for each parameter, and for as much of an optimizer's state as was saved."""
    path = program.path
    with well_formed(path):
        persistent = [each for each in program.operations if each.persistent]
        parameters = sorted({each.attributes["name"] for each in persistent if each.is_parameter})
        state = sorted({each.attributes["name"] for each in persistent} - set(parameters))
    arrays = _read_pickle(file) if state and (file := _beside(path, ".pdopt")) else {}
    if not parameters:
        return arrays
    if file := _beside(path, ".pdiparams"):
        arrays |= _read_combined(file, [parameters, sorted(parameters + state)])
    elif file := _beside(path, ".pdparams"):
        arrays |= _read_pickle(file)
    else:
        raise FormatError(
            f"{path} has {len(parameters)} parameters, but their weights are missing. "
            f"Keep {path.stem}.pdiparams or {path.stem}.pdparams beside it."
        )
    if missing := [name for name in parameters if name not in arrays]:
        raise FormatError(f"{file} is missing the weights of {', '.join(missing)}.")
    return arrays


def _beside(path: Path, suffix: str) -> Path | None:
    file = path.with_suffix(suffix)
    return companion_file(path, file.name) if os.path.lexists(file) else None


def _read_pickle(file: Path) -> dict[str, Array]:
    with well_formed(file):
        return pickled_arrays(read_bytes(file))


def _read_combined(file: Path, candidates: Sequence[Sequence[str]]) -> dict[str, Array]:
    """The file has no names: its tensors follow in the order of theirs."""
    with well_formed(file):
        arrays = list(_tensors(read_bytes(file)))
    for names in candidates:
        if len(names) == len(arrays):
            return dict(zip(names, arrays))
    raise FormatError(f"{file} holds {len(arrays)} tensors, but the program has {len(candidates[0])} parameters.")


def _tensors(data: bytes) -> Iterator[Array]:
    stream = io.BytesIO(data)

    def read(count: int) -> bytes:
        if not 0 <= count <= len(data) - stream.tell():
            raise ValueError("it is cut short, or is not a Paddle parameter file")
        return stream.read(count)

    while stream.tell() < len(data):
        version, ragged_levels, tensor_version, length = struct.unpack("<IQIi", read(20))
        if version or ragged_levels or tensor_version:
            raise ValueError("it is not a Paddle parameter file of dense tensors")
        numbers = list(_varints(read(length)))
        fields = list(zip(numbers[::2], numbers[1::2], strict=True))
        (code,), shape = ([number for tag, number in fields if tag == wanted] for wanted in (_DTYPE_TAG, _DIM_TAG))
        if code not in _DTYPES:
            raise ValueError(f"it has a tensor of the unsupported type {code}")
        dtype = np.dtype(_DTYPES[code])
        yield np.frombuffer(read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data[:1024]:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0
