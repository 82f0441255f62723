"""Sweeps over the reference's accuracy, and the breakdown values of `test_minimum`."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from dilstat import DilationModel, Reference, datasets
from dilstat.inference.dilation.exact_tails import ExactTails

COUNTS = {"tp": 113, "fp": 25, "fn": 21, "tn": 120}


def fit_at_reference(sensitivity=0.9, specificity=1.0, **options):
    s = Reference(sensitivity=sensitivity, specificity=specificity)
    return DilationModel.from_counts(**COUNTS, s=s, **options).fit()


def test_ranges_are_held_at_lowest_corner_although_another_has_largest_pvalue():
    rows = datasets.Mbita.load_pandas().data
    ranges, corner = (
        DilationModel.from_formula("t ~ r", rows, s, cluster="village").fit()
        for s in (Reference(sensitivity=(0.7, 0.9), specificity=(0.99, 1)), (0.99, 0.7))
    )
    assert ranges.least_favourable != corner.s
    np.testing.assert_allclose(ranges.breakdown(), corner.breakdown())
    assert ranges.sweep(sensitivity=[0.7]).to_frame()["reference_specificity"].item() == 0.99


def test_sweep_matches_separate_fits():
    sweep = fit_at_reference().sweep(sensitivity=[0.95, 0.8], specificity=[0.9, 1])
    keys = ["reference_sensitivity", "reference_specificity"]
    for s, rows in sweep.conf_int(0.1).groupby(keys):
        np.testing.assert_allclose(rows[["lower", "upper"]], fit_at_reference(*s).conf_int(0.1))
    for s, rows in sweep.bounds("kappa").groupby(keys):
        np.testing.assert_allclose(
            rows[["lower", "upper", "apparent"]], fit_at_reference(*s).bounds("kappa")
        )


def test_sparse_sweep_defers_critical_values_and_matches_separate_fits(monkeypatch):
    counts, values = {"tp": 14, "fp": 6, "fn": 9, "tn": 60}, [0.8, 0.89, 0.9, 0.91, 0.93]
    fits = [DilationModel.from_counts(**counts, s=(0.96, value)).fit() for value in values]
    with monkeypatch.context() as patch:
        patch.delattr(ExactTails, "compute_tails_and_quantile")
        sweep = fits[0].sweep(sensitivity=values)
        sweep.bounds(), sweep.describe_methods()
        intervals = sweep.conf_int(measures="youden")[["lower", "upper"]]
        sweep.summary(), repr(sweep), sweep.plot(ax=Figure().subplots())
    expected = [fit.conf_int(measures="youden").iloc[0] for fit in fits]
    np.testing.assert_allclose(intervals, expected, atol=1e-6)
    frame = sweep.to_frame()
    assert frame["pvalue"].tolist() == [fit.pvalue for fit in fits]
    expected = [fit.critical_value for fit in fits]
    np.testing.assert_allclose(frame["critical_value"], expected, rtol=0, atol=1e-5)


def test_sweep_plot_draws_bands_and_marks_incompatible_values():
    ax = (
        fit_at_reference()
        .sweep(sensitivity=[0.95, 0.3, 0.8])
        .plot("specificity", ax=Figure().subplots())
    )
    bands = {patch.get_label(): patch.get_xy()[:4] for patch in ax.patches}
    for label, method in (("Bounds", "bounds"), ("95% confidence interval", "conf_int")):
        (left_lower, left_upper), (right_lower, right_upper) = (
            getattr(fit_at_reference(sensitivity), method)().iloc[1, :2]
            for sensitivity in (0.8, 0.95)
        )
        np.testing.assert_allclose(
            bands[label],
            [[0.8, left_lower], [0.95, right_lower], [0.95, right_upper], [0.8, left_upper]],
        )
    assert ax.lines[0].get_label() == "Does not fit" and ax.lines[0].get_xdata() == [0.3]


def test_sweep_plot_colors_second_parameter_up_to_a_limit():
    ax = fit_at_reference().sweep(sensitivity=[0.8, 0.9, 1], specificity=[0.9, 1]).plot("youden")
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == [
        "Reference specificity 0.9",
        "Reference specificity 1",
        "Bounds",
    ]
    accuracies = np.linspace(0.9, 1, 7)
    with pytest.raises(ValueError, match="Sweep one of them over fewer"):
        fit_at_reference().sweep(sensitivity=accuracies, specificity=accuracies).plot("youden")


@pytest.mark.parametrize(
    ("assumed", "options"),
    [((0.9, 1.0), {}), ((0.7, 0.95), {}), ((0.9, (0.95, 1.0)), {"case_control_prevalence": 0.4})],
)
def test_minimum_test_decision_changes_at_each_breakdown_value(assumed, options):
    values = fit_at_reference(*assumed, **options).test_minimum(sensitivity=0.62).breakdown()
    assert values.notna().sum().min() >= 1
    for (row, column), breakdown_value in values.stack().dropna().items():
        for step in (-1e-3, 1e-3):
            s = [
                breakdown_value + step if row in (name, "both") else assumed_value
                for name, assumed_value in zip(values.index, assumed, strict=False)
            ]
            minimum_test = fit_at_reference(*s, **options).test_minimum(sensitivity=0.62)
            assert (minimum_test.meets if column == "estimate" else minimum_test.reject) == (
                step > 0
            )


def test_minimum_test_breakdown_estimate_matches_closed_form():
    # With a reference of specificity 1, the lower bound on sensitivity is s1 tp / (tp + fn).
    values = fit_at_reference().test_minimum(sensitivity=0.65).breakdown()
    assert values.loc["sensitivity", "estimate"] == pytest.approx(0.65 * 134 / 113, abs=2e-5)
    assert fit_at_reference().test_minimum(sensitivity=0.99).breakdown().isna().all(axis=None)
