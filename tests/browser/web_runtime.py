"""Exported graphs in Chromium's onnxruntime-web, loaded and trained by the example's own scripts."""

import base64
from itertools import count

import numpy as np

import decomp
from decomp.support.safetensors_files import serialize

_LOAD = """async (stem) => {
    await globalThis.trainer?.release();
    globalThis.trainer = undefined;
    globalThis.trainer = await (await import("./trainer.js")).loadTrainer(stem);
}"""
_CALL = """async ([method, file]) => {
    const outputs = await trainer[method](await (await import("./files.js")).fetchTensors(file));
    const inBase64 = ({ buffer, byteOffset, byteLength }) =>
        btoa(Array.from(new Uint8Array(buffer, byteOffset, byteLength), (byte) => String.fromCharCode(byte)).join(""));
    return Object.entries(outputs).map(([name, { type, dims, data }]) => [name, type, dims, inBase64(data)]);
}"""


class WebRuntime:
    """Holds one graph at a time."""

    def __init__(self, page, site):
        self._page, self._folder = page, site.folder
        self._stems = map("file{}".format, count())  # a new name each time, which the browser cannot have cached
        (site.folder / "empty.html").write_text("<!doctype html>")
        page.goto(site.url + "empty.html")

    def load(self, graph):
        stem = next(self._stems)
        decomp.export(graph, self._folder / f"{stem}.onnx", state="external")
        self._page.evaluate(_LOAD, stem)
        self._output_names = graph.output_names

    def step(self, batch):
        """The outputs by name. The state moves on."""
        return self._call("step", batch)

    def evaluate(self, arrays):
        """The outputs in order."""
        outputs = self._call("evaluate", arrays)
        return [outputs[name] for name in self._output_names]

    def _call(self, method, arrays):
        file = self._folder / f"{next(self._stems)}.safetensors"
        file.write_bytes(serialize(arrays))
        outputs = self._page.evaluate(_CALL, [method, file.name])
        file.unlink()
        return {name: np.frombuffer(base64.b64decode(data), dtype).reshape(dims) for name, dtype, dims, data in outputs}


def assert_follows_trainer(web, train, batches, tolerance=1e-4):
    """Each loss is the same, and so is the state at the end."""
    trainer = decomp.Trainer(train, backend="numpy")
    web.load(train)
    for index, batch in enumerate(batches):
        outputs = web.step(batch)
        np.testing.assert_allclose(outputs["loss"], trainer(**batch)["loss"], rtol=tolerance, err_msg=f"step {index}")
    carried = {name.removesuffix(".new"): array for name, array in outputs.items() if name.endswith(".new")}
    assert carried
    for name, array in carried.items():
        np.testing.assert_allclose(array, trainer.state[name], rtol=tolerance, atol=tolerance, err_msg=name)
