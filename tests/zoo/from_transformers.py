"""Language, vision and speech models of `transformers`."""

import torch
import transformers

from tests.models.zoo import padded_tokens
from tests.zoo.entries import CLASSES, IMAGES, VOCABULARY, Data, Entry, batches, images

transformers.logging.set_verbosity_error()


def model(architecture, **settings):
    def build():
        kind = getattr(transformers, architecture)
        config = kind.config_class(**settings)
        for name, value in config.to_dict().items():
            if isinstance(value, float) and any(word in name for word in ("drop", "jitter", "mask_time_prob")):
                setattr(config, name, 0.0)
        return kind(config)

    return build


def loss_of(*keywords, **options):
    return lambda net, *inputs: net(**dict(zip(keywords, inputs)), **options).loss


def result_of(name, **options):
    return lambda net, *inputs: net(*inputs, **options)[name]


TEXT = Data(padded_tokens, [{0: "B", 1: "T"}] * 3, (3, 11), (2, 18))
TRANSLATION = Data(
    lambda B, S, T: (*padded_tokens(B, S)[:2], padded_tokens(B, T)[2]),
    [{0: "B", 1: "S"}, {0: "B", 1: "S"}, {0: "B", 1: "T"}], (3, 11, 7), (2, 18, 9),
)  # fmt: skip
TRANSCRIPTS = Data(
    lambda B, S, T: (torch.randn(B, S), padded_tokens(B, T)[2]),
    [{0: "B", 1: "S"}, {0: "B", 1: "T"}], (3, 400, 5), (2, 530, 7),
)  # fmt: skip
CAPTIONS = Data(
    lambda B, T: (padded_tokens(B, T)[0], torch.randn(B, 3, 16, 16)), [{0: "B", 1: "T"}, {0: "B"}], (3, 7), (4, 10)
)

TOKENS = dict(vocab_size=VOCABULARY, pad_token_id=0, bos_token_id=1, eos_token_id=2)
LAYER = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
GROUPED = LAYER | dict(num_key_value_heads=1, head_dim=8)
ROUTED = GROUPED | dict(num_experts_per_tok=2)
GPT = dict(n_embd=16, n_layer=1, n_head=2)
HALVES = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in dict(layers=1, attention_heads=2, ffn_dim=32).items()
} | dict(d_model=16, decoder_start_token_id=1)
T5 = dict(d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2, decoder_start_token_id=0)
WAVES = LAYER | dict(
    conv_dim=[8, 8], conv_kernel=[10, 3], conv_stride=[5, 2], num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2
)
PATCHES = LAYER | dict(image_size=32, patch_size=8)
WINDOWS = dict(image_size=32, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4)

