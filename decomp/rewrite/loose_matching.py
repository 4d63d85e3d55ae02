"""Finding a pattern in a graph that has reshapes, transposes, broadcasts and casts between its nodes.

A term of the pattern is matched against a `View`. Where the term is an op, the view moves through the node to its
operands, by one of the identities in `commuting.py`. So what reaches a variable is a view, on which the pattern
computes exactly the view of the root that the search began with: its *frame*. Which frame to begin with is a guess. A
bad one fails to match, and cannot give a wrong match.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import primitives as p
from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.commuting import Call, calls_giving, seen_as, synonyms
from decomp.rewrite.formulas import makes_whole_numbers
from decomp.rewrite.matching import Adapters, Match, Matcher, broadcast_to, is_filled_with, orders, result_of
from decomp.rewrite.patterns import Flip, OpPattern, Variable
from decomp.rewrite.precision import objection_to, rounds_back, widest_in, working_dtype
from decomp.rewrite.spellings import PatternForm
from decomp.rewrite.views import View, is_float_cast, is_rearranging
from primitives import Node, Value
from primitives.checks import same_size
from primitives.ir.builder import Builder, current_builder
from primitives.ir.node import stand_in
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import Primitive
from shape_infer import DecompError, Shape, product
from shape_infer.shapes import inverse_order


class Partial(NamedTuple):
    """A match so far. Its tensors are bound to views."""

    match: Match
    crossed: tuple[Node, ...] = ()
    #: Whether the matched nodes differ in dtype, so that the replacement needs one for them all.
    has_casts: bool = False
    added_transposes: int = 0
    #: How many of the matched products have their operands the other way round in the graph.
    swapped_products: int = 0
    #: How many of the matched composite ops have another shape in the pattern than in the graph.
    reshaped_ops: int = 0
    #: The variables that are used other than to multiply or divide by.
    not_factors: frozenset[str] = frozenset()
    #: By the identity of a term, what it has matched, so that one that the pattern uses twice is searched for once.
    found: Mapping[int, tuple[View, tuple[Node, ...]]] = {}

    @property
    def views(self) -> dict[str, View]:
        return {name: each for name, each in self.match.bound.items() if isinstance(each, View)}

    @property
    def cost(self) -> tuple[int, ...]:
        """Least for the match that is closest to the model as it was written."""
        repeating = sum(view.repeats for view in self.views.values())
        return self.added_transposes, self.swapped_products, repeating, self.reshaped_ops


class LoosePattern:
    """A pattern's results, and what may be seen through to find them."""

    def __init__(self, written: Sequence[OpPattern], form: PatternForm) -> None:
        #: The results as the rule has them, and as they are sought.
        self.written = written
        self.roots = roots = form.roots
        self.conversions = form.conversions
        self.start = Partial(Match(form.settings, ()))
        calls = [call for root in roots for call in root.calls()]
        transposes = [call.attrs.get("axes") for call in calls if call.op is p.transpose]
        self.size = len(calls)
        computing = len(calls) - len(transposes)
        #: A pattern that spells out a cast, a reshape or a broadcast is about that very node.
        self.sees_casts = all(call.op is not p.cast for call in calls)
        tops = [without_transposes(root) for root in roots]
        self.is_usable = (
            all(top is not None for top in tops)
            and all(call.op not in (p.reshape, p.broadcast) for call in calls)
            and all(isinstance(axes, Flip) or _is_permutation(axes) for axes in transposes)
        )
        #: The ops of the nodes that a search may begin at.
        self.root_ops = [
            op for top in (tops if len(roots) > 1 else roots) if top is not None for op in synonyms(top.op)
        ]
        #: With one op, a transpose that the graph lacks would leave nothing to tell the pattern from that op.
        self.may_transpose = computing > 1 and (len(roots) > 1 or any(isinstance(axes, Flip) for axes in transposes))

    def is_between(self, node: Node) -> bool:
        """Whether `node` is of a kind that may lie between the pattern's ops."""
        return is_rearranging(node) or (self.sees_casts and is_float_cast(node))


