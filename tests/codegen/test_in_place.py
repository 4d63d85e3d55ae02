"""Updates in place give what a pure run gives, however they read one another's old values."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import optim
from decomp.codegen.loops.in_place import schedule
from decomp.codegen.loops.preparing import prepare
from decomp.codegen.loops.staging import Staging
from decomp.demo import training_step
from decomp.language.steps import carried_inputs
from primitives.arrays import flip
from tests.sweeps import seeds

N = 192
#: Each is exact on small whole numbers.
MOVES = [
    lambda a, b: a,
    lambda a, b: a + 1,
    lambda a, b: a - b,
    lambda a, b: p.where(a < b, a, b + 2),
    lambda a, b: a.T,
    lambda a, b: flip(a, 1) + b,
    lambda a, b: a - b[0],
    lambda a, b: a - b[1, 2],
    lambda a, b: a - p.reduce_max(b, 1)[:, None],
    lambda a, b: p.concat(a[1:], b[:1], axis=0),
    lambda a, b: p.pad(a[:, 1:], (0, 0), (0, 1)),
    lambda a, b: (a.reshape(-1) + 3).reshape(N, N),
    lambda a, b: a.reshape(4, -1).T.reshape(N, N) - b,
    lambda a, b: (a < 0).astype("f32") @ (b < 0).astype("f32"),
    lambda a, b: p.gather(a, (b < 0).astype("i64"), 0),
]


@pytest.mark.parametrize("seed", seeds(5, 200))
def test_random_updates_match_the_numpy_executor(seed):
    random = np.random.default_rng(seed)

    def step(**state):
        values = list(state.values())
        for move in random.choice(MOVES, 9):
            values.append(move(*(values[at] for at in random.integers(len(values), size=2))))
        results = [values[at] for at in random.integers(len(values), size=len(state) + 1)]
        return dict(zip(["out", *(f"{name}.new" for name in state)], results))

    graph = decomp.trace(step, **dict.fromkeys("abcde", f"f32[{N}, {N}]"))
    start = random.integers(-9, 9, (5, N, N)).astype(np.float32)
    native, reference = decomp.Trainer(graph, "native", threads=2), decomp.Trainer(graph, "numpy")
    for arguments in (start, ()):
        np.testing.assert_array_equal(native(*arguments), reference(*arguments))
        np.testing.assert_equal(dict(native.state), dict(reference.state))


@pytest.mark.parametrize(
    "optimizer", [optim.AdamW(amsgrad=True), optim.SGD(momentum=0.9, weight_decay=0.1), optim.RMSprop(centered=True)]
)
def test_an_optimizer_updates_each_weight_and_its_state_in_one_pass_with_no_copy(optimizer):
    graph = decomp.with_optimizer(training_step(), optimizer, clip_norm=1)
    staging = Staging(prepare(decomp.decompose(graph)), carried_inputs(graph))
    steps, first_update, overwritten = schedule(staging)
    tensors = {buffer for buffer in staging.updates if buffer.shape not in [(), (1,)]}
    assert tensors <= overwritten.keys()
    assert sum(not tensors.isdisjoint(step.written) for step in steps[first_update:]) == 4
