"""The other implementations that a graph can be compared with."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from decomp.dg.files import SUFFIX, load_dg
from decomp.ops import grid_sample_grad
from decomp.runtime.compiled import compile
from decomp.support.extras import import_extra
from decomp.support.paths import existing_file
from decomp.verification.inputs.sampler import Case
from decomp.verification.inputs.values import NONFINITE, Style
from decomp.verification.widened import widen
from primitives import DType, Graph
from primitives.ir.types import Array
from shape_infer import Condition, DecompError, Size, eq, substitute

#: From an array for every input, by name, to the outputs in order; None where it has no opinion.
Run: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Any]]

#: XLA compiles a module again for each size.
_MOST_CASES_IN_XLA = 16


@dataclass(frozen=True)
class Oracle:
    name: str
    run: Run
    #: A run in another precision. An element may agree with either.
    second_run: Run | None = None
    #: What it needs of the sizes, beyond what the graph does.
    conditions: Sequence[Condition] = ()
    #: It runs the same primitives, so it should agree on NaN and on the order of ties too.
    is_executor: bool = False
    #: A framework refuses some inputs, and has NaN where we have a number. It lacks the outputs that `grad` adds.
    is_framework: bool = False
    #: It is the definition of the op under test.
    is_reference: bool = False
    #: Whether to ask it about a case at all.
    suits: Callable[[Case], bool] = lambda case: True
    enough: float = float("inf")
    #: The graph that it runs, if it is one.
    graph: Graph | None = None


def oracle_for(against: Any, graph: Graph) -> Oracle:
    if isinstance(against, str | PathLike):
        path = existing_file(against)
        return _other_graph(load_dg(path), graph, path.name) if path.suffix.lower() == SUFFIX else _file(path, graph)
    if isinstance(against, Graph):
        return _other_graph(against, graph, "the other graph")
    if callable(against):
        return _function(against, graph)
    raise DecompError(f"against should be a function, a graph or a file's path, but is {type(against).__name__}.")


def framework_oracle(run: Run, name: str, graph: Graph) -> Oracle:
    def precise_run(arrays: Mapping[str, Array]) -> Sequence[Any]:
        return run({key: widen(array, DType.of(array.dtype)) for key, array in arrays.items()})

    def is_safe(case: Case) -> bool:
        """Some of a framework's kernels crash the process on an empty tensor, or on a grid that is not finite."""
        samples_a_grid = any(node.op is grid_sample_grad for node in graph.nodes)
        return not case.work.has_empty and not (case.style in NONFINITE and samples_a_grid)

    return Oracle(name, run, precise_run, is_framework=True, suits=is_safe)


