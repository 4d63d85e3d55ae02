"""Every composite op, with its gradient, gives our executor's results on each route, at the verifier's hard inputs."""

from functools import lru_cache

import pytest

from decomp import ops
from decomp.language.composite import COMPOSITES
from decomp.verification.examples import examples_of, in_dtype
from decomp.verification.executors import Trial, check_executor
from decomp.verification.inputs.sampler import Effort
from decomp.verification.round_trips import round_trip_of_example
from decomp.verification.subgraphs import restricted
from primitives import DType
from tests.exporters.routes import ALL, exported
from tests.sweeps import some_as_sweeps

NAMES = sorted(name for name in ops.__all__ if COMPOSITES[name].forward is None)
CHECKED_IN_CI = ["amax", "prelu", "conv", "interpolate", "activation"]
#: XLA and IREE compile for each set of sizes, so they get only the first few.
SIZES_TRIED = {"xla": 2, "iree": 1}


@lru_cache(maxsize=1)
def trials(name, dtype):
    """All of the op's examples in f32, or its first in another dtype."""
    op = COMPOSITES[name]
    examples = examples_of(op) if dtype is DType.F32 else [in_dtype(examples_of(op)[0], dtype)]
    graphs = [round_trip_of_example(op, example).graph for example in examples]
    # An input may be called `out`, and ONNX has one namespace.
    graphs = [restricted(graph, {f"{key}!": value for key, value in graph.outputs.items()}) for graph in graphs]
    return [Trial.of(graph, 0, Effort(cost=1_000_000, at_most=20)) for graph in graphs]


def check(trial, route, folder):
    first = trial.cases[0].sizes
    tried = [first, *(each.sizes for each in trial.cases if each.sizes != first)][: SIZES_TRIED.get(route)]
    run = exported(trial.subject.graph, route, folder, first if route == "iree" else None)
    trial = trial._replace(cases=[each for each in trial.cases if each.sizes in tried])
    found = check_executor(trial, route, route, run)
    assert found.failure is None, f"{found.failure.message}\n{found.failure.inputs}\n{trial.subject.graph}"
    assert found.cases


def case(name, route):
    always = name in CHECKED_IN_CI and route in ("onnxruntime", "fx")
    return pytest.param(name, route, marks=() if always else pytest.mark.sweep)


@pytest.mark.parametrize(("name", "route"), [case(name, route) for name in NAMES for route in ALL])
def test_an_op_and_its_gradient_are_right(name, route, tmp_path):
    for trial in trials(name, DType.F32)[: 1 if route == "iree" else None]:
        check(trial, route, tmp_path)


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.F64], ids=str)
@pytest.mark.parametrize("name", some_as_sweeps(NAMES, CHECKED_IN_CI))
def test_they_are_right_in_the_other_floats(name, dtype, tmp_path):
    for trial in trials(name, dtype):
        check(trial, "onnxruntime", tmp_path)
        check(trial, "fx", tmp_path)
