"""Writing a nest's indices, and the guards that keep them within their arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from decomp.codegen.c.arguments import Arguments
from decomp.codegen.c.operations import Form
from decomp.codegen.c.terms import Scopes, Term
from decomp.codegen.loops.expressions import Bound, Expression, Guard, Lookup
from decomp.codegen.loops.indices import Atom, Index, Loop, Quotient
from decomp.codegen.loops.nests import Level


def lane_loops_of(levels: Sequence[Level]) -> set[Loop]:
    """Each stage's loop whose iterations are a vector's lanes."""
    return {run[-1] for level in levels if level.is_vector for run in level.runs.values()}


class IndexWriter:
    def __init__(
        self,
        arguments: Arguments,
        scopes: Scopes,
        levels: Sequence[Level],
        outer: Mapping[Loop, str],
        vectors: Form,
        write_value: Callable[[Expression], Term],
    ) -> None:
        """`outer` names the kernel's own counters. A loop that is in neither place is merged into a later one."""
        self._arguments, self._scopes = arguments, scopes
        self._vectors, self._write_value = vectors, write_value
        self._counters: dict[Atom, Term] = {loop: Term(name) for loop, name in outer.items()}
        for depth, level in enumerate(levels):
            self._counters.update({run[-1]: Term(f"i{depth}", depth + 1) for run in level.runs.values()})
        self._lane_loops = lane_loops_of(levels)
        self._vector_depth = next((depth + 1 for depth, level in enumerate(levels) if level.is_vector), 0)
        #: The counts at which the vector loop enters and leaves the region where no padding is met.
        self._entries: dict[str, None] = {}
        self._exits: dict[str, None] = {}

    def first_lane(self, index: Index) -> Term:
        texts, depth = [], 0
        for atom, size in index.terms.items():
            term = self._atom(atom)
            if term is not None:
                texts.append(term.text if size == 1 else f"{self._arguments.size(size)}*{term.text}")
                depth = max(depth, term.depth)
        if index.offset != 0 or not texts:
            texts.append(self._arguments.size(index.offset))
        return Term(" + ".join(texts).replace("+ -", "- "), depth)

    def at_start(self, index: Index) -> Term:
        """Its value where the vector loop's counter is 0."""
        others = {atom: size for atom, size in index.terms.items() if atom not in self._lane_loops}
        return self.first_lane(Index(others, index.offset))

    def lane_step(self, index: Index) -> str | None:
        """How far the index moves from one lane to the next; None if it does not."""
        for atom, size in index.terms.items():
            if atom in self._lane_loops:
                return self._arguments.size(size)
        return None

    def look_up(self, lookup: Lookup) -> Term:
        """An index that comes from data. One that is out of range is reported, whether or not it is followed."""
        if lookup not in self._counters:
            value, wanted = self._write_value(lookup.value), self.holds(lookup.guard)
            limit, site = self._arguments.size(lookup.limit), self._arguments.site(lookup.node)
            text = f"pd_look_up(call, {value.text}, {limit}, {wanted.text or 1}, {site})"
            self._counters[lookup] = self._scopes.define("i64", text, [value, wanted], has_effect=True)
        return self._counters[lookup]

    def holds(self, guard: Guard, among: str = "") -> Term:
        """A scalar truth, or with `is_vector`, a set of lanes. Its text is empty where there is nothing to test."""
        scalars = []
        lane_sets = [Term(among, self._vector_depth)] if among else []
        for bound in guard:
            if step := self.lane_step(bound.position):
                lane_sets.append(self._lanes_within(bound, step))
            else:
                scalars.append(self._is_within(bound))
        parts = [term.text for term in lane_sets]
        parts += [f"-(pd_lanes){term.text}" if lane_sets else term.text for term in scalars]
        depth = max((term.depth for term in scalars + lane_sets), default=0)
        return Term(" & ".join(parts), depth, is_vector=bool(lane_sets))

    def unpadded_range(self, start: str, stop: str) -> tuple[str, str]:
        """The part of the vector loop in which every guard written so far holds in all lanes."""
        low = reduce("i64_max({}, {})".format, self._entries or [start])
        high = reduce("i64_min({}, {})".format, self._exits, stop)
        return low, high

    def _atom(self, atom: Atom) -> Term | None:
        if isinstance(atom, Quotient):
            top = self.first_lane(atom.numerator)
            return self._scopes.define("i64", f"i64_div({top.text}, {self._arguments.size(atom.divisor)})", [top])
        return self.look_up(atom) if isinstance(atom, Lookup) else self._counters.get(atom)

    def _is_within(self, bound: Bound) -> Term:
        if bound.limit == 0:  # compilers warn of a comparison that cannot hold
            return Term("0")
        first, limit = self.first_lane(bound.position), self._arguments.size(bound.limit)
        return self._scopes.define("int", f"(u64)({first.text}) < (u64){limit}", [first])

    def _lanes_within(self, bound: Bound, step: str) -> Term:
        first, limit = self.first_lane(bound.position), self._arguments.size(bound.limit)
        text = f"pd_within({first.text}, {step}, {limit}, {self._vectors.lanes})"
        at_start = self.at_start(bound.position)
        if step.isdigit() and at_start.depth < self._vector_depth:
            self._entries[f"pd_steps_to({at_start.text}, {step}, 0)"] = None
            self._exits[f"pd_steps_to({at_start.text}, {step}, {limit})"] = None
            text = f"inside ? live : {text}"
        return self._scopes.define("pd_lanes", text, [first])
