"""What an op says about itself, so that it can be checked and documented with no test written for it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from decomp.language.composite import Composite
from shape_infer import DecompError

C = TypeVar("C", bound=Composite[..., Any])

DEPARTURES = "results", "gradients", "NaN results", "NaN gradients", "extremes", "extreme gradients"


@dataclass(frozen=True)
class Spec:
    """Each function here takes, by name, those of the op's parameters that it needs. Sizes come as integers."""

    #: Calls of the op: a type such as `"f32[N, C]"` for each tensor (a tuple for `*inputs`), and the attributes.
    examples: tuple[Mapping[str, Any], ...] = ()
    #: The op written independently, on PyTorch: `lambda torch, x, axis: ...`. Its autograd checks the gradient.
    reference: Callable[..., Any] | None = None
    #: For an input, the values that it treats specially: where there is no derivative, or an ignored index.
    kinks: Mapping[str, Sequence[float] | Callable[..., Sequence[float]]] = field(default_factory=dict)
    #: For an input, the (low, high) range of its valid values. An integer stays below `high`.
    domain: Mapping[str, tuple[float, float] | Callable[..., tuple[float, float]]] = field(default_factory=dict)
    #: For an input whose elements depend on one another, its whole array: `lambda rng, index: rng.permutation(...)`.
    draw: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    #: The inputs that are symmetric matrices. Their gradients are derivatives only among such matrices.
    symmetric: Collection[str] = ()
    #: The op's attributes that its gradient op lacks, from that op's parameters: `size=lambda out_grad: ...`.
    recover: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    #: Whether the gradient is, by convention, not the derivative: `lambda scale_by_frequency: scale_by_frequency`.
    surrogate: Callable[..., bool] | None = None
    #: What happens at ties, kinks and NaN, in a sentence or two.
    conventions: str = ""
    #: How the op may differ from its reference at special values: some of `DEPARTURES`. None for a user's op means that
    #: it is not compared there.
    departs: Collection[str] | None = None
    #: Whether the results are those of the reference to the last digit.
    exact: bool = False


def checked(*examples: Mapping[str, Any], **facts: Any) -> Callable[[C], C]:
    """Give an op its `Spec`. A gradient op is checked through its forward op's."""

    def attach(op: C) -> C:
        if not isinstance(op, Composite):
            raise DecompError(f"checked goes above @op, but got {op!r}.")
        if unknown := facts.keys() - Spec.__annotations__.keys():
            raise DecompError(f"checked has no option {min(unknown)}. It has: {', '.join(Spec.__annotations__)}.")
        spec = op.spec = Spec(examples, **facts)
        if not set(spec.departs or ()) <= set(DEPARTURES):
            raise DecompError(f"departs should list some of {DEPARTURES}, but is {spec.departs!r}.")
        for names in (*examples, spec.kinks, spec.domain, spec.draw, spec.symmetric):
            if strangers := [name for name in names if name not in op.signature.parameters]:
                raise DecompError(f"{op.name}({op.parameter_list()}) has no parameter {', '.join(strangers)}.")
        return op

    return attach
