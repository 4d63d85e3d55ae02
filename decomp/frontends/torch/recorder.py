"""Recording each ATen op that runs, below autograd.

Every op runs twice: in eager on the example, which checks its arguments and gives the dtypes and layout of its results,
and through the table, which gives their values and their symbolic sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import torch

import primitives
from decomp.foreign.torch_arrays import packed_type, part_dtype, to_array
from decomp.foreign.torch_internals import (
    DispatchMode,
    OpOverload,
    active_modes,
    is_forward_grad_enabled,
    running_autograd_node,
    running_autograd_node_name,
    schema,
    tree_map_only,
)
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.torch import storage
from decomp.frontends.torch.aliasing import forget_unsure_order
from decomp.frontends.torch.assertions import is_checking
from decomp.frontends.torch.autograd_graph import Edge, edge_of, nodes_behind
from decomp.frontends.torch.complex_calls import ComplexCall, is_any_complex, takes_complex
from decomp.frontends.torch.custom.agreement import expect_agreement
from decomp.frontends.torch.custom.calls import CustomCall
from decomp.frontends.torch.custom.registration import obstacle
from decomp.frontends.torch.failures import TAKES_STATIC_SIZES, WHY_NO_VALUE, Failures
from decomp.frontends.torch.layout import fills_its_memory, memory_order
from decomp.frontends.torch.origins import Places, calling_line, direct_caller, running_function
from decomp.frontends.torch.randomness import ReplayingBuilder
from decomp.frontends.torch.sizes.guards import Guards
from decomp.frontends.torch.sizes.symbolic import SYMBOLIC, at_example, element, from_torch_size
from decomp.frontends.torch.storage import STOP_GRADIENT, Storage, View
from decomp.frontends.torch.table import custom_entry, entries, expansion_of, op_name, plain_form, written_arguments
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.translation import Call, keyword_defaults, positional_defaults
from primitives import Value
from primitives.ir.node import Origin
from shape_infer import DecompError, UnsupportedOpError

if TYPE_CHECKING:
    from decomp.frontends.torch.branches.side import Side

aten = torch.ops.aten

#: Only assertions use these, and they are checked on the example alone.
_ASSERTIONS = {aten._is_all_true.default, aten._is_any_true.default}

_ITEM = aten._local_scalar_dense.default

#: C++ that reads a symbolic tensor's geometry as plain numbers asks with these.
_AS_PLAIN_NUMBERS = {aten.size.default, aten.stride.default, aten.numel.default, aten.storage_offset.default}


def map_arguments(function: Callable[[Any], Any], arguments: Any) -> Any:
    """Apply `function` to each leaf of an op's arguments."""
    if isinstance(arguments, list | tuple):
        return [map_arguments(function, each) for each in arguments]
    if isinstance(arguments, dict):
        return {name: map_arguments(function, each) for name, each in arguments.items()}
    return function(arguments)


def written_tensors(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """What a call may write to. A norm's schema does not say that it updates its statistics."""
    targets = [args[position] for position in entries()[op].updates] if op in entries() else []
    for position, each in enumerate(schema(op).arguments) if schema(op).is_mutable else ():
        if each.alias_info is not None and each.alias_info.is_write:
            map_arguments(targets.append, args[position] if position < len(args) else kwargs.get(each.name))
    return [target for target in targets if isinstance(target, torch.Tensor)]


def _example(argument: Any) -> Any:
    if isinstance(argument, TracedTensor):
        return argument.example
    return None if isinstance(argument, torch.Generator) else at_example(argument)


class Dispatch:
    """One call of an op as it reaches the recorder, with its arguments traced and its defaults filled in."""

    def __init__(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op, self.kwargs = op, kwargs
        self.args = [*args, *positional_defaults(op)[len(args) :]]
        self.leaves: list[Any] = []
        map_arguments(self.leaves.append, (args, kwargs))
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, TracedTensor)]
        self._given = len(args)

    @property
    def varies(self) -> bool:
        if any(tensor.home.varies for tensor in self.tensors) or torch.Tag.nondeterministic_seeded in self.op.tags:
            return self.op not in _ASSERTIONS
        return any(isinstance(leaf, SYMBOLIC) and not leaf.node.is_constant() for leaf in self.leaves)

    @property
    def keeps_the_layout(self) -> bool:
        is_elementwise = torch.Tag.pointwise in self.op.tags or "memory_format" in keyword_defaults(self.op)
        return is_elementwise and self.kwargs.get("memory_format") in (None, torch.preserve_format)

    def run_example(self) -> Any:
        args, kwargs = map_arguments(_example, (self.args[: self._given], self.kwargs))
        # The example's layout is not the only one that the graph serves, so it does not get to refuse a view.
        return (aten.reshape.default if self.op is aten.view.default else self.op)(*args, **kwargs)

    def run_without_elements(self) -> Any:
        """Zeros like the results."""
        arguments = map_arguments(_example, (self.args[: self._given], self.kwargs))
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), arguments)
        return tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), self.op(*args, **kwargs))


