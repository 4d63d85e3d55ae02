"""A trainer's state is always that of a whole step."""

import itertools
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import DecompError, ShapeError, Trainer, optim, with_optimizer
from tests.training.twins import Net, batches, bits, captured, losses_of, train_in_torch


@pytest.fixture(scope="module")
def graph():
    return with_optimizer(captured(Net(dropout=0.25)), optim.AdamW(lr=0.1))


def test_it_gives_the_bits_of_feeding_each_new_value_back_by_hand(graph, backend):
    trainer, run, state = Trainer(graph, backend), decomp.compile(graph, backend), dict(graph.stored)
    before = bits(state)
    for batch in batches(4):
        results = run(*batch, **state)
        state = {name: results[f"{name}.new"] for name in state}
        assert tuple(trainer(*batch)) == (results["loss"],)
    assert bits(trainer.state) == bits(state) and bits(graph.stored) == before


def test_its_state_and_graph_are_copies_that_later_steps_leave_alone(graph, backend):
    trainer, data = Trainer(graph, backend), batches(4)
    losses_of(trainer, data[:2])
    state, then, pickled, expected = trainer.state, trainer.graph, pickle.dumps(trainer), bits(trainer.state)
    later = losses_of(trainer, data[2:])
    assert bits(state) == bits(then.stored) == expected != bits(trainer.state)
    assert losses_of(Trainer(then, backend), data[2:]) == losses_of(pickle.loads(pickled), data[2:]) == later
    with pytest.raises(ValueError, match="read-only"):
        state["layers.4.bias"][0] = 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, labels: dict(x=x, labels=labels + 2), "from labels"),
        (lambda x, labels: dict(x=x, labels=labels + 2, seed=99), "from labels"),
        (lambda x, labels: dict(x=x[1:], labels=labels), "labels"),
        (lambda x, labels: dict(x=x.astype("f"), labels=labels), "has dtype float32"),
        (lambda x, labels: dict(x=x), "No array is given for the input labels"),
        (lambda x, labels: dict(x=x, label=labels), "Did you mean labels"),
    ],
)
def test_a_bad_batch_changes_nothing(graph, backend, spoil, message):
    trainer, twin, (first, second) = Trainer(graph, backend), Trainer(graph, backend), batches(2)
    trainer(*first)
    with pytest.raises(DecompError, match=message):
        trainer(**spoil(*first))
    trainer(*second)
    losses_of(twin, [first, second])
    assert bits(trainer.state) == bits(twin.state)


def counters(count, length):
    """Each step adds 1 to every element of each, and does some slow work that needs none of the new values."""

    def step(**values):
        return {"work": p.reduce_sum(p.sin(values["c0"]))} | {f"{name}.new": x + 1 for name, x in values.items()}

    return decomp.trace(step, **{f"c{number}": f"f32[{length}]" for number in range(count)})


def test_an_interrupt_at_any_moment_leaves_a_whole_step(backend):
    graph = counters(8, 2**21)
    trainer, is_armed = Trainer(graph, backend), False
    trainer(*(np.zeros(2**21, np.float32) for _ in graph.inputs))

    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.linspace(0.001, 0.03, 12):
            with pytest.raises(KeyboardInterrupt):
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in itertools.count():
                    trainer()
            is_armed = False
            assert len({bound(array) for array in trainer.state.values() for bound in (np.min, np.max)}) == 1
    finally:
        signal.signal(signal.SIGALRM, earlier)


def test_an_interrupted_call_does_not_keep_a_value_that_it_was_given(graph, backend):
    class Interrupting:
        def __array__(self, *_, **__):
            raise KeyboardInterrupt

    trainer = Trainer(graph, backend)
    with pytest.raises(KeyboardInterrupt):
        trainer(Interrupting(), [0, 1], seed=99)
    assert trainer.state["seed"] == 0


def test_what_a_handler_raises_as_native_code_returns_does_not_repeat_the_step(monkeypatch):
    trainer = Trainer(counters(1, 1), "native")
    trainer([0])
    executable = trainer._run._native
    run = executable._run_if_alike
    monkeypatch.setattr(executable, "_run_if_alike", lambda *arguments: [][run(*arguments)])
    with pytest.raises(IndexError):
        trainer()
    assert trainer.state["c0"] == 2


def test_calls_from_several_threads_each_take_one_step(backend):
    trainer = Trainer(counters(2, 50_000), backend)
    trainer(*np.zeros((2, 50_000), np.float32))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: trainer(), range(40)))
    assert {*trainer.state["c0"], *trainer.state["c1"]} == {41}


def test_a_carried_value_that_is_given_replaces_the_last_and_is_not_written(backend):
    trainer = Trainer(decomp.trace(lambda x, total: {"total.new": total + x}, x="f32[N]", total="f32[N]"), backend)
    start = np.float32([10, 20])
    assert trainer([1, 2], start) == trainer([1, 2]) == ()
    assert trainer.state["total"].tolist() == [12, 24] and start.tolist() == [10, 20]
    trainer = pickle.loads(pickle.dumps(trainer))
    trainer([1], [5])
    assert trainer.state["total"].tolist() == [6]


def test_a_graph_that_carries_nothing_or_changes_a_type_is_refused():
    with pytest.raises(DecompError, match="with_optimizer"):
        Trainer(decomp.trace(lambda x: x + 1, x="f32[]"))
    with pytest.raises(ShapeError, match=r"x\.new is f32\[2\*N\], so it cannot be fed back"):
        Trainer(decomp.trace(lambda x: {"x.new": p.concat(x, x, axis=0)}, x="f32[N]"))


def test_copying_back_keeps_the_modules_own_tensors_and_gives_pytorchs_values():
    model, twin, data = Net(), Net(), batches(3)
    trainer, parameters = Trainer(with_optimizer(captured(model), optim.Adam(lr=0.1))), list(model.parameters())
    losses_of(trainer, data)
    trainer.copy_to(model)
    trainer(*data[0])
    train_in_torch(twin, [torch.optim.Adam(twin.parameters(), lr=0.1)], data)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert all(a is b and a.requires_grad and a.is_leaf for a, b in zip(parameters, model.parameters()))


def test_copying_to_a_paddle_layer_goes_by_the_programs_names():
    from tests.frontends.paddle.programs import paddle

    layer = paddle.nn.Linear(1, 2, bias_attr=False)
    name = layer.weight.name
    trainer = Trainer(decomp.trace(lambda **x: {f"{name}.new": x[name] + 1}, **{name: "f32[1, 2]"}), "numpy")
    trainer([[1, 2]])
    trainer.copy_to(layer)
    assert layer.weight.tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("other", "message"),
    [(Net(1, width=4), r"\[4, 3\] in the module, but \[5, 3\]"), (Net(1).layers, r"has no layers\.0\.weight")],
)
def test_copying_to_another_module_is_refused_and_changes_nothing(graph, other, message):
    before = {name: tensor.clone() for name, tensor in other.state_dict().items()}
    with pytest.raises(DecompError, match=message):
        Trainer(graph, "numpy").copy_to(other)
    torch.testing.assert_close(dict(other.state_dict()), before, rtol=0, atol=0)
