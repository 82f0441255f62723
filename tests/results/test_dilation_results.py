"""DilationResults: the result of one 2 x 2 table."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from dilstat import DilationModel, NotEstimableError, Reference, datasets
from tests.reference.shortcuts import fit
from tests.reference.values import PUBLISHED_TABLES

AI_2020_COUNTS = (580, 308, 21, 105)


@pytest.mark.parametrize("name", PUBLISHED_TABLES)
@pytest.mark.parametrize("s", [(1, 0.9), (0.99, 0.95), (0.9, 0.9), (1, 1)])
def test_published_tables_have_verdict_and_explain_missing_values(name, s):
    tp, fp, fn, tn = table = PUBLISHED_TABLES[name]
    if not (tp + fn and fp + tn):
        with pytest.raises(NotEstimableError):
            fit(table, s)
        return
    result = fit(table, s)
    assert result.verdict in result.summary().as_text()
    if result.bounds().isna().any(axis=None) or result.conf_int().isna().any(axis=None):
        assert result.reason or result.notes
    assert result.conf_set().is_empty == (result.verdict == "incompatible")
    assert result.table.to_numpy().tolist() == [[tn, fn], [fp, tp]]


def test_result_is_immutable_and_picklable():
    result = fit(AI_2020_COUNTS, (1, 0.9))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.pvalue = 0
    for get_frame in (result.bounds, result.conf_int, result.breakdown, result.conf_set().to_frame):
        before, changed = get_frame().to_numpy().tolist(), get_frame()
        changed.iloc[:] = 7.0
        assert get_frame().to_numpy().tolist() == before
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize("s", [(1, 0.9), (0.3, 0.8), ((0.9, 1), 0.9)])
def test_to_dict_is_strict_json_and_matches_to_frame(s):
    result = fit(AI_2020_COUNTS, s)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
    values, columns = result.to_dict(), list(result.to_frame())
    assert list(values) == [*columns, "kind", "notes", "rows", "estimates"]
    assert values["rows"] == [{column: values[column] for column in columns}]


def test_post_test_follows_bayes_rule():
    result = fit(AI_2020_COUNTS, (1, 0.9))
    sensitivity, specificity = result.identified_set.to_frame().to_numpy().T
    positive = 0.2 * sensitivity / (0.2 * sensitivity + 0.8 * (1 - specificity))
    negative = 0.2 * (1 - sensitivity) / (0.2 * (1 - sensitivity) + 0.8 * specificity)
    post_test = result.post_test(0.2)
    assert post_test.positive == pytest.approx(sorted(positive))
    assert post_test.negative == pytest.approx(sorted(negative))
    frame = result.post_test([0.2, 0.5]).to_frame()
    assert frame.iloc[:2].equals(post_test.to_frame())
    assert (frame["conf_lower"] < frame["lower"]).all()
    assert fit((45, 5, 5, 45), (0.9, 0.9)).post_test(0.5).positive[1] == 1
    with pytest.raises(ValueError, match="pretest .* got 30"):
        result.post_test(30)


def test_sweep_matches_separate_fits():
    result = fit(AI_2020_COUNTS, (1, 0.9))
    frame = result.sweep(sensitivity=[0.5, 0.9, 0.95], specificity=[0.45, 1]).to_frame()
    assert len(frame) == 5
    for row in frame.itertuples():
        separate_fit = fit(AI_2020_COUNTS, (row.reference_specificity, row.reference_sensitivity))
        assert row.verdict == separate_fit.verdict
        expected = [separate_fit.pvalue, separate_fit.identified_set.sensitivity[0]]
        assert [row.pvalue, row.sensitivity_lower] == pytest.approx(expected, nan_ok=True)
    with pytest.raises(ValueError, match="limit is 50,000"):
        result.sweep(sensitivity=np.linspace(0.8, 1, 300), specificity=np.linspace(0.8, 1, 300))


def test_plot_returns_supplied_axes():
    result = fit(AI_2020_COUNTS, Reference(sensitivity=(0.85, 0.9), specificity=1))
    plottables = [
        result.identified_set,
        result.conf_set(),
        result.post_test(0.3),
        result.post_test([0.3, 0.6]),
        result.dilator_set(),
        result.dilator_set().conf_set(method="bcs"),
        result.sweep(sensitivity=[0.85, 0.9, 0.95]),
    ]
    for plottable in plottables:
        ax = Figure().subplots()
        assert plottable.plot(ax=ax) is ax and ax.has_data()


def test_summary_matches_frozen_text():
    expected = (Path(__file__).parents[1] / "reference" / "ai2020_summary.txt").read_text("utf-8")
    result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    assert result.summary().as_text().splitlines() == expected.splitlines()


def test_additional_measures_match_definitions():
    from statsmodels.stats.contingency_tables import Table2x2
    from statsmodels.stats.inter_rater import cohens_kappa

    table = np.array([[45, 12], [9, 134]])
    result = DilationModel(table, (1, 1), layout="textbook").fit()
    t, r = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], table.ravel(), axis=1)
    expected = {
        "prevalence": r.mean(),
        "balanced_accuracy": (45 / 54 + 134 / 146) / 2,
        "mcc": np.corrcoef(t, r)[0, 1],
        "kappa": cohens_kappa(table).kappa,
        "odds_ratio": Table2x2(table).oddsratio,
    }
    assert result.bounds(list(expected))["upper"].to_dict() == pytest.approx(expected)
    interval = result.conf_int(measures="odds_ratio").iloc[0].tolist()
    assert interval == pytest.approx(Table2x2(table).oddsratio_confint(), rel=0.1)
    assert (len(result.bounds()), len(result.conf_int(measures="all"))) == (9, 14)
    with pytest.raises(ValueError, match="measures must be one of .* got 'auc'"):
        result.bounds("auc")
