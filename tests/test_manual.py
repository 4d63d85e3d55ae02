"""The manual's code runs, and its generated page and its links are current."""

import os
import re
import sysconfig

import pytest

from decomp.cli.catalogue import ops_page
from tests.frontends.figures import NODE_CASES, NODE_CASES_RIGHT, OPINFO_ENTRIES, OPINFO_RIGHT, PADDLE_RIGHT
from tests.frontends.paddle.left_out import LEFT_OUT
from tests.pages import ROOT, TUTORIALS, anchors_of, assert_same_output, blocks_of, follow, prose_of
from tests.sweeps import sweep

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGE_BREAK = "\f"


def python_in(page):
    """A page's Python blocks as one program, each line at its number in the page. Each block prints a page break."""
    lines = []
    for block in blocks_of(page):
        if block.language == "python":
            lines += [""] * (block.first_line - len(lines))
            lines += [*block.text.splitlines(), f"print(end={PAGE_BREAK!r})"]
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda page: page.name)
def test_the_code_of_each_page_prints_what_the_page_shows(page, tmp_path, in_python):
    """In a process of its own, since the ops that a program defines are global."""
    program = tmp_path / f"{page.stem}_md.py"
    program.write_text(python_in(page), encoding="utf-8")
    printed = in_python(program).stdout.split(PAGE_BREAK)
    for block, output in zip([block for block in blocks_of(page) if block.language == "python"], printed):
        if block.output is not None:
            assert_same_output(block.output, output)


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda page: page.stem)
def test_each_tutorial_prints_what_it_shows(tutorial, tmp_path):
    programs = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    follow(tutorial, tmp_path, {**os.environ, "PATH": programs, "PYTHONPATH": str(ROOT)})


@pytest.mark.parametrize(
    "example",
    [sweep(each) if each.name == "fine_tune_onnx_model.py" else each for each in sorted(ROOT.glob("examples/*.py"))],
    ids=lambda example: example.name,
)
def test_each_example_runs(example, in_python):
    in_python(example)


def test_an_op_with_its_gradient_verified_and_exported_takes_under_30_lines():
    assert len((ROOT / "examples/new_op.py").read_text(encoding="utf-8").splitlines()) < 30


@pytest.mark.parametrize("page", [*PAGES, *TUTORIALS], ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_its_heading(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


@pytest.mark.parametrize(
    ("page", "figures"),
    [
        ("README.md", f"| {OPINFO_RIGHT} of {OPINFO_ENTRIES} right"),
        ("README.md", f"| {NODE_CASES_RIGHT['as they come']:,} of {NODE_CASES:,} right"),
        ("docs/pytorch.md", f"| All {OPINFO_ENTRIES} | {OPINFO_RIGHT} | {OPINFO_ENTRIES - OPINFO_RIGHT} | 0 |"),
        *(("docs/importing.md", f"| {right:,} | {NODE_CASES - right} | 0 |") for right in NODE_CASES_RIGHT.values()),
        *(
            ("docs/importing.md", f"| {title} | {count} | {right} | 0 | 0 | {count - right} |")
            for title, (right, count) in PADDLE_RIGHT.items()
        ),
    ],
)
def test_the_figures_of_conformance_are_those_that_the_tests_demand(page, figures):
    assert figures in (ROOT / page).read_text(encoding="utf-8")


def test_each_gradient_op_of_paddles_that_is_left_out_is_named_with_its_reason():
    rows = (ROOT / "docs/importing.md").read_text(encoding="utf-8").splitlines()
    right, count = PADDLE_RIGHT["Gradient ops"]
    assert len(LEFT_OUT) == count - right
    for name, reason in LEFT_OUT.items():
        assert any(reason.rstrip(".") in row and f"`{name.removesuffix('_grad')}`" in row for row in rows), name


def test_the_page_of_ops_is_current():
    assert (ROOT / "docs/ops.md").read_text(encoding="utf-8") == ops_page(), "Run `make docs`."
