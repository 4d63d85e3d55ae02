"""A kernel's three files: its source, its header and its test."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

from decomp.cli.kernel.calls import Kernel
from decomp.cli.kernel.cases import Example
from decomp.codegen.plain.syntax import wrapped
from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import RUNNABLE
from decomp.exporters.c import write_files
from decomp.exporters.c.interface import lines, note
from decomp.exporters.c.literals import readable_array, string
from decomp.exporters.c.names import argument_names, library_name
from decomp.exporters.c.plain import PlainInterface
from decomp.support.atomic import refusal_to_overwrite, starts_with

_TEST_MARK = b"/* A kernel's test, written by primdecomp."


def write_kernel(kernel: Kernel, examples: Sequence[Example], source: Path) -> list[Path]:
    """The files that were written. With no examples there is no test, and an earlier one is removed."""
    header, test = source.with_suffix(".h"), source.with_name(f"{source.stem}_test.c")
    is_ours = test.is_file() and starts_with(test, _TEST_MARK)
    if examples and test.exists() and not is_ours:
        raise refusal_to_overwrite(test, source)
    graph = decompose(kernel.graph, target=RUNNABLE)
    interface = PlainInterface(graph, header.name, size_names=kernel.size_names, title=kernel.title)
    write_files(interface, source, {test: [_test(kernel, examples, source, test)]} if examples else {})
    if is_ours and not examples:
        test.unlink()
    return [source, header, test] if examples else [source, header]


def _test(kernel: Kernel, examples: Sequence[Example], source: Path, test: Path) -> str:
    name = library_name(source.stem)
    arrays, rows = list[str](), list[str]()
    for number, example in enumerate(examples, 1):
        inputs = argument_names(f"example{number}_in", example.inputs)
        expected = argument_names(f"example{number}_out", example.expected)
        for identifier, array in zip([*inputs, *expected], [*example.inputs.values(), *example.expected.values()]):
            arrays += readable_array(identifier, array)
        rows += _row(number, example, kernel.size_names, inputs, expected)
    text = Template(Path(__file__).with_name("test.c.in").read_text("utf-8")).substitute(
        name=name,
        NAME=name.upper(),
        command=note(shlex.join(["cc", f"./{source.name}", f"./{test.name}", "-lm"])),
        header_name=source.with_suffix(".h").name,
        size_count=max(len(kernel.size_names), 1),
        sizes="".join(f"each->sizes[{at}], " for at in range(len(kernel.size_names))),
        arrays="".join(arrays),
        examples=lines(rows),
    )
    return wrapped(text)


def _row(
    number: int, example: Example, size_names: Sequence[str], inputs: Sequence[str], expected: Sequence[str]
) -> Iterator[str]:
    title = ", ".join([f"example {number}", *(f"{name} = {example.sizes[name]}" for name in size_names)])
    sizes = [str(example.sizes[name]) for name in size_names]
    tolerances = [f"{tolerance:.2g}" for tolerance in example.tolerances.values()]
    yield f"{{{string(title)}, {_braced(sizes)},"
    yield f"    {_braced(inputs)},"
    yield f"    {_braced(expected)}, {_braced(tolerances)}}},"


def _braced(items: Sequence[str]) -> str:
    return f"{{{', '.join(items) or '0'}}}"
