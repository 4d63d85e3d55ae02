"""Writing a whole graph: its kernels, and the tables by which `include/runner.h` runs them."""

from collections.abc import Collection

from decomp.codegen.c.ceilings import Ceilings
from decomp.codegen.c.programs import Catalogue, Program
from decomp.codegen.c.tables import program_tables
from decomp.codegen.loops.preparing import NATIVE, WITH_PAIRS, prepare
from decomp.codegen.loops.staging import Staging
from decomp.codegen.tiling.loops import with_tiles
from decomp.codegen.tiling.regions import large_products
from primitives import Graph, Node
from primitives.ir.graph import size_readers


class GraphCode:
    """A graph of primitives in C. Its external arrays are the inputs, then the constants, then the outputs."""

    def __init__(
        self,
        graph: Graph,
        in_place: Collection[str] = (),
        *,
        is_bounded: bool = False,
        tiled: Collection[Node] | None = None,
        has_bf16_dots: bool = False,
    ) -> None:
        """Each input in `in_place` is overwritten with `<input>.new`, which is then no output.

        Bounded code plans all its memory before it runs, for the largest sizes that it may read. The products in
        `tiled` are computed a block at a time; by default, the `large_products` among the static ones.
        """
        self.prepared = prepare(
            with_tiles(graph, large_products(graph, {}) if tiled is None else tiled),
            WITH_PAIRS if has_bf16_dots else NATIVE,
        )
        staging = Staging(self.prepared, in_place)
        self.constants = list(staging.constants.values())
        self.read_sizes = tuple(dict.fromkeys(node.attrs["name"] for node in size_readers(self.prepared)))
        #: In the order that C holds their values.
        self.size_names = (*graph.size_names, *self.read_sizes)
        self.has_control = bool(self.read_sizes or self.prepared.depth)
        catalogue = Catalogue()
        #: Whether all memory is planned before a run. It is where only trimming and tiling read sizes.
        self.is_bounded = is_bounded or not size_readers(graph)
        ceilings = Ceilings() if self.is_bounded and self.read_sizes else None
        self.program = Program(staging, list(staging.constants), catalogue, ceilings)
        self.functions, self.sites, self.phases = catalogue.functions, catalogue.sites, catalogue.phases
        self.library_kinds = catalogue.library_kinds

    def tables(self, linkage: str, *, direct_sums: bool) -> str:
        """The definition of `pd_graph`, which follows the kernels' declarations. `direct_sums` turns Winograd off."""
        return program_tables(
            self.program,
            self.size_names,
            linkage,
            has_contractions=self.has_contractions,
            has_control=self.has_control,
            direct_sums=direct_sums,
        )

    @property
    def has_contractions(self) -> bool:
        return any(kind.startswith("PD_CONTRACT") for kind in self.library_kinds)
