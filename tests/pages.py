"""Reading the manual's pages: their code, what it is said to print, and their headings.

A block fenced as `text output` is what the block before it prints. In it, `...` stands for any text.
"""

import doctest
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*) ?(?P<label>.*)\n(?P<text>(?:.*\n)*?)(?P=indent)```$", re.M)


@dataclass
class Block:
    language: str
    label: str
    text: str
    first_line: int
    output: str | None = None


def blocks_of(page):
    source, blocks = page.read_text(encoding="utf-8"), []
    for fence in FENCE.finditer(source):
        text = "".join(line.removeprefix(fence["indent"]) for line in fence["text"].splitlines(keepends=True))
        if fence["label"] == "output":
            blocks[-1].output = text
        else:
            blocks.append(Block(fence["language"], fence["label"], text, source.count("\n", 0, fence.start("text"))))
    return blocks


def assert_same_output(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"The page shows\n{shown}\nbut got\n{printed}"


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def follow(tutorial, folder, environment):
    """Do what a tutorial says, once the package is installed, and check each output that it shows.

    A block labelled with a file's name is saved as that file, or after `>>` added to it. A `sh` block is run, and
    has to succeed unless it is labelled `fails`.
    """
    for block in blocks_of(tutorial):
        if block.language != "sh":
            with open(folder / block.label.removeprefix(">>"), "a" if ">>" in block.label else "w") as file:
                file.write(block.text)
        elif block.label != "install":
            finished = subprocess.run(
                ["sh", "-ec", block.text], cwd=folder, env=environment, capture_output=True, text=True
            )
            assert (finished.returncode != 0) == (block.label == "fails"), finished.stdout + finished.stderr
            assert_same_output(block.output, finished.stdout + finished.stderr)