def consult(run: Run, arrays: Mapping[str, Array]) -> list[Any]:
    """Hard values make NumPy warn, which is no news here."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(run(arrays))


def _unstored(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name not in graph.stored]


def _function(function: Callable[..., Any], graph: Graph) -> Oracle:
    """It is called as a compiled graph is. If it has parameters for the stored inputs too, it gets them."""
    name = getattr(function, "__name__", type(function).__name__)
    positional, by_name = _unstored(graph), list[str]()
    with suppress(ValueError):  # a built-in function may have no signature
        signature = inspect.signature(function)
        calls = (positional, by_name), (list(graph.inputs), by_name), (by_name, positional)
        fitting = [call for call in calls if _fits(signature, *call)]
        if not fitting:
            raise DecompError(f"{name}{signature} cannot be called with the inputs ({', '.join(positional)}).")
        positional, by_name = fitting[0]

    def run(arrays: Mapping[str, Array]) -> list[Any]:
        returned = function(*(arrays[key].copy() for key in positional), **{key: arrays[key].copy() for key in by_name})
        if isinstance(returned, Mapping) and returned.keys() >= graph.outputs.keys():
            returned = [returned[key] for key in graph.outputs]
        return list(_leaves(returned))

    return Oracle(f"the function {name}", run)


def _fits(signature: inspect.Signature, positional: Sequence[str], by_name: Sequence[str]) -> bool:
    try:
        signature.bind(*positional, **dict.fromkeys(by_name))
    except TypeError:
        return False
    return True


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping | tuple | list):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _leaves(part)
    elif tree is not None:
        yield tree.detach() if hasattr(tree, "detach") else tree


def _pair_up(theirs: Sequence[str], ours: Sequence[str], whose: str) -> dict[str, str]:
    """Our input for each of theirs: by name where the names are the same, else by position."""
    if set(theirs) <= set(ours):
        return {name: name for name in theirs}
    if len(theirs) != len(ours):
        raise DecompError(f"The inputs of {whose}, ({', '.join(theirs)}), do not match ({', '.join(ours)}).")
    return dict(zip(theirs, ours))


def _other_graph(other: Graph, graph: Graph, name: str) -> Oracle:
    needed = _unstored(other)
    sources = _pair_up(needed, graph.input_names if set(needed) <= set(graph.inputs) else _unstored(graph), name)
    sources |= {key: key for key in _unstored(graph) if key in other.stored}
    order = graph.output_names if set(graph.outputs) == set(other.outputs) else other.output_names
    compiled = compile(other, "numpy")

    def run(arrays: Mapping[str, Array]) -> list[Array]:
        results = compiled(**{theirs: arrays[ours] for theirs, ours in sources.items()})
        return [results[key] for key in order]

    shapes = {key: array.shape for key, array in other.stored.items()}
    shapes |= {theirs: graph.inputs[ours].shape for theirs, ours in sources.items()}
    return Oracle(name, run, conditions=_conditions_of(other, shapes), graph=other)


def _conditions_of(other: Graph, shapes: Mapping[str, Sequence[Size]]) -> list[Condition]:
    """What `other` requires of its sizes, in terms of the shapes that it will be given."""
    if any(len(shapes[name]) != value.ndim for name, value in other.inputs.items()):
        return []
    ours = other.binder.in_terms_of(shapes)
    pairs = (pair for name, value in other.inputs.items() for pair in zip(value.shape, shapes[name]))
    conditions = [eq(substitute(declared, ours), given) for declared, given in pairs]
    return conditions + [each.condition.map_sizes(lambda size: substitute(size, ours)) for each in other.requirements]


def _file(path: Path, graph: Graph) -> Oracle:
    from decomp.foreign.c_library import ExportedLibrary
    from decomp.foreign.runtimes import load_exported

    runner = load_exported(path)
    match path.suffix.lower():
        case ".onnx":
            runtime, declared = "ONNX Runtime", _onnx_inputs(path)
        case ".c":
            runtime, declared = "C", ExportedLibrary(path).static_sizes
        case _:
            runtime, declared = "XLA", _stablehlo_inputs(path, graph.input_names)
    by_name = set(declared) <= set(graph.inputs)
    sources = _pair_up(list(declared), graph.input_names if by_name else _unstored(graph), path.name)
    # A file written with `sizes=` takes only those.
    pairs = (pair for theirs, ours in sources.items() for pair in zip(graph.inputs[ours].shape, declared[theirs]))
    return Oracle(
        f"{path.name} in {runtime}",
        lambda arrays: runner({theirs: arrays[ours] for theirs, ours in sources.items()}),
        conditions=[eq(size, fixed) for size, fixed in pairs if fixed is not None and not isinstance(size, int)],
        suits=lambda case: case.style is not Style.OFFSET,  # that would judge the runtime's kernels, not the file
        enough=_MOST_CASES_IN_XLA if runtime == "XLA" else float("inf"),
    )


def _onnx_inputs(path: Path) -> dict[str, list[int | None]]:
    """The static sizes of each input. Those with an initializer are left out, so that the file's own is checked."""
    graph = import_extra("onnx", "Reading ONNX").load(path, load_external_data=False).graph
    stored = {each.name for each in graph.initializer}
    dims = {each.name: each.type.tensor_type.shape.dim for each in graph.input if each.name not in stored}
    return {name: [dim.dim_value if dim.HasField("dim_value") else None for dim in dims[name]] for name in dims}


def _stablehlo_inputs(path: Path, names: Sequence[str]) -> dict[str, list[int | None]]:
    """The static sizes of each argument of `@main`, which takes the graph's inputs in order."""
    unquoted = re.sub(r'"(?:[^"\\]|\\.)*"|//.*', "", path.read_text("utf-8"))
    arguments = re.search(r"@main\s*\((.*?)\)\s*(?:->|\{|attributes)", unquoted, re.DOTALL)
    shapes = re.findall(r"tensor<((?:[\d?]+x)*)", arguments[1]) if arguments else []
    if len(shapes) != len(names):
        raise DecompError(f"@main of {path.name} takes {len(shapes)} tensors, but the graph has {len(names)} inputs.")
    return {name: [None if d == "?" else int(d) for d in shape.split("x")[:-1]] for name, shape in zip(names, shapes)}
