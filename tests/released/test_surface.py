"""A program written against a release keeps working. Never edit a release's file: fix the code."""

import ast
from itertools import zip_longest
from pathlib import Path

import pytest

from tests.released.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))


def parameters(text):
    """The positional parameters as (name, may be named, default), the keyword-only ones' defaults, and the stars."""
    arguments = ast.parse(f"def f({text}: pass").body[0].args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + list(map(ast.unparse, arguments.defaults))
    ordered = [(each.arg, each in arguments.args, default) for each, default in zip(positional, defaults)]
    keywords = {
        each.arg: default and ast.unparse(default) for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults)
    }
    return ordered, keywords, (bool(arguments.vararg), bool(arguments.kwarg))


def takes_every_call(old, new):
    """Whether each call that fits the `old` parameters means the same with the `new` ones."""
    (old_ordered, old_keywords, old_stars), (new_ordered, new_keywords, new_stars) = parameters(old), parameters(new)
    for before, after in zip_longest(old_ordered, new_ordered):
        if after is None or (before is None and after[2] is None):
            return False
        if before and ((before[1] and before[:2] != after[:2]) or before[2] not in (None, after[2])):
            return False
    named = new_keywords | {name: default for name, may_be_named, default in new_ordered if may_be_named}
    return (
        all(name in named and default in (None, named[name]) for name, default in old_keywords.items())
        and all(default is not None for name, default in new_keywords.items() if name not in old_keywords)
        and all(after for before, after in zip(old_stars, new_stars) if before)
    )


def broken(released, today):
    signatures = dict(line.partition("(")[::2] for line in today)
    for line in released:
        name, _, old = line.partition("(")
        if name not in signatures or (old and not (signatures[name] and takes_every_call(old, signatures[name]))):
            yield line


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.stem)
def test_every_released_name_signature_and_flag_is_still_there(release):
    assert list(broken(release.read_text(encoding="utf-8").splitlines(), surface())) == []


@pytest.mark.parametrize(
    "today",
    ["g(a, b=1, *, c=2)", "f", "f(a, *, c=2)", "f(z, b=1, *, c=2)", "f(a, b=0, *, c=2)", "f(a, b, *, c=2)",
     "f(a, /, b=1, *, c=2)", "f(a, b=1)", "f(a, b=1, *, c=3)", "f(a, b=1, *, c=2, d)", "f(a, z=0, b=1, *, c=2)"],
)  # fmt: skip
def test_a_change_that_breaks_a_call_is_noticed(today):
    assert list(broken(["f(a, b=1, *, c=2)"], [today])) == ["f(a, b=1, *, c=2)"]


@pytest.mark.parametrize("today", ["f(a=(), b=1, *, c=2)", "f(a, b=1, z=0, *, c=2, d=3)", "f(a, b=1, c=2)"])
def test_a_change_that_only_adds_is_allowed(today):
    assert list(broken(["f(a, b=1, *, c=2)"], [today])) == []
