"""State that lives in Python: counters, flags, caches and random numbers."""

import functools
import itertools
import logging
import math
import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tests.frontends.torch.idioms.twins import WIDTH, Net, right, right_or_said


@right
class AttentionMapKeptForPlots(Net):
    def features(self, x):
        self.attention = (x @ self.first(x).mT).softmax(-1)
        return self.attention @ x


@right
class FeaturesTappedByHooks(Net):
    def setup(self):
        self.taps = {}
        self.first.register_forward_hook(lambda module, inputs, out: self.taps.update(first=out))

    def forward(self, x):
        return super().forward(x) + self.taps["first"].abs().mean()


@right
class HooksAddedAndRemovedAtEachStep(Net):
    def forward(self, x):
        seen = []
        handle = self.first.register_forward_hook(lambda module, inputs, out: seen.append(out))
        loss = super().forward(x)
        handle.remove()
        return loss + seen[0].square().mean()


@right
class HookInstalledOnFirstUse(Net):
    def setup(self):
        self.is_hooked, self.collected = False, []

    def forward(self, x):
        if not self.is_hooked:
            self.first.register_forward_hook(lambda module, inputs, out: self.collected.append(out))
            self.is_hooked = True
        self.collected.clear()
        return super().forward(x) + sum(each.abs().mean() for each in self.collected)


@right
class AuxiliaryLossesGatheredInAList(Net):
    def setup(self):
        self.auxiliary = []

    def features(self, x):
        z = super().features(x)
        self.auxiliary.append(z.mean().square())
        return z

    def forward(self, x):
        self.auxiliary = []
        return super().forward(x) + sum(self.auxiliary)


@right
class HistoryForLogging(Net):
    def setup(self):
        self.history, self.seen = defaultdict(list), 0

    def forward(self, x):
        loss = super().forward(x)
        self.history["loss"].append(loss.detach())
        self.seen += x.shape[0]
        logging.getLogger(__name__).debug("The batch is %s.", x.shape)
        return loss


@right
class WarningGivenOnce(Net):
    def setup(self):
        self.has_warned = False

    def forward(self, x):
        if not self.has_warned:
            logging.getLogger(__name__).info("No mask was given.")
            self.has_warned = True
        return super().forward(x)


@right
class ConstantMadeOnFirstUse(Net):
    @functools.cached_property
    def frequencies(self):
        return 10 ** -torch.linspace(0, 2, WIDTH)

    def features(self, x):
        return super().features(x + (torch.arange(x.shape[1])[:, None] * self.frequencies).sin())


@right
class ModeSwitchedForOnePass(Net):
    def setup(self):
        self.norm = nn.BatchNorm1d(WIDTH)

    def features(self, x):
        self.eval()
        with torch.no_grad():
            target = self.norm(x.mT)
        self.train()
        return super().features((self.norm(x.mT) + target).mT)


@right
class ProjectionFromASeededGenerator(Net):
    def features(self, x):
        projection = np.random.default_rng(7).normal(size=(WIDTH, WIDTH))
        return super().features(x @ torch.from_numpy(projection))


@right_or_said("iteration")
class WeightThatSwitchesOnLater(Net):
    """A VQGAN's discriminator."""

    def setup(self):
        self.iteration = 0

    def forward(self, x):
        self.iteration += 1
        return super().forward(x) + (1.0 if self.iteration > 2 else 0.0) * self.first.weight.square().sum()


@right_or_said("calls")
class RegulariserEveryThirdStep(Net):
    """StyleGAN2's lazy regularisation."""

    def setup(self):
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) + (self.first.weight.abs().sum() if self.calls % 3 == 0 else 0)


@right_or_said("temperature")
class TemperatureThatAnneals(Net):
    def setup(self):
        self.temperature = 2.0

    def features(self, x):
        self.temperature = max(0.5, self.temperature * 0.9)
        return (self.first(x) / self.temperature).softmax(-1)


@right_or_said("clock|count")
class StepsFromAnIterator(Net):
    def setup(self):
        self.clock = itertools.count(1)

    def forward(self, x):
        return super().forward(x) * math.sqrt(next(self.clock))


@dataclass
class Schedule:
    progress: float = 0.0


@right_or_said("progress")
class ProgressInADataclass(Net):
    def setup(self):
        self.schedule = Schedule()

    def forward(self, x):
        self.schedule.progress += 0.25
        return super().forward(x) * self.schedule.progress


@right_or_said("count")
class CounterInAClosure(Net):
    def setup(self):
        count = 0

        def ramp():
            nonlocal count
            count += 1
            return min(count / 3, 1)

        self.ramp = ramp

    def forward(self, x):
        return super().forward(x) * self.ramp()


GLOBAL_STEP = 0


