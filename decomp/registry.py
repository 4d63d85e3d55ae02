"""Finding an op by its name."""

import difflib

import decomp.ops  # noqa: F401  (defining the ops registers them)
from decomp.autodiff.backpropagation import derived_op
from decomp.composite import COMPOSITES, Composite
from primitives.op import PRIMITIVES, Op
from shape_infer import UnsupportedOpError

_MAX_DERIVATIONS = 16


def find_op(name: str) -> Op:
    """The primitive, composite op or derived gradient op called `name`."""
    found = _lookup(name, _MAX_DERIVATIONS) if isinstance(name, str) else None
    if found is None:
        close = difflib.get_close_matches(str(name), [*PRIMITIVES, *COMPOSITES], n=1)
        raise UnsupportedOpError(f"There is no op called {name}." + (f" Did you mean {close[0]}?" if close else ""))
    return found


def _lookup(name: str, derivations: int) -> Op | None:
    found: Op | None = PRIMITIVES.get(name) or COMPOSITES.get(name)
    base, _, suffix = name.rpartition("_")
    if found is None and suffix in ("grad", "vjp") and derivations:
        forward = _lookup(base, derivations - 1)
        if isinstance(forward, Composite) and derived_op(forward).name == name:
            return derived_op(forward)
    return found
