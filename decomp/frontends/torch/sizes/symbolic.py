"""Our sizes behind `torch.SymInt`, `SymFloat` and `SymBool`.

Each of those wraps a node, whose methods PyTorch calls by name from Python and from C++.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

import primitives as p
from decomp import ops
from decomp.foreign.torch_internals import SymNodeBase
from decomp.frontends.torch.origins import is_an_operator_in_the_users_code
from decomp.frontends.torch.sizes.data import Datum, comes_from_data
from decomp.frontends.torch.sizes.guards import Comparison, Guards, Junction, Question, negation
from primitives import DType, Value
from primitives.arrays import larger, smaller
from primitives.ops.operands import lift
from shape_infer import Size, Sym, ceil_divide, floor_scale, maximum, minimum, product

#: What each operation on floats does to plain numbers.
FLOAT_OPERATIONS: dict[str, Callable[..., float]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "pow": operator.pow,
    "neg": operator.neg, "abs": abs, "minimum": min, "maximum": max, "sqrt": math.sqrt, "log": math.log,
    "exp": math.exp, "sin": math.sin, "cos": math.cos, "choose": lambda which, a, b: a if which else b,
}  # fmt: skip
_ON_VALUES: dict[str, Callable[..., Any]] = FLOAT_OPERATIONS | {
    "minimum": smaller, "maximum": larger, "sqrt": p.sqrt, "log": p.log, "exp": p.exp, "sin": p.sin, "cos": p.cos,
    "choose": lambda which, a, b: p.where(which != 0, a, b),
}  # fmt: skip

# Sums and products of sizes with multiples of 1 / _EXACT_DENOMINATOR are exact in float64.
_EXACT_DENOMINATOR = 1 << 16


class Node(SymNodeBase):
    """What PyTorch asks of every node."""

    pytype: type

    def __init__(self, guards: Guards) -> None:
        self.guards = guards

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_nested_int(self) -> bool:
        return False

    def is_constant(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def clone(self) -> Node:
        return self

    def pos(self) -> Node:
        return self

    def wrap_int(self, number: Size) -> IntNode:
        return IntNode(self.guards, number)

    def wrap_float(self, number: float) -> FloatNode:
        return FloatNode(self.guards, "number", (number,), _as_exact_ratio(number))

    def wrap_bool(self, truth: bool) -> BoolNode:
        return BoolNode(self.guards, Junction("all" if truth else "any", ()))

    def str(self) -> Any:
        return repr(self)


def _arithmetic(function: Callable[[Size, Size], Size]) -> Callable[[IntNode, IntNode], IntNode]:
    return lambda self, other: IntNode(self.guards, function(self.size, other.size))


def _comparison(relation: str) -> Callable[[IntNode, IntNode], BoolNode]:
    return lambda self, other: BoolNode(self.guards, Comparison(relation, self.size, other.size))


def _on_plain_numbers(function: Callable[[int, int], int]) -> Callable[[IntNode, IntNode], IntNode]:
    return lambda self, other: self.wrap_int(function(self.int_(), other.int_()))


class IntNode(Node):
    pytype = int

    def __init__(self, guards: Guards, size: Size) -> None:
        self.guards = guards
        self.size = size

    add, sub, mul, mod = map(_arithmetic, (operator.add, operator.sub, operator.mul, operator.mod))
    floordiv = int_floordiv = _arithmetic(operator.floordiv)
    sym_min, sym_max = _arithmetic(minimum), _arithmetic(maximum)
    eq, ne, lt, le, gt, ge = map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
    bitwise_or, bitwise_xor = map(_on_plain_numbers, (operator.or_, operator.xor))
    ceil = floor = trunc = Node.pos

    def __repr__(self) -> str:
        return str(self.size)

    def is_constant(self) -> bool:
        return isinstance(self.size, int)

    def maybe_as_int(self) -> int | None:
        return self.size if isinstance(self.size, int) else None

    def int_(self) -> int:
        return self.size if isinstance(self.size, int) else self.guards.fix(self.size)

    def guard_int(self, source: str, line: int) -> int:
        return self.int_()

    def neg(self) -> IntNode:
        return self.wrap_int(-self.size)

    def abs(self) -> IntNode:
        return self.sym_max(self.neg())

    def pow_by_natural(self, power: IntNode) -> IntNode:
        return self.wrap_int(product([self.size] * power.int_()))

    def bitwise_and(self, other: IntNode) -> IntNode:
        mask = other.int_()
        is_low_bits = mask >= 0 and (mask + 1).bit_count() == 1
        return self.wrap_int(self.size % (mask + 1) if is_low_bits else self.int_() & mask)

    def lshift(self, bits: IntNode) -> IntNode:
        return self.wrap_int(self.size * (1 << bits.int_()))

    def rshift(self, bits: IntNode) -> IntNode:
        return self.wrap_int(self.size // (1 << bits.int_()))

    def sym_sum(self, terms: Sequence[IntNode]) -> IntNode:
        return self.wrap_int(sum(term.size for term in terms))

    def sym_float(self) -> FloatNode:
        return FloatNode(self.guards, "number", (self.size,), (self.size, 1))

    def int_truediv(self, other: IntNode) -> FloatNode:
        return self.sym_float().float_truediv(other.sym_float())

    truediv = int_truediv

    def is_non_overlapping_and_dense(self, sizes: Sequence[IntNode], strides: Sequence[IntNode]) -> BoolNode:
        at_example = [[self.guards.at_example(node.size) for node in nodes] for nodes in (strides, sizes)]
        axes = sorted((stride, size) for stride, size in zip(*at_example) if size != 1)
        return self.wrap_bool(all(stride == math.prod(n for _, n in axes[:i]) for i, (stride, _) in enumerate(axes)))

    def is_channels_last_strides_2d(self, sizes: Sequence[IntNode], strides: Sequence[IntNode]) -> BoolNode:
        """Denying a layout only ever makes PyTorch choose the default one."""
        return self.wrap_bool(False)

    is_channels_last_strides_3d = is_channels_last_strides_2d


class BoolNode(Node):
    pytype = bool

    def __init__(self, guards: Guards, question: Question) -> None:
        self.guards = guards
        self.question = question

    def __repr__(self) -> str:
        return str(self.question.condition if isinstance(self.question, Comparison) else self.question)

    def is_constant(self) -> bool:
        """PyTorch turns a constant into a plain bool. Users get one always, as few functions take a `SymBool`."""
        return is_an_operator_in_the_users_code() or self.guards.decide(self.question) is not None

    def sym_not(self) -> BoolNode:
        return BoolNode(self.guards, negation(self.question))

    def sym_and(self, other: BoolNode) -> BoolNode:
        return BoolNode(self.guards, Junction("all", (self.question, other.question)))

    def sym_or(self, other: BoolNode) -> BoolNode:
        return BoolNode(self.guards, Junction("any", (self.question, other.question)))

    def eq(self, other: BoolNode) -> BoolNode:
        return self.sym_and(other).sym_or(self.sym_or(other).sym_not())

    def ne(self, other: BoolNode) -> BoolNode:
        return self.eq(other).sym_not()

    def sym_ite(self, then: Node, otherwise: Node) -> Node:
        return then if self.bool_() else otherwise

    def sym_float(self) -> FloatNode:
        return self.wrap_float(float(self.bool_()))

    def bool_(self) -> bool:
        return self.guards.branch(self.question, "")

    def guard_bool(self, source: str, line: int) -> bool:
        return self.guards.branch(self.question, source)

    guard_size_oblivious = guard_bool

    def expect_true(self, source: str, line: int) -> bool:
        return self.guards.expect(self.question)

    def guard_or_false(self, source: str, line: int) -> bool:
        return self.guards.decide(self.question) is True

    statically_known_true = guard_or_false

    def guard_or_true(self, source: str, line: int) -> bool:
        return self.guards.decide(self.question) is not False


class DataTruth(BoolNode):
    """A bool element. Whoever branches on it, PyTorch's C++ too, branches on data."""

    def __init__(self, guards: Guards, value: Value, at_example: bool) -> None:
        super().__init__(guards, Comparison("ge", guards.integer(value, at_example), 1))
        self.value = value

    def bool_(self) -> bool:
        return self.guards.branch_on_data(self.question)

    def guard_bool(self, source: str, line: int) -> bool:
        return self.bool_()

    guard_size_oblivious = guard_or_false = guard_or_true = guard_bool


