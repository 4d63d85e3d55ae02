"""What models ask of their sizes and their tensors' memory, and how they differentiate."""

import numbers

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.frontends.torch.idioms.twins import WIDTH, Net, right, right_or_said


@right
class ResidualAddedInPlace(Net):
    def features(self, x):
        out = self.first(x)
        out += x
        return F.relu(out, inplace=True)


@right
class SlicesWrittenIntoABlank(Net):
    def features(self, x):
        shifted = torch.zeros_like(x)
        shifted[:, 1:] = self.first(x)[:, :-1]
        return shifted


@right
class HeadsMergedThenScaledInPlace(Net):
    def features(self, x):
        batch, length, _ = x.shape
        heads = self.first(x).view(batch, length, 2, 3).transpose(1, 2).sin()
        merged = heads.transpose(1, 2).contiguous().view(batch, length, WIDTH)
        return merged.mul_(0.5)


@right_or_said("T|B|view|copy")
class WriteToAReshapeThatMayCopy(Net):
    def features(self, x):
        z = self.first(x)
        z[:, :4].reshape(-1, WIDTH).mul_(2)
        return z


@right_or_said("T|B|view|copy")
class WriteToAFlattenThatMayCopy(Net):
    def features(self, x):
        z = self.first(x)
        z[:, -4:].flatten(0, 1)[0] = 0
        return z


@right_or_said("T|B|contiguous")
class BranchOnBeingContiguous(Net):
    def features(self, x):
        z = super().features(x)
        return z * (1 if z[:, :4].is_contiguous() else 2)


@right_or_said("T|stride")
class StrideUsedAsALength(Net):
    def features(self, x):
        z = super().features(x)
        return z / z[:, ::2].stride(0)


@right_or_said("T|stride")
class RelativeShiftByStrides(Net):
    """Conformer."""

    def features(self, x):
        z = super().features(x)
        batch, length, _ = z.shape
        return z + z.as_strided((batch, length, 1), (z.stride(0), z.stride(1), 1), storage_offset=2)


@right_or_said("T")
class LengthRoundedToTens(Net):
    def forward(self, x):
        return super().forward(x) * (1 + round(x.shape[1], -1))


@right_or_said("T|type")
class SizeCheckedByItsExactType(Net):
    def forward(self, x):
        length = x.size(1)
        return super().forward(x) / (length if type(length) is int else 1)


@right_or_said("T|type")
class SizeCheckedAgainstNumbers(Net):
    def forward(self, x):
        length = x.size(1)
        return super().forward(x) / (length if isinstance(length, numbers.Integral) else 1)


@right_or_said("T|text")
class SettingLookedUpByTheTextOfASize(Net):
    def forward(self, x):
        return super().forward(x) * {"4": 2.0, "7": 3.0}.get(str(x.shape[1]), 1.0)


@right_or_said("T|text")
class LayerChosenByAFormattedSize(Net):
    """A U-Net's blocks, kept by resolution."""

    def setup(self):
        self.by_length = nn.ModuleDict({"at4": nn.Tanh(), "at7": nn.Sigmoid()})

    def features(self, x):
        key = f"at{x.shape[1]}"
        return self.by_length[key](self.first(x)) if key in self.by_length else self.first(x)


@right
class SizeFormattedOnlyForAnError(Net):
    def features(self, x):
        message = f"Expected {WIDTH} features, but the shape is {tuple(x.shape)}."
        if x.shape[-1] != WIDTH:
            raise ValueError(message)
        return super().features(x)


@right_or_said("T|B")
class ScaleFromNumpy(Net):
    def forward(self, x):
        return super().forward(x) / np.sqrt(np.prod(x.shape[:2]))


@right_or_said("T")
class LengthRoundedToAPowerOfTwo(Net):
    def features(self, x):
        length = x.shape[1]
        padded = F.pad(x, (0, 0, 0, (1 << (length - 1).bit_length()) - length))
        return super().features(x + padded.mean(1, keepdim=True))


@right
class ResultWrittenToOut(Net):
    def features(self, x):
        counts = torch.empty(x.shape[:2], dtype=torch.long)
        torch.sum(x.abs() * 2, -1, out=counts)
        return super().features(x) * counts[..., None]


@right
class ReentrantCheckpoint(Net):
    def features(self, x):
        return checkpoint(lambda z: self.first(z).tanh(), self.first(x), use_reentrant=True)


@right
class CheckpointedBatchNorm(Net):
    """Recomputing it updates the running statistics twice."""

    def setup(self):
        self.norm = nn.BatchNorm1d(WIDTH)

    def features(self, x):
        return checkpoint(lambda z: self.norm(z.mT).mT.tanh(), self.first(x), use_reentrant=False)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


@right
class GradientReversal(Net):
    def features(self, x):
        return Reversal.apply(super().features(x), 0.3)


@right
class GradientPenaltyThroughAGate(Net):
    def forward(self, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(F.glu(self.first(x)).sum(), x, create_graph=True)
        return super().forward(x) + (slope.norm(dim=-1) - 1).square().mean()


@right
class LaplacianByHessian(Net):
    """A physics-informed network."""

    def forward(self, x):
        curvature = torch.func.vmap(torch.func.hessian(lambda point: self.first(point).tanh().sum()))(x[:, 0])
        return super().forward(x) + curvature.diagonal(dim1=1, dim2=2).sum(1).square().mean()


@right
class VelocityByJvp(Net):
    """MeanFlow."""

    def forward(self, x):
        out, slope = torch.func.jvp(self.features, (x,), (torch.ones_like(x),))
        return (self.second(out) - slope.detach()).square().mean()


@right
class EnsembleByVmap(Net):
    def features(self, x):
        weights = torch.stack([self.first.weight, self.second.weight])
        return torch.func.vmap(lambda weight: F.linear(x, weight).tanh())(weights).mean(0)
