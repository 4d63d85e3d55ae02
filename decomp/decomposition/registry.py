"""Finding an op by its name."""

from collections.abc import Container, Iterable

import decomp.ops  # noqa: F401  (defining the ops registers them)
from decomp.decomposition.plugins import import_installed_ops
from decomp.language.backpropagation import derived_op
from decomp.language.composite import COMPOSITES, USER_OPS, Composite, defined_op, split_name
from primitives.ir.names import BUILT_IN, USER, VERSION_1_NAMES
from primitives.ir.op import Op
from primitives.ir.primitive import PRIMITIVES
from shape_infer import DecompError, UnsupportedOpError
from shape_infer.errors import did_you_mean

_MAX_DERIVATIONS = 16
#: In a target's list these come before a user's op, so that `NAMES - {"erf"}` always means the primitives.
QUALIFIED_PRIMITIVES = frozenset(op.qualified_name for op in PRIMITIVES.values())


def find_op(given: str | Op, among: Container[str] = ()) -> Op:
    """The primitive, composite op or derived gradient op that is given as itself or by name.

    A bare name means the user's op if there is one, unless only the built-in is `among` these qualified names.
    """
    if isinstance(given, Op):
        return given
    if not isinstance(given, str):
        raise UnsupportedOpError(f"An op's name should be text, but is {given!r}.")
    if given not in VERSION_1_NAMES:  # a plug-in may have had the name before it was built in
        import_installed_ops()
    written, name = split_name(given)
    namespaces = [written] if written else [USER, BUILT_IN]
    found = [op for namespace in namespaces if (op := _lookup(namespace, name, _MAX_DERIVATIONS))]
    if not found:
        raise UnsupportedOpError(f"There is no op called {given}.{did_you_mean(given, [op.name for op in all_ops()])}")
    return next((op for op in found if op.qualified_name in among), found[0])


def find_ops(given: Iterable[str | Op] | str | Op, among: Container[str] = ()) -> dict[str, Op]:
    """One op or several, by their qualified names."""
    several = [given] if isinstance(given, str | Op) else given
    if not isinstance(several, Iterable):
        raise DecompError(f"Expected the names of ops, but got {given!r}.")
    return {op.qualified_name: op for op in (find_op(each, among) for each in several)}


def all_ops() -> list[Op]:
    """The primitives, the built-in composite ops, and then those of the user and of plug-ins."""
    import_installed_ops()
    return [*PRIMITIVES.values(), *COMPOSITES.values(), *USER_OPS.values()]


def _lookup(namespace: str, name: str, derivations: int) -> Op | None:
    found = defined_op(namespace, name)
    base, _, suffix = name.rpartition("_")
    if found is None and suffix in ("grad", "vjp") and derivations:
        forward = _lookup(namespace, base, derivations - 1)
        if isinstance(forward, Composite) and derived_op(forward).name == name:
            return derived_op(forward)
    return found
