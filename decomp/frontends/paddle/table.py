"""The table from Paddle ops to ours. Its entries are in `tables/`.

    @paddle_op("conv2d", grad="x weight g")
    def conv(x: Value, weight: Value, *, strides: Ints, ...) -> Value: ...

`grad` lists the operands of Paddle's `conv2d_grad` by the entry's names, with `g` for the result's gradient and `_`
for one that is not needed. That op is then translated by differentiating the entry, which records our own `conv_grad`.
A gradient op that is not given the forward op's inputs has an entry of its own.

An entry may declare the keywords `result` and `result_rank`, the dtype and rank that the program states for its first
result, and `dtype`, which is otherwise dropped. It returns a tuple for several results, with None for those that only
Paddle's gradient kernels read, and a list for one list of tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from decomp.frontends.common.importer import importer
from decomp.frontends.common.names import Meaning
from decomp.frontends.common.table import Entry, F, Table
from decomp.language.backpropagation import backpropagate
from decomp.language.composite import Composite
from primitives import DType, Value, reshape
from primitives.checks import expect_shape
from primitives.ir.builder import record
from primitives.ir.op import Op
from shape_infer import FormatError, ShapeError, UnsupportedOpError


class Gradient(NamedTuple):
    """The translation of a gradient op, by differentiating that of its forward op."""

    forward: Entry
    operand_names: Sequence[str]
    #: Which result of the forward op `g` belongs to.
    of_result: int

    def __call__(self, operands: Sequence[Any], attributes: Mapping[str, Any], wanted: Sequence[bool]) -> list[Any]:
        if len(operands) != len(self.operand_names):
            raise FormatError(f"It should have {len(self.operand_names)} operands, but has {len(operands)}.")
        named = dict(zip(self.operand_names, operands))
        before_g = self.operand_names[: self.operand_names.index("g")]
        slots = [name for name in before_g if name != "_" and _may_have_gradient(named[name])]
        chosen = [name for name, on in zip(slots, wanted) if on and named[name] is not None]

        def forward(*sources: Any) -> Any:
            given = named | dict(zip(chosen, sources))
            return self.forward([given.get(name) for name in self.forward.operand_names], attributes)[self.of_result]

        gradients = dict(zip(chosen, pull_back(forward, [named[name] for name in chosen], named["g"])))
        return [gradients.get(name) for name in slots]


def pull_back(function: Callable[..., Value], operands: Sequence[Any], g: Value) -> tuple[Any, ...]:
    """The gradient for each tensor, or list of tensors, given that of the function's result."""
    sources, nodes = _distinct(list(operands)), importer().nodes
    start = len(nodes)
    out = function(*sources)
    expect_shape(g, out.shape, "out_grad", "the forward result")
    flat = [value for source in sources for value in (source if isinstance(source, list) else [source])]
    found = dict(zip(flat, backpropagate(nodes[start:], [(out, g)], flat)))
    return tuple([found[value] for value in each] if isinstance(each, list) else found[each] for each in sources)


def _may_have_gradient(operand: Any) -> bool:
    """Paddle's gradient ops have a result for each float operand, even if that is omitted."""
    if isinstance(operand, list):
        return any(map(_may_have_gradient, operand))
    return operand is None or operand.dtype.is_float


def _distinct(operand: Any) -> Any:
    """A value of its own, so that `x * x` gets two gradients."""
    if isinstance(operand, list):
        return list(map(_distinct, operand))
    return record(reshape, [operand], operand.dtype, operand.shape, shape=operand.shape)


class PaddleTable(Table):
    def __init__(self, package: str) -> None:
        super().__init__(package)
        self.gradients: dict[str, Gradient] = {}
        #: For an in-place op such as `sgd_`: the operand that each result overwrites, if not just the first.
        self._overwrites: dict[str, Sequence[int | None]] = {}

    def __call__(
        self,
        *names: str,
        means: Meaning | None = None,
        grad: str = "",
        of_result: int = 0,
        overwrites: Sequence[int | None] = (),
    ) -> Callable[[F], F]:
        def register(function: F) -> F:
            for name in names:
                if grad:
                    self.gradients[f"{name}_grad"] = Gradient(Entry(function), grad.split(), of_result)
                if overwrites:
                    self._overwrites[name] = overwrites
            return Table.__call__(self, *names, means=means)(function)

        return register

    def overwritten_by(self, name: str) -> Sequence[int | None]:
        return self._overwrites.get(name, [0]) if name in self.entries else [0]

    def meanings(self) -> dict[str, list[Op]]:
        """An op that is translated by differentiating an entry is the gradient op of what that entry is."""
        meanings = super().meanings()
        for name in self.gradients:
            composites = [op for op in meanings[name.removesuffix("_grad")] if isinstance(op, Composite)]
            meanings.setdefault(name, [op.written_gradient.op for op in composites if op.written_gradient])
        return meanings


paddle_op = PaddleTable(f"{__package__}.tables")

#: Ops that will never have an entry, and why.
REFUSED = {
    "cf.tuple_pop": "Paddle does not save what the gradient of a branch or a loop reads. "
    "Save the forward program, and use decomp.grad.",
}

#: For an integer operand the program states an integer result, which these kernels do not give.
GIVE_F32_FOR_INTEGERS = ("exp", "expm1", "log", "log10", "log1p", "log2")


def dtype_of(name: str) -> DType:
    """The dtype that a type (`f32`) or an attribute (`float32`) names."""
    try:
        return DType.of({"ui8": "u8"}.get(name, name))
    except ShapeError:
        raise UnsupportedOpError(f"The type {name} is not supported.") from None
