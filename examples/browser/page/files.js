import { Tensor } from "./ort.wasm.bundle.min.mjs";

// Each dtype of safetensors that onnxruntime-web has: its name there, and the array that holds it.
const DTYPES = {
  BOOL: ["bool", Uint8Array],
  U8: ["uint8", Uint8Array],
  I8: ["int8", Int8Array],
  I32: ["int32", Int32Array],
  I64: ["int64", BigInt64Array],
  F16: ["float16", Uint16Array],
  F32: ["float32", Float32Array],
  F64: ["float64", Float64Array],
};

export async function fetchBytes(url) {
  const response = await fetch(url).catch((error) => ({ status: error.message }));
  if (!response.ok) throw new Error(`Cannot fetch ${url}: ${response.status}.`);
  return response.arrayBuffer();
}

export async function fetchTensors(url) {
  const bytes = await fetchBytes(url);
  try {
    return parseSafetensors(bytes);
  } catch (error) {
    throw new Error(`Cannot read ${url} as safetensors: ${error.message}`);
  }
}

// The format is the length of a JSON header, that header, and then the bytes of each tensor.
function parseSafetensors(bytes) {
  const start = 8 + Number(new DataView(bytes).getBigUint64(0, true));
  if (start > bytes.byteLength) throw new Error("it ends within its header.");
  const { __metadata__, ...entries } = JSON.parse(new TextDecoder().decode(bytes.slice(8, start)));
  const tensors = {};
  for (const [name, { dtype, shape, data_offsets: [from, to] }] of Object.entries(entries)) {
    if (!DTYPES[dtype]) throw new Error(`${name} is ${dtype}, which onnxruntime-web lacks.`);
    if (start + to > bytes.byteLength) throw new Error(`it ends before ${name} does.`);
    const [type, TypedArray] = DTYPES[dtype];
    tensors[name] = new Tensor(type, new TypedArray(bytes.slice(start + from, start + to)), shape);
  }
  return tensors;
}