DECODERS = {
    "GPT2LMHeadModel": GPT,
    "GPTBigCodeForCausalLM": GPT,
    "GPTNeoXForCausalLM": LAYER,
    "OPTForCausalLM": LAYER | dict(ffn_dim=32, word_embed_proj_dim=16),
    "BloomForCausalLM": dict(hidden_size=16, n_layer=1, n_head=2),
    "FalconForCausalLM": LAYER,
    "LlamaForCausalLM": GROUPED,
    "MistralForCausalLM": GROUPED | dict(sliding_window=6),
    "Qwen3ForCausalLM": GROUPED,
    "Gemma3ForCausalLM": GROUPED | dict(sliding_window=6),
    "Phi3ForCausalLM": LAYER,
    "Olmo2ForCausalLM": GROUPED,
    "CohereForCausalLM": GROUPED,
    "Starcoder2ForCausalLM": GROUPED,
    "MambaForCausalLM": dict(hidden_size=16, state_size=4, num_hidden_layers=1),
    "Mamba2ForCausalLM": dict(
        hidden_size=16, state_size=4, num_hidden_layers=1, num_heads=4, head_dim=8, n_groups=1, chunk_size=4
    ),
}
MIXTURES = {
    "MixtralForCausalLM": ROUTED | dict(num_local_experts=4),
    "Qwen2MoeForCausalLM": ROUTED | dict(num_experts=4, moe_intermediate_size=8, shared_expert_intermediate_size=8),
    "Qwen3MoeForCausalLM": ROUTED | dict(num_experts=4, moe_intermediate_size=8),
    "OlmoeForCausalLM": ROUTED | dict(num_experts=4),
    "GraniteMoeForCausalLM": ROUTED | dict(num_local_experts=4),
    "GptOssForCausalLM": ROUTED | dict(num_local_experts=4, sliding_window=6),
    "DeepseekV3ForCausalLM": LAYER | dict(
        num_key_value_heads=2, n_routed_experts=4, num_experts_per_tok=2, n_group=2, topk_group=1,
        moe_intermediate_size=8, first_k_dense_replace=0, kv_lora_rank=8, q_lora_rank=8, qk_rope_head_dim=4,
        qk_nope_head_dim=4, v_head_dim=8,
    ),
}  # fmt: skip
ENCODERS = {
    "BertForMaskedLM": LAYER,
    "XLMRobertaForMaskedLM": LAYER,
    "DebertaV2ForMaskedLM": LAYER | dict(relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]),
    "ModernBertForMaskedLM": LAYER | dict(num_hidden_layers=2, local_attention=4),
    "ConvBertForMaskedLM": LAYER | dict(embedding_size=16, conv_kernel_size=3),
    "RoFormerForMaskedLM": LAYER,
    "LongformerForMaskedLM": LAYER | dict(attention_window=4),
}
TRANSLATORS = {
    "T5ForConditionalGeneration": T5,
    "LongT5ForConditionalGeneration": T5 | dict(local_radius=3),
    "BartForConditionalGeneration": HALVES,
    "PegasusForConditionalGeneration": HALVES,
}
RECOGNISERS = {
    "Wav2Vec2ForCTC": WAVES,
    "HubertForCTC": WAVES,
    "WavLMForCTC": WAVES,
    "Wav2Vec2ConformerForCTC": WAVES | dict(conv_depthwise_kernel_size=3),
}
CLASSIFIERS = {
    "Swin": (images((3, 48, 48), (2, 50, 70)), WINDOWS),
    "Swinv2": (images((3, 32, 32), (2, 50, 70)), WINDOWS),
    "Dinov2": (images((3, 32, 32), (2, 48, 40)), PATCHES),
    "DeiT": (batches(3, 32, 32), PATCHES),
    "Beit": (batches(3, 32, 32), PATCHES | dict(use_relative_position_bias=True)),
    "ConvNextV2": (IMAGES, dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
    "Cvt": (IMAGES, dict(embed_dim=[8, 8, 8], num_heads=[1, 1, 1], depth=[1, 2, 3], drop_path_rate=[0.0] * 3)),
    "FocalNet": (
        IMAGES,
        dict(embed_dim=8, hidden_sizes=[8, 16], depths=[1, 1], focal_levels=[2, 2], focal_windows=[3, 3]),
    ),
}

_WITH_MASK = ("input_ids", "attention_mask", "labels")
_BACKBONE = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")

ENTRIES = {
    **{
        name: Entry(model(name, **TOKENS, **settings), data, loss_of(*_WITH_MASK, use_cache=False), dtype)
        for family, data, dtype in [
            (DECODERS, TEXT, torch.float64),
            (MIXTURES, TEXT, torch.float32),
            (TRANSLATORS, TRANSLATION, torch.float64),
        ]
        for name, settings in family.items()
    },
    **{name: Entry(model(name, **TOKENS, **each), TEXT, loss_of(*_WITH_MASK)) for name, each in ENCODERS.items()},
    **{
        name: Entry(model(name, **TOKENS, **settings), TRANSCRIPTS, loss_of("input_values", "labels"))
        for name, settings in RECOGNISERS.items()
    },
    **{
        name: Entry(model(f"{name}ForImageClassification", num_labels=CLASSES, **settings), data, result_of("logits"))
        for name, (data, settings) in CLASSIFIERS.items()
    },
    # Its last map fits in one window, so the first call changes the model's own settings.
    "SmallSwin": Entry(
        model("SwinForImageClassification", num_labels=CLASSES, **WINDOWS),
        images((3, 32, 32), (2, 50, 70)),
        result_of("logits"),
    ),
    "FNetForMaskedLM": Entry(
        model("FNetForMaskedLM", **TOKENS, **LAYER), TEXT, lambda net, ids, _, labels: net(ids, labels=labels).loss
    ),
    "ViT": Entry(
        model("ViTForImageClassification", **PATCHES),
        images((3, 40, 56), (2, 48, 24)),
        result_of("logits", interpolate_pos_encoding=True),
    ),
    "Segformer": Entry(
        model("SegformerForSemanticSegmentation", hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[2] * 4),
        IMAGES,
        result_of("logits"),
    ),
    "Detr": Entry(
        model("DetrForObjectDetection", backbone_config=_BACKBONE, num_queries=4, **HALVES),
        IMAGES,
        lambda net, pixels: net(pixels).to_tuple()[:2],
    ),
    "Yolos": Entry(
        model("YolosForObjectDetection", **PATCHES | dict(image_size=[32, 32], num_detection_tokens=4)),
        images((3, 40, 56), (2, 48, 24)),
        result_of("pred_boxes"),
    ),
    "CLIP": Entry(
        model("CLIPModel", text_config=LAYER | TOKENS, vision_config=PATCHES | dict(image_size=16), projection_dim=8),
        CAPTIONS,
        loss_of("input_ids", "pixel_values", return_loss=True),
    ),
    "Whisper": Entry(
        model("WhisperForConditionalGeneration", **TOKENS, **HALVES, num_mel_bins=6, max_source_positions=10),
        Data(
            lambda B, T: (torch.randn(B, 6, 20), padded_tokens(B, T)[2]), [{0: "B"}, {0: "B", 1: "T"}], (3, 7), (2, 9)
        ),
        loss_of("input_features", "labels", use_cache=False),
    ),
    "AST": Entry(
        model(
            "ASTForAudioClassification",
            **LAYER,
            patch_size=4,
            frequency_stride=2,
            time_stride=2,
            max_length=12,
            num_mel_bins=8,
        ),
        batches(12, 8),
        result_of("logits"),
    ),
}
