import shutil

import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache, which does not exist yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "primdecomp"


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Makes the compiler a script that runs the real one, and gives a function that counts the libraries built."""
    compiler, log = tmp_path / "counting cc", tmp_path / "log"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {shutil.which("cc")} "$@"\n')
    compiler.chmod(0o700)
    log.touch()
    monkeypatch.setenv("CC", f'"{compiler}"')
    return lambda: log.read_text().count("-shared")
