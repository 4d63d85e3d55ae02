"""Building a graph from a saved program, op by op, while collecting every op that has no translation."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import primitives
from decomp.frontends.common.contents import Contents, PartialContents, Unknown
from decomp.frontends.common.limits import MAX_OPS, MAX_READ, within
from primitives import DType, Graph, TensorType, Value
from primitives.checks import known
from primitives.flow import size_from
from primitives.ir.builder import SEED, Builder, current_builder
from primitives.ir.graph import Provenance
from primitives.ir.node import Origin
from primitives.ir.types import I64, Array
from shape_infer import DecompError, FormatError, Size, UnsupportedOpError, le, symbol
from shape_infer.errors import listed
from shape_infer.size import symbols_in

#: What Python raises on reading a program whose parts are missing or of the wrong kind.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError, MemoryError)
#: How many places are named for each unsupported op.
_PLACES_SHOWN = 3


class Refused(Exception):
    """Stands for the results of an op that could not be translated, and for all that is computed from them."""


@contextmanager
def well_formed(what: object) -> Iterator[None]:
    """Report a malformed part of a file as that, and not as whatever it trips over."""
    try:
        yield
    except _MALFORMED as cause:
        detail = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause)[:300]
        raise FormatError(f"{what} is malformed: {detail}.") from cause


class Importer(Builder):
    """One pass over a program. A pass may learn what an earlier input should have been; then another follows.

    A branch or a loop's body has an importer of its own, which shares all that is learned of the program.
    """

    def __init__(self, sizes: Mapping[str, Size], settings: frozenset[str]) -> None:
        super().__init__()
        #: What the anonymous sizes have turned out to be.
        self._sizes = sizes
        #: The stored tensors that have turned out to give sizes or attributes, and so cannot be inputs.
        self._settings = settings
        self._new_settings: set[str] = set()
        #: The sizes of the inputs, in the order of their first use.
        self._anonymous: list[str] = []
        self._named: list[str] = []
        self._stored_arrays: dict[Value, Array] = {}
        self._of_constants, self._of_stored = Contents({}), Contents(self._stored_arrays)
        self._in_part = PartialContents(self._of_constants)
        #: The scalar for each element that only a run can tell, and the size that has been read from each scalar.
        self._scalars: ChainMap[Unknown, Value] = ChainMap()
        self._read: ChainMap[Value, Size] = ChainMap()
        #: The values whose stored inputs `settle` has noted already.
        self._traced: set[Value] = set()
        #: For each foreign op and reason, where it was refused.
        self._refusals: dict[tuple[str, str], list[str]] = {}
        self._main = self
        self._steps = 0
        #: The `<name>.new` that the program writes, but does not return.
        self.side_effects: dict[str, Value] = {}

    def of_same_kind(self) -> "Importer":
        inner = copy.copy(self)
        Builder.__init__(inner)
        inner._of_constants = Contents({}, self._of_constants)
        inner._of_stored = Contents(self._stored_arrays, self._of_stored)
        inner._in_part = PartialContents(inner._of_constants)
        inner._scalars, inner._read = self._scalars.new_child(), self._read.new_child()
        return inner

    @property
    def steps(self) -> int:
        """How many ops have been translated."""
        return self._main._steps

    def data(self, name: str, dtype: DType, dims: Sequence[Size | None]) -> Value:
        """An input that the caller fills. A dim of None is anonymous."""
        shape: list[Size] = []
        for axis, dim in enumerate(dims):
            if dim is None:
                self._anonymous.append(label := f"{name}_dim{axis}")
                shape.append(self._sizes.get(label, symbol(label)))
            else:
                self._named += sorted(symbols_in(dim))
                shape.append(dim)
        return self.input(name, TensorType(dtype, tuple(shape)))

    def parameter(self, name: str, array: Array, *, frozen: bool) -> Value:
        """An input with a stored value."""
        if name in self._settings:
            return primitives.constant(array)
        value = self.input(name, TensorType.of(array), array, frozen=frozen or not DType.of(array.dtype).is_float)
        self._stored_arrays[value] = self.stored[name]
        return value

    def freeze(self, *statistics: Value) -> bool:
        """Keep running statistics from being trained, and say whether they are such: made of stored inputs alone."""
        sources = set().union(*(_leaves_behind(value, set()) for value in statistics))
        are_stored = sources <= self._stored_arrays.keys()
        self._main.frozen.update(self._names_of(sources) if are_stored else ())
        return are_stored

    def is_frozen(self, value: Value) -> bool:
        return any(self._main.inputs[name] is value for name in self._main.frozen)

    def peek(self, value: Value) -> Array | None:
        """The contents of `value`, if constants and sizes alone settle them."""
        return self._of_constants.of(value)

    def peek_constant(self, value: Value) -> Array | None:
        """As `peek`, but None also where the contents depend on sizes."""
        contents = self.peek(value)
        return None if contents is None or contents.dtype == object else contents

    def settle(self, value: Value) -> Array | None:
        """As `peek`, but stored inputs count too. Those that are read become constants."""
        contents = self._of_stored.of(value)
        if contents is not None and contents.size:
            self._new_settings.update(self._names_of(_leaves_behind(value, self._traced)))
        return contents

    def elements(self, value: Value) -> list[Any] | None:
        """As `settle`, with an i64 scalar for each element that only a run can tell. None if there are many."""
        contents = self.settle(value)
        if contents is None and known(le(value.size, MAX_READ)):
            contents = self._in_part.of(value)
        if contents is None:
            return None
        return [self._scalar(each) if isinstance(each, Unknown) else each for each in contents.ravel().tolist()]

    def _scalar(self, element: Unknown) -> Value:
        if element not in self._scalars:
            self._scalars[element] = element.value.reshape(element.value.size)[element.position].astype(I64)
        return self._scalars[element]

    def size_of(self, number: Size | Value) -> Size:
        """A scalar of `elements` as a size, which is read only once. A run raises if it is negative."""
        if not isinstance(number, Value):
            return number
        if number not in self._read:
            self._read[number] = size_from(number)
        return self._read[number]

    def _names_of(self, leaves: set[Value]) -> set[str]:
        return {name for name, each in self._main.inputs.items() if each in leaves} if leaves else set()

    def step(self, origin: Origin, translate: Callable[[], Any], locate: Callable[[], str] | None = None) -> Any:
        """Translate one op. If that is refused, note why, and return `Refused`. `locate` finds the op in its file."""
        self._main._steps = within(MAX_OPS, self.steps + 1, "ops")
        try:
            with self.at(origin), well_formed("The op"):
                return translate()
        except Refused:
            return Refused
        except DecompError as error:
            place = f"{origin.place}, {locate()}" if locate else origin.place
            if isinstance(error, UnsupportedOpError):
                self._refusals.setdefault((origin.op, error.args[0]), []).append(place)
                return Refused
            if locate or not error.where:
                error.where = f"{origin.op} ({place})"
            raise

    @property
    def is_random(self) -> bool:
        return self._streams > 0

    def next_seed(self) -> dict[str, Value]:
        """The output that a training step with random ops has."""
        return {f"{SEED}.new": self.inputs[SEED] + 1} if self.is_random else {}

    def raise_refusals(self, source: Path) -> None:
        lines = []
        for (op, reason), places in self._refusals.items():
            lines.append(f"  {op} (at {listed(places, '; ', _PLACES_SHOWN)}): {reason}")
        if lines:
            raise UnsupportedOpError("\n".join([f"{source} holds ops that cannot be translated:", *lines]))

    def for_next_pass(self) -> "Importer | None":
        """The importer for another pass, if this one has learned anything.

        An anonymous size that the ops force to equal a number becomes that number. One that they force to equal
        other sizes takes the name of the first of them, and the program's own names come first.
        """
        first_of: dict[Size, Size] = {}
        sizes = dict(self._sizes)
        for name in (*self._named, *self._anonymous):
            declared = symbol(name)
            solved = self.facts.simplify(declared)
            same = solved if isinstance(solved, int) else first_of.setdefault(solved, declared)
            if same != declared and name in self._anonymous:
                sizes = {other: same if size == declared else size for other, size in sizes.items()}
                sizes[name] = same
        settings = self._settings | (self._new_settings & self.stored.keys())
        return Importer(sizes, settings) if (sizes, settings) != (self._sizes, self._settings) else None


def _leaves_behind(value: Value, seen: set[Value]) -> set[Value]:
    pending, leaves = [value], set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if value.node is None:
                leaves.add(value)
            else:
                pending += value.node.operands
    return leaves


def importer() -> Importer:
    """The importer whose op is being translated."""
    builder = current_builder()
    assert isinstance(builder, Importer)
    return builder


def is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except (ImportError, ValueError):
        return False


def import_program(
    source: Path, walk: Callable[[], Mapping[str, Any]], framework_name: str, in_framework: Callable[[Graph], Any]
) -> Graph:
    """The graph of the outputs that `walk` returns. It is called with an importer as the current builder.

    `in_framework` gives the function that runs the source program for `verify`, or None if that cannot be done.
    """
    current = Importer({}, frozenset())
    while True:
        with current, well_formed(source):
            outputs = walk()
            current.raise_refusals(source)
            if not outputs:
                raise FormatError(f"{source} has no outputs.")
            following = current.for_next_pass()
            if following is None:
                framework = None if current.is_random else in_framework(current.finish(outputs))
                side_effects = current.finish(current.side_effects) if current.side_effects else None
                provenance = Provenance(framework=framework, framework_name=framework_name, side_effects=side_effects)
                return current.finish(outputs, provenance)
        current = following
