"""Post-test probabilities, screened prevalence and printed sets state their sampling error."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest

from dilstat import DilationModel, DilstatWarning, compare, datasets
from tests.reference.shortcuts import fit


@pytest.fixture(scope="module")
def small_result():
    return fit((8, 5, 2, 85), (1, 1))


@pytest.fixture(scope="module")
def mei_result():
    return DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()


def test_post_test_intervals_apply_bayes_rule_to_likelihood_ratio_intervals(small_result):
    ratios = small_result.conf_int(measures=["lr_positive", "lr_negative"]).to_numpy()
    odds = ratios * 0.2 / 0.8
    post_test = small_result.post_test(0.2)
    np.testing.assert_allclose(
        [post_test.positive_interval, post_test.negative_interval], odds / (1 + odds)
    )
    assert "({:.4f}, {:.4f})".format(*post_test.positive_interval) in repr(post_test)


def test_post_test_plot_draws_confidence_bands(small_result):
    ax = small_result.post_test(0.5).plot(Figure().subplots(), kind="bands")
    (bands,) = (
        collection for collection in ax.collections if collection.get_label() == "Confidence band"
    )
    post_test = small_result.post_test(0.5)
    intervals = post_test.positive_interval, post_test.negative_interval
    for path, (lower, upper) in zip(bands.get_paths(), intervals, strict=True):
        points = [(0.5, y) for y in (lower - 0.005, lower + 0.005, upper - 0.005, upper + 0.005)]
        assert path.contains_points(points).tolist() == [False, True, True, False]


def test_screened_prevalence_is_a_list_of_rogan_gladen_bounds(small_result):
    prevalence = small_result.screened_prevalence(0.3)
    expected = (0.3 - 5 / 90) / (0.8 - 5 / 90)
    assert isinstance(prevalence, list)
    np.testing.assert_allclose(prevalence, [(expected, expected)])
    assert "95% CI ({:.4f}, {:.4f})".format(*prevalence.conf_int()[0]) in repr(prevalence)
    assert pickle.loads(pickle.dumps(prevalence)).conf_int() == prevalence.conf_int()


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_screened_prevalence_interval_projects_confidence_set(mei_result, alpha):
    outline = mei_result.conf_set(alpha).to_frame()
    values = (0.5 + outline["specificity"] - 1) / (outline.sum(axis=1) - 1)
    interval = mei_result.screened_prevalence(0.5, alpha=alpha).conf_int()
    np.testing.assert_allclose(interval, [(values.min(), values.max())])


def test_screened_prevalence_at_known_accuracy_transforms_clopper_pearson_interval():
    result = fit(np.array([8, 1, 2, 9]) * 10**13, (1, 1))
    limits = np.array(binomtest(60, 200).proportion_ci())
    interval = result.screened_prevalence(0.3, nobs=200).conf_int()
    np.testing.assert_allclose(interval, [(limits - 0.1) / 0.7], atol=1e-6)


def test_screened_prevalence_has_an_interval_when_bounds_are_empty(small_result):
    prevalence = small_result.screened_prevalence(0.04)  # below the estimated false positive rate
    ((lower, upper),) = prevalence.conf_int()
    assert prevalence == [] and lower == 0 and 0.02 < upper < 0.06
    np.testing.assert_array_equal(prevalence.to_frame(), [[np.nan, np.nan, lower, upper]])


def test_screened_prevalence_interval_is_nan_without_enough_clusters():
    rows = datasets.Mei2020.load_pandas().data.assign(site=lambda frame: frame.index % 3)
    with pytest.warns(DilstatWarning, match="clusters"):
        result = DilationModel(rows, (1, 0.9), cluster="site").fit()
    prevalence = result.screened_prevalence(0.5)
    assert len(prevalence) == 1 and np.isnan(prevalence.conf_int()).all()
    assert prevalence.to_frame()["lower"].tolist() == [prevalence[0][0]]


def test_screened_prevalence_rejects_fractional_nobs(small_result):
    with pytest.raises(ValueError, match="nobs must be a whole number"):
        small_result.screened_prevalence(0.3, nobs=0.5)


def test_screened_prevalence_interval_coverage_with_ten_cases():
    rng, covered = np.random.default_rng(0), []
    for counts in rng.multinomial(100, [0.08, 0.05, 0.02, 0.85], 60):
        rate = rng.binomial(200, 0.3 * 0.8 + 0.7 * 5 / 90) / 200
        intervals = fit(counts, (1, 1)).screened_prevalence(rate, nobs=200).conf_int()
        covered.append(any(lower <= 0.3 <= upper for lower, upper in intervals))
    assert np.mean(covered) >= 0.9


def test_screened_prevalence_interval_coverage_with_perfect_index_test():
    # One positive in 200 is plausible at a prevalence of 0.02. Adding the two samples' errors in
    # quadrature rejects it, because the confidence set is truncated at an accuracy of 1.
    rng, covered = np.random.default_rng(0), []
    for counts in rng.multinomial(100, [0.45, 0.05, 0.05, 0.45], 30):
        prevalence = fit(counts, (0.9, 0.9)).screened_prevalence(1 / 200, nobs=200)
        covered.append(any(lower <= 0.02 <= upper for lower, upper in prevalence.conf_int()))
    assert np.mean(covered) >= 0.9


def test_comparison_and_summary_show_prevalence_interval(small_result):
    limits = small_result.conf_int(measures="prevalence").iloc[0]
    np.testing.assert_allclose(limits, binomtest(10, 100).proportion_ci(), atol=0.006)
    text = "{:.3f}, {:.3f}".format(*limits)
    cells = compare([small_result], rows=["prevalence"]).to_frame()["(1)"]
    assert cells.to_dict() == {"Prevalence": "0.100", "Prevalence CI": f"({text})"}
    assert f"({text})" in small_result.summary().as_text()


def test_tables_without_intervals_have_sampling_error_note(small_result):
    studies = DilationModel(datasets.BinaxNOW.load_pandas(), s=(1, 0.9)).fit()
    for table in (compare([small_result], rows=["prevalence"], conf_int=False), studies.summary()):
        assert any("exclude sampling error" in note for note in table.notes)


def test_dilator_set_repr_shows_breakdown_values(mei_result):
    # The roots of (p11 - e0)(p00 - e1) = p10 p01, for the counts (113, 25, 21, 120).
    sensitivity = 1 - (120 - 25 * 21 / 113) / 279
    specificity = 1 - (113 - 25 * 21 / 120) / 279
    text = repr(mei_result.dilator_set())
    assert f"sensitivity (at specificity 1): {sensitivity:.3f}" in text
    assert f"specificity (at sensitivity 1): {specificity:.3f}" in text
    assert "1.000" not in text


def test_dilator_confidence_set_repr_shows_boundary(mei_result):
    region = mei_result.dilator_set().conf_set()
    sensitivity, specificity, both = (
        float(line.split()[-1]) for line in repr(region).splitlines()[1:4]
    )
    for step, expected in ((-0.005, True), (0.005, False)):
        assert region.contains(sensitivity=sensitivity + step, specificity=1) is expected
        assert region.contains(sensitivity=1, specificity=specificity + step) is expected
        assert region.contains(sensitivity=both + step, specificity=both + step) is expected
