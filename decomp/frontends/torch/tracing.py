"""Running a PyTorch program under the recorder, as often as it takes to get a graph for every size that it allows."""

from __future__ import annotations

import itertools
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from decomp.foreign import torch_internals
from decomp.foreign.torch_arrays import packed_type
from decomp.frontends.torch.branches.cond import cond
from decomp.frontends.torch.branches.rewriting import Line, Rewrites, can_be_rewritten
from decomp.frontends.torch.failures import TAKES_STATIC_SIZES, WHY_NO_VALUE
from decomp.frontends.torch.layout import fills_its_memory
from decomp.frontends.torch.origins import Places, definition_of, failing_function, failing_line, with_line
from decomp.frontends.torch.python_calls import KeepSizesSymbolic
from decomp.frontends.torch.randomness import ReplayingBuilder
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.data import Data, Datum, comes_from_data, is_read
from decomp.frontends.torch.sizes.equivalence import are_equivalent
from decomp.frontends.torch.sizes.guards import Guards, negation
from decomp.frontends.torch.sizes.guesses import AS_THE_EXAMPLE, Variation, silenced
from decomp.frontends.torch.sizes.python_numbers import sizes_act_as_numbers
from decomp.frontends.torch.sizes.stand_ins import StandIns
from decomp.frontends.torch.sizes.symbolic import DataTruth, from_torch_size
from decomp.frontends.torch.substitutes import substitutes_enabled
from decomp.frontends.torch.translation import float_value
from decomp.rewrite.reads import fewer_reads
from primitives import DType, Graph, Value
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from primitives.ops.operands import lift
from shape_infer import (
    Binder,
    Condition,
    DecompError,
    Facts,
    Requirement,
    Shape,
    ShapeError,
    UnsupportedOpError,
    eq,
    evaluate,
    gt,
    ne,
    substitute,
    symbol,
)

#: At most this many sizes are tried at 1, in every combination.
_MOST_PROBED = 3
#: What PyTorch says when its C++ reads a symbolic size as a plain number.
_NEEDS_STATIC_SIZES = ("symbolic sizes/strides", "to contain only concrete", "Expected IntList but got GenericList")
#: What it says when `while_loop` or its kin meet the dispatch key of our substitutes.
_NO_HIGHER_ORDER_KERNEL = re.compile(r"could not find kernel for HigherOrderOperator (\w+)")
#: A run changes PyTorch's global settings and the user's module while it lasts.
one_run_at_a_time = threading.RLock()


class Input(NamedTuple):
    name: str
    example: Tensor
    shape: Shape
    requires_grad: bool = False
    stored: bool = False
    frozen: bool = False
    #: Whether the trace reads the example's own memory, and copies it only to write. Parameters are large.
    is_shared: bool = False


@dataclass(frozen=True)
class Program:
    inputs: Sequence[Input]
    #: From a tensor for each input, and the recorder unless it runs in eager, to the named results.
    run: Callable[[list[Tensor], Recorder | None], Mapping[str, Any]]
    #: The module whose submodules name the places that ops come from.
    root: nn.Module | None = None
    #: What is known of the sizes beforehand.
    requirements: Sequence[Requirement] = ()
    #: For code that has state: puts back, at its end, all that the runs inside it changed.
    isolated: Callable[[], AbstractContextManager[None]] | None = None
    #: The user's function, which is blamed for an error that no line of theirs raised.
    definition: Callable[..., Any] | None = None
    #: Whether a branch on data follows the example and is checked in the graph. Else it is refused.
    checks_branches: bool = False


class Trace(NamedTuple):
    builder: Builder
    outputs: dict[str, Value]
    guards: Guards

    def graph(self) -> Graph:
        return fewer_reads(self.builder.finish(self.outputs))


def trace_program(program: Program) -> Trace:
    """A trace whose requirements allow the example, and only sizes at which the program does what was traced."""
    shapes = {each.name: each.shape for each in program.inputs}
    sizes = Binder(shapes, program.requirements).bind({each.name: each.example.shape for each in program.inputs})
    # Code takes shortcuts at sizes 0 and 1, so the first attempt avoids them. Only if that is of no use for the example
    # does the second follow it.
    ordinary = {name: max(size, 2) for name, size in sizes.items()}
    first = _Attempt(resized(program, ordinary), ordinary, follow_example=False)
    try:
        trace = first.trace(sizes)
        if ordinary == sizes or _branches_alike(trace, replace(first, program=program, sizes=sizes)):
            return trace
    except DecompError:
        if ordinary == sizes and not first.left_the_example:
            raise
    return _Attempt(program, sizes, follow_example=True).trace(sizes)


