"""Standalone C: the native backend's kernels and runtime in one `.c` file, behind a documented `.h`.

names       the identifiers of the interface
literals    text and arrays as C
runtime     the native backend's headers, pasted in
interface   fills in the two templates, `graph.h.in` and `graph.c.in`
"""

from pathlib import Path

from decomp.exporters.c.interface import Interface
from decomp.support.atomic import refusal_to_overwrite, replacing, starts_with
from primitives import Graph

_HEADER_MARK = b"/* A graph exported by primdecomp."


def write_c(graph: Graph, path: Path) -> None:
    """Write a graph of primitives to `path`, and its header beside it. Their names in C start with the file's stem."""
    header = path.with_suffix(".h")
    interface = Interface(graph, header.name)
    with replacing(header, path) as drafts:
        if header.is_file() and not starts_with(header, _HEADER_MARK):
            raise refusal_to_overwrite(header, path)
        for draft, text in zip(drafts, (interface.header(), interface.source())):
            draft.write_bytes(text.encode(errors="surrogateescape"))
