"""Build the page: export a training step and the digits, and copy the page and onnxruntime-web beside them.

npm ci
python build.py build
python -m http.server --bind 127.0.0.1 --directory build
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save
from sklearn.datasets import load_digits
from torch import nn

import decomp

HERE = Path(__file__).parent
RUNTIME = HERE / "node_modules/onnxruntime-web/dist"
RUNTIME_FILES = ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"]
HELD_OUT = 300


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 12, 3, padding=1), nn.GELU(), nn.Conv2d(12, 16, 3, stride=2, padding=1), nn.GELU()
        )
        self.head = nn.Linear(16 * 4 * 4, 10)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.head(self.features(images).flatten(1))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def training_graph() -> decomp.Graph:
    torch.manual_seed(0)
    example = torch.rand(4, 1, 8, 8), torch.arange(4)
    step = decomp.from_torch(Classifier(), example, dynamic=[{0: "B"}, {0: "B"}], backward=True, outputs=["logits"])
    return decomp.with_optimizer(step, decomp.optim.AdamW(lr=lambda step: 0.01 * 0.995**step), clip_norm=1.0)


def shuffled_digits() -> dict[str, np.ndarray]:
    """scikit-learn's copy of UCI's Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998)."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order].astype(np.int64)
    return {
        "training.images": images[HELD_OUT:],
        "training.labels": labels[HELD_OUT:],
        "held_out.images": images[:HELD_OUT],
        "held_out.labels": labels[:HELD_OUT],
    }


def build(site: Path) -> None:
    if not RUNTIME.is_dir():
        sys.exit(f"onnxruntime-web is not installed. Run `npm ci` in {HERE}.")
    shutil.copytree(HERE / "page", site, dirs_exist_ok=True)
    for name in RUNTIME_FILES:
        shutil.copy(RUNTIME / name, site)
    decomp.export(training_graph(), site / "train.onnx", state="external")  # writes train.safetensors too
    (site / "digits.safetensors").write_bytes(save(shuffled_digits()))


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else HERE / "build")
