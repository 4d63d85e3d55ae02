"""What every op has: a name, tensor inputs and static attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from primitives.builder import current_scope
from primitives.types import DType
from primitives.value import Value
from shape_infer import DecompError, ShapeError

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])
Array: TypeAlias = NDArray[Any]


class Op:
    """The base of primitives and composite ops. `op(*node.inputs, **node.attrs)` rebuilds any node."""

    def __init__(
        self, name: str, signature: inspect.Signature, attribute_kinds: Sequence[Any], doc: str | None
    ) -> None:
        self.name = self.__name__ = name
        self.__doc__ = doc
        self.signature = self.__signature__ = signature
        parameters = signature.parameters.values()
        self.attribute_names = tuple(each.name for each in parameters if each.kind in attribute_kinds)
        #: The name of the `*inputs` parameter, if there is one.
        self.variadic = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        self.input_names = tuple(n for n in signature.parameters if n not in (*self.attribute_names, self.variadic))
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def __repr__(self) -> str:
        return self.name

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """Check the arguments, and record the op in the current builder."""
        raise NotImplementedError

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split a call into all of its inputs, in order, and the attributes that it gives."""
        try:
            given = self.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise DecompError(f"The call does not fit {self.name}({self.parameter_list()}): {error}.") from None
        if missing := [name for name in self.input_names if name not in given and name not in self.defaults]:
            raise DecompError(f"{self.name}({self.parameter_list()}) is missing {', '.join(missing)}.")
        inputs = [given[name] if name in given else self.defaults[name] for name in self.input_names]
        rest = given.get(self.variadic or "", ())
        inputs += rest[0] if len(rest) == 1 and isinstance(rest[0], list | tuple) else rest
        return inputs, {name: given[name] for name in self.attribute_names if name in given}

    def parameter_list(self) -> str:
        bare = [each.replace(annotation=each.empty) for each in self.signature.parameters.values()]
        return str(inspect.Signature(bare))[1:-1]


class IndexOutOfRange(ShapeError):
    def __init__(self, index: int, extent: int, source: str = "") -> None:
        super().__init__(f"Index {index}{source} is out of range for an axis of size {extent}.")
        self.index, self.extent = index, extent


class Primitive(Op, Generic[P]):
    """One of the ops that a backend implements. Its inputs are the positional-only parameters of its constructor."""

    def __init__(self, constructor: Callable[P, Value]) -> None:
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        super().__init__(constructor.__name__, inspect.signature(constructor), kinds, constructor.__doc__)
        self.build = constructor  # type: ignore[method-assign]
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
        widened = [x.astype(np.float32) if x.dtype.itemsize == 2 else x for x in arrays]
        with np.errstate(all="ignore"):
            result = np.asarray(self._meaning(*widened, **attrs))
            if result.dtype != dtype.numpy:
                result = result.astype(dtype.compute.numpy, copy=False).astype(dtype.numpy, copy=False)
        return result


PRIMITIVES: dict[str, Primitive[...]] = {}


def primitive(constructor: Callable[P, Value]) -> Primitive[P]:
    """Define a primitive by the function that checks its arguments and records its node."""
    op = Primitive(constructor)
    PRIMITIVES[op.name] = op
    return op
