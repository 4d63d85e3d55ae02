"""Comparing what we make of a case's saved program with eager Paddle, forward and backward."""

import warnings

import numpy as np

import decomp
import primitives
from tests.frontends.paddle.cases import chances, normal, on_kinks, single
from tests.frontends.paddle.programs import as_list, has_gradient, paddle, save_program, with_gradients

SIZES = ({"N": 2, "D": 4, "H": 6, "W": 7}, {"N": 3, "D": 5, "H": 9, "W": 4})
#: For each kind of draw, one of the same range that is full of ties.
TIED = {
    normal: on_kinks,
    single: lambda rng, shape: on_kinks(rng, shape).astype(np.float32),
    chances: lambda rng, shape: rng.choice([0.25, 0.5, 0.75], shape),
}
#: The further feeds that the conformance sweep tries, as their sizes and the draws that they replace.
EDGES = {
    "ties": (SIZES[0], TIED),
    "one row": (SIZES[1] | {"N": 1}, {}),
    "ones": (dict.fromkeys(SIZES[0], 1), {}),
}


def feed_of(case, rng, sizes, draws=None):
    def drawn(draw, shape):
        return np.asarray((draws or {}).get(draw, draw)(rng, [int(sizes.get(dim, dim)) for dim in shape.split()]))

    return {name: drawn(*each) for name, each in case.inputs.items()}


def saved_case(folder, case, *, static=False):
    """The saved program, and arrays for it at each of SIZES. A `static` one is for the first of those alone."""
    rng = np.random.default_rng(0)
    feeds = [feed_of(case, rng, sizes) for sizes in SIZES]
    shapes = {
        name: [-1 if dim in SIZES[0] else int(dim) for dim in shape.split()] for name, (_, shape) in case.inputs.items()
    }
    if static:
        feeds, shapes = feeds[:1], {name: list(array.shape) for name, array in feeds[0].items()}
    return save_program(folder, with_gradients(case.function, feeds[0], shapes)), feeds


def _weights(y):
    return paddle.to_tensor(np.cos(np.arange(y.size)).reshape(y.shape)).astype(y.dtype)


def _eager_results(function, feed):
    """The inputs that have a gradient, the results, and those of them that are differentiated."""
    inputs = [paddle.to_tensor(array, stop_gradient=not has_gradient(name, array)) for name, array in feed.items()]
    with warnings.catch_warnings(action="ignore"):
        results = as_list(function(*inputs))
    differentiable = [y for y in results if y.is_floating_point() and not y.stop_gradient]
    return [x for x in inputs if not x.stop_gradient], results, differentiable


def in_eager(function, feed):
    """What `with_gradients` saves."""
    sources, results, differentiable = _eager_results(function, feed)
    arrays = [y.numpy() for y in results]
    if not differentiable:
        return arrays
    # Some of Paddle's kernels misread a gradient that is a view, so it comes from a product, as in the program.
    loss = paddle.add_n([(y * _weights(y)).sum().astype("float64") for y in differentiable])
    return arrays + [each.numpy() for each in paddle.grad(loss, sources, allow_unused=True) if each is not None]


def by_differences(function, feed):
    """The same, with central differences of eager results for the gradients. The inputs should be f64."""

    def loss(name, position, step):
        moved = feed[name].copy()
        moved[position] += step
        return sum(float((y * _weights(y)).sum()) for y in _eager_results(function, feed | {name: moved})[2])

    def gradient(name, step=1e-6):
        slopes = [(loss(name, at, step) - loss(name, at, -step)) / (2 * step) for at in np.ndindex(feed[name].shape)]
        return np.reshape(slopes, feed[name].shape)

    results = [y.numpy() for y in _eager_results(function, feed)[1]]
    return results + [gradient(name) for name, array in feed.items() if has_gradient(name, array)]


def expected_of(case, saved, feed):
    if case.reference == "executor":
        return saved.run(feed)
    return {"eager": in_eager, "differences": by_differences}[case.reference](case.function, feed)


def compiled(saved):
    low = decomp.decompose(decomp.load(saved.path))
    assert set(low.op_counts()) <= {*primitives.NAMES, "read_size", "scan", "while_loop", "cond"}
    run = decomp.compile(low, backend="numpy")
    if "seed.new" not in low.output_names:
        return run
    return lambda **feed: run(**feed)[:-1]  # a training step with random ops also gives its next seed


def assert_same(case, feed, results, expected):
    """Each result is close to Paddle's, relative to the largest element of that."""
    # Paddle keeps most attributes as f32, and works out some factors of an f64 kernel in f32.
    tolerance = 2e-5 if any(array.dtype == np.float32 for array in feed.values()) else case.tolerance
    assert len(results) == len(expected), f"{len(results)} results, but Paddle has {len(expected)}"
    for at, (ours, theirs) in enumerate(zip(results, expected)):
        where = f"result {at} for inputs of {[list(array.shape) for array in feed.values()]}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"{where} is {ours.dtype}{list(ours.shape)}, but Paddle's is {theirs.dtype}{list(theirs.shape)}"
        )
        if case.skips_nans:
            ours, theirs = ours[~np.isnan(theirs)], theirs[~np.isnan(theirs)]
        scale = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=where)


def assert_conforms(case, saved, feeds):
    run = compiled(saved)
    for feed in feeds:
        assert_same(case, feed, run(**feed), expected_of(case, saved, feed))
