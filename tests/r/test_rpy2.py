"""R's objects as input to DilationModel, and the conversion of results to and from R."""

from pathlib import Path

import pandas as pd
import pytest

from dilstat import DilationModel, compare, datasets
from dilstat.r import from_r, read_rds, save_rds, to_r

S = (1, 0.9)
MEI = [113, 25, 21, 120]
ROWS = "data.frame(t = rep(c(1, 1, 0, 0), c(113, 25, 21, 120)), r = rep(c(1, 0, 1, 0), c(113, 25, 21, 120)))"  # noqa: E501
ROWS_WITH_NA = f"rbind({ROWS}, data.frame(t = c(NA, 1), r = c(1, NA)))"


def get_counts(model):
    return model.counts.iloc[0].tolist()


@pytest.mark.parametrize(
    "form",
    [
        "identity",
        "as.integer",
        "as.logical",
        "as.character",
        "factor",
        "function(x) factor(x, c(1, 7, 0), c('POS ', 'unused', 'neg'))",
        "function(x) addNA(factor(x))",
        "function(x) haven::labelled_spss(ifelse(is.na(x), 9, 2 - x), c(Yes = 1, No = 2), 9)",
        "function(x) haven::labelled_spss(ifelse(is.na(x), -3, x), na_range = c(-9, -1))",
    ],
)
def test_every_kind_of_column_and_na(r, form):
    result = DilationModel(r(f"tibble::as_tibble(lapply({ROWS_WITH_NA}, {form}))"), s=S).fit()
    assert (list(result.sample.counts), result.origin.missing_count) == (MEI, 2)


def test_vectors_without_a_data_frame(r):
    t, reference = r(f"factor({ROWS_WITH_NA}$t, 1:0)"), r(f"as.integer({ROWS_WITH_NA}$r)")
    assert get_counts(DilationModel(None, S, t=t, r=reference)) == MEI
    subset = r("c(NA, FALSE, rep(TRUE, 277))")
    assert get_counts(DilationModel(r(ROWS), S, subset=subset)) == [111, *MEI[1:]]


@pytest.mark.parametrize("form", ["x", "t(x)", "x[2:1, ]", "addmargins(x)"])
def test_a_table_is_read_by_its_labels(r, form):
    assert get_counts(DilationModel(r(f"local({{x <- table({ROWS}); {form}}})"), s=S)) == MEI


def test_unlabelled_matrix_is_read_by_row(r):
    unlabelled = r("matrix(c(113, 25, 21, 120) * 1e9, 2, byrow = TRUE)")
    assert get_counts(DilationModel(unlabelled, S, layout="textbook")) == [n * 10**9 for n in MEI]
    with pytest.raises(ValueError, match="layout"):
        DilationModel(unlabelled, S)


@pytest.mark.parametrize(
    "s",
    [
        "c(sensitivity = 0.9, specificity = 1)",
        "list(sensitivity = 0.9, specificity = 1L)",
        "c(se = 0.9, sp = 1)",
        "c(sensitivity = quantile(0.9, 0.5), specificity = 1)",
    ],
)
def test_names_of_s_are_preserved(r, s):
    assert DilationModel(r(ROWS), s=r(s)).fit().s.vertices == (S,)


@pytest.mark.parametrize("s", ["c(0.9, 1)", "list(0.9, 1)", "list(a = c(0.9, 1))"])
def test_unnamed_r_pair_raises_value_error(r, s):
    with pytest.raises(ValueError, match=r"c\(sensitivity = 0.9, specificity = 1\) or"):
        DilationModel(r(ROWS), s=r(s))


def test_unnamed_r_pair_of_equal_values_is_accepted(r):
    assert DilationModel(r(ROWS), s=r("c(0.9, 0.9)")).fit().s.vertices == ((0.9, 0.9),)


def test_formulas_follow_r(r):
    formula = r("local({cut <- 0.5; I(`a b` > cut) + (!`a b` %in% 1) ~ r | g})")
    data = r(
        f"local({{d <- {ROWS_WITH_NA}; d$g <- 'x'; d$t[280] <- 99;"
        "d$`a b` <- haven::labelled_spss(d$t, na_values = 99); d})"
    )
    frame = pd.DataFrame({"a b": [1, 0, None, 1], "r": [1, 0, 1, 0], "g": "x"})
    assert DilationModel.from_formula(formula, data, S).counts.to_numpy().tolist() == [
        MEI,
        [22, 120, 113, 25],
    ]
    assert get_counts(DilationModel.from_formula(formula, frame, S)) == [1, 1, 0, 1]
    assert list(frame) == ["a b", "r", "g"]
    assert get_counts(DilationModel.from_formula("t ~ r", r(ROWS), S)) == MEI
    with pytest.raises(ValueError, match="more than one reference"):
        DilationModel.from_formula(r("t ~ r + g"), data, S)


