"""Ten small models with random weights, in training mode, each of which returns its loss.

model = ZOO["gpt2"]
module = model.build(dropout=0.1)
graph = decomp.from_torch(module, model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
for sizes in model.others:
    expected = eager_step(module, model.inputs(**sizes))     # {"loss": ..., "<name>.grad": ..., "<name>.new": ...}
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, CLASSES, IGNORED = 61, 5, -100


@dataclass(frozen=True)
class Task:
    """What a family of models is fed: `draw(**sizes)`, the axes that those sizes name, and the sizes to try."""

    draw: Callable
    dynamic: list[dict[int, str]]
    traced: dict[str, int]
    others: list[dict[str, int]]


@dataclass(frozen=True)
class Model(Task):
    make: Callable

    def build(self, dropout=0.0):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.make(dropout).train()

    def inputs(self, dtype=torch.float32, **sizes):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return tuple(x.to(dtype) if x.is_floating_point() else x for x in self.draw(**sizes))


def eager_step(module, inputs):
    """What `from_torch(module, inputs, backward=True)` should return, as arrays by name. `module` is not changed."""
    module = copy.deepcopy(module)
    loss = module(*inputs)
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    grads = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
    results = {"loss": loss} | {f"{name}.grad": grad for name, grad in zip(trained, grads)}
    results |= {f"{name}.new": buffer for name, buffer in module.named_buffers()}
    return {name: tensor.detach().numpy() for name, tensor in results.items()}


def task(draw, dynamic, names, traced, *others):
    return Task(draw, dynamic, dict(zip(names, traced)), [dict(zip(names, sizes)) for sizes in others])


def padded_tokens(batch, length):
    """Tokens, a mask that pads the end of the first row, and labels that ignore the padding."""
    tokens = torch.randint(3, VOCABULARY, (batch, length))
    mask = torch.ones_like(tokens)
    mask[0, max(length - 2, 2) :] = 0
    return tokens, mask, torch.where(mask == 1, tokens, IGNORED)


IMAGES = task(
    lambda B, H, W: (torch.randn(B, 3, H, W), torch.randint(CLASSES, (B,))),
    [{0: "B", 2: "H", 3: "W"}, {0: "B"}],
    "BHW", (7, 72, 88), (4, 96, 64), (1, 72, 88), (3, 67, 81), (2, 64, 64), (2, 8, 8),
)  # fmt: skip
VOLUMES = task(
    lambda B, D, H, W: (torch.randn(B, 1, D, H, W), torch.randint(3, (B, D, H, W))),
    [{0: "B", 2: "D", 3: "H", 4: "W"}, {0: "B", 1: "D", 2: "H", 3: "W"}],
    "BDHW", (7, 6, 10, 14), (4, 8, 12, 6), (1, 6, 10, 14), (3, 7, 9, 11), (2, 8, 8, 8), (2, 2, 4, 4),
)  # fmt: skip
TEXT = task(
    lambda B, S: padded_tokens(B, S),
    [{0: "B", 1: "S"}] * 3,
    "BS", (7, 11), (4, 24), (1, 11), (3, 17), (5, 5), (2, 1),
)  # fmt: skip
TRANSLATION = task(
    lambda B, S, T: (*padded_tokens(B, S)[:2], padded_tokens(B, T)[2]),
    [{0: "B", 1: "S"}, {0: "B", 1: "S"}, {0: "B", 1: "T"}],
    "BST", (7, 11, 13), (4, 24, 6), (1, 11, 13), (3, 17, 9), (5, 5, 5), (2, 1, 1),
)  # fmt: skip
SPEECH = task(
    lambda B, T: (torch.randn(B, 6, 20), *padded_tokens(B, T)[1:]),
    [{0: "B"}, {0: "B", 1: "T"}, {0: "B", 1: "T"}],
    "BT", (7, 11), (4, 24), (1, 11), (3, 17), (5, 5), (2, 1),
)  # fmt: skip

ZOO: dict[str, Model] = {}


def model_for(task, zoo=ZOO):
    def register(make):
        zoo[make.__name__] = Model(**vars(task), make=make)
        return make

    return register


class TransformersLoss(nn.Module):
    """The loss of the `transformers` model `architecture`, whose positional inputs are passed as `keywords`."""

    def __init__(self, architecture, keywords, options=None, **settings):
        import transformers

        super().__init__()
        transformers.logging.set_verbosity_error()
        kind = getattr(transformers, architecture)
        self.net = kind(kind.config_class(**settings))
        self.keywords, self.options = keywords, options or {}

    def forward(self, *inputs):
        return self.net(**dict(zip(self.keywords, inputs)), **self.options).loss


def classifier(family, options=None, **settings):
    settings |= dict(num_labels=CLASSES, problem_type="single_label_classification")
    return TransformersLoss(f"{family}ForImageClassification", ("pixel_values", "labels"), options, **settings)


def language_model(architecture, keywords=("input_ids", "attention_mask", "labels"), **settings):
    return TransformersLoss(architecture, keywords, vocab_size=VOCABULARY, use_cache=False, **settings)


def encoder_settings(dropout):
    return dict(
        hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2,
        hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout,
    )  # fmt: skip


@model_for(IMAGES)
def resnet(dropout):
    return classifier("ResNet", layer_type="basic", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])


@model_for(IMAGES)
def mobilenetv2(dropout):
    # TensorFlow-style padding calls int() on the height and width, which would fix them.
    settings = dict(depth_multiplier=0.25, finegrained_output=False, tf_padding=False)
    return classifier("MobileNetV2", classifier_dropout_prob=dropout, **settings)


@model_for(IMAGES)
def convnext(dropout):
    settings = dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], layer_scale_init_value=0.5)
    return classifier("ConvNext", drop_path_rate=dropout, **settings)


@model_for(IMAGES)
def vit(dropout):
    return classifier(
        "ViT", {"interpolate_pos_encoding": True}, image_size=32, patch_size=8, **encoder_settings(dropout)
    )


@model_for(TEXT)
def bert(dropout):
    return language_model("BertForMaskedLM", max_position_embeddings=64, **encoder_settings(dropout))


@model_for(TEXT)
def gpt2(dropout):
    return language_model(
        "GPT2LMHeadModel", n_embd=16, n_layer=1, n_head=2, n_positions=64, bos_token_id=1, eos_token_id=2,
        embd_pdrop=dropout, attn_pdrop=dropout, resid_pdrop=dropout,
    )  # fmt: skip


@model_for(TEXT)
def llama(dropout):
    return language_model(
        "LlamaForCausalLM", hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, max_position_embeddings=64, attention_dropout=dropout,
    )  # fmt: skip


@model_for(TRANSLATION)
def t5(dropout):
    return language_model(
        "T5ForConditionalGeneration", d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2,
        decoder_start_token_id=0, dropout_rate=dropout,
    )  # fmt: skip


def encoder_decoder_settings(dropout):
    half = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    both = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in half.items()}
    tokens = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1)
    return dict(d_model=16, dropout=dropout, attention_dropout=dropout, **both, **tokens)


@model_for(SPEECH)
def whisper(dropout):
    return language_model(
        "WhisperForConditionalGeneration", ("input_features", "decoder_attention_mask", "labels"),
        num_mel_bins=6, max_source_positions=10, max_target_positions=64, suppress_tokens=None,
        begin_suppress_tokens=None, **encoder_decoder_settings(dropout),
    )  # fmt: skip


class UNet3D(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.fine, self.coarse, self.merge = self.stage(1, 4), self.stage(4, 8), self.stage(4 + 8, 4)
        self.dropout = nn.Dropout3d(dropout)
        self.head = nn.Conv3d(4, 3, kernel_size=1)

    @staticmethod
    def stage(channels_in, channels):
        convolution = nn.Conv3d(channels_in, channels, kernel_size=3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.InstanceNorm3d(channels, affine=True), nn.PReLU(channels))

    def forward(self, volume, labels):
        fine = self.fine(volume)
        coarse = self.dropout(self.coarse(F.max_pool3d(fine, 2)))
        enlarged = F.interpolate(coarse, size=fine.shape[2:], mode="trilinear")
        logits = self.head(self.merge(torch.cat([fine, enlarged], dim=1)))
        return F.cross_entropy(logits, labels) + 0.1 * logits.amax(dim=(2, 3, 4)).mean()


@model_for(VOLUMES)
def unet3d(dropout):
    return UNet3D(dropout)
