"""Checkpoints resume to the same bits, and a wrong one is refused with the difference."""

import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import decomp
from decomp import DecompError, FormatError, Trainer, optim, with_optimizer
from tests.training.twins import Net, batches, bits, captured, losses_of

VERSION1 = Path(__file__).parent / "version1"


def trainer_of(net, optimizer=None, backend="numpy", threads=None):
    graph = with_optimizer(captured(net), optimizer or optim.Adam(lambda step: 0.9**step), accumulate=2)
    return Trainer(graph, backend, threads)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.safetensors"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_new_trainer_resumes_to_the_same_bits_with_dropout_and_in_mid_accumulation(dtype, backend, path):
    first = trainer_of(Net(0, dropout=0.5, dtype=dtype), backend=backend, threads=1)
    second = trainer_of(Net(1, dropout=0.5, dtype=dtype), backend=backend, threads=2)
    data = batches(7, first.graph.inputs["x"].dtype.numpy)
    losses_of(first, data[:3])
    first.save(path)
    second.load(path)
    assert losses_of(second, data[3:]) == losses_of(first, data[3:])
    assert bits(second.state) == bits(first.state)


def test_a_checkpoint_is_a_plain_safetensors_file_of_the_state_either_way(path):
    first, second = trainer_of(Net(0)), trainer_of(Net(1))
    first.save(path)
    arrays = safetensors.numpy.load_file(path)
    assert bits(arrays) == bits(first.state)
    safetensors.numpy.save_file(arrays, path)
    second.load(path)
    assert bits(second.state) == bits(first.state)


def test_a_checkpoint_of_version_1_opens():
    trainer = Trainer(decomp.load(VERSION1 / "train.dg"), "numpy")
    trainer.load(VERSION1 / "after_one_step.safetensors")
    trainer([1, 2])
    # The gradient is 2*x = (2, 4). With a momentum of 1/2, two steps move by 1 + 1.5 times that, at a rate of 1/4.
    assert trainer.state["w"].tolist() == [-1.25, -2.5]


def with_frozen_first_layer(seed):
    net = Net(seed)
    net.layers[0].requires_grad_(False)
    return net


@pytest.mark.parametrize(
    ("saved", "loading", "message"),
    [
        ((Net(width=4),), (Net(),), r"layers\.0\.weight as f64\[4, 3\], not f64\[5, 3\]"),
        ((Net(dtype=torch.float32),), (Net(),), r"as f32\[5, 3\], not f64\[5, 3\]"),
        ((Net(), optim.SGD()), (Net(),), r"It lacks .*layers\.0\.weight\.exp_avg"),
        ((Net(dropout=0.5),), (Net(),), "It has seed, which this graph does not carry"),
        ((with_frozen_first_layer(0),), (with_frozen_first_layer(1),), r"other values of the frozen layers\.0\.weight"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused_with_the_difference(saved, loading, message, path):
    trainer_of(*saved).save(path)
    trainer = trainer_of(*loading)
    before = bits(trainer.state)
    with pytest.raises(FormatError, match=message):
        trainer.load(path)
    assert bits(trainer.state) == before


def test_a_checkpoint_of_a_head_over_another_base_is_refused(path):
    def over(base):
        net = Net()
        net.register_parameter(base, torch.nn.Parameter(torch.ones(2).double(), requires_grad=False))
        return trainer_of(net)

    over("resnet").save(path)
    with pytest.raises(FormatError, match="frozen resnet, vit"):
        over("vit").load(path)


def test_a_cut_missing_foreign_or_newer_file_is_refused(path):
    trainer = trainer_of(Net())
    with pytest.raises(FormatError, match="does not exist"):
        trainer.load(path)
    trainer.save(path)
    whole = path.read_bytes()
    for data in (b"", whole[:5], whole[:100], whole[:-1], b"PK\3\4" + whole):
        path.write_bytes(data)
        with pytest.raises(FormatError, match="cut short, or is not a safetensors file"):
            trainer.load(path)
    safetensors.numpy.save_file({"w": np.zeros(1)}, path, {"primdecomp.checkpoint": "2"})
    with pytest.raises(FormatError, match="needs a newer primdecomp"):
        trainer.load(path)


def test_a_save_that_runs_out_of_room_leaves_the_earlier_checkpoint(path):
    trainer = trainer_of(Net())
    trainer.save(path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    losses_of(trainer, batches(2))
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2, limits[1]))
    try:
        with pytest.raises(DecompError, match="Nothing was changed"):
            trainer.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == earlier and list(path.parent.iterdir()) == [path]
