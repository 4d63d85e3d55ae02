"""The MODEL argument: a graph's file, or `file.py:function`."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import click

import decomp
from decomp.cli.console import working
from decomp.cli.options import import_option, pairs
from decomp.cli.scripts import defined_in, is_script, running
from decomp.language.composite import split_name
from decomp.support.extras import is_instance
from primitives import Graph
from shape_infer import DecompError

MODEL_HELP = """\b
MODEL is a .dg, .onnx, .pt2 or Paddle .json file, or file.py:function. The function either
  - takes nothing and returns a graph, an ExportedProgram, or (module, args, dynamic); or
  - takes symbolic values, with types from --input or from annotations such as x: "f32[N, 3]"."""
_CAPTURE_PARAMETERS = ("fn", "args", "dynamic", "backward")
_CAPTURE_KEYWORDS = ("kwargs", "outputs", "branches")

types_option = click.option(
    "--input",
    "types",
    multiple=True,
    metavar="NAME=TYPE",
    callback=lambda _context, _parameter, given: pairs(given, '"x=f32[N, 3]"'),
    help="The type of one of the function's parameters.",
)
backward_option = click.option(
    "-b", "--backward", is_flag=True, help="Take the training step: the loss and its gradients."
)


#: How `--backward` treats a model that is a graph already.
AsStep: TypeAlias = Callable[[Graph], Graph]


def _with_gradients(graph: Graph) -> Graph:
    return graph if graph.provenance.gradients else decomp.grad(graph)


def model_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the MODEL argument and its options. The command receives the loaded `graph`."""

    @click.argument("model")
    @backward_option
    @types_option
    @import_option
    @functools.wraps(command)
    def loading(
        model: str, backward: bool, types: Mapping[str, str], as_step: AsStep = _with_gradients, **options: Any
    ) -> None:
        command(graph=load_model(model, types, backward, as_step), **options)

    return loading


def is_model(word: str) -> bool:
    """Whether a word on the command line is meant as a MODEL, rather than as an op's name."""
    namespace, name = split_name(word)
    is_file = namespace is not None and os.path.exists(word)  # such as user.dg
    return is_file or not name.isidentifier()


def load_model(
    model: str, types: Mapping[str, str] | None = None, backward: bool = False, as_step: AsStep = _with_gradients
) -> Graph:
    script, _, name = model.rpartition(":")
    is_code = is_script(script) or re.fullmatch(r"[\w.]{2,}:\w+", model)
    with working(f"Loading {model}"):
        if is_code and not os.path.exists(model):
            return _from_script(script, name, types or {}, backward, as_step)
        if is_script(model):
            raise DecompError(f"Say which function of {model} gives the model, as in {model}:build.")
        if types:
            raise DecompError(f"--input is for a function's parameters. The inputs of {model} have their types.")
        return _as_graph(decomp.load(model), backward, as_step)


def _from_script(script: str, name: str, types: Mapping[str, str], backward: bool, as_step: AsStep) -> Graph:
    found = defined_in(script, name)
    with running(script):
        is_model_itself = isinstance(found, Graph) or is_instance(found, "torch.nn", "Module") or _is_exported(found)
        if callable(found) and not is_model_itself:
            found = _call(found, name, types)
        return _as_graph(found, backward, as_step)


def _call(function: Callable[..., Any], name: str, given: Mapping[str, str]) -> Any:
    """Trace a function of symbolic values, or call one that needs no arguments."""
    parameters = inspect.signature(function).parameters.values()
    annotations = {each.name: str(each.annotation).strip("'\"") for each in parameters}
    types = {key: text for key, text in annotations.items() if re.fullmatch(r"(?i)(bool|[a-z]+\d+)\[.*\]", text)}
    types |= given
    needed = [each.name for each in parameters if each.default is each.empty and not str(each).startswith("*")]
    if missing := [key for key in needed if key not in types]:
        example = " ".join(f'--input "{key}=f32[N, 3]"' for key in missing)
        raise DecompError(f"{name} needs a type for {', '.join(missing)}, as in: {example}")
    in_order = {key: types[key] for key in (*annotations, *types) if key in types}
    return decomp.trace(function, **in_order) if types else function()


def _as_graph(found: Any, backward: bool, as_step: AsStep) -> Graph:
    if isinstance(found, Graph):
        return as_step(found) if backward else found
    if _is_exported(found):
        return decomp.from_torch(found, backward=backward)
    if isinstance(found, tuple | list) and 2 <= len(found) <= len(_CAPTURE_PARAMETERS):
        found = dict(zip(_CAPTURE_PARAMETERS, found))
    if isinstance(found, dict) and "fn" in found and set(found) <= {*_CAPTURE_PARAMETERS, *_CAPTURE_KEYWORDS}:
        return decomp.from_torch(**{**found, "backward": backward or found.get("backward", False)})
    raise DecompError(
        f"Expected a graph, an ExportedProgram or (module, args, dynamic), but got {type(found).__name__}."
    )


def _is_exported(value: Any) -> bool:
    return is_instance(value, "torch.export", "ExportedProgram")
