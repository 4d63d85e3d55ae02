"""State that shows only after many steps or by rare chance, and state that never shows."""

import collections
import functools
import itertools
import random

import numpy as np
import torch
from torch import nn

from tests.frontends.torch.idioms.twins import WIDTH, Net

#: Each idiom that has to be warned of, with what the warning names. The marked line is the one that it gives.
ALARMING = []
HARMLESS = []


def alarming(thing):
    return lambda kind: ALARMING.append((kind, thing)) or kind


def harmless(kind):
    HARMLESS.append(kind)
    return kind


class Counting(Net):
    """The loss doubles at the steps that are special."""

    def setup(self):
        self.steps = 0

    def forward(self, x):
        self.steps += 1  # here
        return super().forward(x) * (2 if self.is_special(self.steps) else 1)


def counting(name, is_special):
    return type(name, (Counting,), {"is_special": staticmethod(is_special)})


for name, rule in {
    "AfterAThreshold": lambda step: step > 50_000,
    "EveryHundredth": lambda step: step % 100 == 0,
    "EveryTenThousandth": lambda step: (step + 1) % 10_007 == 0,
    "InAWindow": lambda step: 30_000 <= step < 30_010,
    "AtMilestones": lambda step: step in {4_500, 9_000},
    "LateAndPeriodic": lambda step: step > 5_000 and not step % 77,
    "ByShareOfTheRun": lambda step: 0.5 < step / 80_000 < 0.6,
    "InOddEpochs": lambda step: step // 391 % 2,
    "ThroughNumpy": lambda step: np.log10(step) > 4,
}.items():
    alarming("self.steps")(counting(name, rule))

harmless(counting("WarmUpOfNoSteps", lambda step: step < 0))


@harmless
class LoggedEveryHundredthStep(Net):
    def setup(self):
        self.steps, self.log, self.counts = 0, [], collections.Counter()

    def forward(self, x):
        loss = super().forward(x)
        self.steps += 1
        self.counts["batches"] += 1
        if self.steps % 100 == 0:
            self.log.append(loss.item())
        return loss


@alarming("self.age")
class CounterInAPlainTensor(Net):
    def setup(self):
        self.age = torch.tensor(0)

    def forward(self, x):
        self.age += 1  # here
        return super().forward(x) * (1 + (self.age > 500))


@alarming("self.clock")
class CounterInAnIterator(Net):
    def setup(self):
        self.clock = itertools.count()

    def forward(self, x):
        return super().forward(x) * (2 if next(self.clock) % 250 == 249 else 1)  # here


@alarming("self.start")
class BufferCopiedOnce(Net):
    start = None

    def setup(self):
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        if self.start is None:
            self.start = self.level.clone()  # here
        self.level += 1
        return super().forward(x) * (self.level - self.start)


@alarming("self.noise")
class DecayThatStartsAboveItsCap(Net):
    def setup(self):
        self.noise = 5.0

    def forward(self, x):
        self.noise *= 0.999  # here
        return super().forward(x) * min(self.noise, 1.0)


@alarming("self.bank")
class BankUsedOnceItIsFull(Net):
    def setup(self):
        self.bank = collections.deque(maxlen=64)

    def features(self, x):
        self.bank.append(x.mean((0, 1)))  # here
        return super().features(x - sum(self.bank) if len(self.bank) == 64 else x)


class Progress:
    __slots__ = ("done",)


@alarming("self.progress.done")
class CounterInASlot(Net):
    def setup(self):
        self.progress = Progress()
        self.progress.done = 0

    def forward(self, x):
        self.progress.done += 1  # here
        return super().forward(x) / self.progress.done


@alarming("self.length")
class LengthKeptFromTheFirstBatch(Net):
    length = None

    def forward(self, x):
        self.length = self.length or x.shape[1]  # here
        return super().forward(x) / self.length


@alarming("self.folded")
class WeightsFoldedOnce(Net):
    folded = None

    def features(self, x):
        if self.folded is None:
            self.folded = self.first.weight.detach() * 2  # here
        return super().features(x @ self.folded)


@alarming("cache of")
class WeightsFoldedInACache(Net):
    def setup(self):
        self.folded = functools.cache(lambda: self.first.weight.detach() * 2)

    def features(self, x):
        return super().features(x @ self.folded())  # here


