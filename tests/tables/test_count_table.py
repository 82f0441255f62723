import numpy as np
import pandas as pd
import pytest

from dilstat.tables.count_table import Axis, CountTable


@pytest.mark.parametrize("axis_count", [2, 5, 30])
def test_count_table_matches_groupby(axis_count):
    rng = np.random.default_rng(axis_count)
    frame = pd.DataFrame(rng.random((70_000, axis_count)) < 0.1).astype("uint8").add_prefix("t")
    axes = {name: Axis(column.to_numpy(), "ny") for name, column in frame.items()}
    weights = pd.Series(rng.random(len(frame)))
    table = CountTable.from_rows(axes, {"count": None, "weights": weights.to_numpy()})

    expected = weights.groupby([frame[name] for name in frame]).agg(["size", "sum"])
    assert list(zip(*(axis.codes for axis in table.axes.values()), strict=True)) == list(
        expected.index
    )
    assert table.sums["count"].tolist() == expected["size"].tolist()
    assert table.sums["weights"] == pytest.approx(expected["sum"].to_numpy())
    assert (table.compute_margin("t1", "t0") == pd.crosstab(frame.t1, frame.t0).to_numpy()).all()
    flipped = table.replace_axis("t0", other=Axis(np.array([1, 0]), "ny"))
    assert flipped.compute_margin("other").tolist() == table.compute_margin("t0")[::-1].tolist()
