"""save() and load(): the frozen examples of every format, labels of every type, and bad files."""

import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pytest

import dilstat
from dilstat import DilationModel, ROCModel
from dilstat.results.storage.codec import VERSION, from_json
from tests.results.examples import EXAMPLES, SAVED_DIRECTORY, S, get_example, simulate_rows
from tests.results.helpers import save_and_load

LABELS = {
    "text": ["NaN", 'é "$float"'],
    "integer": [2019, 2020],
    "float": [0.1, np.inf],
    "boolean": [False, True],
    "date": [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
    "zoned time": pd.date_range("2020-01-01", periods=2, freq="h", tz="Europe/Paris"),
    "duration": pd.to_timedelta([1, 2], "h"),
    "period": pd.period_range("2020Q1", periods=2, freq="Q"),
    "interval": pd.interval_range(0, 2),
    "decimal": [decimal.Decimal("0.1"), decimal.Decimal("0.2")],
}


def test_current_format_has_frozen_examples():
    assert {path.stem for path in (SAVED_DIRECTORY / f"format-{VERSION}").iterdir()} == {*EXAMPLES}


@pytest.mark.parametrize(
    "path", sorted(SAVED_DIRECTORY.glob("*/*.json")), ids=lambda x: f"{x.parent.name}/{x.stem}"
)
def test_frozen_example_gives_its_values(path):
    expected = from_json(path.parent.with_suffix(".json").read_text(encoding="utf-8"))[path.stem]
    values = dilstat.load(path).to_dict()
    for key, records in expected.items():
        frame = pd.DataFrame(records)
        pd.testing.assert_frame_equal(pd.DataFrame(values[key])[list(frame)], frame, atol=1e-6)


@pytest.mark.parametrize("kind", LABELS)
def test_group_labels_keep_their_type(kind):
    rows = simulate_rows()
    rows["group"] = pd.Series(LABELS[kind]).take(rows.index % 2).array
    results = DilationModel.from_formula("a ~ r | group", rows, S).fit()
    loaded = save_and_load(results)
    assert [loaded[key].pvalue for key in results] == [each.pvalue for each in results.values()]
    assert str(loaded.summary()) == str(results.summary())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "ordered"])
@pytest.mark.parametrize("row_count", [100, 3000])
def test_scores_keep_their_thresholds(dtype, row_count):
    rng = np.random.default_rng(0)
    labels = rng.random(row_count) < 0.4
    scores = pd.Series(1000 * rng.normal(labels))
    scores = (
        pd.qcut(scores, 3, ["low", "mid", "high"]) if dtype == "ordered" else scores.astype(dtype)
    )
    result = ROCModel(score=scores, r=labels, s=S).fit()
    loaded = save_and_load(result)
    assert loaded.best_threshold() == result.best_threshold()
    assert repr(loaded.best_threshold()) == repr(result.best_threshold())


def test_loaded_studies_pool_as_before():
    studies = get_example("selection")
    assert save_and_load(studies).pool().to_dict() == studies.pool().to_dict()


def test_loaded_result_keeps_its_random_draws():
    model = DilationModel.from_counts(tp=40, fp=30, fn=30, tn=50, s=(0.95, 0.95))
    result = model.fit("bcs", rng=np.random.default_rng(5))
    assert save_and_load(result).pvalue == result.pvalue != model.fit("bcs").pvalue


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state | {"version": VERSION + 1}, "later version"),
        (lambda state: state | {"source": "unknown"}, "'unknown'.*not imported"),
        (lambda state: state | {"s": state["s"] | {"extra": 1}}, "has the unknown extra"),
        (lambda state: {key: x for key, x in state.items() if key != "counts"}, "lacks counts"),
        (lambda state: get_example("table").to_dict(), "to_dict.. cannot be loaded"),
        (lambda state: [state], "holds no dilstat result"),
    ],
)
def test_invalid_file_raises_value_error(edit, message, tmp_path):
    get_example("table").save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))
    with pytest.raises(ValueError, match=message):
        dilstat.load(path)


def test_file_that_is_not_json_raises_value_error(tmp_path):
    (path := tmp_path / "fit.rds").write_bytes(b"\x1f\x8b\x08")
    with pytest.raises(ValueError, match="fit.rds' is not the JSON"):
        dilstat.load(path)
