"""Denoisers and autoencoders of `diffusers`."""

from functools import partial

import diffusers
import torch

from tests.zoo.entries import Data, Entry, images

diffusers.logging.set_verbosity_error()

PICTURE = {0: "B", 2: "H", 3: "W"}
NOISY = Data(
    lambda B, H, W: (torch.randn(B, 4, H, W), torch.randint(99, (B,))), [PICTURE, {0: "B"}], (3, 8, 8), (2, 12, 16)
)
PROMPTED = Data(
    lambda B, H, W, T: (*NOISY.draw(B, H, W), torch.randn(B, T, 8)),
    [*NOISY.dynamic, {0: "B", 1: "T"}], (3, 8, 8, 5), (2, 12, 16, 7),
)  # fmt: skip
LABELLED = Data(lambda B: (*NOISY.draw(B, 8, 8), torch.randint(9, (B,))), [{0: "B"}] * 3, (3,), (2,))
SIGNALS = Data(
    lambda B, T: (torch.randn(B, 4, T), torch.randint(99, (B,))), [{0: "B", 2: "T"}, {0: "B"}], (3, 16), (2, 24)
)

BLOCKS = dict(block_out_channels=(8, 8), layers_per_block=1, norm_num_groups=2)
CODEC = BLOCKS | dict(down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2)
LATENTS = dict(in_channels=4, out_channels=4)
HEADS = dict(num_attention_heads=2, attention_head_dim=8, num_layers=1, sample_size=8)


def _joint_attention(net, latents, steps, prompt):
    return net(latents, prompt, prompt.mean(1), steps)


_ENTRIES = {
    "UNet2DModel": (
        BLOCKS
        | LATENTS
        | dict(down_block_types=["DownBlock2D", "AttnDownBlock2D"], up_block_types=["AttnUpBlock2D", "UpBlock2D"]),
        NOISY,
    ),
    "UNet2DConditionModel": (
        BLOCKS
        | dict(
            down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
            up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
            cross_attention_dim=8,
            attention_head_dim=2,
        ),
        PROMPTED,
    ),
    "UNet1DModel": (
        LATENTS
        | dict(
            block_out_channels=(8, 16),
            down_block_types=["DownResnetBlock1D"] * 2,
            up_block_types=["UpResnetBlock1D"],
            mid_block_type="MidResTemporalBlock1D",
            out_block_type="OutConv1DBlock",
            time_embedding_type="positional",
            use_timestep_embedding=True,
            act_fn="mish",
        ),
        SIGNALS,
    ),
    "AutoencoderKL": (CODEC, images((3, 8, 8), (2, 12, 18))),
    "VQModel": (CODEC | dict(num_vq_embeddings=8), images((3, 8, 8), (2, 12, 18))),
    "DiTTransformer2DModel": (HEADS | LATENTS | dict(num_embeds_ada_norm=10), LABELLED),
    "SD3Transformer2DModel": (
        HEADS
        | LATENTS
        | dict(joint_attention_dim=8, caption_projection_dim=16, pooled_projection_dim=8, pos_embed_max_size=16),
        PROMPTED,
        _joint_attention,
    ),
}

ENTRIES = {
    f"diffusers/{name}": Entry(partial(getattr(diffusers, name), **settings), *rest)
    for name, (settings, *rest) in _ENTRIES.items()
}
