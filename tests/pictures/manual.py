"""The pictures in docs/pictures.md are those that its code draws. `make docs` runs this to write them."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from tests.pages import ROOT, blocks_of, prose_of

PAGE = ROOT / "docs/pictures.md"


def drawn_by_the_page():
    """The text of each picture that the page shows, by its path."""
    code = "\n".join(block.text for block in blocks_of(PAGE) if block.language == "python")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        exec(compile(code, "pictures.py", "exec"), {})
        names = re.findall(r"!\[.*\]\((.*)\)", prose_of(PAGE))
        return {PAGE.parent / name: Path(Path(name).name).read_text(encoding="utf-8") for name in names}


if __name__ == "__main__":
    for path, text in drawn_by_the_page().items():
        path.write_text(text, encoding="utf-8")
