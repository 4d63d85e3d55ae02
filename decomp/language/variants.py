"""An op as a backend with limits has it: the same name and meaning, on tensors that are held another way.

A variant is a composite op whose body converts its operands, calls the plain op, and converts the results back. So any
other backend decomposes it, and no rule, gradient or printer of the plain op mistakes it for that.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from decomp.language.composite import Composite
from primitives import Value, constant
from primitives.arrays import move_axis
from primitives.checks import check
from primitives.control import Control
from primitives.ir.op import Op
from primitives.ir.types import I32, I64


class Conversion(NamedTuple):
    #: The attribute that a variant has beyond the plain op's, and its one value.
    attribute: str
    setting: Any
    to_plain: Callable[[Value], Value]
    from_plain: Callable[[Value], Value]


#: Axis 1 comes last, in each operand and result that has three axes or more.
CHANNELS_LAST = Conversion(
    "channels_last",
    True,
    lambda x: move_axis(x, -1, 1) if x.ndim > 2 else x,
    lambda x: move_axis(x, 1, -1) if x.ndim > 2 else x,
)
#: i32 stands for i64.
INDICES_IN_I32 = Conversion(
    "index_dtype",
    I32,
    lambda x: x.astype(I64) if x.dtype is I32 else x,
    lambda x: x.astype(I32) if x.dtype is I64 else x,
)


class Variant(Composite[..., Any]):
    def __init__(self, plain: Op, conversion: Conversion) -> None:
        super().__init__(_body(plain, conversion), getattr(plain, "output_names", ["out"]), widen=False)
        self.plain, self.conversion = plain, conversion
        self.namespace = plain.namespace

    @property
    def definition(self) -> Op:
        return self.plain.definition

    @cached_property
    def conversions(self) -> tuple[Conversion, ...]:
        """Its own, and those of the op that it varies."""
        return (*conversions_of(self.plain), self.conversion)


def conversions_of(op: Op) -> tuple[Conversion, ...]:
    return op.conversions if isinstance(op, Variant) else ()


@lru_cache(maxsize=1024)
def variant(op: Op, conversion: Conversion) -> Variant:
    name = conversion.attribute
    check(name not in op.signature.parameters, f"A target's limit needs the name {name}, which {op.name} already uses.")
    return Variant(op, conversion)


def variant_with(op: Op, attributes: Iterable[str]) -> Op:
    """The op, or that variant of it, which takes these attributes."""
    if op is constant or isinstance(op, Control):
        return op
    extra = set(attributes) - op.signature.parameters.keys()
    for conversion in (CHANNELS_LAST, INDICES_IN_I32):
        if conversion.attribute in extra:
            op = variant(op, conversion)
    return op


def _body(plain: Op, conversion: Conversion) -> Callable[..., Any]:
    def body(*inputs: Value | None, **attrs: Any) -> Any:
        setting = attrs.pop(conversion.attribute)
        check(setting == conversion.setting, f"{conversion.attribute} can only be {conversion.setting}.")
        returned = plain.build(*(None if x is None else conversion.to_plain(x) for x in inputs), **attrs)
        if isinstance(returned, Value):
            return conversion.from_plain(returned)
        return tuple(None if x is None else conversion.from_plain(x) for x in returned)

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        each.replace(kind=keyword_only) if name in plain.attribute_names else each
        for name, each in plain.signature.parameters.items()
    ]
    signature = inspect.Signature([*parameters, inspect.Parameter(conversion.attribute, keyword_only)])
    vars(body).update(__signature__=signature)
    body.__name__, body.__doc__ = plain.name, plain.__doc__
    return body
