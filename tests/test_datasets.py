import pytest

from dilstat import datasets
from dilstat.models.dilation import DilationModel


@pytest.mark.parametrize(
    ("module", "options", "expected"),
    [
        (datasets.Ai2020, {}, [580, 308, 21, 105]),
        (datasets.Mei2020, {}, [113, 25, 21, 120]),
        (datasets.GermanCredit, {}, [657, 97, 43, 203]),
        (datasets.GermanCredit, {"positive": "bad"}, [203, 43, 97, 657]),
        (datasets.BinaxNOW, {"study": "authorisation"}, [99, 5, 18, 338]),
        (datasets.BinaxNOW, {"study": "symptomatic"}, [199, 2, 44, 684]),
        (datasets.BinaxNOW, {"study": "asymptomatic"}, [33, 5, 15, 824]),
    ],
)
def test_rows_match_published_counts(module, options, expected):
    rows = module.load_pandas(**options).data
    assert list(rows.columns) == ["t", "r"]
    assert rows.value_counts().sort_index(ascending=False).tolist() == expected
    assert module.load(**options).data.equals(rows)


def test_the_binaxnow_studies_are_not_pooled():
    data = datasets.BinaxNOW.load_pandas()
    for model in DilationModel(data, (1, 0.9)), DilationModel.from_studies(data, (1, 0.9)):
        assert model.counts.reset_index().values.tolist() == data.tables.values.tolist()


def test_each_load_returns_a_new_frame():
    datasets.Ai2020.load_pandas().data.loc[:, "t"] = 0
    assert datasets.Ai2020.load_pandas().data["t"].sum() == 888


def test_invalid_loader_option_raises_value_error():
    with pytest.raises(ValueError, match="'good' or 'bad'"):
        datasets.GermanCredit.load_pandas(positive="risky")
    with pytest.raises(ValueError, match="study must be one of"):
        datasets.BinaxNOW.load_pandas("all")
