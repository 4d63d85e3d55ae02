"""Conditions that a program puts on its data."""

from decomp.frontends.common.importer import importer
from primitives import Value
from primitives.checks import require
from primitives.flow import checked, size_from
from primitives.ir.types import I64
from shape_infer import ne


def require_in_run(holds: Value, failure: str) -> None:
    """Fail every run in which a condition is false, whichever results that run uses."""
    indicator = holds.astype(I64)
    settled = importer().peek(indicator)
    if settled is None:
        size_from(checked(indicator, holds, failure))  # unlike a check, reading a size is never dead code
    else:
        require(ne(settled.item(), 0), failure)
