"""Named arrays in safetensors files."""

import sys
from collections.abc import Mapping

import numpy as np
import safetensors
import safetensors.numpy

from primitives.ir.graph import read_only
from primitives.ir.types import Array, DType
from shape_infer import FormatError


def serialize(arrays: Mapping[str, Array]) -> bytes:
    data: bytes = safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
    return data


def deserialize(data: bytes, name: str) -> dict[str, Array]:
    """The read-only arrays in the bytes of the safetensors file `name`."""
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise FormatError(f"{name} is cut short, or is not a safetensors file: {error}.") from None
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
