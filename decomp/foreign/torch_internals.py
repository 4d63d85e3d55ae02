"""All of PyTorch's private API that we use. No other module names any of it.

A new release of PyTorch may change what is here; `make torch-versions` checks it against each supported one. The parts
that only `torch.compile` needs take seconds to import, so the functions that use them import them.

Whatever can call back into a capture is an alias, not a wrapper: a capture reads the stack to find the user's line.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch._decomp import decompositions
from torch._higher_order_ops import utils as higher_order_utils
from torch._library import custom_ops
from torch.fx.experimental import sym_node
from torch.nn.modules import transformer
from torch.utils import _device, _mode_utils, _python_dispatch, _pytree, checkpoint

# Ops

OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket
DispatchKey = torch._C.DispatchKey


def schema(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def composite_kernel(op: OpOverload) -> Callable[..., Any] | None:
    """PyTorch's spelling of `op` in other ops, if it has one that autograd can see through."""
    key = DispatchKey.CompositeImplicitAutograd
    has_one = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return functools.partial(op._op_dk, key) if has_one else None


def custom_op_body(op: OpOverload) -> Callable[..., Any]:
    """The function that `torch.library.custom_op` made into `op`."""
    body: Callable[..., Any] = custom_ops.OPDEFS[op.name()]._init_fn
    return body


