"""One call of the user's function or module, traced or plain, on the user's own parameters and buffers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from decomp.foreign.torch_arrays import packed
from decomp.foreign.torch_internals import buffer_table, gradient_hooks, parameter_table
from decomp.frontends.torch.arguments import Arguments, example_of
from decomp.frontends.torch.finishing import LOSS
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.state.lending import RecordLentTensors, can_be_lent, lent
from decomp.frontends.torch.state.snapshot import Snapshot
from decomp.frontends.torch.tensor import TracedTensor
from decomp.frontends.torch.tracing import Input
from decomp.frontends.torch.trees import entries_of, kept_results, name_results
from shape_infer import DecompError, ShapeError

#: A larger tensor is taken for data, and is not copied for a plain run unless a trace saw it written.
_LARGEST_COPIED = 1 << 24


@dataclass(frozen=True)
class Stored:
    """A parameter or a buffer."""

    name: str
    is_parameter: bool
    requires_grad: bool
    #: The dict in which its module keeps it, and its key there.
    table: dict[str, Any]
    key: str

    @property
    def current(self) -> Any:
        return self.table[self.key] if self.key in self.table else None  # noqa: SIM401  (TorchScript's has no `get`)


def stored_in(module: nn.Module) -> list[Stored]:
    """The parameters and then the buffers. Tied ones count once."""
    found = []
    for named, table_of in ((module.named_parameters(), parameter_table), (module.named_buffers(), buffer_table)):
        for name, tensor in named:
            path, _, key = name.rpartition(".")
            table = table_of(module.get_submodule(path))
            found.append(Stored(name, table_of is parameter_table, tensor.requires_grad, table, key))
    return found


class UserCall:
    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: Any, dynamic: Any, kept: Sequence[str], *, backward: bool
    ) -> None:
        owner = getattr(fn, "__self__", fn)
        self.fn, self.kept, self.backward = fn, kept, backward
        self.module = owner if isinstance(owner, nn.Module) else nn.Module()
        self.stored = stored_in(self.module)
        self.arguments = Arguments(fn, args, kwargs, dynamic, {each.name for each in self.stored})
        inputs = self.arguments.inputs
        is_function = self.module is not owner
        if backward and is_function and not any(each.requires_grad for each in inputs):
            inputs = [each._replace(requires_grad=packed(each.example).is_floating_point()) for each in inputs]
        self.inputs = [*inputs, *map(_input_for, self.stored)]
        self._trained_arguments = [each.name for each in inputs if each.requires_grad and is_function]
        #: The user may switch these before the graph is verified.
        self._modes = [(submodule, submodule.training) for submodule in self.module.modules()]
        #: The tensors, other than its inputs, that a trace saw the call write to or differentiate for, by their ids.
        self.at_risk: dict[int, Tensor] = {}
        #: While the call is isolated, the parameters and buffers that it starts from, and all that is lent.
        self.originals: dict[str, Tensor] = {}
        self._lent_ids: set[int] = set()
        #: Whether, in the last trace, code of the user's own had a say in a gradient.
        self.has_custom_gradient = False

    def snapshot(self) -> Snapshot:
        owner = getattr(self.fn, "__self__", self.fn)
        return Snapshot([("self", owner), ("self", self.fn), *self.arguments.others().items()])

    @contextmanager
    def isolated(self, snapshot: Snapshot | None = None, *, is_traced: bool) -> Iterator[None]:
        """Undo afterwards all that the runs inside do. Between them, Python's state carries over as in training."""
        snapshot = snapshot or self.snapshot()
        self.originals = {each.name: each.current for each in self.stored}
        stored = {id(tensor): tensor for tensor in self.originals.values()}
        found = {key: tensor for key, (_, tensor) in snapshot.tensors.items()} | self.at_risk
        others = {key: tensor for key, tensor in found.items() if key not in stored and can_be_lent(tensor)}
        grads = [(tensor, tensor.grad) for tensor in others.values() if tensor.is_leaf and tensor.grad is not None]
        tensors = stored | others | {id(grad): grad for _, grad in grads}
        self._lent_ids = set(tensors)

        def is_copied(tensor: Tensor) -> bool:
            """A trace writes to no memory, and a plain run is given its own for what is stored."""
            may_be_written = tensor.numel() <= _LARGEST_COPIED or id(tensor) in self.at_risk
            return may_be_written and not is_traced and id(tensor) not in stored

        with (
            torch.inference_mode(False),
            torch.random.fork_rng(devices=[]),
            snapshot.restored_afterwards(),
            lent(tensors.values(), is_copied, snapshot.modules),
        ):
            for tensor, grad in grads:
                tensor.grad = grad
            for submodule, training in self._modes:
                submodule.training = training
            for each in self.stored:
                each.current.requires_grad_(each.requires_grad)
            yield

    def run(self, tensors: list[Tensor], recorder: Recorder | None) -> dict[str, Any]:
        """The results, in a training step with a `.new` for every parameter and buffer. It has to be isolated."""
        inputs = {each.name: tensor for each, tensor in zip(self.inputs, tensors)}
        if recorder is None:
            self._start_from(inputs)
            return self._step(inputs)
        for name, original in self.originals.items():
            recorder.adopted[id(original)] = original, inputs[name]  # type: ignore[assignment]
        with RecordLentTensors(recorder, self._lent_ids).active() as calls:
            results = self._step(inputs)
        is_hooked = any(any(gradient_hooks(original)) for original in self.originals.values())
        self.has_custom_gradient = is_hooked or calls.saw_a_custom_gradient
        return results

    def put_stored_back(self) -> None:
        for each in self.stored:
            each.table[each.key] = self.originals[each.name]

    def _start_from(self, inputs: dict[str, Tensor]) -> None:
        self.put_stored_back()
        for name, original in self.originals.items():
            if not original.is_leaf:
                original.detach_()
            original.grad = None
            original.data = inputs[name]
            torch.autograd.graph.increment_version(original)  # as an optimizer does, for a cache that watches it

    def _step(self, inputs: dict[str, Tensor]) -> dict[str, Any]:
        args, kwargs = self.arguments.holding(iter(inputs.values()))
        result = self.fn(*args, **kwargs)
        kept = kept_results(result, [name for name in self.kept if name != LOSS or not self.backward])
        if not self.backward:
            return name_results(result)
        loss = loss_in(result)
        if loss.requires_grad:
            loss.backward()
        trained = {name: inputs[name] for name in self._trained_arguments}
        parameters = [each for each in self.stored if each.is_parameter and each.current is not None]
        trained |= {each.name: each.current for each in parameters if each.requires_grad or _has_grad(each.current)}
        buffers = [each for each in self.stored if not each.is_parameter]
        step = name_results(
            {LOSS: loss.reshape(())}
            | {f"{name}.grad": _gradient(tensor) for name, tensor in trained.items()}
            | {f"{each.name}.new": each.current for each in (*buffers, *parameters)}
        )
        if clashes := [name for name in kept if name in step]:
            raise DecompError(f"outputs names {clashes[0]}, which is already the name of an output of the step.")
        return step | kept


