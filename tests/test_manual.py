"""The manual's code runs, its links lead somewhere, and what it shows of the compiler's forms is true."""

import re
from pathlib import Path

import pytest

import fuse
from fuse.fusion.stages import to_stages
from fuse.ir.printer import format_steps

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page):
    space = {"__name__": "manual"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), space)
    return space


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_code_blocks_run_and_call_compiled_code(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decorated = [value for value in run(page).values() if isinstance(value, fuse.Jitted)]
    assert all(f.stats().kernel_calls for f in decorated)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert target.exists()
        assert not anchor or anchor in [heading.lower().replace(" ", "-").replace("'", "") for heading in headings]


def test_architecture_shows_the_real_graph_and_stages():
    page = ROOT / "docs" / "architecture.md"
    graph, stages, *_ = ([line for line in block.splitlines() if line != "..."] for block in blocks(page, "text"))
    plan = run(page)["plan"]
    assert set(graph) <= set(plan.format_graph().splitlines())
    assert stages == format_steps(to_stages(plan.parts[0].trace.graph)).splitlines()


def test_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in fuse.__all__ if f"fuse.{name}" not in page] == []
