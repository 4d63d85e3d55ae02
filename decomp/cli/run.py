"""`decomp run`: run a model on arrays from files."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import decomp
from decomp.cli.console import console, print_json, table, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import backend_option, json_option
from decomp.cli.writing import output_option
from decomp.support.array_files import SUFFIXES, read_arrays, write_arrays
from primitives import DType, Graph, TensorType
from primitives.ir.types import Array

_ELEMENTS_SHOWN = 6


@click.command(epilog=MODEL_HELP)
@model_argument
@click.argument("arrays", nargs=-1)
@output_option("Write the outputs.", SUFFIXES)
@backend_option
@click.option("--threads", type=click.IntRange(min=1), help="For the native backend.  [default: every core]")
@json_option
def run(
    graph: Graph, arrays: Sequence[str], outputs: Sequence[Path], backend: str, threads: int | None, as_json: bool
) -> None:
    """Run a model on arrays from files.

    Each of ARRAYS is NAME=FILE.npy; NAME=VALUE, for a number or a JSON list; or an .npz or .safetensors file, whose
    arrays fill the inputs of their names. A bare FILE.npy fills the input that it is named after, or else the next one.
    Stored values fill the rest. With --json and no -o, every element is printed.

    \b
    Examples:
      decomp run step.dg batch.npz -o gradients.safetensors
      decomp run backward.dg x=x.npy "g=[1, 0.5]" --json
    """
    inputs = _gather(graph, arrays)
    with working("Running"):
        results = dict(zip(graph.outputs, decomp.compile(graph, backend, threads)(**inputs)))
    for path in outputs:
        write_arrays(path, results)
    if as_json:
        described = {name: _describe(array, with_elements=not outputs) for name, array in results.items()}
        print_json({"outputs": described, "written": list(map(str, outputs))})
        return
    rows = [(name, TensorType.of(array), _first_elements(array)) for name, array in results.items()]
    console().print(table(["output", "type", "elements"], rows), *(f"\nWrote {path}" for path in outputs))


def _gather(graph: Graph, arguments: Sequence[str]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    unnamed = []
    for name, array in (pair for argument in arguments for pair in _read(graph, argument)):
        if name is None:
            unnamed.append(array)
        elif name in named:
            raise decomp.DecompError(f"The input {name} is given twice.")
        else:
            named[name] = array
    unfilled = [name for name in graph.inputs if name not in named and name not in graph.stored]
    if len(unnamed) > len(unfilled):
        raise decomp.DecompError(f"There are more files than inputs to fill. The inputs are {', '.join(graph.inputs)}.")
    return named | dict(zip(unfilled, unnamed))


def _read(graph: Graph, argument: str) -> Iterator[tuple[str | None, Any]]:
    """The arrays that one argument gives, each with its input's name if it tells one."""
    name, equals, value = argument.partition("=")
    if not equals or os.path.isfile(argument):
        path = Path(argument).expanduser()
        found = read_arrays(path)
        if isinstance(found, dict):
            yield from found.items()
        else:
            yield path.stem if path.stem in graph.inputs else None, found
    elif Path(value).suffix.lower() in SUFFIXES:
        found = read_arrays(Path(value).expanduser())
        if isinstance(found, dict) and name not in found and len(found) != 1:
            raise decomp.DecompError(f"{value} has no array called {name}. It has: {', '.join(found)}.")
        yield name, found.get(name, next(iter(found.values()))) if isinstance(found, dict) else found
    else:
        try:
            yield name, json.loads(value)
        except (ValueError, RecursionError):
            kinds = f"a number, a JSON list, or a file that ends in {', '.join(SUFFIXES)}"
            raise click.BadParameter(f"{value!r} should be {kinds}.", param_hint=name) from None


def _plain(array: Array) -> Array:
    return array.astype(DType.of(array.dtype).compute.numpy)


def _describe(array: Array, with_elements: bool) -> dict[str, Any]:
    elements = {"elements": _plain(array).tolist()} if with_elements else {}
    return {"dtype": str(DType.of(array.dtype)), "shape": array.shape, **elements}


def _first_elements(array: Array) -> str:
    first = _plain(np.ravel(array)[:_ELEMENTS_SHOWN]).tolist()
    shown = [f"{each:.6g}" if isinstance(each, float) else str(each) for each in first]
    return ", ".join(shown + ["..."] * (array.size > _ELEMENTS_SHOWN))
