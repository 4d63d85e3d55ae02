"""Plain C builds without a warning, and computes what its graph does."""

import math

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import decomp
import primitives as p
from decomp.foreign.c_library import ExportedLibrary
from decomp.foreign.runtimes import load_exported
from decomp.verification.executors import check_executor
from primitives import DType, TensorType
from primitives.ir.builder import Builder
from shape_infer import floor_scale, symbol
from tests.exporters.c.support import COMPILERS, STRICT
from tests.exporters.test_ops import CHECKED_IN_CI, NAMES, trials
from tests.random_graphs import (
    assert_same,
    every_primitive_graph,
    primitive_graph,
    random_arrays,
    random_graph,
    random_sizes,
)
from tests.runtime.native.support import (
    STRANGE_NAMES,
    check_against_reference,
    contracting_graph,
    fused_graph,
    run,
    strangely_named_graph,
)
from tests.sweeps import seeds, sweep


def plain(graph, folder, sizes=None):
    decomp.export(graph, folder / "graph.c", sizes, style="plain")
    for compiler in COMPILERS:
        run(*compiler, *STRICT, "-fsyntax-only", "graph.c", cwd=folder)
    return load_exported(folder / "graph.c")


def check(graph, seed, folder):
    step = plain(graph, folder)
    check_against_reference(graph, seed, lambda **arrays: step(arrays))


@pytest.mark.parametrize("seed", seeds(0, 3))
@pytest.mark.parametrize("name", sorted(p.NAMES))
def test_each_primitive_is_right_in_every_dtype(name, seed, tmp_path):
    check(primitive_graph(name, seed), seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(2, 40))
