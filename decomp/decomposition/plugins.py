"""Ops, rules and targets that other packages offer through entry points."""

import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from decomp.rewrite.rules import Rule, as_rules, rules_in
from shape_infer import DecompError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")

OPS, RULES, TARGETS = "decomp.ops", "decomp.rules", "decomp.targets"


@cache
def entry_points(group: str) -> list["EntryPoint"]:
    """A group's entry points, in the order of their names."""
    from importlib import metadata  # slow to import

    return sorted(metadata.entry_points(group=group), key=lambda entry: (entry.name, entry.value))


def load(entry: "EntryPoint", convert: Callable[[Any], T]) -> T:
    try:
        return convert(entry.load())
    except Exception as error:
        raise DecompError(f"The plug-in {entry.name} ({entry.value}) cannot be loaded: {error}") from error


def _load_group(group: str, convert: Callable[[Any], T]) -> list[tuple[str, T]]:
    """One broken package should not stop the work that does not need it, so it only gets a warning."""
    loaded = []
    for entry in entry_points(group):
        try:
            loaded.append((f"plug-in {entry.name}", load(entry, convert)))
        except DecompError as error:
            warnings.warn(str(error), stacklevel=2)
    return loaded


_ops_requested = False


def import_installed_ops() -> None:
    """Defining an op registers it. The modules may look up ops themselves, so this does nothing when entered again."""
    global _ops_requested
    if not _ops_requested:
        _ops_requested = True
        _load_group(OPS, lambda module: module)


@cache
def installed_rules() -> list[tuple[str, tuple[Rule, ...]]]:
    """Each plug-in's name and rules. An entry point may be a module, a rule, or a list of rules."""
    return _load_group(RULES, lambda loaded: rules_in(loaded) if isinstance(loaded, ModuleType) else as_rules(loaded))
