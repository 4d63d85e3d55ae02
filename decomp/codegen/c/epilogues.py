"""An elementwise kernel that a contraction runs on each block of its result, while that is still in the cache."""

from collections.abc import Collection

from decomp.codegen.c.kernels import KernelWriter
from decomp.codegen.loops.expressions import Access, Buffer
from decomp.codegen.loops.grouping import Kernel
from decomp.codegen.loops.indices import count_through
from decomp.codegen.loops.nests import Nest, counters_of, covers_its_buffer, levels_of
from decomp.codegen.loops.stages import Stage
from shape_infer import Size, product


def is_epilogue(kernel: Kernel, result: Buffer) -> bool:
    """Whether the kernel goes through `result` in its order, and needs no other element of it than the one at hand."""
    if result not in kernel.read or kernel.rows is not None:
        return False
    return all(
        stage.only_assigns
        and bool(stage.loops)
        and stage.vector is stage.loops[-1]
        and stage.iterations == product(result.shape)
        and all(_is_in_step(load, stage) for load in stage.loads if load.buffer is result)
        for stage in kernel.stages
    )


def overwriter_of(result: Buffer, kernel: Kernel, unstored: Collection[Buffer]) -> Buffer | None:
    """The buffer that the epilogue may write over `result`, if nothing else reads that."""
    last = kernel.stages[-1]
    target = last.target.buffer
    fits = target.dtype is result.dtype and covers_its_buffer(last) and _is_in_step(last.target, last)
    return target if fits and target not in unstored else None


def _is_in_step(access: Access, stage: Stage) -> bool:
    return not access.guard and access.address == count_through(stage.loops)


class EpilogueWriter(KernelWriter):
    """Its items are the result's elements, so a range of them may start and end within a row."""

    def _work(self) -> tuple[Size, list[str]]:
        nest: Nest = {stage: stage.loops for stage in self._kernel.stages}
        *leading, last = levels = levels_of(nest)
        names = self._name_counters(tuple(level.extent for level in leading))
        length = self._arguments.size(last.extent)
        row = [
            f"const i64 start = i64_max(begin - {length}*row, 0), stop = i64_min(end - {length}*row, {length});",
            *self._nest(nest, [last], counters_of(leading, names), {0: ("start", "stop")}),
        ]
        body = self._over_rows(f"i64_div(begin, {length})", "last", row)
        return product(level.extent for level in levels), [f"const i64 last = i64_div(end - 1, {length}) + 1;", *body]
