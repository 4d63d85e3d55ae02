"""A failure as a Python program that needs nothing but this package."""

import base64
import textwrap
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from decomp.decomposition.decomposing import decompose
from decomp.language.composite import defined_op
from decomp.support.safetensors_files import serialize
from primitives import Graph
from primitives.ir.mapping import all_nodes, copy_node, rebuild
from primitives.ir.names import BUILT_IN
from primitives.ir.node import Origin
from primitives.ir.printing import format_graph, stored_arrays
from primitives.ir.types import Array

_MOST_SPELLED_OUT = 200
_WEIGHTS = "constants.safetensors"


def write_reproducer(graph: Graph, inputs: Mapping[str, Array], message: str, assertion: str) -> str:
    graph = _portable(graph)
    constants = stored_arrays(graph)
    text = format_graph(graph, _WEIGHTS if constants else "").replace("\\", "\\\\").replace("'", "\\'")
    body = [
        'path = pathlib.Path(tempfile.mkdtemp(), "failing.dg")',
        f"path.write_text('''\\\n{text}\n''', encoding=\"utf-8\")",
        *([f"path.with_name({_WEIGHTS!r}).write_bytes({_packed(serialize(constants))})"] if constants else []),
        "inputs = {",
        *(f"    {name!r}: {_array_source(array)}," for name, array in inputs.items()),
        "}",
        "results = decomp.compile(decomp.load(path))(**inputs)",
        *(f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in message), 110)),
        assertion,
    ]
    source = "\n".join(body).rstrip()
    modules = [name for name in ("base64", "pathlib", "tempfile", "zlib", "ml_dtypes") if f"{name}." in source]
    return f"import {', '.join(modules)}\nimport numpy as np\nimport decomp\n\n{source}\n"


def element_assertion(output: str, place: tuple[int, ...], expected: float, tolerance: float) -> str:
    actual = f"float(results[{output!r}][{', '.join(map(str, place)) or '()'}])"
    return (
        f"np.testing.assert_allclose({actual}, {_number(expected)}, rtol=0, atol={_number(float(f'{tolerance:.2g}'))})"
    )


def _portable(graph: Graph) -> Graph:
    """Without a user's own ops, which another process lacks, and without stored values and origins."""
    if not all(defined_op(BUILT_IN, node.op.name) is node.op for node in all_nodes(graph)):
        graph = decompose(graph)
    graph = rebuild(graph, lambda node, values: copy_node(node, values, Origin(failure=node.origin.failure)))
    requirements = [each._replace(reason="", where="") for each in graph.requirements]
    return Graph(graph.inputs, graph.nodes, graph.outputs, requirements)


def _array_source(array: Array) -> str:
    dtype = "ml_dtypes.bfloat16" if array.dtype.name == "bfloat16" else f"np.{array.dtype.name}"
    if array.size == 0:
        return f"np.zeros({array.shape}, {dtype})"
    if array.size > 4 and (array == array.flat[0]).all():
        return f"np.full({array.shape}, {_nested(array.flat[0])}, {dtype})"
    if array.size <= _MOST_SPELLED_OUT:
        return f"np.array({_nested(array)}, {dtype})"
    return f"np.frombuffer({_packed(array.tobytes())}, {dtype}).reshape({array.shape})"


def _nested(array: Any) -> str:
    if np.ndim(array):
        return f"[{', '.join(map(_nested, array))}]"
    number = array[()]
    return _number(float(str(number)) if number.dtype == np.float32 else number.item())


def _number(number: float) -> str:
    return repr(number).replace("inf", "np.inf").replace("nan", "np.nan")


def _packed(data: bytes) -> str:
    return f"zlib.decompress(base64.b64decode({base64.b64encode(zlib.compress(data, 1)).decode()!r}))"
