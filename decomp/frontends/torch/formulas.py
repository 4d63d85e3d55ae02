"""Recording a call as a formula in our ops, where PyTorch has no one ATen op for it, or no gradient that we can use."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomp.foreign.torch_internals import active_modes, modes_disabled, spare_key_off
from decomp.frontends.torch.recorder import Recorder
from decomp.language.backpropagation import backpropagate
from primitives import Value, reshape
from primitives.ir.builder import current_builder, record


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
        recorder = next(mode for mode in active_modes() if isinstance(mode, Recorder))
        with modes_disabled(), spare_key_off():
            found = self.in_eager(*(recorder.adopt(x).example for x in tensors))
            return recorder.record(self.name, self.of_values, tensors, [each.detach() for each in found])

    def pulled_back(self, wanted: Sequence[bool]) -> "Formula":
        """From the arguments and then the results' gradients, to the gradients of the `wanted` arguments."""
        count = len(wanted)

        def of_values(*values: Value) -> Sequence[Value]:
            # A value of its own for each place keeps the gradients apart where one tensor is passed twice.
            inputs = [record(reshape, [x], x.dtype, x.shape, shape=x.shape) for x in values[:count]]
            nodes = current_builder().nodes
            start = len(nodes)
            seeds = list(zip(self.of_values(*inputs), values[count:]))
            return backpropagate(nodes[start:], seeds, list(compress(inputs, wanted)))

        def in_eager(*tensors: Tensor) -> Sequence[Tensor]:
            is_nested = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
            with torch.enable_grad():
                inputs = [x if x.requires_grad else x.detach().requires_grad_(on) for x, on in zip(tensors, wanted)]
                tracked = [pair for pair in zip(self.in_eager(*inputs), tensors[count:]) if pair[0].requires_grad]
                sources = list(compress(inputs, wanted))
                if not tracked:
                    return list(map(torch.zeros_like, sources))
                results, grads = zip(*tracked)
                return torch.autograd.grad(results, sources, grads, create_graph=is_nested, materialize_grads=True)

        return Formula(f"{self.name}_backward", of_values, in_eager)


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.formula = formula
        ctx.save_for_backward(*tensors)
        return formula.untracked(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        found = iter(ctx.formula.pulled_back(wanted)(*ctx.saved_tensors, *grads))
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)
