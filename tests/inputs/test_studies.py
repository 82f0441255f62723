import pandas as pd
import pytest

from dilstat.assumptions.reference import Reference
from dilstat.models.dilation import DilationModel
from tests.inputs.tables import S

STUDIES = pd.DataFrame(
    {
        "Author": ["Ai", "Mei", "Shah"],
        "TN": [105, 120, 684],
        " tp": [580, 113, 199],
        "False Negatives": [21, 21, 44],
        "Fp": [308, 25, 2],
        "NEP": [2, 0, 1],
        "se": [0.9, 0.8, 0.7],
    }
)
REFERENCES = [Reference(sensitivity=value, specificity=1) for value in STUDIES.se]


def read_tables(frame, **options):
    return DilationModel.from_studies(frame, S, **options)._keyed_tables.tables


def test_columns_are_matched_by_name():
    assert read_tables(STUDIES)["Ai"].sample.counts == (580, 308, 21, 105)


def test_study_names_come_from_option_column_or_index():
    assert list(read_tables(STUDIES.drop(columns="Author"))) == [0, 1, 2]
    assert list(read_tables(STUDIES, study="se")) == [0.9, 0.8, 0.7]
    assert list(read_tables(STUDIES.assign(Study=["a", "a ", None]))) == ["a", "a (2)", "row 2"]
    assert DilationModel.from_studies(STUDIES.set_index("Author"), S).counts.index.name == "Author"
    assert ("Mei", 0) in read_tables(STUDIES.set_index(["Author", "NEP"]))


@pytest.mark.parametrize("value", [None, " ", "NR", -1, 2.5, "1,20", "1.200"])
def test_invalid_row_has_a_problem_and_other_rows_are_counted(value):
    actual = read_tables(STUDIES.assign(TN=["105", value, 684.0]))
    assert actual["Mei"].failure_reason.startswith("TN ")
    assert [table.sample.nobs for table in actual.values()] == [1014, 0, 929]


def test_counts_with_thousands_separators():
    actual = read_tables(STUDIES.assign(TN=["1,105", "1 120 000", " 684"]))
    assert [table.sample.counts[3] for table in actual.values()] == [1105, 1_120_000, 684]


def test_blank_rows_are_skipped():
    frame = STUDIES.reindex([0, 7, 1, 2, 8])
    model = DilationModel.from_studies(frame, {"sensitivity": "se", "specificity": 1})
    assert (model._keyed_tables.tables, model._references) == (read_tables(STUDIES), REFERENCES)


def test_non_evaluable_results_are_dropped_or_recoded():
    assert (
        read_tables(STUDIES, indeterminate={"NEP": "drop"})["Ai"].metadata.indeterminate_count == 2
    )
    actual = read_tables(STUDIES, indeterminate={"NEP": "fn"})["Ai"]
    assert (actual.sample.counts, actual.metadata.recoded_count) == ((580, 308, 23, 105), 2)


@pytest.mark.parametrize(
    "s",
    [
        REFERENCES,
        [(1, 0.9), (1, 0.8), (1, 0.7)],
        {"specificity": 1.0, "sensitivity": "se"},
        {"Shah": (1, 0.7), "Ai": REFERENCES[0], "Mei": {"sensitivity": 0.8, "specificity": 1}},
        pd.Series(REFERENCES),
        pd.Series(REFERENCES, STUDIES.Author).iloc[::-1],
        pd.DataFrame({"sensitivity": STUDIES.se, "specificity": 1}),
    ],
)
def test_s_may_differ_by_study(s):
    assert DilationModel.from_studies(STUDIES, s)._references == REFERENCES


def test_range_is_not_parsed_as_two_references():
    s = {"sensitivity": (0.8, 0.9), "specificity": 1}
    assert DilationModel.from_studies(STUDIES[:2], s)._references == [Reference(**s)] * 2


