// Trains any file from `export(with_optimizer(...), "<stem>.onnx", state="external")`. Nothing here knows the model.
import { InferenceSession } from "./ort.wasm.bundle.min.mjs";
import { fetchBytes, fetchTensors } from "./files.js";

export async function loadTrainer(stem) {
  const session = await InferenceSession.create(await fetchBytes(`${stem}.onnx`));
  const state = await fetchTensors(`${stem}.safetensors`); // the weights, the optimizer's moments, its step count...
  const stuck = Object.keys(state).find((name) => !session.outputNames.includes(`${name}.new`));
  if (stuck) throw new Error(`${stem}.onnx has no output ${stuck}.new. Export the graph from with_optimizer.`);

  // The outputs for a batch, such as `loss`. The state stays as it is.
  const evaluate = (batch) => session.run({ ...state, ...batch });

  // The same, and the model learns from the batch.
  async function step(batch) {
    const outputs = await evaluate(batch);
    for (const name in state) state[name] = outputs[`${name}.new`];
    return outputs;
  }

  return { state, evaluate, step, release: () => session.release() };
}
