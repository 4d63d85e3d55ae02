"""An op that has no body: it is defined by its type rule, its NumPy meaning and its gradient."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from primitives.ir.methods import method
from primitives.ir.node import Value
from primitives.ir.op import Op, Trait, current_scope
from primitives.ir.types import Array, DType
from shape_infer import ShapeError

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


class IndexOutOfRange(ShapeError):
    def __init__(self, index: int, extent: int, source: str = "") -> None:
        super().__init__(f"Index {index}{source} is out of range for an axis of size {extent}.")
        self.index, self.extent = index, extent


class Primitive(Op, Generic[P]):
    """One of the ops that a backend implements. Its inputs are the positional-only parameters of its constructor."""

    def __init__(self, constructor: Callable[P, Value], traits: Iterable[Trait]) -> None:
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        super().__init__(constructor.__name__, inspect.signature(constructor), kinds, constructor.__doc__)
        self.build = constructor  # type: ignore[method-assign]
        self.traits = frozenset(traits)
        #: `pullback(out_grad, out, *inputs, **attrs)` gives a gradient, or None, for each input.
        self.pullback: Callable[..., Sequence[Value | None]] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Value:
        result: Value = current_scope().call(self, args, kwargs)
        return result

    def meaning(self, function: F) -> F:
        """Define the op on NumPy arrays, with every size an integer. It never sees f16 or bf16."""
        self._meaning = function
        return function

    def gradient(self, function: F) -> F:
        """Define the gradient from `(out_grad, out, *inputs, **attrs)`: one result per input, or one for the first."""

        def pullback(out_grad: Value, out: Value, *inputs: Value, **attrs: Any) -> Sequence[Value | None]:
            result = function(out_grad, out, *inputs, **attrs)
            return [result, *[None] * (len(inputs) - 1)] if isinstance(result, Value) else list(result)

        self.pullback = pullback
        return function

    def evaluate(self, arrays: Sequence[Array], attrs: Mapping[str, Any], dtype: DType) -> Array:
        """The op's result, as `dtype`. It may be a view of an input."""
        widened = [x.astype(DType.of(x.dtype).compute.numpy, copy=False) for x in arrays]
        with np.errstate(all="ignore"):
            result = np.asarray(self._meaning(*widened, **attrs))
            if result.dtype != dtype.numpy:
                result = result.astype(dtype.compute.numpy, copy=False).astype(dtype.numpy, copy=False)
        return result


PRIMITIVES: dict[str, Primitive[...]] = {}


def primitive(*traits: Trait) -> Callable[[Callable[P, Value]], Primitive[P]]:
    """Define a primitive by the function that checks its arguments and records its node."""

    def define(constructor: Callable[P, Value]) -> Primitive[P]:
        op = Primitive(constructor, traits)
        PRIMITIVES[op.name] = op
        return method(op)

    return define


def primitives_with(*traits: Trait) -> list[Op]:
    """Those that have any of these traits."""
    return [op for op in PRIMITIVES.values() if op.has(*traits)]