def _branches_alike(trace: Trace, on_the_example: _Attempt) -> bool:
    """Whether the example's own elements take the branches that those of its larger copy took."""
    answers = trace.guards.data.answers
    return not answers or answers == on_the_example._run(trace.guards.example).guards.data.answers


def resized(program: Program, sizes: Mapping[str, int]) -> Program:
    def resize(each: Input) -> Input:
        example, shape = each.example, tuple(evaluate(size, sizes) for size in each.shape)
        if example.numel() == 0 and example.shape != shape:
            example = example.new_zeros(shape)
        for axis, extent in enumerate(shape):
            if extent != example.shape[axis]:
                example = example.index_select(axis, torch.arange(extent) % example.shape[axis])
        return each._replace(example=example)

    return replace(program, inputs=[resize(each) for each in program.inputs])


@dataclass
class _Attempt:
    program: Program
    sizes: Mapping[str, int]
    follow_example: bool
    left_the_example: bool = False
    stand_ins: StandIns = field(default_factory=StandIns)
    rewrites: Rewrites = field(default_factory=Rewrites)

    def trace(self, must_allow: Mapping[str, int]) -> Trace:
        trace = self._most_symbolic_run()
        assumed = list(self._branch_requirements(trace))
        if (forked := self._with_both_sides(trace, assumed)) is not trace:
            trace, assumed = forked, list(self._branch_requirements(forked))
        self._hold_to_guesses(trace)
        facts = trace.builder.facts
        for requirement in assumed:
            facts.require(*requirement)
        for requirement in facts.requirements:
            if not _all_hold([requirement.condition], must_allow):
                raise requirement.violation(must_allow)
        for name in self.sizes:
            _refuse_if_fixed(name, facts)
        trace.builder.facts = _without_settled_choices(facts)
        return trace

    def _most_symbolic_run(self) -> Trace:
        trace = self._run({})
        while more := self.stand_ins.with_type(trace.guards.size_readers):
            self.stand_ins = more
            trace = self._run({})
        while more := self.stand_ins.extended(trace.guards.guard_sites):
            fewer, self.stand_ins = self.stand_ins, more
            try:
                trace = self._run({})
            except DecompError:  # the code does need plain numbers
                self.stand_ins = fewer
                break
        if trace.guards.data.refused:
            raise trace.guards.data.refused.error()
        return trace

    def _with_both_sides(self, trace: Trace, assumed: Sequence[Requirement]) -> Trace:
        """A trace in which the branches that assume these keep both sides, as far as they can."""
        cases = {case for each in assumed for case in each.condition.alternatives}
        tried = {line for line, own in trace.guards.branch_lines.items() if cases.isdisjoint(own)}
        while lines := [line for line in trace.guards.branch_lines if line not in tried]:
            tried.update(lines)
            lines = [line for line in lines if can_be_rewritten(line)]
            if lines and (forked := self._forked_at(lines)):
                trace = forked
            elif len(lines) > 1:
                for line in lines:
                    trace = self._forked_at([line]) or trace
        return trace

    def _forked_at(self, lines: Sequence[Line]) -> Trace | None:
        before = self.rewrites, self.stand_ins
        self.rewrites = Rewrites([*self.rewrites.lines, *lines])
        try:
            return self._most_symbolic_run()
        except DecompError:  # a side fails on the example, has an effect, or gives what cannot be merged
            self.rewrites, self.stand_ins = before
            return None

    def _hold_to_guesses(self, trace: Trace) -> None:
        """Require the example's answers, where others change the graph."""
        guards, guesses = trace.guards, trace.guards.guesses
        if guesses.layouts and self._changes(trace, Variation(denies_layouts=True)):
            for question, answer, line in guesses.layouts:
                reason = f"The code at {line} takes a branch on whether a tensor is contiguous."
                guards.require(question if answer else negation(question), reason)
        if any(self._changes(trace, variation) for variation in guesses.other_texts()):
            for size, lines in guesses.texts.items():
                reason = f"The result depends on the text of a size, taken at {', '.join(lines)}. Compare the number."
                if isinstance(size, Datum) or comes_from_data(size):
                    problem = f"The result depends on the text of a number, taken at {', '.join(lines)}"
                    raise UnsupportedOpError(f"{problem}, and so on data. Compute with the number itself.")
                guards.facts.require(eq(size, guards.at_example(size)), reason)

    def _changes(self, trace: Trace, variation: Variation) -> bool:
        with suppress(DecompError), silenced():
            other = self._run({}, variation)
            has_more_branches = other.guards.branches.keys() - trace.guards.branches.keys()
            return bool(has_more_branches) or not are_equivalent(trace.graph(), other.graph(), {})
        return True

    def _branch_requirements(self, trace: Trace) -> Iterator[Requirement]:
        """What the branches taken demand of the sizes.

        Libraries often ask whether a size is 1, and then do the same either way. So where a branch rules out 1, the
        code is run again with the answers that 1 would get. If it computes the same, the trace holds there too.
        """
        branches = trace.guards.branches
        suspects = [name for name in self.sizes if not _all_hold(branches, {**self.sizes, name: 1})][:_MOST_PROBED]
        subsets = (ones for count in range(len(suspects) + 1) for ones in itertools.combinations(suspects, count))
        taken = {ones: self._branches_at_one(trace, ones) if ones else branches for ones in subsets}
        for ones, requirements in taken.items():
            at_one = dict.fromkeys(ones, 1)
            elsewhere = [(ne if name in ones else eq)(symbol(name), 1) for name in suspects]
            for condition, requirement in requirements.items():
                if all(condition in others for others in taken.values()):
                    yield requirement
                elif not Facts().decide(condition.map_sizes(lambda size: substitute(size, at_one))):  # noqa: B023
                    cases = (case for each in (condition, *elsewhere) for case in each.alternatives)
                    yield requirement._replace(condition=Condition(tuple(dict.fromkeys(cases))))

    def _branches_at_one(self, trace: Trace, names: Sequence[str]) -> dict[Condition, Requirement]:
        """The example is given the answers of 1 first. Code that counts on them needs a real example of that size."""
        at_one = dict.fromkeys(names, 1)
        sizes, known = {**self.sizes, **at_one}, {each.condition for each in trace.builder.facts.requirements}
        smaller = replace(self, program=resized(self.program, sizes), sizes=sizes)
        if not _all_hold(known, sizes):
            return trace.guards.branches
        for run in (partial(self._run, at_one), partial(smaller._run, {})):
            with suppress(DecompError), warnings.catch_warnings(action="ignore"):
                other = run()
                added = {
                    each.condition: each for each in other.builder.facts.requirements if each.condition not in known
                }
                is_checkable = not any(is_read(name) for condition in added for name in condition.symbols)
                if is_checkable and _all_hold(added, sizes) and are_equivalent(trace.graph(), other.graph(), at_one):
                    return other.guards.branches | added
        return trace.guards.branches

    def _run(self, pretend: Mapping[str, int], variation: Variation = AS_THE_EXAMPLE) -> Trace:
        with ReplayingBuilder() as builder, (self.program.isolated or nullcontext)():
            builder.facts = Facts(self.program.requirements)
            places = Places(self.program.root)
            data = Data(builder, places, checks=self.program.checks_branches)
            guards = Guards(builder.facts, self.sizes, pretend, variation, data, follow_example=self.follow_example)
            recorder = Recorder(builder, guards, places)
            try:
                tensors = [_traced_input(recorder, each) for each in self.program.inputs]
                with _capturing(guards), self.stand_ins.in_place(), self.rewrites.in_place(), recorder:
                    results = self.program.run(tensors, recorder)
                outputs = {name: _output(recorder, name, result) for name, result in results.items()}
                outputs = {name: data.guarded(value) for name, value in outputs.items()}
            except Exception as error:
                if not recorder.failures:
                    raise _as_our_error(error, self.program, recorder.places) from (
                        error.__cause__ if isinstance(error, DecompError) else error
                    )
            finally:
                self.left_the_example |= guards.left_the_example
                recorder.adopted.clear()  # it is in a cycle, which would keep the examples for long
            if recorder.failures:
                recorder.failures.include(data.refused)
                raise recorder.failures.error()
        return Trace(builder, outputs, guards)


