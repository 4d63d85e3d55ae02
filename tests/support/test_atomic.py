"""A write that fails leaves the earlier files whole."""

import pytest

from decomp.support.atomic import replacing, write_text


def test_several_files_are_replaced_together_or_not_at_all(tmp_path):
    write_text(tmp_path / "a.h", "earlier")
    (tmp_path / "a.c").mkdir()
    with pytest.raises(OSError), replacing(tmp_path / "a.h", tmp_path / "new.h", tmp_path / "a.c") as drafts:
        for draft in drafts:
            draft.write_text("later")
    contents = {path.name: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}
    assert contents == {"a.h": b"earlier", "a.c": False}
