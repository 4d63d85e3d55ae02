"""Running a graph through each export route, in the real program at its other end."""

import numpy as np
import onnx
from safetensors.numpy import load_file

import decomp
from decomp.foreign.runtimes import load_exported
from decomp.foreign.torch_arrays import to_array, to_tensor

#: The routes that keep sizes dynamic, and then all of them.
DYNAMIC = ["onnxruntime", "xla", "fx"]
ALL = [*DYNAMIC, "iree"]


def in_openvino(path):
    """As `load_exported`, for OpenVINO on the CPU."""
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    taken = {name for each in model.inputs for name in each.names}
    return lambda arrays: list(model({name: arrays[name] for name in arrays if name in taken}).to_tuple())


def portable_artifact(path):
    """The module's bytes for a consumer of StableHLO that is up to twelve weeks older than JAX."""
    from jaxlib.mlir.dialects import stablehlo

    version = stablehlo.get_version_from_compatibility_requirement(stablehlo.StablehloCompatibilityRequirement.WEEK_12)
    return stablehlo.serialize_portable_artifact_str(path.read_text("utf-8"), version)


def exported(graph, route, folder, sizes=None):
    """A function from the inputs that have no stored value, by name, to the outputs."""
    if route in ("fx", "aten"):
        module = decomp.to_torch(graph, target="aten" if route == "aten" else None)
        return lambda arrays: [to_array(tensor) for tensor in module(*map(to_tensor, arrays.values()))]
    if route == "openvino":
        decomp.export(graph, folder / "graph.onnx", sizes, target="openvino", state="external")
        run = in_openvino(folder / "graph.onnx")
        return lambda arrays: run(load_file(folder / "graph.safetensors") | arrays)
    path = folder / ("graph.onnx" if route == "onnxruntime" else "graph.mlir")
    decomp.export(graph, path, sizes)
    run = load_exported(path, route)
    if route == "onnxruntime":
        onnx.checker.check_model(path, full_check=True)
        return run
    portable_artifact(path)
    return lambda arrays: run({name: {**graph.stored, **arrays}[name] for name in graph.inputs})


def run(route, folder, function, **arrays):
    """Trace `function` with every size dynamic, unless the route needs them fixed, and run it."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    shapes = {name: [f"n{size}" for size in array.shape] for name, array in arrays.items()}
    graph = decomp.trace(function, **{name: f"{arrays[name].dtype}[{', '.join(shapes[name])}]" for name in arrays})
    sizes = {name: int(name[1:]) for name in graph.size_names}
    return exported(graph, route, folder, sizes if route == "iree" else None)(arrays)