def _without_settled_choices(facts: Facts) -> Facts:
    """Drop each `a or b` that always holds, or that the plain requirements settle."""
    plain = [each for each in facts.requirements if len(each.condition.alternatives) == 1]

    def is_settled(condition: Condition) -> bool:
        otherwise = Facts(plain)
        for left, relation, right in condition.alternatives:
            if otherwise.decide(condition):
                return True
            opposite = {"==": ne, "!=": eq, "<=": gt}[relation](left, right)
            if otherwise.decide(opposite) is False:
                return True
            otherwise.require(opposite)
        return False

    return Facts(each for each in facts.requirements if each in plain or not is_settled(each.condition))


def _all_hold(conditions: Any, sizes: Mapping[str, int]) -> bool:
    """Those on sizes from data are left for the run."""
    return all(condition.holds(sizes) for condition in conditions if not any(map(is_read, condition.symbols)))


@contextmanager
def _capturing(guards: Guards) -> Iterator[None]:
    """Set PyTorch up for a capture, and put everything back afterwards."""
    with one_run_at_a_time, ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch_internals.views_replayed())
        # Libraries read this flag to skip shortcuts that look at a tensor's elements.
        undo.enter_context(torch_internals.reported_as_compiling())
        # nn.Transformer takes one regardless: it looks whether its mask is causal.
        undo.enter_context(torch_internals.causal_masks_undetected())
        # oneDNN would take over recurrent layers with a fused kernel.
        undo.enter_context(torch_internals.onednn_disabled())
        undo.enter_context(substitutes_enabled())
        undo.enter_context(torch_internals.cond_replaced(cond))
        undo.enter_context(sizes_act_as_numbers())
        undo.enter_context(KeepSizesSymbolic(guards))  # any such mode also turns off the fused path of nn.Transformer
        yield


