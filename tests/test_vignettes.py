"""The code that the vignettes, the manual and the README show runs as written."""

import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = [
    page
    for page in sorted(ROOT.glob("docs/*.md"))
    # The contributors' examples are fragments of the package's own modules.
    if page.name != "contributing.md" and "```python" in page.read_text(encoding="utf-8")
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("vignettes/*.md")), *MANUAL_PAGES]


def iter_code_cells(page):
    """Yield each cell's source, padded so that traceback line numbers match `page`."""
    fence_language = "{code-cell}" if page.parent.name == "vignettes" else "python"
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info.startswith(fence_language):
            lines = token.content.splitlines()
            code = ["" if line.startswith(":") else line for line in lines]  # cell options
            yield "\n" * (token.map[0] + 1) + "\n".join(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources, namespace = list(iter_code_cells(page)), {"__name__": "__main__"}
    assert sources, f"{page.name} has no Python code cells"
    for source in sources:
        exec(compile(source, page, "exec"), namespace)


def test_demo_prints_three_applications(capsys):
    runpy.run_path(str(ROOT / "vignettes" / "demo.py"))
    output = capsys.readouterr().out
    assert output.count("Verdict:") == 3
    for expected in ("dilation not rejected", "39.6268", "35.9578"):
        assert expected in output
