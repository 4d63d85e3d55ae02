"""Recording a call as a formula in our ops, where PyTorch has no one ATen op for it, or no gradient that we can use."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomp.foreign.torch_internals import modes_disabled, spare_key_off
from decomp.frontends.torch.recorder import active_recorder
from decomp.language.backpropagation import pull_back_function
from primitives import Value


class Formula(NamedTuple):
    """One function of tensors, twice. Autograd takes its gradient, of any order, from our ops."""

    name: str
    of_values: Callable[..., Sequence[Value]]
    #: It runs on the example.
    in_eager: Callable[..., Sequence[Tensor]]

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            results: tuple[Tensor, ...] = _Tracked.apply(self, *tensors)  # type: ignore[no-untyped-call]
            return results
        return self.untracked(*tensors)

    def untracked(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """The call as it is made below autograd."""
        recorder = active_recorder()
        assert recorder is not None
        with modes_disabled(), spare_key_off():
            found = self.in_eager(*(recorder.adopt(x).example for x in tensors))
            return recorder.record(self.name, self.of_values, tensors, [each.detach() for each in found])

    def pulled_back(self, wanted: Sequence[int], seeded: Sequence[int], undefined: set[int]) -> "Formula":
        """From the arguments and the gradients of the `seeded` results, to the gradients of the `wanted` arguments.

        Where PyTorch gives an argument no gradient, that is zeros, and `undefined` gains the argument's position.
        """
        count = len(seeded)

        def of_values(*values: Value) -> Sequence[Value]:
            return pull_back_function(self.of_values, values[:-count], dict(zip(seeded, values[-count:])), wanted)

        def in_eager(*tensors: Tensor) -> Sequence[Tensor]:
            is_nested = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
            inputs = [
                x if x.requires_grad else x.detach().requires_grad_(at in wanted)
                for at, x in enumerate(tensors[:-count])
            ]
            with torch.enable_grad():
                results = self.in_eager(*inputs)
            pairs = [(results[at], grad) for at, grad in zip(seeded, tensors[-count:]) if results[at].requires_grad]
            outputs, grads = [output for output, _ in pairs], [grad for _, grad in pairs]
            sources = [inputs[at] for at in wanted]
            found = torch.autograd.grad(outputs, sources, grads, create_graph=is_nested, allow_unused=True)
            undefined.update(at for at, grad in zip(wanted, found) if grad is None)
            return [torch.zeros_like(x) if grad is None else grad for x, grad in zip(sources, found)]

        return Formula(f"{self.name}_backward", of_values, in_eager)


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.formula = formula
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return formula.untracked(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs, undefined = ctx.saved_tensors, set[int]()
        wanted = list(compress(range(len(inputs)), ctx.needs_input_grad[1:]))
        seeds = {at: grad for at, grad in enumerate(grads) if grad is not None}
        results = ctx.formula.pulled_back(wanted, list(seeds), undefined)(*inputs, *seeds.values()) if seeds else ()
        # PyTorch leaves out some gradients if a tensor is empty. We follow it only where one is empty at every size.
        left_out = undefined if any(map(_is_empty, inputs)) else ()
        found = {at: grad for at, grad in zip(wanted, results) if at not in left_out}
        return None, *map(found.get, range(len(inputs)))


def _is_empty(x: Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in x.shape)
