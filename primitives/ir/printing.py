"""A graph as text: what `print(graph)` shows and a `.dg` file holds. docs/formats.md specifies it."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from primitives.ir.attributes import Attributes
from primitives.ir.graph import GradientOutput, Graph
from primitives.ir.methods import method
from primitives.ir.names import namespace_in_files
from primitives.ir.node import Node, Origin, Value
from primitives.ir.op import Op, Trait
from primitives.ir.types import DTYPE_WORDS
from shape_infer import Requirement, Sym, symbol_name

#: The newest version of the format. A graph is written in the earliest that can hold it.
VERSION = 2
#: A constant with more elements than this is kept with the weights.
MAX_INLINE = 64
#: The words that stand for a value, in any letter case.
WORDS = {"none": None, "true": True, "false": False, "nan": math.nan, "inf": math.inf}
#: safetensors keeps this key for itself.
_RESERVED_KEY = "__metadata__"


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def format_name(name: str) -> str:
    """A name, in quotes if it could be taken for anything else."""
    is_word = bool(name) and f"_{name.removeprefix('%').replace('.', '_')}".isidentifier() and name.isprintable()
    is_special = name.lower() in (*WORDS, "_", "%") or re.fullmatch(r"[0-9.]+([eE][0-9]*)?", name)
    return name if is_word and not is_special else quote(name)


def format_literal(value: Any) -> str:
    """An attribute: a number, size, string, dtype, None or a tuple of them."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, Sym):
        first = re.split(r"\W", str(value).lstrip("-"), maxsplit=1)[0].lower()
        is_ambiguous = first in WORDS or first in DTYPE_WORDS or (not first and symbol_name(value) is not None)
        return f"({value})" if is_ambiguous else str(value)
    if isinstance(value, float):
        return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else repr(value)
    return str(value).lower()


def format_array(array: NDArray[Any]) -> str:
    """Nested lists of the shortest numbers that read back as the same elements."""
    if array.ndim:
        return f"[{', '.join(format_array(array[row, ...]) for row in range(len(array)) if array.size)}]"
    exact = array.item()
    if isinstance(exact, float) and math.isfinite(exact):
        roundings = (float(f"{exact:.{digits}g}") for digits in range(1, 18))
        with np.errstate(over="ignore"):
            return repr(next(short for short in roundings if np.array(short).astype(array.dtype) == array))
    return format_literal(exact)


class ValueNames(dict[Value, str]):
    """A name for each value of one graph. Two nodes may hold one nested graph, which has other names in each."""

    def __init__(self, graph: Graph, of_inputs: Iterable[str], unused: Iterator[str]) -> None:
        super().__init__(zip(graph.inputs.values(), of_inputs))
        #: For each node, the graphs in its attributes, with their names.
        self.nested: dict[Node, dict[str, tuple[Graph, ValueNames]]] = {}
        for node in graph.nodes:
            self.update(zip(node.results, unused))
            if node.op.has(Trait.NESTING):
                graphs = {name: inner for name, inner in node.attrs.items() if isinstance(inner, Graph)}
                self.nested[node] = {name: (x, ValueNames(x, unused, unused)) for name, x in graphs.items()}


def value_names(graph: Graph) -> ValueNames:
    """An input has its own name. All other values, at any depth, are `%0`, `%1` and so on."""
    unused = (name for number in itertools.count() if (name := f"%{number}") not in graph.inputs)
    return ValueNames(graph, graph.inputs, unused)


def stored_arrays(graph: Graph) -> dict[str, NDArray[Any]]:
    """What the text leaves to the weights file, by its key there."""
    stored = {key: graph.stored[name] for name, key in _stored_keys(graph).items()}
    return stored | dict(_large_constants(graph, value_names(graph)))


def _large_constants(graph: Graph, names: ValueNames) -> Iterator[tuple[str, NDArray[Any]]]:
    yield from ((names[node.output], node.attrs["value"]) for node in graph.nodes if _is_large_constant(node))
    for graphs in names.nested.values():
        for inner, its_names in graphs.values():
            yield from _large_constants(inner, its_names)


def _stored_keys(graph: Graph) -> dict[str, str]:
    """Each stored input's key in the weights file: its name, where safetensors can hold that."""
    spare = (key for number in itertools.count() if (key := f"input{number}") not in graph.inputs)
    stored = (name for name in graph.inputs if name in graph.stored)
    return {name: name if name.isprintable() and name != _RESERVED_KEY else next(spare) for name in stored}


