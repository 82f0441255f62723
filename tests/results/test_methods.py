import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dilstat
from dilstat import AuditModel, DilationModel, DilstatWarning, PairedModel, Reference
from dilstat.report import methods
from tests.results.examples import EXAMPLES, fit_formula, get_example, simulate_rows

ROOT = Path(__file__).parents[2]
S = (0.97, 0.93)
RANGES = Reference(sensitivity=(0.9, 0.95), specificity=0.97)
VALIDATION = Reference.from_validation(tp=90, fn=10, tn=368, fp=3)
NO_INFERENCE = ("onfidence intervals", "null hypothesis", "p-value")


def assert_paragraph(result, expected, unexpected=()):
    paragraph = result.describe_methods().splitlines()[0]
    assert [text for text in expected if text not in paragraph] == []
    assert [text for text in unexpected if text in paragraph] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_references_match_citations(name):
    paragraph, blank, heading, *references = get_example(name).describe_methods().splitlines()
    assert (blank, heading) == ("", "References")
    assert f"dilstat {dilstat.__version__}" in paragraph
    cited = set(re.findall(r"\((\w+)[^()]*? (\d{4})\)", paragraph))
    listed = {re.match(r"(\w+).*? \((\d{4})\)", line).groups() for line in references}
    assert cited == listed


def test_every_source_is_in_the_documentation():
    paths = [*ROOT.glob("docs/*.md"), *ROOT.glob("dilstat/results/*.py")]
    text = " ".join(" ".join(path.read_text(encoding="utf-8").split()) for path in paths)
    text = text.replace("*", "")
    for source in methods._SOURCES.values():
        is_software = source.startswith("The dilstat")
        expected = source.split("). ")[1][:-1] if is_software else source
        assert expected.removesuffix(" Working paper.") in text


@pytest.mark.parametrize(
    ("model_options", "fit_options", "expected", "unexpected"),
    [
        ({}, {}, ["sensitivity 0.93 and specificity 0.97", "an exact", "simple random"], ["Holm"]),
        ({}, {"method": "lr", "alpha": 0.01}, ["closed-form", "1% level", "(99%)"], ["Berger"]),
        ({}, {"method": "rsw"}, ["Romano"], ["Berger"]),
        ({"s": (1, 1)}, {}, ["free of error", "independent of the true"], ["bounds"]),
        ({"s": RANGES}, {}, ["between 0.9 and 0.95", "largest p-value"], []),
        ({"s": RANGES}, {"method": "bcs", "joint": True}, ["Bugni", "conjectured"], ["largest p"]),
        ({"s": VALIDATION}, {}, ["90/100", "closed-form", "sampling error of the"], ["Clopper"]),
        ({"s": VALIDATION}, {"method": "exact"}, ["99.9% Clopper-Pearson"], ["closed-form"]),
        ({"dependence": "independent"}, {}, ["Gart", "single value"], ["is a dilation"]),
        (
            {"dependence": "wrongly_agree_y1"},
            {"method": "goodman"},
            ["50% of the reference's false negatives", "did not use", "own confidence region"],
            ["false positives"],
        ),
        (
            {"case_control_prevalence": (0.05, 0.07)},
            {},
            ["case-control", "between 0.05 and 0.07", "range of prevalence"],
            ["simple random"],
        ),
        ({"unverified_negative": 3}, {}, ["(n = 3)", "Begg", "calibrated"], ["Rao", "excluded"]),
    ],
)
def test_paragraph_follows_options(model_options, fit_options, expected, unexpected):
    model = DilationModel.from_counts(tp=38, fp=14, fn=12, tn=36, **{"s": S} | model_options)
    assert_paragraph(model.fit(**fit_options), expected, unexpected)


@pytest.mark.parametrize(
    ("name", "expected", "unexpected"),
    [
        ("design", ["weighted and clustered sample (30 clusters)", "jackknife", "Begg"], []),
        ("audit", ["196 of the 600", "0.5% level", "inverting"], ["is a dilation"]),
        ("audit_groups", ["No sensitivity", "No adjustment"], ["0.5% level"]),
        ("pooled", ["13 studies", "Chu", "t test", "prediction"], ["Chen"]),
        ("ranks", ["paired difference", "Romano", "Mogstad"], ["threshold", "Holm"]),
        ("difference", ["paired difference in accuracy"], ["Holm"]),
        ("auc_difference", ["difference in area"], ["threshold"]),
        ("roc", ["ROC curve", "Miller"], ["difference"]),
        ("thresholds", ["step-down", "Miller"], ["Holm"]),
        ("tables", ["Holm", "of the 4 analyses"], []),
        ("sweep", ["sensitivity 0.8", "sensitivity 0.9", "No adjustment"], []),
    ],
)
def test_paragraph_follows_model(name, expected, unexpected):
    assert_paragraph(get_example(name), expected, unexpected)


def test_incompatible_fit_claims_no_estimate_or_test():
    with pytest.warns(DilstatWarning):
        result = DilationModel.from_counts(tp=8, fp=3, fn=3, tn=21769, s=(0.99, 0.9)).fit()
    assert_paragraph(result, ["rejected the assumptions"], [*NO_INFERENCE, "Sharp bounds"])


@pytest.mark.parametrize(
    ("model", "formula"), [(DilationModel, "a ~ r"), (PairedModel, "a + b ~ r")]
)
def test_too_few_clusters_claim_bounds_but_no_test(model, formula):
    with pytest.warns(DilstatWarning):
        result = fit_formula(model, formula, cluster="day")
    assert_paragraph(result, ["Sharp bounds", "no test or interval"], NO_INFERENCE)


def test_audit_without_true_labels_describes_the_dilation_test():
    counts = {"tp": 38, "fp": 14, "fn": 12, "tn": 36, "audited": (0,) * 4, "cases": (0,) * 4}
    result = AuditModel.from_counts(**counts, s=S).fit()
    assert_paragraph(result, ["No observation had a true label", "Berger"], ["inverting"])


def test_collection_counts_members_that_differ():
    counts = [(38, 14, 12, 36), (25, 25, 25, 25), (5800, 3080, 210, 1050), (0, 0, 0, 3)]
    studies = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"], index=list("abcd"))
    results = DilationModel.from_studies(studies, s=S).fit(adjust="fdr_bh")
    exact_count = sum(result.method == "exact" for result in results.values())
    expected = [
        f"In {exact_count} of the 4 analyses, the p-value came from an exact",
        "In 1 of the 4 analyses, the data were insufficient",
        "Benjamini-Hochberg",
    ]
    assert_paragraph(results, expected)


def test_long_sweep_states_range_of_accuracies():
    sweep = get_example("table").sweep(sensitivity=np.linspace(0.8, 1, 9))
    assert_paragraph(sweep, ["sensitivity between 0.8 and 1 and specificity 0.98"], ["0.825"])


def test_dropped_rows_are_reported_as_excluded():
    row_count = simulate_rows()["partial"].isna().sum()
    result = fit_formula(DilationModel, "a ~ partial", missing="drop")
    assert_paragraph(result, [f"missing value (n = {row_count}) were excluded"], ["Begg"])


def test_unknown_model_gets_no_claim_about_its_test():
    text = methods.describe_methods([get_example("paired")._fit], "toy")
    assert "profile likelihood" in text and "null hypothesis" not in text
