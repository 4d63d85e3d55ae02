"""Compiling a model's source anew, so that an `if` on sizes can run both of its sides.

    if n % 2:                   def if_true(): nonlocal x; x = pad(x)
        x = pad(x)      =>      def if_false(): nonlocal x
                                fork(lambda: n % 2, if_true, if_false, ("x",), False)

Where a side returns, the rest of the function joins each side. The functions have the new code only during a run.
"""

import ast
import gc
import linecache
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from types import CodeType, FunctionType
from typing import Any

from decomp.frontends.torch.branches import forks

_FORKS = f"__import__({forks.__name__!r}, fromlist=['fork'])"
#: What a side may hold. A bare call is there for its effect, which the side that is not taken must not have.
_HARMLESS = (ast.Assign, ast.AugAssign, ast.If, ast.For, ast.With, ast.Return, ast.Pass, ast.Assert, ast.Raise)
#: These mean something else in a nested function.
_BOUND_TO_THE_FUNCTION = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)


#: A file's path, and the number of a line in it.
Line = tuple[str, int]


class Rewrites:
    """New code for the functions that have a branch on one of these lines."""

    def __init__(self, lines: Collection[Line] = ()) -> None:
        self.lines = frozenset(lines)
        codes: dict[CodeType, CodeType] = {}
        for path in {path for path, _ in lines}:
            codes |= _recompiled(path, {number for other, number in lines if other == path})
        paths = {code.co_filename for code in codes}
        functions = (each for each in gc.get_objects() if type(each) is FunctionType) if codes else ()
        in_those_files = (each for each in functions if each.__code__.co_filename in paths)
        self._functions = [
            (each, each.__code__, codes[each.__code__]) for each in in_those_files if each.__code__ in codes
        ]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        try:
            for function, _, new in self._functions:
                function.__code__ = new
            yield
        finally:
            for function, old, _ in self._functions:
                function.__code__ = old


def can_be_rewritten(line: Line) -> bool:
    path, number = line
    return bool(_recompiled(path, {number}))


def _recompiled(path: str, lines: set[int]) -> dict[CodeType, CodeType]:
    """From the code that the source gives as it is, which a stale file's functions do not have, to the new."""
    source = "".join(linecache.getlines(path))
    try:
        forker = _Forker(lines)
        tree = forker.visit(ast.parse(source))
        if not forker.has_changed:
            return {}
        old, new = (_functions_in(compile(each, path, "exec", dont_inherit=True)) for each in (source, tree))
    except SyntaxError:
        return {}
    around = {key: code for key, code in old.items() if any(line in lines for line in _lines_of(code))}
    return {code: new[key] for key, code in around.items() if key in new and new[key].co_freevars == code.co_freevars}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _lines_of(code: CodeType) -> Iterator[int | None]:
    return (line for each in _nested(code) for _, _, line in each.co_lines())


def _functions_in(module: CodeType) -> dict[tuple[str, int], CodeType]:
    """By name and first line, less the lambdas that share both."""
    found = [((code.co_qualname, code.co_firstlineno), code) for code in _nested(module)]
    counts = Counter(key for key, _ in found)
    return {key: code for key, code in found if counts[key] == 1}


