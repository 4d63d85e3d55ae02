"""Each elementwise operation in C, on scalars and on the vectors of vectors.h."""

from collections.abc import Sequence

from decomp.codegen.c.text import HELD_AS, STORED_AS, literal
from primitives import DType

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "equal": "=="}
#: maths.h has these for f32 vectors. Every other function is the C library's, one lane at a time.
_VECTORIZED = ("exp", "log", "tanh", "erf", "sin", "cos", "atan", "pow")


class Form:
    """Scalars, or vectors of one width: `wide_` ones fill a register with f32, and `slim_` ones with f64.

    A bool is 0 or 1 as a scalar, and 0 or -1 in a vector's lane.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.lanes = f"PD_{prefix.upper()}LANES"

    def type(self, dtype: DType) -> str:
        return self.prefix + HELD_AS[dtype]

    def splat(self, scalar: str, dtype: DType) -> str:
        return f"{self.type(dtype)}_splat({'-' if dtype is DType.BOOL else ''}{scalar})"

    def filled(self, value: float, dtype: DType) -> str:
        return self.splat(literal(value, dtype), dtype) if self.prefix else literal(value, dtype)

    def apply(self, name: str, operands: Sequence[str], dtype: DType) -> str:
        """`dtype` is that of the last operand."""
        held, listed = HELD_AS[dtype], ", ".join(operands)
        if name == "where":
            return f"{self.type(dtype)}_select({listed})" if self.prefix else "{} ? {} : {}".format(*operands)
        if name in ("max", "pair"):
            return f"{self.type(dtype)}_{name}({listed})"
        if name in ("less", "equal"):
            return self._compare(name, operands[0], operands[1], dtype)
        if name in _SYMBOLS and dtype.is_float:
            return f" {_SYMBOLS[name]} ".join(operands)
        if dtype is DType.BOOL:
            return f" {'|' if name == 'add' else '&'} ".join(operands)
        if name in ("add", "sub", "mul"):  # unsigned, because C leaves a signed overflow undefined
            unsigned = f" {_SYMBOLS[name]} ".join(f"({self.prefix}u{held[1:]}){each}" for each in operands)
            return f"({self.type(dtype)})({unsigned})"
        if name in _VECTORIZED and dtype is DType.F32:
            return f"{self.type(dtype)}_{name}({listed})"
        function = f"{held}_{name}" if dtype.is_integer else name + ("f" if dtype is DType.F32 else "")
        return f"PD_EACH_LANE{len(operands)}({function}, {listed})" if self.prefix else f"{function}({listed})"

    def _compare(self, name: str, a: str, b: str, dtype: DType) -> str:
        if a == b and not dtype.is_float:  # compilers warn of an integer that is compared with itself
            return self.filled(name == "equal", DType.BOOL)
        if dtype is DType.BOOL and name == "less":
            return f"~{a} & {b}"
        result = f"{a} {_SYMBOLS[name]} {b}"
        return self._convert(result, "i32") if self.prefix and HELD_AS[dtype].endswith("64") else result

    def _convert(self, text: str, scalar: str) -> str:
        return f"PD_CONVERT({text}, {self.prefix}{scalar})" if self.prefix else f"({scalar})({text})"

    def cast(self, text: str, source: DType, target: DType) -> str:
        if source is target:
            return text
        if target is DType.BOOL:
            is_zero = self._compare("equal", text, "0", source)
            return self._compare("equal", f"({is_zero})", "0", target)
        if source is DType.BOOL and self.prefix:
            text = f"{self.type(target)}_select({text}, {self.filled(1, target)}, {self.filled(0, target)})"
        elif self.prefix and (HELD_AS[source], HELD_AS[target]) in (("f32", "f64"), ("i32", "i64")):
            text = f"{self.type(source)}_widen({text})"
        elif HELD_AS[source] != HELD_AS[target]:
            text = self._convert(text, HELD_AS[target])
        if source is DType.BOOL or target.numpy.itemsize > 2:
            return text
        if target.is_float:
            return f"{self.prefix}f32_from_{target}({self.prefix}f32_to_{target}({text}))"
        return f"({text}) & 255" if target is DType.U8 else f"((({text}) & 255) ^ 128) - 128"

    def from_memory(self, text: str, dtype: DType) -> str:
        if STORED_AS[dtype] == HELD_AS[dtype]:
            return text
        widened = self._convert(text, "i32")
        if dtype.is_float:
            return f"{self.prefix}f32_from_{dtype}({widened})"
        return f"{widened} != 0" if dtype is DType.BOOL else widened

    def to_memory(self, text: str, dtype: DType) -> str:
        if STORED_AS[dtype] == HELD_AS[dtype]:
            return text
        if dtype.is_float:
            text = f"{self.prefix}f32_to_{dtype}({text})"
        elif dtype is DType.BOOL:
            text = f"{text} & 1"
        return self._convert(text, STORED_AS[dtype])


SCALAR, WIDE, SLIM = Form(""), Form("wide_"), Form("slim_")
