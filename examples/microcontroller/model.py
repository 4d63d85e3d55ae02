"""The net that the microcontroller trains, on scikit-learn's digits.

python model.py export          writes step.c, step.h and digits.h
python model.py compare LOG     holds the losses that the board printed against Trainer's
"""

import re
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import decomp

BATCH, STEPS, LEARNING_RATE = 16, 150, 3e-3
DIGITS = load_digits()


class Net(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.conv1, self.norm = nn.Conv2d(1, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, stride=2, padding=1)
        self.hidden, self.drop, self.head = nn.Linear(64, 32), nn.Dropout(dropout), nn.Linear(32, 10)

    def forward(self, images, labels):
        x = nn.functional.max_pool2d(self.norm(self.conv1(images)).relu(), 2)
        x = self.hidden(self.conv2(x).relu().flatten(1)).relu()
        return nn.functional.cross_entropy(self.head(self.drop(x)), labels)


def batch(step):
    """As `load_batch` in train.c."""
    rows = np.arange(step * BATCH, (step + 1) * BATCH) % len(DIGITS.target)
    return torch.tensor(DIGITS.images[rows, None] / 16, dtype=torch.float32), torch.tensor(DIGITS.target[rows])


def training_step(dropout=0.1):
    torch.manual_seed(0)
    step = decomp.from_torch(Net(dropout), batch(0), backward=True)
    return decomp.with_optimizer(step, decomp.optim.AdamW(lr=LEARNING_RATE), clip_norm=1.0)


def export(train, folder):
    decomp.export(train, folder / "step.c", style="plain")
    carried = [array for name, array in train.stored.items() if f"{name}.new" in train.outputs]
    state_bytes = sum(-(-array.nbytes // 8) * 8 for array in carried)  # train.c starts each on a multiple of 8
    pixels = "".join(f"    {{{', '.join(map(str, row))}}},\n" for row in DIGITS.data.astype(int))
    (folder / "digits.h").write_text(
        f"enum {{ BATCH = {BATCH}, STEPS = {STEPS}, STATE_BYTES = {state_bytes} }};\n"
        f"enum {{ DIGITS = {len(DIGITS.target)}, PIXELS = 64 }};\n"
        f"static const unsigned char digit_labels[DIGITS] = {{{', '.join(map(str, DIGITS.target))}}};\n"
        f"static const unsigned char digit_pixels[DIGITS][PIXELS] = {{\n{pixels}}};\n"
    )


def losses_in(log):
    return np.array(re.findall(r"^loss (\S+)$", log, re.MULTILINE), float)


def compare(train, log):
    trainer = decomp.Trainer(train)
    here, there = np.array([trainer(*batch(step))["loss"] for step in range(STEPS)]), losses_in(log)
    print("step  Cortex-M4    Trainer")
    for step in [*range(0, STEPS, 25), STEPS - 1]:
        print(f"{step:4} {there[step]:10.6f} {here[step]:10.6f}")
    print(f"The losses differ by at most {abs(there - here).max():.1e}.", log.splitlines()[-1], sep="\n")
    np.testing.assert_allclose(there, here, rtol=0, atol=1e-4)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export"]:
            export(training_step(), Path())
        case ["compare", log]:
            compare(training_step(), Path(log).read_text())
        case _:
            sys.exit(__doc__)
