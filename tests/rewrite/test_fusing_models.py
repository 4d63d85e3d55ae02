"""A backend's fusions, each by one rule, on every layer of real models. PyTorch in f64 is the reference."""

import copy
import warnings

import numpy as np
import pytest
import torch
import transformers

import decomp
import primitives as p
from decomp import ops
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def conv_relu(x, w, b, *, stride, padding):
    return ops.relu(ops.conv(x, w, b, stride=stride, padding=padding))


def conv_relu_backward(x, w, out, g, *, stride, padding):
    return ops.conv_grad(x, w, ops.relu_grad(out, g), stride=stride, padding=padding)


def linear_gelu(x, w, b, *, approximate):
    return ops.gelu(x @ w.T + b, approximate=approximate)


def linear_gelu_backward(x, w, b, g, *, approximate):
    linear_grad = ops.gelu_grad(x @ w.T + b, g, approximate=approximate)
    return linear_grad @ w, linear_grad.T @ x, ops.sum(linear_grad, axis=0)


def attend(q, k, v, scale):
    return ops.softmax(q @ k * scale) @ v


def attend_masked(q, k, v, scale, mask):
    return ops.softmax(q @ k.mT * scale + mask) @ v


def attend_backward(q, k, v, weights, scale, g):
    scores_grad = ops.softmax_grad(weights, g @ v.mT) * scale
    return scores_grad @ k, scores_grad.mT @ q, weights.mT @ g


CONVOLUTIONS = conv_relu, conv_relu_backward
LINEARS = linear_gelu, linear_gelu_backward
LAYERS = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=24, initializer_range=0.2)


def vgg():
    first, second = torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.Conv2d(4, 6, 3, stride=2)
    return torch.nn.Sequential(first, torch.nn.ReLU(inplace=True), torch.nn.AvgPool2d(2), second, torch.nn.ReLU())


def encoder():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def bert(attention="eager"):
    config = transformers.BertConfig(vocab_size=20, attn_implementation=attention, **LAYERS)
    return transformers.BertModel(config, add_pooling_layer=False).eval()


def vit():
    config = transformers.ViTConfig(image_size=8, patch_size=4, attn_implementation="eager", **LAYERS)
    return transformers.ViTModel(config, add_pooling_layer=False).eval()


def gpt2():
    sizes = dict(vocab_size=20, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0, initializer_range=0.2)
    return transformers.GPT2Model(transformers.GPT2Config(use_cache=False, attn_implementation="eager", **sizes)).eval()


def llama():
    settings = dict(vocab_size=20, num_key_value_heads=1, use_cache=False, attn_implementation="eager")
    return transformers.LlamaModel(transformers.LlamaConfig(**settings, **LAYERS)).eval()


def tokens(batch, length):
    return torch.randint(1, 20, (batch, length))  # ONNX does not know that the padding token, 0, has no gradient


SEQUENCE = {0: "B", 1: "T"}
#: The model, its input at two sizes, its dynamic axes, and the formulas that it has in each of its two layers.
MODELS = {
    "vgg": (vgg, lambda n, m: torch.randn(n, 3, m + 4, 9), {0: "B", 2: "H"}, CONVOLUTIONS),
    "encoder": (encoder, lambda n, m: torch.randn(n, m, 16), SEQUENCE, LINEARS),
    "bert": (bert, tokens, SEQUENCE, (*LINEARS, attend, attend_backward)),
    "bert-sdpa": (lambda: bert("sdpa"), tokens, SEQUENCE, LINEARS),
    "vit": (vit, lambda n, _: torch.randn(n, 3, 8, 8), {0: "B"}, (*LINEARS, attend, attend_backward)),
    "gpt2": (gpt2, tokens, SEQUENCE, (*LINEARS, attend_masked, attend_backward)),
    "llama": (llama, tokens, SEQUENCE, (attend_masked, attend_backward)),
}


class Loss(torch.nn.Module):
    def __init__(self, model, autocast):
        super().__init__()
        self.model, self.autocast = model, autocast

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            result = self.model(x)
        return (getattr(result, "last_hidden_state", result).double() + 1).sin().mean()


def through_onnx(loss, example, axes, path, opset):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = dict(input_names=["x"], dynamic_axes={"x": axes}, opset_version=opset, do_constant_folding=False)
        torch.onnx.export(loss, (example,), path, dynamo=False, **options)
    return decomp.grad(decomp.load(path))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("vgg", "f32"),
        ("bert", "f32"),
        ("bert", "onnx-17"),
        ("gpt2", "autocast"),
        *(sweep(name, "f32") for name in MODELS if name not in ("vgg", "bert")),
        *(sweep(name, "autocast") for name in MODELS if name != "gpt2"),
        *(sweep(name, "bf16") for name in MODELS),
        *(sweep(name, "onnx-20") for name in ("vgg", "bert", "bert-sdpa", "vit")),
    ],
)
def test_each_rule_fires_on_every_layer_and_the_gradients_stay_right(name, way, tmp_path):
    torch.manual_seed(0)
    make_model, make_input, axes, formulas = MODELS[name]
    loss, example, x = Loss(make_model(), way == "autocast"), make_input(3, 7), make_input(2, 5)
    with torch.no_grad():
        for parameter in loss.parameters():  # an exporter merges equal ones
            parameter += 0.05 * torch.randn_like(parameter)
    if way == "bf16":
        loss = loss.bfloat16()
        example, x = (each.bfloat16() if each.is_floating_point() else each for each in (example, x))
    reference = Loss(copy.deepcopy(loss.model).double(), autocast=False)
    reference(x.double() if x.is_floating_point() else x).backward()
    if way.startswith("onnx"):
        step = through_onnx(loss, example, axes, tmp_path / "model.onnx", int(way[-2:]))
    else:
        step = decomp.from_torch(loss, (example,), [axes], backward=True)

    rules = [decomp.rule(formula)(decomp.op(formula)) for formula in formulas]
    names = [formula.__name__ for formula in formulas]
    fused = decomp.decompose(step, target=decomp.Target("npu", {*p.NAMES, *names}, rules=rules))

    assert {name: fused.op_counts().get(name) for name in names} == dict.fromkeys(names, 2)
    (x_type,) = (value for name, value in fused.inputs.items() if name not in fused.stored)
    given = x.double().numpy().astype(x_type.dtype.numpy)
    results = dict(zip(fused.outputs, decomp.compile(fused, backend="numpy")(given)))
    wanted = {f"{name}.grad": each.grad.numpy() for name, each in reference.named_parameters() if each.grad is not None}
    errors = np.concatenate([(np.float64(results[name]) - wanted[name]).ravel() for name in wanted])
    size = np.linalg.norm(np.concatenate([each.ravel() for each in wanted.values()]))
    assert np.linalg.norm(errors) < (5e-2 if way in ("autocast", "bf16") else 1e-5) * size
