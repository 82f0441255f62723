"""Error rates in combination with clusters, group differences and compare()."""

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, MulticlassModel, Reference, compare

COUNTS = pd.DataFrame(
    {
        "group": ["a"] * 4 + ["b"] * 4,
        "t": [1, 1, 0, 0] * 2,
        "r": [1, 0, 1, 0] * 2,
        "count": [300, 100, 80, 400, 200, 60, 150, 500],
    }
)


def fit_groups(s):
    return DilationModel.from_formula("t ~ r | group", COUNTS, s, freq_weights="count").fit()


def test_multiclass_pvalue_inverts_the_interval_with_few_clusters():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(10), 200)
    label = rng.integers(3, size=len(site))
    is_copied = rng.random(len(site)) < np.linspace(0, 0.5, 10)[site]
    predicted = np.where(is_copied, label, rng.integers(3, size=len(site)))
    rows = pd.DataFrame({"predicted": predicted, "label": label, "site": site})
    result = MulticlassModel.from_formula(
        "predicted ~ label", rows, Reference(error_rate=0.01), cluster="site"
    ).fit()
    lower_limits = [
        result.conf_int(alpha=result.pvalue * factor).loc["balanced_accuracy"].iloc[0]
        for factor in (0.5, 2)
    ]
    assert result.pvalue < 0.01
    assert lower_limits[0] < 1 / 3 < lower_limits[1]


def test_error_rate_sweep_keeps_the_ranges_of_each_group():
    def fit_difference(first_rate, second_rate):
        first = Reference(error_rate=first_rate, specificity=1)
        return fit_groups({"a": first, "b": Reference(error_rate=second_rate)}).difference()

    swept = fit_difference(0.03, 0.02).sweep(error_rate=[0.05])[0.05]
    pd.testing.assert_frame_equal(swept.bounds(), fit_difference(0.05, 0.05).bounds())


def test_accuracy_sweep_needs_both_accuracies_if_one_group_has_an_error_rate():
    difference = fit_groups({"a": Reference(error_rate=0.03), "b": (1, 0.9)}).difference()
    with pytest.raises(ValueError, match="give both sensitivity and specificity"):
        difference.sweep(sensitivity=[0.9])


def test_compare_shows_the_error_rate_and_omits_unrestricted_accuracies():
    s = {"a": Reference(error_rate=0.03), "b": Reference(error_rate=0.05, specificity=1)}
    table = compare(fit_groups(s)).to_frame()
    assert table.loc["Reference error rate"].tolist() == ["[0, 0.03]", "[0, 0.05]"]
    assert table.loc["Reference specificity"].tolist() == ["", "1"]
    assert "Reference sensitivity" not in table.index


def test_truth_in_dilation_model_names_the_audit_model():
    with pytest.raises(TypeError, match="AuditModel"):
        DilationModel.from_formula("t ~ r", COUNTS, (1, 1), truth="t")


def test_methods_of_a_swept_group_difference_describe_the_difference():
    text = fit_groups((1, 0.9)).difference().sweep(sensitivity=[0.8, 0.9]).describe_methods()
    assert "each difference in accuracy, a minus b" in text
    assert "is a dilation" not in text


def test_error_rate_sweep_reports_the_ranges_that_it_keeps():
    result = fit_groups(Reference(error_rate=0.03, specificity=1))["a"]
    grid = result.sweep(error_rate=[0.01, 0.02, 0.03, 0.04])
    assert "specificity 1" in grid.describe_methods()
    assert "other assumptions unchanged" in " ".join(str(grid.summary()).split())
