"""What models do with their parameters and buffers."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from tests.frontends.torch.idioms.twins import WIDTH, Net, right, right_or_said


@right
class GradientClampedByAHook(Net):
    def setup(self):
        for parameter in self.parameters():
            parameter.register_hook(lambda grad: grad.clamp(-0.01, 0.01))


@right
class GradientScaledAfterItIsAccumulated(Net):
    def setup(self):
        def halve(parameter):
            parameter.grad.mul_(0.5)

        self.second.weight.register_post_accumulate_grad_hook(halve)


@right
class HookThatReadsItsParameter(Net):
    def setup(self):
        weight = self.first.weight
        weight.register_hook(lambda grad: grad + 0.1 * weight.detach().sign())


@right
class FullBackwardHookOnALayer(Net):
    def setup(self):
        self.second.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 0.25,))


@right
class MultiplierTaggedOnParameters(Net):
    def setup(self):
        self.first.weight.lr_mult = 3.0

    def features(self, x):
        return F.linear(x, self.first.weight * getattr(self.first.weight, "lr_mult", 1.0), self.first.bias)


@right
class PenaltyOnlyOnRealParameters(Net):
    def forward(self, x):
        tensors = [self.first.weight, self.second.weight, x]
        return super().forward(x) + sum(each.abs().mean() for each in tensors if isinstance(each, nn.Parameter))


class Gain(nn.Parameter):
    pass


@right
class PenaltyByTheTypeOfAParameter(Net):
    def setup(self):
        self.gain = Gain(torch.full((WIDTH,), 1.5))

    def forward(self, x):
        gains = [each for each in self.parameters() if type(each) is Gain]
        return super().forward(x * self.gain) + sum((each - 1).square().sum() for each in gains)


@right
class DecayForParametersInASet(Net):
    def setup(self):
        self.decayed = {self.first.weight, self.second.weight}

    def forward(self, x):
        return super().forward(x) + sum(each.square().sum() for each in self.parameters() if each in self.decayed)


@right
class AnchorsInADictByParameter(Net):
    """Elastic weight consolidation."""

    def setup(self):
        self.anchors = {each: each.detach() + 0.3 for each in self.parameters()}

    def forward(self, x):
        return super().forward(x) + sum((each - self.anchors[each]).square().sum() for each in self.parameters())


@right
class ParametersToldApartById(Net):
    def setup(self):
        self.skipped = {id(self.first.bias), id(self.second.bias)}

    def forward(self, x):
        return super().forward(x) + sum(each.abs().sum() for each in self.parameters() if id(each) not in self.skipped)


@right
class PrunedWeight(Net):
    def setup(self):
        prune.l1_unstructured(self.first, "weight", amount=0.4)


@right
class WeightNormAsAParametrization(Net):
    def setup(self):
        parametrizations.weight_norm(self.first)


@right
class SpectralNormAsAParametrization(Net):
    def setup(self):
        parametrizations.spectral_norm(self.first)


@right
class SpectralNormAsAHook(Net):
    def setup(self):
        nn.utils.spectral_norm(self.first)


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


@right
class CachedParametrization(Net):
    def setup(self):
        parametrize.register_parametrization(self.first, "weight", Symmetric())

    def features(self, x):
        with parametrize.cached():
            return self.first(self.first(x).tanh())


@right
class WeightTiedByAssignment(Net):
    def setup(self):
        self.second.weight = self.first.weight


@right
class WeightsClippedThroughData(Net):
    """A Wasserstein critic."""

    def features(self, x):
        for parameter in self.first.parameters():
            parameter.data.clamp_(-0.2, 0.2)
        return super().features(x)


@right
class MaskAppliedToWeightData(Net):
    """PixelCNN's masked layers."""

    def setup(self):
        self.register_buffer("mask", torch.ones(WIDTH, WIDTH).tril())

    def features(self, x):
        self.first.weight.data *= self.mask
        return super().features(x)


@right
class PrototypesRenormalised(Net):
    """SwAV."""

    def features(self, x):
        with torch.no_grad():
            self.second.weight.copy_(F.normalize(self.second.weight.data.clone(), dim=1))
        return super().features(x)


@right
class MaxNormByAssigningData(Net):
    """EEGNet's constrained layers."""

    def features(self, x):
        self.first.weight.data = torch.renorm(self.first.weight.data, p=2, dim=0, maxnorm=0.4)
        return super().features(x)


@right
class LogitScaleClamped(Net):
    """CLIP."""

    def setup(self):
        self.logit_scale = nn.Parameter(torch.tensor(0.9))

    def features(self, x):
        with torch.no_grad():
            self.logit_scale.clamp_(0, 0.5)
        return super().features(x) * self.logit_scale.exp()


@right
class MomentumEncoder(Net):
    """MoCo."""

    def setup(self):
        self.key = copy.deepcopy(self.first).requires_grad_(False)

    def forward(self, x):
        for query, key in zip(self.first.parameters(), self.key.parameters()):
            key.data = key.data * 0.9 + query.data * 0.1
        return super().forward(x) + (self.first(x) - self.key(x.flip(1))).square().mean()


@right
class TeacherUpdatedByForeach(Net):
    """DINOv2."""

    def setup(self):
        self.teacher = nn.Linear(WIDTH, WIDTH).requires_grad_(False)

    def forward(self, x):
        with torch.no_grad():
            torch._foreach_mul_(list(self.teacher.parameters()), 0.8)
            torch._foreach_add_(list(self.teacher.parameters()), list(self.first.parameters()), alpha=0.2)
        return super().forward(x) + F.mse_loss(self.first(x), self.teacher(x))


