import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning
from dilstat.inputs.counting.rows import ColumnNames, read_totals
from dilstat.inputs.counting.two_by_two import count_classifiers
from dilstat.inputs.labels.rule import LabelRule
from tests.inputs.tables import count_columns, tabulate_columns, tabulate_formula

DESIGNS = [
    {},
    {"weights": "w"},
    {"strata": "region"},
    {"cluster": "village"},
    {"weights": "w", "strata": "region"},
    {"weights": "w", "strata": "region", "cluster": "village"},
]
ROWS_WITH_MISSING = {"t": [1, 0, np.nan, 1], "r": [1, np.nan, 0, 0]}


@pytest.mark.parametrize("options", [{}, {"cluster": list("abcd")}, {"weights": [1, 5, 7, 3]}])
def test_incomplete_rows_are_dropped_from_every_column(options):
    actual = tabulate_columns(ROWS_WITH_MISSING, missing="drop", **options)
    assert (actual.sample.counts, actual.metadata.missing_count) == ((1, 1, 0, 0), 2)
    if options:
        assert actual.sample.design.unit_count == 2
        assert actual.sample.shares[0] == (0.25 if "weights" in options else 0.5)


def test_design_matches_a_direct_computation_from_the_rows(survey):
    actual = tabulate_columns(survey, t="u", missing="drop", **DESIGNS[-1])
    complete = survey.dropna(subset=["r", "w", "region"])
    rows = complete[complete.w > 0]
    cells = np.eye(4)[(3 - 2 * rows.u - rows.r).astype(int)]
    shares = np.average(cells, axis=0, weights=rows.w)
    scores = pd.DataFrame(cells - shares, rows.index).mul(rows.w / rows.w.sum(), axis=0)
    units = scores.groupby([rows.region, rows.village]).sum()
    expected = sum(len(z) * z.cov() for _, z in units.groupby(level=0))
    np.testing.assert_allclose(actual.sample.design.covariance, expected)
    np.testing.assert_allclose(actual.sample.shares, shares)
    assert actual.sample.counts == tuple(cells.sum(0))
    assert actual.sample.design.unit_count == 30  # 15 ids, each in both strata
    assert actual.metadata.missing_count == len(survey) - len(complete)
    assert actual.metadata.zero_weight_count == len(complete) - len(rows) > 0


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_each_table_equals_its_subset(survey, design, assert_same):
    survey = survey.dropna(subset="r")  # unverified rows would make the tests share their classes
    actual = tabulate_formula("t + u ~ r | site + year", survey, **design)
    groups = survey.groupby(["site", "year"])
    assert list(actual) == [(name, *key) for name in "tu" for key in groups.groups]
    for (name, site, year), table in actual.items():
        in_group = (survey.site == site) & (survey.year == year)
        assert_same(table, tabulate_columns(survey, t=name, subset=in_group, **design))


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_frequency_weights_equal_expanded_rows(survey, design, assert_same):
    expanded = survey.loc[survey.index.repeat(survey.f)]
    assert_same(
        tabulate_columns(survey, freq_weights="f", **design), tabulate_columns(expanded, **design)
    )


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_totals_equal_rows(survey, design, assert_same):
    rows = survey.assign(
        squares=survey.w**2, cubes=survey.w**3, sign=np.sign(survey.w), count=1
    ).rename(columns={"w": "weights", "region": "strata", "village": "cluster", "site": "group0"})
    group_keys = ["t", "r", "group0", "strata", "cluster", "sign"]
    totals = rows.groupby(group_keys, dropna=False)[["count", "weights", "squares", "cubes"]].sum(
        min_count=1
    )
    names = ColumnNames(groups=("site",), roles=design)
    tests = read_totals([totals.reset_index().to_dict("list")], names, LabelRule())
    actual = count_classifiers(tests, names, LabelRule()).tables
    for key, table in tabulate_formula("t ~ r | site", survey, **design).items():
        assert_same(actual[key], table)


@pytest.mark.parametrize("n", [1, 7, 64, 70_001])
def test_counting_on_bits_agrees_with_bincount(n):
    t, r = np.random.default_rng(n).random((2, n)) < 0.6
    assert count_columns({"t": t, "r": r}) == tuple(np.bincount(3 - 2 * t - r, minlength=4))


def test_large_frequencies_are_exact():
    frame = {"t": [1, 1, 0], "r": [1, 1, 0], "n": [10**12, 1, 2**31]}
    assert count_columns(frame, freq_weights="n") == (10**12 + 1, 0, 0, 2**31)


