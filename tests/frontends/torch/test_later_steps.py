"""Capture warns of what would change a later step, and only of that; and it leaves no trace of itself."""

import contextlib
import dataclasses
import linecache
import pickle
import random
import re
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import decomp
from tests.frontends.torch.idioms import later, parameters, state
from tests.frontends.torch.idioms.twins import WIDTH, Net, batches, build, in_float64


def capture(module):
    return decomp.from_torch(module, batches()[:1], [{0: "B", 1: "T"}], backward=True)


@pytest.mark.parametrize(("kind", "thing"), later.ALARMING, ids=[kind.__name__ for kind, _ in later.ALARMING])
def test_the_warning_names_the_state_and_the_line_that_changes_it(kind, thing):
    with in_float64(), pytest.warns(decomp.CaptureWarning) as caught:
        capture(build(kind))
    message = str(caught[0].message)
    assert re.search(thing, message), message
    assert linecache.getline(later.__file__, int(re.match(r"later.py:(\d+)", message)[1])).endswith("# here\n"), message
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", later.HARMLESS, ids=lambda kind: kind.__name__)
def test_state_that_changes_no_result_raises_no_alarm(kind):
    with warnings.catch_warnings(record=True, action="always") as caught:
        capture(build(kind))
    assert [str(each.message) for each in caught] == []


def test_without_backward_a_dropped_update_is_a_warning():
    with pytest.warns(decomp.CaptureWarning, match=r"test_later_steps.py:\d+: .*running_mean.*backward=True"):
        graph = decomp.from_torch(nn.BatchNorm1d(3), [torch.randn(4, 3)])
    assert graph.output_names == ("out0",)


def test_without_backward_weights_may_be_folded_once():
    graph = decomp.from_torch(build(later.WeightsFoldedOnce), batches()[:1])
    assert graph.output_names == ("out0",)


def test_weights_in_a_closure_are_named_and_get_no_gradient():
    layer = nn.Linear(3, 1)
    with pytest.warns(decomp.CaptureWarning, match=r"test_later_steps.py:\d+: .*layer.weight"):
        decomp.from_torch(lambda x: layer(x).sum(), [torch.ones(3)], backward=True)
    assert layer.weight.grad is None


def test_a_proxy_that_the_code_can_reach_is_not_woken():
    class Lazy:
        @property
        def __dict__(self):
            raise RuntimeError("It is not set up yet.")

    settings = {"logger": Lazy(), "scale": 2}
    assert decomp.from_torch(lambda x: x * settings["scale"], [torch.ones(2)]).output_names == ("out0",)


def test_a_tensor_in_a_dataclass_argument_is_named():
    batch = dataclasses.make_dataclass("Batch", ["target"])(torch.ones(2))
    with pytest.warns(decomp.CaptureWarning, match="batch.target"):
        decomp.from_torch(lambda x, batch: x - batch.target, [torch.ones(2), batch])


def test_a_generator_is_refused_before_it_is_advanced():
    rates = (0.5**step for step in range(9))
    with pytest.raises(decomp.UnsupportedOpError, match=r"(?s)test_later_steps.py:\d+.*iterator rates"):
        decomp.from_torch(lambda x: x * next(rates), [torch.ones(2)])
    assert next(rates) == 1


class Busy(Net):
    """It changes all that it can reach, and then raises `error` if there is one."""

    error = None

    def setup(self):
        self.log, self.sums, self.plain = [], np.zeros(2), torch.zeros(2)
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x):
        self.log.append((x, random.random(), np.random.rand(), torch.rand(())))
        self.sums += 1
        self.plain += 1
        with torch.no_grad():
            self.first.weight.mul_(0.5)
        self.second.bias.data = self.second.bias.data + 1
        self.second.weight.requires_grad_(False)
        if self.error is not None:
            raise self.error
        return super().forward(self.norm(x.mT).mT)


def all_state(module):
    tensors = [*module.parameters(), *module.buffers(), module.plain]
    facts = [(id(x), x.data_ptr(), x._version, x.requires_grad, id(x.grad), x.tolist()) for x in tensors]
    generators = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return facts, module.first.bias.grad.tolist(), len(module.log), module.sums.tolist(), generators


