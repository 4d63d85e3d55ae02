import { env, Tensor } from "./ort.wasm.bundle.min.mjs";
import { fetchBytes, fetchTensors } from "./files.js";
import { loadTrainer } from "./trainer.js";
import { clearLosses, showGuesses, showLoss, showStatus } from "./view.js";

const EPOCHS = 10;
const BATCH_SIZE = 32;

export async function train() {
  // onnxruntime-web would fetch this itself, but would not say which file is missing.
  env.wasm.wasmBinary ??= await fetchBytes("ort-wasm-simd-threaded.wasm");
  const digits = await fetchTensors("digits.safetensors");
  const heldOut = { images: digits["held_out.images"], labels: digits["held_out.labels"] };
  const batches = inBatches(digits["training.images"], digits["training.labels"]);
  const trainer = await loadTrainer("train");

  clearLosses(EPOCHS * batches.length);
  showGuesses(heldOut, (await trainer.evaluate(heldOut)).logits);
  for (let epoch = 1; epoch <= EPOCHS; epoch++) {
    showStatus(`Training: epoch ${epoch} of ${EPOCHS}.`);
    for (const batch of batches) {
      const { loss } = await trainer.step(batch);
      showLoss(loss.data[0]);
      await new Promise((resume) => setTimeout(resume)); // lets the browser draw
    }
    showGuesses(heldOut, (await trainer.evaluate(heldOut)).logits);
  }
  showStatus(`Trained for ${EPOCHS} epochs.`);
  await trainer.release();
}

// The last batch is shorter. One file takes every size.
function inBatches(images, labels) {
  const batches = [];
  for (let first = 0; first < labels.size; first += BATCH_SIZE) {
    const count = Math.min(BATCH_SIZE, labels.size - first);
    batches.push({ images: rows(images, first, count), labels: rows(labels, first, count) });
  }
  return batches;
}

function rows({ type, data, dims: [length, ...rest] }, first, count) {
  const rowSize = data.length / length;
  return new Tensor(type, data.subarray(first * rowSize, (first + count) * rowSize), [count, ...rest]);
}
