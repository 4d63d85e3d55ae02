import pytest

import decomp


@pytest.fixture
def load_text(tmp_path):
    """Loads text, or bytes, as a .dg file."""

    def load(content):
        path = tmp_path / "typed by hand.dg"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return decomp.load(path)

    return load