def _is_constant(node: Node) -> bool:
    return node.op.is_built_in and node.op.name == "constant"


def _is_large_constant(node: Node) -> bool:
    return _is_constant(node) and node.attrs["value"].size > MAX_INLINE


def format_attributes(node: Node) -> list[str]:
    """`name=value` for each attribute that is not at its default."""
    if _is_constant(node):
        return ["stored" if _is_large_constant(node) else format_array(node.attrs["value"])]
    defaults = node.op.defaults
    return [
        f"{name}={format_literal(value)}"
        for name, value in node.attrs.items()
        if not isinstance(value, Graph)
        if name not in defaults or Attributes(value=value).key != Attributes(value=defaults[name]).key
    ]


@method
def format_graph(graph: Graph, weights: str = "") -> str:
    """The graph's text. `weights` names the file that holds its `stored_arrays`."""
    names, version = value_names(graph), _earliest_version(graph)
    sections = (
        [f"decomp {version}", *([f"weights {quote(weights)}"] if weights else [])],
        _input_lines(graph),
        map(_requirement_line, graph.requirements),
        _node_lines(graph, names, version),
        [*_output_lines(graph, names), "end"],
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _earliest_version(graph: Graph) -> int:
    return 2 if any(node.op.has(Trait.NESTING, Trait.DEFINING) or node.origin.failure for node in graph.nodes) else 1


def _input_lines(graph: Graph) -> Iterator[str]:
    keys = _stored_keys(graph)
    for name, value in graph.inputs.items():
        default = ""
        if name in keys:
            default = " = stored" if keys[name] == name else f" = stored({quote(keys[name])})"
        yield f"input {format_name(name)}: {value.type}{default}{', frozen' if name in graph.frozen else ''}"


def _requirement_line(requirement: Requirement) -> str:
    return ", ".join(
        [f"require {requirement.condition}", *_options(reason=requirement.reason, where=requirement.where)]
    )


def _options(**options: str | int | None) -> list[str]:
    return [f"{name}={format_literal(value)}" for name, value in options.items() if value not in ("", None)]


def _node_lines(graph: Graph, names: ValueNames, version: int) -> Iterator[str]:
    current, indent = Origin(), ""
    for node in graph.nodes:
        origin = node.origin._replace(rules=())
        if origin != current:
            options = _options(op=origin.op, place=origin.place, group=origin.group, failure=origin.failure)
            current, indent = origin, "  " if options else ""
            yield f"origin {', '.join(options)}".rstrip()
        results = ["_" if value is None else _declaration(value, names) for value in node.outputs]
        operands = ["none" if value is None else format_name(names[value]) for value in node.inputs]
        call = f"{format_name(_spelling(node.op, version))}({', '.join(operands + format_attributes(node))})"
        rules = f"  via {', '.join(map(format_name, node.origin.rules))}" if node.origin.rules else ""
        yield f"{indent}{', '.join(results)} = {call}{rules}"
        for name, (inner, its_names) in names.nested.get(node, {}).items():
            yield from (f"{indent}  {line}" for line in _nested_lines(name, inner, its_names, version))


def _declaration(value: Value, names: ValueNames) -> str:
    return f"{format_name(names[value])}: {value.type}"


def _spelling(op: Op, version: int) -> str:
    """From version 2 on, a user's op with the name of a control form has to say whose it is."""
    return op.name if namespace_in_files(op.definition.name, version) == op.namespace else op.qualified_name


def _nested_lines(name: str, graph: Graph, names: ValueNames, version: int) -> Iterator[str]:
    yield f"graph {name}({', '.join(_declaration(value, names) for value in graph.inputs.values())})"
    lines = itertools.chain(map(_requirement_line, graph.requirements), _node_lines(graph, names, version))
    yield from (f"  {line}" for line in lines)
    yield f"return {', '.join(names[value] for value in graph.outputs.values())}"


def _output_lines(graph: Graph, names: ValueNames) -> Iterator[str]:
    gradients: dict[str, GradientOutput] = {gradient.name: gradient for gradient in graph.provenance.gradients}
    for name, value in graph.outputs.items():
        gradient = gradients.get(name)
        meaning = f", of={format_name(gradient.of)}, wrt={format_name(gradient.wrt)}" if gradient else ""
        yield f"output {format_name(name)} = {format_name(names[value])}{meaning}"
