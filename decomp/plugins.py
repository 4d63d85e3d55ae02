"""Ops, rules and targets that other packages offer through entry points."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from decomp.rewrite.rules import Rule, as_rules
from shape_infer import DecompError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

OPS, RULES, TARGETS = "decomp.ops", "decomp.rules", "decomp.targets"


@cache
def _all_entry_points() -> "EntryPoints":
    from importlib.metadata import EntryPoints, distributions  # slow to import, and to scan

    return EntryPoints({each for package in distributions() for each in package.entry_points})


def entry_points(group: str) -> dict[str, "EntryPoint"]:
    """A group's entry points by name, in the order of their names."""
    return {each.name: each for each in sorted(_all_entry_points().select(group=group), key=lambda each: each.name)}


def load(entry: "EntryPoint", convert: Callable[[Any], Any] = lambda loaded: loaded) -> Any:
    try:
        return convert(entry.load())
    except Exception as error:
        raise DecompError(f"The plug-in {entry.name} ({entry.value}) cannot be loaded: {error}") from error


def _load_group(group: str, convert: Callable[[Any], Any]) -> dict[str, Any]:
    """One broken package should not stop the work that does not need it, so it only gets a warning."""
    loaded = {}
    for name, entry in entry_points(group).items():
        try:
            loaded[name] = load(entry, convert)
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
def installed_rules() -> Mapping[str, tuple[Rule, ...]]:
    return {f"plug-in {name}": rules for name, rules in _load_group(RULES, as_rules).items()}
