"""Standalone C: a graph in one `.c` file, behind a documented `.h`. Its two styles have the same interface.

names       the identifiers of the interface
literals    text and arrays as C
interface   what the styles share
fast        the native backend's kernels, in `fast.h.in` and `fast.c.in`
runtime     the native backend's headers, pasted in for those
plain       scalar C99 loops, in `plain.h.in` and `plain.c.in`
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from decomp.exporters.c.fast import FastInterface
from decomp.exporters.c.interface import Interface
from decomp.exporters.c.plain import PlainInterface
from decomp.support.atomic import refusal_to_overwrite, replacing, starts_with
from primitives import Graph

_HEADER_MARK = b"/* A graph exported by primdecomp."


def write_c(graph: Graph, path: Path, style: str = "fast") -> None:
    """Write a graph of primitives to `path`, and its header beside it. Their names in C start with the file's stem."""
    write_files((PlainInterface if style == "plain" else FastInterface)(graph, path.with_suffix(".h").name), path)


def write_files(interface: Interface, path: Path, others: Mapping[Path, Iterable[str]] = {}) -> None:
    """The source, its header and any `others`: all, or none."""
    header = path.with_suffix(".h")
    with replacing(*others, header, path) as drafts:
        if header.is_file() and not starts_with(header, _HEADER_MARK):
            raise refusal_to_overwrite(header, path)
        for draft, pieces in zip(drafts, (*others.values(), [interface.header()], interface.source())):
            with draft.open("wb") as file:
                file.writelines(piece.encode(errors="surrogateescape") for piece in pieces)