@pytest.mark.parametrize(
    ("frame", "s", "message"),
    [
        (STUDIES.drop(columns="Fp"), S, "0 for fp"),
        (STUDIES.assign(tn=1), S, "2 for tn"),
        (STUDIES[:0], S, "no rows"),
        (STUDIES, REFERENCES[:2], "2 entries.*3 rows"),
        (STUDIES, {"Ai": S, "Mei": S}, "no entry for 'Shah'"),
        (STUDIES.assign(se=[0.9, 80, 0.7]), {"sensitivity": "se", "specificity": 1}, "'Mei'.*80"),
        (STUDIES[:2], [(0.8, 0.9), (0.9, 0.95)], "could be a pair for each"),
    ],
)
def test_invalid_frame_or_s_raises_value_error(frame, s, message):
    with pytest.raises(ValueError, match=message):
        DilationModel.from_studies(frame, s)


def test_s_by_group_or_classifier(survey):
    def get_references(formula, s):
        return DilationModel.from_formula(formula, survey, s)._references

    by_site = dict(zip(["east", "north", "south"], REFERENCES, strict=True))
    assert get_references("t ~ r | site", by_site) == REFERENCES
    assert get_references("t + u ~ r | site", by_site) == REFERENCES * 2
    by_both = {(site, year): s for site, s in by_site.items() for year in (2012, 2013)}
    assert get_references("t + u ~ r | site + year", by_both) == list(by_both.values()) * 2
    survey["site"] = survey.year.map({2012: "sensitivity", 2013: "specificity"})
    assert (
        get_references("t ~ r | site", {"sensitivity": REFERENCES[0], "specificity": REFERENCES[1]})
        == REFERENCES[:2]
    )
    assert (
        get_references("t ~ r | site", {"sensitivity": 0.9, "specificity": 1})
        == [REFERENCES[0]] * 2
    )


REVIEW = STUDIES.assign(Setting=["Ward", "clinic", " Ward "], year=[2020, 2020, 2021])


def test_subgroup_is_first_key_level_in_every_frame():
    model = DilationModel.from_studies(REVIEW, S, by="setting")
    results = model.fit()
    assert list(results) == [("Ward", "Ai"), ("clinic", "Mei"), ("Ward", "Shah")]
    assert (results.key_names, results.by) == (("Setting", "study"), ("Setting",))
    assert results["Ward"].by == ("Setting",)
    frames = results.to_frame(), results.bounds(), results.conf_int(), results.breakdown()
    for frame in (*frames, model.counts.reset_index()):
        assert frame["Setting"].unique().tolist() == ["Ward", "clinic"]
    assert "clinic" in results.summary().as_text()


def test_subgroups_with_compound_names_an_index_or_their_own_s():
    s = {"Ward": REFERENCES[0], "clinic": REFERENCES[1]}
    for frame in REVIEW, REVIEW.set_index("Setting"), REVIEW.set_index(["Setting", "Author"]):
        results = DilationModel.from_studies(frame, s, by="Setting", study=["Author", "year"]).fit()
        assert results["Ward", "Shah", 2021].s == REFERENCES[0]
        assert results["clinic", "Mei", 2020].s == REFERENCES[1]


def test_subgroup_named_total_is_kept_and_total_row_is_dropped():
    frame = REVIEW.assign(Setting=["Total", "IgG", "Total"])
    total = frame.drop(columns=["Author", "Setting"]).sum().to_frame().T.assign(Author="Total")
    with pytest.warns(UserWarning, match="Set aside as a total"):
        model = DilationModel.from_studies(pd.concat([frame, total]), S, by="Setting")
    assert model.counts["tp"].tolist() == [580, 113, 199]


def test_count_columns_by_name():
    frame = pd.DataFrame({"++": [11], "+-": [1], "tp": [14], "TN": [75]})
    model = DilationModel.from_studies(frame, S, tp="++", fp="+-", fn="tp")
    assert model.counts.values.tolist() == [[11, 1, 14, 75]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "setting"}, "'Setting' is blank for 'Mei'"),
        ({"by": "seting"}, "Columns: .*'Setting'"),
        ({"by": REVIEW.Setting}, "by must name a column"),
        ({"tp": "NEP", "fp": "nep"}, "'NEP' is named twice"),
        ({"tp": [1, 2, 3]}, "tp must name a column"),
        ({"tp": "Fp"}, "Name its column with fp="),
    ],
)
def test_invalid_column_option_error_names_the_column(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DilationModel.from_studies(REVIEW.assign(Setting=["a", None, "b"]), S, **options)
