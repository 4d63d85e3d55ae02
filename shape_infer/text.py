"""Sizes as text, in both directions. The parser runs no code, and no name is special."""

import json
import operator
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import NoReturn

from shape_infer.algebra import outermost
from shape_infer.conditions import Condition, eq, ge, gt, le, lt, ne
from shape_infer.errors import FormatError, ShapeError
from shape_infer.size import (
    Shape,
    Size,
    Sym,
    broadcast_size,
    floor_scale,
    fresh_symbol,
    maximum,
    minimum,
    symbol,
)

MAX_NESTING = 32
MAX_TERMS = 1024
MAX_SIZE = 2**63 - 1

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)|(?P<quoted>"(?:[^"\\]|\\.)*")"""
    r"""|(?P<name>[^\s\x00-/:-@\[-^`{-\x7f]+)|(?P<mark>//|[<>=!]=|\S)|(?P<end>\Z))"""
)
_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {"min": minimum, "max": maximum, "broadcast": broadcast_size}
_PRODUCTS: dict[str, Callable[[Size, Size], Size]] = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_RELATIONS = {"==": eq, "!=": ne, "<=": le, "<": lt, ">=": ge, ">": gt}


@lru_cache(maxsize=1 << 14)
def format_size(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    operation, operands = outermost(size)
    match operation:
        case "symbol":
            name: str = operands[0]
            return name if name.isidentifier() and name != "or" else json.dumps(name, ensure_ascii=False)
        case "add":
            first, *rest = map(format_size, operands)
            return first + "".join(f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in rest)
        case "multiply":
            sign, factors = ("-", operands[1:]) if operands[0] == -1 else ("", operands)
            return sign + "*".join(map(_operand, factors))
        case "floor_divide":
            return "//".join(f"({part})" if isinstance(part, int) and part < 0 else _operand(part) for part in operands)
        case "floor_scale":
            return f"scale({format_size(operands[0])}, {operands[1]!r})"
    function = {"minimum": "min", "maximum": "max"}.get(operation, operation)
    return f"{function}({', '.join(map(format_size, operands))})"


def _operand(size: Size) -> str:
    loose = isinstance(size, Sym) and outermost(size)[0] in ("add", "multiply", "floor_divide")
    return f"({format_size(size)})" if loose else format_size(size)


def format_shape(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(format_size, shape))}]"


class SizeParser:
    """Reads sizes, shapes and conditions from `text`, starting at `position` and stopping after each."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position
        self._depth = 0

    def fail(self, expected: str) -> NoReturn:
        token = self._peek()
        start = token.start(token.lastgroup or 0)
        found = repr(token.group().strip()) if token.lastgroup != "end" else "the end"
        raise FormatError(f"Expected {expected} at column {start + 1} of {self.text[:200]!r}, but found {found}.")

    def finish(self) -> None:
        if self._peek().lastgroup != "end":
            self.fail("nothing more")

    def shape(self) -> Shape:
        self._expect("[")
        sizes = []
        while not self._accept("]"):
            sizes.append(self.size())
            if not self._accept(","):
                self._expect("]")
                break
        return tuple(sizes)

    def condition(self) -> Condition:
        result = self._comparison()
        while self._accept("or"):
            result |= self._comparison()
        return result

    def size(self) -> Size:
        result = self._product()
        while sign := self._accept("+", "-"):
            result = self._bounded(result + self._product() * (1 if sign == "+" else -1))
        return result

    def _comparison(self) -> Condition:
        left = self.size()
        relation = self._accept(*_RELATIONS) or self.fail("a comparison such as <=")
        return _RELATIONS[relation](left, self.size()).map_sizes(self._bounded)

    def _product(self) -> Size:
        result = self._factor()
        while sign := self._accept(*_PRODUCTS):
            other = self._factor()
            if _weight(result) * _weight(other) > MAX_TERMS**2 or (sign != "*" and other == 0):
                self.fail("a divisor other than 0" if other == 0 else "a smaller expression")
            result = self._bounded(_PRODUCTS[sign](result, other))
        return result

    def _factor(self) -> Size:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"at most {MAX_NESTING} levels of nesting")
        result = -self._factor() if self._accept("-") else self._primary()
        self._depth -= 1
        return self._bounded(result)

    def _primary(self) -> Size:
        if self._accept("?"):
            return fresh_symbol()
        if self._accept("("):
            inner = self.size()
            self._expect(")")
            return inner
        token = self._peek()
        if token["number"] and token["number"].isdigit():
            if len(token["number"]) > len(str(MAX_SIZE)):
                self.fail("a smaller number")
            self.position = token.end()
            return int(token["number"])
        name = token["name"] if token["name"] and token["name"].isidentifier() else self._unquote(token["quoted"])
        self.position = token.end()
        return self._call(name) if name in (*_FUNCTIONS, "scale") and self._accept("(") else symbol(name)

    def _unquote(self, quoted: str | None) -> str:
        try:
            return str(json.loads(quoted or '""')) or self.fail("a size")
        except ValueError:
            self.fail("a name in JSON quotes")

    def _call(self, name: str) -> Size:
        operands = [self.size()]
        if name == "scale":
            self._expect(",")
            token = self._peek()
            try:
                result = floor_scale(operands[0], float(token["number"] or self.fail("a scale")))
            except ShapeError:
                self.fail("a smaller scale")
            self.position = token.end()
        else:
            while self._accept(","):
                operands.append(self.size())
            result = reduce(lambda a, b: self._bounded(_FUNCTIONS[name](a, b)), operands)
        self._expect(")")
        return result

    def _bounded(self, size: Size) -> Size:
        if _largest_number(size) > MAX_SIZE or _weight(size) > MAX_TERMS or _height(size) > MAX_NESTING:
            self.fail("a smaller expression")
        return size

    def _peek(self) -> re.Match[str]:
        token = _TOKEN.match(self.text, self.position)
        assert token is not None
        return token

    def _accept(self, *marks: str) -> str | None:
        token = self._peek()
        found = token.group().strip()
        if found not in marks:
            return None
        self.position = token.end()
        return found

    def _expect(self, mark: str) -> None:
        if not self._accept(mark):
            self.fail(repr(mark))


def _parts(size: Size) -> list[Size]:
    return [part for part in outermost(size)[1] if isinstance(part, int | Sym)] if isinstance(size, Sym) else []


@lru_cache(maxsize=1 << 14)
def _weight(size: Size) -> int:
    """The number of operations and leaves in a size, written out."""
    return 1 + sum(map(_weight, _parts(size)))


@lru_cache(maxsize=1 << 14)
def _height(size: Size) -> int:
    return 1 + max(map(_height, _parts(size)), default=0)


@lru_cache(maxsize=1 << 14)
def _largest_number(size: Size) -> int:
    """At any depth: nested divisions merge into one, whose divisor is their product."""
    return abs(size) if isinstance(size, int) else max(map(_largest_number, _parts(size)), default=0)


def parse_size(text: str) -> Size:
    parser = SizeParser(text)
    size = parser.size()
    parser.finish()
    return size
