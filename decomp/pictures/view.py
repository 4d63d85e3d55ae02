"""Which part of a graph a picture shows, and in how much detail."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral

from decomp.language.steps import NEW
from decomp.pictures.modules import Module, is_within, levels_of, module_of
from primitives import Graph, Node, Value
from primitives.ir.graph import graphs_in
from shape_infer import DecompError
from shape_infer.errors import did_you_mean, listed

#: Above this many boxes, a picture says how to see less.
MAX_READABLE = 400
#: It suggests a module of at most this many nodes, which leaves room for the boxes of its inputs and outputs.
_MAX_SUGGESTED = 300


@dataclass(frozen=True)
class View:
    """The arguments of `export` that choose a part."""

    focus: str | None = None
    fold: int | None = None
    ancestors_of: str | None = None
    #: Whether even the whole graph is drawn by module.
    has_frames: bool = False

    def __post_init__(self) -> None:
        is_depth = isinstance(self.fold, Integral) and not isinstance(self.fold, bool) and self.fold >= 0
        if self.fold is not None and not is_depth:
            raise DecompError(f"fold should be a number of levels, 0 or more, but is {self.fold!r}.")
        for argument, name in (("focus", self.focus), ("ancestors_of", self.ancestors_of)):
            if name is not None and not isinstance(name, str):
                raise DecompError(f"{argument} should be one name, as a string, but is a {type(name).__name__}.")

    @property
    def is_whole(self) -> bool:
        return (self.focus, self.fold, self.ancestors_of) == (None, None, None)

    @property
    def is_by_module(self) -> bool:
        """Whether passes and modules have frames, and scalar constants are written where they are used."""
        return self.has_frames or not self.is_whole

    @property
    def module(self) -> Module:
        return tuple(self.focus.split(".")) if self.focus else ()

    def levels_of(self, module: Module) -> tuple[str, ...]:
        """The levels of a module that are below the focus, down to the fold."""
        return levels_of(module[len(self.module) :])[: self.fold] if is_within(module, self.module) else ()

    def nodes_of(self, graph: Graph) -> list[Node]:
        """The nodes that `ancestors_of` leaves, in or out of focus."""
        if self.ancestors_of is None:
            return list(graph.nodes)
        if self.ancestors_of not in graph.outputs:
            advice = _advice(self.ancestors_of, graph.outputs, graph.outputs)
            raise DecompError(f"The graph has no output called {self.ancestors_of}.{advice}")
        needed = {value.node for value in graph.dataflow.ancestors([graph.outputs[self.ancestors_of]])}
        return [node for node in graph.nodes if node in needed]

    def outputs_of(self, graph: Graph) -> dict[str, Value]:
        """A fold leaves out the buffers that a step returns unchanged, as a model may have hundreds."""
        if self.ancestors_of is not None:
            return {self.ancestors_of: graph.outputs[self.ancestors_of]}
        unchanged = {name + NEW for name in graph.stored if graph.outputs.get(name + NEW) is graph.inputs[name]}
        return {name: value for name, value in graph.outputs.items() if self.fold is None or name not in unchanged}

    def nodes_in_focus(self, graph: Graph) -> list[tuple[Node, Module]]:
        """At any depth, each with its module."""
        return [(node, module) for node, module in with_modules(self.nodes_of(graph)) if is_within(module, self.module)]

    def check(self, graph: Graph) -> None:
        """Raise unless the graph has modules to fold, and the one in focus, and that one leads to the output."""
        if self.fold is None and not self.focus:
            return
        modules = _node_counts(module for _, module in with_modules(graph.nodes))
        if not modules:
            raise DecompError(
                "The graph's nodes name no modules, so there is none to fold or to focus on. They come from the "
                "submodules of a PyTorch module or a Paddle layer, and from the scopes of an ONNX file's nodes."
            )
        if self.focus and self.module not in modules:
            names, outermost = map(".".join, modules), [module[0] for module in modules if len(module) == 1]
            raise DecompError(f"The graph has no module called {self.focus}.{_advice(self.focus, names, outermost)}")
        if self.focus and not self.nodes_in_focus(graph):
            raise DecompError(f"No node of {self.focus} leads to the output {self.ancestors_of}.")

    def title(self) -> str:
        parts = [
            self.focus,
            self.ancestors_of and f"what leads to {self.ancestors_of}",
            self.fold is not None and f"folded at depth {self.fold}",
        ]
        return ", ".join(part for part in parts if part)

    def ways_to_see_less(self, graph: Graph, boxes: int) -> list[str]:
        """With the largest module that would be readable as the example."""
        counts = _node_counts(module for _, module in self.nodes_in_focus(graph))
        lists = {module[:-1] for module in counts if module[-1].isdigit()}
        submodules = [module for module in counts if len(module) > len(self.module) and module not in lists]
        readable = [module for module in submodules if counts[module] <= _MAX_SUGGESTED]
        ways = []
        if readable:
            example = max(readable, key=counts.__getitem__)
            ways += [f'focus="{".".join(example)}"', f"fold={len(levels_of(example[len(self.module) :]))}"]
        if self.ancestors_of is None and graph.outputs:
            ways.append(f'ancestors_of="{graph.output_names[0]}"')
        lines = [f"This picture has {boxes:,} boxes. To browse them, write a .json file and open it in Model Explorer."]
        if ways:
            lines += [f"To see fewer, give export {' or '.join(ways)}.", "`decomp show` has the same options."]
        return lines


def with_modules(nodes: Iterable[Node], outer: Module = ()) -> Iterator[tuple[Node, Module]]:
    """The nodes at any depth. One that names no module is in that of the loop or branch around it."""
    for node in nodes:
        module = module_of(node.origin) or outer
        yield node, module
        for inner in graphs_in(node):
            yield from with_modules(inner.nodes, module)


def _node_counts(modules: Iterable[Module]) -> Counter[Module]:
    """How many nodes each module has, with those of its submodules."""
    return Counter(module[:depth] for module in modules for depth in range(1, len(module) + 1))


def _advice(name: str, known: Iterable[str], main: Iterable[str]) -> str:
    """People often leave out the start of a path, as in `h.1` for `transformer.h.1`."""
    names = list(known)
    if longer := [each for each in names if each.endswith(f".{name}")]:
        return f" Did you mean {listed(longer, ' or ', 3)}?"
    return did_you_mean(name, names) or f" It has: {listed(main)}."