def _traced_input(recorder: Recorder, source: Input) -> Tensor:
    name, example = source.name, source.example
    with recorder.builder.at(Origin(f"input {name}")), torch.inference_mode(False):
        type = packed_type(example.dtype, source.shape)
        value = recorder.builder.input(name, type, frozen=source.frozen)
        is_shared = source.is_shared and fills_its_memory(example) and not example.is_inference()
        tensor = recorder.allocate(
            example.data if is_shared else example.clone(), value, varies=True, differentiable=True
        )
        if is_shared:
            tensor.home.sharers = [tensor.example]
        if not fills_its_memory(example):
            tensor.home.order = None
        return tensor.requires_grad_(source.requires_grad)


def _output(recorder: Recorder, name: str, result: Any) -> Value:
    with recorder.builder.at(Origin(f"output {name}")):
        result = recorder.adopt(result)
        if isinstance(result, Tensor):
            result = result.value  # type: ignore[attr-defined]
            if result is None:
                raise UnsupportedOpError(f"The output {name} has no value. It is {WHY_NO_VALUE}.")
        elif isinstance(result, torch.SymFloat):
            result = float_value(result.node)
        elif isinstance(result, torch.SymInt):
            result = from_torch_size(result)
        elif isinstance(result, torch.SymBool):
            result = result.node.value if isinstance(result.node, DataTruth) else bool(result)
        return lift(result, DType.F64 if isinstance(result, float) else None)


def _as_our_error(error: Exception, program: Program, places: Places) -> DecompError:
    if isinstance(error, DecompError):
        return error
    message = str(error).strip()
    notes = getattr(error, "__notes__", [])
    ours: DecompError
    if any(symptom in message for symptom in _NEEDS_STATIC_SIZES):
        ours, notes = UnsupportedOpError(TAKES_STATIC_SIZES), notes or [failing_function(error)]
    elif higher_order := _NO_HIGHER_ORDER_KERNEL.search(message):
        remedy = "Spell it with ordinary tensor ops, such as torch.where."
        ours = UnsupportedOpError(f"The higher-order op {higher_order[1]} has no translation. {remedy}")
    else:
        kind = ShapeError if isinstance(error, RuntimeError | IndexError | ValueError) else DecompError
        ours = kind(f"The program raised {type(error).__name__} on the example: {message}")
    line = failing_line(error) or (places.last_line if notes else "") or definition_of(program.definition)
    ours.where = with_line(", ".join(notes), line)
    return ours


def _refuse_if_fixed(name: str, facts: Facts) -> None:
    low, high = facts.bounds(symbol(name))
    if low != high:
        return
    so_far = (Facts(facts.requirements[: count + 1]).bounds(symbol(name)) for count in range(len(facts.requirements)))
    culprit = next(each for each, (least, most) in zip(facts.requirements, so_far) if least == most)
    error = ShapeError(f"Size {name} was declared dynamic, but can only be {low}. {culprit.reason}".strip())
    error.where = culprit.where
    raise error
