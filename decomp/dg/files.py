"""A `.dg` file and its weights, as a pair on disk.

The weights file is named after a digest of its bytes. New weights therefore never overwrite the old, and replacing the
text, which is atomic, switches both at once.
"""

import copyreg
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from decomp.dg.op_names import expect_current_ops
from decomp.dg.reader import build_graph
from decomp.dg.scanner import Source
from decomp.dg.syntax import parse, weights_name
from decomp.language.tracing import expect_graph
from decomp.support.atomic import replacing
from decomp.support.paths import PathLike, as_path, companion_file, read_bytes
from decomp.support.safetensors_files import deserialize, serialize
from decomp.support.text import read_text
from primitives import Graph
from primitives.ir.printing import format_graph, stored_arrays
from primitives.ir.types import Array
from shape_infer import DecompError, FormatError

SUFFIX = ".dg"
_NAMED_BY_DIGEST = re.compile(r"[^/\\]*\.([0-9a-f]{16})\.safetensors")
#: With four bytes to a character, the weights file's name still fits the usual limit of 255.
_STEM_LENGTH = 56


def save(graph: Graph, path: PathLike) -> None:
    """Write `graph` as a `.dg` file, with its stored values in a safetensors file beside it.

    If the save fails or is interrupted, the earlier file and its weights stay as they were.
    """
    expect_graph(graph)
    path = as_path(path)
    if path.suffix.lower() != SUFFIX:
        raise DecompError(f"save writes .dg files, but the path is {path}. For other formats, use decomp.export.")
    expect_current_ops(graph)
    real = Path(os.path.realpath(path))
    files: dict[Path, bytes] = {}
    weights = ""
    if arrays := stored_arrays(graph):
        data = serialize(arrays)
        weights = f"{real.stem[:_STEM_LENGTH]}.{_digest(data)}.safetensors"
        files[real.with_name(weights)] = data
    text = format_graph(graph, weights) + "\n"
    parse(Source(f"The text for {path}", text))  # past a limit of the format, refuse now and not when it is loaded
    files[path] = text.encode(errors="backslashreplace")
    earlier = _weights_of(real)
    with replacing(*files) as drafts:
        for draft, content in zip(drafts, files.values()):
            draft.write_bytes(content)
            if real.is_file():
                shutil.copymode(real, draft)  # new weights are as private as the earlier text
    if earlier != weights:
        _discard_weights(real.parent, earlier)


def load_dg(path: Path) -> Graph:
    source = Source(str(path), read_text(path))
    parsed = parse(source)
    weights = _read_weights(path, parsed.weights.text) if parsed.weights else None
    return build_graph(source, parsed, weights)


def _from_text(text: str, arrays: dict[str, Array]) -> Graph:
    source = Source("A pickled graph", text)
    return build_graph(source, parse(source), arrays)


def _pickle_as_text(graph: Graph) -> tuple[Any, ...]:
    """As text, a graph can go to another process however long it is. Pickling its nodes would recurse along them."""
    expect_current_ops(graph)
    return _from_text, (format_graph(graph), stored_arrays(graph))


copyreg.pickle(Graph, _pickle_as_text)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _read_weights(path: Path, name: str) -> dict[str, Array]:
    data = read_bytes(companion_file(path, name))
    if (promised := _NAMED_BY_DIGEST.fullmatch(name)) and promised[1] != _digest(data):
        raise FormatError(
            f"{name}, the weights of {path}, is cut short or has changed since it was saved. "
            "If you changed it on purpose, give it another name, on the `weights` line too."
        )
    return deserialize(data, name)


def _weights_of(path: Path) -> str:
    try:
        return weights_name(Source(str(path), read_text(path)))
    except FormatError:
        return ""


def _discard_weights(folder: Path, name: str) -> None:
    """Remove weights that an earlier save wrote, unless a copy of its text, such as `model.dg.bak`, needs them."""
    with suppress(OSError):
        neighbours = (file for file in folder.iterdir() if SUFFIX in file.name.lower())
        if _NAMED_BY_DIGEST.fullmatch(name) and name not in map(_weights_of, neighbours):
            (folder / name).unlink()
