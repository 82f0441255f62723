import re

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning, Reference, datasets
from tests.report.pdf import compile_latex

PCR = Reference(sensitivity=0.9, specificity=1.0)
NOISY = Reference(sensitivity=0.9, specificity=0.9)


def fit_counts(counts, s, dependence=None, **options):
    cells = dict(zip(("tp", "fp", "fn", "tn"), counts, strict=True))
    return DilationModel.from_counts(**cells, s=s, dependence=dependence).fit(**options)


def get_summary_text(result):
    return " ".join(result.summary().as_text().split())


def test_summary_of_ai2020_has_facts_counts_and_estimates():
    result = DilationModel(datasets.Ai2020.load_pandas(), s=PCR).fit()
    text = get_summary_text(result)
    for expected in (
        "Reference sensitivity: 0.9 ",
        "Reference specificity: 1 ",
        "No. observations: 1014",
        "Index negative 105 21 126",
        "Index positive 308 580 888",
        "Total 413 601 1014",
        f"Sensitivity {580 / 601:.3f} [0.869, 0.969]",
        "Statistic: 0.0000",
        "Reference sensitivity 0.9074",
        "they do not show that it is a dilation either",
        result.method_title,
        result.method_reason,
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("counts", "s", "verdict", "explanation"),
    [
        ((113, 25, 21, 120), PCR, "informative", "index test is informative: a positive"),
        ((10, 40, 40, 10), NOISY, "inverted", "worse than chance"),
        ((25, 25, 25, 25), (1, 1), "independence not rejected", "not show that it is unrelated"),
        ((5, 5, 5, 85), NOISY, "dilation not rejected", "cannot be estimated"),
    ],
)
def test_each_verdict_is_explained(counts, s, verdict, explanation):
    text = get_summary_text(fit_counts(counts, s))
    assert f"Verdict: {verdict}" in text
    assert explanation in text
    assert "nan" not in text.split()


def test_incompatible_result_shows_reason_and_no_pvalue():
    with pytest.warns(DilstatWarning):
        text = get_summary_text(fit_counts((8, 3, 3, 21769), (0.99, 0.9)))
    assert "Verdict: incompatible" in text
    assert "0.999495" in text
    assert "P-value" not in text


def test_tiny_pvalue_prints_as_upper_bound():
    assert "P-value: <1e-06" in get_summary_text(fit_counts((5000, 50, 50, 5000), NOISY))


@pytest.mark.parametrize("alpha_factor", [0.9999, 1.0001])
def test_rounding_preserves_decision_near_alpha(alpha_factor):
    counts = (38, 14, 12, 36)
    alpha = float(f"{fit_counts(counts, NOISY, method='exact').pvalue * alpha_factor:.8g}")
    result = fit_counts(counts, NOISY, method="exact", alpha=alpha)
    text = get_summary_text(result)
    statistic, critical, p = (
        float(re.search(rf"{name}: (\S+)", text)[1])
        for name in ("Statistic", r"Critical value \(\S+\)", "P-value")
    )
    youden_lower = float(re.search(r"Youden's index \S+ \[.*?\] \((\S+),", text)[1])
    assert result.reject == (alpha_factor > 1) == (p <= alpha) == (statistic > critical)
    assert result.reject == (youden_lower > 0)


def test_reference_set_and_restriction_are_reported():
    s = Reference(sensitivity=(0.8, 0.9), specificity=1.0)
    result = fit_counts((99, 5, 18, 338), s, "wrongly_agree_y1")
    text = get_summary_text(result)
    assert "Reference sensitivity: [0.8, 0.9]" in text
    assert f"Least favourable reference: {result.least_favourable}" in text
    assert "wrongly agree on cases" in text


def test_rows_labels_and_design_are_reported_in_every_format(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.random(600) < 0.4
    index, label = "A&E_site 5% " * 9, "<script>"
    rows = pd.DataFrame(
        {
            index: np.where(truth ^ (rng.random(600) < 0.1), label, "no"),
            "r": (truth ^ (rng.random(600) < 0.1)).astype(float),
            "village": np.arange(600) % 40,
        }
    )
    rows.loc[:6, "r"] = np.nan
    rows.loc[10:12, index] = "void"
    options = {"positive": {index: label}, "indeterminate": {"void": "drop"}, "cluster": "village"}
    result = DilationModel(rows, s=NOISY, t=index, **options).fit()
    summary, text = result.summary(), get_summary_text(result)
    for expected in (
        "No reference result: 7",
        "Dropped, indeterminate: 3",
        "No. clusters: 40",
        label,
    ):
        assert expected in text
    assert f"Design effect: {result.design_effect:.2f}" in text
    assert max(map(len, summary.as_text().splitlines())) <= 80
    assert label not in summary.as_html()
    compile_latex(summary.as_latex(), tmp_path)