def overloads_of(op: object) -> list[OpOverload]:
    """Those of what `torch.library.custom_op` returns, of a packet, or of an overload. Anything else has none."""
    if isinstance(op, custom_ops.CustomOpDef):
        return [op._opoverload]
    if isinstance(op, OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    return [op] if isinstance(op, OpOverload) else []


def is_dispatched(op: OpOverload) -> bool:
    """Whether a call of `op` goes through the dispatcher. TorchScript's own overloads do not."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def writing_to_copies(op: object) -> Callable[..., Any] | None:
    """If `op` is what functionalization wraps an op that writes in: its meaning, which calls that op on copies."""
    is_wrapper = isinstance(op, torch._ops.HigherOrderOperator) and op.name().startswith("auto_functionalized")
    return op.py_kernels[DispatchKey.CompositeExplicitAutograd] if is_wrapper else None  # type: ignore[attr-defined]


@contextmanager
def python_kernels(op: OpOverload, changes: Mapping[DispatchKey, Callable[..., Any] | None]) -> Iterator[None]:
    """Replace the kernels that PyTorch runs for `op` while it traces. None removes one."""
    kernels = {key: kernel for key, kernel in {**op.py_kernels, **changes}.items() if kernel is not None}
    op._dispatch_cache.clear()
    try:
        with _replaced(op, "py_kernels", kernels):
            yield
    finally:
        op._dispatch_cache.clear()


# Dispatch

no_dispatch = _mode_utils.no_dispatch
active_modes = _python_dispatch._get_current_dispatch_mode_stack
modes_disabled = _python_dispatch._disable_current_modes
below_autograd = torch._C._AutoDispatchBelowAutograd

#: A dispatch key above autograd that PyTorch leaves unused.
SPARE_KEY = "TESTING_ONLY_GenericMode"
_SPARE_KEY = torch._C._dispatch_key_parse(SPARE_KEY)


def spare_key_on() -> AbstractContextManager[None]:
    return torch._C._IncludeDispatchKeyGuard(_SPARE_KEY)


def spare_key_off() -> AbstractContextManager[None]:
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_SPARE_KEY))


def past_the_spare_key(keys: Any) -> Any:
    """The keys with which to redispatch a call that reached the spare key with these."""
    return keys & torch._C._dispatch_keyset_full_after(_SPARE_KEY)


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Sees each op that runs inside it, below autograd."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping would import Dynamo, which takes seconds, and it stands aside for any dispatch mode."""
        return False


# Tensors and modules

make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
disabled_torch_function = torch._C._disabled_torch_function_impl
is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
suggest_memory_format = torch._prims_common.suggest_memory_format
pad_packed_sequence = torch._pad_packed_sequence
upsampled_size: Callable[..., Any] = decompositions.upsample_compute_output_size


def copy_sign_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    """Mark `target` as a conjugate or a negative view, if `source` is one."""
    torch._C._set_conj(target, source.is_conj())
    torch._C._set_neg(target, source.is_neg())


def parameter_table(module: nn.Module) -> dict[str, Any]:
    """The dict in which `module` keeps its own parameters. Unlike `setattr`, it takes any tensor."""
    return module._parameters


def buffer_table(module: nn.Module) -> dict[str, Any]:
    return module._buffers


#: The attributes of a module whose entries are read as its attributes.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def is_persistent(module: nn.Module, buffer: str) -> bool:
    return buffer not in module._non_persistent_buffers_set


def gradient_hooks(tensor: torch.Tensor) -> tuple[Any, Any]:
    """The dicts of a tensor's hooks that run before and after its gradient is accumulated. Each may be None."""
    return tensor._backward_hooks, tensor._post_accumulate_grad_hooks


@contextmanager
def contents_replaced(tensor: torch.Tensor, contents: torch.Tensor) -> Iterator[None]:
    """`tensor` keeps its identity, type, attributes and hooks, but has the memory and autograd state of `contents`."""
    hooks = gradient_hooks(tensor)
    torch._C._swap_tensor_impl(tensor, contents)
    try:
        tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks  # assigning them tells autograd
        yield
    finally:
        tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks
        torch._C._swap_tensor_impl(tensor, contents)


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The module that `torch.compile` wrapped, or else `function` itself."""
    return getattr(function, "_orig_mod", function)


# Nested arguments

TreeSpec = _pytree.TreeSpec
tree_flatten = _pytree.tree_flatten
tree_flatten_with_path = _pytree.tree_flatten_with_path
tree_leaves = _pytree.tree_leaves
tree_map_only = _pytree.tree_map_only
tree_path_text = _pytree.keystr

# Autograd

is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
is_in_func_transform = torch._C._are_functorch_transforms_active


def newest_autograd_node() -> int:
    """The number of the node that autograd made last in this thread."""
    return torch._C._autograd._get_sequence_nr() - 1


def running_autograd_node() -> int | None:
    """The number of the node whose backward is running, or None outside a backward pass."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def running_autograd_node_name() -> str | None:
    node = torch._C._current_autograd_node()
    return None if node is None else node.name()


def is_accumulating_a_gradient(caller: FrameType) -> bool:
    """Whether autograd's own C++ is storing a leaf's gradient. `caller`, the innermost Python, rules out a hook."""
    is_the_engine = caller.f_code.co_filename == torch.autograd.graph.__file__
    return is_the_engine and running_autograd_node_name() == "torch::autograd::AccumulateGrad"


def is_in_dual_level() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


# torch.func


def is_mapped(x: torch.Tensor) -> bool:
    """Whether the innermost transform is a `vmap` that maps `x`."""
    functorch = torch._C._functorch
    return functorch.is_batchedtensor(x) and functorch.maybe_get_level(x) == functorch.current_level()


def all_samples(x: torch.Tensor) -> tuple[torch.Tensor, int]:
    """What such a tensor stands for, and the axis that is mapped."""
    return torch._C._functorch.get_unwrapped(x), torch._C._functorch.maybe_get_bdim(x)


def as_mapped(samples: torch.Tensor) -> torch.Tensor:
    """A tensor whose first axis the innermost transform, a `vmap`, maps."""
    return torch._C._functorch._add_batch_dim(samples, 0, torch._C._functorch.current_level())


def old_vmap_replaced(vmap: Callable[..., Any]) -> AbstractContextManager[None]:
    """`is_grads_batched` uses `vmap`, in place of the forerunner of `torch.vmap`."""
    return _replaced(torch._vmap_internals, "_vmap", vmap)


# The stack

#: The files whose frames stand between a call and the mode or the size that answers it.
FORWARDING_FILES = tuple(str(each.__file__) for each in (torch, torch._ops, torch.overrides, _device, sym_node))
SYM_NODE_FILE = sym_node.__file__
#: The code that runs a module, which is its local `self`.
MODULE_CALL = nn.Module._call_impl.__code__

# Settings of the whole process


def views_replayed() -> AbstractContextManager[None]:
    """Autograd spells the gradient of a write to a view with the view's own ops, and not with strides."""
    return torch.autograd.grad_mode._force_original_view_tracking(True)


def reported_as_compiling() -> AbstractContextManager[None]:
    """`torch.compiler.is_compiling()` is true."""
    return _replaced(torch.compiler, "_is_compiling_flag", True)


def causal_masks_undetected() -> AbstractContextManager[None]:
    """`nn.Transformer` takes a mask as causal only where it is told so, and does not look at its elements."""

    def is_declared_causal(mask: torch.Tensor | None, is_causal: bool | None = None, size: int | None = None) -> bool:
        return is_causal is True

    return _replaced(transformer, "_detect_is_causal_mask", is_declared_causal)


#: What `checkpoint` raises through the code that it recomputes, once it has all that it needs.
StopRecomputation = checkpoint._StopRecomputationError

cond_op = torch.ops.higher_order.cond


def cond_replaced(cond: Callable[..., Any]) -> AbstractContextManager[None]:
    """`torch.cond` calls this with its arguments, once it has checked them, where it would compile them."""
    compile_and_call: Callable[..., Any] = higher_order_utils._hop_compile_and_call

    def call(function: Callable[..., Any], args: Any, kwargs: Any = None) -> Any:
        return cond(*args) if function.__name__ == "_cond_op_wrapper" else compile_and_call(function, args, kwargs)

    return _replaced(higher_order_utils, "_hop_compile_and_call", call)


@contextmanager
def onednn_disabled() -> Iterator[None]:
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


# Symbolic numbers. An expression is one of sympy's.

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

#: Asserts a condition on sizes, without branching on it.
check_sizes: Callable[..., None] = torch._check


class SymNodeBase:
    """The private attributes that PyTorch reads of a symbolic number's node, for a node that is not its own."""

    expr = shape_env = _hint = None

    def _graph_repr(self) -> str:
        return repr(self)


@contextmanager
def numbers_initialized_by(initialize: Callable[[Any, Any], None]) -> Iterator[None]:
    """Each new `SymInt` and `SymFloat` is given to this function with its node, which it has to keep as `node`."""
    with _replaced(torch.SymInt, "__init__", initialize), _replaced(torch.SymFloat, "__init__", initialize):
        yield


def expression_of(number: Symbolic) -> Any:
    return number.node.expr


def traced_value(number: Symbolic) -> Any:
    """What a number was when PyTorch traced it, or None if it depends on data."""
    return number.node.hint


def value_range(number: Symbolic) -> Any:
    """The `lower` and `upper` limits of a number."""
    return number.node.shape_env.bound_sympy(number.node.expr)


def symbol_ranges(number: Symbolic) -> Any:
    """Such limits for each symbol that PyTorch traced together with `number`."""
    return number.node.shape_env.var_to_range


def new_sym_int(symbol: Any, example: int) -> torch.SymInt:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return torch.SymInt(sym_node.SymNode(symbol, ShapeEnv(), int, example))


def is_known_true(condition: torch.SymBool | bool) -> bool:
    """Whether a condition holds at every size. Asking adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def evaluate_expression(expression: Any, values: dict[Any, Any]) -> Any:
    """Evaluate with Python's operators. On FX proxies, that records the expression in their graph."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    class Operators(PythonReferenceAnalysis):
        """PyTorch's own class leaves these to sympy."""

        @staticmethod
        def int_truediv(a: Any, b: Any) -> Any:
            return a / b

        @staticmethod
        def trunc_to_int(x: Any, dtype: torch.dtype) -> Any:
            return torch.sym_int(x)

    return sympy_interp(Operators, values, expression)


# torch.export


def guard_texts(exported: Any) -> list[str]:
    """The conditions that a program's inputs met when it was traced, as Python expressions."""
    texts: list[str] = exported._guards_code
    return texts


def was_read_from_a_file(exported: Any) -> bool:
    """Tracing leaves this note on every program, and saving leaves it out."""
    return "inline_constraints" not in exported.graph_module.meta


# torch.compile

Compiler = Callable[[torch.fx.GraphModule], Callable[..., Any]]


def random_state_wrappers() -> tuple[Any, Any]:
    """What AOTAutograd puts around a random op that is recomputed: in the forward graph, and in the backward."""
    from torch._prims import rng_prims

    return rng_prims.run_and_save_rng_state, rng_prims.run_with_rng_state


def aot_backend(compile_forward: Compiler, compile_backward: Compiler) -> Callable[..., Any]:
    """A backend in which AOTAutograd makes a forward and a backward graph of ATen ops, for these to compile."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func

    return aot_autograd(
        fw_compiler=lambda forward, examples: make_boxed_func(compile_forward(forward)),
        bw_compiler=lambda backward, examples: make_boxed_func(compile_backward(backward)),
    )
