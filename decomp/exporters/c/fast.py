"""The fast style: what each placeholder of `fast.h.in` and `fast.c.in` stands for."""

from collections.abc import Iterator
from itertools import accumulate

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.c.sizes import size_table
from decomp.exporters.c.interface import Interface, lines, listed, note
from decomp.exporters.c.literals import exact_array
from decomp.exporters.c.runtime import runtime_for
from decomp.runtime.native.toolchain import wants_direct_sums
from shape_infer import Size


class FastInterface(Interface):
    def header(self) -> str:
        others = ", of a branch, or on a size from data" if self._has_control else ""
        return self._fill(
            "fast.h.in",
            spoiling_failures=self._spoiling_failures(f"After {self._name.upper()}_BAD_INDEX"),
            requirement_kinds=f"one of those listed above{others}",
            requirements="\n".join(self._requirements()) or " *   nothing more",
            run_parameters=lines(self._run_parameters()),
            input_positions=lines([",\n    ".join(self._positions(self._inputs, "INPUT_COUNT"))]),
            output_positions=lines([",\n    ".join(self._positions(self._outputs, "OUTPUT_COUNT"))]),
        )

    def source(self) -> Iterator[str]:
        code = GraphCode(self._graph, is_bounded=True)
        constants = {f"constant{number}": array for number, array in enumerate(code.constants)}
        sizes, tests = self._sizes_and_tests()
        return self._fill_around(
            "fast.c.in",
            (piece for each in (constants | self._stored).items() for piece in exact_array(*each)),
            runtime=runtime_for(code),
            kernels="\n".join(map(str, code.functions.values())),
            tables=code.tables(linkage="static ", direct_sums=wants_direct_sums()),
            run_parameters=lines(self._run_parameters()),
            input_descriptions=lines(each.description for each in self._inputs),
            output_descriptions=lines(each.description for each in self._outputs),
            constant_count=len(constants),
            constants=listed(f"&{name}" for name in constants),
            first_extents=listed(accumulate((each.type.ndim for each in self._arrays), initial=0)),
            extent_count=sum(each.type.ndim for each in self._arrays),
            read_size_count=len(code.read_sizes),
            dim_count=len(self._dims),
            size_count=len(sizes),
            size_table="\n".join(size_table("pd_interface_sizes", sizes, self._graph.size_names)),
            requirement_tests=lines(tests),
            dim_values=listed(self._dims),
            input_arguments=listed(each.identifier for each in self._inputs),
            output_arguments=listed(each.identifier for each in self._outputs),
        )

    def _sizes_and_tests(self) -> tuple[list[Size], list[str]]:
        """Every array's extents and then the sizes that requirements compare; and a statement for each requirement."""
        sizes = [size for each in self._arrays for size in each.type.shape]
        tests = []
        for condition, _, _ in self._graph.entry_requirements:
            comparisons = []
            for left, relation, right in condition.alternatives:
                comparisons.append(f"sizes[{len(sizes)}] {relation} sizes[{len(sizes) + 1}]")
                sizes += [left, right]
            tests.append(f"met &= {' || '.join(comparisons)}; {note(str(condition))}")
        return sizes, tests
