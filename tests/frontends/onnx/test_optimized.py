"""Whole models as ONNX Runtime's optimizers leave them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import decomp
from decomp import ops
from tests.frontends.onnx.exported import export_module
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run
from tests.sweeps import sweep

SMALL = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24, initializer_range=0.3)


class Transformer(nn.Module):
    def __init__(self, family, **settings):
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(family, use_cache=False, **SMALL, **settings)
        self.model = transformers.AutoModel.from_config(config, attn_implementation="eager")

    def forward(self, x, mask=None):
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def tokens(batch, length):
    return torch.randint(50, (batch, length)), (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def images(batch, length):
    return (torch.randn(batch, 3, 8, 8),)


def cnn():
    features = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.Conv2d(4, 4, 3), nn.SiLU()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64, 5), nn.Tanh(), nn.Linear(5, 3))


MODELS = {
    "cnn": (cnn, images),
    "bert": (lambda: Transformer("bert", vocab_size=50), tokens),
    "gpt2": (lambda: Transformer("gpt2", vocab_size=50), tokens),
    "llama": (lambda: Transformer("llama", vocab_size=50, num_key_value_heads=1), tokens),
    "vit": (lambda: Transformer("vit", image_size=8, patch_size=4), images),
}


def optimize(source, target, kind):
    if kind == "extended":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(target), 4
        onnxruntime.InferenceSession(source, options)
    else:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(source), kind, num_heads=2, hidden_size=16, opt_level=1).save_model_to_file(str(target))


@pytest.mark.parametrize(
    ("name", "kind", "fused"),
    [
        ("cnn", "extended", "FusedConv FusedGemm QuickGelu"),
        sweep("bert", "extended", "LayerNormalization FusedMatMul BiasGelu"),
        sweep("bert", "bert", "EmbedLayerNormalization Attention SkipLayerNormalization"),
        sweep("gpt2", "extended", "FastGelu"),
        sweep("gpt2", "gpt2", "FastGelu SkipLayerNormalization"),
        sweep("llama", "extended", "SimplifiedLayerNormalization QuickGelu"),
        sweep("llama", "gpt2", "SkipSimplifiedLayerNormalization"),
        sweep("vit", "vit", "SkipLayerNormalization BiasGelu"),
    ],
)
def test_an_optimized_model_runs_and_has_the_gradient_of_the_original(tmp_path, name, kind, fused):
    torch.manual_seed(0)
    make, draw = MODELS[name]
    module, example, path = make().eval(), draw(2, 5), tmp_path / "optimized.onnx"
    dynamic = [{0: "B", 1: "T"} if draw is tokens else {0: "B"}] * len(example)
    optimize(export_module(module, example, dynamic, tmp_path / "model.onnx", "script", opset=14), path, kind)
    assert set(fused.split()) <= {node.op_type for node in onnx.load(path).graph.node}

    model = decomp.load(path)
    types = {name: x.type for name, x in model.inputs.items() if name not in model.stored}

    def feed(tensors):
        return {name: x.numpy().astype(type.dtype.numpy) for (name, type), x in zip(types.items(), tensors)}

    assert_matches_onnx_runtime(path, [feed(draw(3, 7)), feed(draw(1, 1))], 2e-5)

    # The gradient of the first weight, or of the image, has come through every layer.
    batch, first = draw(3, 4), next(module.parameters())
    source = first if draw is tokens else batch[0].clone().requires_grad_()
    loss = module(*(batch if draw is tokens else [source])).sigmoid().sum()
    (expected,) = torch.autograd.grad(loss, source)
    wrt = next((name for name, array in model.stored.items() if array.shape == source.shape), "input0")
    step = decomp.grad(decomp.trace(lambda **inputs: ops.sum(ops.sigmoid(model(**inputs)[0])), **types), wrt=[wrt])
    gradient = run(step, **feed(batch))[f"{wrt}.grad"]
    np.testing.assert_allclose(gradient, expected, 1e-3, 1e-4 * expected.abs().max().item())


DECODER = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
decoder (float[B, T, 64] x, int64[B, total] mask, float[B, 1, past, 16] keys, float[B, 1, past, 16] values)
    => (y, new_keys, new_values) <int64[1] one = {1}, int64 axis = {1}> {
    count = ReduceSum(mask, one)
    wide_last = Sub(count, one)
    last = Cast<to = 6>(wide_last)
    shape = Shape(mask)
    wide_total = Gather(shape, axis)
    total = Cast<to = 6>(wide_total)
    y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
        x, "", "", keys, values, last, total, cos, sin)
}"""


def test_a_decoder_whose_lengths_come_from_its_mask_reads_no_size_and_freezes_its_angles(tmp_path):
    rng, proto, path = np.random.default_rng(0), onnx.parser.parse_model(DECODER), tmp_path / "decoder.onnx"

    def floats(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    proto.graph.initializer.extend(onnx.numpy_helper.from_array(floats(12, 8), name) for name in ("cos", "sin"))
    onnx.save(proto, path)
    feeds = [
        dict(x=floats(b, t, 64), mask=np.ones((b, p + t), int), keys=floats(b, 1, p, 16), values=floats(b, 1, p, 16))
        for b, t, p in [(2, 4, 0), (2, 1, 4), (1, 3, 5)]
    ]
    assert_matches_onnx_runtime(path, feeds)
    graph = decomp.load(path)
    assert "read_size" not in graph.op_counts()
    assert set(graph.frozen) == {"cos", "sin"}
