"""Finding an op by its name."""

from collections.abc import Iterable

import decomp.ops  # noqa: F401  (defining the ops registers them)
from decomp.decomposition.plugins import import_installed_ops
from decomp.language.backpropagation import derived_op
from decomp.language.composite import COMPOSITES, Composite
from primitives.ir.op import Op
from primitives.ir.primitive import PRIMITIVES
from shape_infer import DecompError, UnsupportedOpError
from shape_infer.errors import did_you_mean

_MAX_DERIVATIONS = 16


def find_op(name: str) -> Op:
    """The primitive, composite op or derived gradient op called `name`."""
    if not isinstance(name, str):
        raise UnsupportedOpError(f"An op's name should be text, but is {name!r}.")
    if (found := _lookup(name, _MAX_DERIVATIONS)) is None:
        import_installed_ops()
        found = _lookup(name, _MAX_DERIVATIONS)
    if found is None:
        raise UnsupportedOpError(f"There is no op called {name}.{did_you_mean(name, [*PRIMITIVES, *COMPOSITES])}")
    return found


def op_names(given: Iterable[str | Op] | str | Op) -> frozenset[str]:
    """The names of one op or several, each given as itself or by a name that exists."""
    several = [given] if isinstance(given, str | Op) else given
    if not isinstance(several, Iterable):
        raise DecompError(f"Expected the names of ops, but got {given!r}.")
    return frozenset((each if isinstance(each, Op) else find_op(each)).name for each in several)


def _lookup(name: str, derivations: int) -> Op | None:
    found: Op | None = PRIMITIVES.get(name) or COMPOSITES.get(name)
    base, _, suffix = name.rpartition("_")
    if found is None and suffix in ("grad", "vjp") and derivations:
        forward = _lookup(base, derivations - 1)
        if isinstance(forward, Composite) and derived_op(forward).name == name:
            return derived_op(forward)
    return found
