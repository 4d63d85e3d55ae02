"""Two DistributedDataParallel processes on loopback, each with our backend, against one eager process."""

import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close

PROCESSES = 2
BATCHES = (6, 10)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv1d(2, 4, 3), nn.PReLU(4), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(20, 512), nn.GELU(), nn.Linear(512, 300))  # fills a bucket of 1 MB
        self.double()

    def forward(self, x):
        return self.head(self.stem(x))


def train(model, rows):
    """The gradients of each step, on these rows of its batch."""
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    for batch in BATCHES:
        torch.manual_seed(batch)
        x, labels = torch.randn(batch, 2, 7, dtype=torch.float64), torch.randint(3, (batch,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows].clone()), labels[rows]).backward()
        history.append([parameter.grad.clone() for parameter in model.parameters()])
        optimizer.step()
    return history


def work(rank, folder):
    """Both orders of wrapping. The first training compiles, and the second is watched."""
    store = distributed.FileStore(f"{folder}/store", PROCESSES)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=PROCESSES, timeout=timedelta(minutes=5))
    wrap = lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)  # noqa: E731
    compile = lambda model: torch.compile(model, backend="decomp", dynamic=True)  # noqa: E731
    results = {}
    for order, (inner, outer) in {"compiled inside": (compile, wrap), "compiled outside": (wrap, compile)}.items():
        torch.compiler.reset()
        model = outer(inner(Classifier()))
        train(model, slice(rank, None, PROCESSES))
        model.load_state_dict(dict(zip(model.state_dict(), Classifier().state_dict().values())))
        with torch.profiler.profile() as profile:
            history = train(model, slice(rank, None, PROCESSES))
        results[order] = history, [event.name for event in profile.events()]
    torch.save(results, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}
    workers = [
        subprocess.Popen([sys.executable, __file__, str(rank), folder], env=environment) for rank in range(PROCESSES)
    ]
    try:
        assert [worker.wait(600) for worker in workers] == [0] * PROCESSES
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(PROCESSES)]


@pytest.mark.parametrize("order", ["compiled inside", "compiled outside"])
def test_two_processes_give_the_gradients_of_one(results, order):
    expected = train(Classifier(), slice(None))
    for history, torch_kernels in (result[order] for result in results):
        assert_close(history, expected)
        assert {"aten::convolution", "aten::convolution_backward", "aten::mm", "aten::gelu"}.isdisjoint(torch_kernels)


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