class LooseMatcher(Matcher):
    def __init__(self, pattern: LoosePattern, open_attributes: frozenset[str]) -> None:
        super().__init__(open_attributes)
        self.pattern = pattern
        self._views: dict[Value, View] = {}
        self._shapes: dict[tuple[int, Node | None], list[Shape] | None] = {}

    def whole_matches(self, node: Node) -> Iterator[Match]:
        """For a pattern with one result. The best comes first."""
        (root,), start = self.pattern.roots, self.pattern.start
        if root.op is p.transpose:
            start = Partial(start.match._replace(nodes=(node,)))
            found = [(View.whole(node.output), each) for each in self._term(root, self._look(node.output), start)]
        else:
            found = list(self.at_root(root, node, start))
        for frame, partial in sorted(found, key=lambda pair: pair[1].cost):
            gives_all = root.result is None and len(node.outputs) > 1
            frames = [None if x is None else View.whole(x) for x in node.outputs] if gives_all else [frame]
            if match := self.finished(partial, frames):
                yield match

    def at_root(self, root: OpPattern, node: Node, partial: Partial) -> Iterator[tuple[View, Partial]]:
        """Each view of a result of `node` that `root` matches."""
        if root.op is p.transpose:
            for frame, extended in self.at_root(root.inputs[0], node, partial):
                if (axes := _axes_of(root, frame.ndim)) is not None and (moved := frame.transposed(axes)):
                    yield moved, extended
            return
        value = node.output if root.result is None else result_of(node, root.result)
        nearby = self._shapes_between(root, node, 0)
        if value is None or nearby is None:
            return
        for frame in self._frames(node, value, nearby):
            for extended in self._call(root, frame, node, partial):
                yield frame, extended

    def finished(self, partial: Partial, frames: Sequence[View | None]) -> Match | None:
        """With one dtype for all floats, if they differ, and a stand-in for each view."""
        match, widened = partial.match, None
        nodes = tuple(dict.fromkeys(match.nodes))
        views = self._converted(partial.views, nodes)
        if views is None:
            return None
        if partial.has_casts:
            values = [view.base for name, view in views.items() if name in partial.not_factors]
            factors = [view.base for name, view in views.items() if name not in partial.not_factors]
            dtype = working_dtype(nodes, [*values, *(frame.base for frame in frames if frame)], factors)
            for node in nodes:
                if objection := objection_to(dtype, node):
                    self._fail(match, objection)
                    return None
            views = {name: replace(x, dtype=dtype) if x.dtype.is_float else x for name, x in views.items()}
            frames = [frame and replace(frame, dtype=dtype) for frame in frames]
            widened = None if widest_in(nodes) is dtype else dtype
        stand_ins = {name: stand_in(view.type) for name, view in views.items()}
        inputs = {stand_ins[name]: view for name, view in views.items()}
        adapters = Adapters(inputs, tuple(frames), partial.crossed, widened)
        is_respelled = bool(self.pattern.conversions)
        alters_operands = is_respelled or partial.added_transposes > 0
        match = Match({**match.bound, **stand_ins}, nodes, match.broadcasts, adapters, alters_operands)
        if is_respelled and not all(is_well_typed(root, match) for root in self.pattern.written):
            return None
        return match

    def _converted(self, views: dict[str, View], nodes: Sequence[Node]) -> dict[str, View] | None:
        """What the variables stand for in the pattern as it was written."""
        converted = dict(views)
        for name, convert in self.pattern.conversions.items():
            view = convert(views) if name in views else None
            if view is None or any(map(makes_whole_numbers, nodes)):
                return None
            converted[name] = view
        return converted

    def _fail(self, match: Match, why: str) -> None:
        """All the ops of one result have fitted by now, so this says more than any failure among those."""
        self._fail_after(self.pattern.size + len(match.nodes), why)

    def _look(self, value: Value) -> View:
        if value not in self._views:
            self._views[value] = View.of(value, casts=self.pattern.sees_casts)
        return self._views[value]

    def _shapes_between(self, term: OpPattern, node: Node | None, depth: int) -> list[Shape] | None:
        """A quick look at the ops alone. If they fit, the shapes that lie between them."""
        if node is None or node.op not in synonyms(term.op):
            found = "an input" if node is None else node.op.name
            self._fail_after(depth, f"the pattern has {term.op.name} where the graph has {found}")
            return None
        if (id(term), node) in self._shapes:
            return self._shapes[id(term), node]
        shapes: list[Shape] | None = None
        for operands in (node.inputs, node.inputs[::-1]) if _may_swap(node.op) else (node.inputs,):
            below = [self._shapes_below(inner, value, depth + 1) for inner, value in zip(term.inputs, operands)]
            if None not in below:
                shapes = list(dict.fromkeys(shape for each in (shapes, *below) for shape in each or ()))
        self._shapes[id(term), node] = shapes
        return shapes

    def _shapes_below(self, term: Any, value: Value | None, depth: int) -> list[Shape] | None:
        if value is None:
            return []
        shapes = [value.shape]
        while value.node is not None and self.pattern.is_between(value.node):
            value = value.node.operands[0]
            shapes.append(value.shape)
        inner = without_transposes(term)
        below = [] if inner is None else self._shapes_between(inner, value.node, depth)
        return None if below is None else shapes + below

    def _frames(self, node: Node, value: Value, nearby: Sequence[Shape]) -> Iterator[View]:
        """The views of a root's result that are worth trying: itself, and itself with its neighbours' axes."""
        whole, shape = View.whole(value), value.shape
        shapes = [shape]
        for other in nearby:
            for kept in range(min(len(shape), len(other), 2) + 1):
                leading, own = other[: len(other) - kept], shape[: len(shape) - kept]
                if same_size(product(leading), product(own)):
                    shapes.append((*leading, *shape[len(own) :]))
        if len(synonyms(node.op)) > 1:  # a sum, with or without the axes that it has summed
            shapes += [tuple(size for size in shape if size != 1), shape[1:] if shape[:1] == (1,) else (1, *shape)]
        frames = [whole.reshaped(each) for each in dict.fromkeys(shapes if len(node.outputs) == 1 else [shape])]
        yield from frames
        if node.op is p.matmul:
            yield from filter(None, map(View.swapped, frames if self.pattern.may_transpose else ()))
            return
        for view in (self._look(operand) for operand in node.operands if operand.shape == shape):
            if view.is_permuted and not view.repeats:
                yield replace(view.inverse_on(value), dtype=value.dtype)

    def _call(self, term: OpPattern, view: View, node: Node, partial: Partial) -> Iterator[Partial]:
        """`view` is of a result of `node`."""
        if len(node.inputs) != len(term.inputs):
            self._fail(partial.match, f"{node.op.name} has {len(node.inputs)} inputs, not {len(term.inputs)}")
            return
        match = partial.match._replace(nodes=(*partial.match.nodes, node))
        is_reshaped = not isinstance(node.op, Primitive) and not view.is_whole
        factors = term.inputs if term.op is p.mul else term.inputs[1:] if term.op is p.div else ()
        others = {x.name for x in term.inputs if isinstance(x, Variable) and not any(x is each for each in factors)}
        partial = partial._replace(
            swapped_products=partial.swapped_products + (node.op is p.matmul and view.is_permuted),
            reshaped_ops=partial.reshaped_ops + is_reshaped,
            not_factors=partial.not_factors | others,
        )
        calls = list(calls_giving(view, node, term.op, self._look))
        if not calls:
            self._fail(match, f"{node.op.name} gives {view.base.type}, which {_change_in(view)} across its axes")
        for call in calls:
            if extended := self._attributes(term, call.node, match):
                for operands in [call.operands] if _is_symmetric(term, node) else orders(node, call.operands):
                    written = _as_written(term, call._replace(operands=operands))
                    is_smaller = any(a and b and a.shape != b.shape for a, b in zip(written, operands))
                    extended = extended._replace(broadcasts=match.broadcasts or is_smaller)
                    yield from self._terms(term.inputs, written, partial._replace(match=extended))

    def _terms(self, terms: Sequence[Any], views: Sequence[View | None], partial: Partial) -> Iterator[Partial]:
        if not terms:
            yield partial
            return
        for extended in self._term(terms[0], views[0], partial):
            yield from self._terms(terms[1:], views[1:], extended)

    def _term(self, term: Any, view: View | None, partial: Partial) -> Iterator[Partial]:
        if view is None or term is None:
            for match in self._operand(term, None if view is None else view.base, partial.match):
                yield partial._replace(match=match)
        elif isinstance(term, Variable):
            yield from self._variable(term.name, view, partial)
        elif not isinstance(term, OpPattern):
            if is_filled_with(view.base, term) and (view.dtype is view.base.dtype or scalar_of(view.base) == term):
                yield partial
            else:
                self._fail(partial.match, f"an operand is not the constant {term}")
        elif term.op is p.transpose:
            yield from self._transpose(term, view, partial)
        else:
            yield from self._op(term, view, partial)

    def _variable(self, name: str, view: View, partial: Partial) -> Iterator[Partial]:
        match = partial.match
        earlier = match.bound.get(name, view)
        if not (isinstance(earlier, View) and _are_same(earlier.base, view.base) and earlier.reads_like(view)):
            self._fail(match, f"{name} stands for two things")
            return
        has_casts = partial.has_casts or earlier.dtype is not view.dtype
        yield partial._replace(match=match._replace(bound={name: view, **match.bound}), has_casts=has_casts)

    def _transpose(self, term: OpPattern, view: View, partial: Partial) -> Iterator[Partial]:
        axes = _axes_of(term, view.ndim)
        before = None if axes is None else view.transposed(inverse_order(axes))
        is_added = not view.is_permuted and not (before and not before.is_permuted)
        may_add = self.pattern.may_transpose and isinstance(term.attrs["axes"], Flip)
        if before is None or (is_added and not may_add):
            self._fail(partial.match, f"the pattern has a transpose that the graph's {view.type} lacks")
            return
        is_free = isinstance(term.inputs[0], Variable) and term.inputs[0].name in partial.match.bound
        count = partial.added_transposes + (is_added and not is_free)
        yield from self._term(term.inputs[0], before, partial._replace(added_transposes=count))

    def _op(self, term: OpPattern, view: View, partial: Partial) -> Iterator[Partial]:
        node = view.base.node
        partial = partial._replace(
            crossed=(*partial.crossed, *(value.node for value, _ in view.stages if value.node)),
            has_casts=partial.has_casts or view.dtype is not view.base.dtype,
        )
        if node is not None and self.pattern.sees_casts and is_float_cast(node) and not view.repeats:
            yield from self._narrowed(term, view, node, partial)
        elif node is None or node.op not in synonyms(term.op):
            found = "an input" if node is None else node.op.name
            self._fail(partial.match, f"the pattern has {term.op.name} where the graph has {found}")
        elif result_of(node, term.result or 0) is not view.base:
            self._fail(partial.match, f"the graph uses another result of {term.op.name}")
        elif (known := partial.found.get(id(term))) and known[0].base is view.base and known[0].reads_like(view):
            yield partial._replace(match=partial.match._replace(nodes=(*partial.match.nodes, *known[1])))
        else:
            for extended in self._call(term, view, node, partial):
                nodes = tuple(dict.fromkeys(extended.match.nodes[len(partial.match.nodes) :]))
                yield extended._replace(found={**extended.found, id(term): (view, nodes)})

    def _narrowed(self, term: OpPattern, view: View, cast: Node, partial: Partial) -> Iterator[Partial]:
        (source,), dtype, above = cast.operands, cast.output.dtype, len(partial.match.nodes)
        crossing = partial._replace(crossed=(*partial.crossed, cast), has_casts=True)
        for extended in self._op(term, seen_as(source, view, self._look), crossing):
            if rounds_back(dtype, extended.match.nodes[above:]):
                yield extended
            else:
                self._fail(
                    extended.match, f"a cast from {source.dtype} to {dtype} after {term.op.name} loses precision"
                )


