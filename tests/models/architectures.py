"""More models in the form of those in `zoo`: other families from `transformers`, and some written with `torch.nn`."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.models import zoo
from tests.models.zoo import (
    CLASSES,
    IMAGES,
    TEXT,
    TRANSLATION,
    VOCABULARY,
    TransformersLoss,
    classifier,
    encoder_decoder_settings,
    encoder_settings,
    language_model,
    task,
)

ARCHITECTURES: dict[str, zoo.Model] = {}
model_for = partial(zoo.model_for, zoo=ARCHITECTURES)

PICTURES = task(IMAGES.draw, IMAGES.dynamic, "BHW", (3, 32, 40), (2, 48, 32), (1, 37, 43))
FIXED_PICTURES = task(lambda B: IMAGES.draw(B, 32, 32), [{0: "B"}] * 2, "B", (3,), (2,), (1,))
SEGMENTS = task(
    lambda B, H, W: (torch.randn(B, 3, H, W), torch.randint(CLASSES, (B, H, W))),
    [{0: "B", 2: "H", 3: "W"}, {0: "B", 1: "H", 2: "W"}],
    "BHW", (3, 16, 24), (2, 32, 16), (1, 19, 21),
)  # fmt: skip
SIGNALS = task(
    lambda B, T: (torch.randn(B, T, 4), torch.randint(CLASSES, (B,))),
    [{0: "B", 1: "T"}, {0: "B"}],
    "BT", (3, 12), (2, 17), (1, 9),
)  # fmt: skip
FIXED_SIGNALS = task(lambda B: SIGNALS.draw(B, 4), [{0: "B"}] * 2, "B", (3,), (5,), (1,))
WAVES = task(lambda B, T: (torch.randn(B, T), torch.randint(CLASSES, (B,))), SIGNALS.dynamic, "BT", (3, 60), (1, 83))
GRAPHS = task(
    lambda N, E: (torch.randn(N, 4), torch.randint(N, (2, E))),
    [{0: "N"}, {1: "E"}],
    "NE",
    (5, 9),
    (8, 3),
    (1, 1),
    (3, 0),
)

DECODER = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, pad_token_id=0)
GROUPED = DECODER | dict(num_key_value_heads=1, head_dim=8)
ENCODER = encoder_settings(0.0)
NO_DROPOUT = dict(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)

LANGUAGE_MODELS = {
    "RobertaForMaskedLM": ENCODER,
    "AlbertForMaskedLM": ENCODER | dict(embedding_size=8),
    "ElectraForMaskedLM": ENCODER | dict(embedding_size=8),
    "DebertaV2ForMaskedLM": ENCODER | dict(relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]),
    "DistilBertForMaskedLM": dict(dim=16, hidden_dim=32, n_layers=1, n_heads=2, dropout=0.0, attention_dropout=0.0),
    "MPNetForMaskedLM": ENCODER,
    "ModernBertForMaskedLM": DECODER | dict(num_hidden_layers=2, local_attention=4),
    "MistralForCausalLM": GROUPED | dict(sliding_window=6),
    "Qwen2ForCausalLM": GROUPED,
    "Qwen3ForCausalLM": GROUPED,
    "Gemma2ForCausalLM": GROUPED | dict(sliding_window=6),
    "Phi3ForCausalLM": DECODER,
    "GPTNeoXForCausalLM": DECODER,
    "FalconForCausalLM": DECODER,
    "GPTJForCausalLM": dict(n_embd=16, n_layer=1, n_head=2, rotary_dim=4, n_positions=64, **NO_DROPOUT),
    "OPTForCausalLM": DECODER | dict(ffn_dim=32, word_embed_proj_dim=16, dropout=0.0),
    "MptForCausalLM": dict(d_model=16, n_layers=1, n_heads=2),
    "BloomForCausalLM": dict(hidden_size=16, n_layer=1, n_head=2),
}
SEQUENCE_TO_SEQUENCE = {
    "BartForConditionalGeneration": encoder_decoder_settings(0.0),
    "MarianMTModel": encoder_decoder_settings(0.0),
}
IMAGE_MODELS = {
    "RegNet": (PICTURES, dict(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], groups_width=4)),
    "ConvNextV2": (PICTURES, dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
    "PoolFormer": (PICTURES, dict(hidden_sizes=[4, 8, 8, 8], depths=[1] * 4)),
    "MobileNetV1": (PICTURES, dict(depth_multiplier=0.1, tf_padding=False, classifier_dropout_prob=0.0)),
    "Dinov2": (PICTURES, ENCODER | dict(image_size=32, patch_size=8)),
    "Segformer": (
        PICTURES,
        dict(hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[2] * 4, drop_path_rate=0.0),
    ),
    "Beit": (
        FIXED_PICTURES,
        ENCODER | dict(image_size=32, patch_size=8, use_relative_position_bias=True, drop_path_rate=0.0),
    ),
    "Swin": (
        FIXED_PICTURES,
        dict(image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4, drop_path_rate=0.0),
    ),
}

for models, kind in ((LANGUAGE_MODELS, TEXT), (SEQUENCE_TO_SEQUENCE, TRANSLATION)):
    for name, settings in models.items():
        ARCHITECTURES[name] = zoo.Model(**vars(kind), make=lambda _, n=name, s=settings: language_model(n, **s))
for name, (kind, settings) in IMAGE_MODELS.items():
    ARCHITECTURES[name] = zoo.Model(**vars(kind), make=lambda _, n=name, s=settings: classifier(n, **s))


@model_for(task(lambda B, S: TEXT.draw(B, S)[::2], TEXT.dynamic[:2], "BS", (7, 11), (1, 5), (3, 17), (2, 1)))
def llama_without_a_mask(dropout):
    return language_model("LlamaForCausalLM", ("input_ids", "labels"), **GROUPED)


@model_for(WAVES)
def wav2vec2(dropout):
    off = ("hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop", "mask_time_prob")
    return TransformersLoss(
        "Wav2Vec2ForSequenceClassification", ("input_values", "labels"), num_labels=CLASSES, conv_dim=[8, 8],
        conv_stride=[3, 2], conv_kernel=[5, 3], num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2,
        **DECODER, **dict.fromkeys(off, 0.0),
    )  # fmt: skip


class Loss(nn.ModuleDict):
    """A module whose forward pass is `compute(parts, *inputs)`."""

    def __init__(self, compute, **parts):
        super().__init__(parts)
        self.compute = compute

    def forward(self, *inputs):
        return self.compute(self, *inputs)


def recurrent(kind, **settings):
    def loss(net, signal, labels):
        return F.cross_entropy(net.head(net.body(signal)[0].mean(1)), labels)

    body = kind(4, 6, num_layers=2, batch_first=True, bidirectional=True, **settings)
    return Loss(loss, body=body, head=nn.Linear(12, CLASSES))


for kind in (nn.LSTM, nn.GRU, nn.RNN):
    ARCHITECTURES[kind.__name__] = zoo.Model(**vars(FIXED_SIGNALS), make=lambda p, k=kind: recurrent(k, dropout=p))


@model_for(TRANSLATION)
def transformer(dropout):
    def loss(net, source, mask, labels):
        future = nn.Transformer.generate_square_subsequent_mask(labels.shape[1], dtype=net.head.weight.dtype)
        hidden = net.body(
            net.embed(source), net.embed(labels.clamp(min=0)), tgt_mask=future, tgt_is_causal=True,
            src_key_padding_mask=mask == 0, memory_key_padding_mask=mask == 0,
        )  # fmt: skip
        return F.cross_entropy(net.head(hidden).transpose(1, 2), labels, label_smoothing=0.1)

    body = nn.Transformer(8, 2, 1, 1, 16, dropout, batch_first=True)
    return Loss(loss, embed=nn.Embedding(VOCABULARY, 8), body=body, head=nn.Linear(8, VOCABULARY))


@model_for(SIGNALS)
def conformer(dropout):
    def loss(net, signal, labels):
        attended, weights = net.attend(signal, signal, signal)
        hidden = net.convolve(net.norm(signal + attended).transpose(1, 2))
        return F.cross_entropy(net.head(hidden.flatten(1)), labels) + weights.square().mean()

    convolve = nn.Sequential(
        nn.Conv1d(4, 8, 1), nn.GLU(1),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3, padding="same", groups=4, dilation=2)),
        nn.BatchNorm1d(4), nn.SiLU(), nn.AdaptiveAvgPool1d(3),
    )  # fmt: skip
    attend = nn.MultiheadAttention(4, 2, dropout, batch_first=True)
    return Loss(loss, attend=attend, norm=nn.RMSNorm(4), convolve=convolve, head=nn.Linear(12, CLASSES))


@model_for(SEGMENTS)
def unet(dropout):
    def loss(net, image, labels):
        fine = net.fine(image)
        coarse = net.coarse(fine)
        rows, columns = fine.shape[2] - coarse.shape[2], fine.shape[3] - coarse.shape[3]
        coarse = F.pad(coarse, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        chances = net.head(torch.cat([fine, coarse], 1)).softmax(1)
        truth = F.one_hot(labels, CLASSES).movedim(-1, 1)
        return 1 - 2 * (chances * truth).sum() / (chances + truth).sum()

    fine = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.ReLU(inplace=True)
    )
    coarse = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.Mish(), nn.ConvTranspose2d(8, 4, 2, 2))
    return Loss(loss, fine=fine, coarse=coarse, head=nn.Conv2d(8, CLASSES, 1))


@model_for(PICTURES)
def gan(dropout):
    def loss(net, image, labels):
        fake = net.generator(net.codes(labels)[..., None, None])
        scores = torch.cat([net.critic(image), net.critic(fake)])
        return F.binary_cross_entropy_with_logits(scores, torch.ones_like(scores))

    generator = nn.Sequential(
        nn.ConvTranspose2d(6, 8, 4), nn.BatchNorm2d(8), nn.ReLU(True), nn.Upsample(scale_factor=2),
        nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2), nn.Tanh(),
    )  # fmt: skip
    critic = nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 4, 4, 2, 1)), nn.LeakyReLU(0.2, True),
        nn.utils.spectral_norm(nn.Conv2d(4, 4, 3)), nn.InstanceNorm2d(4, track_running_stats=True),
        nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 1),
    )  # fmt: skip
    return Loss(loss, codes=nn.Embedding(CLASSES, 6), generator=generator, critic=critic)


@model_for(PICTURES)
def spatial_transformer(dropout):
    def loss(net, image, labels):
        grid = F.affine_grid(net.locate(image).view(-1, 2, 3), image.size(), align_corners=False)
        return F.multi_margin_loss(net.classify(F.grid_sample(image, grid, align_corners=False)), labels)

    def tower(width):
        return nn.Sequential(
            nn.Conv2d(3, 4, 3, 2), nn.Hardswish(), nn.LocalResponseNorm(2), nn.AvgPool2d(3, 2, ceil_mode=True),
            nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, width),
        )  # fmt: skip

    return Loss(loss, locate=tower(6), classify=tower(CLASSES))


@model_for(GRAPHS)
def graph_attention(dropout):
    def loss(net, nodes, edges):
        hidden, (source, target) = net.project(nodes), edges
        scores = F.leaky_relu(net.score(torch.cat([hidden[source], hidden[target]], 1))).exp()
        totals = scores.new_zeros(nodes.shape[0], 1).index_add_(0, target, scores)
        messages = hidden[source] * scores / totals[target]
        return F.elu(hidden.scatter_add(0, target[:, None].expand_as(messages), messages)).square().mean()

    return Loss(loss, project=nn.Linear(4, 6), score=nn.Linear(12, 1))


@model_for(SIGNALS)
def mixture_of_experts(dropout):
    def loss(net, signal, labels):
        weights, chosen = net.gate(signal).softmax(-1).topk(2)
        gates = signal.new_zeros(*signal.shape[:2], 3).scatter(-1, chosen, weights)
        mixed = torch.einsum("bte,btec->bc", gates, torch.stack([expert(signal) for expert in net.experts], 2))
        return F.nll_loss(F.normalize(mixed).log_softmax(1), labels)

    return Loss(loss, gate=nn.Linear(4, 3), experts=nn.ModuleList(nn.Linear(4, CLASSES) for _ in range(3)))


@model_for(SIGNALS)
def vector_quantizer(dropout):
    def loss(net, signal, labels):
        hidden = net.encode(signal).flatten(0, 1)
        nearest = net.codes(torch.cdist(hidden, net.codes.weight).argmin(1))
        decoded = net.decode(hidden + (nearest - hidden).detach()).view_as(signal)
        likelihood = torch.distributions.Normal(decoded, 0.5).log_prob(signal).mean()
        return F.mse_loss(nearest, hidden.detach()) - likelihood

    return Loss(loss, encode=nn.Linear(4, 3), codes=nn.Embedding(7, 3), decode=nn.Linear(3, 4))


@model_for(SEGMENTS)
def diffusion(dropout):
    def loss(net, image, labels):
        angles = labels[:, 0, :1] * torch.exp(-math.log(100) * torch.arange(4, dtype=image.dtype) / 4)
        scale, shift = net.time(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None].chunk(2, 1)
        fine = F.silu(net.norm(net.stem(image)) * (1 + scale) + shift)
        coarse = checkpoint(net.down, fine, use_reentrant=False)
        query, key, value = net.split(coarse).flatten(2).chunk(3, 1)
        weights = torch.einsum("bci,bcj->bij", query, key).div(math.sqrt(query.shape[1])).softmax(-1)
        coarse = coarse + torch.einsum("bij,bcj->bci", weights, value).view_as(coarse)
        return F.mse_loss(net.head(torch.cat([fine, F.interpolate(coarse, fine.shape[2:])], 1)), image)

    return Loss(
        loss, time=nn.Linear(8, 8), stem=nn.Conv2d(3, 4, 3, padding=1), norm=nn.GroupNorm(2, 4),
        down=nn.Conv2d(4, 4, 3, 2, 1), split=nn.Conv2d(4, 12, 1), head=nn.Conv2d(8, 3, 1),
    )  # fmt: skip


@model_for(PICTURES)
def detector(dropout):
    def loss(net, image, labels):
        fine = net.fine(image).relu()
        coarse = net.coarse(fine)
        levels = [fine + F.interpolate(coarse, size=fine.shape[-2:], mode="nearest"), coarse]
        cells = torch.cat(
            [net.head(level).permute(0, 2, 3, 1).reshape(len(image), -1, 4 + CLASSES) for level in levels], 1
        )
        grids = [
            torch.meshgrid(*((torch.arange(n).to(image) + 0.5) / n for n in level.shape[2:]), indexing="ij")
            for level in levels
        ]
        centres = torch.cat([torch.stack(grid, -1).view(-1, 2) for grid in grids])
        reach, scores = cells.split([4, CLASSES], -1)
        low, high = centres - reach[..., :2].exp() / 4, centres + reach[..., 2:].exp() / 4
        overlap = (high.clamp(max=0.8) - low.clamp(min=0.2)).clamp(min=0).prod(-1)
        is_inside = ((centres - 0.5).abs() < 0.3).all(-1)
        truth = F.one_hot(labels, CLASSES)[:, None] * is_inside[:, None].to(image)
        focal = (scores.sigmoid() - truth) ** 2 * F.binary_cross_entropy_with_logits(scores, truth, reduction="none")
        misses = 1 - overlap / ((high - low).prod(-1) + 0.36 - overlap)
        return (focal.sum() + (misses * is_inside).sum()) / is_inside.sum().clamp(min=1)

    return Loss(loss, fine=nn.Conv2d(3, 4, 5, 4), coarse=nn.Conv2d(4, 4, 3, 2, 1), head=nn.Conv2d(4, 4 + CLASSES, 1))
