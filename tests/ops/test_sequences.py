"""The ops that are loops: recurrent layers, CTC and grouped products, each traced once with dynamic sizes."""

import itertools
import math

import numpy as np
import pytest
import torch

import decomp
import primitives
from decomp import ops
from primitives import TensorType, reduce_sum
from primitives.ir.mapping import all_nodes
from tests.ops.batches import noise
from tests.ops.calls import SIZES, at_sizes, draw
from tests.ops.comparing import assert_equal_arrays
from tests.ops.derivatives import Derivatives, reference_of


def examples(*chosen):
    return [pytest.param(op, each, id=f"{op.name}-{at}") for op in chosen for at, each in enumerate(op.spec.examples)]


def split_example(op, example):
    types = {name: TensorType.of(example[name].replace("f32", "f64")) for name in op.input_names if name in example}
    return types, {name: example[name] for name in op.attribute_names if name in example}


def loops_in(graph):
    return sum(node.op.name == "scan" for node in all_nodes(decomp.decompose(graph)))


@pytest.mark.parametrize(("op", "example"), examples(ops.recurrent, ops.grouped_matmul, ops.ctc_loss))
def test_one_graph_matches_pytorch_at_usual_single_and_empty_sizes(op, example):
    types, attrs = split_example(op, example)
    order = 1 if op is ops.ctc_loss else 2  # PyTorch has no second derivative of that
    derivatives = Derivatives(lambda **values: op(**values, **attrs), types, order)
    if attrs.get("through_softmax"):  # the convention is the op's, and is lost once that is decomposed
        del derivatives._levels[0][1]
    for sizes in (SIZES | dict(T=6, B=3, N=11), dict.fromkeys(SIZES, 1), SIZES | dict(T=0, N=0, S=0)):
        arrays = draw(op, {name: at_sizes(type, sizes) for name, type in types.items()} | attrs)
        derivatives.assert_match(reference_of(op, **attrs), **arrays)


@pytest.mark.parametrize(
    ("op", "count"), [(ops.recurrent, 2), (ops.ctc_loss, 2), (ops.grouped_matmul, 3)], ids=lambda each: str(each)
)
def test_a_gradient_does_not_run_the_forward_loop_again(op, count):
    types, attrs = split_example(op, op.spec.examples[0])

    def loss(**values):
        result = op(**values, **attrs)
        return reduce_sum(primitives.sin(result[0] if op is ops.recurrent else result))

    assert loops_in(decomp.grad(decomp.trace(loss, **types))) == count


def gru_types(steps):
    return dict(x=f"f64[{steps}, B, 2]", hidden="f64[B, 2]", input_weight="f64[6, 2]", hidden_weight="f64[6, 2]")


def gru_arrays():
    return dict(x=noise(3, 2, 2), hidden=noise(2, 2), input_weight=noise(6, 2), hidden_weight=noise(6, 2))


@pytest.mark.parametrize("variant", [dict(reset_first=True), dict(clip=0.5), dict(unroll=True, reverse=True)], ids=str)
def test_the_gradient_of_a_variant_matches_finite_differences(variant):
    graph = decomp.trace(lambda **given: reduce_sum(ops.recurrent(**given, cell="gru", **variant)[0]), **gru_types(3))
    step, loss, arrays = decomp.grad(graph), decomp.compile(graph, "numpy"), gru_arrays()
    assert (loops_in(step) == 0) == ("unroll" in variant)
    grads = decomp.compile(step, "numpy")(**arrays)
    for name, array in arrays.items():
        nudge = 1e-6 * np.cos(np.arange(array.size)).reshape(array.shape)
        above, below = (loss(**arrays | {name: array + sign * nudge})[0] for sign in (1, -1))
        assert (above - below) / 2 == pytest.approx((grads[f"{name}.grad"] * nudge).sum(), rel=1e-6)


def test_a_recurrent_layer_reads_no_padding_and_checks_its_lengths():
    graph = decomp.trace(
        lambda **given: reduce_sum(ops.recurrent(**given, cell="gru")[0]), **gru_types("T"), lengths="i64[B]"
    )
    step, arrays = decomp.compile(decomp.grad(graph), "numpy"), gru_arrays() | dict(lengths=np.array([3, 1]))
    spoiled = arrays["x"].copy()
    spoiled[1:, 1] = math.nan
    for ours, clean in zip(step(**arrays | dict(x=spoiled)), step(**arrays), strict=True):
        assert np.isfinite(clean).all()
        assert_equal_arrays(ours, clean)
    for lengths in ([4, 1], [3, -1]):
        with pytest.raises(decomp.DecompError, match="length should lie between 0 and the number of time steps"):
            step(**arrays | dict(lengths=np.array(lengths)))


