"""Writing PyTorch modules as ONNX, with each of PyTorch's two exporters."""

import inspect
import warnings

import torch


def export_module(module, example, dynamic, path, exporter, opset=18, **options):
    """`dynamic` has an `{axis: name}` for each input. Weights keep their names, as nothing is folded into them."""
    names = [f"input{at}" for at in range(len(example))]
    if exporter == "dynamo":
        dims = {name: torch.export.Dim(name) for axes in dynamic for name in axes.values()}
        shapes = tuple({axis: dims[name] for axis, name in axes.items()} for axes in dynamic)
        is_variadic = len(inspect.signature(module.forward).parameters) < len(example)
        settings = dict(dynamo=True, verbose=False, dynamic_shapes=(shapes,) if is_variadic else shapes)
    else:
        settings = dict(dynamo=False, do_constant_folding=False, dynamic_axes=dict(zip(names, dynamic)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, example, path, input_names=names, opset_version=opset, **settings, **options)
    return path
