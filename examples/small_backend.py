"""A whole backend: thirty primitives, a loop that runs them, the conformance kit, and then a network trained on it.

The other ten primitives, convolution among them, are lowered to these thirty.
"""

import numpy as np

import decomp
from decomp import demo
from decomp.testing import verify_backend
from shape_infer import evaluate


def div(x, y):
    return x / y if x.dtype.kind == "f" else x // y


def power(x, y):
    if x.dtype.kind == "f":
        return x**y
    return np.where((y < 0) & (abs(x) != 1), 0, x ** np.where(y < 0, y % 2, y))


def strided_slice(x, start, shape, step):
    return x[np.ix_(*(first + np.arange(count) * each for first, count, each in zip(start, shape, step)))]


def reduce_max(x, axes):
    lowest = False if x.dtype == bool else -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return x.max(axes, initial=lowest)


def scatter_add(x, index, updates, axis):
    places, total = list(np.indices(index.shape, sparse=True)), x.copy()
    places[axis] = index
    np.add.at(total, tuple(places), updates)
    return total


KERNELS = {
    "constant": lambda value: value,
    "iota": lambda size: np.arange(size),
    "dim": lambda size: np.int64(size),
    "cast": lambda x, dtype: x.astype(dtype.numpy),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "floor": np.floor,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": div,
    "pow": power,
    "less": np.less,
    "equal": np.equal,
    "where": np.where,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": np.transpose,
    "broadcast": np.broadcast_to,
    "slice": strided_slice,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "reduce_sum": lambda x, axes: x.sum(axes, x.dtype),
    "reduce_max": reduce_max,
    "cumsum": lambda x, axis: x.cumsum(axis, x.dtype),
    "cumprod": lambda x, axis: x.cumprod(axis, x.dtype),
    "argsort": lambda x, axis: x.argsort(axis, kind="stable"),
    "gather": lambda x, index, axis: np.take_along_axis(x, index, axis),
    "scatter_add": scatter_add,
    "matmul": np.matmul,
}


def run(graph, **arrays):
    """Run a graph of our kernels' ops: read the sizes off the inputs, and put them into each node's attributes."""
    sizes = graph.binder.bind({name: array.shape for name, array in arrays.items()})
    values = {graph.inputs[name]: array for name, array in arrays.items()}
    for node in graph.nodes:
        attributes = node.attrs.map_sizes(lambda size: evaluate(size, sizes))
        values[node.output] = KERNELS[node.op.name](*(values[x] for x in node.inputs), **attributes)
    return {name: values[value] for name, value in graph.outputs.items()}


if __name__ == "__main__":
    report = verify_backend(KERNELS, dtypes=["f32", "i64", "bool"])
    print(report)
    assert report.ok

    train = decomp.with_optimizer(demo.training_step(), decomp.optim.SGD(lr=1.0))
    train = decomp.decompose(train, target=set(KERNELS))
    state, random, losses = train.stored, np.random.default_rng(0), []
    for _ in range(20):
        volume, mask = demo.random_batch(random)
        results = run(train, volume=volume, mask=mask, **state)
        state = {name: results[f"{name}.new"] for name in state}
        losses.append(results["loss"])
    print(f"\nTraining a 3-D network on it took the loss from {losses[0]:.3f} to {losses[-1]:.3f}.")
    assert losses[-1] < losses[0] / 2