def ctc_types(targets="B, S"):
    return dict(log_probs="f64[T, B, C]", targets=f"i64[{targets}]", input_lengths="i64[B]", target_lengths="i64[B]")


def ctc_by_every_path(log_probs, targets, input_lengths, target_lengths):
    """The definition, with class 1 as the blank."""
    losses = []
    for sample, (frames, length) in enumerate(zip(input_lengths.tolist(), target_lengths.tolist())):
        paths = itertools.product(range(log_probs.shape[2]), repeat=frames)
        wanted = targets[sample, :length].tolist()
        spelling = [path for path in paths if [label for label, _ in itertools.groupby(path) if label != 1] == wanted]
        losses.append(-log_probs[:, sample][torch.arange(frames), torch.tensor(spelling)].sum(1).logsumexp(0))
    return torch.stack(losses)


def test_ctc_is_the_sum_over_all_paths_up_to_its_second_derivative():
    derivatives = Derivatives(lambda **given: ops.ctc_loss(**given, blank=1, reduction="none"), ctc_types())
    log_probs = noise(5, 4, 3)
    log_probs[2:, 3] = math.nan
    derivatives.assert_match(
        ctc_by_every_path,
        log_probs=log_probs,
        targets=np.array([[2, 2, 0], [0, 2, -100], [0, 0, 0], [7, 7, 7]]),
        input_lengths=np.array([5, 4, 5, 2]),
        target_lengths=np.array([3, 2, 3, 0]),
    )


@pytest.mark.parametrize(
    ("targets", "input_lengths", "target_lengths", "complaint"),
    [
        ([[1, 2]], [4], [2], "An input length"),
        ([[1, 2]], [-1], [2], "An input length"),
        ([[1, 2]], [3], [3], "Target lengths"),
        ([[1, 2]], [3], [-1], "Target lengths"),
        ([1, 2], [3], [1], "Target lengths"),
        ([1, 2], [3], [9], "Target lengths"),
        ([[1, 3]], [3], [2], "should be one of the classes"),
    ],
)
def test_ctc_refuses_bad_lengths_and_labels(targets, input_lengths, target_lengths, complaint):
    graph = decomp.trace(lambda **given: ops.ctc_loss(**given), **ctc_types("B, S" if np.ndim(targets) == 2 else "S"))
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.compile(graph, "numpy")(noise(3, 1, 3), *map(np.array, (targets, input_lengths, target_lengths)))


def grouped_step(groups):
    types = dict(x="f64[N, 2]", weight=f"f64[{groups}, 2, 3]", offsets=f"i64[{groups}]")
    return decomp.grad(decomp.trace(lambda **given: reduce_sum(ops.grouped_matmul(**given)), **types))


def test_groups_of_any_length_are_right_and_an_empty_ones_matrix_is_not_read():
    step, x, weight = decomp.compile(grouped_step(20), "numpy"), noise(40, 2), noise(20, 2, 3)
    for lengths in ([2] * 20, [0] * 19 + [40], [1, 0, 5, 23, 0, 4] + [0] * 14, [4] * 7 + [0] + [1] * 12):
        owners = np.repeat(np.arange(20), lengths)
        spoiled = np.where(np.array(lengths)[:, None, None] > 0, weight, math.nan)
        total, x_grad, weight_grad = step(x, spoiled, np.cumsum(lengths))
        assert_equal_arrays(total, np.einsum("nk,nkm->", x[: len(owners)], weight[owners]))
        assert_equal_arrays(x_grad, np.pad(weight[owners].sum(2), [(0, 40 - len(owners)), (0, 0)]))
        assert_equal_arrays(weight_grad, np.einsum("ne,nk,m->ekm", np.eye(20)[owners], x[: len(owners)], np.ones(3)))


@pytest.mark.parametrize("offsets", [[2, 1], [-1, 3], [1, 4]])
def test_offsets_that_fall_or_pass_the_rows_are_refused(offsets):
    with pytest.raises(decomp.DecompError, match="offsets of groups should not fall"):
        decomp.compile(grouped_step(2), "numpy")(noise(3, 2), noise(2, 2, 3), np.array(offsets))
