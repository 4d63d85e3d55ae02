"""What every op has: a name, tensor inputs, static attributes and traits; and what receives its calls."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from enum import Enum, auto
from functools import cached_property
from typing import Any, Self

from primitives.ir.names import BUILT_IN, namespace_in_files
from shape_infer import DecompError


class Trait(Enum):
    """What a primitive or a control form is. A pass asks for these, and so needs no list of ops."""

    #: Makes a tensor from its attributes, and at most a scalar.
    SOURCE = auto()
    #: Each element of the result comes from the operands' elements at the same place.
    ELEMENTWISE = auto()
    #: Elementwise, and computes a new number of the operands' dtype.
    ARITHMETIC = auto()
    #: Elementwise, and gives bool.
    COMPARISON = auto()
    #: Gives the same result with its two operands swapped.
    COMMUTATIVE = auto()
    #: Takes many instructions for one element.
    COSTLY = auto()
    #: Copies elements without changing them.
    MOVEMENT = auto()
    #: A movement that is only other strides over its operand's memory.
    VIEW = auto()
    #: May leave elements of its first operand unread.
    SELECTIVE = auto()
    #: May read an element of its first operand many times.
    REPEATING = auto()
    #: Its second operand holds positions in the first.
    INDEXING = auto()
    #: Combines many elements into each one of the result.
    ACCUMULATING = auto()
    #: Accumulates along `axes`, and drops them.
    REDUCTION = auto()
    #: Accumulates along `axis`, and keeps each result so far.
    CUMULATIVE = auto()
    #: Accumulates the products of its two operands.
    CONTRACTION = auto()
    #: Runs graphs that it holds as attributes.
    NESTING = auto()
    #: Defines a size for the nodes after it, so it stays, and stays before them, even if its result is unused.
    DEFINING = auto()

    __hash__ = object.__hash__  # Enum's own is Python code, and passes ask at every node


class Op:
    """The base of primitives and composite ops. `op(*node.inputs, **node.attrs)` rebuilds any node."""

    traits: frozenset[Trait] = frozenset()
    #: Whose op it is. A name alone does not identify an op, since a user's may share it with a built-in one.
    namespace = BUILT_IN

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

    @property
    def is_built_in(self) -> bool:
        return self.namespace == BUILT_IN

    @cached_property
    def qualified_name(self) -> str:
        """What a target or `keep` knows the op by. A new definition of a user's op has the same one."""
        return f"{self.namespace}.{self.name}"

    @property
    def definition(self) -> Op:
        """The op that someone defined: this one, or the one that it was derived from when a gradient was needed."""
        return self

    @cached_property
    def spelling(self) -> str:
        """The op's name in a graph's text: bare, unless that would mean another op."""
        return self.name if namespace_in_files(self.definition.name) == self.namespace else self.qualified_name

    def has(self, *traits: Trait) -> bool:
        """Whether the op has any of these traits. A composite op has none."""
        return not self.traits.isdisjoint(traits)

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


class Scope:
    """What receives the calls of ops inside a `with` block."""

    _entered: tuple[Token[Scope | None], ...] = ()

    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._entered += (_scope.set(self),)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.reset(self._entered[-1])
        self._entered = self._entered[:-1]


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current_scope() -> Scope:
    scope = _scope.get()
    if scope is None:
        raise DecompError("Ops work on symbolic values, inside a function given to decomp.trace.")
    return scope