@harmless
class TableThatGrowsWithTheLength(Net):
    def setup(self):
        self.table = torch.zeros(0, 1)

    def features(self, x):
        if x.shape[1] > len(self.table):
            self.table = torch.arange(x.shape[1])[:, None].cos()
        return super().features(x * self.table[: x.shape[1]])


@alarming("hooks of")
class HookAddedAtEachStep(Net):
    def setup(self):
        self.first.weight.register_hook(lambda grad: grad)

    def forward(self, x):
        self.first.weight.register_hook(lambda grad: grad / 2)  # here
        return super().forward(x)


@alarming("hooks of")
class FirstHookAddedAtEachStep(Net):
    def forward(self, x):
        self.first.weight.register_hook(lambda grad: grad / 2)  # here
        return super().forward(x)


class Rare(Net):
    """The loss doubles when a draw says so."""

    def setup(self):
        self.pcg, self.legacy = np.random.default_rng(0), np.random.RandomState(0)

    def forward(self, x):
        return super().forward(x) * (2 if self.is_drawn() else 1)


@alarming("Python's random")
class RareInPython(Rare):
    def is_drawn(self):
        return random.random() < 0.001  # here


@alarming("NumPy's random")
class RareInNumpy(Rare):
    def is_drawn(self):
        return np.random.rand() > 0.999  # here


@alarming("self.pcg")
class RareInAGenerator(Rare):
    def is_drawn(self):
        return self.pcg.integers(1000) == 0  # here


@harmless
class NeverDrawn(Rare):
    def is_drawn(self):
        return random.uniform(0, 1) < 0 or not self.pcg.random() > 0 or self.legacy.rand() >= 1


@alarming("another loss")
class NoiseFromAFreshGenerator(Net):
    def forward(self, x):  # here
        return super().forward(x + torch.tensor(np.random.default_rng().normal(size=WIDTH)))


@alarming("another loss")
class BranchOnBeingTraced(Net):
    def forward(self, x):  # here
        return super().forward(x) * (2 if torch.compiler.is_compiling() else 1)


@alarming("another loss")
class BranchOnBeingTracedBesideDropout(Net):
    def forward(self, x):  # here
        return super().forward(nn.functional.dropout(x)) * (2 if torch.compiler.is_compiling() else 1)


@alarming("seeds PyTorch's generator")
class SameNoiseAtEveryStep(Net):
    def features(self, x):
        torch.manual_seed(3)  # here
        return super().features(x @ torch.randn(WIDTH, WIDTH))


@harmless
class NoiseFromATorchGenerator(Net):
    def setup(self):
        self.generator, self.calls = torch.Generator(), 0

    def features(self, x):
        self.calls += 1
        return super().features(nn.functional.dropout(x) + torch.randn(WIDTH, generator=self.generator))


@alarming("self.head.*shares memory")
class ViewOfAWeightTakenOnce(Net):
    def setup(self):
        self.head = self.first.weight.data[0]

    def features(self, x):
        return super().features(x) * self.head  # here


@alarming("whole, which shares its memory")
class BufferWrittenUnderAnother(Net):
    def setup(self):
        self.register_buffer("whole", torch.zeros(2, WIDTH))
        self.register_buffer("row", self.whole[1])

    def features(self, x):
        self.whole += 1  # here
        return super().features(x + self.row)


@alarming("first.weight, second.weight, which shares")
class WeightsTiedThroughData(Net):
    def setup(self):
        self.second.weight.data = self.first.weight.data.T

    def forward(self, x):  # here
        return super().forward(x)


@alarming("self.node")
class HookOnTheNodeOfAParameter(Net):
    def setup(self):
        self.node = torch.autograd.graph.get_gradient_edge(self.first.weight).node
        self.node.register_prehook(lambda grads: (2 * grads[0],))

    def forward(self, x):  # here
        return super().forward(x)


@alarming("registers scale")
class ParameterMadeOnFirstUse(Net):
    def features(self, x):
        if not hasattr(self, "scale"):
            self.scale = nn.Parameter(torch.ones(WIDTH))  # here
        return super().features(x) * self.scale


@alarming("queue another shape")
class QueueThatGrows(Net):
    def setup(self):
        self.register_buffer("queue", torch.zeros(1, WIDTH))

    def features(self, x):
        self.queue = torch.cat([self.queue, x[0]])  # here
        return super().features(x + self.queue.mean(0))
