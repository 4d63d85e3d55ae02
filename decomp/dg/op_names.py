"""Which op a name in a `.dg` file means. That never depends on what else is defined, or was built in later."""

from decomp.decomposition.plugins import import_installed_ops
from decomp.decomposition.registry import all_ops
from decomp.language.backpropagation import derived_op
from decomp.language.composite import USER_OPS, Composite, op_spelled, split_name
from primitives import Graph
from primitives.control import CONTROL, Control
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op
from shape_infer import DecompError, UnsupportedOpError
from shape_infer.errors import did_you_mean


def op_called(spelling: str, masks: int, version: int) -> Op:
    """The op of a call that has this many `wanted` masks.

    A derived gradient op shows in its mask, so it keeps its meaning if a written op takes its name.
    """
    found = op_spelled(spelling, version)
    base, _, suffix = spelling.rpartition("_")
    has_own_mask = found is not None and "wanted" in found.attribute_names
    if masks and suffix in ("grad", "vjp") and not has_own_mask:
        forward = op_called(base, masks - 1, version)
        if isinstance(forward, Composite):
            return derived_op(forward)
    if found is None:
        import_installed_ops()
        found = op_spelled(spelling, version)
    if version < 2 and (isinstance(found, Control) or (found is None and spelling in CONTROL)):
        advice = "" if found else " An op of your own by that name must be defined before the file is loaded."
        raise UnsupportedOpError(f"Version 1 has no {spelling}. Start the file with `decomp 2`.{advice}")
    if found is None:
        raise UnsupportedOpError(_why_unknown(spelling))
    return found


def _why_unknown(spelling: str) -> str:
    _, name = split_name(spelling)
    advice = "An op of your own must be defined before the file is loaded."
    if namesake := next((op for op in all_ops() if op.name == name), None):
        whose = "The built-in" if namesake.is_built_in else "Your own"
        return f"There is no op called {spelling}. {advice} {whose} {name} is another op, written {namesake.spelling}."
    return f"There is no op called {spelling}.{did_you_mean(spelling, [op.spelling for op in all_ops()])} {advice}"


def expect_current_ops(graph: Graph) -> None:
    """Text holds only an op's name, which means its latest definition."""
    for op in dict.fromkeys(node.op.definition for node in all_nodes(graph)):
        if not op.is_built_in and USER_OPS.get(op.name) is not op:
            raise DecompError(
                f"The graph holds a definition of {op.name} that has since been replaced, so its text would mean "
                "another op. Trace it again, or decompose it first."
            )