class FloatComparison(BoolNode):
    """A comparison that no condition on integers expresses. Branching on it fixes its sizes; asserting it does not."""

    def __init__(self, relation: str, left: FloatNode, right: FloatNode) -> None:
        self.guards = left.guards
        self._test = getattr(operator, relation)
        self._sides = left, right

    @property
    def question(self) -> Question:  # type: ignore[override]
        return self.wrap_bool(self._test(*(side.float_() for side in self._sides))).question

    def is_constant(self) -> bool:
        return is_an_operator_in_the_users_code()

    def expect_true(self, source: str, line: int) -> bool:
        return bool(self._test(*(side.at_example() for side in self._sides)))


def _as_exact_ratio(number: float) -> tuple[Size, Size] | None:
    is_exact = math.isfinite(number) and (number * float(_EXACT_DENOMINATOR)).is_integer()
    return float(number).as_integer_ratio() if is_exact else None


def _float_operation(name: str) -> Callable[..., FloatNode]:
    return lambda *operands: FloatNode(operands[0].guards, name, operands, _exact_result(name, operands))


def _exact_result(name: str, operands: Sequence[FloatNode]) -> tuple[Size, Size] | None:
    ratios = [node.ratio for node in operands if node.ratio and node.is_exact]
    if len(ratios) < len(operands):
        return None
    (a, b), (c, d) = ratios[0], ratios[-1]
    if name == "div":
        return (a * d, b * c) if operands[1].guards.facts.bounds(c)[0] >= 0 else None
    results = {"neg": (-a, b), "add": (a * d + c * b, b * d), "sub": (a * d - c * b, b * d), "mul": (a * c, b * d)}
    return results.get(name)


