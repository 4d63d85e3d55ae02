"""The lines of a StableHLO function, as they are written."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from decomp.exporters.functions import Function
from decomp.exporters.sizes import Operation, SizeArithmetic, within_64_bits
from primitives import DType, Graph, TensorType, Value
from primitives.ir.types import BOOL, I32, I64, U8
from shape_infer import Condition, Shape, Size
from shape_infer.size import is_static

INTEGER, TRUTH = TensorType(I64, ()), TensorType(BOOL, ())
_DIRECTIONS = {"==": "EQ", "!=": "NE", "<=": "LE"}


class Tensor(NamedTuple):
    name: str
    type: TensorType


def type_text(type: TensorType) -> str:
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in type.shape)
    return f"tensor<{sizes}{ {BOOL: 'i1', U8: 'ui8'}.get(type.dtype, type.dtype) }>"


def quoted(text: str) -> str:
    """`text` as an MLIR string, whatever it holds."""

    def escape(found: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in found[0].encode(errors="replace"))

    return '"' + re.sub(r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]', escape, text) + '"'


def integers(values: Iterable[Any]) -> str:
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def literal(array: np.ndarray[Any, Any]) -> str:
    if array.size == 0:
        return ""
    if array.dtype == bool:
        return str(array.tolist()).lower()
    if array.size > 1:
        return f'"0x{array.tobytes().hex().upper()}"'
    number = array.item()
    if isinstance(number, float):  # MLIR needs a point in a float, and takes NaN and the infinities only as bits
        exact = np.format_float_scientific(number, trim="0")
        return exact if math.isfinite(number) else f"0x{array.tobytes()[::-1].hex().upper()}"
    return str(number)


class Writer(SizeArithmetic[Tensor]):
    """A size is an i64 scalar, computed only by ops that shape refinement can fold."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.lines: list[str] = []
        self.arguments = {name: Tensor(f"%arg{at}", x.type) for at, (name, x) in enumerate(graph.inputs.items())}
        self.tensors: dict[Value, Tensor] = dict(zip(graph.inputs.values(), self.arguments.values()))
        #: The private functions that the lines call, by name.
        self.functions: dict[str, str] = {}
        #: The name of each that is a composite's decomposition.
        self.decompositions: dict[Function, str] = {}
        self._shared: dict[str, str] = {}
        self._fresh = (f"%{number}" for number in itertools.count())

    def tensor(self, value: Value | Tensor) -> Tensor:
        return value if isinstance(value, Tensor) else self.tensors[value]

    def define(self, text: str, type: TensorType, results: int = 1) -> Tensor:
        """The last result of the op written as `text`. An equal op is written only once."""
        if text not in self._shared:
            name = self._shared[text] = next(self._fresh)
            self.lines.append(f"    {name}:{results} = {text}" if results > 1 else f"    {name} = {text}")
        return Tensor(self._shared[text] + (f"#{results - 1}" if results > 1 else ""), type)

    def define_several(self, text: str, types: Sequence[TensorType]) -> list[Tensor]:
        last = self.define(text, types[-1], len(types))
        name = last.name.partition("#")[0]
        return [Tensor(f"{name}#{at}", type) for at, type in enumerate(types)] if len(types) > 1 else [last]

    def region(self, types: Sequence[TensorType], write: Callable[..., Sequence[Tensor]]) -> list[str]:
        """The lines of a block that gives `write(*arguments)`. It may read any tensor that is defined before it."""
        arguments = [Tensor(next(self._fresh), type) for type in types]
        declared = ", ".join(f"{each.name}: {type_text(each.type)}" for each in arguments)
        outer = self.lines, self._shared
        self.lines, self._shared = [f"  ^bb0({declared}):"] if arguments else [], dict(self._shared)
        with self.sizes_within():
            names, result_types = self.signature(write(*arguments))
        lines = [f"  {line}" for line in (*self.lines, f"    stablehlo.return {names} : {result_types}")]
        self.lines, self._shared = outer
        return lines

    def with_regions(
        self, name: str, types: Sequence[TensorType], operands: Sequence[Tensor], first: list[str], second: list[str]
    ) -> list[Tensor]:
        """The results of a `while` or an `if`."""
        results, (names, operand_types) = next(self._fresh), self.signature(operands)
        self.lines += [
            f'    {results}:{len(types)} = "stablehlo.{name}"({names}) ({{',
            *first,
            "    }, {",
            *second,
            f"    }}) : ({operand_types}) -> ({', '.join(map(type_text, types))})",
        ]
        return [Tensor(f"{results}#{at}", type) for at, type in enumerate(types)]

    def signature(self, operands: Iterable[Value | Tensor]) -> tuple[str, str]:
        """The names of `operands`, and their types."""
        tensors = list(map(self.tensor, operands))
        return ", ".join(each.name for each in tensors), ", ".join(type_text(each.type) for each in tensors)

    def op(self, name: str, type: TensorType, *operands: Value | Tensor, region: str = "", **attributes: Any) -> Tensor:
        """An op in MLIR's generic form, which every version reads."""
        names, types = self.signature(operands)
        settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        call = f'"stablehlo.{name}"({names})'
        parts = [call, region and f"({region})", settings and f"{{{settings}}}", f": ({types}) -> {type_text(type)}"]
        return self.define(" ".join(filter(None, parts)), type)

    def compare(self, direction: str, type: TensorType, x: Value | Tensor, y: Value | Tensor) -> Tensor:
        return self.op("compare", type, x, y, comparison_direction=f"#stablehlo<comparison_direction {direction}>")

    def barrier(self, x: Tensor) -> Tensor:
        return self.op("optimization_barrier", x.type, x)

    def constant(self, value: Any, dtype: DType = I64) -> Tensor:
        array = np.asarray(value, dtype.numpy)
        type = TensorType(dtype, array.shape)
        return self.define(f"stablehlo.constant dense<{literal(array)}> : {type_text(type)}", type)

    def broadcast(self, x: Tensor, shape: Shape) -> Tensor:
        if x.type.shape == shape:
            return x
        type, axes = TensorType(x.type.dtype, shape), integers(range(len(shape) - x.type.ndim, len(shape)))
        if is_static(*shape, *x.type.shape):
            return self.op("broadcast_in_dim", type, x, broadcast_dimensions=axes)
        return self.op("dynamic_broadcast_in_dim", type, x, self.vector(shape), broadcast_dimensions=axes)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        type = TensorType(x.type.dtype, shape)
        if is_static(*shape, *x.type.shape):
            return self.op("reshape", type, x)
        return self.op("dynamic_reshape", type, x, self.vector(shape))

    def full_like(self, x: Value, number: float) -> Tensor:
        return self.broadcast(self.constant(number, x.dtype), x.shape)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if is_static(*sizes):
            return self.constant(sizes)
        parts = [self.op("reshape", TensorType(I64, (1,)), self(size)) for size in sizes]
        return self.op("concatenate", TensorType(I64, (len(parts),)), *parts, dimension=0) if parts[1:] else parts[0]

    def integer(self, value: int) -> Tensor:
        return self.constant(within_64_bits(value))

    def extent(self, input: str, axis: int) -> Tensor:
        size = self.op("get_dimension_size", TensorType(I32, ()), self.arguments[input], dimension=axis)
        return self.op("convert", INTEGER, size)

    def apply(self, operation: Operation, a: Tensor, b: Tensor) -> Tensor:
        return self.op(operation, INTEGER, a, b)

    def floor_scale(self, a: Tensor, scale: float) -> Tensor:
        """`floor(a * scale)` with the product rounded to f64, in integers, since refinement folds no floats.

        The scale is a mantissa of 53 bits over a power of 2. Its product with `a` would overflow, so it is taken in
        two parts. Rounding to f64 keeps 53 bits of it, which changes the floor as adding half of the last one does.
        """
        mantissa, exponent = math.frexp(scale)
        parts = divmod(int(mantissa * 2**53), 2**22)

        def shifted_product(factor: Tensor, added: Tensor, bits: int) -> Tensor:
            """`(factor * mantissa + added) >> bits`"""
            high, low = (self.apply("multiply", factor, self(part)) for part in parts)
            carried = self._shifted(self.apply("add", low, added), 22)
            return self._shifted(self.apply("add", high, carried), min(bits - 22, 62))

        magnitude = self.apply("maximum", a, self.apply("subtract", self(0), a))
        beyond_53_bits, half_bit = shifted_product(magnitude, self(0), 53), self(0)
        for power in (self(2**bit) for bit in range(31)):
            half_bit = self.op("select", INTEGER, self.compare("LE", TRUTH, power, beyond_53_bits), power, half_bit)
        return shifted_product(a, half_bit, 53 - exponent)

    def _shifted(self, a: Tensor, bits: int) -> Tensor:
        """`a >> bits`. `divide` alone would round a negative quotient up."""
        bias = self.op("select", INTEGER, self.compare("LT", TRUTH, a, self(0)), self(2**bits - 1), self(0))
        return self.apply("divide", self.apply("subtract", a, bias), self(2**bits))

    def truth(self, condition: Condition) -> Tensor:
        cases = [self.compare(_DIRECTIONS[sign], TRUTH, self(a), self(b)) for a, sign, b in condition.alternatives]
        return reduce(lambda a, b: self.op("or", TRUTH, a, b), cases)

    def check(self, holds: Tensor, message: str) -> None:
        """Shape refinement checks this call, in whatever region it is, and removes it."""
        literal = quoted(message.replace("{", "(").replace("}", ")"))  # braces would be read as places for values
        settings = f"{{error_message = {literal}, has_side_effect = true}}"
        self.lines.append(f"    stablehlo.custom_call @shape_assertion({holds.name}) {settings} : (tensor<i1>) -> ()")