@pytest.mark.parametrize(
    ("error", "raised"), [(None, None), (KeyError, decomp.DecompError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_the_module_and_the_generators_are_as_they_were_however_capture_ends(error, raised):
    module = Busy()
    module.error, module.first.bias.grad = error, torch.ones(WIDTH)
    pending = module.first.weight.square().sum()
    before = all_state(module)
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        capture(module)
    assert all_state(module) == before
    assert pickle.loads(pickle.dumps(module)).log == []
    pending.backward()
    assert torch.equal(module.first.weight.grad, 2 * module.first.weight)


def test_a_large_weight_that_only_the_plain_run_writes_is_put_back():
    class Shy(nn.Linear):
        def forward(self, x):
            if not torch.compiler.is_compiling():
                self.weight.data.zero_()
            return super().forward(x)

    module = Shy(600, 600)
    before = module.weight.clone()
    with pytest.warns(decomp.CaptureWarning, match="another out0"):
        decomp.from_torch(module, [torch.ones(600)])
    assert torch.equal(module.weight, before)


def test_a_written_parameter_comes_after_the_released_outputs():
    module = nn.Sequential(nn.Embedding(4, 2, max_norm=0.5), nn.Dropout(), nn.Linear(2, 1, bias=False))
    graph = decomp.from_torch(module, [torch.tensor([1])], backward=True)
    assert graph.output_names == ("loss", "0.weight.grad", "2.weight.grad", "seed.new", "0.weight.new")


def test_a_module_that_was_made_for_inference_is_captured():
    with torch.inference_mode():
        module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        expected = module(torch.ones(2))
    (actual,) = decomp.compile(decomp.from_torch(module, [torch.ones(2)]), "numpy")(np.ones(2, "f4"))
    np.testing.assert_allclose(actual, expected, 1e-5)


@pytest.mark.parametrize("read", [np.asarray, float])
def test_reading_a_parameters_elements_in_python_is_refused(read):
    class Reading(nn.PReLU):
        def forward(self, x):
            read(self.weight)
            return x

    with pytest.raises(decomp.DecompError):
        decomp.from_torch(Reading().requires_grad_(False), [torch.ones(2)])


def test_a_parameters_elements_in_a_list_follow_its_value():
    class Listing(nn.PReLU):
        def forward(self, x):
            return x * self.weight.tolist()[0]

    run = decomp.compile(decomp.from_torch(Listing().requires_grad_(False), [torch.ones(1)]), "numpy")
    assert run([2], weight=[3])[0].tolist() == [6]


def test_verify_fails_a_module_whose_second_step_differs():
    module = build(state.TemperatureThatAnneals)
    with pytest.warns(decomp.CaptureWarning):
        graph = capture(module)
    report = decomp.verify(graph, backend="numpy")
    assert not report.ok and "second step" in str(report)
    assert module.temperature == 2


def test_the_oracle_runs_the_users_hooks_on_the_given_weights_in_float64():
    module = build(parameters.GradientClampedByAHook)
    graph, x = capture(module), batches()[1].double()
    doubled = {name: 2 * array.astype("f8") for name, array in graph.stored.items()}
    results = dict(zip(graph.outputs, graph.provenance.framework({"x": x.numpy(), **doubled})))

    twin = build(parameters.GradientClampedByAHook).double()
    twin.load_state_dict({name: torch.tensor(array) for name, array in doubled.items()})
    twin(x).backward()
    np.testing.assert_allclose(results["first.weight.grad"], twin.first.weight.grad, 1e-12, strict=True)
    assert module.first.weight.dtype is torch.float32 and module.first.weight.grad is None


def test_an_error_in_the_backward_pass_gives_the_functions_line():
    def overwritten(x):
        return x.exp().mul_(2).sum()

    with pytest.raises(decomp.DecompError, match=f"test_later_steps.py:{overwritten.__code__.co_firstlineno}"):
        decomp.from_torch(overwritten, [torch.ones(2)], backward=True)


def test_an_error_in_a_librarys_layer_gives_the_line_that_captures_it():
    with pytest.raises(decomp.ShapeError, match=r"test_later_steps.py:\d+"):
        decomp.from_torch(nn.Sequential(nn.BatchNorm2d(3)), [torch.ones(2)])
