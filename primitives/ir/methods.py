"""The functions behind the operators and methods of values and graphs.

`x + y` records an op, yet this package knows no particular op. So the modules above it enter their functions here, and
a method finds its own by name.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

METHODS: dict[str, Callable[..., Any]] = {}


def method(function: F) -> F:
    METHODS[function.__name__] = function
    return function