def test_studies_keep_their_row_names(r):
    frame = r(
        "data.frame(TP = 113L, FN = 21L, FP = 25L, TN = c(120L, NA), row.names = c('a', 'b'))"
    )
    results = DilationModel.from_studies(frame, S).fit()
    assert (list(results["a"].sample.counts), results["b"].verdict) == (MEI, "not estimable")


def test_results_round_trip_through_rds(r, tmp_path):
    results = DilationModel(datasets.BinaxNOW.load_pandas(), s=S).fit()
    save_rds(results, tmp_path / "é.rds")
    pd.testing.assert_frame_equal(read_rds(tmp_path / "é.rds").to_frame(), results.to_frame())
    assert to_r(compare(results)).rx2("latex")[0] == compare(results).as_latex()
    with pytest.raises(TypeError, match="holds none"):
        from_r(r("list(1)"))


def test_format_1_is_still_read(r):
    path = Path(__file__).parents[2] / "R/tests/testthat/format-1.rds"
    result = from_r(r["readRDS"](str(path)).rx2("result"))
    assert round(result.breakdown().loc["sensitivity", "estimate"], 3) == 0.907


def test_an_active_pandas_converter_changes_nothing(r):
    from rpy2.robjects import default_converter, pandas2ri

    data, formula = r(f"data.frame(lapply({ROWS_WITH_NA}, as.integer))"), r("I(t > 0) ~ r")
    with (default_converter + pandas2ri.converter).context():
        result = to_r(DilationModel.from_formula(formula, data, S).fit())
    assert result.rx2("nobs")[0] == sum(MEI)


LABELLED = """data.frame(
  t = rep(c("pos", "POS ", "neg", "neg", "invalid"), c(40, 10, 8, 52, 8)),
  ct = rep(c("24.5", "Undetermined"), c(50, 68)),
  grade = factor(rep(c("high", "mid", "low"), c(20, 30, 68)), c("low", "mid", "high"), ordered = TRUE),
  day = as.Date("2021-01-01") + rep(c(9, 1), c(50, 68)),
  r = rep(c(1, 0, 1, 0), c(40, 10, 8, 60))
)"""  # noqa: E501


@pytest.mark.parametrize(
    ("term", "indeterminate", "tn"),
    [
        ('I(t == "pos")', {"invalid": "drop"}, 52),
        ('ifelse(t == "pos", 1, 0)', {"invalid": "drop"}, 52),
        ('grepl("pos", t, ignore.case = TRUE)', {"invalid": "drop"}, 52),
        ('I(t %in% "pos" | FALSE)', {"invalid": "negative"}, 60),
        ("I(as.numeric(ct) < 35)", {"Undetermined": "negative"}, 60),
        ('I(grade >= "mid")', None, 60),
        ('I(day - as.Date("2021-01-01") > 5)', None, 60),
        ('I(day > "2021-01-05")', None, 60),
    ],
)
def test_label_rule_applies_in_r_formulas(r, term, indeterminate, tn):
    model = DilationModel.from_formula(
        r(f"{term} ~ r"), r(LABELLED), S, indeterminate=indeterminate
    )
    assert get_counts(model) == [40, 10, 8, tn]


def test_objects_from_survey_dplyr_and_haven(r):
    design = f"survey::svydesign(~1, weights = rep(4e5, 279), data = {ROWS})"
    with pytest.raises(ValueError, match="pass its rows"):
        DilationModel(r(f"survey::svytable(~t + r, {design})"), S)
    grouped = r(f"dplyr::group_by(cbind({ROWS}, g = c('a', 'b', 'c')), g)")
    for model in (
        DilationModel(grouped, S),
        DilationModel.from_formula("t ~ r", grouped, S),
        DilationModel.from_formula(r("t ~ r"), grouped, S),
    ):
        assert model.counts.sum(axis=1).to_dict() == {"a": 93, "b": 93, "c": 93}
    coded = r(f"transform({ROWS}, t = haven::labelled(t, c(Healthy = 0, Sick = 1)))")
    assert get_counts(DilationModel(coded, S, positive=1)) == MEI
    table = r("as.table(matrix(c(113, 25, 21, 120), 2, byrow = TRUE))")
    for data in (table, r("c(113, 25, 21, 120)")):
        assert get_counts(DilationModel(data, S, layout="textbook")) == MEI
