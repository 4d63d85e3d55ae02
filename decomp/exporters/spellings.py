"""How a format says which ops it has, and how it writes each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from decomp.decomposition.target import BUILT_IN_TARGETS, Target, keeps_branches
from decomp.decomposition.target_files import Test
from decomp.rewrite.rules import Rule
from primitives import NAMES, DType, Node
from primitives.control import cond, read_size, scan
from primitives.ir.op import Op

F = TypeVar("F", bound=Callable[..., Any])
#: Which nodes of each control form a format keeps.
CONTROL_FORMS: dict[Op, Test] = {scan: bool, cond: keeps_branches, read_size: bool}


class Spellings(dict[Op, Callable[..., Any]]):
    """How a format spells each op: `function(writer, out, *inputs, **attrs)`."""

    def of(self, *ops: Op) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(ops, function))
            return function

        return register

    def one_to_one(self, names: Mapping[Op, Any], spell: Callable[..., Any]) -> None:
        """Add ops that the format has under another name: `spell(name, writer, out, *inputs)`."""
        self.update({op: partial(spell, name) for op, name in names.items()})

    def write(self, writer: object, node: Node) -> Any:
        return self[node.op](writer, node.output, *node.inputs, **node.attrs)


def format_target(name: str, kept: Mapping[Op, Test], workarounds: Sequence[Rule] = ()) -> Target:
    """Add a built-in target: the primitives, and those nodes of other ops that the format keeps whole.

    It refuses any node that one of the `workarounds` fits, and so any op that one of them always fits.
    """

    def accepts(node: Node) -> bool:
        return kept.get(node.op, bool)(node) and not any(
            rule.root is node.op and rule.fits(node) for rule in workarounds
        )

    lacking = {rule.root.name for rule in workarounds if rule.when is None}
    narrowed = [*kept, *(rule.root for rule in workarounds if rule.root.name not in lacking)]
    target = Target(name, [*(NAMES - lacking), *kept], when=dict.fromkeys(narrowed, accepts), rules=workarounds)
    BUILT_IN_TARGETS[name] = target
    return target


def on_floats(node: Node) -> bool:
    return node.output.dtype.is_float


def on_integers(node: Node) -> bool:
    return node.output.dtype.is_integer


def in_f32(node: Node) -> bool:
    return node.output.dtype.compute is DType.F32


def has_fixed_settings(node: Node) -> bool:
    """Whether each attribute is a number or a word, and so none depends on a dynamic size."""
    return all(isinstance(setting, int | float | str) for setting in node.attrs.values())
