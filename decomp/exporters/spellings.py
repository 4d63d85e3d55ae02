"""The table in which a format says how it writes each op."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from primitives.op import Op

F = TypeVar("F", bound=Callable[..., Any])


class Spellings(dict[str, Callable[..., Any]]):
    """How a format spells each op, by name: `function(writer, out, *inputs, **attrs)`."""

    def of(self, *ops: Op | str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(map(str, ops), function))
            return function

        return register

    def one_to_one(self, names: Mapping[Op | str, Any], spell: Callable[..., Any]) -> None:
        """Add ops that the format has under another name: `spell(name, writer, out, *inputs)`."""
        self.update({str(op): partial(spell, name) for op, name in names.items()})