def test_zero_frequency_row_is_ignored():
    frame = {"t": [1, 0, 9], "r": [1, 0, 0], "g": ["a", "a", "b"], "n": ["2", " 3", "0"]}
    actual = tabulate_formula("t ~ r | g", frame, freq_weights="n")
    assert {key: table.sample.counts for key, table in actual.items()} == {"a": (2, 0, 0, 3)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freq_weights": [1, 1.5]}, "freq_weights.*1.5"),
        ({"freq_weights": [1, -2]}, "freq_weights.*-2"),
        ({"weights": [1, -0.5]}, "weights.*-0.5"),
        ({"weights": [1, np.inf]}, "weights.*inf"),
        ({"weights": ["1", "1,5"]}, "must hold numbers.*'1,5'"),
        ({"weights": [1, 2, 3]}, "each of 2 rows"),
        ({"cluster": ["a", " "], "missing": "raise"}, "'cluster' is missing in 1 row"),
        ({"cluster": "vilage"}, "Columns: .*'village'"),
        ({"weights": pd.Series([1, 2], index=[5, 6])}, "index.*does not match"),
        ({"subset": [False, False]}, "subset leaves no rows"),
        ({"subset": [7]}, "subset lists 7"),
        ({"subset": "village"}, "true or false"),
        ({"t": ["t", "t"]}, "given twice"),
    ],
)
def test_invalid_row_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        tabulate_columns({"t": [1, 0], "r": [1, 0], "village": [3, 4]}, **options)


def test_series_are_aligned_by_index(survey, assert_same):
    shuffled = survey.sample(frac=1, random_state=0)
    by_series = tabulate_columns(
        survey, r=shuffled.r, weights=shuffled.w, subset=shuffled.year == 2012
    )
    assert_same(by_series, tabulate_columns(survey, weights="w", subset="year == 2012"))
    assert_same(tabulate_columns({"t": survey.t, "r": shuffled.r}), tabulate_columns(survey))
    assert_same(tabulate_columns(None, t=survey.t, r=shuffled.r), tabulate_columns(survey))
    with pytest.raises(ValueError, match="does not match"):
        tabulate_columns(None, t=survey.t, r=survey.r.set_axis(survey.index + 1))


def test_forms_of_subset_agree(survey, assert_same):
    year = 2012  # noqa: F841 (a column wins over a variable)
    mask = (survey.year == 2013) & (survey.site != "east")
    expected = tabulate_columns(survey[mask])
    forms = mask, mask.to_numpy(), list(mask), mask.astype(int), survey.index[mask]
    for subset in (
        *forms,
        "year == 2013 and not site == 'east'",
        "2012 < year <= 2013 and site not in ['east']",
    ):
        assert_same(tabulate_columns(survey, subset=subset), expected)


def test_labels_outside_subset_are_not_validated():
    assert count_columns({"t": [1, 0, 9], "r": [1, 0, 1]}, subset="t != 9") == (1, 0, 0, 1)


def test_group_labels_are_normalized():
    def get_group_keys(labels):
        return list(tabulate_formula("t ~ r | g", {"t": [1, 0, 1], "r": [1, 0, 0], "g": labels}))

    assert get_group_keys(["b", "a ", " a"]) == ["a", "b"]
    assert get_group_keys([7, "7", 8]) == ["7", "8"]
    assert get_group_keys(pd.Categorical(["lo", "hi", "hi"], ["none", "lo", "hi"])) == ["lo", "hi"]
    with pytest.warns(DilstatWarning, match="differ only in case"):
        assert get_group_keys(["Aa", "aa", "aa"]) == ["Aa", "aa"]
    with pytest.warns(DilstatWarning, match="missing in 1 row"):
        assert repr(get_group_keys([2012, np.nan, 2011])) == "[2011, 2012]"


@pytest.mark.parametrize("labels", [["a", None, "b"], ["a", "A", "b"]])
def test_group_warning_is_attributed_to_caller(labels):
    with pytest.warns(DilstatWarning) as records:
        DilationModel({"t": [1, 0, 1], "r": [1, 0, 0], "g": labels}, (0.9, 0.9), by="g")
    assert [warning.filename for warning in records] == [__file__]


def test_group_without_complete_rows_is_retained():
    actual = tabulate_formula(
        "t ~ r | g", {**ROWS_WITH_MISSING, "g": list("abba")}, weights=np.ones(4)
    )
    assert (actual["b"].sample.nobs, actual["b"].metadata.missing_count) == (0, 2)


def test_too_many_groups_raise_value_error():
    ones = np.ones(100_001, bool)
    with pytest.raises(ValueError, match="100,001 tables.*limit is 100,000"):
        tabulate_formula("t ~ r | g", {"t": ones, "r": ones, "g": np.arange(len(ones))})


def test_input_frame_is_not_mutated(survey):
    survey["flag"] = survey.r == 1
    before = survey.copy(deep=True)
    tabulate_formula("t + I(score > 0.5) ~ flag | site", survey, freq_weights="f", **DESIGNS[-1])
    pd.testing.assert_frame_equal(survey, before)