@pytest.mark.parametrize("make_graph", [every_primitive_graph, random_graph, fused_graph, contracting_graph])
def test_random_graphs_are_right(make_graph, seed, tmp_path):
    check(make_graph(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(2, 60))
@pytest.mark.parametrize("make_graph", [random_graph, fused_graph])
def test_random_graphs_are_right_with_their_sizes_fixed(make_graph, seed, tmp_path):
    graph = make_graph(1000 + seed)
    sizes = random_sizes(graph, seed)
    arrays = random_arrays(graph, sizes, seed)
    assert_same(graph, plain(graph, tmp_path, sizes)(arrays), decomp.compile(graph, "numpy")(**arrays))


@pytest.mark.parametrize("name", [name if name in CHECKED_IN_CI[:2] else sweep(name) for name in NAMES])
def test_an_op_and_its_gradient_are_right(name, tmp_path):
    for trial in trials(name, DType.F32):
        found = check_executor(trial, "plain", "plain", plain(trial.subject.graph, tmp_path))
        assert found.failure is None, f"{found.failure.message}\n{found.failure.inputs}\n{trial.subject.graph}"
        assert found.cases


def run_plain(function, folder, **arrays):
    """Traced with the first axis of each array dynamic."""
    types = {name: TensorType(DType.of(x.dtype), (symbol(f"N{name}"), *x.shape[1:])) for name, x in arrays.items()}
    return plain(decomp.trace(function, **types), folder)(arrays)


def test_stored_values_keep_their_values_and_names_their_text(tmp_path):
    random, stored = np.random.default_rng(0), {}
    for dtype in DType:
        for length in 0, 1, 300:
            noise = random.integers(0, 2 if dtype is DType.BOOL else 256, length * dtype.numpy.itemsize, np.uint8)
            stored[f"{dtype} {length}"] = noise.view(dtype.numpy)
        stored[f"{dtype} limits"] = np.array([[dtype.lowest, dtype.highest, -0.0]], object).astype(dtype.numpy)
    names = [name for name in (*STRANGE_NAMES, "floor_div(", "a, b, " * 40) if "\0" not in name]
    stored |= {name: np.float32([at]) for at, name in enumerate(names)}
    with Builder() as builder:
        graph = builder.finish({name: builder.input(name, TensorType.of(x), x) for name, x in stored.items()})
    for (name, wanted), got in zip(stored.items(), plain(graph, tmp_path)({}), strict=True):
        is_number = ~np.isnan(wanted)
        assert (got.dtype, got[is_number].tobytes()) == (wanted.dtype, wanted[is_number].tobytes()), name
        assert np.isnan(got[~is_number]).all()
    arrays = {name: np.full(size, size, np.float32) for size, name in enumerate(names)}
    results = plain(strangely_named_graph(names), tmp_path)(arrays)
    assert [result.tolist() for result in results] == [(array + 1).tolist() for array in arrays.values()]


def test_a_graph_may_have_no_inputs_or_no_outputs(tmp_path):
    assert plain(decomp.trace(lambda: p.iota(3)), tmp_path)({})[0].tolist() == [0, 1, 2]
    assert plain(Builder().finish({}), tmp_path)({}) == []


def test_long_sums_stay_accurate_and_keep_their_infinities(tmp_path):
    """Summed plainly in f32, three million tenths come to 4% too little."""
    x = np.full((3_000_000, 3), 0.1, np.float32)
    x[5, 1], x[5, 2], x[9, 2] = np.inf, np.inf, -np.inf

    def sums(x):
        by_convolution = p.convolve(x.mT.reshape(3, 1, -1), p.broadcast(p.constant(1, "f32"), (1, 1, x.shape[0])))
        return p.reduce_sum(x, 0), p.cumsum(x, 0)[-1], x.mT @ (x[:, 0] > 0).astype("f32"), by_convolution.reshape(3)

    for total in run_plain(sums, tmp_path, x=x):
        np.testing.assert_allclose(total, [3e5, np.inf, np.nan], rtol=2e-7)


@np.errstate(all="ignore")
def test_conversions_round_as_numpy_does(tmp_path):
    """Every f16, the f32 halfway to the next one, and the neighbours of that; and floats up to the ends of i64."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ties = (halves.astype(np.float32) + np.roll(halves, -1).astype(np.float32)) / 2
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([65520, 1e38])])
    large = np.float32(np.outer([1, -1, 1.2345678, -1.9999999], 2.0 ** np.arange(-1, 63)).ravel())
    expected = halves.astype(np.float32), x.astype(np.float16), x.astype(DType.BF16.numpy), large.astype(np.int64)

    def convert(halves, x, large):
        return halves.astype("f32"), x.astype("f16"), x.astype("bf16"), large.astype("i64")

    for got, wanted in zip(run_plain(convert, tmp_path, halves=halves, x=x, large=large), expected, strict=True):
        is_number = ~np.isnan(got)
        assert got[is_number].tobytes() == wanted[~np.isnan(wanted)].tobytes()


def test_a_scaled_size_is_rounded_as_a_double_would_be(tmp_path):
    """In doubles 0.29 * 100 is below 29, and 0.57 * 100 below 57, but 0.35 * 180 is just 63."""
    scales = [0.29, 0.57, 0.35, 0.7, 1.1, 1 / 3, math.sqrt(2), 1e-30, 12345.678]

    def scaled(x):
        return p.concat(*(p.dim(floor_scale(x.shape[0] - 300, scale)).reshape(1) for scale in scales), axis=0)

    step = plain(decomp.trace(scaled, x="bool[N, 0]"), tmp_path)
    assert "double " not in (tmp_path / "graph.c").read_text()
    for length in *range(1400), 2**32 + 300, 10**13 + 300:
        assert step({"x": np.empty((length, 0), bool)})[0].tolist() == [math.floor((length - 300) * s) for s in scales]


def test_a_long_row_sorts_stably_with_nan_last(tmp_path):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -np.inf, -0.0, 0, 1, 2.5]), (5000, 3))
    (order,) = run_plain(lambda x: p.argsort(x, 0), tmp_path, x=x)
    np.testing.assert_array_equal(order, x.argsort(0, kind="stable"))


def test_a_bad_index_is_reported_even_where_its_element_is_not_wanted(tmp_path):
    for function in (lambda x, at: p.gather(x, at, 0)[:1], lambda x, at: p.scatter_add(x, at, at.astype("f32"), 0)):
        step = plain(decomp.trace(function, x="f32[N]", at="i64[K]"), tmp_path)
        for index in -1, 3, 2**32, -(2**63):
            with pytest.raises(decomp.ShapeError, match="an index is out of range"):
                step({"x": np.ones(3, np.float32), "at": np.array([0, index])})


def test_an_index_that_is_the_same_for_all_elements_is_checked_before_it_is_used(tmp_path):
    def squared_place(x, at):
        place = p.gather(p.iota(x.shape[0]), p.broadcast(at, x.shape), 0)
        return place * place

    step = plain(decomp.trace(squared_place, x="f32[N]", at="i64[]"), tmp_path)
    assert step({"x": np.ones(4, np.float32), "at": np.array(3)})[0].tolist() == [9] * 4


def test_comparisons_with_a_known_result_draw_no_warnings(tmp_path):
    def foregone(byte, number):
        flag = byte > 0
        return [
            *(compare(x, x) for compare in (p.less, p.equal) for x in (byte, number, flag)),
            byte < 0,
            byte.astype("i64") < 2**40,
            (number < 3) & (number > 5),
            flag.astype("i32") == 2,
            p.iota(number.shape[0]) < -(2**40),
            (number.astype("f32") * 2).astype("bool") == ~flag,
        ]

    results = run_plain(foregone, tmp_path, byte=np.uint8([0]), number=np.int64([4]))
    assert [int(result[0]) for result in results] == [0, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("style", ["fast", "plain"])
def test_with_external_state_the_trained_values_are_inputs_and_the_frozen_ones_constants(style, tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    model[0].requires_grad_(False)
    x, optimizer = torch.randn(6, 4), torch.optim.Adam(model[2].parameters(), lr=0.1)
    step = decomp.from_torch(Objective(model), (x,), [{0: "B"}], backward=True)
    train = decomp.with_optimizer(step, decomp.optim.Adam(lr=0.1))
    decomp.export(train, tmp_path / "train.c", state="external", style=style)
    library, state = ExportedLibrary(tmp_path / "train.c"), load_file(tmp_path / "train.safetensors")
    assert not library.stored and "model.2.weight" in state and "model.0.weight" not in state
    for rows in 6, 2, 5:
        results = dict(zip(library.output_names, library.run(state | {"x": x[:rows].numpy()})))
        state = {name: results[f"{name}.new"] for name in state}
        optimizer.zero_grad()
        (loss := Objective(model)(x[:rows])).backward()
        optimizer.step()
        np.testing.assert_allclose(results["loss"], loss.item(), rtol=1e-4)


class Objective(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return (self.model(x) - 1).square().mean()