class Recorder(DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, builder: ReplayingBuilder, guards: Guards, places: Places) -> None:
        super().__init__()
        self.builder, self.guards, self.places = builder, guards, places
        self.failures = Failures(places)
        #: The stand-in for each ordinary tensor that the code reached, beside that tensor, by its id.
        self.adopted: dict[int, tuple[torch.Tensor, TracedTensor]] = {}
        #: The user's line that first reached each of those that is a constant.
        self.adopted_at: dict[int, str] = {}
        #: The side of a branch that is running. `builder` is then that side's.
        self.side: Side | None = None
        #: Whether a random op ran that eager runs too, and so not in a side that the example does not take.
        self.example_draws = False
        #: Autograd's edges for the tensors that require a gradient on one side of a branch, and not on the other.
        self.one_sided_gradients: set[Edge] = set()
        self._detaching = False

    def refuse(self, name: str, problem: str) -> None:
        """Note that the running call, of this name, cannot be captured. The run goes on, to find the others too."""
        self.failures.add(Origin(name, self.places.current()), problem)

    def allocate(
        self, example: torch.Tensor, value: Value | None, *, varies: bool, differentiable: bool
    ) -> TracedTensor:
        if example.layout is not torch.strided or example.is_nested:
            self.failures.add(self.builder.origin, "Only dense tensors can be captured.")
            raise self.failures.error()
        order = memory_order(example) if fills_its_memory(example) else None
        is_float = example.is_floating_point() or example.is_complex()
        home = Storage(value, order, varies, differentiable and is_float, is_complex=example.is_complex())
        return TracedTensor.make(self, example, home, (), value)

    def adopt(self, argument: Any) -> Any:
        """A tensor that is neither an input nor computed from one is a constant."""
        if not isinstance(argument, torch.Tensor) or (isinstance(argument, TracedTensor) and argument.recorder is self):
            return argument
        if id(argument) not in self.adopted:
            example = _example(argument).detach().cpu().clone()
            with self.builder.root:
                constant = self.allocate(example, self._constant(example), varies=False, differentiable=False)
            self.adopted[id(argument)] = argument, constant
            self.adopted_at[id(argument)] = calling_line()
        return self.adopted[id(argument)][1]

    def _constant(self, example: torch.Tensor) -> Value | None:
        with self._attempt():
            return primitives.constant(to_array(example), part_dtype(example.dtype))
        return None

    @contextmanager
    def detaching(self) -> Iterator[None]:
        """The `detach` inside is the user's. Autograd detaches what it saves too, which must not cut a gradient."""
        self._detaching = True
        try:
            yield
        finally:
            self._detaching = False

    def read_elements(self, name: str, tensors: Sequence[TracedTensor]) -> None:
        """Python is about to see the elements of `tensors`: sound if they never vary, or are only checked."""
        if any(tensor.home.varies for tensor in tensors) and not is_checking(direct_caller()):
            problem = "It takes a tensor's elements out of PyTorch, so what follows may depend on data. Use tensor ops."
            self.refuse(name, problem)

    def stays_symbolic(self, tensor: TracedTensor) -> bool:
        """Whether Python gets the elements of `tensor` as symbolic numbers. Else it gets the example's."""
        is_real = tensor.value is not None and not tensor.example.is_complex()
        return tensor.home.varies and is_real and not is_checking(direct_caller())

    def always_requires_grad(self, tensor: torch.Tensor) -> bool:
        """Whether it does in eager, whichever sides are taken. A merged tensor does here if either side's does."""
        if not (tensor.requires_grad and self.one_sided_gradients):
            return tensor.requires_grad
        behind = nodes_behind([edge_of(tensor)], without=self.one_sided_gradients)
        return any(not node.next_functions for node in behind)

    def assign_data(self, target: TracedTensor, new: TracedTensor) -> None:
        if target.dtype != new.dtype:
            self.refuse("Tensor.data", "It is assigned another dtype.")
        elif target.side is not self.side:
            self.refuse("Tensor.data", "A branch assigns to an outer tensor.")
        else:
            target.become(new)

    def restate(self, tensor: torch.Tensor | None, name: str, formula: Callable[..., Value], *operands: Any) -> None:
        """Give a tensor that autograd has just computed an equal value: `formula` of these tensors or values."""
        if isinstance(tensor, TracedTensor) and not self.failures:
            with self.builder.at(Origin(name, self.places.current())), self._attempt():
                values = [self.adopt(x).value if isinstance(x, torch.Tensor) else x for x in operands]
                self._store(tensor, formula(*values), varies=False, differentiable=False)

    def record(
        self, name: str, formula: Callable[..., Sequence[Value]], tensors: Sequence[Any], examples: Sequence[Any]
    ) -> tuple[TracedTensor, ...]:
        """New tensors that no one ATen op gives: `formula` of the values of `tensors`. Eager gave `examples`."""
        tensors, tracks = list(map(self.adopt, tensors)), _tracks_gradients()
        values: Sequence[Value | None] = [None] * len(examples)
        with self.builder.at(Origin(name, self.places.current())), self._attempt():
            if not self.failures or all(x.value is not None for x in tensors):
                is_cut = [not tracks and is_differentiable(x) for x in tensors]
                values = formula(
                    *(primitives.stop_gradient(x.value) if cut else x.value for x, cut in zip(tensors, is_cut))
                )
        differentiable = tracks and any(map(is_differentiable, tensors))
        pairs = zip(examples, values, strict=True)
        return tuple(self.allocate(*pair, varies=True, differentiable=differentiable) for pair in pairs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, OpOverload):
            self.refuse(op.name(), "Higher-order ops have no translation.")
            raise self.failures.error()
        if op in _AS_PLAIN_NUMBERS:
            raise self._needs_static_sizes()
        if (expansion := expansion_of(op)) is not None:
            with self:
                return expansion(*args, **(kwargs or {}))
        with self.builder.at(Origin(op_name(op), self.places.current())):
            dispatch = Dispatch(op, *map_arguments(self.adopt, (args, kwargs or {})))
            for target in written_tensors(op, dispatch.args, dispatch.kwargs):
                target.home.unshare()
            if torch.Tag.nondeterministic_seeded in op.tags:
                self.builder.start_random_op()
                self.example_draws |= self.side is None or self.side.is_taken
            if not schema(op).is_mutable or (op in entries() and entries()[op].updates):
                return self._compute(dispatch)
            targets = self._overwrite(dispatch)
        originals = [kwargs[each.name] if each.kwarg_only else args[0] for each in targets]
        if not schema(op).returns:
            return None
        return originals[0] if len(originals) == 1 else tuple(originals)

    def _needs_static_sizes(self) -> UnsupportedOpError:
        name = running_autograd_node_name() or running_function()
        self.refuse(name, TAKES_STATIC_SIZES)
        return self.failures.error()

    def _compute(self, dispatch: Dispatch) -> Any:
        """Run an op that returns new tensors or views."""
        if (entry := custom_entry(dispatch.op)) is not None and not is_any_complex(dispatch.leaves):
            with self._attempt():  # first, since the op may write to the example
                expect_agreement(dispatch.op, entry, *map_arguments(_example, (dispatch.args, dispatch.kwargs)))
        returned = self._run_example(dispatch)
        examples = _as_list(returned)
        if dispatch.op is _ITEM and self.stays_symbolic(dispatch.args[0]):
            return element(self.guards, dispatch.args[0].value.reshape(), returned)
        if not all(example is None or isinstance(example, torch.Tensor) for example in examples):
            self.read_elements(op_name(dispatch.op), dispatch.tensors)
            return returned
        if (mask := _output_mask_position(dispatch.op)) is not None:
            examples = [example if wanted else None for example, wanted in zip(examples, dispatch.args[mask])]
        results = self._views(dispatch, examples) if dispatch.op.is_view else self._fresh(dispatch, examples)
        if isinstance(returned, tuple | list):
            return type(returned)(results)
        return results[0] if results else None

    def _run_example(self, dispatch: Dispatch) -> Any:
        try:
            return dispatch.run_example()
        except Exception as error:
            if self.side is not None and not self.side.is_taken:  # the branch may be there to keep such data away
                with suppress(Exception):
                    return dispatch.run_without_elements()
            error.add_note(self.builder.origin.describe("").strip(" ()"))
            raise

    def _fresh(self, dispatch: Dispatch, examples: list[Any]) -> list[TracedTensor | None]:
        varies, tracks = dispatch.varies, _tracks_gradients()
        values: list[Value | None] = [None] * len(examples)
        op = plain_form(dispatch.op)
        has_entry = takes_complex(op) if is_any_complex([*dispatch.leaves, *examples]) else op in entries()
        if not varies and (not has_entry or dispatch.op in _ASSERTIONS or _is_sized_by_data(op)):
            values = [None if example is None else self._constant(example) for example in examples]
        elif self._can_translate(dispatch):
            with self._attempt(dispatch.tensors):
                call = self._call(dispatch, examples, stop=not tracks)
                values = call.translate()
                for position, new in zip(entries()[call.op].updates, values[len(examples) :]):
                    if new is not None and dispatch.args[position] is not None:
                        self._store(dispatch.args[position], new, varies=varies, differentiable=False)
        differentiable = tracks and any(map(is_differentiable, dispatch.tensors))
        results = [
            None if example is None else self.allocate(example, value, varies=varies, differentiable=differentiable)
            for example, value in zip(examples, values)
        ]
        if dispatch.keeps_the_layout and results[0] is not None:
            forget_unsure_order(results[0], dispatch.tensors)
        return results

    def _views(self, dispatch: Dispatch, examples: list[Any]) -> list[TracedTensor]:
        base: TracedTensor = dispatch.args[0]
        if dispatch.varies and not base.home.varies:  # a constant, cut or shaped by a dynamic size
            base.home.varies = True
        cuts = (self._detaching and running_autograd_node() is None) or not _tracks_gradients()
        stops = [STOP_GRADIENT] if cuts and is_differentiable(base) else []
        chains: list[list[View]] = [[] for _ in examples]
        values: list[Value | None] = [None] * len(examples)
        if base.value is not None and (dispatch.op is aten.as_strided.default or self._can_translate(dispatch)):
            with self._attempt():
                if dispatch.op is aten.as_strided.default:
                    earlier_stops = [STOP_GRADIENT] if STOP_GRADIENT in base.views else []
                    chains = [[*earlier_stops, self._strided(dispatch, examples[0])]]
                    values = [storage.read(base.home, chains[0])]
                else:
                    call = self._call(dispatch, examples, stop=False)
                    chains = [[*base.views, storage.view_of(call, position)] for position in range(len(examples))]
                    values = call.translate()
                values = [primitives.stop_gradient(value) if stops and value is not None else value for value in values]
        with torch.inference_mode(base.is_inference()):
            return [
                TracedTensor.make(self, example, base.home, chain + stops, value)
                for example, chain, value in zip(examples, chains, values)
            ]

    def _strided(self, dispatch: Dispatch, example: torch.Tensor) -> View:
        base, shape, strides, offset = dispatch.args
        offset = base.storage_offset() if offset is None else offset
        shape, strides = tuple(map(from_torch_size, shape)), tuple(map(from_torch_size, strides))
        offset = from_torch_size(offset)
        is_reinterpreted = example.is_complex() != base.home.is_complex or base.is_conj() or base.is_neg()
        if base.home.order is None or is_reinterpreted or any(map(self.guards.is_opaque, (*strides, offset))):
            raise UnsupportedOpError("It depends on how a tensor lies in memory, which a graph does not keep.")
        view = storage.strided_view(base.home.order, shape, strides, offset, example)
        return storage.of_each_part(view) if example.is_complex() else view

    def _overwrite(self, dispatch: Dispatch) -> list[Any]:
        """Run an in-place or `out=` op as its plain form and a write. Returns the schema's written arguments."""
        written = written_arguments(dispatch.op)
        targets = [dispatch.kwargs.get(each.name) if each.kwarg_only else dispatch.args[0] for each in written]
        kwargs = {name: value for name, value in dispatch.kwargs.items() if all(name != each.name for each in written)}
        op = aten.as_strided.default if dispatch.op is aten.as_strided_.default else plain_form(dispatch.op)
        if schema(op).is_mutable and op not in entries():
            self._run_example(dispatch)
            self._can_translate(dispatch)
            return written
        if written[0].kwarg_only:
            kwargs |= self._dtype_of_out(dispatch, op, targets)
        returned = self._compute(Dispatch(op, dispatch.args, kwargs))
        for target, result in zip(targets, returned if isinstance(returned, tuple) else [returned]):
            assert isinstance(target, TracedTensor)
            is_resized = target.example.shape != result.example.shape
            if torch.Tag.inplace_view in dispatch.op.tags or (is_resized and written[0].kwarg_only):
                target.become(result if result.dtype == target.dtype else self.convert(result, target.dtype))
                continue
            if is_resized or not torch.can_cast(result.dtype, target.dtype):
                self._run_example(dispatch)  # raises PyTorch's own error
            if target.is_complex() and not result.is_complex():
                result = self.convert(result, target.dtype)
            target.example.copy_(result.example)
            with self._attempt():
                self._store(target, result.value, varies=dispatch.varies, differentiable=result.home.differentiable)
        return written

    def _dtype_of_out(self, dispatch: Dispatch, plain: OpOverload, targets: list[Any]) -> dict[str, Any]:
        """An op that takes a dtype computes in that of `out`. Others round their result, if PyTorch allows that."""
        draws = torch.Tag.nondeterministic_seeded in dispatch.op.tags
        if not draws and any(tensor.dtype != targets[0].dtype for tensor in dispatch.tensors):
            out_ids = set(map(id, targets))
            scratch = map_arguments(lambda x: x.example.clone() if id(x) in out_ids else x, dispatch.kwargs)
            self._run_example(Dispatch(dispatch.op, dispatch.args, scratch))  # raises PyTorch's own error
        takes_a_dtype = "dtype" in keyword_defaults(plain) and dispatch.kwargs.get("dtype") is None
        return {"dtype": targets[0].dtype} if takes_a_dtype else {}

    def convert(self, tensor: TracedTensor, dtype: torch.dtype) -> TracedTensor:
        result: TracedTensor = self._compute(Dispatch(aten._to_copy.default, [tensor], {"dtype": dtype}))
        return result

    def _store(self, target: TracedTensor, new: Value | None, *, varies: bool, differentiable: bool) -> None:
        if new is not None:
            dtype, shape = packed_type(target.dtype, target.sizes)
            new = new.astype(dtype)
            primitives.checks.expect_shape(new, shape, "The result", "the shape that it is written to")
            new = new.reshape(shape)
        storage.write(target.home, target.views, new)
        target.home.written_at = target.home.written_at or calling_line()
        target.home.varies |= varies
        target.home.differentiable |= differentiable
        if STOP_GRADIENT not in target.views:
            target.remember(new)

    def _can_translate(self, dispatch: Dispatch) -> bool:
        if plain_form(dispatch.op) not in entries():
            problem = f"It has no translation. {obstacle(dispatch.op) or 'Give it one with decomp.translation.'}"
            self.failures.add(self.builder.origin._replace(op=str(dispatch.op).removesuffix(".default")), problem)
            return False
        return not self.failures or all(tensor.value is not None for tensor in dispatch.tensors)

    def _call(self, dispatch: Dispatch, examples: list[Any], *, stop: bool) -> Call:
        def operand(argument: Any) -> Any:
            is_stride = isinstance(argument, torch.SymInt) and self.guards.is_opaque(argument.node.size)
            if is_stride and "empty_strided" not in op.name():
                raise UnsupportedOpError("It is given a stride, which a graph does not keep.")
            if not isinstance(argument, TracedTensor):
                return argument
            cut = stop and argument.value is not None and is_differentiable(argument)
            value = primitives.stop_gradient(argument.value) if cut else argument.value  # type: ignore[arg-type]
            return Complex.unpacked(value) if value is not None and argument.is_complex() else value

        op = plain_form(dispatch.op)
        promoted = [dispatch.args[position] for position in entries()[op].promoted]
        compared_as = None
        if promoted and examples[0] is not None and examples[0].dtype is torch.bool:
            compared_as = _common_dtype(map_arguments(_example, promoted))
        if torch.Tag.pointwise in op.tags:
            self.guards.equate_like_sizes([tensor.sizes for tensor in dispatch.tensors])
        args, kwargs = map_arguments(operand, (dispatch.args, dispatch.kwargs))
        is_complex = is_any_complex([*dispatch.leaves, *examples])
        kind = ComplexCall if is_complex else CustomCall if custom_entry(op) else Call
        return kind(op, args, kwargs, examples, compared_as, self.guards)

    @contextmanager
    def _attempt(self, operands: Sequence[TracedTensor] = ()) -> Iterator[None]:
        """Note a failure to translate and go on, so that one capture finds them all."""
        try:
            yield
        except Exception as error:
            is_forward = running_autograd_node() is None  # a backward kernel is given such by-products as a rule
            if is_forward and any(operand.home.value is None for operand in operands):
                problem = f"An operand has no value. It is {WHY_NO_VALUE}."
            elif isinstance(error, DecompError):
                problem = str(error.args[0])
            else:
                problem = f"This form of it has no translation: {error!r}."
            self.failures.add(self.builder.origin, problem, error)
        if self.failures:
            self.guards.give_up()


