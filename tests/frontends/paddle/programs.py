"""Building and running programs in the real Paddle, to compare with what we make of their files."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import decomp
import primitives

os.environ.setdefault("GLOG_minloglevel", "2")  # Paddle logs a few lines for every program
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import paddle
    from paddle.autograd.ir_backward import grad

paddle.disable_signal_handler()


@contextlib.contextmanager
def static_mode():
    paddle.enable_static()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        paddle.disable_static()


@dataclass
class Saved:
    path: Path
    program: object
    outputs: list
    scope: object

    def run(self, feed):
        with static_mode(), paddle.static.scope_guard(self.scope):
            return paddle.static.Executor(paddle.CPUPlace()).run(self.program, feed=feed, fetch_list=self.outputs)


def save_program(folder, build, *, fetch=True, combined=True):
    """Save the program that `build()` makes and returns the outputs of, with its parameters beside it."""
    path, scope = Path(folder) / "model.json", paddle.static.Scope()
    with static_mode(), paddle.static.scope_guard(scope):
        paddle.seed(0)
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
            outputs = list(build())
            for column, value in enumerate(outputs if fetch else ()):
                paddle._pir_ops.fetch(value, f"out{column}", column)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        if not combined:
            paddle.static.save(main, str(path.with_suffix("")))
        elif parameters := main.global_block().all_parameters():
            paddle.static.save_vars(executor, str(folder), main, vars=parameters, filename="model.pdiparams")
        paddle.base.core.serialize_pir_program(main, str(path))
    return Saved(path, main, outputs, scope)


def has_gradient(name, array):
    return array.dtype.kind == "f" and not name.startswith("fixed")


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def with_gradients(function, feed, shapes):
    """A `build` for the results of `function`, and the gradients of a weighted sum of them for its float inputs."""

    def build():
        inputs = []
        for name, array in feed.items():
            inputs.append(paddle.static.data(name, shapes[name], array.dtype.name))
            inputs[-1].stop_gradient = not has_gradient(name, array)
        results = as_list(function(*inputs))
        terms = [
            (each * _weights(each)).sum().astype("float64")
            for each in results
            if each.is_floating_point() and not each.stop_gradient
        ]
        gradients = (
            grad(paddle.add_n(terms), [x for x in inputs if not x.stop_gradient], allow_unused=True) if terms else []
        )
        return [*results, *(each for each in gradients if each is not None)]

    return build


def _weights(x):
    weights = paddle.cos(paddle.arange(paddle.numel(x)).astype(x.dtype)).reshape(paddle.shape(x))
    weights.stop_gradient = True
    return weights


def assert_matches_paddle(saved, feeds, tolerance, backend="numpy", forms=()):
    """Each output is within `tolerance` of Paddle's, relative to the largest element of that.

    `forms` are the control forms that may be left beside the primitives.
    """
    low = decomp.decompose(decomp.load(saved.path))
    assert set(low.op_counts()) <= {*primitives.NAMES, *forms}
    compiled = decomp.compile(low, backend=backend)
    for feed in feeds:
        for name, ours, theirs in zip(low.output_names, compiled(**feed), saved.run(feed), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
            scale = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=name)
