"""Telling a check on a tensor's elements from control flow that depends on them."""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from types import FrameType

_ESCAPES = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.NamedExpr)


def is_checking(frame: FrameType) -> bool:
    """Whether `frame` is in the test of an `assert`, or of an `if` whose body can only raise.

    One whose exception the same function catches, and then goes on, is control flow.
    """
    if _validates_a_distribution(frame):
        return True
    return frame.f_lineno in _checking_lines("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))


def _validates_a_distribution(frame: FrameType | None) -> bool:
    """A constraint such as `positive_definite` returns early where it fails, and the distribution then raises."""
    modules = []
    while frame is not None and (module := frame.f_globals.get("__name__", "")).startswith("torch."):
        modules.append(module)
        frame = frame.f_back
    return modules[:1] == ["torch.distributions.constraints"] and "torch.distributions.distribution" in modules


@functools.lru_cache(maxsize=16)
def _checking_lines(source: str) -> frozenset[int]:
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # the file has changed since it was imported
        return frozenset()
    checks = [each for each in statements if isinstance(each, ast.Assert | ast.If) and _only_raises(each)]
    caught = {each for block in statements if isinstance(block, ast.Try) for each in _caught_by(block)}
    checks = [each for each in checks if caught.isdisjoint([each, *getattr(each, "body", ())])]
    lines = {line for each in checks for line in range(each.lineno, (each.test.end_lineno or each.lineno) + 1)}
    others = (each for each in statements if each not in checks and not isinstance(each, ast.Raise))
    return frozenset(lines - {line for each in others for line in (each.lineno, _last_line(each))})


def _only_raises(statement: ast.Assert | ast.If) -> bool:
    body = statement.body if isinstance(statement, ast.If) else []
    escapes = any(isinstance(node, _ESCAPES) for part in (statement.test, *body) for node in ast.walk(part))
    return not escapes and (not body or isinstance(body[-1], ast.Raise))


def _caught_by(block: ast.Try) -> Iterator[ast.AST]:
    """The `assert`s and `raise`s in a `try` after which one of its handlers goes on, as far as their names tell."""
    handlers = [each.type for each in block.handlers if not isinstance(each.body[-1], ast.Raise)]
    names = {name for each in handlers for name in re.findall(r"\w+", ast.unparse(each) if each else "Exception")}
    waiting: list[ast.AST] = list(block.body)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Assert | ast.Raise):
            if not names.isdisjoint((_name_raised_by(node), "Exception", "BaseException")):
                yield node
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            waiting += ast.iter_child_nodes(node)


def _name_raised_by(statement: ast.Assert | ast.Raise) -> str:
    if isinstance(statement, ast.Assert):
        return "AssertionError"
    raised = statement.exc.func if isinstance(statement.exc, ast.Call) else statement.exc
    return ast.unparse(raised).rpartition(".")[2] if raised else ""


def _last_line(statement: ast.stmt) -> int | None:
    """That of a simple statement, which may share a line with a check."""
    return None if hasattr(statement, "body") else statement.end_lineno
