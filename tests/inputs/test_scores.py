from dataclasses import replace

import numpy as np
import pytest

from dilstat.models.dilation import DilationModel
from tests.inputs.tables import S, tabulate_formula

DESIGN = {"weights": "w", "strata": "region", "freq_weights": "f"}


@pytest.mark.parametrize("design", [{}, DESIGN, DESIGN | {"cluster": "village"}], ids=str)
@pytest.mark.parametrize("direction", [">=", ">", "<=", "<"])
def test_threshold_table_equals_table_of_equivalent_formula(survey, design, direction, assert_same):
    survey = survey.dropna(subset="r")  # unverified rows are adjusted by the score's own values
    options = {"thresholds": [0.7, 0.3, -5, 0.3], "direction": direction, **design}
    actual = DilationModel.from_scores(
        "score", "r", S, data=survey, by="site", **options
    )._keyed_tables
    assert (actual.key_names, len(actual.tables)) == (("threshold", "site"), 9)
    for threshold in (-5, 0.3, 0.7):
        for site, table in tabulate_formula(
            f"I(score {direction} {threshold}) ~ r | site", survey, **design
        ).items():
            opposite = {">=": "<", ">": "<=", "<=": ">", "<": ">="}[direction]
            origin = replace(
                table.metadata, index_name="score", index_positive=f"{direction} {threshold}"
            )
            origin = replace(origin, index_negative=f"{opposite} {threshold}")
            assert_same(actual.tables[threshold, site], replace(table, metadata=origin))


def test_series_are_aligned_and_single_precision_ties_hold(survey):
    def count_thresholds(score, r):
        return DilationModel.from_scores(score, r, S, thresholds=[0.1, 0.7]).counts

    expected = count_thresholds(survey.score.to_numpy(), survey.r.tolist())
    assert count_thresholds(survey.score.astype("float32"), survey.r.iloc[::-1]).equals(expected)
    assert count_thresholds(survey.score.astype("Float32"), survey.r).equals(expected)


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        ([1, 2], {"thresholds": []}, "thresholds"),
        ([1, 2], {"thresholds": [1, np.nan]}, "thresholds"),
        ([1, 2], {"thresholds": range(10**12)}, "limit is 10,000"),
        ([1, 2], {"direction": "up"}, "direction"),
        ([1, None], {"missing": "raise"}, "missing in 1 row"),
        ([1, "<0.1"], {}, "must hold numbers.*'<0.1'"),
        ([1, 2, 3], {}, "same length"),
        (np.ones((2, 2)), {}, r"shape \(2, 2\)"),
    ],
)
def test_invalid_score_or_option_raises_value_error(score, options, message):
    with pytest.raises(ValueError, match=message):
        DilationModel.from_scores(score, [0, 1], S, **{"thresholds": [1]} | options)
