"""A graph's nodes in StableHLO, in order: loops as `while`, branches as `if`, and the checks that cannot raise.

Shape refinement makes every shape static, in code that will not run too. So a nested graph whose requirements may fail
is written for *spare sizes* wherever they do: any that meet them. Its operands and results are padded or cut to fit.

Nothing in a compiled module can raise. A check that refinement cannot make sets a flag, which passes out through each
loop and branch, and spoils every output.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import primitives as p
from decomp.exporters.confined_lowerings import dim_in_i32
from decomp.exporters.functions import Function, call
from decomp.exporters.sizes import Check, checks_after, checks_of, is_from_data
from decomp.exporters.stablehlo.functions import write_composite
from decomp.exporters.stablehlo.ops import SPELLINGS, largest
from decomp.exporters.stablehlo.writer import INTEGER, TRUTH, Tensor, Writer, integers, quoted, type_text
from decomp.support.size_search import solve
from primitives import Graph, Node, TensorType
from primitives.control import cond, read_size, scan, scan_parts
from primitives.flow import indicator_behind
from primitives.ir.types import BOOL, I64
from shape_infer import Condition, Shape, Size, UnsupportedOpError, le, maximum, symbol
from shape_infer.size import is_static


def write_main(w: Writer, graph: Graph) -> list[Tensor]:
    """The outputs. After a check on data has failed, floats are NaN, and the others their dtype's lowest number."""
    main = _Block(w, on_data=[])
    outputs = main.write(graph)
    if not main.on_data:
        return outputs
    if not any(value.dtype.is_float for value in graph.outputs.values()):
        raise UnsupportedOpError(
            f"{main.on_data[0]}\n  StableHLO cannot raise that, and this graph has no floating output to make NaN. "
            "Return a float too, or export to .onnx or .c."
        )
    spoiled = [w.full_like(x, math.nan if x.dtype.is_float else x.dtype.lowest) for x in graph.outputs.values()]
    return [w.op("select", x.type, main.has_failed(), bad, x) for bad, x in zip(spoiled, outputs)]


def _decomposition(caller: Writer, function: Function) -> str:
    """The name of a private function, which is written once. A check on data that fails in it spoils its results."""
    if function in caller.decompositions:
        return caller.decompositions[function]
    name = caller.decompositions[function] = "@" + quoted(f"{function.op.name}.{len(caller.decompositions)}")
    w = Writer(function.body)
    w.functions = caller.functions
    sizes = [Tensor(f"%size{number}", INTEGER) for number in range(len(function.size_names))]
    for size_name, size in zip(function.size_names, sizes):
        w.define_size(size_name, size)
    for condition, message in checks_of(function.requirements):
        w.check(w.truth(condition), message)
    results, types = w.signature(write_main(w, function.body))
    parameters = [*(w.arguments[operand] for operand in function.operands), *sizes]
    declared = ", ".join(f"{each.name}: {type_text(each.type)}" for each in parameters)
    lines = [
        f"func.func private {name}({declared}) -> ({types}) {{",
        *w.lines,
        f"    return {results} : {types}",
        "  }",
    ]
    caller.functions[name] = "\n".join(lines)
    return name


