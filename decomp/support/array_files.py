"""Arrays in `.npy`, `.npz` and safetensors files. Nothing is ever unpickled."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from decomp.support.atomic import replacing
from decomp.support.paths import existing_file, read_bytes
from decomp.support.safetensors_files import deserialize, serialize
from primitives import DType
from primitives.ir.types import Array
from shape_infer import DecompError, FormatError

SUFFIXES = (".npz", ".safetensors", ".npy")
_NUMPY_MARKS = (np.lib.format.MAGIC_PREFIX, b"PK")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The one array of an `.npy` file, or the named arrays of the other kinds."""
    suffix = existing_file(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise FormatError(f"Cannot tell how to read {path}: its suffix is not one of {', '.join(SUFFIXES)}.")
    if suffix == ".safetensors":
        return deserialize(read_bytes(path), str(path))
    try:
        with path.open("rb") as file:
            if not file.peek().startswith(_NUMPY_MARKS):
                raise ValueError("it does not begin as one")
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except Exception as error:  # NumPy passes on whatever its header parser, zipfile and zlib raise
        raise FormatError(f"{path} is cut short, or is not a NumPy file of numbers: {error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(arrays) != 1:
        raise DecompError(f"{path} can hold one array, but there are {len(arrays)}. Use .npz or .safetensors.")
    if suffix != ".safetensors" and any(array.dtype == DType.BF16.numpy for array in arrays.values()):
        raise DecompError(f"{path} cannot hold bf16. Use .safetensors.")
    with replacing(path) as (draft,), draft.open("wb") as file:
        if suffix == ".safetensors":
            file.write(serialize(arrays))
        elif suffix == ".npy":
            buffer = io.BytesIO()  # given a real file, NumPy can lose its last bytes to a full disk in silence
            np.save(buffer, next(iter(arrays.values())))
            file.write(buffer.getbuffer())
        else:
            with zipfile.ZipFile(file, "w") as archive:  # np.savez would take an array called `file` for its own
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
