"""Each elementwise operation in plain C. A name such as `max_f32` is a function of `helpers.c.in`."""

import re
from collections.abc import Sequence

from decomp.codegen.plain.syntax import VARIABLES, Binding, Code, binary, call, choice, literal, prefix
from decomp.lowerings.precision import HALVES
from primitives import DType

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_LITERAL = re.compile(r"-?\d[\d.e+-]*f?")
_NUMBER = r"([^<>=!&|?]+)"
_ORDER, _EQUALITY = re.compile(f"{_NUMBER} ([<>]) {_NUMBER}"), re.compile(f"{_NUMBER} == {_NUMBER}")


def apply(name: str, operands: Sequence[Code], dtype: DType) -> Code:
    """`dtype` is that of the last operand."""
    if name == "where":
        condition, if_true, if_false = operands
        return choice(_negated(condition), if_false, if_true) if _is_negation(condition) else choice(*operands)
    if name == "uniform":
        return call(name, *operands)
    if dtype is DType.BOOL:
        return _logic(name, *operands)
    if name in ("less", "equal"):
        return _compare(name, operands[0], operands[1], dtype)
    if not dtype.is_float or name == "max" or (name == "pow" and not _is_literal(operands[1])):
        return call(f"{name}_{dtype}", *operands)
    if name in _ARITHMETIC:
        return binary(operands[0], _ARITHMETIC[name], operands[1])
    return call(name + ("" if dtype is DType.F64 else "f"), *operands)


def _is_literal(code: Code) -> bool:
    return bool(_LITERAL.fullmatch(code.text))


def _is_negation(truth: Code) -> bool:
    return truth.binding is Binding.PREFIX and truth.text.startswith("!")


def _negated(truth: Code) -> Code:
    return Code(truth.text[1:]) if _is_negation(truth) else prefix("!", truth)


def _either(a: Code, b: Code) -> Code:
    """The primitives spell `x <= y` as `x < y || x == y`."""
    order, equality = _ORDER.fullmatch(a.text), _EQUALITY.fullmatch(b.text)
    are_comparisons = a.binding is b.binding is Binding.COMPARISON
    if are_comparisons and order and equality and {order[1], order[3]} == {equality[1], equality[2]}:
        return Code(f"{order[1]} {order[2]}= {order[3]}", Binding.COMPARISON)
    return binary(a, "||", b)


def _logic(name: str, a: Code, b: Code) -> Code:
    if name == "less":
        return binary(_negated(a), "&&", b)
    if name != "equal":
        return _either(a, b) if name == "add" else binary(a, "&&", b)
    if a.text.isdigit():
        a, b = b, a
    if b.text.isdigit():
        return a if b.text == "1" else _negated(a)
    return Code("1") if a == b else binary(Code(a.within(Binding.ATOM)), "==", Code(b.within(Binding.ATOM)))


def _compare(name: str, a: Code, b: Code, dtype: DType) -> Code:
    if a == b and name == "equal":
        return _negated(call("isnan", a)) if dtype.is_float else Code("1")
    if a == b and not dtype.is_float:  # compilers warn of an integer that is compared with itself
        return Code("0")
    if name == "less" and _is_literal(a):
        return binary(b, ">", a)
    return binary(a, "<" if name == "less" else "==", b)


def cast(x: Code, source: DType, target: DType) -> Code:
    if target is DType.BOOL:
        return binary(x, "!=", literal(0, source))
    if target in HALVES:
        return from_memory(to_memory(cast(x, source, DType.F32), target), target)
    if source.is_float and target.is_integer:
        x, source = call(f"truncate_{source.compute}", x), DType.I64
    if target in (DType.I8, DType.U8):
        return prefix("(int8_t)" if target is DType.I8 else "(uint8_t)", x)
    return x if VARIABLES[source] == VARIABLES[target] else prefix(f"({VARIABLES[target]})", x)


def from_memory(element: Code, dtype: DType) -> Code:
    return call(f"from_{dtype}", element) if dtype in HALVES else element


def to_memory(x: Code, dtype: DType) -> Code:
    if dtype not in HALVES:
        return x
    unpacking = f"from_{dtype}("
    was_unpacked = x.binding is Binding.ATOM and x.text.startswith(unpacking)
    return Code(x.text[len(unpacking) : -1]) if was_unpacked else call(f"to_{dtype}", x)
