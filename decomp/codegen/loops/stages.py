"""The steps that a graph is lowered to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from decomp.codegen.loops.expressions import Access, Buffer, Expression, Guard, Load
from decomp.codegen.loops.indices import Index, Loop, Quotient
from decomp.codegen.loops.reading import Reader
from primitives import DType, Node
from primitives.ir.op import Trait
from shape_infer import Size, product

#: Counts the pieces that a long sum is cut into. Each piece has its own partial result.
PIECE = Loop(0)
_ENOUGH_ROWS = 8


def are_too_few(rows: Size) -> bool:
    """Whether this many rows are known not to keep a few threads evenly busy."""
    return isinstance(rows, int) and rows < _ENOUGH_ROWS


@dataclass(eq=False)
class Stage:
    """Loops that set `target` to `value`, or combine the values into it."""

    node: Node | None
    reader: Reader
    #: Outermost first.
    loops: Sequence[Loop]
    target: Access
    value: Expression
    #: The loop that runs a vector at a time.
    vector: Loop | None = None
    #: "add", "mul" or "max".
    combine: str = ""
    #: The loops whose values are combined.
    reduced: frozenset[Loop] = frozenset()
    #: A value is combined only where this holds. Only plain C has stages with one.
    guard: Guard = ()
    #: The loops that cannot be shared among threads.
    serial: frozenset[Loop] = frozenset()
    #: Whether what the target holds already is combined in.
    accumulates: bool = False
    #: Whether each result so far is stored, as in a cumulative sum.
    is_cumulative: bool = False
    #: For a sum cut into pieces, how many. The count follows the sizes alone, so the bits do not depend on threads.
    pieces: Size | None = None

    @cached_property
    def loads(self) -> list[Access]:
        return [each.access for each in self.reader.expressions if isinstance(each, Load)]

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads, self.target]

    @cached_property
    def indices(self) -> list[Index]:
        """Every index that the stage computes."""
        found = [*(access.address for access in self.accesses), *self.reader.positions]
        for index in found:
            found.extend(atom.numerator for atom in index.terms if isinstance(atom, Quotient))
        return found

    def may_vectorize(self, loop: Loop) -> bool:
        """In a target with no elements the strides vanish, so the lanes would have nowhere to go."""
        return 0 not in self.target.buffer.shape and not any(loop in index.irregular_loops for index in self.indices)

    @property
    def iterations(self) -> Size:
        return product(loop.extent for loop in self.loops)

    @property
    def identity(self) -> float:
        """What combining no values gives."""
        identities: dict[str, float] = {"add": 0, "mul": 1, "max": self.value.dtype.lowest}
        return identities[self.combine]

    @property
    def running_dtype(self) -> DType:
        """Sums and products of f32 are kept in f64, so their error does not grow with their length."""
        dtype = self.value.dtype
        return DType.F64 if self.reduced and dtype.is_float and self.combine != "max" else dtype

    @property
    def only_assigns(self) -> bool:
        """Whether it stores each value as it is, and combines none."""
        return not self.combine


@dataclass(eq=False)
class LibraryCall:
    """A step that fixed C runs: a contraction, a sort or a control form. It writes its `written` buffers."""

    node: Node
    #: A `pd_step_kind` of program.h, which says what the sizes are.
    kind: str
    read: Sequence[Buffer]
    written: Sequence[Buffer]
    sizes: Sequence[Size]

    @property
    def reads_size(self) -> bool:
        """Nothing may move ahead of such a step."""
        return self.node.op.has(Trait.DEFINING)
