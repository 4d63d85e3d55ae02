"""`decomp kernel`: one op as plain C, with its test.

naming      the op that a name means
arguments   its types and attributes, from text
conventions what a foreign name says of those
calls       the call as a graph, with what follows from the forward op
cases       inputs and expected values
files       the source, the header and the test
checking    building them, and comparing with the reference
"""

import warnings
from collections.abc import Mapping
from pathlib import Path

import click

from decomp.cli.console import console, print_json, table, working
from decomp.cli.kernel.arguments import read_arguments
from decomp.cli.kernel.calls import kernel_of
from decomp.cli.kernel.cases import MOST_NUMBERS, Cases
from decomp.cli.kernel.checking import check_kernel
from decomp.cli.kernel.conventions import in_our_terms
from decomp.cli.kernel.files import write_kernel
from decomp.cli.kernel.naming import meant_by
from decomp.cli.options import import_option, json_option, pairs
from decomp.cli.writing import expect_folder_of


def _c_file(_context: click.Context, _parameter: click.Parameter, path: Path) -> Path:
    if path.suffix != ".c":  # a compiler takes .C for C++
        raise click.BadParameter(f"A kernel is C, so its name should be like kernel.c, but is {path.name}.")
    expect_folder_of(path)
    return path.expanduser()


@click.command()
@click.argument("name", metavar="OP")
@click.argument(
    "typed",
    nargs=-1,
    metavar="NAME=VALUE...",
    callback=lambda _context, _parameter, given: pairs(given, '"x=f32[N, C]", in quotes, or stride=2'),
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=_c_file,
    help="The .c file. Its header and <stem>_test.c are written beside it.",
)
@click.option("--verify", is_flag=True, help="Build the kernel and its test, and compare it with the reference.")
@import_option
@json_option
def kernel(name: str, typed: Mapping[str, str], output: Path, verify: bool, as_json: bool) -> None:
    """Write one op as plain C99, with a test.

    OP is our name, or that of PyTorch, ONNX or Paddle. A tensor takes a type, and an attribute a value. For a gradient
    op, give the arguments of its forward op: the types of its results, their gradients and all that it saves follow.

    \b
    Examples:
      decomp kernel conv_grad "x=f32[N,C,H,W]" "weight=f32[K,C,3,3]" stride=2 -o k.c --verify
      decomp kernel aten.max_pool2d_with_indices_backward "x=f32[N,C,H,W]" kernel_size=3,3 -o pool.c
      decomp kernel softmax_grad "out=f16[N,C]" axis=1 -o softmax.c
    """
    meant = meant_by(name)
    given = read_arguments(meant, typed)
    with working("Writing the kernel"):
        found = kernel_of(meant, in_our_terms(name, meant, given))
        cases = Cases(found)
        examples = cases.examples()
        written = write_kernel(found, examples, output)
    if not examples:
        advice = 'Name the large sizes, as in "x=f32[N, C]", and the test will choose small ones.'
        warnings.warn(
            f"There is no test, as no inputs of under {MOST_NUMBERS:,} numbers were found. {advice}", stacklevel=1
        )
    sides = {"inputs": found.graph.inputs, "outputs": found.graph.outputs}
    types = {side: {name: str(value.type) for name, value in values.items()} for side, values in sides.items()}
    screen = console(quiet=as_json)
    screen.print(f"{found.title}\n")
    screen.print(
        table(["array", "", "type"], [(name, side[:-1], types[side][name]) for side in sides for name in types[side]])
    )
    screen.print(f"\nWrote {', '.join(map(str, written))}")
    report = None
    if verify:
        with working(f"Verifying {output}"):
            report = check_kernel(cases, output, written[-1] if examples else None, len(examples))
        screen.print(f"\nVerifying {output}\n{report}")
    ok = report is None or report.ok
    if as_json:
        checks = [] if report is None else [report.as_dict()]
        print_json({"ok": ok, "op": meant.name, **types, "written": list(map(str, written)), "checks": checks})
    if not ok:
        raise click.ClickException("The check failed.")
