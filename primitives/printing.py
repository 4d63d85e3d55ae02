"""A graph as text."""

from typing import Any

from primitives.graph import Graph


def format_graph(graph: Graph) -> str:
    names: dict[Any, str] = {None: "none", **{value: name for name, value in graph.inputs.items()}}
    lines = [f"input {name}: {value.type}" for name, value in graph.inputs.items()]
    lines += [f"require {requirement.condition}" for requirement in graph.requirements]
    for node in graph.nodes:
        results = [f"{names.setdefault(v, f'%{len(names)}')}: {v.type}" for v in node.outputs if v is not None]
        arguments = [names[value] for value in node.inputs] + [f"{k}={v}" for k, v in node.attrs.items()]
        lines.append(f"{', '.join(results)} = {node.op.name}({', '.join(arguments)})")
    lines += [f"output {name} = {names[value]}" for name, value in graph.outputs.items()]
    return "\n".join(lines)
