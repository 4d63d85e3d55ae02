"""The primitives, ops and models that the exporters' tests use are right in onnxruntime-web too."""

import pytest
import torch

import decomp
import primitives
from decomp.verification.executors import check_executor
from primitives.ir.types import BF16, F32, U8
from tests.browser.web_runtime import assert_follows_trainer
from tests.exporters.test_ops import NAMES, trials
from tests.models.zoo import ZOO
from tests.random_graphs import ALL, assert_same, primitive_graph, random_arrays, random_graph, random_sizes

pytestmark = pytest.mark.browser

#: onnxruntime-web has no tensor of bf16.
DTYPES = [dtype for dtype in ALL if dtype is not BF16]
#: These graphs cast negative floats, which is unspecified for u8. Here it gives 0, where NumPy wraps.
CASTABLE = [dtype for dtype in DTYPES if dtype is not U8]


def check(web, graph, seed):
    reference = decomp.compile(graph, backend="numpy")
    web.load(graph)
    for trial in range(3):
        arrays = random_arrays(graph, random_sizes(graph, f"{seed} {trial}"), trial)
        assert_same(graph, web.evaluate(arrays), reference(**arrays))


@pytest.mark.parametrize("name", sorted(primitives.NAMES))
def test_each_primitive_is_right_in_every_dtype(web, name):
    check(web, primitive_graph(name, dtypes=CASTABLE if name == "cast" else DTYPES), name)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_are_right(web, seed):
    check(web, random_graph(seed, steps=20, dtypes=CASTABLE), seed)


@pytest.mark.parametrize("name", NAMES)
def test_an_op_and_its_gradient_are_right(web, name):
    for trial in trials(name, F32):
        web.load(trial.subject.graph)
        found = check_executor(trial, "onnxruntime-web", "onnxruntime-web", web.evaluate)
        assert found.failure is None, found.failure.message
        assert found.cases


@pytest.mark.parametrize("name", ZOO)
def test_a_model_with_dropout_takes_the_steps_of_trainer(web, name):
    model = ZOO[name]
    step = decomp.from_torch(model.build(0.1), model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
    train = decomp.with_optimizer(step, decomp.optim.SGD(lr=0.01, momentum=0.9), clip_norm=1.0)
    # MobileNetV2 magnifies rounding: PyTorch's own f32 state is 5e-6 from its f64 after one step, and 4e-3 after two.
    tried = model.others[1:2] if name == "mobilenetv2" else model.others[1:4]
    batches = [dict(zip(step.inputs, map(torch.Tensor.numpy, model.inputs(**sizes)))) for sizes in tried]
    assert_follows_trainer(web, train, batches)
