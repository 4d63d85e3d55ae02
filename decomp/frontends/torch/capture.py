"""`from_torch`: tracing a function or a module, and checking that the trace is all that it does."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from decomp.foreign.torch_arrays import packed
from decomp.foreign.torch_internals import modes_disabled, uncompiled
from decomp.frontends.torch.digests import Digests, first_difference
from decomp.frontends.torch.finishing import LOSS, finish, is_random
from decomp.frontends.torch.oracle import fused_transformers_disabled
from decomp.frontends.torch.origins import definition_of
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.state import holders
from decomp.frontends.torch.state.call import UserCall
from decomp.frontends.torch.state.findings import Findings
from decomp.frontends.torch.state.later_steps import LaterSteps, are_settings
from decomp.frontends.torch.state.plain_runs import TORCH_SEED, PlainRuns
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.tracing import Program, Trace, one_run_at_a_time, resized, trace_program
from decomp.frontends.torch.vector_signs import has_vectors, result_that_follows_signs
from decomp.frontends.torch.warning import CaptureWarning
from primitives import Graph
from primitives.ir.builder import Builder
from shape_infer import DecompError
from shape_infer.errors import listed

_SMALL_SIZES = (4, 8, 16, 32, 64)

_UNLIKE_THE_TRACE = (
    "Run without capture, the call gives another {}, so the graph does not compute what it does. It may read a clock, "
    "a fresh random generator or a library's own state, or ask for the type of a tensor or a size, or whether it is "
    "being traced. Pass such values as arguments."
)
_FAILS_AGAIN = (
    "Run again without capture, the call raises {!r}, so the graph could not be compared with it. If it fails "
    "outside a capture too, mend that. If it uses up something that capture cannot put back, such as a queue or a "
    "file, pass what it reads as an argument."
)
_READS_PADDING = (
    "The result {} depends on padded positions of an nn.TransformerEncoder, which PyTorch's fast path for inference "
    "zeroes and the graph does not. Mask them out, or build the encoder with enable_nested_tensor=False."
)
_FIXED_NOISE = (
    "The call seeds PyTorch's generator, so it draws the same random numbers at every step, but the graph draws new "
    "ones. Draw them once, outside the call, and keep them in a buffer."
)
_FOLLOWS_SIGNS = (
    "The result {} depends on the signs of eigenvectors or singular vectors, which are arbitrary, so it may differ "
    "from PyTorch's. In the graph each vector's largest element is positive; for svd, that of the left one. "
    "To agree with PyTorch, fix the signs in your code, or use what does not depend on them."
)


def capture(
    fn: Callable[..., Any], args: Any, dynamic: Any, backward: bool, kwargs: Any, outputs: Any, *, checks_branches: bool
) -> Graph:
    if not callable(fn):
        raise DecompError(f"from_torch takes a function, a module or an ExportedProgram, but got {type(fn).__name__}.")
    with one_run_at_a_time, torch.inference_mode(False):
        call = UserCall(uncompiled(fn), args, kwargs, dynamic, outputs, backward=backward)
        checked = _CheckedTrace(call, checks_branches=checks_branches)
        texts = list(checked.warning_texts())
    oracle = Program(call.inputs, call.run, isolated=partial(call.isolated, is_traced=False))
    # Callers unpack a step by position, so `seed.new` stays straight after the gradients and the buffers.
    first = {f"{each.name}.{suffix}" for each in call.inputs for suffix in ("grad", "new")} | {LOSS}
    first -= {f"{each.name}.new" for each in call.stored if each.is_parameter}
    last = [name for name in checked.trace.outputs if name not in first]
    graph = finish(checked.trace, oracle, is_training_step=backward, after_the_seed=last)
    graph.provenance = replace(graph.provenance, has_custom_gradient=backward and call.has_custom_gradient)
    for text in texts:
        warnings.warn(text, CaptureWarning, stacklevel=3)
    return graph


class _CheckedTrace:
    def __init__(self, call: UserCall, *, checks_branches: bool) -> None:
        self._call, self._snapshot = call, call.snapshot()
        self._findings_of: WeakKeyDictionary[Builder, Findings] = WeakKeyDictionary()
        isolated = partial(call.isolated, self._snapshot, is_traced=True)
        self._program = Program(
            call.inputs,
            self._traced_run,
            call.module,
            isolated=isolated,
            definition=call.fn,
            checks_branches=checks_branches,
        )
        self.trace = trace_program(self._program)
        self._findings = self._findings_of[self.trace.builder]
        self._runs = PlainRuns(call, self._snapshot, self._findings.updated)
        self._example = resized(self._program, self.trace.guards.example).inputs

    def _traced_run(self, tensors: list[Tensor], recorder: Recorder | None) -> Mapping[str, Any]:
        assert recorder is not None
        call = self._call
        torch.default_generator.manual_seed(TORCH_SEED)
        try:
            results = call.run(tensors, recorder)
            with modes_disabled():
                findings = self._findings_of[recorder.builder] = Findings(call, self._snapshot, recorder, results)
        finally:
            self._protect_constants(recorder)
        unchanged = {
            f"{each.name}.new" for each in call.stored if each.is_parameter and each.name not in findings.updated
        }
        return {name: result for name, result in results.items() if not (call.backward and name in unchanged)}

    def _protect_constants(self, recorder: Recorder) -> None:
        """Have later runs borrow the tensors that this one changed, even those that the snapshot did not reach."""
        for key, (tensor, stand_in) in recorder.adopted.items():
            if key in recorder.adopted_at and (stand_in.written_at or tensor.requires_grad):
                self._call.at_risk[key] = tensor
                if tensor.is_leaf and isinstance(tensor.grad, TracedTensor):
                    tensor.grad = None

    def warning_texts(self) -> Iterator[str]:
        for message, concern in self._findings.concerns.items():
            line = concern.line or self._line_that_assigns(concern.names[0])
            yield f"{line}: {message.format(listed(concern.names))}"
        self._snapshot.holders += [holders.of_elements(name, x) for name, x in self._findings.written if x.numel()]
        plain, failure = None, None
        with self._runs.session():
            try:
                plain = self._runs.step(self._example)
            except Exception as error:
                failure = _FAILS_AGAIN.format(error)
            generator_state, is_reseeded = torch.get_rng_state(), torch.initial_seed() != TORCH_SEED
            self._call.put_stored_back()
            changes = self._snapshot.changes()
            is_set_up = not self._findings.written and are_settings(slot.get() for slot in changes)
        has_drawn_alike = torch.equal(generator_state, self._findings.generator_state)
        is_undrawn = torch.equal(generator_state, torch.Generator().manual_seed(TORCH_SEED).get_state())
        may_fix_the_noise = self._findings.example_draws and (is_reseeded or is_undrawn)
        if failure:
            yield f"{definition_of(self._call.fn)}: {failure}"
        if plain is None:
            return
        if has_vectors(self.trace.builder.nodes) and (name := self._result_that_follows_signs()):
            yield f"{definition_of(self._call.fn)}: {_FOLLOWS_SIGNS.format(name)}"
        if (changes or self._findings.written) and (text := self._later_steps(is_set_up=is_set_up).warning_text()):
            yield text
        elif may_fix_the_noise and is_random(self.trace) and self._ignores_the_seed(plain):
            yield f"{self._runs.line_where(lambda: torch.initial_seed() != TORCH_SEED, self._example)}: {_FIXED_NOISE}"
        elif has_drawn_alike or not is_random(self.trace) or self._ignores_the_seed(plain):
            yield from (f"{definition_of(self._call.fn)}: {each}" for each in self._differences(plain))

    def _differences(self, plain: Digests) -> Iterator[str]:
        if (name := self._result_unlike(plain)) is None:
            return
        with fused_transformers_disabled():
            unfused = self._runs.first_step(self._example)
        traced, tolerance = self._findings.digests, _tolerance(self.trace)
        is_fusion = unfused and first_difference(unfused, plain, 0) and not first_difference(unfused, traced, tolerance)
        if not is_fusion:
            yield _UNLIKE_THE_TRACE.format(name)
            return
        # A result that still has a batch, positions and features keeps the padding apart, where it means nothing.
        pooled = {name: each for name, each in plain.items() if len(each.shape) < 3}
        if name := first_difference(pooled, {name: traced[name] for name in pooled}, tolerance):
            yield _READS_PADDING.format(name)

    def _result_unlike(self, plain: Digests) -> str | None:
        """A result of the trace that differs from the plain run's, by more than rounding can explain."""
        tolerance = _tolerance(self.trace)
        name = first_difference(plain, self._findings.digests, tolerance)
        if name is None or first_difference(plain, self._runs.first_step(self._example) or {}, 0):
            return name
        nudged = self._runs.first_step([each._replace(example=_nudged(each.example)) for each in self._example])
        is_ill_conditioned = nudged is not None and first_difference(plain, nudged, tolerance / 10)
        return None if is_ill_conditioned else name

    def _result_that_follows_signs(self) -> str | None:
        """Flipping a sign is exact, so few digits may differ."""
        difference = partial(first_difference, tolerance=_tolerance(self.trace) ** 1.5)

        def step(mode: AbstractContextManager[Any]) -> Digests:
            with self._runs.session(), suppress(Exception), mode:
                return self._runs.step(self._example)
            return {}

        return result_that_follows_signs(step, difference)

    def _line_that_assigns(self, name: str) -> str:
        path, _, attribute = name.rpartition(".")
        with suppress(AttributeError):
            owner = self._call.module.get_submodule(path)
            before = getattr(owner, attribute, None)
            return self._runs.line_where(lambda: getattr(owner, attribute, None) is not before, self._example)
        return definition_of(self._call.fn)

    def _ignores_the_seed(self, plain: Digests) -> bool:
        with self._runs.session():
            for generator in (torch.default_generator, *(each for each, _ in self._snapshot.torch_generators)):
                generator.manual_seed(TORCH_SEED + 1)
            return first_difference(plain, self._runs.unseeded_step(self._example), 0) is None

    def _later_steps(self, *, is_set_up: bool) -> LaterSteps:
        """Many models set something up in their first call. That is looked into at small sizes, to stay cheap."""
        graph = self.trace.graph()
        sizes = {name: self.trace.guards.example[name] for name in graph.size_names}
        if is_set_up:
            sizes = _other_sizes(graph, sizes, lambda size: (small for small in _SMALL_SIZES if small < size))
            return LaterSteps(self._runs, resized(self._program, sizes).inputs, None)
        larger = _other_sizes(graph, sizes, lambda size: (size + 1, size + 2, 2 * size))
        return LaterSteps(self._runs, self._example, resized(self._program, larger).inputs if larger != sizes else None)


