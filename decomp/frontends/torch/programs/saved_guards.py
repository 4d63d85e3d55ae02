"""The guards of an exported program: the conditions on its inputs' sizes under which its graph is the module's.

PyTorch keeps them as Python text, such as `L['x'].size()[0] % 4 != 0`. That text may come from a file, so it is never
run. It is parsed, and the few forms listed here are computed on the traced inputs, whose sizes are symbolic.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from decomp.foreign.torch_internals import guard_texts, tree_flatten_with_path, tree_path_text
from decomp.frontends.torch.programs.fx import require_of_sizes
from shape_infer import DecompError, UnsupportedOpError

_LARGEST_EXPONENT = 64
#: PyTorch also spells a slice's stride as a size of the tensor that it was cut from.
_STRIDE = re.compile(r"L[^ ]+\.(stride|_base\.size)\(\)\[\d+\]")


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int | float) or abs(exponent) > _LARGEST_EXPONENT:
        raise ValueError(f"the exponent {exponent} is not a small constant")
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: _power, ast.USub: operator.neg,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not,
}  # fmt: skip

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs, "round": round, "torch.sym_float": torch.sym_float,
    "torch.sym_max": torch.sym_max, "torch.sym_min": torch.sym_min,
    "math.floor": math.floor, "math.ceil": math.ceil, "math.trunc": math.trunc,
    "max": lambda *numbers: functools.reduce(torch.sym_max, numbers),
    "min": lambda *numbers: functools.reduce(torch.sym_min, numbers),
}  # fmt: skip


def require_guards(exported: ExportedProgram, arguments: Sequence[Any]) -> None:
    """Make each guard a requirement of the graph being traced. `arguments` are the user's, flattened."""
    sources = {name: arguments[position] for name, position in _source_names(exported).items()}
    for text in guard_texts(exported):
        try:
            guard = ast.parse(text, mode="eval").body
            condition = _only_tells_of_gaps(guard) or _evaluate(guard, sources)
        except DecompError:
            raise
        except Exception as error:
            raise UnsupportedOpError(
                f"The exported program holds only where {text}, which a graph cannot check: {error}. "
                "Export it with those sizes static and contiguous examples, or give the module itself to from_torch."
            ) from error
        readable = re.sub(r"L\['(\w+)'\]", r"\1", text)
        require_of_sizes(condition, f"The program was exported with the guard {readable}.")


def _only_tells_of_gaps(guard: ast.expr) -> bool:
    """Whether it says that a stride differs from some size, as those of a sliced example do. That limits no size."""
    match guard:
        case ast.Compare(left, [ast.NotEq()], [right]):
            return any(_STRIDE.fullmatch(ast.unparse(side)) for side in (left, right))
    return False


def _source_names(exported: ExportedProgram) -> dict[str, int]:
    """Each text by which a guard may name an argument, and that argument's position among the flattened ones."""
    structure, signature = exported.call_spec.in_spec, exported.module_call_graph[0].signature
    positions = range(structure.num_leaves)
    args, kwargs = structure.unflatten(positions)
    named = {**dict(zip(signature.forward_arg_names or (), args)), **kwargs} if signature else kwargs
    # The items of `*rest` are listed as `rest_0` and so on, and those of `**others` under their keys alone.
    numbered = filter(None, map(re.compile(r"(.+)_(\d+)").fullmatch, named))
    items = {f"L[{match[1]!r}][{match[2]}]": named[match[0]] for match in numbered}
    roots = {"L['flat_args']": list(positions), **items, **{f"L[{name!r}]": tree for name, tree in named.items()}}
    return {
        root + tree_path_text(path): position
        for root, tree in roots.items()
        for path, position in tree_flatten_with_path(tree)[0]
    }


def _evaluate(node: ast.expr, sources: Mapping[str, Any]) -> Any:
    def apply(operation: ast.AST, *operands: ast.expr) -> Any:
        return _OPERATORS[type(operation)](*(_evaluate(each, sources) for each in operands))

    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Call(ast.Attribute(source, "size"), []), ast.Constant(int() as axis)):
            return _source(source, sources, Tensor).shape[axis]
        case ast.Subscript() | ast.Attribute():
            return _source(node, sources, int | float)
        case ast.UnaryOp(operation, operand) if type(operation) in _OPERATORS:
            return apply(operation, operand)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return apply(operation, left, right)
        case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
            return apply(relation, left, right)
        case ast.BoolOp(junction, parts):
            return functools.reduce(_OPERATORS[type(junction)], (_evaluate(part, sources) for part in parts))
        case ast.Call(function, operands, []) if ast.unparse(function) in _FUNCTIONS:
            return _FUNCTIONS[ast.unparse(function)](*(_evaluate(each, sources) for each in operands))
    raise ValueError(f"{ast.unparse(node)} has no translation")


def _source(node: ast.expr, sources: Mapping[str, Any], kind: Any) -> Any:
    text = ast.unparse(node)
    as_keyword = re.sub(r"^L\['\w+'\]", "L", text)
    found = sources.get(text, sources.get(as_keyword))
    if not isinstance(found, kind):
        raise ValueError(f"{text} is not the size of an input")
    return found
