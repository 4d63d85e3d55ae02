"""Each ATen backward op that OpInfo reaches, called on its own with the arguments that autograd gave it."""

import collections
import random
import re
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import decomp
import primitives
from tests.frontends.torch.compare import assert_close, run
from tests.frontends.torch.opinfo import ENTRIES, Program, capture_dynamic, samples_of

#: It needs a sparse layout.
REFUSED = {"_sparse_mm_reduce_impl_backward"}
#: These entries reach every backward op that the whole of OpInfo does.
SOURCES = re.compile(
    r"nn\.functional\.(?!linear|multi_head|conv_transpose).*|native_.*|_(upsample|segment|batch|native|softmax).*"
    r"|grid_sampler.*|select|diagonal|unfold|diff|sigmoid|tanh|logit|cdist|(log_)?softmax|masked_scatter|sparse.mm.reduce"
)
SAMPLES_DRAWN, SAMPLES_OF_AN_ENTRY, CALLS_OF_AN_OP = 60, 12, 3


class BackwardCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.by_name = collections.defaultdict(list)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if "backward" in op.name():
            given = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), (args, kwargs or {}))
            self.by_name[op.overloadpacket.__name__].append((op, *given))
        return op(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def calls():
    recorded = BackwardCalls()
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng():
        for name, entry in ENTRIES.items():
            if SOURCES.fullmatch(name):
                samples = samples_of(entry, SAMPLES_DRAWN)
                for sample in random.Random(0).sample(samples, min(len(samples), SAMPLES_OF_AN_ENTRY)):
                    program = Program(entry, sample)
                    arguments = program.with_cotangents(program.tensors)
                    with recorded:
                        program(*arguments)
    return recorded.by_name


def check(op, args, kwargs):
    def call(*tensors):
        unused = iter(tensors)
        filled, keywords = tree_map_only(torch.Tensor, lambda _: next(unused), (args, kwargs))
        results = op(*filled, **keywords)
        results = results if isinstance(results, tuple) else [results]
        masks = [given for given, each in zip(filled, op._schema.arguments) if each.name == "output_mask"]
        return [y for y, wanted in zip(results, *masks or [[True] * len(results)]) if wanted and y is not None]

    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    graph = decomp.decompose(capture_dynamic(call, tensors)[0])
    assert graph.op_counts().keys() <= primitives.NAMES | ({"scan"} if "ctc" in op.name() else set())
    expected = call(*tensors)
    if op.overloadpacket is torch.ops.aten.hardsigmoid_backward:  # eager's slope is 1/6 rounded to float32
        expected = [expected[0] / torch.tensor(1 / 6).item() / 6]
    assert_close(run(graph, tensors), expected)


def test_every_backward_op_but_one_decomposes_and_matches_eager(calls, subtests):
    assert len(calls) == 79
    for name, made in calls.items():
        with subtests.test(name):
            for call in random.Random(0).sample(made, min(len(made), CALLS_OF_AN_OP)):
                if name in REFUSED:
                    with pytest.raises(decomp.UnsupportedOpError):
                        check(*call)
                else:
                    check(*call)