def is_well_typed(root: OpPattern, match: Match) -> bool:
    """Whether `root` could be computed on what the match has bound, at every size that the graph allows."""
    scratch, facts = Builder(), current_builder().facts
    scratch.facts = facts.extended(())
    with scratch:
        bound = {name: scratch.placeholder(x.type) if isinstance(x, Value) else x for name, x in match.bound.items()}
        try:
            root.record(bound)
        except DecompError:
            return False
    return len(scratch.facts.requirements) == len(facts.requirements)


def without_transposes(term: Any) -> OpPattern | None:
    """The op below a term's transposes; None if that is a variable or a number."""
    while isinstance(term, OpPattern) and term.op is p.transpose:
        term = term.inputs[0]
    return term if isinstance(term, OpPattern) else None


def _is_permutation(axes: Any) -> bool:
    if not isinstance(axes, tuple) or not all(type(axis) is int for axis in axes):
        return False
    return sorted(axis + len(axes) * (axis < 0) for axis in axes) == list(range(len(axes)))


def _axes_of(transpose: OpPattern, rank: int) -> tuple[int, ...] | None:
    axes = transpose.attrs["axes"]
    if isinstance(axes, Flip):
        return axes.axes(rank) if rank > 1 else None
    return tuple(axis % rank for axis in axes) if len(axes) == rank else None


