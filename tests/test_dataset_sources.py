"""The data sets' descriptions agree with their sources."""

from pathlib import Path

import pytest

from dilstat import datasets

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", ["dilstat/data/README.md", "docs/datasets.md", "R/R/data.R"])
def test_every_description_has_mei_inputs_and_cecil_citation(path):
    description = (ROOT / path).read_text(encoding="utf-8").replace("#'", "")
    for text in (description, datasets.Mei2020.NOTE + datasets.Cecil1996.SOURCE):
        words = " ".join(text.split())
        assert "symptoms, exposure history and laboratory tests" in words
        assert "Journal of Clinical Epidemiology" in words
