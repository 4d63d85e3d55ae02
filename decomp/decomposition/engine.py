"""Applying rules and bodies until only primitives, and what the target accepts, are left."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from decomp.decomposition.expansions import Application, Expansion, have_one_type, with_names
from decomp.decomposition.rulebook import Attempt, Observer, Rulebook, ignore
from decomp.language.composite import Composite
from decomp.language.templates import MAX_NESTING, Signature, cycle_to, signature_of
from decomp.lowerings.control import obstacle, written_out
from decomp.lowerings.vectorizing import is_to_be_vectorized, vectorized
from decomp.rewrite.formulas import REFUSALS
from decomp.rewrite.joint_matching import Surroundings
from decomp.rewrite.matching import Match, progress_of
from decomp.rewrite.rules import Rule
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, Value
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.graph import fingerprint
from primitives.ir.mapping import all_nodes, copy_node, map_nodes, rebuild
from primitives.ir.node import Origin
from primitives.ir.op import Op, Trait
from shape_infer import DecompError, Facts, ShapeError


class _Pass:
    """What one pass over a graph keeps between its nodes."""

    def __init__(self, graph: Graph) -> None:
        #: The new values for results that a pattern has replaced, until the pass reaches their nodes.
        self.replaced: dict[Value, Value] = {}
        self.around = Surroundings(graph, self.replaced)

    def current(self, value: Value, *, node: Node, values: ValueMap) -> Value:
        """What stands for `value` at `node`. If it is computed later, its nodes are copied to here."""
        if current_builder().owns(value):
            return value  # a pattern may have matched nodes that are already rewritten
        if value not in values:
            map_nodes(self.around.still_to_come([value], node), values, enters=False)
        return values[value]


class Rewriter:
    """Rewrites each body and replacement once per signature, and splices the result in wherever it is used."""

    def __init__(self, book: Rulebook, observe: Observer = ignore) -> None:
        self._book, self._observe = book, observe
        #: The composite ops that stay whole for now, since a pattern is looking for them.
        self._held: set[Op] = set()
        self._rewritten: dict[Hashable, Graph] = {}
        self._in_progress: dict[Hashable, str] = {}
        self._bodies_used: dict[Hashable, set[str]] = {}
        self._trials: dict[Hashable, Graph | None] = {}
        self._fired: list[str] = []

    def rewrite(self, graph: Graph) -> Graph:
        spanning = [rule for rules in self._book.eager.values() for rule in rules if rule.spans_nodes]
        if not spanning:
            return self.one_pass(graph, outermost=True)
        self._held = {op for rule in spanning for op in rule.ops if isinstance(op, Composite)}
        if self._held:
            graph = self._until_settled(graph)
            self._held, self._rewritten = set(), {}
        return self._until_settled(graph)

    def one_pass(self, graph: Graph, *, outermost: bool = False) -> Graph:
        """Expand each node once, simplify, and drop dead code. In the `outermost` graph, each node starts a group."""
        numbered = enumerate(graph.nodes if outermost else ())
        groups = {node.output: at for at, node in numbered if node.origin.group is None}
        state = _Pass(graph)

        def expand(node: Node, values: ValueMap) -> Sequence[Value | None]:
            op, place, rules, group, failure = node.origin
            if state.replaced and all(value in state.replaced for value in node.results):
                outputs: Sequence[Value | None] = node.outputs
            else:
                origin = Origin(op, place, rules, groups.get(node.output, group), failure)
                outputs = self._expand(node, values, origin, state)
            if not state.replaced:
                return outputs
            return [None if old is None else state.replaced.pop(old, new) for old, new in zip(node.outputs, outputs)]

        return rebuild(graph, expand, Simplifier(self._book.is_legal))

    def _expand(self, node: Node, values: ValueMap, origin: Origin, state: _Pass) -> Sequence[Value | None]:
        facts = current_builder().facts
        if node.op.has(Trait.NESTING) and self._is_to_be_written_out(node):
            with current_builder().at(origin):
                return written_out(node, [values[value] for value in node.operands])
        try:
            expansions = self._expansions(node, values, facts, state.around)
        except DecompError as error:
            error.where = node.describe()
            raise
        stays = not expansions or expansions[0].result is not None
        outputs = list(copy_node(node, values, origin) if stays else [None] * len(node.outputs))
        for expansion in expansions:
            for condition, reason, _ in expansion.graph.requirements:
                facts.require(condition, reason, node.describe())
            if expansion.adapters is not None:
                state.replaced.update(
                    expansion.splice_adapted(origin, partial(state.current, node=node, values=values))
                )
                continue
            # A pattern may have matched nodes that are already rewritten.
            inputs = [None if value is None else values.get(value, value) for value in expansion.inputs]
            for position, result in expansion._replace(inputs=inputs).splice(origin).items():
                outputs[position if expansion.result is None else expansion.result] = result
        return outputs

    def _is_to_be_written_out(self, node: Node) -> bool:
        """Whether the target refuses a scan or a cond that other ops can stand for."""
        return not (is_to_be_vectorized(node) or self._book.is_legal(node) or obstacle(node, last_resort=True))

    def _until_settled(self, graph: Graph) -> Graph:
        """A pattern may span nodes that came from different bodies or replacements, so it takes several passes."""
        graph = self.one_pass(graph, outermost=True)
        forms = [fingerprint(graph)]
        fired: list[list[str]] = []
        while len(forms) <= MAX_NESTING and forms[-1] not in forms[:-1]:
            self._fired = []
            graph = self.one_pass(graph, outermost=True)
            forms.append(fingerprint(graph))
            if not self._fired or forms[-1] == forms[-2]:
                return graph
            fired.append(self._fired)
        # If no form came back, the graph grows without end, and the later passes show by which rules.
        cycle_start = min(forms.index(forms[-1]), MAX_NESTING // 2)
        names = list(dict.fromkeys(name for each in fired[cycle_start:] for name in each))
        raise _cycle([*names, names[0]])

    def _expansions(self, node: Node, values: ValueMap, facts: Facts, around: Surroundings) -> list[Expansion]:
        """One expansion for the whole node, if there is one, and then any for single results."""
        op, book = node.op, self._book
        if is_to_be_vectorized(node):
            signature = signature_of(node.inputs, facts)
            graph = self._once((op, signature, node.attrs.key), "vmap", partial(vectorized, node, signature))
            return [Expansion("", graph, node.inputs)]  # with no name of its own, so an error names the mapped op
        if book.keeps(op):
            return []
        expands = isinstance(op, Composite) and op not in self._held and not book.accepts(node)
        singles: dict[int, Expansion] = {}
        for rules in (book.eager.get(op, ()), book.fallbacks.get(op, ()) if expands else ()):
            for rule in rules:
                if rule.result not in singles and (found := self._apply(rule, node, values, facts, around)):
                    if found.result is None:
                        return [found, *singles.values()]
                    singles[found.result] = found
        return [self._body(node, facts), *singles.values()] if expands else list(singles.values())

    def _apply(self, rule: Rule, node: Node, values: ValueMap, facts: Facts, around: Surroundings) -> Expansion | None:
        match = self._match(rule, node, values, around)
        objection = match if isinstance(match, str) else self._objection(rule, match, values, around)
        if objection or isinstance(match, str):
            self._observe(Attempt(node, rule, objection))
            return None
        application = Application(rule, match, facts)
        if rule.spans_nodes and (body := self._body_led_back_to(application, match.nodes)):
            self._observe(Attempt(node, rule, f"its result would decompose into this same body of {body}"))
            return None
        self._fired.append(rule.name)
        self._observe(Attempt(node, rule, replacement=application.as_written))
        replacement = self._once(application.key, rule.name, application.trace)
        application.adopt_requirements(replacement)
        application.check_types(replacement)
        return application.expansion(replacement)

    def _match(self, rule: Rule, node: Node, values: ValueMap, around: Surroundings) -> Match | str:
        """The pattern as it is spelled comes first. Failing that, the reason that got furthest."""
        exact = rule.match(node)
        if isinstance(exact, Match) or not rule.spans_nodes:
            return exact
        # Matching the node on its rewritten inputs too lets one pass follow a chain of any length.
        rewritten = Node(node.op, values.of(node.inputs), node.attrs, node.origin, node.outputs)
        if isinstance(second := rule.match(rewritten), Match):
            return second
        # A rule that only adds casts or reshapes would match its own result without end.
        is_own_result = rule.name in node.origin.rules or rule.name in self._in_progress.values()
        if is_own_result or rule not in self._book.eager.get(node.op, ()):
            return exact
        choose = partial(self._best_match, rule)
        loose = rule.match_loosely(node, around, choose)
        if isinstance(loose, Match):
            return loose
        if rule.name in self._fired and isinstance(second := rule.match_loosely(rewritten, around, choose), Match):
            return second
        return loose if progress_of(loose) >= progress_of(exact) and loose else exact

    def _best_match(self, rule: Rule, matches: Sequence[Match]) -> Match:
        """The replacement may take only some of the ranks that its pattern fits, and the target only some of those."""
        traceable = []
        for match in matches:
            replacement = self._trial(Application(rule, match, current_builder().facts))
            if replacement is None:
                continue
            offered = [node for node in replacement.nodes if self._book.target.has(node.op)]
            if all(self._book.is_legal(node) for node in offered if isinstance(node.op, Composite)):
                return match
            traceable.append(match)
        return (traceable or matches)[0]

    def _trial(self, application: Application) -> Graph | None:
        """The replacement; None if it refuses its operands."""
        if application.key not in self._trials:
            try:
                self._trials[application.key] = application.trace()
            except REFUSALS:
                self._trials[application.key] = None
        return self._trials[application.key]

    def _objection(self, rule: Rule, match: Match, values: ValueMap, around: Surroundings) -> str:
        adapters, node = match.adapters, match.nodes[0]
        if match.alters_operands:
            rules = self._book.eager[node.op]
            for rival in rules[rules.index(rule) + 1 :]:
                other = self._match(rival, node, values, around)
                if isinstance(other, Match) and len(other.nodes) >= len(match.nodes) and not other.alters_operands:
                    return f"{rival.name} fits the operands as they are"
        return self._book.protected(rule, [*match.nodes, *(adapters.crossed if adapters else ())])

    def _body_led_back_to(self, application: Application, nodes: Sequence[Node]) -> str | None:
        """A pattern that fuses nodes into an op is often that op's body too, and has to leave the body alone."""
        enclosing = set(list(self._in_progress.values())[-1:])
        enclosing |= set(nodes[0].origin.rules).intersection(*(node.origin.rules for node in nodes))
        if not enclosing:
            return None
        if application.key not in self._bodies_used:
            self._bodies_used[application.key] = self._bodies_in(application.trace())
        return min(enclosing & self._bodies_used[application.key], default=None)

    def _bodies_in(self, graph: Graph) -> set[str]:
        """The composite ops that decomposing `graph` expands, at any depth."""
        names = set()
        for node in all_nodes(graph):
            if isinstance(node.op, Composite) and not self._book.is_legal(node):
                names |= {node.op.spelling, *self._bodies_in(node.op.template_of(node, Facts()).graph)}
        return names

    def _body(self, node: Node, facts: Facts) -> Expansion:
        op = node.op
        assert isinstance(op, Composite)
        signature = signature_of(node.inputs, facts)
        if not op.is_built_in:
            _expect_recorded_types(node, op.template(signature, node.attrs).types, facts)

        def trace() -> Graph:
            body = op.template(signature, node.attrs).graph
            self._observe(Attempt(node, None, replacement=lambda: with_names(body, op.input_names, op.output_names)))
            return body

        return Expansion(op.spelling, self._once((op, signature, node.attrs.key), op.spelling, trace), node.inputs)

    def _once(self, key: Hashable, name: str, trace: Callable[[], Graph]) -> Graph:
        graph = self._rewritten.get(key)
        if graph is not None:
            return graph
        if key in self._in_progress or len(self._in_progress) >= MAX_NESTING:
            raise _cycle(cycle_to(name, list(self._in_progress.values())))
        self._in_progress[key] = name
        try:
            graph = self._rewritten[key] = self.one_pass(trace())
        finally:
            del self._in_progress[key]
        return graph


def _expect_recorded_types(node: Node, types: Signature, facts: Facts) -> None:
    """A body follows the latest definitions of the ops that it calls, which may be newer than the node."""
    for value, type in zip(node.outputs, types):
        if value is not None and not (type and have_one_type(value.type, type, facts)):
            raise ShapeError(
                f"It gave {value.type} when the graph was traced, but now gives {type}. "
                "If an op that it calls was defined again, trace the graph again."
            )


def _cycle(names: Sequence[str]) -> DecompError:
    return DecompError(f"These rules rewrite one another's results without end: {' -> '.join(names)}.")
