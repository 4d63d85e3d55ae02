"""Fine-tune a published ONNX inference model, a sentence encoder, so that it groups sentences by opinion.

It downloads 90 MB the first time, and needs `pip install onnx huggingface_hub tokenizers`.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import decomp
from decomp import Value, ops

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
encoder = decomp.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()


def objective(tokens: Value, mask: Value, liked: Value) -> dict[str, Value]:
    """The cosine of two sentences should be 1 if they agree, and 0 if not."""
    (states,) = encoder(input_ids=tokens, attention_mask=mask, token_type_ids=tokens * 0)
    pooled = ops.sum(states * mask.astype("f32")[..., None], axis=1)
    embeddings = pooled / ops.vector_norm(pooled, axis=1, keepdim=True)
    agree = (liked[:, None] == liked).astype("f32")
    return {"loss": ops.mse_loss(embeddings @ embeddings.T, agree)}


def batch(reviews: list[tuple[str, bool]]) -> tuple[np.ndarray, ...]:
    encoded = tokenizer.encode_batch([text for text, _ in reviews])
    tokens, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
    return tokens, mask, np.array([liked for _, liked in reviews])


def reviews_of(things: list[str], praise: list[str], blame: list[str]) -> list[tuple[str, bool]]:
    return [(f"The {thing} was {verdict}.", verdict in praise) for thing in things for verdict in praise + blame]


training = reviews_of(
    ["film", "soup", "hotel room", "night train", "lecture", "battery"],
    ["great", "a real delight", "better than I had hoped"],
    ["awful", "a waste of money", "worse than I had feared"],
)
unseen = batch(reviews_of(["concert", "coffee", "new keyboard"], ["superb", "lovely"], ["dreadful", "a letdown"]))

graph = decomp.grad(decomp.trace(objective, tokens="i64[B, T]", mask="i64[B, T]", liked="bool[B]"))
step = decomp.compile(graph)
weights = {name: array for name, array in graph.stored.items() if name not in graph.frozen}
random = np.random.default_rng(0)
print(f"Training {sum(array.size for array in weights.values()):,} weights, in {len(weights)} tensors.")

# Along a random direction in a tensor, the loss should change at the rate that the gradient gives.
probe, nudge = batch(training[::7]), 1e-3
results = step(*probe)
rounding = 8 * np.spacing(results["loss"]) / nudge  # all that is measured where the gradient is 0, as for a key's bias
for name in list(weights)[::9]:
    direction, gradient = random.standard_normal(weights[name].shape, np.float32), results[f"{name}.grad"]
    higher, lower = (step(*probe, **{name: weights[name] + by * direction})["loss"] for by in (nudge, -nudge))
    measured, predicted = (higher - lower) / (2 * nudge), np.vdot(gradient, direction)
    print(f"{name:52} gradient {predicted:9.5f}, finite differences {measured:9.5f}")
    assert abs(measured - predicted) < 0.01 * np.linalg.norm(gradient) + rounding

before = step(*unseen)["loss"]
trainer = decomp.Trainer(decomp.with_optimizer(graph, decomp.optim.SGD(lr=0.05)))
for _ in range(20):
    chosen = random.permutation(len(training))[: random.integers(6, 10)]
    trainer(*batch([training[at] for at in chosen]))
after = step(*unseen, **trainer.state)["loss"]
print(f"On sentences that it was not trained on, the loss fell from {before:.3f} to {after:.3f}.")
assert after < before / 2