def _input_for(stored: Stored) -> Input:
    example = example_of(stored.name, stored.current, needs_elements=True)
    if not can_be_lent(stored.current):
        raise DecompError(f"{stored.name} is a {type(stored.current).__name__}, and not an ordinary tensor.")
    is_trained = stored.is_parameter and stored.requires_grad
    shape = tuple(example.shape)
    return Input(stored.name, example, shape, stored=True, frozen=not is_trained, is_shared=stored.is_parameter)


def _has_grad(tensor: Tensor) -> bool:
    return tensor.is_leaf and tensor.grad is not None


def _gradient(tensor: Any) -> Any:
    if not _has_grad(tensor):
        return torch.zeros_like(tensor)
    return tensor.grad.to_dense() if tensor.grad.is_sparse else tensor.grad


def loss_in(result: Any) -> Tensor:
    entries = entries_of(result)
    loss = entries.get(LOSS) if entries else result
    shape = loss.sizes if isinstance(loss, TracedTensor) else getattr(loss, "shape", ())
    if isinstance(loss, Tensor) and loss.is_floating_point() and all(size == 1 for size in shape):
        return loss
    found = f"{loss.dtype}{list(loss.shape)}" if isinstance(loss, Tensor) else type(result).__name__
    if entries and loss is None:
        names = ", ".join(str(name) for name, entry in entries.items() if entry is not None)
        found += f", with no loss among its entries ({names}). Some models compute one only when given labels"
    raise ShapeError(f"With backward=True the result should be a floating scalar loss, but is {found}.")
