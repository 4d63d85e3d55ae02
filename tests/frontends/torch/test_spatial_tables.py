"""Pooling, resizing, indexing and sorting, captured once with every size dynamic and run at other sizes."""

import pytest
import torch
import torch.nn.functional as F

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients


def unpooled(x, rank):
    pooled = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True)
    return getattr(F, f"max_unpool{rank}d")(*pooled, 2, output_size=x.shape[2:])


def picks(x, axis, count=7):
    """Positions along an axis of any size, with repeats."""
    return torch.arange(count) * 3 % x.shape[axis]


def places(x):
    return (x.detach().abs() * 100).long() % x.shape[1]


def phases(x):
    return x.detach().flatten(2)[..., : x.dim() - 2].sigmoid()


def assigned(x, subscript, values):
    x = x.clone()
    x[subscript] = values
    return x


def bagged(x, mode, **options):
    return F.embedding_bag(places(x).flatten() % x.shape[0], x, torch.tensor([0, 1, 1, 3]), mode=mode, **options)


def segmented(x, reduce):
    return torch.segment_reduce(x, reduce, offsets=torch.arange(3) * x.shape[0] // 2)


#: For each rank, functions of one tensor.
CALLS = {
    2: {
        "embedding": lambda x: F.embedding(places(x) % x.shape[0], x, padding_idx=1),
        "by-frequency": lambda x: F.embedding(places(x) % x.shape[0], x, scale_grad_by_freq=True),
        "bag-sum": lambda x: bagged(x, "sum", per_sample_weights=x.flatten(), padding_idx=0),
        "bag-mean": lambda x: bagged(x, "mean"),
        "bag-max": lambda x: bagged(x, "max"),
        "bag-rows": lambda x: F.embedding_bag(places(x) % x.shape[0], x),
        "segment-mean": lambda x: segmented(x, "mean"),
        "segment-max": lambda x: segmented(x, "max"),
        "segment-prod": lambda x: segmented(x, "prod"),
        "gather": lambda x: x.gather(1, places(x)[1:]),
        "scatter": lambda x: x.scatter(1, x.argsort(1)[:, :2], x[:, :2] * 2),
        "scatter-value": lambda x: x.scatter(1, places(x), 3.0),
        "scatter-add": lambda x: x.scatter_add(1, places(x)[1:], x[1:]),
        "scatter-amax": lambda x: x.scatter_reduce(1, places(x), x * 2, "amax", include_self=False),
        "scatter-mean": lambda x: x.scatter_reduce(1, places(x), x * 2, "mean"),
        "scatter-prod": lambda x: x.scatter_reduce(1, places(x), x * 2, "prod"),
        "index-select": lambda x: x.index_select(1, picks(x, 1)),
        "index-add": lambda x: x.index_add(0, places(x)[:, 0] % x.shape[0], x, alpha=2),
        "index-copy": lambda x: x.index_copy(1, x[0].argsort(), x * 2),
        "index-fill": lambda x: x.index_fill(1, picks(x, 1, 2), x.sum()),
        "index-rows": lambda x: x[torch.arange(x.shape[0]), places(x)[:, 0]],
        "index-list": lambda x: x[:, [0, -1, 0]],
        "index-put": lambda x: assigned(x, (slice(None), x[0].argsort()), x * 2),
        "mask-put": lambda x: assigned(x, x > 0, 2.0),
        "mask-put-row": lambda x: assigned(x, x[:, 0] > 0, x[0] * 2),
        "masked-scatter": lambda x: x.masked_scatter(x > 0, x * 2),
        "take": lambda x: x.take(places(x)),
        "put": lambda x: x.put(places(x), x, accumulate=True),
        "take-along": lambda x: x.take_along_dim(places(x)[:1] - 1, 1),
        "one-hot": lambda x: F.one_hot(places(x) % 3, 3) * x[..., None],
        "sort": lambda x: x.sort(0, descending=True).values,
        "topk": lambda x: x.topk(2).values,
        "kthvalue": lambda x: x.kthvalue(x.shape[1] // 2).values,
        "median": lambda x: x.median(0).values + x.median(),
        "quantile": lambda x: x.quantile(0.3, 1),
        "bucketize": lambda x: x * torch.bucketize(x, x[0].sort().values),
        "isin": lambda x: x * torch.isin(places(x), places(x)[0, :2]),
        "cumsum": lambda x: x.cumsum(1),
        "cumprod": lambda x: x.cumprod(1),
        "cummax": lambda x: x.cummax(1).values,
        "logcumsumexp": lambda x: x.logcumsumexp(0),
        "unfold": lambda x: x.unfold(1, 2, 2),
    },
    3: {
        "max-pool": lambda x: F.max_pool1d(x, 3, 2, 1, ceil_mode=True),
        "avg-pool": lambda x: F.avg_pool1d(x, 2),
        "adaptive-avg": lambda x: F.adaptive_avg_pool1d(x, 3),
        "adaptive-max": lambda x: F.adaptive_max_pool1d(x, 3),
        "unpool": lambda x: unpooled(x, 1),
        "nearest": lambda x: F.interpolate(x, scale_factor=1.2),
        "linear": lambda x: F.interpolate(x, scale_factor=1.1, mode="linear"),
        "reflect": lambda x: F.pad(x, (2, -1), "reflect"),
    },
    4: {
        "max-pool": lambda x: F.max_pool2d(x, 2, 1, dilation=2),
        "avg-pool": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        "adaptive-avg": lambda x: F.adaptive_avg_pool2d(x, (2, None)),
        "global-avg": lambda x: F.adaptive_avg_pool2d(x, 1),
        "adaptive-max": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
        "fractional": lambda x: F.fractional_max_pool2d(x, 2, (2, 2), _random_samples=phases(x)),
        "unpool": lambda x: unpooled(x, 2),
        "nearest": lambda x: F.interpolate(x, scale_factor=(1.2, 2.1)),
        "nearest-exact": lambda x: F.interpolate(x, scale_factor=(1.2, 2.1), mode="nearest-exact"),
        "bicubic": lambda x: F.interpolate(x, scale_factor=1.1, mode="bicubic"),
        "antialias": lambda x: F.interpolate(x, scale_factor=(1.1, 0.7), mode="bilinear", antialias=True),
        "lanczos": lambda x: F.interpolate(x, scale_factor=0.7, mode="lanczos", antialias=True),
        "transposed-size": lambda x: F.interpolate(x, (x.shape[3], x.shape[2]), mode="bilinear", align_corners=True),
        "area": lambda x: F.interpolate(x, scale_factor=0.5, mode="area"),
        "replicate": lambda x: F.pad(x, (1, 2, 0, 3), "replicate"),
        "circular": lambda x: F.pad(x, (1, 2, 0, 1), "circular"),
        "pad-to-multiple": lambda x: F.pad(x, (0, -x.shape[3] % 4, 1, -1), value=0.5),
        "fold": lambda x: F.fold(F.unfold(x, 2, padding=1), x.shape[2:], 2, padding=1),
        "warp": lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False),
    },
    5: {
        "max-pool": lambda x: F.max_pool3d(x, 2),
        "avg-pool": lambda x: F.avg_pool3d(x, 2, 1),
        "adaptive-avg": lambda x: F.adaptive_avg_pool3d(x, 2),
        "adaptive-max": lambda x: F.adaptive_max_pool3d(x, 2),
        "fractional": lambda x: F.fractional_max_pool3d(x, 2, (1, 2, 2), _random_samples=phases(x)),
        "unpool": lambda x: unpooled(x, 3),
        "nearest": lambda x: F.interpolate(x, scale_factor=(1.2, 2.1, 0.5)),
        "reflect": lambda x: F.pad(x, (1, 2, 0, 1, 1, 1), "reflect"),
        "warp": lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, 0, :3, :4], x.shape, True), align_corners=True),
    },
}  # fmt: skip
SHAPES = {
    2: [(4, 5), (7, 3), (2, 18)],
    3: [(2, 3, 7), (1, 1, 4), (3, 2, 12)],
    4: [(2, 3, 6, 7), (1, 1, 4, 3), (3, 2, 9, 5)],
    5: [(2, 3, 4, 5, 6), (1, 1, 3, 4, 5)],
}
EVERY_CALL = [
    pytest.param(rank, fn, id=f"{name}-{rank}") for rank, calls in CALLS.items() for name, fn in calls.items()
]


