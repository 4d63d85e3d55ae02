"""The small faults that can be planted in the source of a rule, and planting one in the running program."""

import ast
import copy
import gc
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from decomp import ops
from decomp.language.composite import forget_templates

_COMPARISONS: dict[type[ast.cmpop], tuple[type[ast.cmpop], ...]] = {
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.GtE),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
}
_OPERATORS: dict[type[ast.operator], type[ast.operator]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
}
#: Where each function takes its axis, if that is given by position.
_AXIS_POSITIONS = {
    **dict.fromkeys(("reduce_sum", "reduce_max", "cumsum", "cumprod", "argsort", "narrow", "pad_axis"), 1),
    **dict.fromkeys(("expand_dims", "squeeze", "along", "positions", "move_axis", "flip", "Rows"), 1),
    "gather": 2,
    "scatter_add": 3,
}
#: Calls that refuse bad input, and so are no part of a formula.
_GUARDS = ("check", "require", "expect_", "_expect", "_check")


@dataclass(frozen=True)
class Mutation:
    module: ModuleType
    #: The function or method at the top level of the module, as it is written, and the expression to change in it.
    function: ast.FunctionDef
    old: ast.expr
    new: ast.expr
    kind: str

    def __str__(self) -> str:
        place = f"{self.module.__name__.replace('.', '/')}.py:{self.old.lineno}"
        return f"{place}, {self.kind}: {ast.unparse(self.old)}  ->  {ast.unparse(self.new)}"

    @property
    def file(self) -> str:
        return inspect.getfile(self.module)

    @contextmanager
    def planted(self) -> Iterator[None]:
        """Swap the function's code, so that every op that calls it has the fault. No file is touched."""
        changed = copy.deepcopy(self.function, {id(self.old): self.new})
        code = compile(ast.fix_missing_locations(ast.Module([changed], [])), self.file, "exec")
        mutant = next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == changed.name)
        function = _FUNCTIONS[self.file, mutant.co_firstlineno, mutant.co_name]
        original, function.__code__ = function.__code__, mutant
        _forget(self.module)
        try:
            yield
        finally:
            function.__code__ = original
            _forget(self.module)


class _Functions(dict[tuple[str, int, str], FunctionType]):
    """Live functions by where they are defined. Decorators hide many of them from their modules."""

    def __missing__(self, key: tuple[str, int, str]) -> FunctionType:
        for each in gc.get_objects():
            if type(each) is FunctionType:
                self[each.__code__.co_filename, each.__code__.co_firstlineno, each.__code__.co_name] = each
        if key not in self:
            raise KeyError(key)
        return self[key]


_FUNCTIONS = _Functions()


def _forget(module: ModuleType) -> None:
    forget_templates()
    for each in vars(module).values():
        if hasattr(each, "cache_clear"):
            each.cache_clear()


def mutations_of(module: ModuleType) -> Iterator[Mutation]:
    tree = ast.parse(Path(inspect.getfile(module)).read_text(encoding="utf-8"))
    for outer in tree.body:
        for function in outer.body if isinstance(outer, ast.ClassDef) else [outer]:
            if isinstance(function, ast.FunctionDef) and _is_part_of_a_rule(function) and _is_used(function):
                for old in (each for statement in function.body for each in _expressions(statement)):
                    yield from (Mutation(module, function, old, new, kind) for kind, new in _changes(old))


def _is_part_of_a_rule(function: ast.FunctionDef) -> bool:
    """As opposed to what checks a rule: its reference in PyTorch, its examples, and the drawing of its inputs."""
    parameters = {each.arg for each in function.args.args}
    is_for_checking = parameters & {"torch", "rng"} or "torch" in function.name or "example" in function.name
    return not is_for_checking and not function.name.startswith(_GUARDS)


def _is_used(function: ast.FunctionDef) -> bool:
    """Whether it is an op, or is mentioned in the ops' source. Some helpers there serve only the frontends."""
    return bool(function.decorator_list) or function.name.startswith("__") or _words_in_rules()[function.name] > 1


@cache
def _words_in_rules() -> Counter[str]:
    files = Path(inspect.getfile(ops)).parent.glob("*.py")
    return Counter(word for file in files for word in re.findall(r"\w+", file.read_text(encoding="utf-8")))


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr | ast.arguments) or _called(node).startswith(_GUARDS):
        return
    if isinstance(node, ast.expr):
        yield node
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "annotation", None) and child is not getattr(node, "returns", None):
            yield from _expressions(child)


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _changes(node: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Compare(left, [comparison], [right]):
            for other in _COMPARISONS.get(type(comparison), ()):
                yield "flipped comparison", ast.Compare(left, [other()], [right])
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            yield "dropped term", left
            yield "wrong operator", ast.BinOp(left, _OPERATORS[type(operator)](), right)
        case ast.UnaryOp(ast.USub() | ast.Invert(), operand) if not isinstance(operand, ast.Constant):
            yield "dropped sign", operand
        case ast.Constant(number) if type(number) in (int, float):
            yield "off by one", ast.Constant(number + 1)  # type: ignore[operator]
        case ast.Call(function, [condition, first, second], []) if _called(node) == "where":
            yield "swapped branches", ast.Call(function, [condition, second, first], [])
            yield "dropped case", second
        case ast.Call():
            yield from (("swapped axis", changed) for changed in _with_another_axis(node))


def _with_another_axis(call: ast.Call) -> Iterator[ast.Call]:
    def previous(axis: ast.expr) -> ast.expr:
        return ast.BinOp(axis, ast.Sub(), ast.Constant(1))

    at = _AXIS_POSITIONS.get(_called(call), len(call.args))
    if at < len(call.args) and not isinstance(call.args[at], ast.Starred):
        yield ast.Call(call.func, [*call.args[:at], previous(call.args[at]), *call.args[at + 1 :]], call.keywords)
    if any(each.arg == "axis" for each in call.keywords):
        keywords = [ast.keyword("axis", previous(each.value)) if each.arg == "axis" else each for each in call.keywords]
        yield ast.Call(call.func, call.args, keywords)
