"""Finding which of our ops a frontend's table entry uses, for the generated page of ops."""

import functools
import inspect
from typing import Any

_TABLE_PACKAGES = (".tables.", ".common.")


def mentioned_names(function: Any) -> set[str]:
    """The names in a table's function, in what it closes over, and in the helpers from the tables that it calls."""
    names: set[str] = set()
    pending, visited = [function], set()
    while pending:
        each = pending.pop()
        if isinstance(each, functools.partial):
            pending += [each.func, *each.args, *each.keywords.values()]
        elif not inspect.isfunction(each) or not any(part in each.__module__ for part in _TABLE_PACKAGES):
            names.update([each.name] if isinstance(getattr(each, "name", None), str) else [])
        elif each not in visited:
            visited.add(each)
            names.update(each.__code__.co_names)
            pending += map(each.__globals__.get, each.__code__.co_names)
            pending += [*(cell.cell_contents for cell in each.__closure__ or ()), *(each.__defaults__ or ())]
    return names
