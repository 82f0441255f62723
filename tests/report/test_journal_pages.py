"""Tables compiled on LaTeX's default page, and on A4 with one-inch margins."""

import re

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, Reference, compare, datasets
from tests.report.pdf import compile_latex, extract_pages

PAGE_LAYOUTS = [("", ""), ("11pt,a4paper", r"\usepackage[margin=1in]{geometry}")]
AUTHORS = ["Papadopoulou", "van der Heijden", "Li", "Wałęsa", "Ravindranathan", "O'Connor"]


@pytest.fixture(scope="module")
def eight_results():
    specifications = {
        "Perfect PCR": {"s": (1, 1)},
        "Baseline": {"s": (1, 0.9)},
        "High sensitivity": {"s": (1, 0.95)},
        "Range": {"s": (1, (0.8, 0.9))},
        "Independent errors": {"s": (1, 0.9), "dependence": "independent"},
        "Wrongly agree": {"s": (1, 0.9), "dependence": "wrongly_agree_y1"},
        "False alarms": {"s": (0.98, 0.9)},
        "Validated": {"s": Reference.from_validation(tp=90, fn=10, tn=368, fp=3)},
    }
    data = datasets.Ai2020.load_pandas()
    return {name: DilationModel(data, **options).fit() for name, options in specifications.items()}


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(0)
    counts = [rng.multinomial(n, [0.25, 0.1, 0.07, 0.58]) for n in rng.integers(30, 1500, 42)]
    frame = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"]).assign(
        study=[f"{AUTHORS[i % 6]} {1980 + i}" for i in range(42)],
        setting=["Primary care", "Hospital", "General population"] * 14,
    )
    return DilationModel.from_studies(frame, s=(0.97, 0.9), by="setting").fit()


@pytest.mark.parametrize("page", PAGE_LAYOUTS)
def test_eight_specifications_fit_one_table_on_one_page(eight_results, tmp_path, page):
    table = compare(eight_results, caption="Chest CT", stars=True)
    (text,) = extract_pages(compile_latex(table.as_latex(), tmp_path, *page))
    assert re.search(r"Observations( 1014){8}\n", text)
    assert "Independent" in text and "sampling error" in " ".join(text.split())


def test_word_keeps_specifications_in_one_table(eight_results):
    for result_count, is_landscape in ((6, False), (8, True)):
        document = compare(dict(list(eight_results.items())[:result_count])).as_word()
        assert [len(table.columns) for table in document.tables] == [1 + result_count]
        page = document.sections[0]
        assert (page.page_width > page.page_height) == is_landscape


@pytest.mark.parametrize("page", PAGE_LAYOUTS)
def test_42_studies_take_at_most_two_pages(studies, tmp_path, page):
    tables = [studies.summary(), studies.review_table(), compare(studies, transpose=True)]
    body = r"\clearpage".join(t.edit(caption=f"Kind{i}").as_latex() for i, t in enumerate(tables))
    page_texts = extract_pages(compile_latex(body, tmp_path, *page))
    starts = [i for i, text in enumerate(page_texts) if "Kind" in text]
    assert len(starts) == 3 and max(np.diff([*starts, len(page_texts)])) <= 2
    assert all(re.search(r"\[0\.\d+", text) for text in page_texts)  # every page has data
    assert "".join(page_texts).count("Ravindranathan") == 7 * 4  # no name breaks mid-word


def test_summary_is_one_float_with_notes(eight_results, tmp_path):
    code = eight_results["Range"].summary().as_latex()
    assert code.count(r"\begin{table}") == 1
    for options in ("twocolumn", "12pt"):
        (text,) = extract_pages(compile_latex(code, tmp_path, options))
        assert "favourable value" in " ".join(text.split())


def test_transposed_comparison_notes_omit_study_names(studies):
    notes = " ".join(compare(studies, transpose=True).notes)
    assert "Method: " in notes and len(notes) < 700
    assert not any(name in notes for name in ("Papadopoulou", "n = "))


def test_point_bounds_print_once_and_test_names_are_optional(eight_results, studies):
    assert compare(eight_results).to_frame().loc["Sensitivity", "Perfect PCR"] == "0.965"
    assert "[0.965, 0.965]" not in eight_results["Perfect PCR"].summary().as_text()
    assert "Index test:" not in studies.summary().as_text()
    for source in (studies, eight_results["Range"]):
        text = " ".join(source.summary(index_name="CT", reference_name="PCR").as_text().split())
        assert "Index test: CT" in text and "Reference: PCR" in text
