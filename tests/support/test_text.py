"""Text and JSON as people save and type them."""

import pytest

from decomp import FormatError
from decomp.support.text import decode, parse_json, read_text
from tests.support.saved_forms import SAVED


def read_json(path):
    return parse_json(read_text(path), str(path))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["#一二三\nend", "\n勾配 = 1", "\u00a0decomp 1", "{}"])
def test_utf_16_needs_no_mark(text, encoding):
    assert decode(text.encode(encoding), "a") == text


def test_a_byte_order_mark_does_not_move_a_mistake():
    with pytest.raises(FormatError, match="line 1, column 3: This is not UTF-8 text"):
        decode("ab".encode("utf-8-sig") + b"\xff", "a")


@pytest.mark.parametrize("form", SAVED)
def test_json_reads_the_same_in_each_form(tmp_path, form):
    text = '{\n"name": "勾配 # // ,",\n"sizes": [1, -1],\n"more": {"x": true}\n}\n'
    (tmp_path / "a.json").write_bytes(SAVED[form](text))
    assert read_json(tmp_path / "a.json") == {"name": "勾配 # // ,", "sizes": [1, -1], "more": {"x": True}}


def test_json_may_have_javascript_comments(tmp_path):
    (tmp_path / "a.json").write_text('/* one\n two */ [1, // three\n "/* four */", /* five */ ]')
    assert read_json(tmp_path / "a.json") == [1, "/* four */"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('{\n  "a": 1\n  "b": 2}', "line 3, column 3"), ('{"a": [1, ', "cut short"), ("[" * 100_000, "nested too deeply")],
    ids=["comma", "cut", "deep"],
)
def test_bad_json_is_refused(tmp_path, text, complaint):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(FormatError, match=complaint):
        read_json(tmp_path / "a.json")