@right_or_said("GLOBAL_STEP")
class CounterInAGlobal(Net):
    def setup(self):
        global GLOBAL_STEP
        GLOBAL_STEP = 0

    def forward(self, x):
        global GLOBAL_STEP
        GLOBAL_STEP += 1
        return super().forward(x) / GLOBAL_STEP


@right_or_said("updates")
class CounterOnTheClass(Net):
    def setup(self):
        type(self).updates = 0

    def forward(self, x):
        type(self).updates += 1
        return super().forward(x) / self.updates


@right_or_said("is_initialised")
class InitialisedFromTheFirstBatch(Net):
    """Glow's ActNorm."""

    def setup(self):
        self.shift, self.is_initialised = nn.Parameter(torch.zeros(WIDTH)), False

    def features(self, x):
        if not self.is_initialised:
            self.shift.data.copy_(-x.mean((0, 1)))
            self.is_initialised = True
        return super().features(x + self.shift)


@right_or_said("hidden")
class HiddenStateCarriedOver(Net):
    """Truncated backpropagation through time."""

    def setup(self):
        self.hidden = torch.zeros(WIDTH)

    def features(self, x):
        z = super().features(x + self.hidden)
        self.hidden = z.detach().mean((0, 1))
        return z


@right_or_said("memory")
class MemoryOfEarlierSegments(Net):
    """Transformer-XL."""

    def setup(self):
        self.memory = []

    def features(self, x):
        z = super().features(x + sum(self.memory))
        self.memory.append(z.detach().mean((0, 1)))
        return z


@right_or_said("mean")
class RunningMeanInAPlainTensor(Net):
    def setup(self):
        self.mean = torch.zeros(WIDTH)

    def features(self, x):
        self.mean.lerp_(x.mean((0, 1)), 0.3)
        return super().features(x - self.mean)


@right_or_said("visits")
class CountsInANumpyArray(Net):
    def setup(self):
        self.visits = np.ones(WIDTH)

    def features(self, x):
        self.visits[::2] += 1
        return super().features(x / torch.tensor(self.visits))


@right_or_said("baseline")
class BaselineThatStartsAsANumber(Net):
    """REINFORCE."""

    def setup(self):
        self.baseline = 0.0

    def forward(self, x):
        loss = super().forward(x)
        self.baseline = 0.5 * self.baseline + 0.5 * loss.detach()
        return loss * (loss.detach() - self.baseline)


@right_or_said("extra")
class BufferRegisteredOnFirstUse(Net):
    def features(self, x):
        if not hasattr(self, "extra"):
            self.register_buffer("extra", x.mean((0, 1)))
        return super().features(x - self.extra)


@right_or_said("table|longest|T")
class RotaryTableThatGrows(Net):
    def setup(self):
        self.longest, self.table = 0, None

    def features(self, x):
        if x.shape[1] > self.longest:
            self.longest = x.shape[1]
            self.table = (torch.arange(self.longest)[:, None] / torch.arange(1, WIDTH + 1)).cos()
        return super().features(x * self.table[: x.shape[1]])


@functools.lru_cache
def causal_mask(length):
    return torch.ones(length, length).tril()


@right_or_said("size|T")
class MaskCachedByLength(Net):
    def features(self, x):
        return super().features(causal_mask(x.shape[1]) @ x)


@right_or_said("random")
class BranchFromPythonsRandom(Net):
    """Teacher forcing."""

    def features(self, x):
        return super().features(x if random.random() < 0.5 else x.flip(1))


@right_or_said("(?i)numpy|random")
class LayerDropFromNumpy(Net):
    def features(self, x):
        return super().features(x) if np.random.uniform(0, 1) > 0.45 else self.first(x)


@right
class LayerDropFromNumpyAtRateZero(Net):
    def setup(self):
        self.rate = 0.0

    def features(self, x):
        return x if np.random.uniform(0, 1) < self.rate else super().features(x)


@right_or_said("generator")
class NoiseFromAGeneratorOfItsOwn(Net):
    def setup(self):
        self.generator = np.random.default_rng(3)

    def features(self, x):
        return super().features(x + torch.tensor(self.generator.normal(size=WIDTH)))


@right_or_said("order")
class OrderShuffledInPlace(Net):
    """XLNet's permutations."""

    def setup(self):
        self.order, self.shuffler = list(range(WIDTH)), random.Random(0)

    def features(self, x):
        self.shuffler.shuffle(self.order)
        return super().features(x[..., self.order])


@right_or_said("(?i)optimizer|first")
class OptimizerStepInsideForward(Net):
    """Test-time adaptation."""

    def setup(self):
        self.optimizer = torch.optim.SGD(self.first.parameters(), 0.1, momentum=0.9)

    def forward(self, x):
        self.first(x).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return super().forward(x)