def active_recorder() -> Recorder | None:
    return next((mode for mode in active_modes() if isinstance(mode, Recorder)), None)


def _as_list(returned: Any) -> list[Any]:
    if returned is None:
        return []
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def _common_dtype(operands: list[Any]) -> torch.dtype:
    """The dtype that the operands of a comparison meet in. Other ops give bool only if all of them are bool."""
    pair = [operand for operand in operands if isinstance(operand, torch.Tensor | int | float | complex)]
    return torch.result_type(pair[0], pair[-1]) if any(map(torch.is_tensor, pair)) else torch.bool


def _is_sized_by_data(op: OpOverload) -> bool:
    """On constants such an op gives a constant, whose size is static."""
    return torch.Tag.dynamic_output_shape in op.tags and op is not aten.index.Tensor


def is_differentiable(tensor: TracedTensor) -> bool:
    return tensor.home.differentiable and STOP_GRADIENT not in tensor.views


def _tracks_gradients() -> bool:
    """False where the user turned gradients off.

    Autograd also turns them off, in its backward pass and in the forward of a custom function, which stay
    differentiable here.
    """
    if torch.is_grad_enabled() or running_autograd_node() is not None:
        return True
    return not is_forward_grad_enabled() and not torch.is_inference_mode_enabled()


@functools.cache
def _output_mask_position(op: OpOverload) -> int | None:
    arguments = schema(op).arguments if op.namespace == "aten" else ()
    return next((i for i, each in enumerate(arguments) if each.name == "output_mask"), None)
