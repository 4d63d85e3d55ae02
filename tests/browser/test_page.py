"""The page of examples/browser, as a visitor sees it."""

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import decomp

pytestmark = pytest.mark.browser

EPOCHS, BATCH_SIZE = 10, 32
PATIENCE_MS = 120_000


def wait_for_the_end(page):
    expect(page.get_by_role("button", name="Train again")).to_be_enabled(timeout=PATIENCE_MS)


def losses_drawn(page):
    heights = page.locator("#curve").evaluate("(curve) => Array.from(curve.points, (point) => point.y)")
    return 10.0 ** -np.array(heights)


def test_the_page_draws_the_losses_of_trainer_and_learns_the_digits(page, site, example):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(site.url)
    wait_for_the_end(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert [url for url in requested if not url.startswith(site.url)] == []

    digits, trainer = example.shuffled_digits(), decomp.Trainer(example.training_graph())
    cuts = range(BATCH_SIZE, len(digits["training.labels"]), BATCH_SIZE)
    batches = list(zip(np.split(digits["training.images"], cuts), np.split(digits["training.labels"], cuts)))
    losses = [trainer(images, labels)["loss"] for images, labels in batches * EPOCHS]
    np.testing.assert_allclose(losses_drawn(page), losses, rtol=1e-3)
    assert page.inner_text("#step") == str(len(losses))
    assert float(page.inner_text("#loss")) == pytest.approx(losses[-1], abs=1e-4)

    model, labels = example.Classifier(), digits["held_out.labels"]
    trainer.copy_to(model)
    guesses = model(torch.tensor(digits["held_out.images"]), torch.tensor(labels))["logits"].argmax(1).numpy()
    accuracy = np.mean(guesses == labels)
    assert page.inner_text("#accuracy") == f"{accuracy:.1%}"
    assert accuracy > 0.97
    captions = [f"{guess}" if guess == label else f"{guess} ≠ {label}" for guess, label in zip(guesses, labels)]
    assert page.locator("#digits li").all_inner_texts() == captions[:40]


def test_training_again_starts_afresh_and_fits_a_phone(page, site):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(site.url)
    wait_for_the_end(page)
    first = losses_drawn(page)
    page.get_by_role("button").click()
    expect(page.get_by_role("button")).to_be_disabled()
    wait_for_the_end(page)
    assert first.size and np.array_equal(losses_drawn(page), first)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("train.onnx", "Cannot fetch train.onnx: 404"),
        ("train.safetensors", "Cannot fetch train.safetensors: 404"),
        ("digits.safetensors", "Cannot fetch digits.safetensors: 404"),
        ("ort-wasm-simd-threaded.wasm", "Cannot fetch ort-wasm-simd-threaded.wasm: 404"),
        ("ort.wasm.bundle.min.mjs", "Cannot load the page's scripts"),
    ],
)
def test_a_missing_file_is_reported_on_the_page(page, site, file, message):
    page.route(site.url + file, lambda route: route.fulfill(status=404))
    page.goto(site.url)
    wait_for_the_end(page)
    expect(page.get_by_role("alert")).to_contain_text(message)


@pytest.mark.parametrize(
    ("file", "end", "message"),
    [
        ("train.safetensors", 0, "Cannot read train.safetensors"),
        ("train.safetensors", 100, "Cannot read train.safetensors as safetensors: it ends within its header"),
        ("train.safetensors", -4, "Cannot read train.safetensors as safetensors: it ends before"),
        ("train.onnx", 5000, "protobuf parsing failed"),
    ],
)
def test_a_cut_file_is_reported_on_the_page(page, site, file, end, message):
    page.route(site.url + file, lambda route: route.fulfill(body=(site.folder / file).read_bytes()[:end]))
    page.goto(site.url)
    wait_for_the_end(page)
    expect(page.get_by_role("alert")).to_contain_text(message)


def test_a_browser_without_webassembly_is_told_so(page, site):
    page.add_init_script("delete globalThis.WebAssembly")
    page.goto(site.url)
    expect(page.get_by_role("alert")).to_contain_text("no WebAssembly")
