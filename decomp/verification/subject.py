"""A graph under test, beside what it should be by the built-in rules."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial

from decomp.decomposition.decomposing import decompose
from decomp.runtime.interpreter import Interpreter
from decomp.verification.inputs.decisions import decides
from decomp.verification.inputs.sampler import Case
from decomp.verification.narrowing import as_if_wide
from decomp.verification.oracles import Oracle
from decomp.verification.rounding import analyse
from decomp.verification.widened import Widened
from primitives import DType, Graph, Node
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from primitives.ir.types import Array
from shape_infer import DecompError


class Subject:
    def __init__(self, graph: Graph, trusted: Graph | None = None) -> None:
        self.graph = graph
        self.composite = graph.provenance.composite or graph
        #: The composite graph as primitives, with none of the caller's rules.
        self.trusted = trusted or decompose(self.composite)
        floats = [value.dtype for value in graph.inputs.values() if value.dtype.is_float]
        floats += filter(None, [graph.provenance.compute_dtype])
        #: Another implementation may round every step to this.
        self.coarsest = min(floats, key=(DType.BF16, DType.F16, DType.F32, DType.F64).index, default=DType.F64)
        # Judges take each case in turn, and share the work on it.
        self.analysis = lru_cache(maxsize=2)(lambda case, coarsest: analyse(self.widened, case, coarsest))
        self.trusted_outputs = lru_cache(maxsize=1)(self._trusted_outputs)

    @cached_property
    def widened(self) -> Widened:
        return Widened(self.trusted)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.trusted)

    def _trusted_outputs(self, case: Case) -> list[Array]:
        return self._interpreter.run(list(case.inputs_of(self.trusted).values()), case.sizes)

    @cached_property
    def decides_by_data(self) -> bool:
        return any(map(decides, all_nodes(self.trusted)))

    @cached_property
    def can_raise(self) -> bool:
        """False if a check was lowered for a target that has no gather, where it gives NaN instead."""
        nodes = list(all_nodes(decompose(self.graph)))
        return {node.origin.failure for node in nodes} <= {"", *(x.origin.failure for x in nodes if x.is_check)}

    def is_unstable(self, case: Case, coarsest: DType) -> bool:
        """Whether rounding may decide a branch, a size or a check. An overflow may too, which float64 does not show."""
        if not self.decides_by_data:
            return False
        analysis = self.analysis(case, coarsest)
        shapes = [output.shape for output in self.trusted_outputs(case)] if self.accepts(case) else []
        return analysis.is_unstable or analysis.shapes != shapes

    def accepts(self, case: Case) -> bool:
        try:
            self.trusted_outputs(case)
        except DecompError:
            return False
        return True

    def rounding_turns_a_comparison(self, case: Case) -> bool:
        """Whether the built-in rules decide something one way in their own dtypes, and the other way in float64."""
        narrow, wide = defaultdict[Node, list[bytes]](list), defaultdict[Node, list[bytes]](list)

        def note(answers: dict[Node, list[bytes]], node: Node, result: Array) -> None:
            if node.op.has(Trait.COMPARISON):
                answers[node].append(result.tobytes())

        self._interpreter.run(list(case.inputs_of(self.trusted).values()), case.sizes, partial(note, narrow))
        self.widened.run(case.arrays, case.sizes, partial(note, wide))
        return narrow != wide

    def runner(self, compiled: Callable[..., Sequence[Array]]) -> Callable[[Case], Sequence[Array]]:
        """Runs cases on the compiled graph."""
        run = as_if_wide(lambda arrays: compiled(**arrays), self.graph, self.composite)
        return lru_cache(maxsize=1)(lambda case: run(case.inputs_of(self.graph)))

    def reference(self, name: str) -> Oracle:
        """The built-in rules on the NumPy executor."""

        def run(arrays: Mapping[str, Array]) -> list[Array]:
            return self._interpreter.run([arrays[key] for key in self.trusted.inputs], self._sizes_of(arrays))

        return Oracle(name, run, self.outputs_in_float64)

    def outputs_in_float64(self, arrays: Mapping[str, Array]) -> list[Array]:
        """What the built-in rules give if they round only at the end."""
        outputs = self.widened.run(arrays, self._sizes_of(arrays))
        return [outputs[name].astype(value.dtype.numpy) for name, value in self.trusted.outputs.items()]

    def _sizes_of(self, arrays: Mapping[str, Array]) -> dict[str, int]:
        return self.trusted.binder.bind({name: array.shape for name, array in arrays.items()})
