"""A trainer's state as a safetensors file, with one array for each carried value.

Stored values that never change are left out. The metadata has a digest of each, so that a trainer with other
frozen values can refuse the file.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from decomp.support.atomic import replacing
from decomp.support.paths import PathLike, as_path, read_bytes
from decomp.support.safetensors_files import deserialize, read_metadata, save_arrays
from primitives import TensorType
from primitives.ir.types import Array
from shape_infer import FormatError
from shape_infer.errors import listed

_VERSION_KEY, _VERSION = "primdecomp.checkpoint", "1"
_DIGEST_PREFIX = "sha256:"


def digests_of(arrays: Mapping[str, Array]) -> dict[str, str]:
    return {name: hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest() for name, array in arrays.items()}


def save_checkpoint(path: PathLike, state: Mapping[str, Array], digests: Mapping[str, str]) -> None:
    metadata = {_VERSION_KEY: _VERSION} | {_DIGEST_PREFIX + name: digest for name, digest in digests.items()}
    with replacing(path) as (draft,):
        save_arrays(draft, state, metadata)


def load_checkpoint(
    path: PathLike, types: Mapping[str, TensorType], own_digests: Callable[[], Mapping[str, str]]
) -> dict[str, Array]:
    """A writable array for each of `types`. A file with no metadata, as another runtime may write, is taken too."""
    file = as_path(path)
    metadata = read_metadata(file)
    if (version := metadata.get(_VERSION_KEY, _VERSION)) != _VERSION:
        raise FormatError(f"{file} is a checkpoint of version {version!r:.20}, which needs a newer primdecomp.")
    arrays = deserialize(read_bytes(file), str(file))
    _refuse(file, _differences(arrays, types))
    if _VERSION_KEY in metadata:
        theirs = {key.removeprefix(_DIGEST_PREFIX): metadata[key] for key in metadata if key.startswith(_DIGEST_PREFIX)}
        changed = sorted({name for name, _ in theirs.items() ^ own_digests().items()})
        _refuse(file, [f"It was trained with other values of the frozen {listed(changed)}."] if changed else [])
    return {name: np.array(arrays.pop(name)) for name in types}


def _differences(arrays: Mapping[str, Array], types: Mapping[str, TensorType]) -> list[str]:
    found = []
    if missing := [name for name in types if name not in arrays]:
        found.append(f"It lacks {listed(missing)}.")
    if extra := sorted(name for name in arrays if name not in types):
        found.append(f"It has {listed(extra)}, which this graph does not carry.")
    theirs = {name: TensorType.of(arrays[name]) for name in types if name in arrays}
    if unlike := [name for name in theirs if not _fits(theirs[name], types[name])]:
        comparisons = [f"{name} as {theirs[name]}, not {types[name]}" for name in unlike]
        found.append(f"It has {listed(comparisons, '; ')}.")
    return found


def _fits(actual: TensorType, declared: TensorType) -> bool:
    sizes_fit = all(size == wanted or not isinstance(wanted, int) for size, wanted in zip(actual.shape, declared.shape))
    return actual.dtype is declared.dtype and actual.ndim == declared.ndim and sizes_fit


def _refuse(file: Path, differences: Iterable[str]) -> None:
    if text := " ".join(differences):
        raise FormatError(f"{file} is a checkpoint of another model or optimizer. {text} Nothing was loaded.")
