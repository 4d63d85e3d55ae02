"""Size expressions as C, in which an overflow is noticed."""

from decomp.codegen.c.text import identifiers
from shape_infer import ShapeError, Size, interpret


class SizeWriter:
    """A `SizeAlgebra` that writes one statement for each operation."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = dict(zip(names, identifiers(names, "size_")))
        self.lines: list[str] = []
        self._written: dict[Size, str] = {}

    def write(self, size: Size) -> str:
        return interpret(size, self, self._written)

    def _define(self, text: str) -> str:
        self.lines.append(f"const i64 s{len(self.lines)} = {text};")
        return f"s{len(self.lines) - 1}"

    def integer(self, value: int) -> str:
        if abs(value) >= 2**63:
            raise ShapeError(f"The size {value} does not fit in 64 bits.")
        return str(value)

    def symbol(self, name: str) -> str:
        return self.names[name]

    def add(self, a: str, b: str) -> str:
        return self._define(f"pd_size_add({a}, {b}, &overflow)")

    def multiply(self, a: str, b: str) -> str:
        return self._define(f"pd_size_mul({a}, {b}, &overflow)")

    def minimum(self, a: str, b: str) -> str:
        return self._define(f"i64_min({a}, {b})")

    def maximum(self, a: str, b: str) -> str:
        return self._define(f"i64_max({a}, {b})")

    def floor_divide(self, a: str, b: str) -> str:
        return self._define(f"i64_div({a}, {b})")

    def floor_scale(self, a: str, scale: float) -> str:
        return self._define(f"pd_size_scale({a}, {scale!r}, &overflow)")