def all_dynamic(rank):
    return [{axis: f"n{axis}" for axis in range(rank)}]


@pytest.mark.parametrize(("rank", "fn"), EVERY_CALL)
def test_results_and_gradients_match_eager_at_other_sizes(rank, fn):
    example, *others = [(randn(*shape),) for shape in SHAPES[rank]]
    assert_matches_eager(with_gradients(fn), example, all_dynamic(rank), others)


def penalty(fn, x):
    (slope,) = torch.autograd.grad(fn(x).sin().sum(), x, create_graph=True)
    return slope.square().sum()


#: Of the others, PyTorch has no second derivative, or none that keeps sizes dynamic.
TWICE = [
    call for call in EVERY_CALL if not call.id.startswith(("bag", "by-", "segment", "warp", "cumprod", "scatter-prod"))
]


@pytest.mark.parametrize(("rank", "fn"), TWICE)
def test_differentiating_our_gradient_matches_double_backward(rank, fn):
    def second(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(penalty(fn, x), x)

    # At these sizes no scale leaves an axis unchanged, where PyTorch's backward kernels are not its forward's adjoints.
    example, other = randn(*SHAPES[rank][0]).requires_grad_(), randn(2, 3, *range(10, 8 + rank))
    graph = decomp.from_torch(lambda x: penalty(fn, x), [example], all_dynamic(rank))
    assert_close(run(decomp.grad(graph), [other])[1:], eager(second, [other]))


def test_a_sparse_gradient_is_given_in_full():
    def step(weight, indices, sparse):
        weight = weight.detach().requires_grad_()
        loss = F.embedding(indices, weight, sparse=sparse).sum() + F.embedding_bag(indices, weight, sparse=sparse).sum()
        return torch.autograd.grad(loss + weight.gather(0, indices, sparse_grad=sparse).sum(), weight)

    args = randn(4, 2), torch.tensor([[1, 3], [1, 0]])
    with pytest.warns(decomp.CaptureWarning, match="could not be compared"):  # eager cannot add these sparse gradients
        graph = decomp.from_torch(step, (*args, True))
    assert_close(run(graph, args), step(*args, False))


def test_a_mask_takes_one_value_for_each_place_that_it_picks():
    args = randn(4), torch.tensor([True, False, True, False]), randn(2)
    graph = assert_matches_eager(with_gradients(assigned), args)
    with pytest.raises(decomp.ShapeError, match="out of range"):
        run(graph, (args[0], torch.tensor([True, False, False, False]), args[2]))


def test_reading_by_a_constant_mask_reads_no_size():
    mask = torch.tensor([True, False, True])
    graph = assert_matches_eager(with_gradients(lambda x: x[:, mask]), [randn(2, 3)], [{0: "N"}], [[randn(5, 3)]])
    assert "read_size" not in decomp.decompose(graph).op_counts()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_same_padding_with_an_even_kernel_is_right_at_other_sizes(mode):
    conv = torch.nn.Conv2d(2, 4, (2, 3), dilation=(3, 2), padding="same", padding_mode=mode)
    step = with_gradients(conv.double().requires_grad_(False))
    assert_matches_eager(step, [randn(2, 2, 7, 8)], [{2: "H", 3: "W"}], [[randn(2, 2, 4, 5)]])
