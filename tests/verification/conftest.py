import pytest


@pytest.fixture(autouse=True)
def _forget_new_ops(forget_new_ops):
    """An op that a test defines would otherwise be checked, and listed, by every later test."""
