"""The example's site, served on loopback, and a headless Chromium: `$CHROMIUM`, or the one on PATH."""

import os
import runpy
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.browser.web_runtime import WebRuntime

CHROMIUM_NAMES = ["chromium", "chromium-browser", "google-chrome"]
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.fixture(scope="package")
def example(pytestconfig):
    return SimpleNamespace(**runpy.run_path(f"{pytestconfig.rootpath}/examples/browser/build.py"))


@pytest.fixture(scope="package")
def site(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    example.build(folder)
    with serving(folder) as url:
        yield SimpleNamespace(folder=folder, url=url)


@pytest.fixture(scope="package")
def chromium():
    from playwright.sync_api import sync_playwright

    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else CHROMIUM_NAMES
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, f"Found no {' or '.join(names)}. Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


@pytest.fixture
def page(chromium):
    with chromium.new_page() as page:
        yield page


@pytest.fixture(scope="package")
def web(chromium, site):
    with chromium.new_page() as page:
        yield WebRuntime(page, site)
