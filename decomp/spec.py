"""What an op says about itself, so that it can be checked and documented with no test written for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from decomp.composite import Composite

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Spec:
    #: Calls of the op: a type such as `"f32[N, C]"` for each tensor (a tuple for `*inputs`), and the attributes.
    examples: tuple[Mapping[str, Any], ...]
    #: The op written independently, on PyTorch: `lambda torch, x, axis: ...`, with any of the op's parameters by name.
    reference: Callable[..., Any] | None = None
    #: For an input, the values where the op has no derivative, or a function of the op's parameters that gives them.
    kinks: Mapping[str, Sequence[float] | Callable[..., Sequence[float]]] = field(default_factory=dict)
    #: For an input, the (low, high) range of valid values, or a function as for `kinks`. Integers stay below high.
    domain: Mapping[str, tuple[float, float] | Callable[..., tuple[float, float]]] = field(default_factory=dict)
    #: What happens at ties, kinks and NaN, in a sentence or two.
    conventions: str = ""


def checked(*examples: Mapping[str, Any], **facts: Any) -> Callable[[Composite[P, R]], Composite[P, R]]:
    """Give an op its `Spec`. A gradient op is checked through its forward op's."""

    def attach(op: Composite[P, R]) -> Composite[P, R]:
        op.spec = Spec(examples, **facts)
        return op

    return attach