class _Block:
    """Writes the nodes of one graph."""

    def __init__(self, w: Writer, on_data: list[str], skips: Sequence[Tensor] | None = ()) -> None:
        self._w = w
        #: The message of each check in the module that sets the flag.
        self.on_data = on_data
        #: Conditions on sizes, under any of which the block does not run. None if that depends on data.
        self._skips = skips
        self._failures: list[Tensor] = []

    def has_failed(self) -> Tensor:
        return _joined(self._w, "or", self._failures or [self._w.constant(False, BOOL)])

    def write(self, graph: Graph) -> list[Tensor]:
        """The outputs. The inputs have their tensors already."""
        w = self._w
        for node in graph.nodes:
            _expect_shapes_from_inputs(node)
            operands = list(map(w.tensor, node.operands))
            if node.op is scan:
                results = self._while(node, operands)
            elif node.op is cond:
                results = self._if(node, *operands)
            elif node.op is call:
                results = write_composite(w, node, _decomposition(w, node.attrs["function"]))
            elif node.op is read_size:
                w.define_size(node.attrs["name"], operands[0])
                self._check(checks_after(graph, node))
                results = operands
            else:
                results = [SPELLINGS.write(w, node)]
                if node.is_check:
                    self._check_index(node)
            w.tensors.update(zip(node.results, results))
        return list(map(w.tensor, graph.outputs.values()))

    def _check(self, checks: Iterable[Check]) -> None:
        w = self._w
        for condition, message in checks:
            if self._skips is None or _reads_data(condition):
                self.on_data.append(message)
                self._failures.append(w.op("not", TRUTH, w.truth(condition)))
            else:
                w.check(_joined(w, "or", [*self._skips, w.truth(condition)]), message)

    def _check_index(self, node: Node) -> None:
        w, (x, index, *_) = self._w, node.operands
        extent = w.op("convert", TensorType(index.dtype, ()), w(x.shape[node.attrs["axis"]]))
        truths = TensorType(BOOL, index.shape)
        below = w.compare("LT", truths, index, w.full_like(index, 0))
        beyond = w.compare("GE", truths, index, w.broadcast(extent, index.shape))
        self.on_data.append(f"{node.describe()}: {node.origin.failure}")
        self._failures.append(largest(w, TRUTH, w.op("or", truths, below, beyond), range(index.ndim)))

    def _enter(self, node: Node, nested: Graph, operands: Sequence[Tensor], runs: Size | None) -> list[Tensor]:
        """Whether a check failed in a graph of `node`, and then its outputs. It runs where `runs` is above 0."""
        w = self._w
        if self._skips is None or runs is None or is_from_data(runs):
            block = _Block(w, self.on_data, None)
        else:
            block = _Block(w, self.on_data, [*self._skips, w.truth(le(runs, 0))])
        block._check(checks_of(nested.entry_requirements))
        needs = [each.condition for each in nested.entry_requirements if not _reads_data(each.condition)]
        if needs:
            outputs = block._write_for_spare_sizes(node, nested, operands, needs)
        else:
            with w.sizes_within(nested.requirements):
                w.tensors.update(zip(nested.inputs.values(), operands))
                outputs = block.write(nested)
        return [block.has_failed(), *outputs]

    def _write_for_spare_sizes(
        self, node: Node, nested: Graph, operands: Sequence[Tensor], needs: Sequence[Condition]
    ) -> list[Tensor]:
        w = self._w
        known = [each.condition for each in w.facts.requirements if not _reads_data(each.condition)]
        spare = solve([*known, *needs], dict.fromkeys(w.size_names, 1))
        if spare is None:
            raise UnsupportedOpError(
                f"{node.describe()}: StableHLO needs shapes even for what does not run, but no sizes were found with "
                f"{' and '.join(map(str, needs))}. Fix those sizes, or export to .onnx or .c."
            )
        holds = _joined(w, "and", map(w.truth, needs))
        chosen = {name: w.op("select", INTEGER, holds, w(symbol(name)), w(size)) for name, size in spare.items()}
        real_shapes = [w.vector(x.type.shape) for x in operands]
        with w.sizes_within(nested.requirements):
            for name, size in chosen.items():
                w.define_size(name, size)
            w.tensors.update(zip(nested.inputs.values(), (_refitted(w, *each) for each in zip(operands, real_shapes))))
            outputs = self.write(nested)
            spare_shapes = [w.vector(x.type.shape) for x in outputs]
        types = [value.type for value in nested.outputs.values()]
        return [_refitted(w, x, shape, type) for x, shape, type in zip(outputs, spare_shapes, types)]

    def _if(self, node: Node, condition: Tensor, *operands: Tensor) -> list[Tensor]:
        w, indicator = self._w, indicator_behind(node.operands[0])
        opposite = None if indicator is None else 1 - indicator
        if_true = w.region([], lambda: self._enter(node, node.attrs["if_true"], operands, indicator))
        if_false = w.region([], lambda: self._enter(node, node.attrs["if_false"], operands, opposite))
        types = [TRUTH, *(value.type for value in node.results)]
        has_failed, *results = w.with_regions("if", types, [condition], if_true, if_false)
        self._failures.append(has_failed)
        return results

    def _while(self, node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
        """It carries the count of trips, the flag, the carries and the stacks. XLA updates a stack in place."""
        w, length, count = self._w, node.attrs["length"], node.attrs["carries"]
        first, sliced, whole = scan_parts(node, operands)
        stack_values = node.results[count:]
        if length == 0:
            return [*first, *(w.full_like(value, 0) for value in stack_values)]
        rows = length if w.facts.bounds(length)[0] > 0 else maximum(length, 1)  # a row is taken even if no trip runs
        sliced = [_with_rows(w, x, rows) for x in sliced]
        blanks = [w.broadcast(w.constant(0, value.dtype), (rows, *value.shape[1:])) for value in stack_values]
        start = [w(0), w.constant(False, BOOL), *first, *blanks]
        types = [each.type for each in start]

        def trip(done: Tensor, had_failed: Tensor, *state: Tensor) -> list[Tensor]:
            at = w.apply("subtract", w(length - 1), done) if node.attrs["reverse"] else done
            inputs = [*state[:count], *(_row(w, x, at) for x in sliced), *whole]
            fails, *results = self._enter(node, node.attrs["body"], inputs, length)
            stacks = [_with_row(w, stack, row, at) for stack, row in zip(state[count:], results[count:])]
            return [w.apply("add", done, w(1)), w.op("or", TRUTH, had_failed, fails), *results[:count], *stacks]

        goes_on = w.region(types, lambda done, *_: [w.compare("LT", TRUTH, done, w(length))])
        _, has_failed, *results = w.with_regions("while", types, start, goes_on, w.region(types, trip))
        self._failures.append(has_failed)
        return [*results[:count], *(_with_rows(w, stack, length) for stack in results[count:])]


def _reads_data(condition: Condition) -> bool:
    return is_from_data(*map(symbol, condition.symbols))


def _expect_shapes_from_inputs(node: Node) -> None:
    """A size from data is a number like any other, as long as no shape has it."""
    sizes = [size for value in node.results for size in value.shape]

    def note(size: Size) -> Size:
        sizes.append(size)
        return size

    if node.op not in (p.dim, dim_in_i32, scan, cond, read_size, call):
        node.attrs.map_sizes(note)
    if is_from_data(*sizes):
        raise UnsupportedOpError(
            f"{node.describe()}: StableHLO cannot hold {node.output.type}, since a size comes from data. "
            "Keep a size that the inputs give, and mask what is beyond the count; or export to .onnx or .c."
        )


def _joined(w: Writer, op: str, truths: Iterable[Tensor]) -> Tensor:
    return reduce(lambda a, b: w.op(op, TRUTH, a, b), truths)


def _padded(w: Writer, x: Tensor, type: TensorType, high: Tensor) -> Tensor:
    none = w.vector([0] * type.ndim)
    return w.op("dynamic_pad", type, x, w.constant(0, type.dtype), none, high, none)


def _refitted(w: Writer, x: Tensor, shape: Tensor, type: TensorType | None = None) -> Tensor:
    """x, whose sizes are in `shape`, padded or cut to what its type now says."""
    type = type or x.type
    if is_static(*type.shape, *x.type.shape):
        return x
    return _padded(w, x, type, w.op("subtract", shape.type, w.vector(type.shape), shape))


def _with_rows(w: Writer, x: Tensor, rows: Size) -> Tensor:
    now, *row = x.type.shape
    if w.facts.same(now, rows):
        return x
    return _padded(w, x, TensorType(x.type.dtype, (rows, *row)), w.vector([rows - now, *[0] * len(row)]))


def _row(w: Writer, x: Tensor, at: Tensor) -> Tensor:
    row: Shape = x.type.shape[1:]
    type = TensorType(x.type.dtype, (1, *row))
    if is_static(*row):
        return w.reshape(w.op("dynamic_slice", type, x, at, *[w(0)] * len(row), slice_sizes=integers(type.shape)), row)
    # Refinement turns this into a `dynamic_slice` only if the limit is written as the start plus the sizes.
    corner = TensorType(I64, (type.ndim,))
    start = w.op("concatenate", corner, w.reshape(at, (1,)), w.vector([0] * len(row)), dimension=0)
    limit = w.op("add", corner, start, w.vector(type.shape))
    return w.reshape(w.op("real_dynamic_slice", type, x, start, limit, w.vector([1] * type.ndim)), row)


def _with_row(w: Writer, stack: Tensor, row: Tensor, at: Tensor) -> Tensor:
    update = w.reshape(row, (1, *stack.type.shape[1:]))
    return w.op("dynamic_update_slice", stack.type, stack, update, at, *[w(0)] * row.type.ndim)