def _other_sizes(graph: Graph, sizes: dict[str, int], choices: Callable[[int], Iterable[int]]) -> dict[str, int]:
    """Each size in turn becomes the first of its choices that the graph allows, if it allows any."""
    for name in sizes:
        candidates = ({**sizes, name: choice} for choice in choices(sizes[name]))
        sizes = next(
            (each for each in candidates if all(need.condition.holds(each) for need in graph.entry_requirements)), sizes
        )
    return sizes


def _nudged(x: Tensor) -> Tensor:
    """Each float, moved up or down by a rounding error."""
    if x.is_complex():
        return torch.view_as_complex(_nudged(packed(x)))
    if not x.is_floating_point():
        return x
    signs = torch.randint(-1, 2, x.shape, generator=torch.Generator().manual_seed(0), dtype=x.dtype)
    return x * (1 + torch.finfo(x.dtype).eps * signs)


def _tolerance(trace: Trace) -> float:
    """Capture steers PyTorch to other kernels than it would choose, so half of the digits may differ."""
    dtypes = {value.dtype for node in trace.builder.nodes for value in node.outputs if value is not None}
    steps = [torch.finfo(getattr(torch, dtype.numpy.name)).eps for dtype in dtypes if dtype.is_float]
    return 3 * float(max(steps, default=0) ** 0.5)
