"""Writing one loop nest: a statement for each of its stages, and a variable for each value that is shared or long."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from decomp.codegen.c.text import block
from decomp.codegen.loops.expressions import (
    Access,
    Apply,
    Bound,
    Buffer,
    Expression,
    Guard,
    Literal,
    Load,
    Lookup,
    Padded,
    Position,
)
from decomp.codegen.loops.indices import Index
from decomp.codegen.loops.nests import levels_of, summed_level
from decomp.codegen.loops.stages import Stage
from decomp.codegen.plain.operations import apply, cast, from_memory, to_memory
from decomp.codegen.plain.places import Places, exact_division
from decomp.codegen.plain.sizes import SizeWriter
from decomp.codegen.plain.syntax import VARIABLES, Binding, Code, call, choice, literal, prefix, words
from primitives import DType
from shape_infer import product

#: A longer operand gets a variable of its own, as does a shared one that is longer than a short load.
_LONGEST_OPERAND, _LONGEST_SHARED_LOAD = 60, 24
#: A float sum of more terms than this is compensated.
_MOST_PLAIN_TERMS = 1024
_RESULTS = {"add": "sum", "mul": "product", "max": "largest"}


class NestWriter:
    """The code returns 1 at a bad index."""

    def __init__(self, stages: Sequence[Stage], names: Mapping[Buffer, str], sizes: SizeWriter) -> None:
        self._stages, self._names, self._sizes = stages, names, sizes
        self._levels = levels_of({stage: stage.loops for stage in stages})
        self._places = Places(self._levels, sizes, stages[0].reader.space.facts)
        #: At each depth, the statements before the next loop and those after it.
        self._before: list[list[str]] = [[] for _ in range(len(self._levels) + 1)]
        self._after: list[list[str]] = [[] for _ in self._before]
        self._body = self._before[-1]
        #: The bounds that hold throughout the innermost loop.
        self._known: Guard = ()
        self._variables: dict[Expression | Buffer, Code] = {}
        self._definitions: dict[tuple[str, str], str] = {}
        self._counts = Counter[str]()
        self._uses = Counter(part for stage in stages for each in stage.reader.expressions for part in _parts(each))

    def write(self, unstored: Collection[Buffer]) -> list[str]:
        """The `unstored` buffers are read in this nest alone, so they are only variables."""
        read = {load.buffer for stage in self._stages for load in stage.loads}
        for stage in self._stages:
            self._skip_unless(stage.guard)
            for lookup in stage.reader.lookups:
                self._look_up(lookup)
            value, buffer = self._code(stage.value, self._known), stage.target.buffer
            if not stage.only_assigns:
                self._combine(stage, value)
                continue
            if buffer in read or buffer in unstored:
                name = self._names[buffer] if buffer in unstored else self._new_name("v")
                self._body.append(f"const {VARIABLES[buffer.dtype]} {name} = {value.text};")
                value = self._variables[buffer] = Code(name)
            if buffer not in unstored:
                self._body.append(self._store(stage.target, value))
        return _without_unread(self._lines_from(0))

    def _lines_from(self, depth: int) -> list[str]:
        if depth == len(self._levels):
            return self._body + self._after[depth]
        counter, extent = self._places.counters[depth], self._sizes.product(*self._levels[depth].extents)
        heading = f"for (ptrdiff_t {counter} = 0; {counter} < {extent.text}; {counter}++)"
        return [*self._before[depth], *block(heading, self._lines_from(depth + 1)), *self._after[depth]]

    def _new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _define(self, type: str, stem: str, code: Code, depth: int = -1) -> Code:
        if (type, code.text) not in self._definitions:
            name = self._definitions[type, code.text] = self._new_name(stem)
            self._before[depth].append(f"const {type} {name} = {code.text};")
        return Code(self._definitions[type, code.text])

    # Guards

    def _name_positions(self, guard: Guard) -> None:
        for bound in guard:
            code = self._places.index(bound.position, ())
            if code.binding is not Binding.ATOM and not exact_division(bound):
                depth = self._places.depth(bound.position)
                self._places.named[bound.position] = self._define("ptrdiff_t", "at", code, depth).text

    def _skip_unless(self, guard: Guard) -> None:
        """Each bound is tested as early as it can be, once the sum has begun."""
        if not guard:
            return
        for depth in range(self._summed_depth(self._stages[0]) + 1, len(self._levels) + 1):
            bounds = tuple(bound for bound in guard if self._places.depth(bound.position) <= depth)
            self._name_positions(bounds)
            if fails := self._places.tests(bounds, self._known, holds=False):
                self._before[depth].append(f"if ({fails.text}) continue;")
            self._known = bounds

    def _look_up(self, lookup: Lookup) -> None:
        assert not lookup.guard, "choose_stored keeps a gather from under a pad"
        found = self._new_name("index")
        self._body.append(f"const {VARIABLES[lookup.value.dtype]} {found} = {self._code(lookup.value, ()).text};")
        self._places.atoms[lookup] = found
        bound = Bound(Index.of(lookup), lookup.limit)
        fails = self._places.tests((bound,), (), holds=False)
        assert fails is not None
        self._body.append(f"if ({fails.text}) return 1;")
        self._places.atoms[lookup] = f"(ptrdiff_t){found}"
        self._known += (bound,)

    def _guarded(self, guard: Guard, known: Guard, inside: Code, outside: Code) -> Code:
        holds = self._places.tests(guard, known, holds=True)
        return inside if holds is None else choice(holds, inside, outside)

    # Values

    def _operand(self, expression: Expression, known: Guard, *, is_named: bool = False) -> Code:
        """A variable is defined ahead of its use, where less may be known."""
        if expression not in self._variables:
            code, is_shared = self._code(expression, known), self._uses[expression] > 1
            is_fixed = _is_fixed(expression) and bool(self._levels)
            if isinstance(expression, Load):
                is_named |= is_shared and len(code.text) > _LONGEST_SHARED_LOAD
            else:
                is_named |= is_shared or len(code.text) > _LONGEST_OPERAND
            if not is_named or isinstance(expression, Literal):
                return code
            code = self._code(expression, self._known)
            self._variables[expression] = self._define(VARIABLES[expression.dtype], "v", code, 0 if is_fixed else -1)
        return self._variables[expression]

    def _code(self, expression: Expression, known: Guard) -> Code:
        dtype = expression.dtype
        if isinstance(expression, Literal):
            return literal(expression.value, dtype)
        if isinstance(expression, Position):
            index = expression.index
            is_number = not index.terms and isinstance(index.offset, int)  # it need not fit an address
            return literal(int(index.offset), DType.I64) if is_number else self._places.index(index, known)
        if isinstance(expression, Load):
            access = expression.access
            if access.buffer in self._variables:
                return self._variables[access.buffer]
            element = from_memory(self._element(access, known + access.guard), dtype)
            return self._guarded(access.guard, known, element, literal(0, dtype))
        if isinstance(expression, Padded):
            self._name_positions(expression.guard)
            inside = self._operand(expression.inside, known + expression.guard)
            return self._guarded(expression.guard, known, inside, literal(expression.fill.value, dtype))
        assert isinstance(expression, Apply)
        last = expression.operands[-1].dtype
        operands = [
            self._operand(each, known, is_named=_draws_warning(each, expression)) for each in expression.operands
        ]
        if expression.name == "cast":
            return cast(operands[0], last, dtype)
        if expression.name == "uniform":
            seed, stream, position = operands
            depth = 0 if _is_fixed(expression.operands[0]) else -1
            operands = [
                self._define("uint64_t", "key", call("random_key", seed, stream), depth),
                prefix("(uint32_t)", position),
            ]
        return apply(expression.name, operands, last)

    def _element(self, access: Access, known: Guard) -> Code:
        return Code(f"{self._names[access.buffer]}[{self._places.address(access, known).text}]")

    # Results

    def _store(self, target: Access, value: Code) -> str:
        element = self._element(target, self._known)
        return f"{element.text} = {to_memory(value, target.buffer.dtype).text};"

    def _summed_depth(self, stage: Stage) -> int:
        depth = summed_level(stage, self._levels)
        return len(self._levels) if depth is None else depth

    def _combine(self, stage: Stage, value: Code) -> None:
        dtype, start = stage.value.dtype, self._summed_depth(stage)
        if stage.accumulates:
            self._body.append(_update(self._element(stage.target, self._known).text, "add", value, dtype))
            return
        if start == len(self._levels):  # there is just one term
            self._body.append(self._store(stage.target, value))
            return
        result = _RESULTS[stage.combine]
        identity = literal(stage.identity, dtype).text
        declaration = f"{VARIABLES[dtype]} {result} = {identity}"
        short = self._short_sum_depth(stage)
        if short <= start:
            self._body.append(_update(result, stage.combine, value, dtype))
        else:
            declaration += f", lost = {identity}"
            if short < len(self._levels):
                self._before[short].append(f"{VARIABLES[dtype]} part = {identity};")
                self._body.append(_update("part", "add", value, dtype))
                value = Code("part")
            self._after[short].append(f"{result} = add_carefully_{dtype}({result}, {value.text}, &lost);")
        self._before[start].append(f"{declaration};")
        self._after[-1 if stage.is_cumulative else start].append(self._store(stage.target, Code(result)))

    def _short_sum_depth(self, stage: Stage) -> int:
        """The loops from this depth on have few enough terms to be summed with no special care."""
        if stage.combine != "add" or not stage.value.dtype.is_float:
            return 0
        for depth in range(len(self._levels)):
            terms = product(level.extent for level in self._levels[depth:])
            is_short = stage.reader.space.facts.bounds(terms)[1] <= _MOST_PLAIN_TERMS
            if is_short and (depth <= self._summed_depth(stage) or not stage.is_cumulative):
                return depth
        return len(self._levels)


def _update(variable: str, combine: str, value: Code, dtype: DType) -> str:
    if dtype.is_float and combine != "max":
        return f"{variable} {'+' if combine == 'add' else '*'}= {value.text};"
    return f"{variable} = {apply(combine, [Code(variable), value], dtype).text};"


def _parts(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, Padded):
        return [expression.inside]
    return expression.operands if isinstance(expression, Apply) else ()


def _is_fixed(expression: Expression) -> bool:
    """Whether it can be computed ahead of the loops, even if they turn out to be empty."""
    if isinstance(expression, Load):
        return expression.access.buffer.shape == () and not expression.access.guard
    if isinstance(expression, Position):
        return not expression.index.terms
    return not isinstance(expression, Padded) and all(map(_is_fixed, _parts(expression)))


def _is_integer_comparison(expression: Expression) -> bool:
    is_comparison = isinstance(expression, Apply) and expression.name in ("less", "equal")
    return is_comparison and _parts(expression)[0].dtype.is_integer


def _draws_warning(operand: Expression, user: Apply) -> bool:
    """Compilers warn where they see through to a foregone result, as in `(int64_t)byte < 0` or `i < 3 && i > 5`."""
    if _is_integer_comparison(user) or (user.name == "cast" and user.dtype is DType.BOOL):
        return not (isinstance(operand, Load) and operand.dtype.numpy.itemsize >= 4)
    return user.dtype is DType.BOOL and _is_integer_comparison(operand)


def _without_unread(lines: Sequence[str]) -> list[str]:
    """A comparison with a foregone result can leave a variable unread."""
    kept: list[str] = []
    read: set[str] = set()
    for line in reversed(lines):
        first, *rest = line.split()
        if first != "const" or rest[1] in read:
            kept.append(line)
            read |= words([line])
    return kept[::-1]