class _Forker(ast.NodeTransformer):
    def __init__(self, lines: set[int]) -> None:
        self._lines = lines
        self._flags: set[str] = set()
        #: The variables that the forks so far assign.
        self._merged: set[str] = set()
        self.has_changed = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = list(map(self.visit, node.decorator_list))
        if not self._spans_a_line(node) or _holds(node.body, (ast.Global, ast.Nonlocal)) or _compares_identities(node):
            return node
        outer_flags, self._flags = self._flags, _flags_of(node)
        node.body = self._block(node.body, ends_the_function=True)
        self._flags = outer_flags
        node.body = list(map(_CheckedReads(self._merged).visit, node.body))
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if self._can_fork(node, []) and not _holds([node], ast.Return):
            return self._forked(node, [], returns=False)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if not self._is_asked(node.test) or _holds([node], _BOUND_TO_THE_FUNCTION):
            return node
        return self._call("fork", node, *map(_deferred, (node.test, node.body, node.orelse)))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_flag = all(isinstance(target, ast.Name) and target.id in self._flags for target in node.targets)
        if is_flag and self._is_asked(node.value):
            node.value = self._call("truth", node.value, _deferred(node.value))
            return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if (pred := _pred_of(node)) is not None and self._is_asked(pred):
            node.args[0] = self._call("truth", pred, _deferred(pred))
        return node

    def _block(self, statements: Sequence[ast.stmt], *, ends_the_function: bool) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for at, statement in enumerate(statements):
            rest = statements[at + 1 :]
            may_return = ends_the_function and isinstance(statement, ast.If) and _holds([statement], ast.Return)
            if may_return and isinstance(statement, ast.If) and self._can_fork(statement, rest):
                return block + self._forked(statement, rest, returns=True)
            visited = self.visit(statement)
            block += visited if isinstance(visited, list) else [visited]
        return block

    def _spans_a_line(self, node: ast.expr | ast.stmt) -> bool:
        return any(node.lineno <= line <= (node.end_lineno or line) for line in self._lines)

    def _is_asked(self, test: ast.expr) -> bool:
        return self._spans_a_line(test) and not _holds([test], _BOUND_TO_THE_FUNCTION)

    def _can_fork(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        sides = [*node.body, *node.orelse, *rest]
        if not self._is_asked(node.test) or any(isinstance(each, ast.Raise) for each in sides):
            return False
        return all(_is_harmless(each) for statement in sides for each in ast.walk(statement))

    def _forked(self, node: ast.If, rest: Sequence[ast.stmt], *, returns: bool) -> list[ast.stmt]:
        names = sorted({name for statement in (*node.body, *node.orelse, *rest) for name in _assigned(statement)})
        self._merged.update(names)
        # An assignment that never runs keeps each name a local of the function.
        statements = [_parsed(f"if False: {name} = None", node) for name in names]
        for name, own in (("__if_true__", node.body), ("__if_false__", node.orelse)):
            side = _parsed(f"def {name}(): {'nonlocal ' + ', '.join(names) if names else 'pass'}", node)
            side.body += self._block([*own, *deepcopy(rest)], ends_the_function=returns)
            statements.append(side)
        others = _parsed(f"__if_true__, __if_false__, {names}, {returns}", node).value.elts
        call = self._call("fork", node.test, _deferred(node.test), *others)
        return [*statements, ast.copy_location(ast.Return(call) if returns else ast.Expr(call), node.test)]

    def _call(self, name: str, place: ast.expr, *args: ast.expr) -> ast.expr:
        self.has_changed = True
        return _call_of(name, place, *args)


class _CheckedReads(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _call_of("read", node, node) if node.id in self._names and isinstance(node.ctx, ast.Load) else node


def _call_of(name: str, place: ast.expr, *args: ast.expr) -> ast.expr:
    call: ast.Call = _parsed(f"{_FORKS}.{name}()", place).value
    call.args += args
    return call


def _parsed(text: str, place: ast.AST) -> Any:
    """A statement that tracebacks show at `place`."""
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _deferred(expression: ast.expr) -> ast.Lambda:
    function: ast.Lambda = _parsed("lambda: None", expression).value
    function.body = expression
    return function


def _holds(nodes: Sequence[ast.AST], kinds: Any) -> bool:
    return any(isinstance(each, kinds) for node in nodes for each in ast.walk(node))


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.stmt):
        return isinstance(node, _HARMLESS)
    changes_an_object = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    return not (changes_an_object or isinstance(node, _BOUND_TO_THE_FUNCTION))


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _assigned(child)


def _compares_identities(function: ast.FunctionDef) -> bool:
    """Whether it asks `a is b` of two of its variables. A merged tensor is new, even where a side hands one on."""
    variables = {*_assigned(function), *(each.arg for each in ast.walk(function) if isinstance(each, ast.arg))}
    return any(
        all(isinstance(each, ast.Name) and each.id in variables for each in (node.left, *node.comparators))
        for node in ast.walk(function)
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
    )


def _pred_of(node: ast.AST) -> ast.expr | None:
    """The first argument of a call of `torch.cond`."""
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) == "torch.cond":
        return node.args[0]
    return None


def _flags_of(function: ast.FunctionDef) -> set[str]:
    """The names that are read for their truth alone."""
    nodes = list(ast.walk(function))
    tests = [each.test if isinstance(each, ast.If | ast.IfExp) else _pred_of(each) for each in nodes]
    for test in tests:
        if isinstance(test, ast.BoolOp):
            tests += test.values
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            tests.append(test.operand)
    reads = [each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)]
    reads += [each.target for each in nodes if isinstance(each, ast.AugAssign) and isinstance(each.target, ast.Name)]
    return {each.id for each in reads} - {each.id for each in reads if each not in tests}
