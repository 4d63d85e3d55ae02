"""Named arrays in safetensors files."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from decomp.support.paths import existing_file
from primitives.ir.graph import read_only
from primitives.ir.types import Array, DType
from shape_infer import FormatError


def serialize(arrays: Mapping[str, Array]) -> bytes:
    data: bytes = safetensors.numpy.save(_dense(arrays))
    return data


def save_arrays(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """Write a file without holding its bytes in memory."""
    path.touch()
    usual_mode = path.stat().st_mode  # the library would let only its owner read the file
    try:
        safetensors.numpy.save_file(_dense(arrays), path, dict(metadata))
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual_mode)


def _dense(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {key: np.asarray(array, order="C") for key, array in arrays.items()}


def read_metadata(path: Path) -> dict[str, str]:
    with _reporting_damage(str(path)), safetensors.safe_open(existing_file(path), "numpy") as file:
        return dict(file.metadata() or {})


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise FormatError(f"{name} is cut short, or is not a safetensors file: {error}.") from None


def deserialize(data: bytes, name: str) -> dict[str, Array]:
    """The read-only arrays in the bytes of the safetensors file `name`."""
    with _reporting_damage(name):
        entries = safetensors.deserialize(data)
    arrays = {}
    while entries:  # one at a time, to free each copy as the next is made
        key, entry = entries.pop()
        try:
            flat = np.frombuffer(entry["data"], DType(entry["dtype"].lower()).numpy)
            arrays[key] = read_only((flat if sys.byteorder == "little" else flat.byteswap()).reshape(entry["shape"]))
        except ValueError:
            kind = f"{entry['dtype']}{entry['shape']}"
            raise FormatError(f"{name} holds {key} as {kind}. The dtypes are {', '.join(map(str, DType))}.") from None
    return arrays
