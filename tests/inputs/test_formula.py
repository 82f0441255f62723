import numpy as np
import pandas as pd
import pytest

from tests.inputs.tables import tabulate_formula

FRAME = pd.DataFrame(
    {
        "score": [0.9, 0.1, np.nan, 0.7, np.nan],
        "rapid test": [1, 0, 1, 0, 0],
        "pcr.result": [1, 0, 1, 0, 1],
        "typed": ["1", "0", " ", "1.0", ""],
        "word": ["a", "b", " ", "a", None],
        "r": [1, 0, 1, 0, 1],
    }
)


@pytest.mark.parametrize(
    ("term", "expected", "missing"),
    [
        ("I(score > 0.5)", (1, 1, 0, 1), 2),
        ("score > threshold", (1, 1, 0, 1), 2),
        ("I(~(score <= 0.5))", (1, 1, 0, 1), 2),
        ("np.where(Q('score') > 0.5, 'yes', 'no')", (1, 1, 0, 1), 2),
        ("is_above(score)", (1, 1, 0, 1), 2),
        ("score.map(lambda x: x > threshold)", (1, 1, 0, 1), 2),
        ("I(typed == 1)", (1, 1, 0, 1), 2),
        ("I(threshold < Q('typed'))", (1, 1, 0, 1), 2),
        ("I(word == 'a')", (1, 1, 0, 1), 2),
        ("I(score.fillna(0) > 0.5)", (1, 1, 2, 1), 0),
        ("I((score > 0.5) | Q('rapid test'))", (2, 1, 0, 1), 1),
        ("I((score > 0.5) & Q('rapid test'))", (1, 0, 1, 2), 1),
        ("Q('rapid test')", (2, 0, 1, 2), 0),
        ("Rapid Test", (2, 0, 1, 2), 0),
        ("pcr.result", (3, 0, 0, 2), 0),
    ],
)
def test_term_gives_expected_counts_and_missing_rows(term, expected, missing):
    threshold = 0.5

    def is_above(x):
        return x > threshold

    actual = tabulate_formula(f"{term} ~ r", FRAME)[()]
    assert (actual.sample.counts, actual.metadata.missing_count) == (expected, missing)


def test_top_level_bar_is_grouping_operator(survey):
    expected = tabulate_formula("u ~ r | site + year", survey)
    assert len(expected) == 6
    assert tabulate_formula("u ~ r | C(site):year", survey) == expected
    assert list(tabulate_formula("u ~ r | I(year > 2012)", survey)) == [False, True]
    assert list(tabulate_formula("u ~ r | I(village // 10)", survey)) == [0, 1]


def test_caller_arrays_are_rejected_as_columns():
    t = FRAME.r  # noqa: F841
    for formula in ("t ~ r", "I(t > 0) ~ r", "I(score > t) ~ r", "I(FRAME.score > 0) ~ r"):
        with pytest.raises(ValueError, match="no column 't'|not in the data"):
            tabulate_formula(formula, FRAME)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("score", "each side"),
        ("~ r", "each side"),
        ("score ~ r + word", "more than one reference"),
        ("score * word ~ r", "no meaning"),
        ("r ~ r - 1", "no meaning"),
        ("r | word ~ r", "no meaning"),
        ("I(score > 0.5 ~ r", "Cannot read"),
        ("`rapid test` ~ r", "Q\\(|no column"),
        ("I(scor > 0.5) ~ r", "Columns: .*'score'"),
        ("I(word > 0.5) ~ r", "'word' must hold numbers, but holds 'a'"),
        ("I(1 > 0) ~ r", "uses no column"),
    ],
)
def test_invalid_formula_raises_value_error(formula, message):
    with pytest.raises(ValueError, match=message):
        tabulate_formula(formula, FRAME)


def test_term_count_may_exceed_recursion_limit():
    frame = pd.DataFrame(np.eye(1100, dtype=bool)[:2]).add_prefix("c")
    actual = tabulate_formula(" + ".join(frame.columns) + " ~ c0", frame)
    assert list(actual) == list(frame.columns)
    assert actual["c1"].sample.counts == (0, 1, 1, 0)