def _float_comparison(relation: str) -> Callable[[FloatNode, FloatNode], BoolNode]:
    def compare(self: FloatNode, other: FloatNode) -> BoolNode:
        if not (self.ratio and other.ratio):
            if self.comes_from_data() or other.comes_from_data():
                test = getattr(operator, relation)
                return DataTruth(self.guards, test(self.value(), other.value()), test(*_at_example(self, other)))
            return FloatComparison(relation, self, other)
        (a, b), (c, d) = self.ratio, other.ratio
        return BoolNode(self.guards, Comparison(relation, a * d, c * b))

    return compare


def _at_example(*nodes: FloatNode) -> list[float]:
    return [node.at_example() for node in nodes]


class FloatNode(Node):
    """A formula over sizes and elements. `ratio` is a numerator and a denominator, if it is their rounded quotient."""

    pytype = float

    def __init__(
        self, guards: Guards, operation: str, operands: tuple[Any, ...], ratio: tuple[Size, Size] | None
    ) -> None:
        self.guards = guards
        self.operation = operation
        self.operands = operands
        self.ratio = ratio

    add, sub, mul, neg, abs = map(_float_operation, ("add", "sub", "mul", "neg", "abs"))
    sym_min, sym_max, sym_sqrt = map(_float_operation, ("minimum", "maximum", "sqrt"))
    truediv = float_truediv = _float_operation("div")
    pow = float_pow = _float_operation("pow")
    eq, ne, lt, le, gt, ge = map(_float_comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
    sym_float = Node.pos

    def __repr__(self) -> str:
        inside = ", ".join(map(repr, self.operands))
        return inside if self.operation == "number" else f"{self.operation}({inside})"

    @property
    def is_exact(self) -> bool:
        return self.ratio is not None and isinstance(self.ratio[1], int) and self.ratio[1].bit_count() == 1

    def evaluate(
        self, number: Callable[[Any], Any], operations: dict[str, Callable[..., Any]] = FLOAT_OPERATIONS
    ) -> Any:
        """The formula's result, with `number` applied to each size and constant in it."""
        if self.operation == "number":
            return number(self.operands[0])
        return operations[self.operation](*(node.evaluate(number, operations) for node in self.operands))

    def _as_float(self, of_size: Callable[[Sym], int], of_datum: Callable[[Datum], float]) -> float:
        ways: dict[type, Callable[[Any], float]] = {Sym: of_size, Datum: of_datum}
        return float(self.evaluate(lambda number: ways[type(number)](number) if type(number) in ways else number))

    def float_(self) -> float:
        return self._as_float(self.guards.fix, self.guards.fix_datum)

    def at_example(self) -> float:
        return self._as_float(self.guards.at_example, operator.attrgetter("example"))

    def value(self) -> Value:
        """As an f64 scalar of the graph."""
        result: Value = self.evaluate(lambda x: x.value if isinstance(x, Datum) else lift(x, DType.F64), _ON_VALUES)
        return result

    def numbers(self) -> list[Any]:
        if self.operation == "number":
            return list(self.operands)
        return [number for node in self.operands for number in node.numbers()]

    def is_symbolic(self) -> bool:
        return any(isinstance(number, Sym | Datum) for number in self.numbers())

    def comes_from_data(self) -> bool:
        return any(map(comes_from_data, self.numbers()))

    def guard_float(self, source: str, line: int) -> float:
        return self.float_()

    def bool_(self) -> bool:
        return self.ne(self.wrap_float(0.0)).bool_()

    def is_integer(self) -> BoolNode:
        return self.floor().eq(self.ceil())

    def mod(self, other: FloatNode) -> FloatNode:
        if self.is_exact and other.is_exact and (quotient := self.truediv(other)).ratio:
            return self.sub(quotient.floor().sym_float().mul(other))
        return self.wrap_float(self.float_() % other.float_())

    def floor(self) -> IntNode:
        if self.ratio:
            return self.wrap_int(self.ratio[0] // self.ratio[1])
        if self.operation == "mul" and all(node.operation == "number" for node in self.operands):
            size, scale = sorted((node.operands[0] for node in self.operands), key=lambda n: isinstance(n, float))
            if isinstance(size, Sym) and isinstance(scale, float) and scale >= 0:
                return self.wrap_int(floor_scale(size, scale))
        return self._rounded(math.floor, p.floor)

    def ceil(self) -> IntNode:
        return self.wrap_int(ceil_divide(*self.ratio)) if self.ratio else self._rounded(math.ceil, ops.ceil)

    def trunc(self) -> IntNode:
        floor = self.floor()
        is_positive = floor.ge(self.wrap_int(0))
        if self.comes_from_data() and self.guards.decide(is_positive.question) is None:
            return self._rounded(math.trunc, ops.trunc)
        return floor if is_positive.bool_() else self.ceil()

    def _rounded(self, plain: Callable[[float], int], on_a_value: Callable[[Value], Value]) -> IntNode:
        if not self.comes_from_data():
            return self.wrap_int(plain(self.float_()))
        return self.wrap_int(self.guards.integer(on_a_value(self.value()).astype(DType.I64), plain(self.at_example())))

    def round(self, digits: int | None = None) -> Node:
        if digits is not None and self.comes_from_data():
            rounded = ops.round(self.value() * 10.0**digits) / 10.0**digits
            return FloatNode(self.guards, "number", (Datum(rounded, round(self.at_example(), digits)),), None)
        if digits is not None:
            return self.wrap_float(round(self.float_(), digits))
        if not self.ratio:
            return self._rounded(round, ops.round)
        # Half up, and one back down at a tie that lands on an odd number.
        top, bottom = 2 * self.ratio[0] + self.ratio[1], 2 * self.ratio[1]
        return self.wrap_int(top // bottom - (1 - minimum(top % bottom, 1)) * (top // bottom % 2))


def element(guards: Guards, value: Value, at_example: float) -> Any:
    """What `item` gives for a scalar that varies. It has no gradient."""
    if value.dtype is DType.BOOL:
        return torch.SymBool(DataTruth(guards, value, bool(at_example)))
    if value.dtype.is_integer:
        return to_torch_size(guards, guards.integer(value, int(at_example)))
    datum = Datum(p.stop_gradient(value).astype(DType.F64), at_example)
    return torch.SymFloat(FloatNode(guards, "number", (datum,), None))


def to_torch_size(guards: Guards, size: Size) -> int | torch.SymInt:
    return size if isinstance(size, int) else torch.SymInt(IntNode(guards, size))


def from_torch_size(size: int | torch.SymInt) -> Size:
    return size.node.size if isinstance(size, torch.SymInt) else size


def has_dynamic_sizes(*tensors: torch.Tensor | None) -> bool:
    """Whether any of these has one, if only on an axis that `vmap` hides."""
    whole = (torch.func.debug_unwrap(x) for x in tensors if x is not None)
    return any(isinstance(size, torch.SymInt) for x in whole for size in x.shape)


SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def at_example(number: Any) -> Any:
    """What a symbolic number is for the example. Anything else is returned as it is."""
    if isinstance(number, torch.SymInt):
        return number.node.guards.at_example(number.node.size)
    if isinstance(number, torch.SymFloat):
        return number.node.at_example()
    if isinstance(number, torch.SymBool) and isinstance(number.node, DataTruth):
        return number.node.guards.holds_at_example(number.node.question)
    return bool(number) if isinstance(number, torch.SymBool) else number
