"""Fine-tune distilgpt2 with LoRA on a made-up timetable, and check the result against PyTorch's own training.

It downloads 350 MB the first time, and needs `pip install transformers peft`.
"""

import copy
import random

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import decomp

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
lora = LoraConfig(r=8, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), lora)
model.eval()  # without dropout, both runs below compute the same numbers
twin = copy.deepcopy(model)


def announcements(count: int) -> dict[str, torch.Tensor]:
    towns, states = ["Oslo", "Lyon", "Porto", "San Remo", "Graz"], ["is on time", "is ten minutes late", "is cancelled"]
    texts = [f"Attention! The train to {draw.choice(towns)} {draw.choice(states)}." for _ in range(count)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


draw = random.Random(0)
held_out, batches = announcements(16), [announcements(draw.randint(2, 6)) for _ in range(15)]
before = model(**held_out).loss.item()

# This is all that primdecomp needs.
axes = {name: {0: "B", 1: "T"} for name in held_out}
step = decomp.from_torch(model, kwargs=batches[0], dynamic=axes, backward=True)
trainer = decomp.Trainer(decomp.with_optimizer(step, decomp.optim.AdamW(lr=3e-3), clip_norm=1.0))
for batch in batches:
    print(f"{trainer(**batch)['loss']:.3f}")
trainer.copy_to(model)

# The same in PyTorch.
optimizer = torch.optim.AdamW(twin.parameters(), lr=3e-3)
for batch in batches:
    optimizer.zero_grad()
    twin(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
    optimizer.step()

ours, theirs = model(**held_out).loss.item(), twin(**held_out).loss.item()
print(f"The held-out loss fell from {before:.4f} to {ours:.4f}; trained in PyTorch, to {theirs:.4f}.")
assert ours < 0.6 * before and abs(ours - theirs) < 0.01 * theirs
