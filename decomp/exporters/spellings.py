"""How a format says which ops it has, and how it writes each."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from primitives import DType, Node
from primitives.op import Op

F = TypeVar("F", bound=Callable[..., Any])


class Spellings(dict[str, Callable[..., Any]]):
    """How a format spells each op, by name: `function(writer, out, *inputs, **attrs)`."""

    def of(self, *ops: Op | str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(map(str, ops), function))
            return function

        return register

    def one_to_one(self, names: Mapping[Any, Any], spell: Callable[..., Any]) -> None:
        """Add ops that the format has under another name: `spell(name, writer, out, *inputs)`."""
        self.update({str(op): partial(spell, name) for op, name in names.items()})


def on_floats(node: Node) -> bool:
    return node.output.dtype.is_float


def on_integers(node: Node) -> bool:
    return node.output.dtype.is_integer


def in_f32(node: Node) -> bool:
    return node.output.dtype.compute is DType.F32
