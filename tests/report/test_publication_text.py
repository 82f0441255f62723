"""Tables, notes and methods paragraphs state what was computed, in a form fit for a paper."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dilstat import DilationModel, PairedModel, Reference, ROCModel, compare, datasets
from dilstat.report import numbers, wording
from dilstat.report.renderers.latex_escape import to_math_mode


@pytest.fixture(scope="module")
def result():
    return DilationModel.from_counts(tp=40, fp=10, fn=10, tn=40, s=(0.95, 0.9)).fit()


@pytest.fixture(scope="module")
def studies():
    counts = {"tp": [47, 126, 19, 36, 130, 84], "fp": [101, 272, 12, 78, 211, 68]}
    counts |= {"fn": [9, 51, 10, 3, 19, 2], "tn": [738, 1543, 192, 276, 959, 89]}
    counts["half"] = ["first"] * 3 + ["second"] * 3
    return DilationModel.from_studies(counts, s=(0.99, 0.95), by="half").fit()


@pytest.fixture(scope="module")
def regression(studies):
    return studies.pool(covariates="half")


@pytest.fixture(scope="module")
def difference():
    """Two classifiers whose apparent accuracies differ by 2 of 200 rows."""
    rows = pd.DataFrame({"a": [1, 1, 0, 0] * 2, "b": [1, 0, 1, 0] * 2, "r": [1] * 4 + [0] * 4})
    rows["count"] = [70, 12, 10, 8, 8, 10, 10, 72]
    s = Reference(error_rate=0.05)
    return PairedModel.from_formula("a + b ~ r", rows, s, freq_weights="count").fit().difference()


@pytest.fixture(scope="module")
def roc():
    rows = datasets.MbitaScores.load_pandas().data.iloc[::20]
    return ROCModel.from_formula("sea ~ r", rows, s=(1, 0.9)).fit()


def test_predictive_values_at_the_study_prevalence_equal_the_fit():
    fit = DilationModel.from_counts(tp=30, fp=12, fn=10, tn=48, s=(0.95, 0.9)).fit()
    table = fit.post_test([0.1, fit.prevalence]).summary(index_name="CT")
    cells = table.to_frame().iloc[1]
    for measure in ("ppv", "npv"):
        expected = numbers.format_bounds(*fit.bounds().loc[measure, ["lower", "upper"]])
        assert cells[f"{measure.upper()}, Bounds"] == expected
    lower, upper = fit.post_test(fit.prevalence).negative_interval
    assert cells["NPV, 95% CI"] == f"({1 - upper:.3f}, {1 - lower:.3f})"
    assert {"Index test: CT.", "Based on 100 observations."} <= set(table.notes)


def test_post_test_bands_mark_the_requested_probabilities(result):
    legend = result.post_test([0.05, 0.1]).plot().get_legend()
    assert "Pre-test 0.05, 0.1" in [text.get_text() for text in legend.get_texts()]


def test_insignificant_difference_is_reported_as_such(difference):
    assert "accuracy is not significant at the 5% level" in difference.summary().notes[0]


def test_sweep_axis_has_no_negative_tick(difference):
    ax = difference.sweep(error_rate=[0, 0.05]).plot("accuracy")
    assert min(tick for tick in ax.get_xticks() if tick >= ax.get_xlim()[0]) == 0


def test_methods_mention_each_analysis(studies, regression, roc):
    text = studies.pool().describe_methods()
    assert all(x in text for x in ("defined by half", "on 1 degree of freedom", "I²"))
    assert "F statistic" in regression.describe_methods()
    assert "highest lower bound on Youden's index" in roc.describe_methods()


def test_roc_summary_has_both_pvalues(roc):
    text = roc.summary().as_text()
    for name, pvalue in ("best", roc.best_threshold().pvalue), ("any", roc.pvalue):
        assert re.search(f"{name} threshold: +{numbers.format_pvalue(pvalue, [0.05], 4)}", text)


def test_term_pvalues_follow_the_reported_f_distribution(regression):
    tests = regression.test_terms()
    assert tests["df_denom"].tolist() == [4, 4, 4, 6]
    expected = stats.f.sf(tests["fvalue"], tests["df"], tests["df_denom"])
    np.testing.assert_allclose(tests["pvalue"], expected)
    assert re.search(r"Apparent accuracy +[\d.]+ +2, 6", regression.summary().as_text())


def test_notes_contain_no_code(result, studies, regression, difference, roc):
    gap = studies.difference(*list(studies)[:2])
    for each in (result, studies, regression, difference, roc, gap):
        assert not re.search(r"\w\(\)|\w=", " ".join(each.summary().notes))


def test_bounds_are_in_brackets_and_intervals_in_parentheses(result, regression, difference):
    for each in (result, regression, difference):
        for panel in each.summary()._content.panels:
            for index, heading in enumerate(panel.header):
                first_characters = {row[index][0] for row in panel.rows}
                assert heading != "Bounds" or first_characters == {"["}
                assert not heading.startswith("95%") or "[" not in first_characters


def test_abbreviated_endpoint_keeps_its_side_of_a_null_value():
    assert numbers.format_conf_int(0.95, 0.99995, 2) == "(0.95, >0.99)"
    assert numbers.format_conf_int(0.5, 0.9996, 3, [1]) == "(0.500, 0.99960)"
    assert to_math_mode("(0.95, >0.99)") == "$(0.95, {>}0.99)$"


def test_labelled_table_always_has_a_caption(result, studies):
    for table in (studies.review_table(pooled=False), compare([result]), result.summary()):
        for each in (table, table.edit(caption="")):
            assert re.search(r"\\caption\{\w[^}]*\}\\label", each.as_latex(label="tab:x"))


def test_setting_that_varies_counts_its_results():
    pairs = zip("abc", ["exact", "LR", "LR"], strict=True)
    expected = "Method: LR (2 of 3 results); exact (1 of 3 results)."
    assert wording.describe_setting("Method", pairs, list_labels=False) == expected