@right
class CodebookAsAMovingAverage(Net):
    """VQ-VAE, which makes a new parameter at each step."""

    def setup(self):
        self.codes = nn.Parameter(torch.randn(4, WIDTH), requires_grad=False)

    def features(self, x):
        z = super().features(x)
        flat = z.reshape(-1, WIDTH)
        chosen = F.one_hot((flat[:, None] - self.codes).square().sum(-1).argmin(1), 4).to(z.dtype)
        quantised = (chosen @ self.codes).view_as(z)
        means = chosen.T @ flat.detach() / (chosen.sum(0)[:, None] + 1)
        self.codes = nn.Parameter(0.9 * self.codes + 0.1 * means, requires_grad=False)
        return z + (quantised - z).detach()


@right
class CentreReassignedAsABuffer(Net):
    """DINO."""

    def setup(self):
        self.register_buffer("centre", torch.zeros(WIDTH))

    def features(self, x):
        z = super().features(x)
        centred = z - self.centre
        self.centre = 0.9 * self.centre + 0.1 * z.detach().mean((0, 1))
        return centred


@right
class StepCountInABuffer(Net):
    def setup(self):
        self.register_buffer("steps", torch.zeros((), dtype=torch.long), persistent=False)

    def forward(self, x):
        self.steps += 1
        return super().forward(x) * (self.steps / 3).clamp(max=1)


@right
class ObserverWithRunningExtremes(Net):
    def setup(self):
        self.register_buffer("largest", torch.tensor(0.1))

    def features(self, x):
        z = super().features(x)
        self.largest.copy_(torch.maximum(self.largest, z.detach().abs().max()))
        return z / self.largest


@right
class FrozenBatchNorm(Net):
    def setup(self):
        self.norm = nn.BatchNorm1d(WIDTH)

    def features(self, x):
        self.norm.eval()
        return self.norm(super().features(x).mT).mT


@right
class LayerFrozenForOnePass(Net):
    """A GAN's generator step."""

    def forward(self, x):
        self.second.requires_grad_(False)
        fooled = self.second(self.features(x)).mean()
        self.second.requires_grad_(True)
        return fooled + self.second(x).square().mean()


@right
class WeightsInAPlainList(Net):
    def setup(self):
        self.flat_weights = [self.first.weight, self.first.bias]

    def features(self, x):
        return F.linear(x, *self.flat_weights).tanh() + self.first(x)


@right
class AdapterAddedByAForwardHook(Net):
    def setup(self):
        self.down, self.up = nn.Linear(WIDTH, 2), nn.Linear(2, WIDTH)
        self.first.requires_grad_(False)
        self.first.register_forward_hook(lambda module, inputs, out: out + self.up(self.down(inputs[0])))


@right
class InnerLoopByFunctionalCall(Net):
    """MAML."""

    def features(self, x):
        weights = dict(self.first.named_parameters())
        grads = torch.autograd.grad(self.first(x).square().mean(), list(weights.values()), create_graph=True)
        adapted = {name: weight - 0.1 * grad for (name, weight), grad in zip(weights.items(), grads)}
        return torch.func.functional_call(self.first, adapted, (x,))


@right
class PenaltyOnTheStateDict(Net):
    def forward(self, x):
        return super().forward(x) * (1 + self.first.state_dict()["weight"].abs().mean())


@right
class ParametersAsOneVector(Net):
    def forward(self, x):
        return super().forward(x) + nn.utils.parameters_to_vector(self.parameters()).norm()


@right
class LeavesAndDevicesAskedAbout(Net):
    def forward(self, x):
        like = next(self.parameters())
        leaves = sum(each.is_leaf and each.requires_grad for each in self.parameters())
        return super().forward(x.to(like.device, like.dtype)) / leaves


@right
class ScriptedLayers(Net):
    def setup(self):
        self.scripted = torch.jit.script(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()))

    def features(self, x):
        return super().features(x + self.scripted(self.first.weight).mean(0))


@right
class WeightsAssignedByAHook(Net):
    """An optimizer in the backward pass."""

    def setup(self):
        def descend(parameter):
            parameter.data = parameter.data - 0.05 * parameter.grad

        self.first.weight.register_post_accumulate_grad_hook(descend)


@right
class BufferWrappedAsAParameter(Net):
    def setup(self):
        self.register_buffer("level", torch.ones(WIDTH))

    def features(self, x):
        self.level += 1
        return super().features(x * nn.Parameter(self.level, requires_grad=False))


@right_or_said("hidden|weight")
class LayerHiddenFromRegistration(Net):
    """A list keeps a layer out of `parameters()`, but someone else may train it."""

    def setup(self):
        self.hidden = [nn.Linear(WIDTH, WIDTH)]

    def features(self, x):
        with torch.no_grad():
            self.hidden[0].weight.mul_(0.9)
        return self.hidden[0](super().features(x))


@right_or_said("last")
class LossThatReadsTheLastGradient(Net):
    def setup(self):
        self.last = 0.0

        def remember(grad):
            self.last = grad.norm().detach()

        self.first.weight.register_hook(remember)

    def forward(self, x):
        return super().forward(x) * (1 + self.last)


@right
class WeightsCutFromTheColumnsOfOneMatrix(Net):
    def setup(self):
        self.first.weight, self.second.weight = map(nn.Parameter, torch.randn(WIDTH, 2 * WIDTH).chunk(2, dim=1))


@right
class ParameterListedInANewTensor(Net):
    def setup(self):
        self.gain = nn.Parameter(torch.tensor(0.5))

    def features(self, x):
        return self.gain * self.first(x) * torch.tensor([self.gain, x.mean(), 1, 2.0, True, x.shape[1]])
