"""Sheets of studies as reviewers keep them. Each remedy is parsed from its message and followed."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning

CELLS = ["tp", "fp", "fn", "tn"]
SIX_STUDIES = pd.DataFrame(
    {
        "study": ["Ames", "Bose", "Cole", "Dahl", "Egan", "Ford"],
        "tp": [20, 30, 25, 57, 29, 14],
        "fp": [10, 25, 20, 10, 20, 5],
        "fn": [0, 0, 0, 43, 21, 11],
        "tn": [10, 75, 60, 90, 80, 45],
    }
)
SIX_COUNTS = SIX_STUDIES[CELLS].to_numpy().tolist()
TOTALS = SIX_STUDIES.assign(n1=SIX_STUDIES.tp + SIX_STUDIES.fn, n2=SIX_STUDIES.fp + SIX_STUDIES.tn)
RATES = TOTALS.assign(se=TOTALS.tp / TOTALS.n1, sp=TOTALS.tn / TOTALS.n2).drop(columns=CELLS)
RATE_OPTIONS = {"positives": "n1", "negatives": "n2", "sensitivity": "se", "specificity": "sp"}

# Three articles, each at three cut-offs.
AUTHORS = np.repeat(["Ames", "Bose", "Cole"], 3)
MERGED_AUTHORS = np.where(np.arange(9) % 3, None, AUTHORS)
CUTOFFS = [f"score >= {cutoff}" for cutoff in range(9)]
ARTICLES = pd.DataFrame(
    {
        "tp": [45, 40, 31, 70, 61, 50, 28, 25, 19],
        "fp": [30, 18, 9, 44, 25, 12, 21, 13, 4],
        "fn": [5, 10, 19, 10, 19, 30, 2, 5, 11],
        "tn": [70, 82, 91, 76, 95, 108, 39, 47, 56],
    }
)
ARTICLE_SUMS = ARTICLES.groupby(AUTHORS).sum().to_numpy().tolist()


def fit_sheet(frame, s=(1, 1), **options):
    return DilationModel.from_studies(frame, s, **options).fit("lr")


def read_counts(frame, **options):
    return DilationModel.from_studies(frame, (1, 1), **options).counts.to_numpy().tolist()


def get_pooled_sensitivity(results, **options):
    return results.pool(**options).bounds().loc["sensitivity", "lower"]


def parse_remedies(error):
    """Return the keyword arguments that an error message shows, in order."""
    pairs = re.findall(r"(\w+)=('\w+'|\{.*\})", str(error.value))
    return [{name: ast.literal_eval(value)} for name, value in pairs]


def insert_row(frame, index, name, counts):
    row = pd.DataFrame([[name, *counts]], columns=["study", *CELLS])
    return pd.concat([frame[:index], row, frame[index:]], ignore_index=True)


REPEATED_SHEETS = {
    "author last": (ARTICLES.assign(author=AUTHORS), {}),
    "merged cells": (ARTICLES.assign(Author=MERGED_AUTHORS), {}),
    "cut-off first": (ARTICLES.assign(c=CUTOFFS, author=AUTHORS)[["c", "author", *CELLS]], {}),
    "named index": (ARTICLES.assign(author=AUTHORS).rename_axis("id"), {}),
    "author index": (ARTICLES.set_axis(AUTHORS).rename_axis("First author"), {}),
    "unique study": (ARTICLES.assign(study=range(9), author=MERGED_AUTHORS), {}),
    "explicit study": (ARTICLES.assign(c=CUTOFFS, author=AUTHORS), {"study": "c"}),
    "compound study": (
        ARTICLES.assign(c=[1, 2, 3] * 3, author=AUTHORS),
        {"study": ["c", "author"]},
    ),
    "unknown header": (ARTICLES.assign(Grenze=CUTOFFS, Verfasser=AUTHORS), {}),
    "rbind": (ARTICLES.set_axis([f"{a}.{i % 3 + 1}" for i, a in enumerate(AUTHORS)]), {}),
    "rbind duplicates": (
        ARTICLES.set_axis([f"{a}{i % 3 or ''}" for i, a in enumerate(AUTHORS)]),
        {},
    ),
    "concat": (pd.concat(dict(list(ARTICLES.groupby(AUTHORS)))), {}),
    "parentheses": (ARTICLES.assign(study=[f"{a} (at {i})" for i, a in enumerate(AUTHORS)]), {}),
    "after year": (ARTICLES.assign(study=[f"{a} 2001 at {i}" for i, a in enumerate(AUTHORS)]), {}),
    "study and year": (ARTICLES.assign(**{"Study, year": AUTHORS + ", 2001", "id": CUTOFFS}), {}),
    "lists of authors": (ARTICLES.assign(authors=[[a] for a in AUTHORS], doses=[[1]] * 9), {}),
    "et al": (ARTICLES.assign(author=AUTHORS + np.tile(["", " et al.", " ET AL"], 3)), {}),
    "merged years": (ARTICLES.assign(author=MERGED_AUTHORS, year=[2001, None, None] * 3), {}),
}


@pytest.mark.parametrize(("frame", "options"), REPEATED_SHEETS.values(), ids=REPEATED_SHEETS)
def test_repeated_articles_are_refused_whichever_column_names_the_rows(frame, options):
    results = fit_sheet(frame, **options)
    with pytest.raises(ValueError, match="More than one table comes from Ames.*; Cole") as error:
        results.pool()
    summed, separate = (results.pool(**remedy) for remedy in parse_remedies(error))
    assert summed.counts.to_numpy().tolist() == ARTICLE_SUMS
    assert separate.counts.to_numpy().tolist() == ARTICLES.to_numpy().tolist()


def test_repeats_are_judged_within_each_subgroup_and_selection():
    frame = ARTICLES.assign(author=MERGED_AUTHORS, Cutoff=["low", "mid", "high"] * 3)
    results = fit_sheet(frame, by="Cutoff")
    pooled = results.pool()
    assert pooled["mid"].counts.to_numpy().tolist() == ARTICLES[1::3].to_numpy().tolist()
    assert pooled.overall is None
    assert results.select(Cutoff="mid").pool(by=[]).n_studies == 3
    with pytest.raises(ValueError, match="comes from Ames"):
        results.select(Cutoff=["low", "mid"]).pool(by=[])
    with pytest.raises(ValueError, match="In Ames: More than one table"):
        fit_sheet(frame.assign(author=AUTHORS), by="author").pool()


def test_sum_is_refused_where_two_columns_could_identify_the_articles():
    frame = ARTICLES.assign(Grenze=["low", "mid", "high"] * 3, Verfasser=AUTHORS)
    with pytest.raises(ValueError, match="'Grenze' and 'Verfasser' group the tables differently"):
        fit_sheet(frame).pool(repeats="sum")
    pooled = fit_sheet(frame.drop(columns="Grenze")).pool(repeats="sum")
    assert pooled.counts.to_numpy().tolist() == ARTICLE_SUMS


def test_repeated_covariates_are_not_articles():
    frame = SIX_STUDIES.assign(country=["UK", "US"] * 3, notes=["see text", *[None] * 5])
    assert fit_sheet(frame).pool().n_studies == 6
    assert fit_sheet(frame.rename(columns={"study": "ref"}), study="ref").pool().n_studies == 6


@pytest.mark.parametrize("header", ["year", "Publication Year", "Study year"])
def test_one_surname_in_two_years_is_two_articles(header):
    frame = SIX_STUDIES.drop(columns="study").assign(
        author=["Ames", "Ames", "Cole", "Dahl", "Egan", "Ford"]
    )
    results = fit_sheet(frame.assign(**{header: range(2001, 2007)}))
    assert get_pooled_sensitivity(results) == pytest.approx(0.946, abs=5e-4)
    for years in ([2001] * 6, [2001, None, 2003, 2004, 2005, 2006]):
        with pytest.raises(ValueError, match="comes from Ames"):
            fit_sheet(frame.assign(**{header: years})).pool()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_counts_with_floating_point_error_are_whole(dtype):
    tp = RATES.se.astype(dtype) * RATES.n1.astype(dtype)
    frame = SIX_STUDIES.assign(tp=tp, fn=RATES.n1 - RATES.se.astype(dtype).astype(float) * RATES.n1)
    assert (frame[CELLS] % 1 > 0).any(axis=None)
    assert read_counts(frame) == SIX_COUNTS
    assert get_pooled_sensitivity(fit_sheet(frame)) == pytest.approx(0.946, abs=5e-4)
    model = DilationModel.from_counts(tp=0.57 * 100, fp=10, fn=43, tn=90, s=(1, 1))
    assert model.counts.tp[0] == 57


@pytest.mark.parametrize("count", ["99*", None, 56.8, -1, [1, 2]])
def test_invalid_count_stops_the_pool_until_dropped(count):
    results = fit_sheet(SIX_STUDIES.assign(tp=[20, 30, 25, count, 29, 14]))
    with pytest.raises(ValueError, match="Dahl: tp"):
        results.review_table()
    with pytest.raises(ValueError, match="Dahl: tp") as error:
        results.pool()
    pooled = results.pool(**parse_remedies(error)[0])
    assert pooled.counts.to_numpy().tolist() == SIX_COUNTS[:3] + SIX_COUNTS[4:]
    assert "Pooled, 5 studies" in results.review_table(pooled=pooled).as_text()
    assert results.select(study=["Ames", "Egan", "Ford"]).pool().n_studies == 3


@pytest.mark.parametrize("index", [0, 3, 6])
@pytest.mark.parametrize("name", ["Summary", "Total (6 studies)", "Sum", "All patients"])
def test_named_sum_is_dropped(name, index):
    with pytest.warns(DilstatWarning, match="Set aside as a total"):
        assert (
            read_counts(insert_row(SIX_STUDIES, index, name, SIX_STUDIES[CELLS].sum()))
            == SIX_COUNTS
        )


@pytest.mark.parametrize(
    ("name", "index", "rows"),
    [
        ("Gesamt", 0, slice(6)),
        (None, 6, slice(6)),
        ("Gray", 6, slice(3, 6)),
        ("Adults", 0, slice(2)),
        ("Total", 6, slice(1, 5)),  # a stale total, which sums no adjacent run
    ],
)
def test_ambiguous_total_raises_and_both_remedies_work(name, index, rows):
    frame = insert_row(SIX_STUDIES, index, name, SIX_STUDIES[CELLS][rows].sum())
    with pytest.raises(ValueError, match=f"totals from studies: '{name or 'row 6'}'") as error:
        read_counts(frame)
    drop, keep = parse_remedies(error)
    assert read_counts(frame, **drop) == SIX_COUNTS
    assert read_counts(frame, **keep) == frame[CELLS].to_numpy().tolist()


@pytest.mark.filterwarnings("ignore:Set aside as a total")
@pytest.mark.parametrize(
    ("subtotal", "total", "action"), [("Subtotal", "Total", "raise"), ("Teil", "Gesamt", "drop")]
)
def test_subtotals_and_grand_total_are_dropped(subtotal, total, action):
    frame = insert_row(SIX_STUDIES, 6, subtotal, SIX_STUDIES[CELLS][2:].sum())
    frame = insert_row(frame, 2, subtotal, SIX_STUDIES[CELLS][:2].sum())
    assert (
        read_counts(insert_row(frame, 8, total, SIX_STUDIES[CELLS].sum()), totals=action)
        == SIX_COUNTS
    )


def test_author_named_sum_is_a_study():
    frame = SIX_STUDIES.replace("Cole", "Sum")
    assert read_counts(frame) == SIX_COUNTS
    with pytest.warns(DilstatWarning, match="study: 'Total'.$"):
        assert read_counts(insert_row(frame, 6, "Total", SIX_STUDIES[CELLS].sum())) == SIX_COUNTS


def test_missing_cell_error_advises_class_totals_and_no_column():
    frame = TOTALS[["tp", "n1", "fp", "n2"]]
    with pytest.raises(ValueError, match="has 0 for fn.*name it with positives=") as error:
        read_counts(frame)
    assert "'n1'" not in str(error.value).partition("Columns:")[0]
    with pytest.raises(ValueError, match="has 0 for tn.*name it with negatives="):
        read_counts(frame, positives="n1")
    assert read_counts(frame, positives="n1", negatives="n2") == SIX_COUNTS
    with pytest.raises(ValueError, match="no column 'fn1'. Columns"):
        read_counts(frame, fn="fn1")


def test_repeated_header_is_ambiguous():
    frame = SIX_STUDIES.assign(**{"tp.1": 3})
    with pytest.raises(ValueError, match="has 2 for tp: 'tp', 'tp.1'. Name one with tp="):
        read_counts(frame)
    assert read_counts(frame, tp="tp") == SIX_COUNTS


@pytest.mark.parametrize("columns", [["fn", "tn"], ["tp", "fp"], []])
def test_cells_are_checked_against_class_totals(columns):
    frame = TOTALS.drop(columns=columns).assign(n1=[20, 30, 25, 40, 50, 25])
    results = fit_sheet(frame, positives="n1", negatives="n2")
    with pytest.raises(ValueError, match=r"\(Dahl: tp and fn cannot add up to n1, 40\)"):
        results.pool()


@pytest.mark.parametrize(
    "format_rate",
    [
        float,
        np.float32,
        lambda x: round(x, 2),
        lambda x: round(100 * x),
        "{:.1%}".format,
        lambda x: f"{x:.2f}".replace(".", ","),
    ],
)
def test_rates_and_class_totals_give_the_counts(format_rate):
    frame = RATES.assign(se=RATES.se.map(format_rate), sp=RATES.sp.map(format_rate))
    assert read_counts(frame, **RATE_OPTIONS) == SIX_COUNTS


def test_rates_are_refused_exactly_where_no_count_rounds_to_them():
    rows = [(percent, total) for percent in range(101) for total in (7, 12, 40, 150)]
    frame = pd.DataFrame(rows, columns=["percent", "n1"]).assign(n2=10, sp=0.5)
    counts = read_counts(frame.assign(se=frame.percent / 100), **RATE_OPTIONS, totals="keep")
    for (percent, total), (tp, _, fn, _) in zip(rows, counts, strict=True):
        valid = [k for k in range(total + 1) if abs(200 * k - 2 * percent * total) <= total]
        assert (tp in valid and tp + fn == total) if valid else (tp, fn) == (0, 0)


def test_studies_may_give_either_counts_or_rates():
    frame = RATES.assign(tp=SIX_STUDIES.tp[:3], se=RATES.se[2:])
    assert read_counts(frame, **RATE_OPTIONS) == SIX_COUNTS
    with pytest.raises(ValueError, match="Cole: se is 1, but the count gives 20/25"):
        fit_sheet(frame.replace({"tp": {25: 20}}), **RATE_OPTIONS).pool()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (RATES, {"positives": None}, "sensitivity= needs positives="),
        (RATES, {"sensitivity": 0.9}, "sensitivity must name a column"),
        (RATES.assign(se=[100, 100, 100, 0.57, 58, 56]), {}, "100, a percentage, and 0.57, which"),
        (RATES.assign(NEP=1), {"indeterminate": {"NEP": "fn"}}, "may include or exclude"),
        (RATES, {"totals": True}, "totals must be one of"),
    ],
)
def test_invalid_rate_options_raise(frame, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_counts(frame, **RATE_OPTIONS | options)


@pytest.mark.parametrize("labels", [("Aa", "aa"), ("Ward", "Ward."), ("CT", "\uff23\uff34")])
def test_subgroup_labels_that_may_be_one_are_ambiguous(labels):
    frame = SIX_STUDIES.assign(group=labels * 3)
    with pytest.raises(ValueError, match="holds {!r} and {!r}".format(*labels)):
        fit_sheet(frame, by="group")
    for replacement, sizes in ((labels[0], [6]), ("other", [3, 3])):
        pooled = fit_sheet(frame.replace(labels[1], replacement), by="group").pool()
        assert [pool.n_studies for pool in pooled.values()] == sizes


def test_named_column_of_a_misread_file_names_the_separator():
    with pytest.raises(ValueError, match="sep=';'"):
        read_counts(pd.DataFrame({"tp;n1;fp;n2": ["1;2;3;4"]}), positives="n1")


def test_subgroup_column_with_capitals():
    results = fit_sheet(SIX_STUDIES.assign(Setting=["Ward", "Clinic"] * 3), by="Setting")
    for pooled in (results.pool(), results.pool(by="Setting"), results.pool(by="setting")):
        assert pooled["Clinic"].counts.to_numpy().tolist() == SIX_COUNTS[1::2]
    assert ("Ward", "Pooled, 3 studies") in results.review_table().to_frame().index
    assert "Clinic" in {text.get_text() for text in results.review_plot().texts}


@pytest.mark.parametrize("groups", ["arm + village", "village + arm"])
def test_sites_pool_by_arm_in_either_order(groups):
    cells = SIX_STUDIES.assign(arm=["a", "b"] * 3, village=[1, 1, 2, 2, 3, 3])
    rows = cells.melt(["arm", "village"], CELLS, "cell", "n")
    rows = rows.assign(t=rows.cell.isin(["tp", "fp"]), r=rows.cell.isin(["tp", "fn"]))
    model = DilationModel.from_formula(f"t ~ r | {groups}", rows, (1, 1), freq_weights="n")
    pooled = model.fit("lr").pool(by="arm")
    assert pooled["b"].counts.to_numpy().tolist() == SIX_COUNTS[1::2]
    assert "More than one table comes from 1; 2; 3" in pooled.notes[0]


def generate_sheet(rng):
    """Return a random review sheet, perhaps with repeated articles and a total, and its options."""
    frame = pd.DataFrame(rng.integers(5, 90, (6, 4)), columns=CELLS)
    authors = rng.choice(SIX_STUDIES.study.tolist(), 6, replace=rng.random() < 0.5)
    optional = {
        rng.choice(["author", "study", "verfasser"]).item(): authors,
        "year": rng.integers(2001, 2003, 6),
        "cutoff": CUTOFFS[:6],
        "country": rng.choice(["UK", "US"], 6),
        "study id": rng.permutation(6),
    }
    names = [name for i, name in enumerate(optional) if i == 0 or rng.random() < 0.5]
    frame = frame.assign(**{name: optional[name] for name in names}, setting=["a", "b"] * 3)
    if rng.random() < 0.3:
        frame.loc[6] = {names[0]: "Total", **frame[CELLS].sum()}
    return frame, {"by": "setting"} if rng.random() < 0.3 else {}


def describe_pool(frame, options):
    """Return the keys and the pooled counts, or the error, in lowercase."""
    try:
        results = fit_sheet(frame, **options)
        return str((list(results), results.pool(by=[]).counts.to_dict("index"))).lower()
    except ValueError as error:
        return f"error: {error}".lower()


@pytest.mark.filterwarnings("ignore:Set aside as a total")
def test_result_does_not_depend_on_column_order_or_case():
    rng = np.random.default_rng(20)
    error_count = 0
    for _ in range(40):
        frame, options = generate_sheet(rng)
        expected = describe_pool(frame, options)
        error_count += expected.startswith("error")
        for change_case in (str.upper, str.title):
            shuffled = frame[rng.permutation(frame.columns)].rename(columns=change_case)
            assert describe_pool(shuffled, options) == expected
    assert 5 <= error_count <= 35
