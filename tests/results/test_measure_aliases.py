"""The synonyms and complements of measures agree exactly with their base measures."""

import numpy as np
import pytest

from dilstat import AuditModel, DilationModel, PairedModel, compare, datasets

ALIASES = ["fpr", "fnr", "precision", "recall"]
BASES = ["specificity", "sensitivity", "ppv", "sensitivity"]


def fit_studies():
    return DilationModel.from_studies(datasets.Harrison2015.load_pandas().tables[:5], (0.95, 0.95))


def fit_audit():
    rows = datasets.CASS.load_pandas().data
    rows = rows.assign(y=rows.r.where(rows.index % 5 == 0))
    return AuditModel.from_formula("history ~ exercise", rows, truth="y").fit()


def fit_difference():
    rows = datasets.CASS.load_pandas().data
    return PairedModel.from_formula("history + exercise ~ r", rows, s=(0.98, 0.98)).fit()


FITS = {
    "table": lambda: DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit(),
    "collection": lambda: fit_studies().fit(),
    "pool": lambda: fit_studies().fit().pool(),
    "audit": fit_audit,
    "difference": fit_difference,
}


@pytest.mark.parametrize("kind", FITS)
def test_aliases_equal_their_base_measures(kind):
    result, total = FITS[kind](), 0 if kind == "difference" else 1
    methods = [result.bounds, result.conf_int, lambda **x: result.conf_int(apparent=True, **x)]
    for method in [*methods, result.prediction_interval] if kind == "pool" else methods:
        frame = method(measures=[*BASES[:3], *ALIASES]).reset_index().set_index("measure")
        for alias, base in zip(ALIASES, BASES, strict=True):
            actual, expected = (frame.loc[[x], ["lower", "upper"]].values for x in (alias, base))
            expected = total - expected[:, ::-1] if alias in ("fpr", "fnr") else expected
            np.testing.assert_array_equal(actual, expected)


def test_aliases_reach_tables():
    result = DilationModel.from_counts(tp=40, fp=10, fn=20, tn=30, s=(1, 1)).fit()
    np.testing.assert_allclose(result.bounds(ALIASES)["apparent"], [1 / 4, 1 / 3, 4 / 5, 2 / 3])
    table = str(compare(result, rows=["fpr", "specificity"], conf_int=True))
    assert "0.250" in table and "0.750" in table
    assert "False positive rate" in str(fit_studies().fit().review_table(measures="fpr"))
    audit = fit_audit()
    assert audit.estimates("fnr").item() == 1 - audit.estimates("recall").item()


def test_lower_error_rate_is_better():
    result = fit_difference()
    assert result.bounds("fnr")["upper"].item() < 0
    assert result.verdict("fnr") == "history is better"
    assert result.ranking("fnr").loc["history", ["best", "worst"]].tolist() == [1, 1]
    assert result.ranking("fnr")["upper"].tolist() == (1 - result.ranking("recall").lower).tolist()