def _may_swap(op: Op) -> bool:
    return op is p.matmul or op.has(Trait.COMMUTATIVE)


def _is_symmetric(term: OpPattern, node: Node) -> bool:
    """Whether the operands' other order would only give the same matches again."""
    return len(term.inputs) == 2 and (term.inputs[0] is term.inputs[1] or node.inputs[0] is node.inputs[1])


def _are_same(a: Value, b: Value) -> bool:
    """Until equal nodes are shared, each use of a number has its own constant."""
    return a is b or (a.type == b.type and scalar_of(a) is not None and repr(scalar_of(a)) == repr(scalar_of(b)))


def _change_in(view: View) -> str:
    verb = "broadcast" if view.repeats else "transposed" if view.is_permuted else "reshaped"
    return f"is {verb} to {view.type}"


def _as_written(term: OpPattern, call: Call) -> Sequence[View | None]:
    """The call's operands, without the broadcasts that the op's constructor would put back."""
    if not (term.op is p.matmul or term.op.has(Trait.ELEMENTWISE)):
        return call.operands
    kept = 2 if term.op is p.matmul else 0
    smaller = []
    for inner, view in zip(term.inputs, call.operands):
        assert view is not None
        source = view.before_broadcast(kept)
        least_rank = max(view.base.ndim, kept) if view.repeats or not isinstance(inner, OpPattern) else view.ndim
        while source.ndim > least_rank and source.shape[0] == 1:
            source = source.reshaped(source.shape[1:])
        smaller.append(source)
    batches = [view.shape[: max(view.ndim - kept, 0)] for view in smaller]
    result = call.node.output.shape
    return smaller if broadcast_to(batches, result[: max(len(result) - kept, 0)]) else call.operands
