"""Compile LaTeX with pdflatex, and extract the text of the PDF."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

DOCS = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
PREAMBLE = re.search(r"```latex\n(.*?)```", DOCS, re.DOTALL)[1]


def compile_latex(body, directory, options="", preamble="", document_class="article"):
    """Compile `body` with the documented preamble, assert no overflow, and return the PDF path."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("TeX or poppler is not installed")
    source = rf"\documentclass[{options}]{{{document_class}}}{PREAMBLE}{preamble}"
    source += rf"\begin{{document}}{body}"
    (directory / "tables.tex").write_text(source + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    for _ in range(3):
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        assert process.returncode == 0, process.stdout[-2000:]
        log = (directory / "tables.log").read_text(errors="replace")
        for warning in ("Overfull", "Float too large", "Missing character"):
            assert warning not in log, log[log.index(warning) :][:600]
        if not re.search("Rerun (LaTeX|to get cross)", log):
            break
    return directory / "tables.pdf"


def extract_pages(pdf):
    """Return the text of each page, with runs of spaces collapsed."""
    text = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], encoding="utf-8")
    return [re.sub(" +", " ", page) for page in text.split("\f")[:-1]]
