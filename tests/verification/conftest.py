import pytest

from decomp.language.composite import COMPOSITES


@pytest.fixture(autouse=True)
def forget_new_ops():
    """An op that a test defines would otherwise be checked, and listed, by every later test."""
    before = set(COMPOSITES)
    yield
    for name in COMPOSITES.keys() - before:
        del COMPOSITES[name]
